"""Carries jaxmt's ids and weights over to fairseq, and runs programs in fairseq's environment."""

import collections
import concurrent.futures
import dataclasses
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline import tags
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from data_pipeline.ragged import Ragged
from jaxmt.backend.devices import count_cpu_cores
from jaxmt.models.architecture import Architecture
from jaxmt.routes import Model

# What jaxmt's config needs for a model that fairseq can hold.
FAIRSEQ_SHAPE = {"model.norm": "layer", "model.bias": True, "model.positions": "sinusoids"}

# fairseq's first four ids are <s>, padding, end-of-sentence and unknown. A tag stands in for <s>.
_OURS_OF_THEIRS = [3, 0, 1, 2]
_RENAMES = {
    "self_attention": "self_attn",
    "cross_attention": "encoder_attn",
    "self_norm": "self_attn_layer_norm",
    "cross_norm": "encoder_attn_layer_norm",
    "ffn_norm": "final_layer_norm",
    "norm": "layer_norm",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "output": "out_proj",
    "expand": "fc1",
    "contract": "fc2",
    "kernel": "weight",
    "scale": "weight",
}
_RAW = "--dataset-impl=raw -s src -t tgt --cpu --num-workers=0"
# The settings that jaxmt makes for itself, for peers.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
}


def fairseq_flags(arch: Architecture) -> list[str]:
    """Fairseq's command-line flags for the same network."""
    if (arch.norm, arch.bias, arch.positions, arch.tied_embeddings) != ("layer", True, "sinusoids", "all"):
        raise ValueError(f"fairseq needs a model trained with {FAIRSEQ_SHAPE} and all embeddings tied.")
    flags = [f"--activation-fn={arch.activation}"]
    if arch.kind == "lm":  # always pre-norm in fairseq
        flags += ["--task=language_modeling", "--arch=transformer_lm"]
        flags += [f"--decoder-{end}-dim={arch.width}" for end in ("input", "output")]
    else:
        flags += ["--arch=transformer", "--share-all-embeddings"]
    flags += [f"--dropout={arch.dropout}", f"--attention-dropout={arch.attention_dropout}"]
    for side, layers in ("encoder", arch.encoder_layers), ("decoder", arch.decoder_layers):
        if not layers:
            continue
        flags += [f"--{side}-layers={layers}", f"--{side}-attention-heads={arch.heads}"]
        flags += [f"--{side}-embed-dim={arch.width}", f"--{side}-ffn-embed-dim={arch.ffn_width}"]
        flags += [f"--{side}-normalize-before"] * arch.pre_norm
    return flags


def export_model(model: Model, path: Path, start: int = tags.EOS) -> dict[str, Any]:
    """Writes a model's weights under fairseq's names, and returns what the peer needs to load them.

    `start` is the token that starts a language model. It takes the place of fairseq's end-of-sentence in the
    input embedding, which is untied from the output's for that.
    """
    arrays = {}
    for name, array in model.weights.items():
        if name == "embedding":
            table = arrays["decoder.embed_tokens.weight"] = np.concatenate(
                [array[_OURS_OF_THEIRS], array[4:]]
            )
            if model.architecture.kind == "lm":
                arrays["decoder.output_projection.weight"] = table.copy()
                table[_OURS_OF_THEIRS.index(tags.EOS)] = array[start]
        else:
            arrays[".".join(_RENAMES.get(part, part) for part in name.split("."))] = array.T
    np.savez(path, **arrays)
    architecture = model.architecture
    return {"weights": str(path), "flags": fairseq_flags(architecture), **dataclasses.asdict(architecture)}


def export_corpus(folder: Path, splits: Mapping[str, tuple[Ragged, Ragged]], vocab_size: int) -> Path:
    """Writes pairs for `--dataset-impl raw`, with each id's number as its word."""
    folder.mkdir(parents=True, exist_ok=True)
    for side, name in enumerate(["src", "tgt"]):
        write_lines(folder / f"dict.{name}.txt", (f"{i} 1" for i in range(4, vocab_size)))
        for split, pair in splits.items():
            lines = (" ".join(map(str, ids)) for ids in pair[side].to_lists())
            write_lines(folder / f"{split}.src-tgt.{name}", lines)
    return folder


class Fairseq:
    """fairseq from conda-forge, installed under `prefix` if it is not there yet."""

    def __init__(self, prefix: Path) -> None:
        self._bin = prefix.absolute() / "bin"
        if not (self._bin / "fairseq-train").exists():
            create = ["micromamba", "create", "--yes", "-c", "conda-forge", "--prefix", prefix.absolute()]
            subprocess.run([*create, "fairseq=0.12.3", "pytorch=*=cpu*"], check=True)

    def train(self, data: Path, arch: Architecture, folder: Path, flags: str) -> list[dict[str, Any]]:
        """Runs `fairseq-train` with Adam, and returns its log. Its speeds leave out padding."""
        shutil.rmtree(folder, ignore_errors=True)
        flags += (
            f" {_RAW} --optimizer=adam --adam-betas=(0.9,0.98) --clip-norm=1 --disable-validation"
            " --criterion=label_smoothed_cross_entropy --label-smoothing=0.1 --log-format=json"
        )
        printed = self._run(
            "fairseq-train", data, f"--save-dir={folder}", *flags.split(), *fairseq_flags(arch)
        )
        return [json.loads(line[line.index("{") :]) for line in printed.splitlines() if "train_inner" in line]

    def generate_command(
        self, data: Path, checkpoint: Path, batch_size: int, shards: int, penalty: float
    ) -> list[list[int]]:
        """Runs `fairseq-generate` on valid with beam 5, in so many processes, which share the lines out."""
        flags = f"{_RAW} --beam=5 --lenpen={penalty} --max-len-a=2 --max-len-b=10 --batch-size={batch_size}"
        sources = read_lines(data / "valid.src-tgt.src")

        def shard(number: int) -> dict[int, str]:
            write_lines(data / f"shard{number}.src-tgt.src", sources[number::shards])
            own = [f"--path={checkpoint}", f"--gen-subset=shard{number}", *flags.split()]
            printed = self._run("fairseq-generate", data, *own, threads=count_cpu_cores() // shards)
            found = re.findall(r"^H-(\d+)\t\S+\t(.*)$", printed, re.MULTILINE)
            return {int(place) * shards + number: words for place, words in found}

        with concurrent.futures.ThreadPoolExecutor(shards) as pool:
            best = collections.ChainMap(*pool.map(shard, range(shards)))
        return [[int(word) for word in best[i].split() if word.isdecimal()] for i in range(len(sources))]

    def peer(self, **job: Any) -> dict[str, Any]:
        """Has `fairseq_peer.py` do a job."""
        printed = self._run("python", Path(__file__).with_name("fairseq_peer.py"), stdin=json.dumps(job))
        return json.loads(printed.splitlines()[-1])

    def _run(
        self, program: str, *arguments: object, stdin: str = "", threads: int = count_cpu_cores()
    ) -> str:
        environment = os.environ | ALLOCATOR | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        environment |= {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
        command = [str(self._bin / program), *map(str, arguments)]
        done = subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stderr[-3000:]}")
        return done.stdout
