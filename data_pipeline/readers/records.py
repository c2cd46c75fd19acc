"""Formats whose rows are records with named fields: JSON, Parquet, and objects in Python."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from data_pipeline.errors import UserError
from data_pipeline.lines import Encodings, PathLike, read_lines
from data_pipeline.readers.python_values import is_collection, is_table
from data_pipeline.readers.sheet import (
    NotACorpusError,
    Record,
    Sheet,
    flatten_record,
    format_cell,
    tabulate_records,
)

PYTHON_PREFIX = "python:"

# A path or a URL; columns by language, a DataFrame or a list of records; or a list of any of these.
type Corpus = PathLike | Mapping[str, Iterable[Any]] | Iterable[Any]

# Numbers stay as they are written.
_parse_json = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: "", strict=False
).decode


class PythonSource(str):
    """The name of a corpus that is held in memory. It stands in a config where a path would."""

    table: Any

    @classmethod
    def create(cls, name: str, table: Any) -> Self:
        """Returns `name`, carrying `table`."""
        source = cls(name)
        source.table = table
        return source

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def name_sources(argument: Any, parameter: str) -> tuple[str, ...]:
    """Returns the paths and tables in one argument of a function such as `train`, each as a string.

    Args:
        argument: A path, a table, or a list of these. A list of rows is one table.
        parameter: The argument's name, for messages.
    """
    is_list = isinstance(argument, list | tuple) and not (argument and _is_row(argument[0]))
    sources = argument if is_list else [argument]
    return tuple(
        name_source(source, f"{parameter}[{index}]" if is_list else parameter)
        for index, source in enumerate(sources)
    )


def name_source(source: Any, name: str) -> str:
    """Returns a path as a string, or a `PythonSource` for any other object."""
    if isinstance(source, str):
        return source
    if isinstance(source, os.PathLike):
        return os.fspath(source)
    return PythonSource.create(f"{PYTHON_PREFIX}{name}", source)


def name_monolingual_source(language: str, source: Any) -> str:
    """Returns `LANG=FILE` for a path, or a `PythonSource` of that form for a list or a DataFrame."""
    location = name_source(source, f"mono[{language}]")
    argument = f"{language}={location}"
    return PythonSource.create(argument, source) if isinstance(location, PythonSource) else argument


def _is_row(item: Any) -> bool:
    if isinstance(item, Mapping):
        return not any(is_collection(v) and not isinstance(v, Mapping) for v in item.values())
    return isinstance(item, list | tuple)


def read_python_table(source: PythonSource) -> Sheet:
    """Reads a mapping of columns, a DataFrame, or an iterable of records, rows or sentences."""
    table = source.table
    if hasattr(table, "to_pydict"):  # pyarrow
        table = table.to_pydict()
    if is_table(table):
        names = list(table if isinstance(table, Mapping) else table.columns)
        return tabulate_records(_zip_columns(source, {name: table[name] for name in names}, len(names)))
    if not is_collection(table):
        raise UserError(f"{source} must be a path, a mapping of columns or a DataFrame, not {table!r:.50}.")
    items = list(table)
    if items and all(isinstance(item, Mapping) for item in items):
        return tabulate_records(enumerate(map(flatten_record, items), 1))
    rows = [list(map(format_cell, item if is_collection(item) else [item])) for item in items]
    return Sheet(enumerate(rows, 1), header=[""] * max(map(len, rows), default=0))


def _zip_columns(name: str, columns: Mapping[Any, Any], column_count: int) -> Iterator[Record]:
    if len(columns) != column_count:
        raise UserError(f"{name} has several columns with the same name.")
    if not all(map(is_collection, columns.values())):
        raise UserError(f'Each value of {name} must be a list of sentences, as in {{"en": [...]}}.')
    values = {key: list(column) for key, column in columns.items()}
    if len({*map(len, values.values())}) > 1:
        lengths = ", ".join(f"{len(column):,} in {key}" for key, column in values.items())
        raise UserError(f"The columns of {name} must have equal lengths, but have {lengths}.")
    for number, row in enumerate(zip(*values.values(), strict=True), 1):
        yield number, flatten_record(dict(zip(values, row, strict=True)))


def read_json(path: Path, encoding: Encodings) -> Sheet:
    """Reads JSON Lines, or one JSON array of records."""
    lines = read_lines(path, encoding)

    def parse_records() -> Iterator[Record]:
        number = 1
        try:
            if next(filter(None, map(str.strip, lines)), "").startswith("["):
                yield from enumerate(map(flatten_record, _parse_json("\n".join(lines))), 1)
                return
            for number, line in enumerate(lines, 1):
                yield number, flatten_record(_parse_json(line.strip() or "{}"))
        except (ValueError, AttributeError, RecursionError):
            error_type = NotACorpusError if ".json" in map(str.lower, path.suffixes) else UserError
            raise error_type(
                f"{path}, line {number}: JSON must have one object a line, or be one array of objects."
            ) from None

    return tabulate_records(parse_records())


def read_parquet(path: Path) -> Sheet:
    """Reads a Parquet file, a batch of rows at a time."""
    try:
        import pyarrow.parquet
    except ModuleNotFoundError:
        raise UserError(f"Reading {path} needs pyarrow, which jaxmt's extra `parquet` installs.") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            records = (record for batch in file.iter_batches(10_000) for record in batch.to_pylist())
            return tabulate_records(enumerate(map(flatten_record, records), 1))
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error!s:.200}") from None
