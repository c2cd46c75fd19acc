"""What is wrong with a corpus, or would mislead whoever scores a system on it."""

import collections
import itertools
import statistics
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex

from data_pipeline.artifacts import find_artifacts
from data_pipeline.corpus import ParallelText
from data_pipeline.errors import name_lines
from data_pipeline.leaks import repeats, sentence_key
from data_pipeline.normalize import WORD_FINAL_MARK, normalize
from data_pipeline.profile import Profile
from data_pipeline.shifts import find_shifts
from data_pipeline.text_statistics import words

type Splits = Mapping[str, Sequence[ParallelText]]  # of one pair of languages

_SAMPLE_LINES = 5000
_FEWEST_LINES = 5  # that show a convention, for it to be compared
_CLEAR_DIFFERENCE = 0.25
_EXAMPLE_COUNT = 5
_EXAMPLE_LENGTH = 500


class Finding(NamedTuple):
    """One kind of fault in one text, the lines that have it, and the text of the first few."""

    kind: str
    origin: str
    message: str
    lines: list[int]
    examples: list[dict[str, Any]]

    def __str__(self) -> str:
        listed = f" ({name_lines(self.lines)})" * bool(self.lines and self.kind != "shift")
        return f"{self.origin}: {self.message}{listed}."


def diagnose(splits: Splits, everything: Sequence[Splits], mono: Sequence[ParallelText]) -> list[Finding]:
    """The findings for one pair of languages. Leaks are sought in `everything` and in `mono`."""
    texts = list(itertools.chain(*splits.values()))
    profiles = {code: Profile.learn(lines) for code, lines in max(texts, key=len).sides()}
    trained = [*(text for other in everything for text in other.get("train", [])), *mono]
    return [
        *(finding for text in texts for finding in _within(text, profiles)),
        *_leaks([*splits.get("valid", []), *splits.get("test", [])], trained),
        *_leaks(splits.get("test", []), splits.get("valid", [])),
        *_conventions(splits),
    ]


def list_examples(text: ParallelText) -> list[dict[str, Any]]:
    """Returns each pair's `origin`, its `line`, and its `text` by language, cut to a readable length."""
    return [
        {
            "origin": text.origin,
            "line": number,
            "text": {code: lines[index][:_EXAMPLE_LENGTH] for code, lines in text.sides()},
        }
        for index, number in enumerate(text.line_numbers)
    ]


def _create_finding(kind: str, text: ParallelText, message: str, mask: np.ndarray) -> Finding:
    first_pairs = text.take(np.flatnonzero(mask)[:_EXAMPLE_COUNT].tolist())
    return Finding(kind, text.origin, message, text.numbers(mask), list_examples(first_pairs))


def _within(text: ParallelText, profiles: Mapping[str, Profile]) -> Iterator[Finding]:
    pairs = list(zip(map(normalize, text.sources), map(normalize, text.targets), strict=True))
    written = np.array(list(map(all, pairs)))
    copies = np.array([any(map(str.isalpha, s)) and sentence_key(s) == sentence_key(t) for s, t in pairs])
    faults = {
        ("blank", "have a blank side"): ~written,
        ("duplicate", "repeat an earlier pair"): repeats(pairs) & written,
        ("copy", "have the same text on both sides"): copies,
    }
    for code, lines in text.sides():
        own, others = profiles[code], [profile for other, profile in profiles.items() if other != code]
        script = np.array(list(map(own.wrong_script, lines)))
        language = np.array([own.wrong_words(words(line), others) for line in lines])
        faults["script", f"have {code} text that is not in {' or '.join(own.scripts).title()} script"] = (
            script & ~copies
        )
        faults["language", f"have {code} text that looks like the other language"] = (
            language & ~script & ~copies
        )
        for kind, description, mask in find_artifacts(
            lines, text.sources if lines is text.targets else text.targets
        ):
            faults[kind, f"have {code} text with {description}"] = mask
    for (kind, what), mask in faults.items():
        if mask.any():
            yield _create_finding(kind, text, f"{mask.sum():,} of {len(text):,} pairs {what}", mask)
    for start, stop, offset in find_shifts(text):
        numbers, (source, target) = list(text.line_numbers[start:stop]), text.direction
        where = f"{abs(offset)} {'below' if offset > 0 else 'above'}"
        message = f"lines {numbers[0]} to {numbers[-1]} look shifted, each {target} {where} its {source}"
        indices = np.arange(len(text))
        yield _create_finding("shift", text, message, (start <= indices) & (indices < stop))


def _leaks(held_out: Sequence[ParallelText], others: Sequence[ParallelText]) -> Iterator[Finding]:
    keys = [(text, code, list(map(sentence_key, lines))) for text in held_out for code, lines in text.sides()]
    wanted: dict[str, set[str]] = collections.defaultdict(set)
    for _, code, own in keys:
        wanted[code].update(filter(None, own))
    for other in others:
        seen = {
            code: wanted[code].intersection(map(sentence_key, lines))
            for code, lines in dict(other.sides()).items()
            if wanted[code]
        }
        for text, code, own in keys:
            mask = np.array([key in seen.get(code, ()) for key in own])
            if mask.any():
                message = f"{mask.sum():,} of {len(text):,} {code} lines also occur in {other.origin}"
                yield _create_finding("leak", text, message, mask)


def _majority(pattern: str, wanted: Callable[[str], bool]) -> Callable[[str], bool | None]:
    compiled = regex.compile(pattern)
    return lambda line: (
        statistics.fmean(map(wanted, found)) > 0.5 if (found := compiled.findall(line)) else None
    )


def _in_nfc(line: str) -> bool | None:
    return None if line.isascii() else unicodedata.is_normalized("NFC", line)


# Whether a line follows each, or None if it cannot show that.
_CONVENTIONS: dict[str, Callable[[str], bool | None]] = {
    "have no capitals": lambda line: line.islower() if line.lower() != line.upper() else None,
    "space their punctuation off": _majority(WORD_FINAL_MARK.pattern, bool),
    "end in punctuation": _majority(
        r"(\S)\s*$", lambda last: not last.isalnum() and unicodedata.category(last)[0] != "M"
    ),
    "are in Unicode NFC": _in_nfc,
    "write numbers in ASCII digits": _majority(r"\d", str.isascii),
    "have straight quotes": _majority("[\"'‘’“”]", str.isascii),
    "end sentences with U+0964, and not with U+09F7 or a bar": _majority(r"[\u0964\u09f7|]", "\u0964".__eq__),
}


def _conventions(splits: Splits) -> Iterator[Finding]:
    samples = {
        name: ParallelText.merge([text.spread(_SAMPLE_LINES) for text in texts])
        for name, texts in splits.items()
    }
    first = next(iter(samples.values()))
    for code, (what, follows) in itertools.product(first.direction, _CONVENTIONS.items()):
        votes = {
            name: [v for v in map(follows, text.side(code).targets) if v is not None]
            for name, text in samples.items()
        }
        shares = {name: statistics.fmean(own) for name, own in votes.items() if len(own) >= _FEWEST_LINES}
        if shares and max(shares.values()) - min(shares.values()) > _CLEAR_DIFFERENCE:
            listed = ", ".join(f"{share:.0%} in {name}" for name, share in shares.items())
            yield Finding("convention", str(first.direction), f"{code} lines that {what}: {listed}", [], [])
