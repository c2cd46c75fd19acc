"""The budgets that a run has been given, and the plan that it made for the first.

A run is a sequence of rounds. The first tries the methods. Each later one, which a larger budget adds,
trains the chosen models further. Finished rounds are replayed from their stages.
"""

import dataclasses
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from ml_collections import ConfigDict

from data_pipeline.lines import read_lines
from jaxmt import remote
from jaxmt.config import flatten, load_config, settings_under
from jaxmt.console import say
from jaxmt.experiment.stages import key
from jaxmt.experiment.workdir import binding_settings
from jaxmt.storage import write_json

type Budget = dict[str, float]  # as in `config.budget`

_MIN_INVESTED_FRACTION = 0.1  # of a reduced budget: with less training so far, the run is planned again


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the recipe decided.

    Attributes:
        settings: The settings that it chose, by dotted name.
        methods: Those to try, in order.
        directions: Those to train.
        costs: The fields of a timed run's `Costs`, apart from the architecture.
        seconds: The time that planning took.
        notes: What it told the user about the budget.
    """

    settings: dict[str, Any]
    methods: list[str]
    directions: list[str]
    costs: dict[str, Any] | None = None
    seconds: float = 0.0
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Round:
    """One part of a run.

    Attributes:
        initial_budget: The run's budget when the round began, which its stages are keyed by.
        budget: The run's budget at the end of the round. A timed one can change until the round is finished.
        is_finished: Whether all of its work is done.
        completed_methods: The methods that it has finished.
    """

    initial_budget: Budget
    budget: Budget
    is_finished: bool = False
    completed_methods: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class History:
    """A run's plan and rounds, stored at `path`."""

    path: Path
    plan: Plan | None = None
    rounds: list[Round] = dataclasses.field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads `path`. The history is empty if the file is missing or damaged."""
        try:
            record = json.loads(path.read_bytes())
            return cls(path, Plan(**record["plan"]), [Round(**fields) for fields in record["rounds"]])
        except FileNotFoundError:
            return cls(path)
        except (ValueError, KeyError, TypeError):
            say(f"{path} is damaged, so the run is planned again.")
            return cls(path)

    def save(self) -> None:
        """Writes the history, once it has a plan."""
        assert self.plan
        rounds = list(map(dataclasses.asdict, self.rounds))
        write_json(self.path, {"plan": dataclasses.asdict(self.plan), "rounds": rounds})
        remote.sync(self.path)

    def adopt_budget(self, budget: Budget, trained_seconds: float) -> None:
        """Updates the rounds for the command's `budget`, which has the same units as the earlier ones.

        Args:
            budget: The budget of the whole run.
            trained_seconds: How long the models in the work directory have been trained.
        """
        if self.rounds and not self.rounds[-1].is_finished and budget != self.rounds[-1].budget:
            if self._should_discard_last_round(budget, trained_seconds):
                self.rounds.pop()
            elif budget["minutes"]:  # one in steps or epochs is completed as planned, and then continued
                self.rounds[-1].budget = budget
        if not self.rounds:
            self.plan = None
        if not self.rounds or _exceeds(budget, self.rounds[-1].budget):
            self.rounds.append(Round(budget, budget))

    def _should_discard_last_round(self, budget: Budget, trained_seconds: float) -> bool:
        """Returns whether the unfinished round is a poor start for `budget`. Its stages stay on disk."""
        if len(self.rounds) == 1 and not trained_seconds:
            return True
        if _exceeds(budget, self.rounds[-1].budget):
            return False
        if not budget["minutes"]:
            return True
        if len(self.rounds) > 1:
            return not _exceeds(budget, self.rounds[-2].budget)
        return trained_seconds < _MIN_INVESTED_FRACTION * 60 * budget["minutes"]


def get_history_path(
    directory: Path, config: ConfigDict, overrides: Collection[str], fingerprints: dict[str, str]
) -> Path:
    """Returns a path that depends on all that training does, apart from the size of the budget."""
    defaults = flatten(load_config())
    settings = {
        name: value
        for name, value in select_training_settings(config).items()
        if name in overrides or value != defaults.get(name)
    }
    units = sorted(unit for unit, limit in config.budget.items() if limit)
    return directory / f"history-{key([settings, units, fingerprints])}.json"


def select_training_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the settings that a run's models depend on, apart from `budget`."""
    settings = binding_settings(config) | settings_under(config, "run.", "only.", "backtranslation.")
    return {name: value for name, value in settings.items() if "decoding." not in name}


def count_trained_seconds(directory: Path) -> float:
    """Returns the sum of the last times that the training logs of the stages in `directory` record."""
    seconds = 0.0
    for log in directory.glob("*/log.jsonl"):
        records = [json.loads(line) for line in read_lines(log) if line.endswith("}")]
        seconds += max((record.get("seconds", 0) for record in records), default=0)
    return seconds


def describe_budget(budget: Budget) -> str:
    """Returns the budget as the command line gives it."""
    return " ".join(f"--{unit} {limit:g}" for unit, limit in budget.items() if limit)


def _exceeds(budget: Budget, other: Budget) -> bool:
    return budget != other and all(budget[unit] >= other[unit] for unit in budget)
