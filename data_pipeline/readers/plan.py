"""The data plan: what is read from each file and sheet, or why it is skipped."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from data_pipeline.corpus import Direction, Omission, ParallelText
from data_pipeline.errors import name_lines, restore_urls
from data_pipeline.normalize import normalize
from data_pipeline.readers.columns import Column

DICTIONARY = "dictionary"
SKIP = "skip"

_SAMPLE_WIDTH = 100
_MAX_LISTED_FILES = 20  # for each reason


@dataclasses.dataclass(frozen=True)
class SourceSpec:
    """How to read a source: one entry of `data.toml`. Discovery decides the fields that are unset.

    Attributes:
        path: A table, a directory, one file of an aligned pair, `tfds:NAME` or a `PythonSource`.
        files: Two line-aligned files by language, in place of `path`.
        sheet: Its name, to address one sheet of `path`.
        split: `train`, `valid`, `test`, `dictionary` or `skip`, for rows whose `split_column` gives none.
        hold_out: Whether training rows may be held out, where there is no valid set.
        weight: How many times each training row occurs in an epoch.
        columns: A header, a number from 1 or Excel's letter, by language.
        header_row: Its number, or 0 if there is none.
        split_column: The column that gives each row's split, or empty if there is none.
        split_values: The split for each value of that column that is not a split's usual name.
        encoding: Of all text files, or by language for `files`.
        delimiter: Of delimited text.
    """

    path: str = ""
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    sheet: str = ""
    split: str | None = None
    hold_out: bool = True
    weight: int = 1
    columns: Mapping[str, str | int] = dataclasses.field(default_factory=dict)
    header_row: int | None = None
    split_column: str | int | None = None
    split_values: Mapping[str, str] = dataclasses.field(default_factory=dict)
    encoding: str | Mapping[str, str] = ""
    delimiter: str = ""

    @property
    def locations(self) -> list[str]:
        """The one or two files that it reads."""
        return list(self.files.values()) or [self.path]

    @property
    def origin(self) -> str:
        """Its name in messages, such as `corpus/train.{en,fr}` or `book.xlsx [Sheet1]`."""
        if not self.files:
            return f"{self.path} [{self.sheet}]" if self.sheet else str(self.path)
        first, second = (re.split(r"([-._ /])", location) for location in self.locations)
        prefix = _get_common_prefix(first, second)
        first, second = first[len(prefix) :], second[len(prefix) :]
        suffix = "".join(reversed(_get_common_prefix(first[::-1], second[::-1])))
        alternatives = ",".join("".join(parts).removesuffix(suffix) for parts in (first, second))
        return f"{''.join(prefix)}{{{alternatives}}}{suffix}"


@dataclasses.dataclass(frozen=True)
class Source:
    """What was read from a sheet or a pair of files.

    For each pair of languages, `row_count` equals the rows of its `texts` plus those of its `omissions`.

    Attributes:
        spec: With every decision filled in, so that it reads the same again.
        row_count: The rows up to the last that is not empty, without the header.
        texts: Each with its split.
        omissions: The other rows, by pair of languages.
        unused_columns: The headers of the columns that are not read.
        columns: Of a table, by language.
    """

    spec: SourceSpec
    row_count: int
    texts: list[tuple[str, ParallelText]]
    omissions: Mapping[Direction, list[Omission]] = dataclasses.field(default_factory=dict)
    unused_columns: list[str] = dataclasses.field(default_factory=list)
    columns: Mapping[str, Column] = dataclasses.field(default_factory=dict)

    def describe_rows(self) -> Iterator[str]:
        """Yields a line for each split and for each kind of omitted row."""
        for split, text in self.texts:
            yield f"{text.direction} {split}: {len(text):,} pair{'' if len(text) == 1 else 's'}"
        for pair, omissions in self.omissions.items():
            for omission in omissions:
                lines = omission.lines
                yield f"{pair} not read: {len(lines):,} {omission.reason} ({name_lines(lines)})"

    def describe(self) -> Iterator[str]:
        """Yields the lines that commands print."""
        spec = self.spec
        settings = [
            f"{code} = column {column!r}{' (inferred)' if self.columns[code].is_inferred else ''}"
            for code, column in spec.columns.items()
        ]
        encodings = [spec.encoding] if isinstance(spec.encoding, str) else spec.encoding.values()
        settings += [encoding for encoding in dict.fromkeys(encodings) if encoding]
        if spec.header_row is not None:
            settings.append(f"header in row {spec.header_row}" if spec.header_row else "no header")
        if spec.split_column:
            settings.append(f"split by column {spec.split_column!r}")
        if spec.weight != 1:
            settings.append(f"weight {spec.weight}")
        if self.unused_columns:
            settings.append(shorten_text(f"not using {', '.join(map(repr, self.unused_columns))}"))
        yield f"{spec.origin}: {', '.join(settings)}"
        yield from (f"  {line}" for line in self.describe_rows())
        samples = {text.direction: text for _, text in reversed(self.texts) if text}
        for text in samples.values():
            yield from (f"    {code}: {shorten_text(lines[0])}" for code, lines in text.sides())


class SkippedSource(NamedTuple):
    """A file, a directory or a sheet that is not read. A saved plan gives it `saved_split`."""

    spec: SourceSpec
    reason: str
    saved_split: str = SKIP

    @property
    def has_full_message(self) -> bool:
        """Whether `reason` begins with the source's name."""
        return restore_urls(self.reason).startswith(restore_urls(self.spec.origin))


@dataclasses.dataclass(frozen=True)
class DataPlan:
    """Every file and sheet that a command was given.

    Attributes:
        sources: Those that are read.
        skipped: The others.
        arguments: The paths that the user gave.
    """

    sources: list[Source]
    skipped: list[SkippedSource]
    arguments: list[str] = dataclasses.field(default_factory=list)

    @property
    def locations(self) -> list[str]:
        """All files, whether they are read or skipped."""
        specs = [*(source.spec for source in self.sources), *(skipped.spec for skipped in self.skipped)]
        files = [argument for argument in self.arguments if not Path(argument).is_dir()]
        return [*files, *(location for spec in specs for location in spec.locations)]

    @property
    def omissions(self) -> list[Omission]:
        """The rows of all sources that are not read."""
        return [each for source in self.sources for own in source.omissions.values() for each in own]

    def describe(self) -> str:
        """Returns the plan as commands print it."""
        lines = [line for source in self.sources for line in source.describe()]
        return "\n".join(["Data plan:", *(f"  {line}" for line in [*lines, *self.describe_skipped()])])

    def describe_skipped(self) -> Iterator[str]:
        """Yields a line for each reason. Files of one directory that share a reason share a line."""
        groups = collections.defaultdict(list)
        for skipped in self.skipped:
            if skipped.has_full_message:
                yield f"Skipped: {skipped.reason}"
            else:
                groups[skipped.reason, Path(skipped.spec.locations[0]).parent].append(skipped.spec.origin)
        for (reason, _), (first, *others) in groups.items():
            names = [first, *(origin.rpartition("/")[2] for origin in others[:_MAX_LISTED_FILES])]
            more = f" and {len(others) - _MAX_LISTED_FILES:,} more" if len(others) > _MAX_LISTED_FILES else ""
            yield f"Skipped {', '.join(names)}{more}: {reason}"


def _get_common_prefix(first: list[str], second: list[str]) -> list[str]:
    pairs = zip(first, second, strict=False)
    return [part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]


def shorten_text(text: str) -> str:
    """Returns the beginning of `text` on one line, without control characters."""
    text = normalize(text[: 2 * _SAMPLE_WIDTH])
    return text if len(text) <= _SAMPLE_WIDTH else f"{text[:_SAMPLE_WIDTH]}…"
