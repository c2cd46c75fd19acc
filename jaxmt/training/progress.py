"""How far a run has come, and what that means for its budget and its learning rate."""

import dataclasses
from typing import Any, Self

from ml_collections import ConfigDict

_WARMUP_SHARE = 0.04
_MAX_TIMED_WARMUP_SHARE = 0.5
_FLAT_UNTIL = 0.3
_UNMEASURED_RESERVE_SHARE = 0.2  # of the time between validations
_MAX_RESERVE_FRACTION = 0.2  # of the budget


@dataclasses.dataclass
class Progress:
    """All of a run's state that is not an array.

    Attributes:
        steps: Batches taken, skipped ones included.
        pairs: Sentence pairs in them.
        seconds: Wall-clock time of the command, summed over resumes.
        setup_seconds: How much of that came before the first step.
        step_seconds: How much of it went to training steps.
        validation_seconds: How much went to validation, with its compilation. Accelerators train meanwhile.
        closing_seconds: The duration of the last validation and save, without compilation.
        skipped: Steps skipped for a gradient that was not finite.
        skipped_in_a_row: Those since the last good step.
        validations: How many of the planned validations have fallen due.
        valid_lines: The lines that each validation scores, fixed when the first falls due.
        validation_stride: That of the `ValidationSchedule`, or 0 until there is one for this budget.
        best_score: The best validation score.
        best_step: When it was reached.
        best_metrics: That validation's figures.
        stale: Validations since then.
        budget: The budget that `validations` was counted against.
        data: The input pipeline's position.
    """

    steps: int = 0
    pairs: int = 0
    seconds: float = 0.0
    setup_seconds: float = 0.0
    step_seconds: float = 0.0
    validation_seconds: float = 0.0
    closing_seconds: float | None = None
    skipped: int = 0
    skipped_in_a_row: int = 0
    validations: int = 0
    valid_lines: int | None = None
    validation_stride: int = 0
    best_score: float | None = None
    best_step: int = 0
    best_metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    stale: int = 0
    budget: dict[str, float] | None = None
    data: dict[str, Any] | None = None

    def stops_early(self, config: ConfigDict) -> bool:
        """Returns whether `training.patience` validations in a row have had no new best score."""
        return 0 < config.training.patience <= self.stale

    def is_finished(self, config: ConfigDict) -> bool:
        """Returns whether the last validation has fallen due, or the run stops early."""
        return self.validations >= config.training.validations or self.stops_early(config)

    def with_validation_results(self, other: "Progress") -> Self:
        """Returns a copy with the fields that a validation sets taken from `other`."""
        names = ("best_score", "best_step", "best_metrics", "stale", "closing_seconds", "validation_seconds")
        return dataclasses.replace(self, **{name: getattr(other, name) for name in names})


def compute_reserve_seconds(closing_seconds: float) -> float:
    """Returns the time to reserve for the last validation and save, given the duration of an earlier one."""
    return 1.5 * closing_seconds + 2


def share_spent(
    config: ConfigDict, progress: Progress, epoch_pairs: int, min_step_seconds: float = 0
) -> float:
    """Returns the fraction of the budget that is spent, by whichever of its limits is nearest.

    A limit in minutes is not reached before training steps have taken `min_step_seconds`.
    """
    budget, shares = config.budget, [0.0]
    if budget.steps:
        shares.append(progress.steps / budget.steps)
    if budget.epochs:
        shares.append(progress.pairs / (budget.epochs * epoch_pairs))
    if budget.minutes:
        step_fraction = progress.step_seconds / min_step_seconds if min_step_seconds else 1
        shares.append(min(_compute_time_fraction(config, progress), step_fraction))
    return min(1, max(shares))


def _compute_time_fraction(config: ConfigDict, progress: Progress) -> float:
    total = 60 * config.budget.minutes
    if progress.closing_seconds is None:
        reserve = _UNMEASURED_RESERVE_SHARE * total / config.training.validations
    else:
        reserve = min(compute_reserve_seconds(progress.closing_seconds), _MAX_RESERVE_FRACTION * total)
    available = total - reserve - progress.setup_seconds
    return (progress.seconds - progress.setup_seconds) / available if available > 0 else 1


def learning_rate(config: ConfigDict, step: int, spent: float) -> float:
    """The rate for a step, counted from 1, that is taken with a share `spent` of the budget gone."""
    optimizer = config.optimizer
    warmups = step / optimizer.warmup_steps if optimizer.warmup_steps else spent / _WARMUP_SHARE
    if config.budget.minutes:  # there is no telling beforehand whether the steps asked for will fit
        warmups = max(warmups, spent / _MAX_TIMED_WARMUP_SHARE)
    if optimizer.schedule == "inverse_sqrt":
        return optimizer.learning_rate * (warmups if warmups < 1 else warmups**-0.5)
    return optimizer.learning_rate * min(warmups, 1, (1 - spent) / (1 - _FLAT_UNTIL))
