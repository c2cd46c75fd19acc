"""Training one of a run's models in a stage's directory: from the start, or on from an earlier stage."""

import dataclasses
import functools
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from data_pipeline.corpus import Direction
from data_pipeline.lines import read_lines
from data_pipeline.outputs import copy_path, delete_path, replace_directory
from jaxmt.backend import processes
from jaxmt.bundle import Bundle
from jaxmt.config import load_config
from jaxmt.console import say
from jaxmt.experiment.corpora import Corpora
from jaxmt.experiment.stages import Stage
from jaxmt.experiment.train import train_on
from jaxmt.experiment.validation import sample_lines
from jaxmt.routes import Model
from jaxmt.training.progress import compute_reserve_seconds

_MAX_CURVE_POINTS = 200


class Allowance(NamedTuple):
    """Time for training.

    Attributes:
        seconds: With compilation and validation.
        min_step_seconds: What training steps must take, even if that exceeds `seconds`.
    """

    seconds: float = 0.0
    min_step_seconds: float = 0.0


@dataclasses.dataclass(frozen=True)
class TrainingJob:
    """One model's training.

    Attributes:
        name: The model's, in messages and results.
        method: The method whose scope holds for it.
        directions: What it translates, or what its role is for.
        config: Its settings.
        corpora: Its text.
        origin: The model that it starts from, if any.
        previous: A finished stage of the same job with a smaller budget, whose checkpoint it resumes.
    """

    name: str
    method: str
    directions: list[Direction]
    config: ConfigDict
    corpora: Corpora
    origin: Model | None
    previous: Stage | None = None

    def load_previous_model(self) -> Model:
        """Returns the model that `previous` trained."""
        assert self.previous
        (model,) = Bundle.load(self.previous.folder / "model").models.values()
        return model

    def run(self, directory: Path, base: Bundle, allowance: Allowance) -> dict[str, Any]:
        """Trains in `directory`, with the vocabulary of `base`, and returns the model's record."""
        start_time = time.monotonic()
        config = load_config(self.config)
        origin = self.origin
        totals: dict[str, float] = {}  # of the stage that this one resumes
        if self.previous and _copy_checkpoint(self.previous.folder, directory):
            totals = self.previous.result.get("totals", {"seconds": self.previous.seconds})
        elif self.previous:
            say(f"{self.previous.folder} has no checkpoint, so the optimiser restarts from its weights.")
            origin = self.load_previous_model()
        min_step_seconds = 0.0
        if config.budget.minutes:
            seconds = max(allowance.seconds, 1)
            if totals:  # a run that resumes with less than its reserve would take no step
                seconds = max(seconds, 1 + compute_reserve_seconds(totals.get("closing_seconds", 0)))
            config.budget.minutes = (totals.get("seconds", 0) + seconds) / 60
            if allowance.min_step_seconds:
                min_step_seconds = totals.get("step_seconds", 0) + allowance.min_step_seconds
        progress = train_on(self.corpora, config, directory, start_time, base, origin, min_step_seconds)
        times = {name: getattr(progress, name) for name in ("seconds", "step_seconds", "validation_seconds")}
        sample = sample_lines(self.corpora.valid, progress.valid_lines)
        record = _read_log(directory / "log.jsonl") | {
            "steps": progress.steps,
            "best_step": progress.best_step,
            "best_valid": progress.best_metrics,
            "valid_lines": sum(map(len, sample.values())),
            "valid_total_lines": sum(map(len, self.corpora.valid.values())),
            "stopped_early": progress.stops_early(config),
            "is_restarted": origin is not self.origin,
            "totals": times | {"closing_seconds": progress.closing_seconds or 0},
        }
        return record | {name: seconds - totals.get(name, 0) for name, seconds in times.items()}


def _copy_checkpoint(source: Path, destination: Path) -> bool:
    """Returns whether `source` has a checkpoint, and copies it unless `destination` has its own."""
    has_checkpoint = any(source.glob("checkpoints/*/progress.json")) and (source / "run.json").exists()
    if not all(processes.all_gather_object(has_checkpoint)):
        return False
    if not any(destination.glob("checkpoints/*/progress.json")):
        for name in "run.json", "log.jsonl":
            delete_path(destination / name)
            copy_path(source / name, destination / name)
        delete_path(destination / "checkpoints")
        replace_directory(
            destination / "checkpoints", functools.partial(_copy_entries, source / "checkpoints")
        )
    return True


def _copy_entries(source: Path, destination: Path) -> None:
    for entry in source.iterdir():
        copy_path(entry, destination / entry.name)


def _read_log(path: Path) -> dict[str, Any]:
    records = list(map(json.loads, read_lines(path))) if path.exists() else []
    train = [record for record in records if record["kind"] == "train"]
    stride = len(train) // _MAX_CURVE_POINTS + 1
    return {
        "epochs": train[-1]["epoch"] if train else 0,
        "train": [{"step": record["step"], "loss": record["loss"]} for record in train[::stride]],
        "valid": [record for record in records if record["kind"] == "valid"],
    }
