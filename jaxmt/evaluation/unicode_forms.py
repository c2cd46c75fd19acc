"""Detection of text that is equal on screen but not in code points, which the metrics count as errors."""

import unicodedata
from collections.abc import Sequence
from typing import Literal

import regex

from data_pipeline.errors import name_lines

type _Form = Literal["NFC", "NFKC"]

_FORMS: tuple[_Form, ...] = ("NFC", "NFKC")
_GRAPHEME = regex.compile(r"(?!\s)\X")


def describe_form_mismatch(hypotheses: Sequence[str], reference_sets: Sequence[Sequence[str]]) -> str | None:
    """Returns a message that names the lines whose Unicode form differs from a reference's, if any does."""
    for form in _FORMS:
        line_numbers = [
            number
            for number, (hypothesis, *references) in enumerate(
                zip(hypotheses, *reference_sets, strict=True), 1
            )
            if any(
                _has_other_form(hypothesis, reference, form) or _has_other_form(reference, hypothesis, form)
                for reference in references
            )
        ]
        if line_numbers:
            return (
                f"hypothesis and reference have the same characters in different Unicode normalization forms "
                f"({name_lines(line_numbers)}). The scores count these as errors, as sacreBLEU does. "
                f"Normalize both to {form} to compare them as equal."
            )
    return None


def _has_other_form(text: str, other_text: str, form: _Form) -> bool:
    """Returns whether a grapheme of `text` occurs in `other_text` only after both are normalized."""
    if unicodedata.is_normalized(form, text):
        return False
    normalized_other = unicodedata.normalize(form, other_text)
    return any(
        grapheme not in other_text and unicodedata.normalize(form, grapheme) in normalized_other
        for grapheme in set(_GRAPHEME.findall(text))
    )
