"""Tables whose rows each name their own languages, with columns such as `src_lang,src,tgt_lang,tgt`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from data_pipeline.readers.sheet import Record, Sheet, format_cell, tabulate_records

_SIDE_PREFIXES = ("src|source|input", "tgt|trg|target|output")


class _Side(NamedTuple):
    language_index: int
    text_index: int


def pivot_by_language(sheet: Sheet, header: Sequence[str], header_row: int) -> Sheet | None:
    """Returns a sheet with a column for each language, or None if the rows of `sheet` have no tags."""
    sides = [side for prefix in _SIDE_PREFIXES if (side := _find_side(header, prefix))]
    if len(sides) < len(_SIDE_PREFIXES):
        return None
    other_indices = [index for index in range(len(header)) if all(index not in side for side in sides)]

    def iterate_records() -> Iterator[Record]:
        for number, cells in sheet.rows:
            cells = list(map(format_cell, cells)) + [""] * (len(header) - len(cells))
            if number > header_row:
                texts = {cells[tag].strip(): cells[text] for tag, text in sides if cells[tag]}
                yield number, texts | {header[index]: cells[index] for index in other_indices}

    return tabulate_records(iterate_records(), name=sheet.name, is_hidden=sheet.is_hidden, is_sparse=True)


def _find_side(header: Sequence[str], prefix: str) -> _Side | None:
    patterns = (
        rf"(?:{prefix})[-_ ]?(?:lang|language|locale)(?:[-_ ]?(?:code|id))?",
        rf"(?:{prefix})(?:[-_ ]?(?:text|txt|sentence|sent|string|segment))?",
    )
    languages, texts = (
        [index for index, cell in enumerate(header) if regex.fullmatch(pattern, cell.strip(), regex.I)]
        for pattern in patterns
    )
    return _Side(languages[0], texts[0]) if languages and texts else None
