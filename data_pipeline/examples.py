"""Everything that a model trains on is a tagged example: translation, language modelling and denoising."""

import dataclasses
from typing import Self

import numpy as np

from data_pipeline import tags
from data_pipeline.ragged import Ragged
from data_pipeline.subword_sampling import SubwordSampler


@dataclasses.dataclass(frozen=True)
class Examples:
    """Encoded pairs, and what is done to them each time they are read.

    Attributes:
        sources: Pieces, without tags or end-of-sentence.
        targets: The same.
        prefix: The tags that go before each source.
        length_token: The chance that a source is followed by its target's length.
        masking: The chance that a piece of a source is hidden.
    """

    sources: Ragged
    targets: Ragged
    prefix: tuple[int, ...] = ()
    length_token: float = 0.0
    masking: float = 0.0

    @classmethod
    def without_source(cls, targets: Ragged, prefix: tuple[int, ...]) -> Self:
        """Language modelling: a tag stands in for every source."""
        return cls(Ragged.repeat([], len(targets)), targets, (*prefix, tags.NO_SOURCE))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def source_tags(self) -> int:
        """The most tags that `read` adds to a source, with end-of-sentence."""
        return len(self.prefix) + bool(self.length_token) + 1

    def read(
        self,
        indices: np.ndarray,
        rng: np.random.Generator,
        sampler: SubwordSampler | None,
        longest: np.ndarray,
    ) -> tuple[Ragged, Ragged]:
        """The pairs at `indices` as a model reads them. Sampling keeps each side within `longest` pieces."""
        sources, targets = self.sources.take(indices), self.targets.take(indices)
        if sampler:
            sources, targets = (
                sampler.sample(sources, longest[0], rng),
                sampler.sample(targets, longest[1], rng),
            )
        if self.masking:
            sources = _masked(sources, self.masking, rng)
        lengths = (
            targets.lengths * (rng.random(len(targets)) < self.length_token) if self.length_token else None
        )
        return tags.frame(sources, self.prefix, lengths), tags.frame(targets)


def _masked(sentences: Ragged, chance: float, rng: np.random.Generator) -> Ragged:
    """Hides pieces. A run of hidden ones becomes one mask, so that the model must also find how many."""
    hidden = rng.random(len(sentences.values)) < chance
    kept = ~(hidden & np.roll(hidden, 1) & (sentences.positions() > 0))
    lengths = np.bincount(sentences.owners()[kept], minlength=len(sentences))
    return Ragged(np.where(hidden, tags.MASK, sentences.values)[kept], lengths)
