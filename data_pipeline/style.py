"""Output style: the Unicode spelling, punctuation spacing and case that a language's references use."""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Self

import regex

from data_pipeline.artifacts import MOSES_ESCAPE, unescape_moses
from data_pipeline.errors import UserError
from data_pipeline.normalize import CLOSERS, OPENERS, detokenize, normalize

# A mark at the end or start of a word, with the gap between the two. Marks inside words are left alone.
_CLOSING = regex.compile(
    rf"(?<=[^ ])(?P<gap> ?)(?P<mark>[{CLOSERS}])(?<!(?P=mark){{2}})(?=[{CLOSERS}]{{0,8}}(?: |$))"
)
_OPENING = regex.compile(rf"(?<=(?:^| )[{OPENERS}]{{0,8}})(?P<mark>[{OPENERS}])(?P<gap> ?)(?=[^ ])")
_LOOSE_JOINT = regex.compile(r"(?<=\d) ([.:/](?= \d)|,(?= \d\d , \d| \d{3}\b)) ")  # inside a number
_FIRST_LETTER = regex.compile(r"^[\p{P} ]*\p{Ll}")

_AGREEMENT = 0.9  # the share of references that makes a habit a rule
_CASE_AGREEMENT = 0.99  # higher, because a model can tell which sentences are the exceptions
_MIN_EXAMPLES = 3
_SAMPLE_LINES = 5000


@dataclasses.dataclass(frozen=True)
class OutputStyle:
    """Turns normalised model output into the form that references take.

    Attributes:
        spellings: NFC text to the canonically equal text that the references prefer.
        gap_before: For closing marks, what stands between the word and the mark: a space or nothing.
        gap_after: The same for opening marks.
        case: `lower`, `sentence` (a capital first letter) or `keep`.
        other_gaps: The gap for marks that have no rule, if they are not to be left alone.
    """

    spellings: dict[str, str] = dataclasses.field(default_factory=dict)
    gap_before: dict[str, str] = dataclasses.field(default_factory=dict)
    gap_after: dict[str, str] = dataclasses.field(default_factory=dict)
    case: str = "keep"
    other_gaps: str | None = None

    @classmethod
    def learn(cls, references: Sequence[str]) -> Self:
        """Finds the rules that `references` follow. Where they disagree, the model's choice stands."""
        lines = [normalize(line) for line in references]
        return cls(
            spellings=_learn_spellings("\n".join(references)),
            gap_before=_learn_gaps(_CLOSING, lines),
            gap_after=_learn_gaps(_OPENING, lines),
            case=_learn_case(lines),
        )

    @staticmethod
    def of_sample(sample: Sequence[str]) -> "OutputStyle":
        """The same for a user's sample, which may be one line. Marks that it lacks follow the rest."""
        lines = [line for line in sample[:_SAMPLE_LINES] if normalize(line)]
        if not lines:
            raise UserError("The sample of the output's style is empty.")
        gaps = [match["gap"] for line in lines for match in _CLOSING.finditer(normalize(line))]
        usual = max(("", " "), key=gaps.count) if gaps else None
        style_type = OutputStyle if any(map(MOSES_ESCAPE.search, lines)) else _UnescapedStyle
        return dataclasses.replace(style_type.learn(lines * _MIN_EXAMPLES), other_gaps=usual)

    def apply(self, text: str) -> str:
        """Restyles one normalised line."""

        def gap(rules: dict[str, str], match: regex.Match[str]) -> str:
            return rules.get(match["mark"], match["gap"] if self.other_gaps is None else self.other_gaps)

        text = detokenize(_LOOSE_JOINT.sub(r"\1", text)) if self.other_gaps == "" else text
        text = _CLOSING.sub(lambda match: gap(self.gap_before, match) + match["mark"], text)
        text = _OPENING.sub(lambda match: match["mark"] + gap(self.gap_after, match), text)
        if self.case == "lower":
            text = text.lower()
        elif self.case == "sentence":
            text = _FIRST_LETTER.sub(lambda m: m[0].title(), text)
        for standard, preferred in self.spellings.items():
            text = text.replace(standard, preferred)
        return text


class _UnescapedStyle(OutputStyle):
    """The style of a sample with no Moses escapes, for a model whose training text may have had them."""

    def apply(self, text: str) -> str:
        return super().apply(unescape_moses(text))


def _learn_spellings(text: str) -> dict[str, str]:
    """Votes, letter by letter, between NFC and the other spellings: U+09DF, say, or a decomposed `ï`."""
    nfc, nfd = (functools.partial(unicodedata.normalize, form) for form in ("NFC", "NFD"))
    characters = {char for char in {*text, *nfc(text)} if not char.isspace()}
    rivals = {(nfc(char), other) for char in characters for other in (char, nfd(char)) if other != nfc(char)}
    # Longer spellings go first, as they can contain shorter ones.
    ordered = sorted(rivals, key=lambda pair: (-len(pair[0]), pair))
    return {standard: other for standard, other in ordered if text.count(other) > text.count(standard)}


def _learn_gaps(pattern: regex.Pattern[str], lines: Iterable[str]) -> dict[str, str]:
    votes = collections.Counter((m["mark"], m["gap"]) for line in lines for m in pattern.finditer(line))
    return {
        mark: gap
        for (mark, gap), count in sorted(votes.items())
        if count >= max(_MIN_EXAMPLES, _AGREEMENT * (votes[mark, ""] + votes[mark, " "]))
    }


def _learn_case(lines: Sequence[str]) -> str:
    cased = [line for line in lines if line.lower() != line.upper()]
    needed = max(_MIN_EXAMPLES, _CASE_AGREEMENT * len(cased), len(lines) / 2)
    if sum(map(str.islower, cased)) >= needed:
        return "lower"
    return "sentence" if sum(not _FIRST_LETTER.match(line) for line in cased) >= needed else "keep"
