"""The scorer of one model or an ensemble, stepping from caches. Other scorers are built from it.

Axes: B rows, K beams, C candidates of one beam, T steps, V vocabulary.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmt.decoding.beam_search import Candidates, Prefixes, gather_beams
from jaxmt.decoding.top_k import top_k
from jaxmt.models.keys_values import Cache, CachedKeysValues, Memory
from jaxmt.models.network import Network
from jaxmt.models.transformer import Transformer, one_a_row

_BEAM_SHARE = 1 / 12


class _Member(NamedTuple):
    """One model's source, encoded once for all beams, and its cache."""

    memory: Memory
    first_input: Int[Array, "B 1"]
    cache: Sequence[CachedKeysValues]


class DecoderState(NamedTuple):
    """The history of a row's beams.

    The cache is never reordered. A row's beams share one pool of slots, and a hypothesis attends to the slots
    of its ancestors. Slots that no beam descends from are used again. As beams soon share all but their last
    few tokens, the pool need not be much larger than one hypothesis, where a cache for each beam takes K.
    """

    members: Sequence[_Member]
    ancestors: Bool[Array, "B K slots"]
    totals: Array  # log P(prefix | source) as [B, K], or [B, K, C] between `extend` and `select`

    def free_slots(self) -> Bool[Array, "B slots"]:
        """Those that no beam reads."""
        return ~self.ancestors.any(axis=1)

    def continued(self, logits: Float[Array, "B K V"], tokens: Int[Array, "B K C"]) -> "DecoderState":
        """The state with the totals of each prefix followed by each of its `tokens`."""
        chosen = jnp.take_along_axis(logits, tokens, axis=-1, mode="clip")
        log_probs = chosen - jax.nn.logsumexp(logits, axis=-1, keepdims=True)
        return self._replace(totals=self.totals[..., None] + log_probs)


class Direct(NamedTuple):
    """Scores a prefix by log P(prefix | source). With tags alone for sources, it is a language model.

    Each token's probability is the mean of those that the `networks` give it.
    """

    networks: Sequence[Network]

    def start(
        self, inputs: tuple[Int[Array, "B S"], ...], beam_size: int, steps: int, share: float = _BEAM_SHARE
    ) -> DecoderState:
        """The state for empty prefixes. Each beam after the first adds a `share` of `steps` to the slots."""
        source = one_a_row(inputs[0])
        rows, slots = len(source.tokens), steps + round(share * steps * (beam_size - 1))

        def member(model: Transformer) -> _Member:
            memory = Memory(
                [layer.to_cache(model.kernels) for layer in model.encode(source)], source.segments[:, None]
            )
            return _Member(memory, model.first_input(source, memory.mask), model.empty_cache(rows, slots))

        return DecoderState(
            members=[member(network.module()) for network in self.networks],
            ancestors=jnp.zeros((rows, beam_size, slots), bool),
            totals=jnp.zeros((rows, beam_size)),
        )

    def extend(
        self, state: DecoderState, prefixes: Prefixes, allowed: Bool[Array, "B V"], count: int | None = None
    ) -> tuple[Candidates, DecoderState]:
        """Proposes each beam's `count` likeliest tokens.

        The default is K + 1: all that search can use of one model's, as only one of them ends.
        """
        logits, state = self.next_logits(state, prefixes)
        best, tokens = top_k(logits, allowed, count or logits.shape[1] + 1)
        totals = state.totals[..., None] + (best - jax.nn.logsumexp(logits, axis=-1, keepdims=True))
        return Candidates(tokens, totals), state._replace(totals=totals)

    def select(
        self, state: DecoderState, beams: Int[Array, "B K"], choices: Int[Array, "B K"]
    ) -> DecoderState:
        """Hands each beam's ancestry on to its children."""
        totals = state.totals[jnp.arange(len(beams))[:, None], beams, choices]
        return state._replace(ancestors=gather_beams(state.ancestors, beams), totals=totals)

    def has_room(self, state: DecoderState) -> Bool[Array, " B"]:
        """Whether there is a free slot for each beam."""
        return state.free_slots().sum(axis=-1) >= state.ancestors.shape[1]

    def next_logits(
        self, state: DecoderState, prefixes: Prefixes
    ) -> tuple[Float[Array, "B K V"], DecoderState]:
        """Feeds each prefix's last token to the models."""
        _, beam_size, slots = state.ancestors.shape
        length = prefixes.length[:, None]
        last = jnp.take_along_axis(prefixes.tokens, length[..., None] - 1, axis=-1, mode="clip")[..., 0]
        _, own_slots = jax.lax.top_k(state.free_slots().astype(jnp.float32), beam_size)  # the first few
        ancestors = state.ancestors | (jnp.arange(slots) == own_slots[..., None])

        def step(network: Network, member: _Member) -> tuple[Array, _Member]:
            tokens, past = jnp.where(length == 0, member.first_input, last), Cache(member.cache, own_slots)
            logits, cache = network.module().step(tokens, length, ancestors, member.memory, past)
            return logits, member._replace(cache=cache)

        each, members = zip(*map(step, self.networks, state.members), strict=True)
        logits = jnp.log(sum(map(jax.nn.softmax, each))) if len(each) > 1 else each[0]
        return logits, state._replace(members=list(members), ancestors=ancestors)
