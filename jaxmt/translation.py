"""What a `Translator` returns."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from data_pipeline.errors import NAMED_LINES, name_lines

FLAGS = {
    "split": "were longer than any training sentence, so were translated in parts",
    "loop": "repeated themselves",
    "cut": "were cut off at the length limit",
    "short": "are under half as long as expected",
    "numbers": "lost or changed a number",
    "address": "lost or changed a web or mail address",
    "untranslated": "mostly copy their source",
    "language": "look like another language",
    "copied": "were copied, as the model gave only blank output",
}
_SEVERITY = {"loop": 16, "cut": 16, "numbers": 1, "address": 1}  # and 3 for the others


def severity(flags: Iterable[str]) -> int:
    """How suspect a candidate is: a loop is worst, and a lost number or address is least."""
    return sum(_SEVERITY.get(flag, 3) for flag in flags)


class Candidate(NamedTuple):
    """One translation of a line. The log-probabilities of models that took no part are None."""

    text: str
    score: float  # what equally suspect candidates are ranked by
    log_prob: float
    length: int  # in pieces, with end-of-sentence
    channel_log_prob: float | None = None
    lm_log_prob: float | None = None
    consensus: float | None = None  # in MBR, its chrF against all candidates
    flags: tuple[str, ...] = ()  # what is suspect about it


class PairScore(NamedTuple):
    """How likely a given translation is."""

    log_prob: float  # natural logarithm
    length: int  # in pieces, with end-of-sentence


def perplexity(scores: Sequence[PairScore]) -> float:
    """Per piece, counting end-of-sentence."""
    return math.exp(-sum(score.log_prob for score in scores) / sum(score.length for score in scores))


@dataclasses.dataclass(frozen=True)
class Translation:
    """What became of one line.

    Attributes:
        candidates: Best first.
        flags: The names of any `FLAGS` that apply to the best.
        source_length: In pieces, with end-of-sentence.
        control: The length that the model was asked for, if any: in pieces, without end-of-sentence.
    """

    candidates: list[Candidate]
    flags: list[str]
    source_length: int = 0
    control: int | None = None

    @property
    def text(self) -> str:
        """The best translation."""
        return self.candidates[0].text


class FlagReport:
    """Counts flagged lines over a stream of translations, and keeps the numbers of the first few."""

    def __init__(self) -> None:
        self.lines = 0
        self._counts: collections.Counter[str] = collections.Counter()
        self._first: dict[str, list[int]] = collections.defaultdict(list)

    def add(self, translations: Iterable[Translation]) -> None:
        """Takes the next lines' translations."""
        for translation in translations:
            self.lines += 1
            for flag in translation.flags:
                self._counts[flag] += 1
                if self._counts[flag] <= NAMED_LINES:
                    self._first[flag].append(self.lines)

    def messages(self) -> list[str]:
        """One sentence for each flag that occurred."""
        return [
            f"{count:,} of {self.lines:,} lines {FLAGS[flag]} ({name_lines(self._first[flag], count)})."
            for flag, count in self._counts.items()
        ]
