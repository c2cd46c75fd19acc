"""Subword sampling in the manner of BPE-dropout (Provilkov et al. 2020), on ids that are already encoded.

A piece is split, with some probability, into the two that were merged to make it, and each half gets the
same chance. Unlike SentencePiece's own sampling this takes a generator, so a resumed run repeats it exactly.
"""

import numpy as np

from data_pipeline import tags
from data_pipeline.ragged import Ragged
from data_pipeline.tokenizer import Tokenizer


class SubwordSampler:
    """Draws other segmentations of the same text."""

    def __init__(self, tokenizer: Tokenizer, probability: float) -> None:
        self._probability = probability
        self._halves = _halves(tokenizer.pieces)

    def sample(self, sentences: Ragged, max_length: int, rng: np.random.Generator) -> Ragged:
        """Splits pieces at random, but never takes a sentence past `max_length`."""
        splittable = np.ones(len(sentences.values), bool)
        while splittable.any():
            values, owners = sentences.values, sentences.owners()
            split = splittable & (self._halves[values, 0] > 0) & (rng.random(len(values)) < self._probability)
            grown = sentences.lengths + np.bincount(owners[split], minlength=len(sentences))
            fits = grown <= max_length
            split &= fits[owners]
            splittable = np.repeat(split, 1 + split)
            longer = np.repeat(values, 1 + split)
            longer[splittable] = self._halves[values[split]].ravel()
            sentences = Ragged(longer, np.where(fits, grown, sentences.lengths))
        return sentences


def _halves(pieces: list[str]) -> np.ndarray:
    """For each id, the two earliest pieces that spell it; zeros for tags, bytes and single characters."""
    ids = {piece: i for i, piece in enumerate(pieces) if i >= tags.RESERVED + 256}
    halves = np.zeros((len(pieces), 2), np.int32)
    for piece, i in ids.items():
        cuts = [(piece[:n], piece[n:]) for n in range(1, len(piece)) if piece[:n] in ids and piece[n:] in ids]
        if cuts:
            # Ids follow the order of merges, except that single characters, which precede all, come last.
            earliest = min(cuts, key=lambda cut: max(ids[half] * (len(half) > 1) for half in cut))
            halves[i] = [ids[half] for half in earliest]
    return halves
