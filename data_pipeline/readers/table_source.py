"""Reading the pairs of one sheet, with an account of every row."""

import array
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from data_pipeline.corpus import Direction, Omission, ParallelText
from data_pipeline.errors import UserError
from data_pipeline.readers.column_options import (
    find_column,
)
from data_pipeline.readers.plan import SKIP, Source, SourceSpec
from data_pipeline.readers.plan_file import format_advice
from data_pipeline.readers.sheet import has_text
from data_pipeline.readers.split_column import RowSplits, SplitColumnFinder
from data_pipeline.readers.split_names import AMBIGUOUS, HELD_OUT_SPLITS
from data_pipeline.readers.table_layout import TableLayout
from data_pipeline.spool import LineSpool

_CHUNK_ROW_COUNT = 512


class _Body:
    """The rows below the header, stored by column."""

    def __init__(self, layout: TableLayout, spec: SourceSpec) -> None:
        stated_index = None
        if spec.split_column:
            stated_index = find_column(str(spec.split_column), layout.header, layout.origin)
        self.split_finder = SplitColumnFinder(spec, layout.header, layout.indices.values(), stated_index)
        self.numbers = array.array("I")
        self.omitted: dict[str, list[int]] = {}
        spools = {code: LineSpool() for code in layout.indices}
        filled = {code: bytearray() for code in layout.indices}
        for rows in itertools.batched(self._select_rows(layout), _CHUNK_ROW_COUNT):
            self.split_finder.add_rows(rows)
            for code, index in layout.indices.items():
                cells = [row[index] for row in rows]
                spools[code].extend(cells)
                filled[code].extend(map(bool, map(str.strip, cells)))
        self.lines = {code: spool.finish() for code, spool in spools.items()}
        self.is_filled = {code: np.frombuffer(flags, bool) for code, flags in filled.items()}

    def _select_rows(self, layout: TableLayout) -> Iterator[list[str]]:
        header_row = layout.header_row or 0
        header = layout.header if header_row else None
        unusable_rows = layout.find_unusable_rows(list(layout.indices))
        empty_rows: list[int] = []  # those at the end of the sheet are not counted
        for number, cells in layout.iterate_rows():
            if not has_text(cells) and number not in unusable_rows:
                empty_rows.append(number)
                continue
            if empty_rows:
                self.omitted.setdefault("empty", []).extend(empty_rows)
                empty_rows.clear()
            if number < header_row:
                self.omitted.setdefault("above the header", []).append(number)
            elif cells == header:
                self.omitted.setdefault("that repeat the header", []).append(number)
            else:
                self.numbers.append(number)
                yield cells


def read_table(layout: TableLayout, spec: SourceSpec, pairs: Sequence[Direction], named_split: str) -> Source:
    """Reads every pair of languages that a sheet has columns for.

    Args:
        layout: Where the text is.
        spec: What the user has stated about the sheet.
        pairs: The pairs of languages that are needed.
        named_split: What the names of the sheet and the file give, or `AMBIGUOUS`.
    """
    body = _Body(layout, spec)
    row_splits = body.split_finder.find_splits()
    default_split = spec.split or named_split
    splits = _assign_splits(spec, row_splits, default_split, len(body.numbers))
    texts = []
    omissions = {}
    for pair in (pair for pair in pairs if layout.indices.keys() >= {*pair}):
        text = ParallelText(pair, spec.origin, body.lines[pair.source], body.lines[pair.target], body.numbers)
        omitted = dict(body.omitted)
        is_kept = np.ones(len(text), bool)
        for reason, is_omitted in _find_omitted_rows(layout, body, pair, splits):
            omitted[reason] = text.numbers(is_omitted & is_kept)
            is_kept &= ~is_omitted
        texts += [(name, text.where(is_kept & (splits == name))) for name in dict.fromkeys(splits[is_kept])]
        omissions[pair] = [Omission(spec.origin, reason, lines) for reason, lines in omitted.items() if lines]

    used_indices = [*layout.indices.values(), *([row_splits.column_index] if row_splits else [])]
    resolved_spec = dataclasses.replace(
        spec,
        split="train" if default_split == AMBIGUOUS else default_split,
        columns={code: layout.name_column(index) for code, index in layout.indices.items()},
        header_row=layout.header_row,
        split_column=layout.name_column(row_splits.column_index) if row_splits else spec.split_column,
        delimiter=layout.sheet.delimiter,
    )
    unused = [cell.strip() for i, cell in enumerate(layout.header) if cell.strip() and i not in used_indices]
    row_count = len(body.numbers) + sum(map(len, body.omitted.values()))
    return Source(resolved_spec, row_count, texts, omissions, unused, layout.columns)


def _assign_splits(
    spec: SourceSpec, row_splits: RowSplits | None, default: str, row_count: int
) -> np.ndarray:
    """Returns each row's split. One that the user has stated must not contradict a split column."""
    splits = np.full(row_count, "", object) if row_splits is None else row_splits.splits
    splits[splits == ""] = default
    if row_splits and spec.split and not spec.split_column:
        found = sorted({*splits})
        if len(found) > 1 or (found[0] in HELD_OUT_SPLITS and spec.split not in HELD_OUT_SPLITS):
            advice = format_advice(dataclasses.replace(spec, split_column=row_splits.column_index + 1))
            raise UserError(
                f"{spec.origin} is given as {spec.split}, but its column {row_splits.column_index + 1} has "
                f'rows for {" and ".join(found)}. split_column = "" ignores the column. {advice}'
            )
        splits[:] = spec.split
    if default == AMBIGUOUS and (splits == AMBIGUOUS).any():
        raise create_split_error(spec, "its name may or may not mean that it is held out")
    return splits


def create_split_error(spec: SourceSpec, cause: str) -> UserError:
    """Returns the error for a source whose split the user must state."""
    if spec.sheet:
        advice = format_advice(dataclasses.replace(spec, split="test"))
        return UserError(f"{spec.origin}: {cause}. Its split can be train, valid, test or skip. {advice}")
    return UserError(f"{spec.origin}: {cause}. Name {spec.locations[0]} with --train, --valid or --test.")


def _find_omitted_rows(
    layout: TableLayout, body: _Body, pair: Direction, splits: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields reasons with their masks. A row with one blank side stays, unless the table is sparse."""
    yield "that split_values skips", splits == SKIP
    unusable_rows = layout.find_unusable_rows(pair)
    for reason in dict.fromkeys(unusable_rows.values()):
        yield reason, np.isin(body.numbers, [n for n, own in unusable_rows.items() if own == reason])
    has_source = body.is_filled[pair.source]
    has_target = body.is_filled[pair.target]
    yield f"with no text in {pair.source} or {pair.target}", ~has_source & ~has_target
    if layout.sheet.is_sparse or len(layout.indices) > 2:
        yield f"with no text in {pair.source}", ~has_source
        yield f"with no text in {pair.target}", ~has_target
