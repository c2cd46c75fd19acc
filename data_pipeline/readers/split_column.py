"""Finding the column of a table that gives each row's split."""

import array
import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from data_pipeline.errors import UserError
from data_pipeline.readers import language_names
from data_pipeline.readers.plan import SourceSpec
from data_pipeline.readers.plan_file import format_advice
from data_pipeline.readers.split_names import HELD_OUT_SPLITS, parse_split

_MAX_CATEGORIES = 64  # a column with more distinct values holds text or identifiers
_SPLIT_HEADER_WORDS = {"split", "partition"}
_TOPICS = {"development", "testing", "evaluation"}  # among other values, they are subjects


class RowSplits(NamedTuple):
    """The split column's index, and each row's split. An empty string stands for a blank cell."""

    column_index: int
    splits: np.ndarray


class SplitColumnFinder:
    """Tracks the values of the columns that hold no sentences, since held-out rows may come last.

    Args:
        spec: Of the sheet.
        header: With a cell for each column.
        text_indices: The columns of languages.
        stated_index: The index of `spec.split_column`, if that names one.
    """

    def __init__(
        self, spec: SourceSpec, header: Sequence[str], text_indices: Collection[int], stated_index: int | None
    ) -> None:
        self._spec = spec
        self._header = header
        indices = [i for i in range(len(header)) if i not in text_indices and not self._is_language(i)]
        if spec.split_column is not None:
            indices = [] if stated_index is None else [stated_index]
        self._codes_by_value: dict[int, dict[str, int]] = {index: {} for index in indices}
        self._row_codes = {index: array.array("I") for index in indices}

    def add_rows(self, rows: Sequence[list[str]]) -> None:
        """Records rows that have a cell for each column."""
        for index, codes in list(self._codes_by_value.items()):
            self._row_codes[index].extend(codes.setdefault(row[index].strip(), len(codes)) for row in rows)
            if len(codes) > _MAX_CATEGORIES and not self._is_declared(index):
                del self._codes_by_value[index], self._row_codes[index]

    def find_splits(self) -> RowSplits | None:
        """Returns the split of each recorded row, or None if no column gives it."""
        indices = [index for index in self._codes_by_value if self._gives_splits(index)]
        if not indices:
            return None
        index = indices[0]
        if len(indices) > 1:
            self._refuse(
                index, f"columns {' and '.join(str(i + 1) for i in indices)} could each give the split"
            )
        splits = {value: self._parse(value) for value in self._codes_by_value[index]}
        if unknown := [value for value, split in splits.items() if split is None]:
            self._refuse(index, f"{', '.join(map(repr, unknown[:5]))} in column {index + 1} names no split")
        split_names = np.array(list(splits.values()), object)
        return RowSplits(index, split_names[np.asarray(self._row_codes[index], int)])

    def _is_language(self, index: int) -> bool:
        words = language_names.split_words(self._header[index])
        return any(map(language_names.is_language_name, words))

    def _is_declared(self, index: int) -> bool:
        """Returns whether the plan or the header says that a column gives splits."""
        words = language_names.split_words(self._header[index])
        is_named = len(words) <= 2 and bool(_SPLIT_HEADER_WORDS & {*words})
        return bool(self._spec.split_column) or is_named

    def _gives_splits(self, index: int) -> bool:
        values = [value for value in self._codes_by_value[index] if value]
        if not values:
            return False
        is_flag = parse_split(self._header[index].casefold().removeprefix("is")) in HELD_OUT_SPLITS
        if self._is_declared(index) or (is_flag and len(values) <= 2) or all(map(self._parse, values)):
            return True
        return any(self._parse(v) in HELD_OUT_SPLITS and v.casefold() not in _TOPICS for v in values)

    def _parse(self, value: str) -> str | None:
        return self._spec.split_values.get(value) or (parse_split(value) if value else "")

    def _refuse(self, index: int, cause: str) -> NoReturn:
        values = [value for value in self._codes_by_value[index] if self._parse(value) is None]
        split_values = {**self._spec.split_values, **dict.fromkeys(values[:_MAX_CATEGORIES], "test")}
        spec = dataclasses.replace(self._spec, split_column=index + 1, split_values=split_values)
        raise UserError(
            f"{self._spec.origin}: {cause}. A value can be train, valid, test or skip, and "
            f'split_column = "" ignores the column. {format_advice(spec)}'
        )
