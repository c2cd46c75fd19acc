"""Corpus-level metrics, each with a signature that says how it was computed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest

from data_pipeline.errors import UserError, name_lines
from jaxmt.console import say
from jaxmt.evaluation import word_metrics
from jaxmt.evaluation.tokenizers import select_tokenizer

type References = Sequence[str] | Sequence[Sequence[str]]  # one reference set, or several

SIGNIFICANT = 0.05
# sacreBLEU's TER fills up to 1,000 edit-distance matrices for a line, which takes seconds at the first
# limit and minutes at the second.
MAX_TER_WORDS = 500
MAX_REQUESTED_TER_WORDS = 2000

# `force` only silences a warning about spaced punctuation, which these corpora have by design.
_SACREBLEU: dict[str, Callable[[str], Metric]] = {
    "BLEU": lambda tokenize: BLEU(tokenize=tokenize, force=True),
    "chrF": lambda _: CHRF(),
    "chrF++": lambda _: CHRF(word_order=2),
    "TER": lambda _: TER(),
}
METRICS = (*_SACREBLEU, *word_metrics.METRICS)
TOKENIZED_METRICS = ("BLEU", *word_metrics.METRICS)  # those that `tokenize` applies to


class Score(TypedDict):
    """A metric's value and signature. Against a baseline, sacreBLEU's metrics also have a p-value."""

    score: float
    signature: str
    p_value: NotRequired[float]


def chrf(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """The corpus-level chrF."""
    return CHRF().corpus_score(hypotheses, [references]).score


def parse_metrics(metrics: str | Sequence[str]) -> list[str]:
    """Returns the names as `METRICS` spells them. They may be in any letter case, and comma-separated."""
    spellings = {name.casefold(): name for name in METRICS}
    names = [name.strip() for name in (metrics if isinstance(metrics, str) else ",".join(metrics)).split(",")]
    if unknown := [name for name in names if name.casefold() not in spellings]:
        raise UserError(f"There is no metric {unknown[0]!r}. Choose from {', '.join(METRICS)}.")
    return list(dict.fromkeys(spellings[name.casefold()] for name in names))


def describe_exceeded_limit(
    metric: str, texts: Sequence[Sequence[str]], tokenize: str, max_ter_words: int
) -> str | None:
    """Returns a message that names the lines of the aligned `texts` that are too long for `metric`."""
    if metric not in ("TER", "RIBES"):
        return None
    limit = max_ter_words if metric == "TER" else word_metrics.MAX_RIBES_WORDS
    split_tokens = _make_splitter("none" if metric == "TER" else tokenize)
    line_numbers = [
        number
        for number, lines in enumerate(zip(*texts, strict=True), 1)
        if any(len(line) > limit and len(split_tokens(line)) > limit for line in lines)
    ]
    if not line_numbers:
        return None
    return f"The limit for {metric} is {limit:,} tokens a line. Over that: {name_lines(line_numbers)}."


def score_lines(
    hypotheses: Sequence[str],
    references: References,
    tokenize: str | None = None,
    metrics: Sequence[str] = METRICS,
    max_ter_words: int = MAX_TER_WORDS,
) -> dict[str, Score]:
    """Returns the score of each of `metrics`. One whose length limit a line exceeds is reported and omitted.

    Args:
        hypotheses: The translations.
        references: A line for each hypothesis, or several such lists.
        tokenize: The tokenizer of `TOKENIZED_METRICS`; by default, the one for the script of `references`.
        metrics: Some of `METRICS`.
        max_ter_words: The length limit of TER.
    """
    reference_sets = _get_reference_sets(references)
    tokenize = select_tokenizer(reference_sets, tokenize)
    for lines in reference_sets:
        if len(hypotheses) != len(lines) or not lines:
            raise UserError(
                f"Cannot score {len(hypotheses):,} translations against {len(lines):,} references."
            )
    scores = {}
    for name in parse_metrics(metrics):
        if message := describe_exceeded_limit(name, [hypotheses, *reference_sets], tokenize, max_ter_words):
            advice = f" jaxmt evaluate --metrics TER takes up to {MAX_REQUESTED_TER_WORDS:,}, slowly."
            say(f"{name} is omitted. {message}{advice if name == 'TER' else ''}")
        else:
            scores[name] = _compute_score(name, hypotheses, reference_sets, tokenize)
    return scores


def _compute_score(
    name: str, hypotheses: Sequence[str], reference_sets: Sequence[Sequence[str]], tokenize: str
) -> Score:
    if name in _SACREBLEU:
        metric = _SACREBLEU[name](tokenize)
        value = metric.corpus_score(hypotheses, reference_sets).score
        return Score(score=value, signature=str(metric.get_signature()))
    split_tokens = _make_splitter(tokenize)
    value, variant = word_metrics.METRICS[name](
        list(map(split_tokens, hypotheses)),
        [list(map(split_tokens, lines)) for lines in zip(*reference_sets, strict=True)],
    )
    return Score(score=value, signature=f"nrefs:{len(reference_sets)}|tok:{tokenize}|{variant}")


def _make_splitter(tokenize: str) -> Callable[[str], list[str]]:
    tokenizer = BLEU(tokenize=tokenize).tokenizer
    return lambda line: tokenizer(line).split()


def _get_reference_sets(references: References) -> Sequence[Sequence[str]]:
    if references and not isinstance(references[0], str):
        return references
    return [cast(Sequence[str], references)]


def p_values(
    baseline: Sequence[str],
    systems: Sequence[Sequence[str]],
    references: References,
    tokenize: str | None = None,
    metrics: Sequence[str] = METRICS,
) -> list[dict[str, float]]:
    """For each system, the two-sided p-value of its difference from the baseline, in sacreBLEU's metrics.

    The test is sacreBLEU's paired bootstrap, with 1,000 resamples and its fixed seed.
    """
    reference_sets = _get_reference_sets(references)
    tokenize = select_tokenizer(reference_sets, tokenize)
    tested = {name: _SACREBLEU[name](tokenize) for name in metrics if name in _SACREBLEU}
    named = [(str(i), lines) for i, lines in enumerate([baseline, *systems])]
    _, table = PairedTest(named, tested, reference_sets, test_type="bs")()
    found: list[dict[str, float]] = [{} for _ in systems]
    columns: list[list[Any]] = list(table.values())[1:]
    for name, (base, *results) in zip(tested, columns, strict=True):
        for values, result in zip(found, results, strict=True):
            # sacreBLEU calls two equal systems significantly different, as no resample differs by more.
            values[name] = 1.0 if result.score == base.score else float(result.p_value)
    return found


class Tally:
    """One of sacreBLEU's metrics for many outputs of one set, counting each line's distinct output once."""

    def __init__(self, metric: str, references: Sequence[str], tokenize: str | None = None) -> None:
        self._metric = _SACREBLEU[metric](select_tokenizer([references], tokenize))
        self._references = references
        self._counts = functools.cache(self._count)

    def score(self, hypotheses: Sequence[str]) -> float:
        """The corpus-level score."""
        totals = np.sum([self._counts(line, text) for line, text in enumerate(hypotheses)], axis=0)
        return self._metric._compute_score_from_stats(totals.tolist()).score

    def _count(self, line: int, hypothesis: str) -> np.ndarray:
        return np.array(self._metric._extract_corpus_statistics([hypothesis], [[self._references[line]]])[0])
