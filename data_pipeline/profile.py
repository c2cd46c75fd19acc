"""Telling whether a line is in a language, by its script and its commonest words."""

import collections
import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Self

import regex

from data_pipeline.privacy import RowCounter
from data_pipeline.text_statistics import words

_SAMPLE_LINES = 5000
_COMMON_WORDS = 100
_SCRIPT_SHARE = 0.1  # of its letters, that makes a script one of a language's
_FEWEST_LETTERS = 8  # fewer may be an acronym
_FEWEST_WORDS = 3  # of another language, that are more than a name or a quotation
_MAX_WORD_LENGTH = 24
# In scripts without spaces between words (Chinese, Japanese, Thai, Khmer, ...), `words` returns clauses.
_UNSPACED_LETTER = regex.compile(r"[\p{Line_Break=ID}\p{Line_Break=CJ}\p{Line_Break=SA}]")
_MAX_UNSPACED_WORD_LENGTH = 4


@functools.cache
def _script(char: str) -> str:
    return unicodedata.name(char, "").partition(" ")[0] if unicodedata.category(char)[0] in "LM" else ""


def _scripts(text: str) -> collections.Counter[str]:
    counts = collections.Counter(map(_script, text))
    del counts[""]
    return counts


def _is_single_word(text: str) -> bool:
    """Returns whether a result of `words` starts with a letter, and is too short to be a clause."""
    max_length = _MAX_UNSPACED_WORD_LENGTH if _UNSPACED_LETTER.search(text) else _MAX_WORD_LENGTH
    return text[:1].isalpha() and len(text) <= max_length


@dataclasses.dataclass(frozen=True)
class Profile:
    """What a language looks like.

    Attributes:
        scripts: By the first word of their letters' Unicode names, such as `BENGALI`.
        common: Its commonest words.
    """

    scripts: list[str]
    common: list[str]

    @classmethod
    def learn(cls, lines: Sequence[str]) -> Self:
        """Counts an even sample of `lines`, and omits the words of fewer than `MIN_ROW_COUNT` sentences."""
        sample = lines[:: len(lines) // _SAMPLE_LINES + 1]
        letters = _scripts("".join(sample))
        word_counts = collections.Counter[str]()
        row_counter = RowCounter[str]()
        for line_words in map(words, sample):
            word_counts.update(line_words)
            row_counter.add(line_words, ["".join(line_words)])
        frequent_words = (word for word, _ in word_counts.most_common() if word in row_counter.frequent_keys)
        return cls(
            sorted(script for script in letters if letters[script] >= _SCRIPT_SHARE * letters.total()),
            list(itertools.islice(filter(_is_single_word, frequent_words), _COMMON_WORDS)),
        )

    def restrict_words(self, allowed_words: Collection[str]) -> Self:
        """Returns the profile with only those common words that are single words in `allowed_words`."""
        common = [word for word in self.common if _is_single_word(word) and word in allowed_words]
        return dataclasses.replace(self, common=common)

    @functools.cached_property
    def _common(self) -> frozenset[str]:
        return frozenset(self.common)

    def wrong_script(self, text: str) -> bool:
        """Whether two thirds of its letters are foreign."""
        letters = _scripts(text)
        own = sum(letters[script] for script in self.scripts)
        return letters.total() >= _FEWEST_LETTERS and 3 * own < letters.total()

    def evidence(self, said: Collection[str], rival: Self) -> int:
        """How many of some words are common here, and not in a rival language."""
        return sum(word in self._common and word not in rival._common for word in said)

    def wrong_words(self, said: Collection[str], rivals: Iterable[Self]) -> bool:
        """Whether some words are far more like those of another language."""
        return any(
            rival.evidence(said, self) >= max(_FEWEST_WORDS, 2 * self.evidence(said, rival) + 1)
            for rival in rivals
        )
