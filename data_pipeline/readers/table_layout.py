"""Deciding from a sheet's first rows where its text is."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.lines import matches_file
from data_pipeline.readers import formats
from data_pipeline.readers.column_options import (
    ColumnOption,
    describe_columns,
    format_option,
)
from data_pipeline.readers.columns import Column, ColumnFinder
from data_pipeline.readers.headers import could_be_header, find_header
from data_pipeline.readers.labels import (
    ANY_LANGUAGE,
)
from data_pipeline.readers.plan import SourceSpec
from data_pipeline.readers.sheet import (
    NotACorpusError,
    Row,
    Sheet,
    has_text,
)
from data_pipeline.readers.tagged_rows import pivot_by_language

_SAMPLE_ROW_COUNT = 30  # in which the header is looked for


@dataclasses.dataclass(frozen=True)
class TableLayout:
    """A sheet, and where its text is.

    Attributes:
        sheet: With all its rows still unread.
        origin: For messages.
        header: A cell for each column, blank if there is no header.
        header_row: Its number, 0 if there is none, or None if the format stores it apart from the rows.
        columns: By language.
    """

    sheet: Sheet
    origin: str
    header: list[str]
    header_row: int | None
    columns: dict[str, Column]

    @property
    def indices(self) -> dict[str, int]:
        """Each language's column index."""
        return {code: column.position for code, column in self.columns.items()}

    def name_column(self, index: int) -> str | int:
        """Returns a column's header if that identifies it, or else its number."""
        labels = [" ".join(cell.casefold().split()) for cell in self.header]
        is_unique = labels[index] and labels.count(labels[index]) == 1
        return self.header[index].strip() if is_unique and not labels[index].isdecimal() else index + 1

    def iterate_rows(self) -> Iterator[Row]:
        """Yields every row but the header, with a cell for each column."""
        width = len(self.header)
        for number, cells in self.sheet.rows:
            if len(cells) < width:
                cells = cells + [""] * (width - len(cells))
            elif len(cells) > width and self.sheet.delimiter and number > (self.header_row or 0):
                self._check_width(number, cells)
            if number != self.header_row:
                yield number, cells

    def find_unusable_rows(self, languages: Sequence[str]) -> dict[int, str]:
        """Returns the reason for each row that has an unusable cell in one of `languages`, by number."""
        reasons: dict[int, str] = {}
        for reason, rows, columns in self.sheet.unusable_cells:
            if any(self.indices[code] in columns for code in languages):
                reasons |= dict.fromkeys(rows, reason)
        return reasons

    def _check_width(self, number: int, cells: list[str]) -> None:
        if has_text(cells[len(self.header) :]):
            raise UserError(
                f"{self.origin}, line {number}: {len(cells)} cells, in a table of {len(self.header)}. "
                f"A cell that holds {self.sheet.delimiter!r} must be in quotes."
            )


def find_layout(
    sheet: Sheet, spec: SourceSpec, pairs: Sequence[Direction], options: Sequence[ColumnOption]
) -> TableLayout:
    """Finds the header and the columns.

    Args:
        sheet: It is partly consumed, so use the layout's.
        spec: Of this sheet.
        pairs: The pairs of languages that are needed, or one monolingual direction.
        options: Those of `--columns`.

    Raises:
        NotACorpusError: If the sheet has columns for none of `pairs`.
    """
    finder = _create_finder(spec, pairs, options)
    sheet, sample = _peek_rows(sheet, spec.header_row or 0)
    header_row, header = _find_header(sheet, sample, spec, finder)
    body = [cells for number, cells in sample if number > (header_row or 0)]
    if not body and not header:
        raise NotACorpusError(f"{spec.origin} is empty.")
    if pivoted_sheet := pivot_by_language(sheet, header, header_row or 0):
        return _find_tagged_layout(pivoted_sheet, spec, pairs, options)
    columns = finder.assign_columns(header, body)
    found_pairs = [pair for pair in pairs if columns.keys() >= {*pair}]
    if not found_pairs:
        raise NotACorpusError(_describe_missing_columns(finder, header, body))
    columns = {code: column for code, column in columns.items() if any(code in pair for pair in found_pairs)}
    indices = {code: column.position for code, column in columns.items()}
    is_positional = any(column.is_requested for column in columns.values())
    is_header_unknown = header_row == 0 and spec.header_row is None and not spec.columns
    if is_positional and is_header_unknown and could_be_header(body[0], body[1:], indices.values()):
        raise _create_header_error(spec, sample[0], indices)
    usual_width = len(header) or collections.Counter(map(len, body)).most_common(1)[0][0]
    width = usual_width if sheet.delimiter else max(map(len, [header, *body]))
    header = header + [""] * (max(width, 1 + max(indices.values())) - len(header))
    return TableLayout(sheet, spec.origin, header, header_row, columns)


def _applies_to(option: ColumnOption, spec: SourceSpec) -> bool:
    """Returns whether an option's `FILE` or `FILE[SHEET]` addresses `spec`."""
    return matches_file(option.file.removesuffix(f"[{spec.sheet}]"), spec.path)


def get_option_prefix(spec: SourceSpec) -> str:
    """Returns what precedes `LANG=COLUMN` in `--columns` to address `spec`."""
    return f"{spec.path}[{spec.sheet}]:" if spec.sheet else f"{spec.path}:"


def _create_finder(
    spec: SourceSpec, pairs: Sequence[Direction], options: Sequence[ColumnOption]
) -> ColumnFinder:
    stated = {code: str(column) for code, column in spec.columns.items()}
    stated |= {each.language: each.column for each in options if each.file and _applies_to(each, spec)}
    shared = {each.language: each.column for each in options if not each.file}
    name = f"{formats.get_stem(Path(spec.path).name)} {spec.sheet}"
    return ColumnFinder(pairs, stated, shared, name, spec.origin, get_option_prefix(spec))


def _peek_rows(sheet: Sheet, header_row: int) -> tuple[Sheet, list[Row]]:
    """Returns an unconsumed copy of `sheet`, and its first non-empty rows from `header_row` on."""
    rows, preview = itertools.tee(sheet.rows)
    filled_rows = (row for row in preview if row[0] >= header_row and has_text(row[1]))
    return dataclasses.replace(sheet, rows=rows), list(itertools.islice(filled_rows, _SAMPLE_ROW_COUNT))


def _find_header(
    sheet: Sheet, sample: list[Row], spec: SourceSpec, finder: ColumnFinder
) -> tuple[int | None, list[str]]:
    if sheet.header is not None:
        return None, sheet.header
    if spec.header_row is None:
        index = find_header(
            [cells for _, cells in sample], finder.languages, {**finder.shared, **finder.stated}
        )
        return (0, []) if index is None else sample[index]
    if spec.header_row and spec.header_row not in dict(sample):
        raise UserError(f"{spec.origin}: header_row = {spec.header_row}, but that row is empty.")
    return spec.header_row, dict(sample).get(spec.header_row, [])


def _create_header_error(spec: SourceSpec, first_row: Row, indices: dict[str, int]) -> UserError:
    number, cells = first_row
    labels = {code: cells[index].strip() for code, index in indices.items()}
    option = format_option(get_option_prefix(spec), labels)
    return UserError(
        f"{spec.origin}: row {number} may be a header or text. If it is text, insert a header above it, or "
        f"set header_row = 0 in a data plan. If it is a header, add --columns {option}."
    )


def _describe_missing_columns(finder: ColumnFinder, header: list[str], body: Sequence[list[str]]) -> str:
    cells = header or max(body, key=lambda row: sum(map(bool, row)))
    cause = f"has no columns for {' or '.join(map(str, finder.pairs))}"
    if finder.languages == [ANY_LANGUAGE]:
        cause = "does not have exactly one text column"
    message = f"{finder.origin} {cause}. It has {describe_columns(cells)}."
    languages = list(dict.fromkeys(finder.pairs[0]))
    indices = finder.suggest_columns(languages, header, body)
    if len(indices) < len(languages) or (len(languages) == 1 and formats.is_virtual(finder.origin)):
        return message
    numbers = {code: index + 1 for code, index in indices.items()}
    condition = " and ".join(f"column {number} is {code}" for code, number in numbers.items())
    return f"{message} If {condition}, add --columns {format_option(finder.option_prefix, numbers)}."


def _find_tagged_layout(
    sheet: Sheet, spec: SourceSpec, pairs: Sequence[Direction], options: Sequence[ColumnOption]
) -> TableLayout:
    """The rows' tags decide, so columns that the user gave by their former position do not apply."""
    tags = {tag.casefold() for tag in sheet.header or []}
    options = [option for option in options if option.column.casefold() in tags]
    columns = {code: column for code, column in spec.columns.items() if str(column).casefold() in tags}
    layout = find_layout(sheet, dataclasses.replace(spec, columns=columns, header_row=None), pairs, options)
    accepted = {code: column._replace(is_requested=True) for code, column in layout.columns.items()}
    return dataclasses.replace(layout, columns=accepted)
