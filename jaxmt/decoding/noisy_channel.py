"""Noisy-channel decoding (Yee et al. 2019), as Roque et al. (2024) use it.

Axes: B rows, K beams, C candidates of one beam, S source positions, T steps, V vocabulary.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from data_pipeline import tags
from jaxmt.decoding.beam_search import Candidates, Prefixes
from jaxmt.decoding.channel import channel_log_probs
from jaxmt.decoding.players import Player
from jaxmt.decoding.scorers import DecoderState, Direct

# A candidate costs the channel model a whole sentence, where it costs other models a token.
CHANNEL_COST = 32


class Scores(NamedTuple):
    """What is known of a translation y of a source x, as numbers or arrays. Lengths count end-of-sentence."""

    direct: Any  # log P(y | x)
    channel: Any  # log P(x | y), without the end-of-sentence of x
    lm: Any  # log P(y)
    target_length: Any
    source_length: Any
    consensus: Any = 0  # its chrF against all that were found for x


def noisy_channel_score(scores: Scores, channel_weight: Any, lm_weight: Any) -> Any:
    """Equation 1 of Roque et al. (2024)."""
    direct, channel, lm, t, s, _ = scores
    return direct / t + (channel_weight * channel + lm_weight * lm) / s


class _State(NamedTuple):
    direct: DecoderState
    lm: DecoderState | None
    sources: Int[Array, "B S"]  # without tags or end-of-sentence
    channel: Array  # log P(source | prefix) as [B, K], or [B, K, C] between `extend` and `select`


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NoisyChannel:
    """Scores every prefix by `noisy_channel_score`. A model that is None counts as zero.

    Attributes:
        direct: Proposes each beam's `k2` likeliest tokens.
        channel: Scores the source given each of those.
        lm: Scores them without the source.
        weights: Of the channel model and the language model.
        margin: A candidate is hopeless if raising its prefix's channel score by this would not keep it.
        k2: Candidates for each beam.
    """

    direct: Direct
    channel: Player | None
    lm: Player | None
    weights: Any
    margin: Any
    k2: int = dataclasses.field(metadata={"static": True})

    def start(self, inputs: tuple[Int[Array, "B S"], ...], beam_size: int, steps: int) -> _State:
        """The state for empty prefixes. The second input holds the sources unframed."""
        rows, lm = len(inputs[0]), None
        if self.lm:
            prompts = jnp.tile(jnp.append(self.lm.prefix, tags.EOS), (rows, 1))
            lm = Direct(self.lm.networks).start((prompts,), beam_size, steps)
        # Zero is above any real score, and so rules nothing out. Only the first beam is live.
        channel = jnp.zeros((rows, beam_size)).at[:, 1:].set(-jnp.inf)
        return _State(self.direct.start(inputs, beam_size, steps), lm, inputs[1], channel)

    def extend(
        self, state: _State, prefixes: Prefixes, allowed: Bool[Array, "B V"]
    ) -> tuple[Candidates, _State]:
        """Proposes tokens by the direct model, and scores them by all three."""
        (tokens, totals), direct = self.direct.extend(state.direct, prefixes, allowed, self.k2)
        lm = None
        if self.lm and state.lm:
            logits, stepped = Direct(self.lm.networks).next_logits(state.lm, prefixes)
            lm = stepped.continued(logits, tokens)
        source_length = (state.sources != tags.PAD).sum(axis=1)[:, None, None] + 1

        def fused(channel: Array) -> Array:
            scores = Scores(
                totals, channel, lm.totals if lm else 0, prefixes.length[:, None, None] + 1, source_length
            )
            return noisy_channel_score(scores, *self.weights)

        channel = jnp.zeros_like(totals)
        if self.channel:
            channel = self._channel_scores(self.channel, state, prefixes, tokens, fused)
        return Candidates(tokens, fused(channel)), _State(direct, lm, state.sources, channel)

    def select(self, state: _State, beams: Int[Array, "B K"], choices: Int[Array, "B K"]) -> _State:
        """Goes on in both caches."""
        lm = state.lm and self.direct.select(state.lm, beams, choices)
        channel = state.channel[jnp.arange(len(beams))[:, None], beams, choices]
        return _State(self.direct.select(state.direct, beams, choices), lm, state.sources, channel)

    def has_room(self, state: _State) -> Bool[Array, " B"]:
        """Whether the caches have. They fill alike."""
        return self.direct.has_room(state.direct)

    def _channel_scores(
        self,
        channel: Player,
        state: _State,
        prefixes: Prefixes,
        tokens: Int[Array, "B K C"],
        fused: Callable[[Array], Array],
    ) -> Float[Array, "B K C"]:
        """Scores K candidates at a time, the most hopeful first. The hopeless ones get minus infinity."""
        rows, beam_size, per_beam = tokens.shape
        row, ends, before = jnp.arange(rows)[:, None], tokens == tags.EOS, state.channel[..., None]
        is_next = jnp.arange(prefixes.tokens.shape[-1]) == prefixes.length[:, None, None]

        def going_on(scores: Array) -> Float[Array, "B KC"]:
            return jnp.where(ends, -jnp.inf, fused(scores)).reshape(rows, -1)

        hopes, order = jax.lax.top_k(going_on(jnp.minimum(before + self.margin, 0)), beam_size * per_beam)
        hopes, order = (array.reshape(rows, per_beam, beam_size) for array in (hopes, order))

        def undecided(turn: Array, scores: Array) -> Bool[Array, " B"]:
            return (turn < per_beam) & (
                hopes[:, turn, 0] > jax.lax.top_k(going_on(scores), beam_size)[0][:, -1]
            )

        def score_next(turn: Array, scores: Array) -> tuple[Array, Array]:
            places = row, order[:, turn] // per_beam, order[:, turn] % per_beam
            texts = jnp.where(is_next, tokens[places][..., None], prefixes.tokens[places[:2]])
            found = channel_log_probs(channel, state.sources, texts, prefixes.length + 1)
            wanted = undecided(turn, scores)[:, None] & (hopes[:, turn] > -jnp.inf)
            return turn + 1, scores.at[places].set(jnp.where(wanted, found, scores[places]))

        # The channel model reads end-of-sentence after any prefix, so ending changes nothing.
        known = jnp.int32(0), jnp.where(ends, before, -jnp.inf)
        return jax.lax.while_loop(lambda c: undecided(*c).any(), lambda c: score_next(*c), known)[1]
