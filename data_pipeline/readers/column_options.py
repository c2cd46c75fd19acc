"""How users address columns: `--columns`, headers, numbers and Excel's letters."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import regex

from data_pipeline.errors import UserError

_ITEM_SEPARATOR = regex.compile(r",\s*(?=(?:[^,=]+:)?[\w-]+=)")
_LETTERS = regex.compile(r"[A-Za-z]|[A-Z]{2}")


class ColumnOption(NamedTuple):
    """One item of `--columns`. `file` is empty if it is for any table."""

    file: str
    language: str
    column: str


def parse_columns(text: str) -> list[ColumnOption]:
    """Parses `[FILE:]LANG=COLUMN,...`. A column is a header, which may hold commas, a number or a letter."""
    options = []
    for item in filter(None, _ITEM_SEPARATOR.split(text)):
        key, _, column = map(str.strip, item.partition("="))
        file, _, language = key.rpartition(":")
        if not language or column in ("", "0"):
            raise UserError(
                f"--columns takes LANG=COLUMN or FILE:LANG=COLUMN, as in en=Source,mni=2, not {text!r}."
            )
        options.append(ColumnOption(file, language, column))
    return options


def find_column(column: str, header: list[str], origin: str) -> int:
    """Returns the index for a header, a number or a letter, or raises `UserError`."""
    matches = [] if column.isdecimal() else find_labeled_columns(column, header)
    index = matches[0] if matches else parse_position(column)
    if len(matches) > 1:
        raise UserError(f"{origin} has several columns named {column}. Give the number of one.")
    if index is None or not 0 <= index < len(header):
        raise UserError(f"{origin} has no column {column}. It has {describe_columns(header)}.")
    return index


def format_option(prefix: str, columns: Mapping[str, str | int]) -> str:
    """Returns a value for `--columns`, quoted for a shell."""
    return shlex.quote(",".join(f"{prefix}{code}={column}" for code, column in columns.items()))


def describe_columns(cells: Sequence[str]) -> str:
    """Returns a list of the first columns, for a message."""
    shown = ", ".join(f"{index + 1} {cell.strip()[:30]!r}" for index, cell in enumerate(cells[:10]))
    return f"{len(cells)} column{'' if len(cells) == 1 else 's'}: {shown}"


def parse_position(column: str) -> int | None:
    """Returns the index for a number from 1, or for Excel's letters."""
    if column.isdecimal():
        return int(column) - 1
    if not _LETTERS.fullmatch(column):
        return None
    digits = [ord(letter) - ord("A") + 1 for letter in column.upper()]
    return sum(digit * 26**power for power, digit in enumerate(reversed(digits))) - 1


def find_labeled_columns(label: str, header: list[str]) -> list[int]:
    """Returns the indices of the cells that equal `label`, ignoring case and spacing."""
    return [index for index, cell in enumerate(header) if cell.casefold().split() == label.casefold().split()]
