"""Finding stretches of a corpus in which one side has slipped by a row or two.

A sentence's length, and its numbers, say something of its translation's and nothing of a neighbour's (Gale
and Church 1993). A stretch is reported where pairing each source with a nearby target is far likelier.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from data_pipeline import verbatim
from data_pipeline.corpus import ParallelText

_OFFSETS = (-3, -2, -1, 1, 2, 3)
_FEWEST_PAIRS = 20
_MOST_A_ROW = 3.0  # the log-odds that one row can add, or take away
_SAME_NUMBERS = 3.0  # the log-odds that they are worth
_MARGIN = 5.0  # over the log-odds that chance would reach somewhere


class Shift(NamedTuple):
    """From index `start` up to `stop`, a source's translation is `offset` rows below it."""

    start: int
    stop: int
    offset: int


def find_shifts(text: ParallelText) -> list[Shift]:
    """In order, and not overlapping. Their ends are good to within a few rows."""
    if len(text) < _FEWEST_PAIRS:
        return []
    odds, threshold = _Odds(text), math.log(len(_OFFSETS) * len(text)) + _MARGIN
    as_paired, taken, shifts = odds(0), np.zeros(len(text), bool), []
    found = [
        (gain, Shift(start, stop, offset))
        for offset in _OFFSETS
        for gain, start, stop in _peaks(
            np.clip(odds(offset) - as_paired, -_MOST_A_ROW, _MOST_A_ROW), threshold
        )
        if odds(offset)[start:stop].sum() > 0  # pairs that match nowhere are wrong, but not shifted
    ]
    for _, shift in sorted(found, reverse=True):
        if not taken[shift.start : shift.stop].any():
            taken[shift.start : shift.stop] = True
            shifts.append(shift)
    return sorted(shifts)


class _Odds:
    """The log-odds that each source and a target are a pair, with Laplace errors in their length ratio."""

    def __init__(self, text: ParallelText) -> None:
        sides = text.sources, text.targets
        self._lengths = [
            np.log(np.array([len(line.replace(" ", "")) for line in side]) + 5) for side in sides
        ]
        self._numbers = [
            np.array([hash(found) if (found := frozenset(verbatim.numbers(line))) else 0 for line in side])
            for side in sides
        ]
        self._ratio = np.median(self._lengths[1] - self._lengths[0])
        spreads = {offset: np.median(self._errors(offset)) / math.log(2) + 0.01 for offset in (0, *_OFFSETS)}
        self._paired, self._unpaired = (
            min(spreads.values()),
            max(spreads.values()),
        )  # all of it may be shifted

    def __call__(self, offset: int) -> np.ndarray:
        by_length = math.log(self._unpaired / self._paired) - self._errors(offset) * (
            1 / self._paired - 1 / self._unpaired
        )
        same = (self._numbers[0] == np.roll(self._numbers[1], -offset)) & (self._numbers[0] != 0)
        return np.maximum(by_length, -_MOST_A_ROW) + _SAME_NUMBERS * same

    def _errors(self, offset: int) -> np.ndarray:
        return abs(np.roll(self._lengths[1], -offset) - self._lengths[0] - self._ratio)


def _peaks(gains: np.ndarray, threshold: float) -> Iterator[tuple[float, int, int]]:
    """The sums and ends of stretches that gain more than `threshold`, and never lose as much within."""
    total, best, start, stop = 0.0, 0.0, 0, 0
    for i, gain in enumerate([*gains.tolist(), -math.inf], 1):
        total += gain
        if total > best:
            best, stop = total, i
        if total <= max(0, best - threshold):
            if best > threshold:
                yield best, start, stop
            total, best, start = 0.0, 0.0, i
