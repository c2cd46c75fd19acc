"""Text to ids and back, for every model of a system."""

import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Self

from data_pipeline import tags
from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.errors import UserError
from data_pipeline.normalize import SourceForm, detokenize, normalize
from data_pipeline.privacy import MIN_ROW_COUNT, assign_row_ids
from data_pipeline.profile import Profile
from data_pipeline.ragged import Ragged
from data_pipeline.style import OutputStyle
from data_pipeline.tokenizer import Tokenizer

_MOST_PAIRS = 400_000  # that anything is learned from


@dataclasses.dataclass(frozen=True)
class Language:
    """How a language's text is read, written and recognised.

    Attributes:
        source_form: The form of its input.
        style: The form of its output.
        profile: Its scripts and common words.
        min_row_count: The number of distinct rows that each of those words is known to occur in.
    """

    source_form: SourceForm
    style: OutputStyle
    profile: Profile
    # Work directories store a hash of the repr (`Vocabulary.fingerprint`), which must not change.
    min_row_count: int = dataclasses.field(default=1, repr=False)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """A tokenizer, and the languages that it serves. A language's place in `languages` gives its tag."""

    tokenizer: Tokenizer
    languages: dict[str, Language]

    def __post_init__(self) -> None:
        if len(self.languages) > tags.LANGUAGE_SLOTS:
            raise UserError(
                f"One system takes up to {tags.LANGUAGE_SLOTS} languages, not {len(self.languages)}."
            )

    @classmethod
    def learn(cls, texts: Sequence[ParallelText], languages: dict[str, Language], size: int) -> Self:
        """Trains a joint tokenizer of at most `size` ids, on text as models will read and write it."""
        texts = _sample(texts)
        pair_row_ids = iter(assign_row_ids(texts))
        row_ids: dict[str, int] = {}  # by distinct line
        for text in texts:
            text_row_ids = list(itertools.islice(pair_row_ids, len(text)))
            sources = map(languages[text.direction.source].source_form.apply, text.sources)
            row_ids.update(zip(sources, text_row_ids, strict=True))
            row_ids.update(zip(text.targets, text_row_ids, strict=True))
        return cls(Tokenizer.train(list(row_ids), size, list(row_ids.values())), languages)

    @property
    def fingerprint(self) -> str:
        """Tells this vocabulary from any that reads or writes differently."""
        return hashlib.sha256(f"{self.tokenizer.fingerprint}{self.languages}".encode()).hexdigest()

    def extends(self, other: "Vocabulary") -> bool:
        """Whether every id that `other` uses means the same here."""
        same_tags = list(self.languages)[: len(other.languages)] == list(other.languages)
        return same_tags and self.tokenizer.fingerprint == other.tokenizer.fingerprint

    def including(self, languages: dict[str, Language]) -> "Vocabulary":
        """The same, with free tags given to those of `languages` that are new."""
        new = {code: language for code, language in languages.items() if code not in self.languages}
        return Vocabulary(self.tokenizer, self.languages | new)

    def encode_sources(self, lines: Sequence[str], language: str) -> Ragged:
        """The pieces of text that a model reads."""
        return self.tokenizer.encode([self.languages[language].source_form.apply(line) for line in lines])

    def encode_targets(self, lines: Sequence[str], language: str) -> Ragged:
        """The pieces that a model would write for text."""
        attached = self.languages[language].source_form.attached
        return self.tokenizer.encode([detokenize(normalize(line)) for line in lines] if attached else lines)

    def encode(self, text: ParallelText) -> tuple[Ragged, Ragged]:
        """The pieces of both sides."""
        source, target = text.direction
        return self.encode_sources(text.sources, source), self.encode_targets(text.targets, target)

    def language_tags(self, direction: Direction) -> tuple[int, ...]:
        """The source and target language tags."""
        return tags.language_tags(list(self.languages), direction)


def learn_languages(
    train: Iterable[ParallelText], references: Iterable[ParallelText], detokenized: bool
) -> dict[str, Language]:
    """Finds the conventions of each language of `train`. Its output style is that of `references`."""
    written = _by_language(references)
    return {
        code: Language(
            SourceForm.learn(lines, detokenized),
            OutputStyle.learn(written.get(code, [])),
            Profile.learn(lines),
            MIN_ROW_COUNT,
        )
        for code, lines in _by_language(train).items()
    }


def _sample(texts: Sequence[ParallelText]) -> list[ParallelText]:
    """The same share of each, where all of them would be too much to hold."""
    total = max(sum(map(len, texts)), _MOST_PAIRS)
    return [text.spread(max(1, len(text) * _MOST_PAIRS // total)) for text in texts]


def _by_language(texts: Iterable[ParallelText]) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = collections.defaultdict(list)
    for text in _sample(list(texts)):
        for language, side in text.sides():
            lines[language] += side
    return lines
