"""Dividing a timed run's minutes. Training steps get at least 60%, and searches run if the rest allows."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from data_pipeline.corpus import Direction
from jaxmt.config import flatten
from jaxmt.experiment.costs import VALIDATION_OVERHEAD
from jaxmt.experiment.experiment import Experiment
from jaxmt.experiment.methods import METHODS
from jaxmt.experiment.stages import key
from jaxmt.experiment.training_jobs import Allowance

MAX_OVERRUN_FRACTION = 0.05  # of the budget: a plan that would exceed it says so

_MIN_STEP_FRACTION = 0.61  # of the budget, for training steps: 60% and a margin
_MIN_GUARANTEED_MINUTES = 3  # a shorter budget is not exceeded to reach `_MIN_STEP_FRACTION`
_MAX_OVERHEAD_FRACTION = 1 - _MIN_STEP_FRACTION * VALIDATION_OVERHEAD
_EPSILON_SECONDS = 1e-6  # training time stays positive, as a limit of 0 means no limit
_STARTUP_SECONDS = 5  # imports, reading the corpus and learning the vocabulary
_REPORTING_SECONDS = 4
_SCORING_SECONDS_PER_LINE = 0.002  # of one system
_SECOND_SHAPE_COMPILE_FRACTION = 0.4  # of a timed step's compile time, for the batch shape of long pairs
_SEARCH_MARGIN = 1.25  # on estimates
_MAX_FINE_TUNING_EPOCHS = 6  # the most that time is reserved for, as the model has seen the pairs already
_MIN_FIRST_MODEL_EPOCHS = 5  # with fewer, further models would only dilute its training


def estimate_search_method(experiment: Experiment, name: str) -> float:
    """Returns the seconds of a method that only searches: tuning, and translating valid and test."""
    directions = experiment.directions
    method = METHODS[name]
    tuning_seconds = experiment.search_seconds(map(experiment.valid, directions))
    member_count = experiment.config.run.ensemble_size if "ensemble" in experiment.methods else 1
    seconds = method.slowdown * (tuning_seconds + _estimate_translation(experiment, directions))
    seconds += method.search_programs * experiment.costs.search_compile_seconds
    return member_count * seconds + _estimate_scoring(experiment)


def estimate_searches(experiment: Experiment, methods: Iterable[str]) -> float:
    """Returns the seconds of those of `methods` that only search."""
    return sum(estimate_search_method(experiment, name) for name in methods if METHODS[name].slowdown)


def estimate_overhead(experiment: Experiment, methods: Sequence[str]) -> float:
    """Returns the seconds that a run of `methods` spends on anything but training steps and validation."""
    training_methods = [name for name in methods if METHODS[name].share]
    return (
        _STARTUP_SECONDS
        + experiment.costs.timing.compile_seconds
        + sum(_estimate_compilation(experiment, name) for name in training_methods)
        + sum(_estimate_evaluation(experiment, name) for name in training_methods)
        + _SEARCH_MARGIN * estimate_searches(experiment, methods)
        + _REPORTING_SECONDS
    )


def leaves_training_time(experiment: Experiment, minutes: float) -> bool:
    """Returns whether the run's methods leave training steps their fraction of a budget of `minutes`."""
    return estimate_overhead(experiment, experiment.methods) <= _MAX_OVERHEAD_FRACTION * 60 * minutes


def estimate_required_minutes(experiment: Experiment) -> float:
    """Returns the smallest budget in which the methods leave training its fraction and enough epochs."""
    methods = experiment.methods
    overhead = estimate_overhead(experiment, methods)
    seconds = overhead / _MAX_OVERHEAD_FRACTION
    weights = _get_weights(experiment, methods)
    if len(weights) > 1:
        tokens = _MIN_FIRST_MODEL_EPOCHS * experiment.target_tokens(experiment.corpora.train)
        first_model_seconds = experiment.costs.training(experiment.architecture, tokens)
        seconds = max(seconds, overhead + first_model_seconds * sum(weights.values()) / max(weights.values()))
    return seconds / 60


def estimate_minimum_minutes(experiment: Experiment, minutes: float) -> float:
    """Returns the duration of a run with a budget of `minutes` that skips all optional searches."""
    methods = [name for name in experiment.methods if METHODS[name].share]
    return (estimate_overhead(experiment, methods) + VALIDATION_OVERHEAD * _get_step_floor(minutes)) / 60


def estimate_first_training(
    experiment: Experiment, minutes: float, compile_seconds: float, may_overrun: bool
) -> float:
    """Returns the first method's seconds of steps and validation.

    Args:
        experiment: The run.
        minutes: Its budget.
        compile_seconds: The time that planning compiles for.
        may_overrun: Whether to count the guaranteed step time even where it exceeds the budget.
    """
    remaining_seconds = 60 * minutes - _STARTUP_SECONDS - compile_seconds - _REPORTING_SECONDS
    floor = _get_step_floor(minutes) if may_overrun else 0
    return divide_time(experiment, experiment.methods, remaining_seconds, floor)


def divide_time(
    experiment: Experiment, methods: Sequence[str], remaining_seconds: float, min_step_seconds: float = 0
) -> float:
    """Returns the seconds of steps and validation that the first of `methods`, which trains, receives.

    Args:
        experiment: The run.
        methods: Those still to come.
        remaining_seconds: The time for all of them.
        min_step_seconds: What their training steps must take in all, even if that exceeds the time.
    """
    weights = _get_weights(experiment, methods)
    seconds = remaining_seconds
    for name in weights:
        seconds -= _estimate_compilation(experiment, name) + _estimate_evaluation(experiment, name)
    min_seconds = max(VALIDATION_OVERHEAD * min_step_seconds, _MIN_STEP_FRACTION * seconds, _EPSILON_SECONDS)
    for name in methods:  # time is reserved only for a search that fits whole, or it would go unspent
        search_seconds = _SEARCH_MARGIN * estimate_searches(experiment, [name])
        if seconds - search_seconds >= min_seconds:
            seconds -= search_seconds
    seconds = max(seconds, min_seconds)
    if "fine_tuning" in methods[1:]:
        proportional_seconds = seconds * weights["fine_tuning"] / sum(weights.values())
        seconds -= min(proportional_seconds, _estimate_fine_tuning(experiment))
        del weights["fine_tuning"]
    return seconds * weights[methods[0]] / sum(weights.values())


def schedule_methods(
    experiment: Experiment, minutes: float, completed: Collection[str] = ()
) -> Iterator[str]:
    """Yields the methods to run, and sets `experiment.allowance` for each that trains.

    Args:
        experiment: The run.
        minutes: Its budget, or 0 if it is not timed.
        completed: Methods that have run before. Any other search is skipped if it does not fit.
    """
    methods = experiment.methods
    if not minutes:
        yield from methods
        return
    clock = experiment.stages
    slowness = 1.0  # the last search's duration, divided by its estimate
    for index, name in enumerate(methods):
        start_seconds = clock.seconds
        remaining_seconds = _count_remaining_seconds(experiment, 60 * minutes)
        if METHODS[name].share:
            step_seconds = sum(model.get("step_seconds", 0) for model in experiment.models.values())
            floor = max(0, _get_step_floor(minutes) - step_seconds)
            seconds = divide_time(experiment, methods[index:], remaining_seconds, floor)
            # Each method guarantees its proportional part of the floor, and the last one all that is left.
            floor_seconds = divide_time(experiment, methods[index:], 0, floor) / VALIDATION_OVERHEAD
            seconds = min(seconds + _estimate_compilation(experiment, name), max(seconds, remaining_seconds))
            experiment.allowance = Allowance(seconds, min(floor, floor_seconds))
            yield name
            continue
        estimate = estimate_search_method(experiment, name)
        remaining_seconds += METHODS[name].overtime * 60 * minutes
        if name in completed or _decide_fit(
            experiment, name, minutes, slowness * estimate, remaining_seconds
        ):
            yield name
            slowness = (clock.seconds - start_seconds) / estimate


def allocate_continuation(
    experiment: Experiment, added_minutes: float, end_seconds: float, evaluation_seconds: float
) -> None:
    """Sets `experiment.allowance` to the time until `end_seconds`, less evaluation and reporting."""
    other_seconds = evaluation_seconds + _estimate_scoring(experiment)
    seconds = _count_remaining_seconds(experiment, end_seconds) - other_seconds
    min_seconds = 30 * added_minutes  # half of the added time
    if min_seconds - seconds > MAX_OVERRUN_FRACTION * end_seconds:
        expected_minutes = (end_seconds + min_seconds - seconds) / 60
        experiment.note(
            f"With the evaluation of the result, the run needs about {expected_minutes:.1f} minutes."
        )
    experiment.allowance = Allowance(max(seconds, min_seconds), _get_step_floor(added_minutes))


def _get_step_floor(minutes: float) -> float:
    """Returns the seconds of training steps that a budget of `minutes` guarantees."""
    return _MIN_STEP_FRACTION * 60 * minutes if minutes >= _MIN_GUARANTEED_MINUTES else 0


def _count_remaining_seconds(experiment: Experiment, end_seconds: float) -> float:
    """Returns the time until `end_seconds`, less that for the report and for scoring the systems so far."""
    system_count = max(len(experiment.systems[direction]) for direction in experiment.directions)
    reporting_seconds = _REPORTING_SECONDS + system_count * _estimate_scoring(experiment)
    return end_seconds - experiment.stages.seconds - reporting_seconds


def _get_weights(experiment: Experiment, methods: Iterable[str]) -> dict[str, float]:
    """Returns the weights by which the methods that train divide their time."""
    multiples = {"ensemble": experiment.config.run.ensemble_size - 1}
    return {name: METHODS[name].share * multiples.get(name, 1) for name in methods if METHODS[name].share}


def _estimate_compilation(experiment: Experiment, name: str) -> float:
    """Returns the seconds that a method compiles for while it trains and validates its models."""
    costs = experiment.costs
    model_count = len(experiment.directions) if METHODS[name].trains_each_direction else 1
    step_seconds = model_count * (1 + _SECOND_SHAPE_COMPILE_FRACTION) * costs.timing.compile_seconds
    if name == experiment.methods[0]:  # planning has compiled one step, and validation compiles its search
        return step_seconds - costs.timing.compile_seconds + costs.validation_compile_seconds
    return 0 if name == "ensemble" else step_seconds


def _estimate_evaluation(experiment: Experiment, name: str) -> float:
    """Returns the seconds that a method that trains takes to translate and score with its systems."""
    directions = list(experiment.corpora.valid) if name == "multilingual" else experiment.directions
    member_count = experiment.config.run.ensemble_size if name == "ensemble" else 1
    seconds = _SEARCH_MARGIN * member_count * _estimate_translation(experiment, directions)
    seconds = METHODS[name].system_count * (seconds + _estimate_scoring(experiment))
    # A run that limits compilation validates with the programs that it evaluates with.
    if name == "ensemble" or (name == experiment.methods[0] and not experiment.costs.limits_compilation):
        seconds += member_count * experiment.costs.search_compile_seconds
    return seconds


def _estimate_translation(experiment: Experiment, directions: Sequence[Direction]) -> float:
    """Returns the seconds of beam search on the lines for choosing, and on those for reporting."""
    reported = [
        experiment.reported(direction) for direction in directions if direction in experiment.directions
    ]
    return experiment.search_seconds([*map(experiment.valid, directions), *reported])


def _estimate_scoring(experiment: Experiment) -> float:
    """Returns the seconds to score one system in each direction."""
    line_count = sum(len(experiment.reported(direction)) for direction in experiment.directions)
    return _SCORING_SECONDS_PER_LINE * line_count


def _estimate_fine_tuning(experiment: Experiment) -> float:
    texts = [text for text in experiment.corpora.train if text.direction in experiment.directions]
    tokens = _MAX_FINE_TUNING_EPOCHS * experiment.target_tokens(texts)
    return experiment.costs.training(experiment.architecture, tokens)


def _decide_fit(
    experiment: Experiment, name: str, minutes: float, needed_seconds: float, remaining_seconds: float
) -> bool:
    """Returns whether a search fits. The result is stored, so the same command gives the same systems."""
    decision = {"fits": needed_seconds < remaining_seconds, "needed": needed_seconds}
    inputs = [key(flatten(experiment.config)), minutes]
    decision = experiment.stages.run(f"plan {name}", inputs, lambda _: decision).result
    if not decision["fits"]:
        minutes_needed = max(0.1, decision["needed"] / 60)
        experiment.note(f"There was no time for {name}, which would take about {minutes_needed:.1f} minutes.")
    return bool(decision["fits"])
