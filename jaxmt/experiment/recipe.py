"""What a run trains when it is told only its data, directions and time.

Everything follows from the size of the corpus and from how many epochs the budget allows, which a timed run
finds by timing real steps. `docs/results.md` has the experiments behind the numbers.
"""

import copy
import dataclasses
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jaxmt.backend.selection import select_backend
from jaxmt.config import flatten, load_config
from jaxmt.console import say
from jaxmt.experiment import timetable
from jaxmt.experiment.corpora import Corpora
from jaxmt.experiment.costs import Costs
from jaxmt.experiment.experiment import Experiment
from jaxmt.experiment.history import Plan
from jaxmt.experiment.methods import BY_PRIORITY, METHODS, chosen_methods
from jaxmt.training.timing import StepTiming

_PIECES_PER_ROOT_PAIR = 55  # 8,000 pieces for 21,000 pairs
_PIECES = (4000, 32_000)


class _ModelSize(NamedTuple):
    """A candidate model, and what it needs to do better than the one before."""

    shape: tuple[int, ...]  # the values of `_SHAPE_SETTINGS`
    min_epochs: float
    min_epoch_tokens: int = 0


_SHAPE_SETTINGS = tuple(
    f"model.{name}" for name in ("encoder_layers", "decoder_layers", "width", "ffn_width", "heads")
)
_MODEL_SIZES = (
    _ModelSize((2, 2, 192, 384, 4), 0),
    _ModelSize((3, 3, 256, 1024, 4), 10),
    _ModelSize((6, 6, 512, 2048, 8), 60, 500_000),
)
_DEFAULT_SIZE = _MODEL_SIZES[1]
_COMPILE_GROWTH = 2  # of the compile time, from one size to the next, which has up to twice the layers
_MAX_RECOMPILE_FRACTION = 0.05  # of the budget, for a compilation that the run could do without
_MIN_EPOCHS_WITH_REVERSE = 6  # with fewer, an unrequested reverse direction costs more than it gives
_MIN_CPU_MINUTES_WITH_REVERSE = 6  # with fewer, compiling for it and for fine-tuning takes too much
_MAX_SHORT_RUN_COMPILES = 200  # a CPU run limits compilation if its budget is below so many step compilations
_MEMBER_EPOCHS = 60  # with more, the time is better spent on an ensemble
_MAX_EPOCHS = 240
_MAX_ENSEMBLE_SIZE = 8

_MIN_BATCH_TOKENS = 1024
_MAX_BATCH_TOKENS = 4096  # unless the backend asks for more
_MIN_STEPS = 5000  # with fewer, a smaller batch is worth its slower tokens
_RATE_BY_WIDTH = 1.3  # the peak learning rate, times the width
_HIGHEST_RATE = 0.01
_FINE_TUNING_RATE = 0.3  # of the peak
_EPOCHS_WITHOUT_DROPOUT = 5
_MAX_DROPOUT = 0.3
_MIN_EPOCHS_TO_COMPILE_DROPOUT = 12  # with fewer, a short run keeps the step that it timed without dropout
_DROPOUT_BY_WIDTH = 0.1 / 256  # for each doubling of the epochs, as a wider model memorises sooner

_PLANNABLE_SETTINGS = (
    *_SHAPE_SETTINGS,
    "data.vocab_size",
    "model.dropout",
    "optimizer.learning_rate",
    "only.fine_tuning.optimizer.learning_rate",
    "training.batch_tokens",
    "tuning.lines",
    "run.ensemble_size",
)


class _Searches(NamedTuple):
    """A way to spend less on searches: fewer lines to choose by, or doing without some methods."""

    share: float  # of the budget, that they are worth
    lines: int | None = None
    without: tuple[str, ...] = ()


_SEARCHES = (  # the first that takes no more than its share, and leaves training its own, is chosen
    _Searches(0.1),
    _Searches(0.15, 500),
    _Searches(0.15, 500, ("rerank",)),
    _Searches(0.3, 250, ("rerank",)),
    _Searches(0.2, 250, ("mbr",)),
    _Searches(0.3, 250, ("rerank", "mbr")),
    _Searches(0.3, 100, ("rerank", "mbr")),  # the last resort: its search runs only if time is left
)
_REDUCED_TUNING_LINES = (500, 250)


class Recipe:
    """Fills in the settings that are open: neither given on the command line, nor changed by the config."""

    def __init__(self, config: ConfigDict, overrides: Collection[str]) -> None:
        defaults, given = flatten(load_config()), flatten(config)
        same = {name for name in defaults if given.get(name) == defaults[name]}
        self._config, self._open = config, same - {*overrides} if config.run.recipe else set()
        self.overrides = overrides
        self._chosen: dict[str, Any] = {}
        self._tuning_lines = config.tuning.lines
        self._backend = select_backend(config.device, config.precision)
        self._compile_seconds: dict[Path, float] = {}  # of each timed step, by stage

    @property
    def plannable_settings(self) -> list[str]:
        """The names of the settings that a plan may change."""
        return [name for name in _PLANNABLE_SETTINGS if name in self._open]

    def size_vocabulary(self, corpora: Corpora) -> None:
        """Sets the size, which grows as the root of the number of pairs."""
        one_way = {frozenset(direction): direction for direction in corpora.valid}.values()
        pairs = sum(len(text) for text in corpora.train if text.direction in one_way)
        size = round(_PIECES_PER_ROOT_PAIR * math.sqrt(pairs), -3)
        self._set({"data.vocab_size": int(min(max(size, _PIECES[0]), _PIECES[1]))})

    def plan(self, experiment: Experiment) -> Plan:
        """Sets the methods, the model and its training, and returns those decisions."""
        start_seconds = experiment.stages.seconds
        if self._config.budget.minutes:
            epochs = self._plan_timed_run(experiment)
        else:
            self._set_shape(_DEFAULT_SIZE)
            tokens = experiment.target_tokens(experiment.corpora.train)
            epochs = self._count_epochs(experiment, tokens)
            self._choose_training(epochs, tokens)
        if self._chosen:
            chosen = ", ".join(f"{name}={value}" for name, value in self._chosen.items())
            say(f"The recipe for about {epochs:,.1f} epochs: {chosen}.")
        costs = None
        if self._config.budget.minutes:
            self._announce_time(experiment)
            costs = dataclasses.asdict(experiment.costs)
            del costs["architecture"]
        settings = self._chosen | {"budget.epochs": self._config.budget.epochs}
        directions = list(map(str, experiment.corpora.valid))
        seconds = experiment.stages.seconds - start_seconds
        return Plan(settings, experiment.methods, directions, costs, seconds, list(experiment.notes))

    def restore_plan(self, experiment: Experiment, plan: Plan) -> None:
        """Applies a plan that an earlier command made, without timing anything that it has timed."""
        self._set({name: value for name, value in plan.settings.items() if name != "budget.epochs"})
        self._config.budget.epochs = plan.settings.get("budget.epochs", self._config.budget.epochs)
        experiment.methods = list(plan.methods)
        directions = [
            direction for direction in experiment.corpora.valid if str(direction) in plan.directions
        ]
        if len(directions) < len(experiment.corpora.valid):
            experiment.corpora = experiment.corpora.in_directions(directions)
        experiment.stages.advance_clock(plan.seconds)
        experiment.notes += plan.notes
        if plan.costs:
            fields: dict[str, Any] = plan.costs | {"timing": StepTiming(*plan.costs["timing"])}
            experiment.costs = Costs(experiment.architecture, **fields)
        elif self._config.budget.minutes:  # an imported plan has no timing
            experiment.time_model()

    def _announce_time(self, experiment: Experiment) -> None:
        """Says how much time the methods need, if the budget is too short for them or cannot all be used."""
        minutes = self._config.budget.minutes
        if self._config.run.methods != "auto":
            requested = chosen_methods(self._config)
            required = _estimate_required_minutes(experiment, requested)
            if required > minutes:
                message = f"These methods need about --minutes {math.ceil(required)} on this machine."
                if omitted := [name for name in requested if name not in experiment.methods]:
                    message += f" With {minutes:g}, the run leaves out {', '.join(omitted)}."
                experiment.note(message)
        expected = timetable.estimate_minimum_minutes(experiment, minutes)
        if expected > (1 + timetable.MAX_OVERRUN_FRACTION) * minutes:
            experiment.note(
                f"The run needs about {expected:.1f} minutes, not {minutes:g}: compilation and the "
                "translation of valid and test take a fixed time."
            )
        if self._config.budget.epochs == _MAX_EPOCHS:
            experiment.note(f"Each model stops after {_MAX_EPOCHS} epochs, so the run may end early.")

    def _set(self, settings: Mapping[str, Any]) -> None:
        settings = {name: value for name, value in settings.items() if name in self._open}
        self._config.update_from_flattened_dict(settings)
        self._chosen |= settings

    def _set_shape(self, size: _ModelSize) -> None:
        if self._open >= {*_SHAPE_SETTINGS}:
            self._set(dict(zip(_SHAPE_SETTINGS, size.shape, strict=True)))

    def _plan_timed_run(self, experiment: Experiment) -> float:
        """Returns the epochs of each model."""
        is_reverse_optional = "fine_tuning" in experiment.methods and "run.methods" in self._open
        is_short = self._backend.is_cpu and self._config.budget.minutes < _MIN_CPU_MINUTES_WITH_REVERSE
        if not (is_short and is_reverse_optional):
            epochs, tokens = self._choose_model(experiment, experiment.methods)
            is_short = epochs < _MIN_EPOCHS_WITH_REVERSE
        if is_short and is_reverse_optional:
            experiment.corpora = experiment.corpora.in_directions(experiment.directions)
            first = "baseline" if len(experiment.directions) == 1 else "multilingual"
            _, tokens = self._choose_model(experiment, [first, "length_penalty", "mbr"])
        epochs = self._spend_any_surplus(experiment, self._count_epochs(experiment, tokens), tokens)
        self._choose_training(epochs, tokens)
        if not self._can_recompile(experiment.costs):
            self._set({"training.batch_tokens": experiment.costs.batch_tokens})
            if not experiment.costs.architecture.dropout_rates and epochs < _MIN_EPOCHS_TO_COMPILE_DROPOUT:
                self._set({"model.dropout": 0.0})
        return epochs

    def _can_recompile(self, costs: Costs) -> bool:
        return costs.timing.compile_seconds <= _MAX_RECOMPILE_FRACTION * 60 * self._config.budget.minutes

    def _time_model(self, experiment: Experiment) -> None:
        """Sets `experiment.costs` for the model that the config now describes."""
        stage = experiment.time_model()
        compile_seconds = self._compile_seconds[stage.folder] = experiment.costs.timing.compile_seconds
        is_short = 60 * self._config.budget.minutes < _MAX_SHORT_RUN_COMPILES * compile_seconds
        is_cpu = self._backend.policy.uses_cpu_workers
        experiment.costs = dataclasses.replace(
            experiment.costs, is_cpu=is_cpu, limits_compilation=is_cpu and is_short
        )

    def _choose_model(self, experiment: Experiment, methods: list[str]) -> tuple[float, int]:
        """Times models from small to large, while the next may get its epochs.

        Returns:
            The epochs of the chosen model, and the target tokens in one.
        """
        tokens = experiment.target_tokens(experiment.corpora.train)
        policy = self._backend.policy
        chosen, *larger = (
            s for s in _MODEL_SIZES if s.shape[2] >= policy.min_model_width and tokens >= s.min_epoch_tokens
        )

        def estimate_epochs(size: _ModelSize, compile_seconds: float = 0) -> float:
            self._set_shape(size)
            experiment.methods = list(methods)
            self._choose_searches(experiment)
            return self._count_epochs(experiment, tokens, compile_seconds, may_overrun=False)

        def measure_epochs(size: _ModelSize, expected_epochs: float) -> float:
            self._set_shape(size)
            self._choose_training(min(expected_epochs, _MEMBER_EPOCHS), tokens)
            self._time_model(experiment)
            return estimate_epochs(size)

        # The first guess is a short run for the smallest model, and a long one on faster devices.
        epochs = measure_epochs(chosen, 0 if chosen is _MODEL_SIZES[0] else _MEMBER_EPOCHS)
        for size in larger if self._open >= {*_SHAPE_SETTINGS} else ():
            costs = experiment.costs
            gain = policy.max_efficiency_gain if self._can_recompile(costs) else 1
            expected_epochs = estimate_epochs(size, _COMPILE_GROWTH * costs.timing.compile_seconds)
            if (
                gain * expected_epochs < size.min_epochs
                or measure_epochs(size, expected_epochs) < size.min_epochs
            ):
                experiment.costs = costs
                return estimate_epochs(chosen), tokens
            chosen = size
            epochs = estimate_epochs(size)
        return epochs, tokens

    def _choose_training(self, epochs: float, tokens: int) -> None:
        config, doublings = self._config, math.log2(max(epochs / _EPOCHS_WITHOUT_DROPOUT, 1))
        dropout = _DROPOUT_BY_WIDTH * config.model.width * doublings
        self._set({"model.dropout": round(min(dropout, _MAX_DROPOUT), 2)})
        if config.optimizer.name == "muon":
            rate = min(_RATE_BY_WIDTH / config.model.width, _HIGHEST_RATE)
            self._set({"optimizer.learning_rate": round(rate, 4)})
            self._set({"only.fine_tuning.optimizer.learning_rate": round(_FINE_TUNING_RATE * rate, 4)})
        if not config.budget.steps:
            self._set({"training.batch_tokens": self._choose_batch_tokens(epochs, tokens)})

    def _choose_batch_tokens(self, epochs: float, tokens: int) -> int:
        """Returns the largest power of two that leaves `_MIN_STEPS` steps, within the devices' range."""
        policy = self._backend.policy
        device_count = len(self._backend.devices) if self._config.budget.minutes else 0
        # A batch below the devices' minimum would be no faster, unless the corpus is too small to fill it.
        lower = min(policy.min_batch_tokens * device_count, _MAX_EPOCHS * tokens / _MIN_STEPS)
        upper = max(policy.max_batch_tokens * device_count, _MAX_BATCH_TOKENS)
        size = min(max(epochs * tokens / _MIN_STEPS, lower, _MIN_BATCH_TOKENS), upper)
        return 2 ** int(math.log2(size))

    def _choose_searches(self, experiment: Experiment) -> None:
        """Leaves out the methods that would take too much from training, unless the user listed them."""
        if self._config.run.methods == "all" and self._config.run.recipe:
            self._admit_methods(experiment)
        if "run.methods" not in self._open:
            return
        minutes = self._config.budget.minutes
        methods = experiment.methods
        for share, lines, without in _SEARCHES:
            self._set_tuning_lines(lines)
            experiment.methods = [name for name in methods if name not in without]
            search_seconds = timetable.estimate_searches(experiment, experiment.methods)
            if search_seconds <= share * 60 * minutes and timetable.leaves_training_time(experiment, minutes):
                break

    def _admit_methods(self, experiment: Experiment) -> None:
        """Keeps each method, in order of priority, that the budget has room for beside those before it."""
        minutes = self._config.budget.minutes
        requested = experiment.methods
        for lines in None, *_REDUCED_TUNING_LINES:
            self._set_tuning_lines(lines)
            if _estimate_required_minutes(experiment, requested) <= minutes:
                return
        admitted = set(BY_PRIORITY[:2])  # the length penalty is skipped later, if no time is left for it
        for candidate in BY_PRIORITY[2:]:
            methods = [name for name in requested if name in admitted or name == candidate]
            if _estimate_required_minutes(experiment, methods) <= minutes:
                admitted.add(candidate)
        experiment.methods = [name for name in requested if name in admitted]

    def _set_tuning_lines(self, line_count: int | None) -> None:
        """Sets `tuning.lines` if it is open. None restores the config's value."""
        self._config.tuning.lines = self._tuning_lines
        self._chosen.pop("tuning.lines", None)
        self._set({"tuning.lines": line_count} if line_count else {})

    def _count_epochs(
        self, experiment: Experiment, tokens: int, compile_seconds: float = 0, may_overrun: bool = True
    ) -> float:
        """Returns the epochs of the first method's model, by whichever limit of the budget is nearest.

        Model sizes are compared without `may_overrun`, so that a slower compilation counts against a size.
        """
        budget = self._config.budget
        limits = [budget.epochs, budget.steps * self._config.training.batch_tokens / tokens]
        if budget.minutes:
            # Stored times, and not the clock, so that a resumed run and every process have the same plan.
            compile_seconds += sum(self._compile_seconds.values())
            seconds = timetable.estimate_first_training(
                experiment, budget.minutes, compile_seconds, may_overrun
            )
            limits.append(seconds / experiment.costs.training(experiment.architecture, tokens))
        return min(filter(None, limits))

    def _spend_any_surplus(self, experiment: Experiment, epochs: float, tokens: int) -> float:
        """Divides `epochs` among the members of an ensemble, and returns those of each."""
        costs = experiment.costs
        compile_epochs = costs.timing.compile_seconds / costs.training(experiment.architecture, tokens)
        size = min(int(epochs / (_MEMBER_EPOCHS + compile_epochs)), _MAX_ENSEMBLE_SIZE)
        if size > 1 and self._can_recompile(costs) and {"run.methods", "run.ensemble_size"} <= self._open:
            self._set({"run.ensemble_size": size})
            experiment.methods = [name for name in METHODS if name in (*experiment.methods, "ensemble")]
            epochs = self._count_epochs(experiment, tokens)
        if epochs > _MAX_EPOCHS and not self._config.budget.epochs:
            epochs = self._config.budget.epochs = float(_MAX_EPOCHS)
        return epochs


def _estimate_required_minutes(experiment: Experiment, methods: list[str]) -> float:
    """Returns the budget that `experiment` would need if its methods were `methods`."""
    variant = copy.copy(experiment)
    variant.methods = methods
    return timetable.estimate_required_minutes(variant)
