"""Training speed beside fairseq, with the same pieces and network, by each toolkit's own log."""

import dataclasses
import functools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, jaxmt_command
from benchmarks.fairseq_bridge import FAIRSEQ_SHAPE
from benchmarks.models import BASE
from benchmarks.race import compare, fastest
from data_pipeline.lines import read_lines
from jaxmt.config import load_config
from jaxmt.experiment.tasks import architecture_for
from jaxmt.models.architecture import Architecture

_ADAM = FAIRSEQ_SHAPE | {"optimizer.name": "adam"}


def architecture(bench: Bench, shape: dict[str, Any]) -> Architecture:
    """The default network, changed by `shape`, in a form that fairseq has."""
    return architecture_for(load_config(overrides=FAIRSEQ_SHAPE | shape), len(bench.vocabulary.tokenizer))


@dataclasses.dataclass(frozen=True)
class _Race:
    bench: Bench
    steps: int  # the first half warms up, and the second is timed

    def ours(self, overrides: dict[str, Any]) -> tuple[float, str]:
        corpus, brief = self.bench.corpus, {"training.validations": 1, "training.valid_lines": 1}
        with tempfile.TemporaryDirectory() as workdir:
            jaxmt_command(
                *("train", "--data", corpus.folder, "--pairs", corpus.direction),
                *("--workdir", workdir, "--steps", self.steps),
                overrides=overrides | brief | {"training.log_steps": self.steps // 2},
            )
            records = map(json.loads, read_lines(Path(workdir) / "log.jsonl"))
            return [record for record in records if record["kind"] == "train"][-1]["tokens_per_second"], ""

    def theirs(self, shape: dict[str, Any], batch_tokens: int) -> tuple[float, str]:
        records = self.bench.fairseq.train(
            self.bench.fairseq_data,
            architecture(self.bench, shape),
            self.bench.folder / "fairseq-timed",
            f"--lr=1e-4 --max-tokens={batch_tokens} --max-update={self.steps} --no-save "
            f"--log-interval={self.steps // 2}",
        )
        return float(records[-1]["wps"]), ""


def run(bench: Bench) -> Iterator[str]:
    """The default size, then Transformer base."""
    for title, shape, steps in ("the default size", {}, 30), ("Transformer base", BASE, 6):
        race, bind = _Race(bench, steps), functools.partial
        peers = {f"fairseq, batches of {n:,}": bind(race.theirs, shape, n) for n in (1024, 2048, 4096)}
        ours = {"jaxmt, the same network and Adam": bind(race.ours, _ADAM | shape)}
        if not shape:
            ours["jaxmt, the same in float32"] = bind(race.ours, _ADAM | {"precision": "float32"})
            ours["jaxmt, the default config (Muon)"] = bind(race.ours, {})
        yield from compare(f"Training, {title}", fastest(peers) | ours, bench.rounds)
