"""Running a run's rounds: the finished ones from their stages, and then what the command's budget adds."""

from pathlib import Path

from ml_collections import ConfigDict

from jaxmt.console import say
from jaxmt.experiment import timetable
from jaxmt.experiment.continuation import continue_training
from jaxmt.experiment.corpora import Corpora
from jaxmt.experiment.experiment import Experiment
from jaxmt.experiment.history import History, count_trained_seconds, describe_budget, get_history_path
from jaxmt.experiment.history_import import import_history
from jaxmt.experiment.methods import METHODS
from jaxmt.experiment.recipe import Recipe
from jaxmt.experiment.stages import Stages


def plan_experiment(
    config: ConfigDict, recipe: Recipe, methods: list[str], corpora: Corpora, workdir: Path, started: float
) -> tuple[Experiment, History]:
    """Returns the planned experiment, with `config.budget` set to that of its first round, and its history.

    Args:
        config: The command's settings, which receive the plan's.
        recipe: The recipe of `config`.
        methods: Those that `config` asks for.
        corpora: The text, in all directions that the run may train.
        workdir: The work directory.
        started: When the command began, by `time.monotonic`.
    """
    stages = Stages(workdir / "stages", started)
    path = get_history_path(stages.directory, config, recipe.overrides, corpora.fingerprints())
    history = History.load(path)
    if not history.rounds:
        import_history(history, workdir / "results.json", config, methods, recipe.plannable_settings)
    budget = config.budget.to_dict()
    history.adopt_budget(budget, count_trained_seconds(stages.directory))
    if budget != history.rounds[-1].budget:
        say(
            f"This run has already finished with {describe_budget(history.rounds[-1].budget)}, and its "
            f"system is kept. For a separate run with {describe_budget(budget)}, choose another --workdir."
        )
    config.budget.update(history.rounds[0].initial_budget)
    recipe.size_vocabulary(corpora)
    experiment = Experiment(config, methods, corpora, stages)
    if history.plan:
        recipe.restore_plan(experiment, history.plan)
        if not history.rounds[0].is_finished and budget == history.rounds[0].initial_budget:
            for note in history.plan.notes:
                say(note)
    else:
        history.plan = recipe.plan(experiment)
    history.save()
    return experiment, history


def run_rounds(experiment: Experiment, history: History) -> None:
    """Runs or replays each round, and leaves `config.budget` as that of the last."""
    first = history.rounds[0]
    if first.budget != first.initial_budget and not first.is_finished:
        say(f"Resuming with {describe_budget(first.budget)}, and with the plan for the earlier budget.")
    for name in timetable.schedule_methods(experiment, first.budget["minutes"], first.completed_methods):
        METHODS[name].apply(experiment)
        if name not in first.completed_methods:
            first.completed_methods.append(name)
            history.save()
    first.is_finished = True
    history.save()
    for index in range(1, len(history.rounds)):
        _run_continuation(experiment, history, index)
    experiment.config.budget.minutes = history.rounds[-1].budget["minutes"]


def _run_continuation(experiment: Experiment, history: History, index: int) -> None:
    previous = history.rounds[index - 1]
    current = history.rounds[index]
    message = (
        f"Continuing from the weights of the run with {describe_budget(previous.budget)} "
        f"to {describe_budget(current.budget)}, with the same vocabulary, model and settings."
    )
    experiment.notes.append(message)
    if not current.is_finished:
        say(message, style="bold")
    experiment.config.budget.update(current.initial_budget)
    added_minutes = current.budget["minutes"] - previous.budget["minutes"]
    # If the earlier rounds overran, this one still gets all of the added time.
    end_seconds = max(60 * current.budget["minutes"], experiment.stages.seconds + 60 * added_minutes)
    name = "continued" if index == 1 else f"continued {index}"
    continue_training(experiment, name, added_minutes, end_seconds)
    current.is_finished = True
    history.save()
