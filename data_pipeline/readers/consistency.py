"""Checks across all tables of a plan, which catch what looks right in each table alone."""

from collections.abc import Sequence

from data_pipeline.errors import UserError
from data_pipeline.readers.column_options import (
    ColumnOption,
    format_option,
)
from data_pipeline.readers.plan import SkippedSource, Source
from data_pipeline.readers.table_layout import get_option_prefix

type _Entry = Source | SkippedSource


def skip_conflicting_sources(entries: Sequence[_Entry]) -> list[_Entry]:
    """Skips a table whose inferred column is labelled unlike that language's in the other tables.

    Raises:
        UserError: If such tables disagree, and none is certain.
    """
    sources = [entry for entry in entries if isinstance(entry, Source)]
    return [_check_source(entry, sources) if isinstance(entry, Source) else entry for entry in entries]


def _check_source(source: Source, sources: Sequence[Source]) -> _Entry:
    for code, column in source.columns.items():
        if not column.is_inferred or not column.label:
            continue
        others = [(other, other.columns[code]) for other in sources if code in other.columns]
        certain_labels = {own.label for _, own in others if not own.is_inferred}
        rivals = [(other, own) for other, own in others if own.label and own.label != column.label]
        if column.label in certain_labels or not rivals:
            continue
        rival, rival_column = min(rivals, key=lambda pair: pair[1].is_inferred)
        option = format_option(get_option_prefix(source.spec), {code: column.position + 1})
        message = (
            f"{source.spec.origin} has {column.label!r} where {rival.spec.origin} has "
            f"{rival_column.label!r}, so it may not be {code}. If it is, add --columns {option}."
        )
        if rival_column.is_inferred:
            raise UserError(message)
        return SkippedSource(source.spec, message)
    return source


def check_column_options(options: Sequence[ColumnOption], sources: Sequence[Source]) -> None:
    """Refuses a column from `--columns` if the tables for its language all have it elsewhere."""
    for option in (option for option in options if not option.file):
        tables = [source for source in sources if option.language in source.columns]
        if tables and not any(table.columns[option.language].is_requested for table in tables):
            spec = tables[0].spec
            raise UserError(
                f"--columns {option.language}={option.column} fits no table: {spec.origin} has "
                f"{option.language} in column {spec.columns[option.language]!r}. Remove the option, or "
                f"prefix it with {get_option_prefix(spec)} to overrule that table's header."
            )
