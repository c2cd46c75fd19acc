"""Metrics over tokens that sacreBLEU lacks. Each returns its value and its variant, for the signature.

Each takes the tokens of every hypothesis and, for every hypothesis, the tokens of each of its references.
"""

import importlib.metadata
import statistics
from collections.abc import Callable, Sequence

from jaxmt.evaluation import ribes

type Sentences = Sequence[list[str]]

MAX_RIBES_WORDS = 10_000  # alignment takes quadratic time in the length of a line


def compute_ribes(hypotheses: Sentences, references: Sequence[Sentences]) -> tuple[float, str]:
    """Returns the mean RIBES against each line's best reference, over the lines with a non-blank one."""
    scores = [
        max(ribes.compute_sentence_ribes(hypothesis, reference) for reference in line_references)
        for hypothesis, line_references in zip(hypotheses, references, strict=True)
        if any(line_references)
    ]
    return statistics.fmean(scores or [0]), f"case:mixed|alpha:{ribes.ALPHA}|beta:{ribes.BETA}|version:1.03"


def compute_meteor(hypotheses: Sentences, references: Sequence[Sentences]) -> tuple[float, str]:
    """Returns the mean METEOR (Lavie and Agarwal 2007) against each line's best reference, from 0 to 1.

    Only exact matches count: stems and synonyms exist for few of these languages, and need a download.
    """
    from nltk.translate.meteor_score import meteor_score  # the import takes most of a second

    value = statistics.fmean(
        meteor_score(line_references, hypothesis, stemmer=_NoMorphology, wordnet=_NoMorphology)
        for hypothesis, line_references in zip(hypotheses, references, strict=True)
    )
    return value, f"case:lc|match:exact|alpha:0.9|beta:3|gamma:0.5|nltk:{importlib.metadata.version('nltk')}"


def compute_length_ratio(hypotheses: Sentences, references: Sequence[Sentences]) -> tuple[float, str]:
    """Returns the token count of `hypotheses` over that of `references`, averaged over reference sets."""
    reference_length = sum(statistics.fmean(map(len, line_references)) for line_references in references)
    return sum(map(len, hypotheses)) / (reference_length or 1), "ratio:of sums"


METRICS: dict[str, Callable[[Sentences, Sequence[Sentences]], tuple[float, str]]] = {
    "RIBES": compute_ribes,
    "METEOR": compute_meteor,
    "length_ratio": compute_length_ratio,
}


class _NoMorphology:
    """Stands in for NLTK's stemmer and its WordNet."""

    @staticmethod
    def stem(word: str) -> str:
        return word

    @staticmethod
    def synsets(_word: str) -> list[object]:
        return []
