"""The methods that train nothing. Each tunes a search with the best system so far, and tries it out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxmt.bundle import Bundle
from jaxmt.experiment.experiment import Experiment
from jaxmt.experiment.tune import Trial, Tuner

_SEVERAL_LENGTHS = {"length_control": "ratio", "lengths": 5, "beam_size": 2}


def length_penalty(experiment: Experiment) -> None:
    """Beam search with the best penalty."""
    for direction in experiment.directions:
        bundle = experiment.equipped(direction)
        (winner,) = _tuned(
            experiment, bundle, "penalty", {"search": "beam"}, lambda t: t.rank_penalties()[:1]
        )
        experiment.try_out("length penalty", _searching(bundle, "beam", winner["settings"]), direction)


def rerank(experiment: Experiment) -> None:
    """N-best lists reranked by the noisy channel, with the best weights."""
    for direction in experiment.directions:
        _try_reranking(experiment, experiment.equipped(direction), "reranking")


def noisy_channel(experiment: Experiment) -> None:
    """The noisy channel inside the search, with the best of the weights that reranking favours."""
    for direction in experiment.directions:
        bundle = experiment.equipped(direction)
        if finalists := _finalists(experiment, bundle):
            searched = {"search": "noisy-channel", **_all_weights(bundle)}
            (winner,) = _tuned(experiment, bundle, "search", searched, _confirming(finalists), finalists)
            experiment.try_out(
                "noisy channel", _searching(bundle, "noisy-channel", winner["settings"]), direction
            )


def mbr(experiment: Experiment) -> None:
    """The consensus of the beam and of random translations, with the best weights for the models."""
    for direction in experiment.directions:
        _try_mbr(experiment, experiment.equipped(direction), "MBR")


def several_lengths(experiment: Experiment) -> None:
    """Both papers at once: candidates at several control lengths, chosen by the noisy channel or by MBR."""
    for direction in experiment.directions:
        able = [s for s in experiment.ranking(direction) if s.bundle.model(direction).length_token]
        if not able:
            experiment.note(f"{direction} is not searched at several lengths: no model reads a length token.")
            continue
        bundle = experiment.equipped(direction, able[0])
        _try_reranking(experiment, _searching(bundle, "rerank", _SEVERAL_LENGTHS), "lengths, reranked")
        _try_mbr(experiment, _searching(bundle, "mbr", _SEVERAL_LENGTHS), "lengths, MBR")


def _try_reranking(experiment: Experiment, bundle: Bundle, name: str) -> None:
    if finalists := _finalists(experiment, bundle):
        experiment.try_out(
            name, _searching(bundle, "rerank", finalists[0]["settings"]), bundle.direction(None)
        )


def _try_mbr(experiment: Experiment, bundle: Bundle, name: str) -> None:
    searched = {"search": "mbr", **_all_weights(bundle), "lm_weight": 0.0, "model_weight": 0.0}
    (winner,) = _tuned(experiment, bundle, "mbr", searched, lambda t: t.rank_mbr()[:1])
    experiment.try_out(name, _searching(bundle, "mbr", winner["settings"]), bundle.direction(None))


def _tuned(
    experiment: Experiment,
    bundle: Bundle,
    name: str,
    searched: dict[str, Any],
    job: Callable[[Tuner], list[Trial]],
    more_inputs: Any = None,
) -> list[Trial]:
    """The result of a tuner's `job`, as a stage. `searched` are the settings that it translates with."""
    direction, tuning = bundle.direction(None), experiment.config.tuning
    valid, rival = experiment.valid(direction), experiment.rival(direction)

    def work(_folder: Path) -> dict[str, Any]:
        return {"trials": job(Tuner(experiment.translator(bundle), valid, tuning, rival))}

    identity = experiment.identity(bundle, direction, **searched)
    inputs = [identity, tuning.to_dict(), valid.fingerprint(), rival, more_inputs]
    return experiment.stages.run(f"tune {name} {direction}", inputs, work).result["trials"]


def _finalists(experiment: Experiment, bundle: Bundle) -> list[Trial]:
    direction, weights = bundle.direction(None), _all_weights(bundle)
    if not any(weights.values()):
        experiment.note(f"{direction} has no noisy channel: every model of the reverse needs a length token.")
        return []
    penalty = bundle.routes[direction].decoding["beam"]["length_penalty"]
    searched = {"search": "rerank", **weights}
    return _tuned(
        experiment, bundle, "weights", searched, lambda t: t.finalists(t.rank_weights(penalty)), penalty
    )


def _all_weights(bundle: Bundle) -> dict[str, float]:
    """Settings under which every model that the bundle has takes part, whatever has been tuned so far."""
    (route,) = bundle.routes.values()
    return {f"{role}_weight": float(role in route.roles) for role in ("channel", "lm")} | {
        "length_penalty": 0.0
    }


def _confirming(finalists: list[Trial]) -> Callable[[Tuner], list[Trial]]:
    return lambda tuner: [tuner.confirm(finalists)]


def _searching(bundle: Bundle, search: str, settings: dict[str, Any]) -> Bundle:
    """A bundle of one direction, with another default search."""
    ((direction, route),) = bundle.routes.items()
    return bundle.with_route(
        direction, search=search, decoding=route.with_settings(search, **settings).decoding
    )
