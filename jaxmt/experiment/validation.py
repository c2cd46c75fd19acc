"""Validation of each kind of model, through the same `Translator` that a user would call."""

import math
import statistics

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.normalize import normalize
from jaxmt.console import say
from jaxmt.evaluation.metrics import chrf
from jaxmt.training.progress import Progress
from jaxmt.training.reporting import Validation
from jaxmt.translation import perplexity
from jaxmt.translator import MAX_SCORED_PIECES, Translator

_SAMPLE_CHARACTERS = 160

type Valid = dict[Direction, ParallelText]


def count_lines(valid: Valid, config: ConfigDict) -> int:
    """Returns the most lines that a validation may score. `training.valid_lines` limits only translation."""
    total = sum(map(len, valid.values()))
    return min(total, config.training.valid_lines or total) if config.role == "translation" else total


def sample_lines(valid: Valid, max_lines: int | None) -> Valid:
    """Returns about `max_lines` evenly spread lines of `valid`, with at least one in each direction."""
    total = sum(map(len, valid.values()))
    return {
        direction: text.spread(max(1, len(text) * (max_lines or total) // total))
        for direction, text in valid.items()
    }


def warn_if_no_better_than_copying(valid: Valid, progress: Progress) -> None:
    """Names each direction whose best validation does not exceed the chrF of its untranslated source."""
    for direction, text in sample_lines(valid, progress.valid_lines).items():
        score = progress.best_metrics.get(f"{direction} chrF")
        if score is not None and score <= (copy_score := chrf(text.sources, text.targets)):
            lines = f"{len(text):,} valid lines"
            say(describe_copy_failure(str(direction), "chrF", score, copy_score, lines), style="bold")


def describe_copy_failure(pair: str, metric: str, score: float, copy_score: float, lines: str) -> str:
    """Returns the warning for a system whose `score` on `lines` does not exceed `copy_score`."""
    return (
        f"The {pair} system is no better than copying the source: {metric} {score:.2f} against "
        f"{copy_score:.2f}, on {lines}. It needs a larger budget or more data."
    )


def translation_quality(translator: Translator, valid: Valid, max_lines: int | None) -> Validation:
    """Scores by the mean chrF over directions, on evenly spread lines if there are more than `max_lines`."""
    scores, samples = {}, []
    for direction, text in sample_lines(valid, max_lines).items():
        outputs = [t.text for t in translator.translate_detailed(text.sources, str(direction))]
        scores[f"{direction} chrF"] = chrf(outputs, text.targets)
        for label, lines in ("source", text.sources), ("reference", text.targets), ("output", outputs):
            samples.append(f"{label:>9}: {normalize(lines[0])[:_SAMPLE_CHARACTERS]}")
        samples += _describe_sample(text, valid)
    return Validation(statistics.fmean(scores.values()), scores, samples)


def perplexities(translator: Translator, valid: Valid, max_lines: int | None = None) -> Validation:
    """Scores by the mean log-probability of a piece, over the target languages."""
    sample = sample_lines(valid, max_lines)
    figures = {}
    samples = [message for text in sample.values() for message in _describe_sample(text, valid)]
    for language in dict.fromkeys(direction.target for direction in valid):
        lines = [line for d, text in sample.items() if d.target == language for line in text.targets]
        lengths = translator.bundle.vocabulary.encode_targets(lines, language).lengths
        scorable = [line for line, n in zip(lines, lengths, strict=True) if 0 < n <= MAX_SCORED_PIECES]
        figures[f"{language} perplexity"] = perplexity(translator.score_text(scorable, language))
        if len(scorable) < len(lines):
            samples.append(
                f"({len(lines) - len(scorable):,} {language} lines are blank or too long to score.)"
            )
    return Validation(-statistics.fmean(map(math.log, figures.values())), figures, samples)


def length_errors(translator: Translator, valid: Valid, max_lines: int | None = None) -> Validation:
    """Scores by the mean error of predicted lengths, in pieces, and shows the mean ratio's beside it."""
    errors, of_ratio = {}, {}
    samples = []
    for direction, text in sample_lines(valid, max_lines).items():
        samples += _describe_sample(text, valid)
        sources, targets = translator.bundle.vocabulary.encode(text)
        usable = np.flatnonzero((sources.lengths > 0) & (sources.lengths <= MAX_SCORED_PIECES))
        sources, actual = sources.take(usable), targets.lengths[usable]
        by_ratio = np.rint((actual / sources.lengths).mean() * sources.lengths)
        errors[f"{direction} error"] = float(
            abs(translator.predict_lengths(sources, direction) - actual).mean()
        )
        of_ratio[f"{direction} error of the ratio"] = float(abs(by_ratio - actual).mean())
    return Validation(-statistics.fmean(errors.values()), errors | of_ratio, samples)


def _describe_sample(text: ParallelText, valid: Valid) -> list[str]:
    total = len(valid[text.direction])
    if len(text) == total:
        return []
    return [f"({text.direction} was scored on {len(text):,} of its {total:,} lines.)"]
