"""What a column's header says about the language of its cells."""

from collections.abc import Sequence

import regex

from data_pipeline.readers import language_names
from data_pipeline.readers.language_names import split_words

# Words that a header can have beside a language's name.
_GENERIC_WORDS = {
    "sentence", "sentences", "text", "translation", "translations", "source", "target", "src", "tgt", "trg",
    "language", "msgstr", "original", "translated", "input", "output", "column", "col", "word", "phrase",
    "segment",
}  # fmt: skip
_METADATA_WORDS = {
    "id", "no", "sl", "sr", "sno", "serial", "number", "index", "unnamed", "split", "subset", "domain",
    "notes", "url", "link",
}  # fmt: skip
_MAX_LABEL_LENGTH = 100
ANY_LANGUAGE = "text"  # stands for the language of a column whose reader names none
type Rows = Sequence[list[str]]


def is_label(cell: str) -> bool:
    """Returns whether `cell` has no more than generic words and one language's name."""
    words = {word for word in split_words(cell[:_MAX_LABEL_LENGTH]) if len(word) > 1}
    others = words - _GENERIC_WORDS
    is_sentence = cell.rstrip().endswith((".", "?", "!"))
    return (
        bool(words)
        and not is_sentence
        and len(others) <= 1
        and all(map(language_names.is_language_name, others))
    )


def get_cell(row: Sequence[str], index: int) -> str:
    """Returns a cell, which is blank beyond the end of `row`."""
    return row[index] if index < len(row) else ""


def find_language_columns(code: str, header: list[str]) -> list[int]:
    """Returns the indices of the labels that name `code` best."""
    ranks = [_rank_label(label, code) for label in header]
    best_rank = max(ranks, default=0)
    return [index for index, rank in enumerate(ranks) if rank and rank == best_rank]


def _rank_label(label: str, code: str) -> int:
    """Returns 3 for the language's name or whole tag, 2 for a code, 1 for a code with a region, or else 0."""
    words = get_subject_words(label)
    subtags = {*split_words(code)}
    name = language_names.get_english_name(code)
    if (name and words == {*split_words(name)}) or (len(subtags) > 1 and words == subtags):
        return 3
    others = {word for word in words - subtags if len(subtags) > 1 or not language_names.is_script_code(word)}
    if (words & subtags or others) and all(language_names.refers_to(word, code) for word in others):
        return 2
    return 1 if language_names.is_regional_tag(label, code) else 0


def get_subject_words(label: str) -> set[str]:
    """Returns a label's words, without generic ones or those in brackets. A sentence matches no language."""
    label = label[:_MAX_LABEL_LENGTH]
    words = {*split_words(regex.sub(r"\([^()]*\)", "", label))} - _GENERIC_WORDS
    if len(words) > 3:
        return {"", *words}
    return words or {*split_words(label)} - _GENERIC_WORDS


def holds_text(header: list[str], body: Rows, index: int) -> bool:
    """Returns whether a column mostly has words, and is not labelled as metadata."""
    words = {*split_words(get_cell(header, index)[:_MAX_LABEL_LENGTH])}
    if words & _METADATA_WORDS and len(words) <= 2:
        return False
    if "lang" in " ".join(words) and all(_is_language_code(get_cell(row, index)) for row in body):
        return False
    text_count = sum(bool(split_words(get_cell(row, index)[:_MAX_LABEL_LENGTH])) for row in body)
    return 2 * text_count > len(body) or not body


def _is_language_code(cell: str) -> bool:
    is_tag = regex.fullmatch(r"[a-z]{2,3}(?:[-_]\w{2,4})?", cell.strip()) is not None
    return is_tag and language_names.get_english_name(cell) is not None


def contradicts_language(label: str, code: str) -> bool:
    """Returns whether `label` names another known language than `code`, as `Manipuri` does beside `mn`."""
    if code == ANY_LANGUAGE:
        return False
    words = get_subject_words(label)
    name = language_names.get_english_name(code)
    tag = regex.fullmatch(r"(?i)([a-z]{2,3})(?:[-_]\w+)*", label.strip())
    if tag and words and (tagged_name := language_names.get_english_name(tag[1])):
        return tagged_name != name
    named = {
        language_names.identify_language(word) for word in words if language_names.is_language_name(word)
    }
    return bool(name and named) and name not in named
