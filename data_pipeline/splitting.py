"""Making a valid set for a corpus that has none."""

import hashlib
from collections.abc import Sequence

import numpy as np

from data_pipeline.corpus import ParallelText
from data_pipeline.errors import UserError
from data_pipeline.leaks import sentence_key

_MOST_PAIRS, _MOST_SHARE = 1000, 0.1
_LARGEST_GROUP = 0.1  # of the valid set


def held_out(texts: Sequence[ParallelText], seed: int) -> list[np.ndarray]:
    """For each pair of each text, whether it goes to valid.

    Pairs that share a sentence, on either side and through any chain of others, stay together. The choice
    depends on the seed and the sentences, and not on their order or the direction.
    """
    first, second = (_hashes(texts, code, seed) for code in sorted(texts[0].direction))
    usable = np.flatnonzero((first != 0) & (second != 0))
    groups = _groups(first[usable], second[usable])
    sizes, wanted = np.bincount(groups), max(1, min(_MOST_PAIRS, int(_MOST_SHARE * len(usable))))
    small = np.flatnonzero(sizes <= max(_LARGEST_GROUP * wanted, min(sizes, default=0)))
    # A group goes by one hash, and not by the least of its own, which would favour the large.
    tickets = np.zeros(len(sizes), np.uint64)
    np.add.at(tickets, groups, first[usable] ^ second[usable])
    order = small[np.argsort(tickets[small])]
    chosen = order[: min(np.searchsorted(np.cumsum(sizes[order]), wanted) + 1, len(sizes) - 1)]
    if len(sizes) < 2:
        raise UserError(f"{texts[0].origin} has too few different sentences to spare any. Give a valid set.")
    mask = np.zeros(len(first), bool)
    mask[usable] = np.isin(groups, chosen)
    return np.split(mask, np.cumsum(list(map(len, texts)))[:-1])


def _hashes(texts: Sequence[ParallelText], language: str, seed: int) -> np.ndarray:
    """0 stands for a blank."""

    def of(key: str) -> int:
        return (
            int.from_bytes(hashlib.blake2s(f"{seed} {language} {key}".encode(), digest_size=8).digest())
            if key
            else 0
        )

    return np.fromiter(
        (of(sentence_key(line)) for text in texts for line in text.side(language).targets), np.uint64
    )


def _groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The connected component of each pair, in a graph of sentences whose edges are the pairs."""
    from scipy import sparse  # which is slow to import

    sentences, ends = np.unique(np.concatenate([first, second]), return_inverse=True)
    sources, targets = np.split(ends, 2)
    graph = sparse.coo_array((np.ones(len(first), bool), (sources, targets)), (len(sentences),) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1][sources]
