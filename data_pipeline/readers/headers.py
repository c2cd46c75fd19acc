"""Finding the header among a table's first rows."""

from collections.abc import Iterable, Mapping

import regex

from data_pipeline.readers import language_names
from data_pipeline.readers.column_options import (
    find_labeled_columns,
)
from data_pipeline.readers.labels import (
    ANY_LANGUAGE,
    Rows,
    find_language_columns,
    get_cell,
    is_label,
)
from data_pipeline.readers.language_names import split_words

_IDENTIFIER = regex.compile(r"[A-Za-z]+(?:_\w+|\d+)")
_SINGLE_COLUMN_HEADERS = {"text", "sentence", "sentences", "source", "translation"}


def find_header(rows: Rows, languages: list[str], given: Mapping[str, str]) -> int | None:
    """Returns the index of the header, or None if there is none.

    Args:
        rows: The first that are not empty.
        languages: The codes whose columns are needed.
        given: The columns that the user has given, by language.
    """
    min_width = min(2, len(languages))
    for index, row in enumerate(rows):
        named_indices = _find_named_columns(row, languages, given)
        labels = {row[i].strip().casefold() for i in named_indices}
        if min_width > 1 and sum(_count_filled(other) > 1 for other in rows[:index]) <= 1:
            labels |= {
                cell.strip().casefold() for cell in row if is_label(cell)
            }  # lower down, they are words
        is_below_title = index == 0 or _count_filled(row) > _count_filled(rows[index - 1])
        if len(labels) >= min_width and (min_width > 1 or is_below_title):
            return None if _has_constant_columns(rows[index:], named_indices) else index
    is_wide = 2 * sum(_count_filled(row) > 1 for row in rows) > len(rows)
    for index, row in enumerate(rows):
        if _count_filled(row) > 1 or not is_wide:  # a narrower row is a title
            is_named = bool(_find_named_columns(row, languages, given))
            return index if is_named or _looks_like_header(row, rows[index + 1 :], languages) else None
    return None


def _find_named_columns(row: list[str], languages: list[str], given: Mapping[str, str]) -> set[int]:
    indices = set()
    for code in {*languages, *given}:
        is_header_given = not given.get(code, "1").isdecimal()
        labeled = find_labeled_columns(given[code], row) if is_header_given else []
        indices.update(labeled or find_language_columns(code, row))
    return indices


def _looks_like_header(row: list[str], body: Rows, languages: list[str]) -> bool:
    """Returns whether the first row is a header, although it names none of `languages` in English."""
    cells = [cell.strip().casefold() for cell in row if cell.strip()]
    if len(row) == 1:  # a word list may begin with any word
        is_language = cells[0].isalpha() and language_names.identify_language(cells[0]) is not None
        return cells[0] in _SINGLE_COLUMN_HEADERS or (is_language and languages == [ANY_LANGUAGE])
    local_names = {name for code in languages for name in language_names.list_local_names(code, languages)}
    has_title_above_numbers = any(
        split_words(cell) and all(get_cell(other, index).strip().isdecimal() for other in body)
        for index, cell in enumerate(row if body else [])
    )
    has_identifiers = all(map(_IDENTIFIER.fullmatch, cells)) and not any(
        _IDENTIFIER.fullmatch(cell) for other in body for cell in other
    )
    is_numbered = cells == list(map(str, range(len(cells))))  # as pandas writes unnamed columns
    is_named = any(map(is_label, row)) or local_names >= {*cells}
    return is_named or has_title_above_numbers or has_identifiers or is_numbered


def could_be_header(row: list[str], body: Rows, indices: Iterable[int]) -> bool:
    """Returns whether `row` has only short, unpunctuated cells at `indices`, unlike all rows of `body`."""
    indices = list(indices)

    def is_short(cells: list[str]) -> bool:
        texts = [get_cell(cells, index).strip() for index in indices]
        return all(len(text.split()) <= 2 and len(text) <= 25 and text[-1:].isalnum() for text in texts)

    return len(body) >= 5 and is_short(row) and not any(map(is_short, body))


def _count_filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _has_constant_columns(rows: Rows, indices: set[int]) -> bool:
    """Returns whether the next row repeats the first at `indices` alone, as tags beside sentences do."""
    if len(rows) < 2 or not indices or rows[0] == rows[1]:
        return False
    return all(rows[0][index] == get_cell(rows[1], index) for index in indices)
