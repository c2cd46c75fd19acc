"""Deciding between systems on valid, in a way that length alone cannot win.

chrF counts recall twice, so it rises as output grows past the references' length, while BLEU falls.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jaxmt.evaluation.metrics import Tally

CLEAR_LOSS = 0.5  # of BLEU. On a thousand lines, chance moves a difference by about 0.3
_LONGEST_MEAN_WORD = 15  # in characters. Above it, spaces do not mark the script's words


class Standing(NamedTuple):
    """How an output does."""

    score: float  # by the metric that choices are made on
    bleu: float
    length: float  # its characters over the references', without spaces

    def overlong_beside(self, rival: "Standing") -> bool:
        """Whether it is longer than both the references and `rival`, at a clear loss of BLEU."""
        return self.length > max(1, rival.length) and self.bleu < rival.bleu - CLEAR_LOSS


class Judge:
    """Gives the standing of many outputs for one set of references."""

    def __init__(self, metric: str, references: Sequence[str]) -> None:
        self._characters = max(1, _characters(references))
        options = {} if has_word_spaces(references) else {"tokenize": "char"}
        self._tallies = [Tally(name, references, **options) for name in (metric, "BLEU")]

    def __call__(self, outputs: Sequence[str]) -> Standing:
        """Takes a line for each reference."""
        score, bleu = (tally.score(outputs) for tally in self._tallies)
        return Standing(score, bleu, _characters(outputs) / self._characters)


def has_word_spaces(lines: Sequence[str]) -> bool:
    """Returns whether spaces mark the words of `lines`."""
    return _characters(lines) <= _LONGEST_MEAN_WORD * sum(len(line.split()) for line in lines)


def _characters(lines: Sequence[str]) -> int:
    return len("".join("".join(lines).split()))
