"""The choice of a sacreBLEU tokenizer for the script of the references."""

from collections.abc import Sequence

import regex

from data_pipeline.errors import UserError

BLEU_TOKENIZERS = ("13a", "intl", "char", "zh", "none")  # those that need no download or extra package

_LETTER = regex.compile(r"\p{L}")
_HAN = regex.compile(r"(?=\p{L})\p{Han}")
# Line_Break=SA covers Thai, Lao, Khmer, Myanmar and the Tai scripts.
_UNSEGMENTED = regex.compile(
    r"(?=\p{L})[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\p{Tibetan}\p{Yi}\p{Javanese}\p{Balinese}]"
)
# The fraction is low because one Latin name has as many letters as a Chinese clause.
_MIN_UNSEGMENTED_FRACTION = 0.2
_MIN_HAN_FRACTION = 0.9  # of the unsegmented letters; Japanese is far below it, and `zh` does not split kana


def select_tokenizer(reference_sets: Sequence[Sequence[str]], tokenize: str | None = None) -> str:
    """Returns `tokenize` or, if that is None, the tokenizer for the script of `reference_sets`.

    That is `zh` for Chinese, `char` for any other script without spaces between words, and otherwise `13a`.
    """
    if tokenize is not None:
        if tokenize not in BLEU_TOKENIZERS:
            raise UserError(f"tokenize={tokenize} must be one of {', '.join(BLEU_TOKENIZERS)}.")
        return tokenize
    unsegmented_count = _count_matches(_UNSEGMENTED, reference_sets)
    if unsegmented_count <= _MIN_UNSEGMENTED_FRACTION * _count_matches(_LETTER, reference_sets):
        return "13a"
    return "zh" if _count_matches(_HAN, reference_sets) >= _MIN_HAN_FRACTION * unsegmented_count else "char"


def _count_matches(pattern: regex.Pattern[str], reference_sets: Sequence[Sequence[str]]) -> int:
    return sum(len(pattern.findall(line)) for references in reference_sets for line in references)
