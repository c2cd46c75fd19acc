"""xlsx files."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_pipeline import limits
from data_pipeline.errors import UserError
from data_pipeline.readers.sheet import Row, Sheet, UnusableCells, format_cell

# openpyxl's streaming mode reports neither of these, and its other mode holds every cell in memory.
_UNUSABLE_CELL_PATTERNS = {
    "with a merged cell": re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"'),
    "with a formula that has no stored result (save the file in a spreadsheet program)": re.compile(
        rb'<c r="([A-Z]+\d+)"[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
    ),
}


@contextlib.contextmanager
def open_workbook(path: Path) -> Iterator[list[Sheet]]:
    """Yields the worksheets, whose rows can be read until the context exits."""
    import openpyxl  # which is slow to import

    with _convert_errors(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > limits.WORKBOOK_BYTES:
        raise UserError(
            f"{path} unpacks to over {limits.WORKBOOK_BYTES >> 20} MB, the limit. Save it as CSV."
        )
    with _convert_errors(path), warnings.catch_warnings(action="ignore"):  # about unknown styles
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    with contextlib.closing(workbook):
        yield [
            Sheet(
                _read_rows(path, sheet),
                sheet.title,
                is_hidden=sheet.sheet_state != "visible",
                unusable_cells=list(_find_unusable_cells(path, sheet)),
            )
            for sheet in workbook.worksheets
        ]


def _read_rows(path: Path, sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # which some programs misstate
    with _convert_errors(path):
        for number, cells in enumerate(sheet.iter_rows(max_row=limits.SHEET_ROWS), 1):
            values = [None if cell.data_type == "e" else cell.value for cell in cells[: limits.SHEET_COLUMNS]]
            yield number, [format_cell(unescape(v) if isinstance(v, str) else v) for v in values]


def _find_unusable_cells(path: Path, sheet: Any) -> Iterator[UnusableCells]:
    from openpyxl.worksheet.cell_range import CellRange

    with _convert_errors(path), sheet._get_source() as stream:
        xml = stream.read()
        for reason, pattern in _UNUSABLE_CELL_PATTERNS.items():
            for reference in pattern.findall(xml):
                cells = CellRange(reference.decode())
                rows = range(cells.min_row, cells.max_row + 1)
                yield UnusableCells(reason, rows, range(cells.min_col - 1, cells.max_col))


@contextlib.contextmanager
def _convert_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, XML parsers and openpyxl each have their own exception types
        raise UserError(f"{path} cannot be read as xlsx: {error!s:.200}") from None
