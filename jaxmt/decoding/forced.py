"""What a model says of given pairs, with no search: their log-probabilities, or their likely lengths."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from data_pipeline import tags
from data_pipeline.packing import Batch, Shape, pack, pair_lengths
from data_pipeline.ragged import Ragged
from jaxmt.backend import workers
from jaxmt.backend.selection import Backend
from jaxmt.decoding.batching import round_up_widths
from jaxmt.models.network import Network
from jaxmt.models.transformer import EQUAL_LENGTHS

_WINDOW_PAIRS = 4096  # packing takes time in the square of this


def log_probs_of(logits: Float[Array, "*B V"], tokens: Int[Array, "*B"]) -> Float[Array, "*B"]:
    """The log-softmax at `tokens`."""
    chosen = jnp.take_along_axis(logits, tokens[..., None], axis=-1, mode="clip")[..., 0]
    return chosen - jax.nn.logsumexp(logits, axis=-1)


@jax.jit
def token_log_probs(networks: Sequence[Network], batch: Batch) -> Float[Array, "B T"]:
    """The log of each target token's mean probability, given its source and the tokens before it."""
    each = jnp.stack([log_probs_of(network.module()(batch), batch.target.tokens) for network in networks])
    return jax.nn.logsumexp(each, axis=0) - np.log(len(networks))


def log_probs(networks: Sequence[Network], sources: Ragged, targets: Ragged, backend: Backend) -> np.ndarray:
    """Returns log P(target | source) for framed pairs."""
    return _summed_over_targets(token_log_probs, networks, sources, targets, backend)


@jax.jit
def _median_differences(networks: Sequence[Network], batch: Batch) -> Int[Array, "B T"]:
    cumulative = jax.nn.softmax(networks[0].module().length_logits(batch)).cumsum(axis=-1)
    return (cumulative < 0.5).sum(axis=-1) - EQUAL_LENGTHS


def predicted_lengths(networks: Sequence[Network], sources: Ragged, backend: Backend) -> np.ndarray:
    """A length model's median for each framed source: target pieces, without end-of-sentence."""
    ends = Ragged.repeat([tags.EOS], len(sources))
    return sources.lengths + _summed_over_targets(_median_differences, networks, sources, ends, backend) - 1


def _summed_over_targets(
    per_token: Callable[..., Array],
    networks: Sequence[Network],
    sources: Ragged,
    targets: Ragged,
    backend: Backend,
) -> np.ndarray:
    policy = backend.policy
    devices = backend.get_local_devices()
    get_networks = functools.cache(lambda device: workers.transfer_to_device(networks, device))

    def score_real_tokens(device: Any, batch: Batch) -> np.ndarray:
        return np.asarray(per_token(get_networks(device), batch))[batch.target.segments > 0]

    totals = np.zeros(len(targets))
    for start in range(0, len(targets), _WINDOW_PAIRS):
        window = np.arange(start, min(start + _WINDOW_PAIRS, len(targets)))
        window_sources = sources.take(window)
        window_targets = targets.take(window)
        lengths = pair_lengths(window_sources, window_targets).max(axis=1)
        widths = np.unique(round_up_widths(lengths, policy.min_scoring_width, policy.width_factor)).tolist()
        shapes = [Shape(max(1, policy.scoring_batch_tokens // width), width, width) for width in widths]
        batches, orders = zip(*pack(window_sources, window_targets, shapes), strict=True)
        scores = workers.map_over_devices(devices[: len(batches)], score_real_tokens, batches)
        for token_scores, pairs in zip(scores, orders, strict=True):
            totals[window[pairs]] = np.add.reduceat(
                token_scores, window_targets.take(pairs).starts, dtype=float
            )
    return totals
