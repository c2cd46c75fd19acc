"""The methods that train. Each builds on the best system so far, and adds systems of its own."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data_pipeline.corpus import Direction, ParallelText, read_synthetic
from data_pipeline.leaks import repeats
from jaxmt.bundle import Bundle
from jaxmt.config import settings_under
from jaxmt.console import say
from jaxmt.experiment.backtranslate import BackTranslation, NothingKept
from jaxmt.experiment.experiment import Experiment
from jaxmt.routes import Model

USE_THE_REVERSE = ("back_translation", "rerank", "noisy_channel", "several_lengths")
_MOST_TRANSLATING = 0.4  # of back-translation's time, in a timed run


def baseline(experiment: Experiment) -> None:
    """A model for each direction."""
    methods = experiment.methods
    first_use = next((name for name in methods if name in ("multilingual", *USE_THE_REVERSE)), None)
    directions = experiment.directions if first_use == "multilingual" else list(experiment.corpora.valid)
    for left, direction in _counting_down(directions):
        experiment.try_out("baseline", experiment.train("baseline", [direction], models_left=left), direction)


def multilingual(experiment: Experiment) -> None:
    """One model for all directions."""
    bundle = experiment.train("multilingual", list(experiment.corpora.valid))
    for direction in bundle.routes:
        experiment.try_out("multilingual", bundle, direction)


def fine_tuning(experiment: Experiment) -> None:
    """The best model so far, trained further on each direction alone."""
    for left, direction in _counting_down(experiment.directions):
        origin = experiment.equipped(direction).model(direction)
        bundle = experiment.train("fine_tuning", [direction], origin=origin, models_left=left)
        experiment.try_out("fine-tuning", bundle, direction)


def back_translation(experiment: Experiment) -> None:
    """Training on real pairs, and on monolingual text that the best reverse system has translated."""
    start_seconds = experiment.stages.seconds
    seconds = experiment.allowance.seconds * _MOST_TRANSLATING / len(experiment.directions)
    made = {d: texts for d in experiment.directions if (texts := _back_translated(experiment, d, seconds))}
    experiment.reduce_allowance(experiment.stages.seconds - start_seconds)
    for left, direction in _counting_down(list(made)):
        origin = _to_continue(experiment, direction)
        bundle = experiment.train(
            "back_translation", [direction], origin=origin, synthetic=made[direction], models_left=left
        )
        experiment.try_out("back-translation", bundle, direction)


def ensemble(experiment: Experiment) -> None:
    """More multilingual models from other seeds, each direction's best beside them."""
    seeds, directions = range(1, experiment.config.run.ensemble_size), list(experiment.corpora.valid)
    others = [
        experiment.train("multilingual", directions, member=n, models_left=left)
        for left, n in _counting_down(seeds)
    ]
    for direction in experiment.directions:
        framing = others[0].model(direction).framing
        best = next(
            s.bundle for s in experiment.ranking(direction) if s.bundle.model(direction).framing == framing
        )
        experiment.try_out("ensemble", functools.reduce(Bundle.in_ensemble_with, others, best), direction)


def length_control(experiment: Experiment) -> None:
    """A length model, and a model that reads length tokens if the best so far does not; then each mode."""
    lacking = [d for d in experiment.directions if not experiment.equipped(d).model(d).length_token]
    predictor = experiment.train("", experiment.directions, role="length", models_left=1 + 4 * len(lacking))
    experiment.helpers |= predictor.models
    for direction in experiment.directions:
        bundle = experiment.equipped(direction)
        if direction in lacking:
            origin, left = _to_continue(experiment, direction), len(lacking) - lacking.index(direction)
            bundle = experiment.train("length_control", [direction], origin=origin, models_left=left)
            bundle = bundle.joined(predictor.models)
            if bundle.model(direction).length_token < 1:
                experiment.try_out("length: none", bundle, direction)
        experiment.try_out("length: actual", bundle, direction, oracle=True)
        for mode in "predicted", "ratio", "sampled":
            experiment.try_out(
                f"length: {mode}", bundle.with_route(direction, length_control=mode), direction
            )


def language_model(experiment: Experiment) -> None:
    """A decoder for each target language, for the noisy channel."""
    for left, language in _counting_down(list(dict.fromkeys(d.target for d in experiment.directions))):
        into = [direction for direction in experiment.directions if direction.target == language]
        experiment.helpers |= experiment.train("language_model", into, role="lm", models_left=left).models


def _counting_down(items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    return zip(range(len(items), 0, -1), items, strict=True)


def _to_continue(experiment: Experiment, direction: Direction) -> Model | None:
    return (
        experiment.equipped(direction).model(direction) if experiment.config.run.continue_training else None
    )


def _affordable(experiment: Experiment, text: ParallelText, seconds: float) -> ParallelText:
    """As much as there is time to translate. The count is stored, so that a resumed run takes the same."""
    if not (minutes := experiment.config.budget.minutes):
        return text

    def work(_folder: Path) -> dict[str, Any]:
        return {"lines": max(1, int(len(text) * seconds / experiment.search_seconds([text])))}

    count = experiment.stages.run(f"plan {text.direction}", [minutes, text.fingerprint()], work).result[
        "lines"
    ]
    if count < len(text):
        experiment.note(f"There is time to back-translate {count:,} evenly spread lines of {text.origin}.")
    return text.spread(count)


def _back_translated(experiment: Experiment, direction: Direction, seconds: float) -> list[ParallelText]:
    texts = [text for text in experiment.corpora.mono if text.direction.target == direction.target]
    reverse, config = experiment.best(direction.reversed), experiment.config
    if not texts:
        experiment.note(
            f"{direction} has no back-translation, as there is no monolingual {direction.target} text."
        )
        return []
    whole = ParallelText.merge(texts)
    text = _affordable(experiment, whole.where(~repeats(whole.targets)), seconds)

    def work(folder: Path) -> dict[str, Any]:
        say(f"Back-translating {len(text):,} lines for {direction}", style="bold")
        job = BackTranslation(experiment.translator(reverse.bundle), direction.reversed, config, folder, {})
        try:
            return {"counts": job.run(text.targets, text.origin)}
        except NothingKept as error:  # the reverse system is too weak, which need not end the run
            return {"error": str(error)}

    inputs = [
        experiment.identity(reverse.bundle, direction.reversed, search=config.backtranslation.search),
        settings_under(config, "backtranslation."),
        text.fingerprint(),
    ]
    stage = experiment.stages.run(f"synthetic {direction}", inputs, work, outputs=["*"])
    if "error" in stage.result:
        experiment.note(f"{direction} has no back-translation. {stage.result['error']}")
        return []
    experiment.back_translation[str(direction)] = stage.result["counts"]
    return read_synthetic(stage.folder, [direction])
