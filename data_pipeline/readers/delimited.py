"""CSV and TSV files."""

import collections
import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import regex

from data_pipeline import limits
from data_pipeline.errors import UserError
from data_pipeline.lines import Encodings, read_lines
from data_pipeline.readers.labels import (
    is_label,
)
from data_pipeline.readers.sheet import Row, Sheet, format_cell

_SAMPLE_LINE_COUNT = 100
_DOUBLED_QUOTE = regex.compile(r'(?:^|\t)"[^\t]*""')
_QUOTED_TEXT = regex.compile(r'"[^"]*"')
_NO_DELIMITER = "\x1e"


def read_delimited(
    path: Path, encoding: Encodings, delimiter: str, has_several_columns: bool, is_tsv: bool
) -> Sheet:
    """Reads delimited text.

    Args:
        path: The file.
        encoding: As `--encoding` takes it.
        delimiter: One character, or empty to find it from the first lines.
        has_several_columns: Whether that is certain. Otherwise punctuation is not taken for a delimiter.
        is_tsv: Whether the file's name says that tabs are the delimiter.
    """
    lines = read_lines(path, encoding)
    if len(lines) == 1:  # CR ends the lines, and an editor has added a final LF
        lines = lines[0].split("\r")
    sample = lines[:_SAMPLE_LINE_COUNT]
    if not delimiter and is_tsv:
        has_other_header = any(map(is_label, regex.split("[,;|]", "".join(sample[:1]))[1:]))
        delimiter = "" if has_other_header and "\t" not in "".join(sample) else "\t"
    delimiter = delimiter or _find_delimiter(sample, has_several_columns)
    if delimiter == "\t" and not _has_quoted_cells(lines):
        return Sheet(enumerate((line.split("\t") for line in lines), 1), delimiter=delimiter)
    if delimiter == _NO_DELIMITER and not _can_parse(lines, delimiter):
        return Sheet(enumerate(([line] for line in lines), 1))
    return Sheet(_parse_rows(path, lines, delimiter), delimiter=delimiter.strip(_NO_DELIMITER))


def _create_parser(lines: Iterable[str], delimiter: str, strict: bool = True) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    terminated = (line.replace("\r", " ").replace("\0", " ") + "\n" for line in lines)
    return csv.reader(terminated, delimiter=delimiter, strict=strict, skipinitialspace=delimiter != "\t")


def _can_parse(lines: Iterable[str], delimiter: str) -> bool:
    try:
        return all(len(row) <= 1 for row in _create_parser(lines, delimiter))
    except csv.Error:
        return False


def _find_delimiter(lines: Sequence[str], has_several_columns: bool) -> str:
    """Returns the delimiter that cuts the most rows into the same number of cells."""

    def count_agreeing_rows(delimiter: str) -> int:
        try:
            rows = list(_create_parser(lines, delimiter, strict=False))
        except csv.Error:
            return 0
        wide_rows = [row for row in rows if len(row) > 1]
        if not wide_rows:
            return 0
        if not (has_several_columns or all(map(is_label, wide_rows[0])) or _separates(delimiter, lines)):
            return 0
        return max(collections.Counter(map(len, wide_rows)).values())

    best = max(
        "\t;|,", key=count_agreeing_rows
    )  # a comma loses a tie, as sentences are likeliest to hold one
    return best if count_agreeing_rows(best) else _NO_DELIMITER


def _separates(delimiter: str, lines: Sequence[str]) -> bool:
    """Returns whether half of the rows have `delimiter` where punctuation would not be."""
    rows = [row for row in _QUOTED_TEXT.sub("x", "\n".join(lines)).split("\n") if row.strip()]
    pattern = regex.compile(rf"\{delimiter}(?! )(?!(?<=\d,)\d)" if delimiter != "\t" else "\t")
    return 2 * sum(bool(pattern.search(row)) for row in rows) >= len(rows)


def _has_quoted_cells(lines: Sequence[str]) -> bool:
    """Returns whether the quotes of a TSV file are a spreadsheet's, and not the sentences' own."""
    if not any(line.startswith('"') or '\t"' in line for line in lines):
        return False
    try:
        rows = _create_parser(lines, "\t")
        quoted_separators = {mark for row in rows for cell in row for mark in "\t\n" if mark in cell}
    except csv.Error:
        return False
    if quoted_separators:  # a quote that a sentence leaves open encloses tabs
        return quoted_separators == {"\n"}
    kinds = {(cell[0] == '"', "," in cell) for line in lines for cell in line.split("\t") if cell}
    quotes_all = all(is_quoted for is_quoted, _ in kinds)
    quotes_commas = all(is_quoted == has_comma for is_quoted, has_comma in kinds)
    return quotes_all or quotes_commas or any(map(_DOUBLED_QUOTE.search, lines))


def _parse_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    parser = _create_parser(lines, delimiter)
    number = 1
    try:
        for cells in parser:
            yield number, [cell if cell.isprintable() else format_cell(cell) for cell in cells]
            number = parser.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a cell that opens with a quote does not close with one ({error}). "
            "Put quotes around the whole cell and double those inside it, or save the file as xlsx."
        ) from None
