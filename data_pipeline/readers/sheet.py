"""The form that every kind of table is read into: numbered rows of one-line cells."""

import collections
import dataclasses
import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from data_pipeline import limits
from data_pipeline.errors import UserError
from data_pipeline.readers.python_values import is_collection, is_missing
from data_pipeline.spool import LineSpool

type Row = tuple[int, list[str]]  # with its number in the file, from 1
type Record = tuple[int, Mapping[str, str]]

_CELL_SEPARATOR = "\x1e"  # `format_cell` removes it, as `str.splitlines` takes it for a line break


class NotACorpusError(UserError):
    """A file or a sheet has no text for the languages. In a directory it is skipped, with this message."""


class UnusableCells(NamedTuple):
    """A rectangle of cells whose text is missing or must not be used, by row number and column index."""

    reason: str
    rows: range
    columns: range


@dataclasses.dataclass(frozen=True)
class Sheet:
    """One table of a file.

    Attributes:
        rows: They can be iterated once. A row may have fewer cells than the header.
        name: In a workbook or a dataset.
        header: The column names, if the format stores them apart from the rows.
        delimiter: If one separates the cells, so that a stray one would make a row too wide.
        is_hidden: Whether a spreadsheet program does not show it.
        is_sparse: Whether a blank cell means that the row is about other languages, or is untranslated.
        unusable_cells: For example, merged cells.
    """

    rows: Iterator[Row]
    name: str = ""
    header: list[str] | None = None
    delimiter: str = ""
    is_hidden: bool = False
    is_sparse: bool = False
    unusable_cells: Sequence[UnusableCells] = ()


def format_cell(value: Any) -> str:
    """Returns any value as one line of text. None, NaN and pandas' missing values are blank."""
    match value:
        case str():
            return " ".join(value.encode(errors="replace").decode().splitlines())
        case bool():
            return str(value).upper()
        case _ if is_missing(value):
            return ""
        case float():
            return f"{value:.15g}"  # as a spreadsheet shows it
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case bytes():
            try:
                return format_cell(value.decode())
            except UnicodeError:
                raise UserError(f"A cell's bytes are not UTF-8: {value[:40]!r}.") from None
    return format_cell(str(value))


def flatten_record(record: Mapping[Any, Any], prefix: str = "") -> dict[str, str]:
    """Returns a record's cells. Those of an inner mapping have dotted keys, and lists are ignored."""
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= flatten_record(value, f"{prefix}{key}.")
        elif isinstance(value, str) or not is_collection(value):
            cells[f"{prefix}{key}"] = format_cell(value)
    return cells


def tabulate_records(records: Iterable[Record], **fields: Any) -> Sheet:
    """Returns a sheet with a column for each key. A dotted key is cut to its last part if that is unique.

    The records are spooled, since the header is known only at their end.
    """
    keys: dict[str, None] = {}
    spool = LineSpool()
    for number, record in records:
        if len(keys) < limits.SHEET_COLUMNS and not record.keys() <= keys.keys():
            keys |= dict.fromkeys(record)
        spool.append(_CELL_SEPARATOR.join([str(number), *(record.get(key, "") for key in keys)]))
    last_parts = {key: key.rpartition(".")[2] for key in keys}
    counts = collections.Counter(last_parts.values())
    header = [last_part if counts[last_part] == 1 else key for key, last_part in last_parts.items()]
    stored_rows = (line.split(_CELL_SEPARATOR) for line in spool.finish())
    return Sheet(((int(cells[0]), cells[1:]) for cells in stored_rows), header=header, **fields)


def has_text(cells: Sequence[str]) -> bool:
    """Returns whether any cell is not blank."""
    return any(map(str.strip, cells))
