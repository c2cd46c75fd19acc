"""A scorer that cannot loop, for a second try at a sentence that did.

Axes: B rows, K beams, C candidates of one beam, T steps, V vocabulary.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxmt.decoding.beam_search import Candidates, Prefixes
from jaxmt.decoding.scorers import DecoderState, Direct

_LONGEST_ECHO = 6  # pieces that may come again, which is room for a doubled word
_SPARE_CANDIDATES = 4  # for each beam, in place of those that are banned


def echoes(prefixes: Prefixes, tokens: Int[Array, "B K C"]) -> Bool[Array, "B K C"]:
    """Whether each next token would begin a third copy of something, or repeat too long a stretch."""
    past, length = prefixes.tokens, prefixes.length[:, None, None]
    places = jnp.arange(past.shape[-1])
    alike, run = jnp.ones(past.shape, bool), jnp.zeros(past.shape, int)
    for back in range(1, _LONGEST_ECHO + 1):  # how many tokens before each place equal the last ones
        last = jnp.take_along_axis(past, length - back, axis=-1, mode="clip")
        alike &= (jnp.roll(past, back, axis=-1) == last) & (places >= back)
        run += alike
    banning = (places < length) & (run >= jnp.minimum(length - places, _LONGEST_ECHO))
    return ((tokens[..., None] == past[:, :, None]) & banning[:, :, None]).any(axis=-1)


class Guarded(NamedTuple):
    """The direct model's scores, without the tokens that `echoes` bans.

    Attributes:
        direct: The model or models.
        enabled: Whether anything is banned. It is traced, so one program can serve with and without.
    """

    direct: Direct
    enabled: Any = True

    def start(self, inputs: tuple[Int[Array, "B S"], ...], beam_size: int, steps: int) -> DecoderState:
        """The state for empty prefixes."""
        return self.direct.start(inputs, beam_size, steps)

    def extend(
        self, state: DecoderState, prefixes: Prefixes, allowed: Bool[Array, "B V"]
    ) -> tuple[Candidates, DecoderState]:
        """Proposes each beam's likeliest tokens."""
        count = prefixes.tokens.shape[1] + 1 + _SPARE_CANDIDATES
        (tokens, scores), state = self.direct.extend(state, prefixes, allowed, count)
        return Candidates(tokens, jnp.where(self.enabled & echoes(prefixes, tokens), -jnp.inf, scores)), state

    def select(
        self, state: DecoderState, beams: Int[Array, "B K"], choices: Int[Array, "B K"]
    ) -> DecoderState:
        """Goes on as the direct model does."""
        return self.direct.select(state, beams, choices)

    def has_room(self, state: DecoderState) -> Bool[Array, " B"]:
        """Whether the cache has."""
        return self.direct.has_room(state)
