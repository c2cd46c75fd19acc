"""Finding training sentences that also occur in valid or test."""

from collections.abc import Hashable, Iterable

import numpy as np
import regex

from data_pipeline.corpus import ParallelText
from data_pipeline.normalize import normalize

# Words are built from letters and marks, because `\w` in Python's `re` breaks them at Indic vowel signs.
_WORD = regex.compile(r"(?<!\p{N})\p{N}*+[\p{L}\p{M}][\p{L}\p{M}\p{N}]*")


def sentence_key(text: str) -> str:
    """What is left of a sentence without case, spacing, punctuation and free-standing numbers.

    >>> sentence_key("Pay Rs. 500, today!")
    'payrstoday'
    """
    return _get_normalized_key(normalize(text))


def _get_normalized_key(text: str) -> str:
    text = text.casefold()
    return "".join(_WORD.findall(text)) or text


def repeats(items: Iterable[Hashable]) -> np.ndarray:
    """For each item, whether an earlier one is equal. Only their 64-bit hashes are held."""
    hashes = np.fromiter(map(hash, items), np.int64)
    repeated = np.ones(len(hashes), bool)
    repeated[np.unique(hashes, return_index=True)[1]] = False
    return repeated


class HeldOut:
    """The sentences of all valid and test sets, whichever pair they belong to."""

    def __init__(self, texts: Iterable[ParallelText]) -> None:
        self._keys = {
            (language, key)
            for text in texts
            for language, lines in dict(text.sides()).items()
            for key in map(sentence_key, lines)
            if key
        }

    def leaks(self, text: ParallelText, is_normalized: bool = False) -> np.ndarray:
        """Returns, for each pair, whether either side is held out. `is_normalized` skips normalising."""
        get_key = _get_normalized_key if is_normalized else sentence_key
        sides = [
            np.fromiter(((code, get_key(line)) in self._keys for line in lines), bool)
            for code, lines in dict(text.sides()).items()
        ]
        return np.any(sides, axis=0)
