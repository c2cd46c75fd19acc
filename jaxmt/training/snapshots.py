"""Validating and saving snapshots of a run, while training continues."""

import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

from ml_collections import ConfigDict

from jaxmt.backend import processes
from jaxmt.console import say
from jaxmt.models.weights import Weights
from jaxmt.training.checkpoints import Checkpoints
from jaxmt.training.compile_timer import CompileTimer
from jaxmt.training.layout import WeightLayout
from jaxmt.training.progress import Progress
from jaxmt.training.reporting import Reporter
from jaxmt.training.step import TrainState
from jaxmt.training.task import Task


class Snapshot(NamedTuple):
    """The run at one step."""

    progress: Progress
    state: TrainState  # on the host
    average: Weights  # on a device; empty unless a validation is due
    spent: float  # the fraction of the budget
    rescores_best: bool  # whether `progress.valid_lines` differs from that of the earlier validations


@dataclasses.dataclass
class SnapshotHandler:
    """The only writer of `best`, and of the results of validation in `progress`.

    Attributes:
        task: What is being trained.
        config: Its settings.
        layout: Of the weights in a snapshot's state.
        checkpoints: Where snapshots are saved.
        progress: The trainer's own, which may be ahead of a snapshot's.
        best: The averaged weights that validated best.
        save_seconds: The duration of the last save.
    """

    task: Task
    config: ConfigDict
    layout: WeightLayout
    checkpoints: Checkpoints
    progress: Progress
    best: Weights
    save_seconds: float = 0.0

    def validate_and_save(self, snapshot: Snapshot, reporter: Reporter) -> None:
        """Does both in the calling thread, which may be a background one in a single process."""
        if self.progress.stops_early(self.config):
            return  # the steps since that validation are discarded, as if training had waited for it
        if snapshot.average:
            self.validate(snapshot, reporter)
        self.prepare_save(snapshot)()

    def validate(self, snapshot: Snapshot, reporter: Reporter) -> None:
        """Scores the snapshot's averaged weights, and keeps them if they are the best so far."""
        progress = self.progress
        line_count = snapshot.progress.valid_lines
        start_time = time.monotonic()
        if snapshot.rescores_best:
            say(f"Validation now uses {line_count:,} lines, so step {progress.best_step:,} is scored again.")
            rescored = processes.broadcast_object(self.task.validate(self.best, line_count))
            progress.best_score = rescored.score
            progress.best_metrics = rescored.metrics
        rescoring_seconds = time.monotonic() - start_time
        with CompileTimer() as compile_timer:
            result = self.task.validate(snapshot.average, line_count)
        seconds = time.monotonic() - start_time
        # Only these seconds recur at the end of the run.
        closing_seconds = max(0, seconds - rescoring_seconds - compile_timer.seconds) + self.save_seconds
        result, seconds, progress.closing_seconds = processes.broadcast_object(
            (result, seconds, closing_seconds)
        )
        progress.validation_seconds += seconds
        is_best = progress.best_score is None or result.score > progress.best_score
        if is_best:
            self.best = self.layout.flatten(snapshot.state.average)
            progress.best_score = result.score
            progress.best_step = snapshot.progress.steps
            progress.best_metrics = result.metrics
        # A phase that is still to come may yet improve on it.
        data = self.task.data
        is_last_phase = data.phase_at(snapshot.spent) == len(data.phases) - 1
        progress.stale = progress.stale + 1 if is_last_phase and not is_best else 0
        reporter.validation(snapshot.progress.steps, result, is_best)

    def prepare_save(self, snapshot: Snapshot) -> Callable[[], None]:
        """Returns a job that saves `snapshot`, with the results of validation as they are now."""
        progress = snapshot.progress.with_validation_results(self.progress)
        arrays = self.layout.flatten({"state": snapshot.state, "best": self.best})

        def save() -> None:
            # Weights that give no finite gradient must not push the last good checkpoint out.
            if progress.is_finished(self.config) or progress.skipped_in_a_row < 2:
                began = time.monotonic()
                self.checkpoints.save(arrays, progress)
                self.save_seconds = time.monotonic() - began

        return save
