"""The training loop, for any model with a loss and a way to validate it."""

import collections
import contextlib
import copy
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from data_pipeline.batches import Feed
from data_pipeline.errors import UserError
from data_pipeline.packing import Batch
from jaxmt.backend import processes
from jaxmt.backend.selection import select_backend
from jaxmt.console import say
from jaxmt.models.weights import Weights
from jaxmt.training.background import BackgroundQueue
from jaxmt.training.checkpoints import Checkpoints
from jaxmt.training.clock import Clock
from jaxmt.training.parallel import copy_to_host, get_executor
from jaxmt.training.progress import Progress, learning_rate, share_spent
from jaxmt.training.reporting import Reporter
from jaxmt.training.snapshots import Snapshot, SnapshotHandler
from jaxmt.training.step import Step, StepInputs, StepMetrics
from jaxmt.training.stopping import Interrupted, deferred_signals
from jaxmt.training.task import Task
from jaxmt.training.validation_schedule import MIN_SAMPLE_LINES, plan_validation, should_validate

MAX_SKIPPED_IN_A_ROW = 10
_MAX_PENDING_SECONDS = 0.5  # so that a queue of slow steps neither overruns the budget nor delays a signal


class _PendingStep(NamedTuple):
    """A step that has been started, but not yet logged."""

    number: int
    spent: float
    log_values: dict[str, float]
    metrics: StepMetrics


class Trainer:
    """Runs a task within its budget, from the newest checkpoint in `directory` if there is one.

    Checkpoints are written by a background thread. Where the backend allows it, that thread also validates.

    Attributes:
        progress: How far it has come.
        state: The weights and the optimiser's state, on the devices.
    """

    def __init__(
        self, task: Task, config: ConfigDict, directory: Path, started: float, min_step_seconds: float = 0
    ) -> None:
        """Restores the newest checkpoint, if there is one.

        Args:
            task: What to train.
            config: Its settings.
            directory: Where checkpoints and logs go.
            started: When the command began, by `time.monotonic`.
            min_step_seconds: The time in training steps for which `budget.minutes` may be exceeded.
        """
        self._min_step_seconds = min_step_seconds
        self._step_start = 0.0  # the clock reading up to which `progress.step_seconds` is counted
        self._task = task
        self._config = config
        self._directory = directory
        backend = select_backend(config.device, config.precision)
        self._input_worker_count = backend.input_worker_count
        # Two threads' collective operations could reach the processes of a cluster in different orders.
        self._overlaps_validation = backend.policy.overlaps_validation and processes.get_process_count() == 1
        step = Step.from_config(task.loss, config)
        self._executor = get_executor(step, backend, config.training.accumulation, config.shard_weights)
        checkpoints = Checkpoints(directory / "checkpoints")

        layout = self._executor.layout
        weights = task.initial_weights()
        arrays: dict[str, Any] = {"state": step.initial_state(layout.stack(weights)), "best": weights}
        restored = checkpoints.restore(lambda stored: layout.unflatten(arrays, stored))
        arrays, self.progress = restored or (arrays, Progress())
        self.state = self._executor.place(arrays["state"])
        self._snapshots = SnapshotHandler(task, config, layout, checkpoints, self.progress, arrays["best"])
        self._clock = Clock(started - self.progress.seconds)
        self._pending: collections.deque[_PendingStep] = collections.deque()
        self._adopt_budget()

    @property
    def best(self) -> Weights:
        """The averaged weights that validated best."""
        return self._snapshots.best

    @property
    def finished(self) -> bool:
        """Whether there is nothing left to train."""
        return self.progress.is_finished(self._config)

    def run(self) -> None:
        """Trains until `finished`. On SIGINT or SIGTERM it saves, and raises `Interrupted`."""
        progress = self.progress
        if progress.steps:
            say(f"Resuming from step {progress.steps:,}.")
        with (
            contextlib.closing(Feed(self._task.data, progress.data, self._input_worker_count)) as feed,
            Reporter(
                self._directory, progress.steps, self._spent(), self._config.training.log_steps
            ) as reporter,
            BackgroundQueue() as background,
        ):
            self._compile(background)
            reporter.reset_timer()
            with deferred_signals(self._clock.received):
                self._train(feed, reporter, background)
                background.wait()
                self._clock.now()  # which also reads the signals
            if self._clock.signal:
                raise Interrupted(self._clock.signal, progress.steps)
        if progress.stops_early(self._config):
            say(f"Stopped early: {progress.stale} validations in a row had no new best (training.patience).")

    def _train(self, feed: Feed, reporter: Reporter, background: BackgroundQueue) -> None:
        """Takes steps until `finished`, or until a checkpoint has been queued for a signal."""
        progress = self.progress
        training = self._config.training
        first_step = progress.steps
        saved = self._step_start = self._clock.now()
        while not self.finished:
            spent = self._take_step(feed.take(self._spent()))
            background.raise_errors()
            due = int(spent * training.validations + 1e-9)
            overdue = progress.seconds - saved >= 60 * training.checkpoint_minutes
            if not (due > progress.validations or overdue or self._clock.signal):
                # The queue deepens gradually, as the first steps' duration is not known yet.
                depth = min(self._executor.dispatch_depth, (progress.steps - first_step) // 2)
                self._read_metrics(reporter, max_pending=depth)
                continue
            progress.data = feed.position()
            self._validate_and_save(reporter, background, due)
            saved = self._step_start = self._clock.now()
            if self._clock.signal:
                return

    def _adopt_budget(self) -> None:
        """A run may resume under another budget, which then spaces the remaining validations."""
        progress, planned = self.progress, self._config.training.validations
        if progress.steps and progress.budget != self._config.budget.to_dict():
            due = int(self._spent() * planned)
            progress.validations = min(due, planned - (progress.best_score is None))
            progress.stale = progress.stale if due == planned else 0
            progress.validation_stride = 0
        progress.budget = self._config.budget.to_dict()

    def _spent(self) -> float:
        return share_spent(self._config, self.progress, self._task.data.epoch_pairs, self._min_step_seconds)

    def _compile(self, background: BackgroundQueue) -> None:
        """Runs each shape on padding, which changes nothing, so that a lack of memory shows at once."""
        if self._overlaps_validation:  # its result is discarded: this compiles its programs meanwhile
            average = self._executor.copy_average(self.state)
            background.submit(lambda: self._task.validate(average, MIN_SAMPLE_LINES))
        self._executor.compile(self.state, self._task.data.shapes, self._make_inputs(0.0))
        for shape in self._task.data.shapes:
            jax.block_until_ready(self._dispatch(shape.blank_batch(), 0.0))
        if not self.progress.steps:
            self.progress.seconds = self.progress.setup_seconds = self._clock.now()

    def _make_inputs(self, rate: float) -> StepInputs:
        seed = np.random.SeedSequence([self._config.seed, self.progress.steps]).generate_state(1)[0]
        return StepInputs.create(rate, int(seed), self._task.dropout_rates)

    def _dispatch(self, batch: Batch, rate: float) -> StepMetrics:
        self.state, metrics = self._executor(self.state, batch, self._make_inputs(rate))
        return metrics

    def _take_step(self, batch: Batch) -> float:
        """Starts a step without waiting for it, and returns the fraction of the budget then spent."""
        progress, before = self.progress, self._spent()
        progress.steps += 1
        progress.pairs += batch.pairs
        self._count_step_time(self._clock.tick())
        spent = self._spent()
        rate = learning_rate(self._config, progress.steps, (before + spent) / 2)
        epoch = progress.pairs / self._task.data.epoch_pairs
        log_values = {"epoch": epoch, "seconds": progress.seconds, "learning_rate": rate}
        self._pending.append(_PendingStep(progress.steps, spent, log_values, self._dispatch(batch, rate)))
        return spent

    def _count_step_time(self, seconds: float) -> None:
        """Advances `progress` to the clock reading `seconds`, counting the interval as training steps."""
        self.progress.step_seconds += seconds - self._step_start
        self.progress.seconds = self._step_start = seconds

    def _read_metrics(self, reporter: Reporter, max_pending: int) -> None:
        """Waits for all steps but the last `max_pending`, which keep the device busy, and logs them."""
        progress = self.progress
        oldest_allowed = progress.seconds - _MAX_PENDING_SECONDS
        while self._pending and (
            len(self._pending) > max_pending or self._pending[0].log_values["seconds"] < oldest_allowed
        ):
            step, spent, log_values, on_device = self._pending.popleft()
            metrics = jax.device_get(on_device)
            if not metrics.skipped:
                progress.skipped_in_a_row = 0
                log_values |= {"gradient_norm": float(metrics.gradient_norm), "skipped": progress.skipped}
                reporter.step(step, spent, float(metrics.loss), int(metrics.size), log_values)
                continue
            progress.skipped += 1
            progress.skipped_in_a_row += 1
            say(f"Skipped step {step:,} ({progress.skipped:,} so far): its gradient is not finite.")
            if progress.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
                raise UserError(
                    f"Training diverged: {MAX_SKIPPED_IN_A_ROW} steps in a row had no finite gradient. "
                    "The last good checkpoint is kept. Try a lower optimizer.learning_rate."
                )

    def _validate_and_save(self, reporter: Reporter, background: BackgroundQueue, due: int) -> None:
        """Takes a snapshot, validates it if validation number `due` is new, and queues its checkpoint."""
        progress = self.progress
        self._read_metrics(reporter, max_pending=0)
        self._count_step_time(self._clock.now())
        began = progress.seconds
        average = {}
        rescores_best = False
        if due > progress.validations:
            progress.validations = due
            if not progress.validation_stride:
                rescores_best = self._plan_validation()
            if rescores_best or should_validate(self._config, progress):
                average = self._executor.copy_average(self.state)
        snapshot = Snapshot(
            copy.copy(progress), copy_to_host(self.state), average, self._spent(), rescores_best
        )
        if self._overlaps_validation:
            background.submit(lambda: self._snapshots.validate_and_save(snapshot, reporter))
            return
        if average:
            self._snapshots.validate(snapshot, reporter)
            progress.seconds = snapshot.progress.seconds = self._clock.now()
            reporter.exclude_seconds(progress.seconds - began)
        background.submit(self._snapshots.prepare_save(snapshot))

    def _plan_validation(self) -> bool:
        """Sets the validation schedule, and returns whether its lines differ from those of `best_score`."""
        progress = self.progress
        available_lines = self._task.valid_line_count
        previous_lines = None
        if progress.best_score is not None:
            previous_lines = min(progress.valid_lines or available_lines, available_lines)
        interval_pairs = progress.pairs / progress.validations
        schedule = plan_validation(self._config, interval_pairs, available_lines, previous_lines)
        progress.valid_lines, progress.validation_stride = schedule
        if schedule.stride > 1 and not self._config.budget.minutes:
            say(f"This run is too short for {self._config.training.validations} validations, and does fewer.")
        return previous_lines not in (None, schedule.line_count)
