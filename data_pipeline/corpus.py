"""Translation directions, and the text of one."""

import array
import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import regex

from data_pipeline import urls
from data_pipeline.errors import UserError, name_lines, restore_urls
from data_pipeline.lines import PathLike, read_aligned
from data_pipeline.spool import stored

_LANGUAGE = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}_-]*")
_BLOCK_PAIRS = 16_384

type Mask = Sequence[bool] | np.ndarray


class Direction(NamedTuple):
    """A source and a target language. Codes are labels, and are never rewritten."""

    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads `en-mni`, or `en:pt-BR` for codes with a hyphen."""
        codes = text.strip().split(":" if ":" in text else "-")
        if len(codes) != 2 or not all(map(_LANGUAGE.fullmatch, codes)) or codes[0] == codes[1]:
            raise UserError(
                f"{text!r} is not a direction. Write two different codes, as en-mni, "
                "or as en:pt-BR if one has a hyphen."
            )
        return cls(*codes)

    @property
    def reversed(self) -> "Direction":
        """The way back."""
        return Direction(self.target, self.source)

    @property
    def monolingual(self) -> bool:
        """Whether this stands for text in one language, and not for translation."""
        return self.source == self.target

    def __str__(self) -> str:
        if self.monolingual:
            return self.source
        return (":" if "-" in self.source + self.target else "-").join(self)


def parse_directions(text: str) -> list[Direction]:
    """Reads a comma-separated list of directions, without repeats."""
    return list(dict.fromkeys(map(Direction.parse, text.split(","))))


@dataclasses.dataclass(frozen=True)
class Omission:
    """Lines of a file that training leaves out, and why."""

    origin: str
    reason: str
    lines: list[int]

    def __str__(self) -> str:
        return f"{self.origin}: left out {len(self.lines):,} {self.reason} ({name_lines(self.lines)})"


@dataclasses.dataclass(frozen=True)
class ParallelText:
    """Sentence pairs of one direction.

    Attributes:
        direction: The languages of `sources` and `targets`.
        origin: The files that they came from, for messages.
        sources: One side.
        targets: The other side.
        line_numbers: Each pair's line in those files, from 1.
        weight: How many times `repeat_by_weight` gives each pair.
    """

    direction: Direction
    origin: str
    sources: Sequence[str]
    targets: Sequence[str]
    line_numbers: Sequence[int]
    weight: int = 1

    @classmethod
    def monolingual(cls, language: str, origin: str, lines: Sequence[str]) -> Self:
        """Text in one language, paired with itself, so that all that is done to pairs can be done to it."""
        return cls(Direction(language, language), origin, lines, lines, range(1, len(lines) + 1))

    @classmethod
    def merge(cls, texts: Sequence[Self]) -> Self:
        """Texts of one direction, one after another, with their lines numbered afresh if they are several."""
        if len(texts) == 1:
            return texts[0]
        sources = stored(line for text in texts for line in text.sources)
        targets = stored(line for text in texts for line in text.targets)
        origin = " and ".join(text.origin for text in texts)
        return cls(texts[0].direction, origin, sources, targets, range(1, len(sources) + 1))

    def __len__(self) -> int:
        return len(self.targets)

    def sides(self) -> Iterable[tuple[str, Sequence[str]]]:
        """Each language with its lines."""
        return zip(self.direction, (self.sources, self.targets), strict=True)

    def facing(self, direction: Direction) -> Self:
        """The same pairs, turned round if they are not in `direction`."""
        sides = dict(self.sides())
        return dataclasses.replace(
            self, direction=direction, sources=sides[direction.source], targets=sides[direction.target]
        )

    def repeat_by_weight(self) -> Self:
        """Returns the pairs `weight` times over."""
        if self.weight == 1:
            return self
        repeated = self.merge([self] * self.weight)
        numbers = array.array("I", self.line_numbers) * self.weight
        return dataclasses.replace(repeated, origin=self.origin, line_numbers=numbers)

    def side(self, language: str) -> Self:
        """One side, as monolingual text."""
        return self.facing(Direction(language, language))

    def blocks(self) -> Iterator[Self]:
        """The pairs, a few thousand at a time."""
        return (self.take(slice(i, i + _BLOCK_PAIRS)) for i in range(0, len(self), _BLOCK_PAIRS))

    def where(self, wanted: Mask) -> Self:
        """The pairs that are wanted."""
        if np.all(wanted):
            return self
        targets = stored(itertools.compress(self.targets, wanted))
        sources = (
            targets if self.sources is self.targets else stored(itertools.compress(self.sources, wanted))
        )
        numbers = array.array("I", itertools.compress(self.line_numbers, wanted))
        return dataclasses.replace(self, sources=sources, targets=targets, line_numbers=numbers)

    def numbers(self, wanted: Mask) -> list[int]:
        """The line numbers of some pairs."""
        return [self.line_numbers[i] for i in np.flatnonzero(wanted).tolist()]

    def spread(self, count: int) -> Self:
        """`count` evenly spread pairs, or all if there are no more than that."""
        return self if count >= len(self) else self.take([i * len(self) // count for i in range(count)])

    def fingerprint(self) -> str:
        """A hash of the text, which does not depend on where its files are."""
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for block in self.blocks():
            digest.update("\n".join([*block.sources, *block.targets, ""]).encode())
        return digest.hexdigest()

    def take(self, indices: slice | list[int]) -> Self:
        """Returns the pairs at `indices`."""

        def of(column: Sequence[Any]) -> Sequence[Any]:
            return column[indices] if isinstance(indices, slice) else [column[i] for i in indices]

        return type(self)(
            self.direction, self.origin, of(self.sources), of(self.targets), of(self.line_numbers)
        )


def parse_monolingual(argument: str) -> tuple[str, str]:
    """The language and the file of an argument such as `mni=news.txt`."""
    language, _, path = argument.partition("=")
    if not path or not _LANGUAGE.fullmatch(language):
        raise UserError(f"--mono takes LANG=FILE, such as mni=news.txt, not {argument!r}.")
    return language, os.path.expanduser(path)  # noqa: PTH111 (Path would spoil a URL)


def synthetic_files(folder: PathLike, direction: Direction) -> list[Path]:
    """Where back-translation leaves the source and target sides of pairs for training `direction`."""
    return [Path(folder) / f"{direction.source}-{direction.target}.{language}" for language in direction]


def read_synthetic(folder: PathLike, directions: Sequence[Direction]) -> list[ParallelText]:
    """Reads the back-translated pairs that a folder has for any of `directions`."""
    texts = []
    with urls.stage_input(folder) as directory:
        for direction in directions:
            source, target = synthetic_files(directory, direction)
            if source.exists():
                sources, targets = read_aligned(source, target)
                origin = restore_urls(str(source))
                texts.append(ParallelText(direction, origin, sources, targets, range(1, len(sources) + 1)))
    if not texts:
        expected = " and ".join(file.name for file in synthetic_files(folder, directions[0]))
        raise UserError(
            f"{folder} holds no finished back-translation for {', '.join(map(str, directions))}, such as "
            f"{expected}. Make them with jaxmt backtranslate --pair {directions[0].reversed}."
        )
    return texts
