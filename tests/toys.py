"""Small models, batches and runs that several test files use."""

import dataclasses
import json

import jax
import numpy as np

import jaxmt
from data_pipeline import tags
from data_pipeline.lines import read_lines
from data_pipeline.packing import Batch, Packed, Shape, pack
from data_pipeline.ragged import Ragged
from jaxmt.backend.kernels import CpuKernels
from jaxmt.backend.selection import Backend
from jaxmt.models.architecture import Architecture
from jaxmt.models.network import Network
from jaxmt.models.weights import initial_weights

ARCHITECTURE = Architecture(
    vocab_size=12,
    encoder_layers=1,
    decoder_layers=2,
    width=16,
    ffn_width=24,
    heads=2,
    pre_norm=True,
    norm="rms",
    bias=False,
    activation="relu",
    positions="sinusoids",
    tied_embeddings="all",
    dropout=0.0,
    attention_dropout=0.0,
    activation_dropout=0.0,
)

FLOAT32_KERNELS = CpuKernels("float32")

TINY = {
    "precision": "float32",
    "data.vocab_size": 700,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.width": 16,
    "model.ffn_width": 32,
    "model.heads": 2,
    "training.batch_tokens": 256,
    "training.validations": 4,
    "training.patience": 0,
    "decoding.beam_size": 2,
}


def make_backend(simulated=False, precision="float32", **policy_changes):
    backend = Backend.for_devices(jax.devices("cpu"), precision, simulated)
    return dataclasses.replace(backend, policy=dataclasses.replace(backend.policy, **policy_changes))


def network(seed=0, kernels=FLOAT32_KERNELS, **changes):
    architecture = dataclasses.replace(ARCHITECTURE, **changes)
    rng = np.random.default_rng(seed)
    weights = initial_weights(architecture, seed)
    noisy = {name: w + 0.1 * rng.standard_normal(w.shape, np.float32) for name, w in weights.items()}
    return Network(noisy, architecture, kernels)


def sentences(count, seed, longest=6, vocab_size=12):
    """Random sequences that end in end-of-sentence."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, longest + 1, count)
    return tags.frame(Ragged.from_lists([rng.integers(3, vocab_size, length) for length in lengths]))


def batch(pairs=8, rows=4):
    ((packed, _),) = pack(sentences(pairs, 0), sentences(pairs, 1), [Shape(rows, 16, 16)])
    return packed


_forward = jax.jit(lambda network, batch: network.module()(batch))


def logits(network, source, target):
    """One plain forward pass over a framed pair, with no cache and no packing."""

    def row(ids):
        tokens = Ragged.from_lists([ids]).padded(20)
        return Packed(tokens, tokens > 0, np.arange(20)[None])

    return np.asarray(_forward(network, Batch(row(source), row(target))))[0, : len(target)]


def get_tiny_overrides(role=None):
    """Returns the part of `TINY` that a model of `role` reads."""
    unread = {
        "lm": ("model.encoder_layers", "decoding.beam_size"),
        "length": ("model.decoder_layers", "decoding.beam_size"),
    }
    return {name: value for name, value in TINY.items() if name not in unread.get(role, ())}


def train(data, workdir, pairs="en-qaa", overrides=None, **arguments):
    overrides = get_tiny_overrides(arguments.get("role")) | (overrides or {})
    return jaxmt.train(data, pairs, workdir=workdir, overrides=overrides, **arguments or {"steps": 20})


def train_arguments(data, workdir, *more):
    overrides = get_tiny_overrides("lm" if "--role=lm" in more else None)
    flags = [f"--config.{name}={value}" for name, value in overrides.items()]
    pairs = [] if any(str(flag).startswith("--pairs") for flag in more) else ["--pairs", "en-qaa"]
    return ["train", "--data", str(data), *pairs, "--workdir", str(workdir), *flags, *more]


def log(workdir, kind):
    return [record for record in map(json.loads, read_lines(workdir / "log.jsonl")) if record["kind"] == kind]
