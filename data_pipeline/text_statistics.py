"""Counts of words, n-grams and lengths, for a first look at a corpus."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import regex

from data_pipeline.corpus import ParallelText
from data_pipeline.normalize import normalize

# Built from letters and marks, because `\w` in Python's `re` breaks words at Indic vowel signs.
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}\u200c\u200d]*(?:['’-][\p{L}\p{M}\p{N}]+)*")
_LISTED = 15


def words(text: str) -> list[str]:
    """The words of a line, case-folded and without punctuation.

    >>> words("It's late, Ann.")
    ["it's", 'late', 'ann']
    """
    return _WORD.findall(normalize(text).lower())


@dataclasses.dataclass(frozen=True)
class SideStatistics:
    """One language of one split.

    Attributes:
        lengths: The words in each line.
        distinct_words: How many different ones there are.
        frequent: For n of 1, 2 and 3, the commonest n-grams with their counts.
    """

    lengths: np.ndarray
    distinct_words: int
    frequent: dict[int, list[tuple[str, int]]]

    @classmethod
    def measure(cls, lines: Sequence[str]) -> Self:
        """Counts `lines`."""
        sentences = list(map(words, lines))
        distinct = len(set(itertools.chain.from_iterable(sentences)))
        frequent = {n: _commonest(sentences, n) for n in (1, 2, 3)}
        return cls(np.array(list(map(len, sentences))), distinct, frequent)


def _commonest(sentences: list[list[str]], n: int) -> list[tuple[str, int]]:
    grams = (zip(*(sentence[i:] for i in range(n)), strict=False) for sentence in sentences)
    counts = collections.Counter(itertools.chain.from_iterable(grams))
    return [(" ".join(gram), count) for gram, count in counts.most_common(_LISTED)]


@dataclasses.dataclass(frozen=True)
class SplitStatistics:
    """One split of one direction.

    Attributes:
        pairs: How many it has.
        duplicates: How many of those repeat an earlier one.
        sides: By language.
        ratios: Target words over source words, for each pair that has words on both sides.
    """

    pairs: int
    duplicates: int
    sides: dict[str, SideStatistics]
    ratios: np.ndarray

    @classmethod
    def measure(cls, text: ParallelText) -> Self:
        """Counts `text`."""
        sides = {language: SideStatistics.measure(lines) for language, lines in text.sides()}
        distinct = set(zip(map(normalize, text.sources), map(normalize, text.targets), strict=True))
        return cls(len(text), len(text) - len(distinct), sides, _ratios(*(s.lengths for s in sides.values())))


def word_ratios(text: ParallelText) -> np.ndarray:
    """What `SplitStatistics.ratios` holds, without the other counts."""
    return _ratios(*(np.array([len(words(line)) for line in lines]) for _, lines in text.sides()))


def _ratios(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    both = (sources > 0) & (targets > 0)
    return targets[both] / sources[both]
