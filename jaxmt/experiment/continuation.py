"""Spending a larger budget: the chosen systems' models are trained further, and compete with themselves."""

import dataclasses
from collections.abc import Mapping

from data_pipeline.corpus import Direction
from jaxmt.bundle import Bundle
from jaxmt.experiment import timetable
from jaxmt.experiment.experiment import Experiment
from jaxmt.experiment.results import add_tuned_searches
from jaxmt.experiment.systems import System
from jaxmt.routes import Model

_MAX_EVALUATION_FRACTION = 0.5  # of the added time


def continue_training(experiment: Experiment, name: str, added_minutes: float, end_seconds: float) -> None:
    """Trains each model behind the chosen systems to `config.budget`, and evaluates the results.

    The earlier systems stay in the comparison, so the choice changes only for a gain on valid.

    Args:
        experiment: A run whose earlier rounds are done.
        name: Of the new systems, and the suffix of the new models' names.
        added_minutes: The increase of a timed run's budget, or else 0.
        end_seconds: When a timed run ends, by the clock of `experiment.stages`.
    """
    max_seconds = _MAX_EVALUATION_FRACTION * 60 * added_minutes / len(experiment.directions)
    templates = {d: _choose_template(experiment, d, max_seconds) for d in experiment.directions}
    model_names = list(
        dict.fromkeys(n for d, system in templates.items() for n in system.bundle.routes[d].cast("direct"))
    )
    if experiment.config.budget.minutes:
        evaluation_seconds = sum(system.evaluation_seconds for system in templates.values())
        timetable.allocate_continuation(experiment, added_minutes, end_seconds, evaluation_seconds)
    successors = {}
    for index, model_name in enumerate(model_names):
        bundle = experiment.continue_model(model_name, name, models_left=len(model_names) - index)
        (successors[model_name],) = bundle.models.values()
    for direction, system in templates.items():
        route = add_tuned_searches(experiment, direction, system.bundle.routes[direction])
        bundle = _replace_models(system.bundle.with_routes({direction: route}), successors)
        experiment.try_out(name, bundle, direction)


def _choose_template(experiment: Experiment, direction: Direction, max_seconds: float) -> System:
    """Returns the system whose search settings the continued models are evaluated with.

    It is the best one, unless that took over `max_seconds` to evaluate. A limit of 0 is no limit.
    """
    ranking = experiment.ranking(direction)
    models = ranking[0].bundle.routes[direction].cast("direct")
    systems = [system for system in ranking if system.bundle.routes[direction].cast("direct") == models]
    affordable = (s for s in systems if not max_seconds or s.evaluation_seconds <= max_seconds)
    beam_searches = (s for s in systems if s.bundle.routes[direction].search == "beam")
    return next(affordable, None) or next(beam_searches, ranking[0])


def _replace_models(bundle: Bundle, successors: Mapping[str, Model]) -> Bundle:
    """Returns a one-direction bundle in which each of `successors` has the roles of the model named."""
    ((direction, route),) = bundle.routes.items()
    names = {name: model.unique_name() for name, model in successors.items()}
    route = dataclasses.replace(
        route,
        roles={role: names.get(name, name) for role, name in route.roles.items()},
        partners=[names.get(name, name) for name in route.partners],
    )
    models = bundle.models | {names[name]: model for name, model in successors.items()}
    return Bundle(bundle.vocabulary, models).with_routes({direction: route})
