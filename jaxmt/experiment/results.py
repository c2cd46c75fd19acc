"""What a run leaves: its bundle, and the figures of `results.json`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.leaks import HeldOut
from data_pipeline.normalize import normalize
from data_pipeline.text_statistics import word_ratios
from jaxmt.backend.selection import select_backend
from jaxmt.bundle import Bundle
from jaxmt.config import flatten
from jaxmt.evaluation.judge import Judge, has_word_spaces
from jaxmt.evaluation.metrics import METRICS, p_values, score_lines
from jaxmt.evaluation.word_metrics import MAX_RIBES_WORDS
from jaxmt.experiment.experiment import Experiment, read_output
from jaxmt.experiment.stages import Stage
from jaxmt.routes import Model, Route

_TESTED = ("BLEU", "chrF", "chrF++")
_SLOW = ("TER", "RIBES")  # on long lines, these can take ten times as long as translating did
_SAMPLES = 4
_SCORE_FORMAT = 2  # in the keys of stored scores: raise it when a metric's definition or tokenizer changes


def final_bundle(experiment: Experiment) -> Bundle:
    """Each direction's best system, with every role that a model can fill and all that was tuned for it."""
    routes: dict[Direction, Route] = {}
    models: dict[str, Model] = {}
    for direction in experiment.directions:
        best, equipped = experiment.best(direction).bundle, experiment.equipped(direction)
        # The roles that won stay with the models that they won with.
        won = {role: best.routes[direction].roles[role] for role in best.settings(direction).roles}
        route = dataclasses.replace(best.routes[direction], roles=equipped.routes[direction].roles | won)
        route = add_tuned_searches(experiment, direction, route)
        routes[direction] = dataclasses.replace(route, scores=_route_scores(experiment, direction))
        models |= best.models | equipped.models
    return Bundle(best.vocabulary, models).with_routes(routes)


def add_tuned_searches(experiment: Experiment, direction: Direction, route: Route) -> Route:
    """Returns `route` with the settings that were tuned for its direct models' other kinds of search."""
    for tried in (system.bundle.routes[direction] for system in reversed(experiment.ranking(direction))):
        if tried.cast("direct") == route.cast("direct") and tried.search not in (route.search, "beam"):
            tuned = {tried.search: tried.decoding[tried.search]}
            route = dataclasses.replace(route, decoding=route.decoding | tuned)
    return route


def _route_scores(experiment: Experiment, direction: Direction) -> dict[str, Any]:
    stage, text = experiment.best(direction).output, experiment.reported(direction)
    assert stage, "a direction that was asked for has an output"
    return {
        "split": _split(experiment, direction),
        "lines": len(text),
        "settings": stage.result["settings"],
        "metrics": score_lines(read_output(stage), text.targets, metrics=_TESTED),
    }


def _split(experiment: Experiment, direction: Direction) -> str:
    return "test" if direction in experiment.corpora.test else "valid"


def collect(experiment: Experiment) -> dict[str, Any]:
    """Scores every system. `docs/running.md` describes the result."""
    directions = {str(direction): _direction(experiment, direction) for direction in experiment.directions}
    return {
        "directions": directions,
        "metric": experiment.config.tuning.metric,
        "models": experiment.models,
        "back_translation": experiment.back_translation,
        "notes": experiment.notes,
        "seconds": experiment.stages.seconds,
        "time": {
            "budget_seconds": 60 * experiment.config.budget.minutes or None,
            "step_seconds": _sum_model_seconds(experiment, "step_seconds"),
            "validation_seconds": _sum_model_seconds(experiment, "validation_seconds"),
        },
        "hardware": select_backend(experiment.config.device).description,
        "config": flatten(experiment.config),
    }


def _sum_model_seconds(experiment: Experiment, field: str) -> float | None:
    """Returns None if a model lacks `field`, as those that release 0.1.0 trained do."""
    models = experiment.models.values()
    return sum(model[field] for model in models) if all(field in model for model in models) else None


def corpus_ratios(experiment: Experiment, direction: Direction) -> dict[str, np.ndarray]:
    """Returns the length ratios of each split, in the unit of `_choose_length_unit`."""
    corpora = experiment.corpora
    train = ParallelText.merge([text.spread(10_000) for text in corpora.train if text.direction == direction])
    splits = {
        "train": train,
        "valid": corpora.valid[direction],
        "test": corpora.test.get(direction),
    }
    compute_ratios = (
        word_ratios if _choose_length_unit(experiment, direction) == "words" else _compute_character_ratios
    )
    return {name: compute_ratios(text) for name, text in splits.items() if text}


def _choose_length_unit(experiment: Experiment, direction: Direction) -> str:
    """Returns `words`, or `characters` if either language is written without spaces."""
    text = experiment.reported(direction)
    return "words" if has_word_spaces(text.sources) and has_word_spaces(text.targets) else "characters"


def _compute_character_ratios(text: ParallelText) -> np.ndarray:
    """Returns the target's characters over the source's, without spaces, for each pair that has a source."""
    counts = (
        [len("".join(line.split())) for line in pair] for pair in zip(text.sources, text.targets, strict=True)
    )
    return np.array([target / source for source, target in counts if source])


def _direction(experiment: Experiment, direction: Direction) -> dict[str, Any]:
    text, best = experiment.reported(direction), experiment.best(direction)
    stages = {system.name: system.output for system in experiment.systems[direction] if system.output}
    first = next(iter(stages.values()))
    systems = {
        system.name: {
            "verdict": system.verdict,
            "valid": system.valid and system.valid._asdict(),
            "gain": system.gain,
            "gain_p_value": system.gain_p_value,
            **_scored(experiment, text, stages[system.name], first),
            **stages[system.name].result,
            "seconds": stages[system.name].seconds,
            "output": f"stages/{stages[system.name].folder.name}/output.txt",
        }
        for system in experiment.systems[direction]
    }
    shown = {"source": text.sources, "reference": text.targets}
    shown |= {name: read_output(stages[name]) for name in (next(iter(stages)), best.name)}
    return {
        "split": _split(experiment, direction),
        "lines": len(text),
        "valid_lines": len(experiment.valid(direction)),
        "valid_total_lines": len(experiment.corpora.valid[direction]),
        "copy_source": _score_copy(experiment, direction, systems[best.name]["scores"]),
        "length_unit": _choose_length_unit(experiment, direction),
        **_compute_mean_ratios(text),
        "chosen": best.name,
        "unseen": _unseen(experiment, text, stages[best.name]),
        "systems": systems,
        "samples": [
            {name: normalize(lines[i]) for name, lines in shown.items()}
            for i in range(0, len(text), -(-len(text) // _SAMPLES))
        ],
    }


def _score_copy(
    experiment: Experiment, direction: Direction, chosen_scores: dict[str, Any]
) -> dict[str, Any]:
    """Returns the scores of the untranslated source, and the metric, if any, in which it is not beaten."""
    text = experiment.reported(direction)
    valid = experiment.valid(direction)
    metric = experiment.config.tuning.metric

    def work(_directory: object) -> dict[str, Any]:
        return _score_outputs(experiment, text.sources, text.targets)

    inputs = [text.fingerprint(), _choose_metrics(experiment), _SCORE_FORMAT]
    scores = experiment.stages.run(f"score copy {direction}", inputs, work).result
    unbeaten = (name for name in (metric, "chrF") if chosen_scores[name]["score"] <= scores[name]["score"])
    return {
        "scores": scores,
        "valid": Judge(metric, valid.targets)(valid.sources)._asdict(),
        "unbeaten_in": next(unbeaten, None),
    }


def _choose_metrics(experiment: Experiment) -> list[str]:
    return [name for name in METRICS if name not in _SLOW or not experiment.config.budget.minutes]


def _score_outputs(
    experiment: Experiment, outputs: Sequence[str], references: Sequence[str]
) -> dict[str, Any]:
    # A line has no more words than characters.
    fits = all(len(line) <= MAX_RIBES_WORDS for line in [*outputs, *references])
    metrics = [name for name in _choose_metrics(experiment) if fits or name != "RIBES"]
    return score_lines(outputs, references, metrics=metrics)


def _scored(experiment: Experiment, text: ParallelText, stage: Stage, baseline: Stage) -> dict[str, Any]:
    def work(_folder: object) -> dict[str, Any]:
        outputs = read_output(stage)
        scores = _score_outputs(experiment, outputs, text.targets)
        if stage is not baseline:
            (values,) = p_values(read_output(baseline), [outputs], text.targets, metrics=_TESTED)
            for name, value in values.items():
                scores[name]["p_value"] = value
        return {"scores": scores, **_compute_mean_ratios(dataclasses.replace(text, targets=outputs))}

    return experiment.stages.run(
        f"score {text.direction}",
        [stage.folder.name, baseline.folder.name, _choose_metrics(experiment), _SCORE_FORMAT],
        work,
    ).result


def _unseen(experiment: Experiment, text: ParallelText, stage: Stage) -> dict[str, Any] | None:
    """The scores without those lines that were trained on, if some were and some were not."""
    if not experiment.config.data.keep_leaks:
        return None
    held_out, corpora = HeldOut([text]), experiment.corpora
    sides = (
        trained.side(code) for trained in [*corpora.train, *corpora.mono] for code in {*trained.direction}
    )
    new = ~HeldOut(side.where(held_out.leaks(side)) for side in sides).leaks(text)
    if all(new) or not any(new):
        return None
    unseen = dataclasses.replace(text, sources=read_output(stage)).where(new)
    return {"lines": len(unseen), "scores": score_lines(unseen.sources, unseen.targets, metrics=_TESTED)}


def _compute_mean_ratios(text: ParallelText) -> dict[str, float]:
    ratios = {"mean_ratio": word_ratios(text), "mean_character_ratio": _compute_character_ratios(text)}
    return {name: float(values.mean()) if len(values) else 0.0 for name, values in ratios.items()}
