"""The split that the name of a file, a directory or a sheet gives. `docs/input.md` states the rules."""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import regex

from data_pipeline.readers import language_names

SPLITS = ("train", "valid", "test")
HELD_OUT_SPLITS = ("valid", "test")
TOPIC = "topic"  # training data whose name only happens to contain a split's word, as `Rural Development`
AMBIGUOUS = "ambiguous"

# Words that mark a processed copy of a corpus, as in `train.tok.en`.
PROCESSING_WORDS = {
    "tok", "tokenized", "tokenised", "detok", "bpe", "sp", "spm", "lc", "tc", "true", "truecased", "norm",
    "clean", "cleaned", "raw",
}  # fmt: skip

_SPLITS_BY_WORD = {
    **dict.fromkeys(["train", "training", "trn"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev", "devel", "development", "newsdev"], "valid"),
    **dict.fromkeys(["test", "testing", "tst", "devtest", "newstest"], "test"),
    **dict.fromkeys(["eval", "evaluation", "holdout", "heldout"], "test"),
}
_TOPIC_WORDS = {"train", "training", "development", "testing"}  # by default a topic, beside other words
_ENGLISH_WORDS = {*_TOPIC_WORDS, "test", "validation", "evaluation"}
_DATASET_WORDS = {"data", "dataset", "set", "split", "corpus", "pairs", "sentences", "parallel"}
_NEUTRAL_WORDS = {*_DATASET_WORDS, *PROCESSING_WORDS, "to", "of", "part", "final", "text", "sheet"}
_COMPOUND = regex.compile(r"(?i)(?<=train|valid|val|dev|test|eval)(?=set|data)")
_SEPARATED_HOLDOUT = regex.compile(r"(?i)(?<=h[eo]ld)[-_ ](?=out)")


def parse_split(value: str) -> str | None:
    """Returns the split that a cell such as `dev` or `Test set` names, if it names nothing else."""
    words = [word for word in _split_words(value) if word not in _DATASET_WORDS]
    return _SPLITS_BY_WORD.get(words[0]) if len(words) == 1 else None


def is_distinctive_word(word: str) -> bool:
    """Returns whether a word of a name says more than the split, or that the file holds data."""
    return len(word) > 1 and word not in _SPLITS_BY_WORD and word not in _NEUTRAL_WORDS


def _split_words(name: str) -> list[str]:
    return language_names.split_words(_COMPOUND.sub(" ", _SEPARATED_HOLDOUT.sub("", name)))


class _ParsedName(NamedTuple):
    split_words: frozenset[str]
    splits: frozenset[str]
    other_words: frozenset[str]  # apart from languages and neutral words


class SplitNamer:
    """Classifies names in the context of the others, which show what the corpus itself is called.

    Args:
        languages: The codes that may occur in a name.
        names: All files or sheets, without their suffixes.
        directory_names: Those of the directories that hold the files.
    """

    def __init__(
        self, languages: Collection[str], names: Sequence[str], directory_names: Sequence[str]
    ) -> None:
        self._languages = languages
        self._parse = functools.cache(self._parse_name)
        parsed_names = [self._parse(name) for name in names]
        self._training_corpora = {name.other_words for name in parsed_names if name.splits == {"train"}}
        self._has_train = any("train" in name.split_words for name in parsed_names)
        self._unsplit_corpora = {name.other_words for name in parsed_names if not name.splits}
        self._unsplit_corpora |= {self._parse(name).other_words for name in directory_names}
        self._held_out_corpora = {
            name.other_words for name in parsed_names if name.split_words - _TOPIC_WORDS
        }

    def classify_directory(self, name: str) -> str | None:
        """Returns the split that a directory's name gives, if it has no other word."""
        parsed = self._parse(name)
        return min(parsed.splits) if len(parsed.splits) == 1 and not parsed.other_words else None

    def classify(self, name: str) -> str | None:
        """Returns one of `SPLITS`, `TOPIC` or `AMBIGUOUS`, or None if `name` has no split's word."""
        words, splits, other_words = self._parse(name)
        if not splits:
            return None
        if len(splits) > 1:
            return TOPIC if other_words and words <= _TOPIC_WORDS else AMBIGUOUS
        (split,) = splits
        is_dotted = bool(words & {*name.casefold().split(".")})  # as in `news.test.en`
        if not other_words or is_dotted:
            return split
        if split == "train":
            return split if other_words in self._held_out_corpora else TOPIC
        is_phrase = " " in name.strip()
        has_dataset_word = bool(_DATASET_WORDS & {*_split_words(name)})
        if words <= _TOPIC_WORDS:
            if other_words not in self._training_corpora:
                return AMBIGUOUS if has_dataset_word else TOPIC
            return AMBIGUOUS if is_phrase and not has_dataset_word else split
        if has_dataset_word or other_words in self._training_corpora | self._unsplit_corpora:
            return split
        is_technical = self._has_train or not words <= _ENGLISH_WORDS
        return split if is_technical and not is_phrase else AMBIGUOUS

    def _parse_name(self, name: str) -> _ParsedName:
        words = {*_split_words(name)}
        split_words = frozenset(words & _SPLITS_BY_WORD.keys())
        other_words = frozenset(word for word in words - split_words if not self._is_neutral(word))
        return _ParsedName(split_words, frozenset(map(_SPLITS_BY_WORD.__getitem__, split_words)), other_words)

    def _is_neutral(self, word: str) -> bool:
        return (
            len(word) == 1
            or word in _NEUTRAL_WORDS
            or language_names.is_language_name(word)
            or any(
                language_names.refers_to(word, code) or word in language_names.split_words(code)
                for code in self._languages
            )
        )
