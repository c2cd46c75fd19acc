"""Text in one language: a file's lines, or a table's column with one string for each row."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from data_pipeline import urls
from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError, name_lines
from data_pipeline.lines import PathLike, open_bytes, read_lines, stream_lines
from data_pipeline.readers import formats
from data_pipeline.readers.column_options import (
    describe_columns,
    parse_columns,
)
from data_pipeline.readers.labels import (
    ANY_LANGUAGE,
)
from data_pipeline.readers.plan import SourceSpec
from data_pipeline.readers.records import name_source
from data_pipeline.readers.sheet import NotACorpusError, has_text
from data_pipeline.readers.table_layout import TableLayout, find_layout
from data_pipeline.spool import stored

_CHUNK_ROW_COUNT = 10_000


def stream_text(
    source: PathLike | object,
    language: str | None = None,
    encoding: str = "utf-8",
    columns: str = "",
    log: Callable[[str], None] = lambda _: None,
) -> Iterator[list[str]]:
    """Yields the lines of a file as they arrive, or the cells of a table's column, in chunks.

    Args:
        source: A path or a URL, or a list or a DataFrame.
        language: Whose column to read. With None, it is the one that `columns` gives or the only one.
        encoding: As `--encoding` takes it.
        columns: As `--columns` takes it.
        log: Receives what was inferred or skipped.
    """
    location = name_source(source, "input")
    if formats.is_table(location):
        cells = _read_column(location, language, encoding, columns, log)
        yield from map(list, itertools.batched(cells, _CHUNK_ROW_COUNT))
        return
    formats.check_format(Path(location))
    with open_bytes(location) as stream:
        yield from stream_lines(stream, location, encoding)


def read_text(
    source: PathLike | object,
    language: str | None = None,
    encoding: str = "utf-8",
    columns: str = "",
    log: Callable[[str], None] = lambda _: None,
) -> Sequence[str]:
    """Returns all that `stream_text` yields, within the limits for a file that is read whole."""
    location = name_source(source, "input")
    if formats.is_table(location):
        return stored(_read_column(location, language, encoding, columns, log))
    formats.check_format(Path(location))
    return read_lines(location, encoding)


def _read_column(
    location: str, language: str | None, encoding: str, columns: str, log: Callable[[str], None]
) -> Iterator[str]:
    options = parse_columns(columns)
    given_languages = {option.language for option in options}
    code = language or (min(given_languages) if len(given_languages) == 1 else ANY_LANGUAGE)
    with urls.stage_input(location) as path, formats.open_sheets(name_source(path, ""), encoding) as sheets:
        layouts = []
        skip_reasons = []
        for sheet in sheets:
            spec = SourceSpec(name_source(path, ""), sheet=sheet.name)
            try:
                if sheet.is_hidden:
                    raise NotACorpusError(f"{spec.origin} is hidden.")
                layouts.append(find_layout(sheet, spec, [Direction(code, code)], options))
            except NotACorpusError as error:
                skip_reasons.append(str(error))
        if not layouts:
            raise UserError(" ".join(skip_reasons))
        given = [option for option in options if option.language == code and not option.file]
        if given and not any(layout.columns[code].is_requested for layout in layouts):
            raise UserError(
                f"--columns {code}={given[0].column} does not fit {layouts[0].origin}, which has "
                f"{describe_columns(layouts[0].header)}."
            )
        if not all(layout.columns[code].is_inferred for layout in layouts):  # the others are notes
            skip_reasons += [
                f"{each.origin} has no header for {code}."
                for each in layouts
                if each.columns[code].is_inferred
            ]
            layouts = [layout for layout in layouts if not layout.columns[code].is_inferred]
        for reason in skip_reasons:
            log(f"Skipped: {reason}")
        for layout in layouts:
            yield from _iterate_cells(layout, code, log)


def _iterate_cells(layout: TableLayout, code: str, log: Callable[[str], None]) -> Iterator[str]:
    """Yields a cell for each row below the header, up to the last that is not empty."""
    column = layout.columns[code]
    if column.is_inferred and any(layout.header):
        name = layout.name_column(column.position)
        log(f"{layout.origin}: reading column {name!r}. --columns can choose another.")
    unusable_rows = layout.find_unusable_rows([code])
    for reason in dict.fromkeys(unusable_rows.values()):
        numbers = [number for number, own in unusable_rows.items() if own == reason]
        log(f"{layout.origin}: {len(numbers):,} rows {reason} ({name_lines(numbers)}).")
    keeps_empty_rows = layout.header_row is None and formats.is_virtual(layout.origin)
    empty_count = 0
    for number, cells in layout.iterate_rows():
        if number < (layout.header_row or 0) or (
            layout.header_row and cells == layout.header and len(cells) > 1
        ):
            continue
        if has_text(cells) or keeps_empty_rows or number in unusable_rows:
            yield from itertools.repeat("", empty_count)
            yield cells[column.position]
            empty_count = 0
        else:
            empty_count += 1
