"""The forms in which a model reads and writes text."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Self

import regex

# Zero-width space, word joiner, byte order mark, soft hyphen. ZWJ and ZWNJ change spelling, so they stay.
_INVISIBLE = regex.compile(r"[\u200b\u2060\ufeff\u00ad]")
_SEPARATOR = regex.compile(r"[\p{Cc}\p{Cs}]")  # str.split takes care of Unicode's spaces
_VISIBLE = regex.compile(r"[^\p{Cf} ]")

# U+09F7 is a Bengali numeral sign by category, but people type it for the danda that it resembles.
PUNCTUATION = r"[\p{P}\u09f7]"
_PUNCTUATION = regex.compile(f"({PUNCTUATION})")
WORD_FINAL_MARK = regex.compile(r"(?<=[\p{L}\p{M}])( ?)[\p{Terminal_Punctuation}\u09f7](?= |$)")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")

CLOSERS = r"\p{Terminal_Punctuation}\p{Pe}\p{Pf}%\u09f7"
OPENERS = r"\p{Ps}\p{Pi}¿¡"
_LOOSE_SPACE = regex.compile(rf" (?=[{CLOSERS}]++(?:[ \"']|$))|(?<=[{OPENERS}]) ")
_LOOSE_QUOTES = regex.compile(r'(?<=^| )" ([^"]*?) "(?= |$|\p{P})')
_LOOSE_CLITIC = regex.compile(r"(?<=\p{L}) ?(['’]) ?(?=(?:s|t|d|m|ll|re|ve)\b)")

# A corpus that shows a convention this often cannot teach a model what its absence means.
_CONVENTION_SHARE = 0.25
_SAMPLE_LINES = 20_000


def normalize(text: str) -> str:
    """Returns `text` in NFC, on one line, with single spaces. Text with nothing visible becomes empty.

    >>> normalize(" a\u2028b  c ")
    'a b c'
    """
    if not text.isprintable():
        text = _SEPARATOR.sub(" ", _INVISIBLE.sub("", text))
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return text if _VISIBLE.search(text) else ""


def detokenize(text: str) -> str:
    """Attaches the spaced-off punctuation of normalised text to its words.

    >>> detokenize('so " late " ( very ) .')
    'so "late" (very).'
    """
    return _LOOSE_SPACE.sub("", _LOOSE_QUOTES.sub(r'"\1"', _LOOSE_CLITIC.sub(r"\1", text)))


@dataclasses.dataclass(frozen=True)
class SourceForm:
    """Rewrites one language's input so that ordinary prose looks like the training text.

    Attributes:
        lowercase: Whether capitals are folded, as much of the training text has none.
        spaced: Whether all punctuation is spaced off, as much of the training text's is.
        attached: Whether it is detokenised instead, as the training text was.
    """

    lowercase: bool = False
    spaced: bool = False
    attached: bool = False

    @classmethod
    def learn(cls, lines: Sequence[str], attached: bool = False) -> Self:
        """Finds the conventions of normalised training text."""
        sample = lines[:: len(lines) // _SAMPLE_LINES + 1]
        cased = [line for line in sample if line.lower() != line.upper()]
        gaps = [gap for line in sample for gap in WORD_FINAL_MARK.findall(line)]
        return cls(
            lowercase=sum(map(str.islower, cased)) > _CONVENTION_SHARE * len(cased),
            spaced=not attached and gaps.count(" ") > _CONVENTION_SHARE * len(gaps),
            attached=attached,
        )

    def apply(self, text: str) -> str:
        """Returns `text` as the model reads it."""
        text = text.translate(_STRAIGHT_QUOTES)
        if self.spaced:
            text = " ".join(_PUNCTUATION.split(text))
        text = normalize(text.lower() if self.lowercase else text)
        return detokenize(text) if self.attached else text
