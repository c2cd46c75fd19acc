"""Lines of text from Python values: lists, tuples, arrays, Series, DataFrames and mappings of columns."""

import numbers
from collections.abc import Iterable
from typing import Any

from data_pipeline.errors import UserError
from data_pipeline.lines import check_lengths
from data_pipeline.readers.monolingual import read_text
from data_pipeline.readers.python_values import is_collection, is_missing, is_table
from data_pipeline.readers.records import name_source
from data_pipeline.readers.sheet import format_cell

type TextValues = Iterable[Any]


def convert_to_lines(
    values: TextValues, parameter: str, language: str | None = None, columns: str = ""
) -> list[str]:
    """Returns one line for each element or row. None, NaN and NA become blank lines, and numbers text.

    Args:
        values: An iterable of lines, or a table.
        parameter: The name of `values` in error messages.
        language: The language whose column is taken from a table.
        columns: That column's name or number, as `LANG=NAME`, if it is not named for the language.
    """
    if is_table(values):
        try:
            return list(read_text(name_source(values, parameter), language, columns=columns))
        except UserError as error:
            raise UserError(f"{error} Pass the column itself, as {parameter}[NAME].") from None
    if not is_collection(values):
        raise UserError(f"{parameter} must be a list of lines, not one {type(values).__name__}.")
    lines = [_convert_to_line(value, parameter, index) for index, value in enumerate(values)]
    check_lengths(lines, parameter)
    return lines


def _convert_to_line(value: Any, parameter: str, index: int) -> str:
    if isinstance(value, str):
        return str(value)  # NumPy's strings are a subclass
    if is_missing(value):
        return ""
    if isinstance(value, numbers.Number):
        return format_cell(value)
    raise UserError(f"{parameter}[{index}] must be a string, not {type(value).__name__}.")
