"""Sampling, as a search in which each beam goes on with one random token, so that draws share their source.

Axes: B rows, K draws, V vocabulary.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from jaxmt.decoding.beam_search import Candidates, Prefixes, gather_beams
from jaxmt.decoding.scorers import DecoderState, Direct
from jaxmt.decoding.top_k import top_k
from jaxmt.models.dropout import hash_counter

_DRAW_SHARE = 0.6  # draws have no slots in common, but most end well before the last step


class _State(NamedTuple):
    direct: DecoderState
    seeds: UInt32[Array, "B K"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sampler:
    """Draws from the softmax of logits / `temperature`, over the `top` likeliest tokens or, at 0, all.

    It takes the greatest logit after adding Gumbel noise. The noise is a function of a draw's seed, the
    step and the token, so no batching can change it.
    """

    direct: Direct
    temperature: Any
    top: int = dataclasses.field(metadata={"static": True})

    def start(self, inputs: tuple[Int[Array, "B S"], ...], beam_size: int, steps: int) -> _State:
        """The state for empty prefixes. Each row of the second input begins with its draws' seeds."""
        direct = self.direct.start(inputs, beam_size, steps, _DRAW_SHARE)
        return _State(direct, inputs[1][:, :beam_size].astype(jnp.uint32))

    def extend(
        self, state: _State, prefixes: Prefixes, allowed: Bool[Array, "B V"]
    ) -> tuple[Candidates, _State]:
        """Proposes each draw's token, with the model's own log-probability. Candidate k is draw k's."""
        logits, direct = self.direct.next_logits(state.direct, prefixes)
        scores = jnp.where(allowed[:, None], logits, -jnp.inf)
        ids = jnp.broadcast_to(jnp.arange(scores.shape[-1]), scores.shape)
        if self.top:
            scores, ids = top_k(logits, allowed, self.top)
        bits = hash_counter(hash_counter(state.seeds, prefixes.length[:, None])[..., None], ids)
        uniform = ((bits >> 9) + 0.5) / 2**23
        drawn = (scores / self.temperature - jnp.log(-jnp.log(uniform))).argmax(axis=-1, keepdims=True)
        tokens = jnp.take_along_axis(ids, drawn, axis=-1)
        direct = direct.continued(logits, tokens)
        # All draws descend from the first beam, which alone is live at the start.
        beams = jnp.arange(tokens.shape[1])
        own = beams[:, None] == jnp.where(prefixes.length[:, None, None] > 0, beams, 0)
        candidates = Candidates(
            jnp.broadcast_to(tokens.mT, own.shape), jnp.where(own, direct.totals.mT, -jnp.inf)
        )
        return candidates, state._replace(direct=direct)

    def select(self, state: _State, beams: Int[Array, "B K"], choices: Int[Array, "B K"]) -> _State:
        """Goes on with the draws of `choices`."""
        direct = self.direct.select(state.direct, choices, jnp.zeros_like(beams))
        return _State(direct, gather_beams(state.seeds, choices))

    def has_room(self, state: _State) -> Bool[Array, " B"]:
        """Whether the cache has."""
        return self.direct.has_room(state.direct)
