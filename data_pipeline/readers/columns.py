"""Finding each language's column in a table. `docs/input.md` gives the order of the rules."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.readers import language_names
from data_pipeline.readers.column_options import (
    find_column,
    find_labeled_columns,
    format_option,
    parse_position,
)
from data_pipeline.readers.labels import (
    Rows,
    contradicts_language,
    find_language_columns,
    get_cell,
    get_subject_words,
    holds_text,
)
from data_pipeline.readers.language_names import split_words
from data_pipeline.readers.split_names import is_distinctive_word


class Column(NamedTuple):
    """A language's column.

    Attributes:
        position: Its index, from 0.
        label: The words by which its header or its table's name shows what it holds, if any do.
        is_inferred: Whether nothing names it for the language: not the user, the header or the table's name.
        is_requested: Whether it is the one that the user gave.
    """

    position: int
    label: str
    is_inferred: bool
    is_requested: bool


@dataclasses.dataclass(frozen=True)
class ColumnFinder:
    """Finds the columns of one sheet.

    Attributes:
        pairs: The pairs of languages that are needed, or one monolingual direction.
        stated: Columns that the user has given for this sheet, by language.
        shared: Columns that the user has given for any table. They apply where they fit.
        name: Of the file and the sheet, which may show the languages.
        origin: For messages.
        option_prefix: What precedes `LANG=COLUMN` in `--columns` to address this sheet.
    """

    pairs: Sequence[Direction]
    stated: Mapping[str, str]
    shared: Mapping[str, str]
    name: str
    origin: str
    option_prefix: str

    @property
    def languages(self) -> list[str]:
        """The codes in `pairs`."""
        return list(dict.fromkeys(code for pair in self.pairs for code in pair))

    def assign_columns(self, header: list[str], body: Rows) -> dict[str, Column]:
        """Returns the columns of all languages that can be found. No column serves two."""
        width = max(map(len, [header, *body]))
        indices = self._assign_stated(header, width)
        for code, column in self.shared.items():
            if not column.isdecimal():
                self._assign(indices, code, self._choose(code, find_labeled_columns(column, header), header))
        named_languages = {*indices}
        self._assign_shared_positions(indices, header, body, width)
        requested_languages = {*indices}
        for code in self.languages:
            if code not in indices:
                candidates = [i for i in find_language_columns(code, header) if i not in indices.values()]
                self._assign(indices, code, self._choose(code, candidates, header))
        free = [i for i in range(width) if i not in indices.values() and holds_text(header, body, i)]
        remaining = self._assign_remaining(indices, free)
        if not any(contradicts_language(get_cell(header, index), code) for code, index in remaining.items()):
            indices |= remaining
        named_languages |= {
            code for code, index in indices.items() if index in find_language_columns(code, header)
        }
        named_languages |= {*self._filter_by_name(self.languages)}
        return {
            code: Column(
                indices[code],
                self._describe_language(code, get_cell(header, indices[code])),
                is_inferred=code not in named_languages,
                is_requested=code in requested_languages,
            )
            for code in self.languages
            if code in indices
        }

    def suggest_columns(self, languages: list[str], header: list[str], body: Rows) -> dict[str, int]:
        """Returns plausible columns for an example in a message: the named ones, then any with text."""
        indices = {code: found[0] for code in languages if (found := find_language_columns(code, header))}
        width = max(map(len, [header, *body]))
        free = [i for i in range(width) if i not in indices.values() and holds_text(header, body, i)]
        indices |= dict(zip([code for code in languages if code not in indices], free, strict=False))
        return {code: indices[code] for code in languages if code in indices}

    def _describe_language(self, code: str, label: str) -> str:
        if words := [word for word in sorted(get_subject_words(label)) if len(word) > 1]:
            return " ".join(words)
        mentioned = self._filter_by_name(self.languages)
        if code in mentioned or not mentioned:
            return code if mentioned else ""
        name_words = [word for word in split_words(self.name) if word != "to"]
        index = next(i for i, word in enumerate(name_words) if language_names.refers_to(word, mentioned[0]))
        adjacent_words = name_words[index + 1 : index + 2] or name_words[max(0, index - 1) : index]
        return "".join(filter(is_distinctive_word, adjacent_words))  # as `trp` in `en_trp.tsv`

    def _assign_stated(self, header: list[str], width: int) -> dict[str, int]:
        indices: dict[str, int] = {}
        for code, column in self.stated.items():
            index = find_column(column, header + [""] * (width - len(header)), self.origin)
            if index in indices.values():
                raise UserError(f"{self.origin}: column {column} cannot serve two languages.")
            indices[code] = index
        return indices

    def _assign_shared_positions(
        self, indices: dict[str, int], header: list[str], body: Rows, width: int
    ) -> None:
        """Applies numbers and letters to the columns that are not another language's."""
        claims: dict[int, list[str]] = {}
        for code in self.languages:
            index = parse_position(self.shared.get(code, ""))
            if code not in indices and index is not None and index < width and index not in indices.values():
                claims.setdefault(index, []).append(code)
        for index, codes in claims.items():
            owners = [code for code in self.languages if index in find_language_columns(code, header)]
            has_named_column = any(find_language_columns(code, header) for code in codes)
            if owners:
                codes = [code for code in codes if code in owners]
            elif has_named_column and not holds_text(header, body, index):
                continue
            elif len(codes) > 1:
                codes = self._filter_by_name(codes) or codes
            if len(codes) > 1:
                choices = " or ".join(f"--columns {self._format_option(code, index)}" for code in codes)
                raise UserError(
                    f"{self.origin}: column {index + 1} cannot be both {' and '.join(codes)}. "
                    f"Give each table its own, here with {choices}."
                )
            indices |= dict.fromkeys(codes, index)

    def _assign_remaining(self, indices: Mapping[str, int], free: list[int]) -> dict[str, int]:
        """Gives the last text column to the only language that can have it, or the last two by the name."""
        found = [code for code in self.languages if code in indices]
        if any(pair.source in found and pair.target in found for pair in self.pairs):
            return {}
        pairs = [pair for pair in self.pairs if not found or {*pair} & {*found}]
        missing = [code for code in self.languages if code not in found and any(code in p for p in pairs)]
        missing_count = len({*pairs[0]}) - min(1, len(found))
        if len(missing) > 1:
            missing = self._filter_by_name(missing)
        if not len(free) == len(missing) == missing_count or self.shared.keys() & {*missing}:
            return {}
        return dict(zip(missing, free, strict=True))

    def _filter_by_name(self, codes: Sequence[str]) -> list[str]:
        """Returns the codes that a name such as `en_kha.tsv` mentions, in its order."""
        words = split_words(self.name)
        return list(dict.fromkeys(c for word in words for c in codes if language_names.refers_to(word, c)))

    def _choose(self, code: str, candidates: list[int], header: list[str]) -> int | None:
        if len(candidates) > 1 and code in self.languages:
            labels = " and ".join(f"{index + 1} ({header[index].strip()})" for index in candidates)
            raise UserError(
                f"{self.origin}: columns {labels} could each be {code}. "
                f"Choose one, as with --columns {self._format_option(code, candidates[0])}."
            )
        return candidates[0] if candidates else None

    def _assign(self, indices: dict[str, int], code: str, index: int | None) -> None:
        if index is not None and code not in indices and index not in indices.values():
            indices[code] = index

    def _format_option(self, code: str, index: int) -> str:
        return format_option(self.option_prefix, {code: index + 1})
