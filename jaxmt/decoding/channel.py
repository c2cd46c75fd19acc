"""The channel model inside a search. No cache helps it: it reads each candidate afresh.

Axes: B rows, N candidates, S source positions, T steps.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from data_pipeline import tags
from jaxmt.decoding.forced import log_probs_of
from jaxmt.decoding.players import Player
from jaxmt.models.keys_values import KeysValues, Memory
from jaxmt.models.transformer import one_a_row

# The shares of the full width at which each half of the model is compiled.
_ENCODER_SHARES = (1 / 5, 2 / 5, 3 / 5, 1)
_DECODER_SHARES = (3 / 8, 5 / 8, 13 / 16, 1)


def channel_log_probs(
    channel: Player, sources: Int[Array, "B S"], texts: Int[Array, "B N T"], lengths: Int[Array, " B"]
) -> Float[Array, "B N"]:
    """The log-probability of each row's source given each of its texts, which all have the row's length."""
    model, (rows, count, _) = channel.networks[0].module(), texts.shape
    read = _framed(channel.prefix, texts, lengths).reshape(rows * count, -1)

    def encode(part: Array) -> list[KeysValues]:
        padding = [(0, 0), (0, read.shape[1] - part.shape[1]), (0, 0), (0, 0)]
        return jax.tree.map(lambda array: jnp.pad(array, padding), model.encode(one_a_row(part)))

    def decode(part: Array) -> Array:
        logits = model.decode(one_a_row(part), jnp.full((1, 1), tags.EOS), memory)
        return jnp.where(part != tags.PAD, log_probs_of(logits, part), 0).sum(axis=1)

    memory = Memory(_unpadded(encode, read, _ENCODER_SHARES), (read != tags.PAD)[:, None])
    return _unpadded(decode, jnp.repeat(sources, count, axis=0), _DECODER_SHARES).reshape(rows, count)


def _framed(prefix: Array, texts: Int[Array, "B N T"], lengths: Int[Array, " B"]) -> Array:
    """The model's tags, each text, and end-of-sentence."""
    texts = jnp.pad(texts, [(0, 0), (0, 0), (0, 1)])
    ended = jnp.where(jnp.arange(texts.shape[-1]) == lengths[:, None, None], tags.EOS, texts)
    return jnp.concatenate([jnp.broadcast_to(prefix, (*texts.shape[:2], len(prefix))), ended], axis=-1)


def _unpadded(function: Callable[[Array], Any], rows: Array, shares: tuple[float, ...]) -> Any:
    """Calls `function` on the fewest columns of `rows`, among a few sizes, that leave out only padding."""
    widths = [math.ceil(share * rows.shape[1]) for share in shares]
    branches = [functools.partial(lambda width: function(rows[:, :width]), width) for width in widths]
    return jax.lax.switch(((rows != tags.PAD).sum(axis=1).max() > jnp.array(widths)).sum(), branches)
