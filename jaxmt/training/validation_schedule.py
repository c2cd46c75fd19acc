"""How many lines a run validates on, and how often, so that validation takes at most a fifth of it.

The schedule follows from counts of work and not from the clock, so a run with a budget in steps or epochs is
reproducible. Only a timed run also reacts to the durations that it measures.
"""

import math
from typing import NamedTuple

from ml_collections import ConfigDict

from jaxmt.training.progress import Progress

MIN_SAMPLE_LINES = 32  # on fewer, noise would select the checkpoint, so validations become rarer instead

_MAX_TIME_FRACTION = 0.2
_WORK_FRACTION = 0.12  # of the training work, which leaves the rest of `_MAX_TIME_FRACTION` for compilation
_MIN_AFFORDABLE_LINES = 8  # these take less time than saving a checkpoint
# The cost of validating one line, in training pairs. Search is costed for an undertrained model, which
# decodes each line to its length limit, and then again in the repair search.
_SCORING_COST = 1.0
_SEARCH_BASE_COST = 2.0
_SEARCH_COST_PER_BEAM = 1.2
_MIN_RESIZE_FACTOR = 2  # a resumed run keeps its lines unless their number would change by this factor


class ValidationSchedule(NamedTuple):
    """The size and the spacing of a run's validations.

    Attributes:
        line_count: The lines that each validation scores, over all directions.
        stride: The spacing, in multiples of the one that `training.validations` sets.
    """

    line_count: int
    stride: int


def plan_validation(
    config: ConfigDict, interval_pairs: float, available_lines: int, previous_lines: int | None = None
) -> ValidationSchedule:
    """Returns the schedule of a run that trains on `interval_pairs` pairs between two due validations.

    Args:
        config: The model's settings.
        interval_pairs: The run's training pairs, divided by `training.validations`.
        available_lines: The most lines that may be validated.
        previous_lines: The line count of the run's earlier validations, if it has any.
    """
    line_cost = _SCORING_COST
    if config.role == "translation":
        line_cost = _SEARCH_BASE_COST + _SEARCH_COST_PER_BEAM * config.decoding.beam_size
    affordable_lines = max(_MIN_AFFORDABLE_LINES, int(_WORK_FRACTION * interval_pairs / line_cost))
    min_lines = min(MIN_SAMPLE_LINES, affordable_lines * config.training.validations)
    line_count = min(available_lines, max(affordable_lines, min_lines))
    if previous_lines and 1 / _MIN_RESIZE_FACTOR < line_count / previous_lines < _MIN_RESIZE_FACTOR:
        line_count = previous_lines
    return ValidationSchedule(line_count, math.ceil(line_count / affordable_lines))


def should_validate(config: ConfigDict, progress: Progress) -> bool:
    """Returns whether due validation number `progress.validations` runs. The last one always does."""
    remaining_count = config.training.validations - progress.validations
    if remaining_count <= 0:
        return True
    if not config.budget.minutes:
        stride = progress.validation_stride
        return progress.validations % stride == 0 and remaining_count >= stride
    if progress.closing_seconds is None:  # the first validation measures the time to reserve for the last
        return True
    expected_seconds = progress.validation_seconds + 2 * progress.closing_seconds  # this one and the last
    return expected_seconds <= _MAX_TIME_FRACTION * 60 * config.budget.minutes
