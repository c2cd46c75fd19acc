"""Minimum Bayes risk decoding (Eikema and Aziz 2020): of many translations, the one most like all of them."""

from collections.abc import Sequence

import fastchrf


def consensus(pools: Sequence[Sequence[str]]) -> list[list[float]]:
    """The chrF of each text against its whole pool, in which a text that repeats counts that often.

    A pool's n-gram counts are averaged into one reference (Vamvas and Sennrich 2024), which takes time in
    proportion to its size, and not to the square.
    """
    texts = [list(pool) for pool in pools]
    return fastchrf.aggregate_chrf(texts, texts) if texts else []
