"""Cutting a line into sentences, and those into parts that are no longer than a model was trained on."""

import itertools
import math

import regex

from data_pipeline.tokenizer import WORD_START

# U+09F7 is a Bengali numeral sign by category, but people type it for the danda.
_TERMINAL = r"[\p{Sentence_Terminal}\u09f7]"
_BREAK = regex.compile(
    rf"""(?x)
    (?: (?![.!?]) {_TERMINAL} [\p{{Pe}}\p{{Pf}}]? [ ]? (?= ["'\p{{Ps}}\p{{Pi}}]? [\p{{L}}\p{{N}}] )
      | (?: [!?]
          | \. (?<= (?:\p{{L}}\p{{M}}*){{3}} [ ]?\. )     # not after an initial or a number,
               (?<! \b\p{{Lu}}\p{{L}}{{,3}} [ ]?\. )        # nor after the likes of Prof,
               (?<! \b[b-df-hj-np-tv-xz]{{1,4}} [ ]?\. )  # or mrs
        ) (?: ["'\p{{Pe}}\p{{Pf}}] (?![ ]\p{{Ll}}) )? [ ] (?= ["'\p{{Ps}}\p{{Pi}}]? \p{{L}} )
    ) \K"""
)
_INNER_END = regex.compile(rf"{_TERMINAL}(?=[^\p{{L}}]{{,8}}\p{{L}})")


def sentences(line: str) -> list[str]:
    """Splits a normalised line where a sentence all but surely ends.

    >>> sentences("Ask Dr. Rao today. He knows!")
    ['Ask Dr. Rao today.', 'He knows!']
    """
    ends = [0, *(match.end() for match in _BREAK.finditer(line)), len(line)]
    return [line[start:end].strip() for start, end in itertools.pairwise(ends)]


def most_sentences(line: str) -> int:
    """How many there are if every mark that can end one does."""
    return 1 + len(_INNER_END.findall(line))


def cut(ids: list[int], pieces: list[str], max_pieces: int) -> list[list[int]]:
    """Even parts of at most `max_pieces`, which end between words where they can."""
    parts, start = [], 0
    while (left := len(ids) - start) > max_pieces:
        size = math.ceil(left / math.ceil(left / max_pieces))
        ends = range(start + size, start + size // 2, -1)
        end = next((end for end in ends if pieces[ids[end]].startswith(WORD_START)), ends[0])
        parts.append(ids[start:end])
        start = end
    return [*parts, ids[start:]]
