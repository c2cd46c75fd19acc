"""Traces that other tools leave in text, which a model would learn as if they were language."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np
import regex

from data_pipeline.normalize import normalize

_MOSES_ESCAPES = {
    "&apos;": "'",
    "&quot;": '"',
    "&lt;": "<",
    "&gt;": ">",
    "&#91;": "[",
    "&#93;": "]",
    "&#124;": "|",
    "&amp;": "&",
    " @-@ ": "-",
}
MOSES_ESCAPE = regex.compile("|".join(map(regex.escape, _MOSES_ESCAPES)))
_ELISION = regex.compile(r"(?<=\p{L}&apos;) (?=\p{L})")  # as in `l&apos; eau`

# By kind of finding: a description, and a pattern.
_ARTIFACTS = {
    "escape": (
        "XML or Moses escapes, such as &apos;",
        regex.compile(r"&(?:[a-z]{2,6}|#\d+|#x[\da-fA-F]+);| @-@ "),
    ),
    "subword": ("subword marks, such as @@ or ▁", regex.compile(r"\S@@(?: |$)|(?:^| )▁|\w ##\w")),
    "encoding": (
        "signs of a wrong encoding, such as U+0092 or Ã©",
        regex.compile(r"[\x80-\x84\x86-\x9f\ufffd]|[ÂÃ][\xa1-\xbf]|â€|à[¤¥¦§]"),
    ),
}
_MARKER = regex.compile(r"<[^<>]{1,30}>|\[[^\[\]]{1,30}\]|#[A-Z/0]+[!?]?")
_MIN_MARKER_SOURCES = 10
_MIN_MARKER_FRACTION = 0.02


def unescape_moses(text: str) -> str:
    """Returns `text` with the escapes of Moses' tokenizer undone.

    >>> unescape_moses("l&apos; eau &amp; le vin")
    "l'eau & le vin"
    """
    return MOSES_ESCAPE.sub(lambda match: _MOSES_ESCAPES[match[0]], _ELISION.sub("", text))


def find_artifacts(lines: Sequence[str], other_side: Sequence[str]) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yields the kind, the description and the mask of `lines` for each kind of artifact."""
    for kind, (description, pattern) in _ARTIFACTS.items():
        yield kind, description, np.fromiter((pattern.search(line) is not None for line in lines), bool)
    yield "marker", "a marker in place of a sentence, such as <range>", _find_markers(lines, other_side)


def _find_markers(lines: Sequence[str], other_side: Sequence[str]) -> np.ndarray:
    """A marker is a tag alone on one side, or one text that stands beside very many different sentences."""
    pairs = [(normalize(line), other.strip()) for line, other in zip(lines, other_side, strict=True)]
    counts = collections.Counter(line for line, _ in {*pairs})
    min_count = max(_MIN_MARKER_SOURCES, _MIN_MARKER_FRACTION * len(pairs))
    markers = {
        line for line, count in counts.items() if line and (count >= min_count or _MARKER.fullmatch(line))
    }
    return np.fromiter((line in markers for line, _ in pairs), bool)
