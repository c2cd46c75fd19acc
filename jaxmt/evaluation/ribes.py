"""RIBES (Isozaki et al. 2010), as version 1.03 of its authors' script defines it.

NLTK's implementation differs from that definition, and its alignment is cubic in the length of a line.
This one takes quadratic time and linear memory.
"""

import math
from collections.abc import Sequence

import numpy as np

ALPHA = 0.25  # the exponent of the unigram precision
BETA = 0.1  # the exponent of the brevity penalty

_NO_CONTEXT = np.iinfo(np.int32).max


def compute_sentence_ribes(hypothesis: Sequence[str], reference: Sequence[str]) -> float:
    """Returns normalised Kendall's tau * precision ** ALPHA * brevity penalty ** BETA, from 0 to 1.

    With fewer than two aligned tokens the score is 0, except that tau is 1 for a one-token `reference`.
    """
    ranks = align_tokens(hypothesis, reference)
    if len(ranks) >= 2:
        ascending_count = sum(np.count_nonzero(ranks[index + 1 :] > rank) for index, rank in enumerate(ranks))
        tau = int(ascending_count) / math.comb(len(ranks), 2)
    elif len(ranks) == len(reference) == 1:
        tau = 1.0
    else:
        return 0.0
    precision = len(ranks) / len(hypothesis)
    brevity_penalty = min(1.0, math.exp(1 - len(reference) / len(hypothesis)))
    return tau * precision**ALPHA * brevity_penalty**BETA


def align_tokens(hypothesis: Sequence[str], reference: Sequence[str]) -> np.ndarray:
    """Returns the index in `reference` of each token of `hypothesis` that can be aligned.

    A token is aligned by the shortest n-gram that ends or starts with it and occurs exactly once in each
    sentence. At equal lengths the n-gram that ends with it, its left context, has priority.
    """
    if not hypothesis or not reference:
        return np.zeros(0, int)
    token_ids = {token: index for index, token in enumerate([*hypothesis, *reference])}
    hypothesis_ids = np.array([token_ids[token] for token in hypothesis])
    reference_ids = np.array([token_ids[token] for token in reference])
    left_lengths, left_indices = _find_left_contexts(hypothesis_ids, reference_ids)
    reversed_lengths, reversed_indices = _find_left_contexts(hypothesis_ids[::-1], reference_ids[::-1])
    right_lengths = reversed_lengths[::-1]
    right_indices = len(reference) - 1 - reversed_indices[::-1]
    indices = np.where(left_lengths <= right_lengths, left_indices, right_indices)
    return indices[np.minimum(left_lengths, right_lengths) < _NO_CONTEXT]


def _find_left_contexts(hypothesis: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds, for each token of `hypothesis`, the shortest n-gram that ends there and is unique in both.

    Returns:
        Each n-gram's length, or `_NO_CONTEXT`, and the index in `reference` at which it ends.
    """
    tokens = np.concatenate([reference, [-1], hypothesis])  # no n-gram matches across the -1
    lengths = np.full(len(hypothesis), _NO_CONTEXT)
    indices = np.zeros(len(hypothesis), int)
    # suffix_lengths[j] is the length of the longest common suffix of hypothesis[: index + 1] and tokens[:j].
    suffix_lengths = np.zeros(len(tokens) + 1, np.int32)
    for index, token in enumerate(hypothesis):
        suffix_lengths[1:] = np.where(tokens == token, suffix_lengths[:-1] + 1, 0)
        match_lengths = suffix_lengths[1:].copy()
        indices[index] = match_lengths[: len(reference)].argmax()
        longest_match = match_lengths[indices[index]]
        # An n-gram is unique if it is longer than every match but the best one and the token's own.
        match_lengths[indices[index]] = 0
        match_lengths[len(reference) + 1 + index] = 0
        if (length := match_lengths.max() + 1) <= longest_match:
            lengths[index] = length
    return lengths, indices
