"""Beam search with fairseq's semantics, in one `lax.while_loop`. It knows no model, only a `Scorer`.

Every array of a search has a row for each sentence, and rows share nothing, not even the step that they have
reached. A row that is done can therefore be handed to the next sentence while the others go on.

Axes: B rows, K beams, C candidates of one beam, S source positions, T steps, V vocabulary.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from data_pipeline import tags


class Prefixes(NamedTuple):
    """The hypotheses that are still growing. At the start only beam 0 is live."""

    tokens: Int[Array, "B K T"]  # padded after `length`
    length: Int[Array, " B"]


class Candidates(NamedTuple):
    """Next tokens for each beam, with the total score of the prefix so extended."""

    tokens: Int[Array, "B K C"]
    scores: Float[Array, "B K C"]


class Scorer(Protocol):
    """Proposes and scores extensions. Scores are totals, as not every score is a sum over steps.

    A scorer is a pytree of what all sentences share. The rest is in its state, with a row for each.
    """

    def start(self, inputs: tuple[Int[Array, "B S"], ...], beam_size: int, steps: int) -> Any:
        """The state for empty prefixes. The first of `inputs` holds the framed sources."""

    def extend(self, state: Any, prefixes: Prefixes, allowed: Bool[Array, "B V"]) -> tuple[Candidates, Any]:
        """Proposes `allowed` tokens for each beam; any other must score minus infinity."""

    def select(self, state: Any, beams: Int[Array, "B K"], choices: Int[Array, "B K"]) -> Any:
        """From what `extend` returned, the state in which each of `beams` goes on with its choice."""

    def has_room(self, state: Any) -> Bool[Array, " B"]:
        """Whether each row's state can take another step."""


class Finished(NamedTuple):
    """Complete hypotheses, in the order that they ended. Unused places have length 0."""

    tokens: Int[Array, "B K T"]
    lengths: Int[Array, "B K"]  # with end-of-sentence
    scores: Float[Array, "B K"]  # the scorer's totals, before any length penalty


class SearchState(NamedTuple):
    """Where each row's search stands."""

    prefixes: Prefixes
    live: Bool[Array, "B K"]  # beams that hold a hypothesis; none once K have finished
    limits: Int[Array, " B"]  # the most tokens, at which end-of-sentence is forced
    room: Bool[Array, " B"]  # a row stops, though beams are live, once its arrays are full
    finished: Finished
    scorer: Any

    @property
    def running(self) -> Bool[Array, " B"]:
        """Which rows take the next step."""
        return self.live.any(axis=1) & self.room


def start(
    scorer: Scorer,
    inputs: tuple[Int[Array, "B S"], ...],
    limits: Int[Array, " B"],
    beam_size: int,
    steps: int,
) -> SearchState:
    """The state before the first step, with room for up to `steps`. A limit of 0 marks padding."""
    rows = len(limits)
    tokens = jnp.zeros((rows, beam_size, steps), jnp.int32)
    return SearchState(
        prefixes=Prefixes(tokens, jnp.zeros(rows, jnp.int32)),
        live=(limits[:, None] > 0) & (jnp.arange(beam_size) == 0),
        limits=limits,
        room=jnp.ones(rows, bool),
        finished=Finished(tokens, tokens[..., 0], jnp.full((rows, beam_size), -jnp.inf, jnp.float32)),
        scorer=scorer.start(inputs, beam_size, steps),
    )


def search(
    scorer: Scorer, state: SearchState, writable: Bool[Array, " V"], max_active_rows: Int[Array, ""]
) -> SearchState:
    """Steps until at most `max_active_rows` rows are running. Only `writable` tokens are output.

    The length penalty is no part of this: as in fairseq, it touches only the ranking of what has finished.
    """
    return jax.lax.while_loop(
        lambda s: s.running.sum() > max_active_rows, lambda s: _step(scorer, s, writable), state
    )


def _allowed(length: Int[Array, " B"], limits: Array, writable: Array) -> Bool[Array, "B V"]:
    """End-of-sentence may not come first, and is all that may come at the limit."""
    is_end, length = jnp.arange(len(writable)) == tags.EOS, length[:, None]
    return jnp.where(length + 1 >= limits[:, None], is_end, writable & ~(is_end & (length == 0)))


def _step(scorer: Scorer, state: SearchState, writable: Array) -> SearchState:
    prefixes, running = state.prefixes, state.running[:, None]
    candidates, extended = scorer.extend(
        state.scorer, prefixes, _allowed(prefixes.length, state.limits, writable)
    )
    rows, beam_size, per_beam = candidates.tokens.shape
    tokens = candidates.tokens.reshape(rows, -1)
    scores = jnp.where((state.live & running)[..., None], candidates.scores, -jnp.inf).reshape(rows, -1)

    def extend(picks: Array) -> Array:
        parents = gather_beams(prefixes.tokens, picks // per_beam)
        is_next = jnp.arange(parents.shape[-1]) == prefixes.length[:, None, None]
        return jnp.where(is_next, gather_beams(tokens, picks)[..., None], parents)

    # A hypothesis ends only if it is among the K best of all candidates...
    best_scores, best = jax.lax.top_k(scores, beam_size)
    ends = (gather_beams(tokens, best) == tags.EOS) & (best_scores > -jnp.inf)
    length = prefixes.length[:, None] + running
    finished = _keep_first(state.finished, Finished(extend(best), jnp.where(ends, length, 0), best_scores))

    # ...and the K best of those that do not end go on.
    next_scores, chosen = jax.lax.top_k(jnp.where(tokens == tags.EOS, -jnp.inf, scores), beam_size)
    live = (next_scores > -jnp.inf) & (finished.lengths[:, -1:] == 0)
    selected = scorer.select(extended, chosen // per_beam, chosen % per_beam)
    return state._replace(
        prefixes=Prefixes(extend(chosen), length[:, 0]),
        live=jnp.where(running, live, state.live),
        room=state.room & scorer.has_room(selected) & (length[:, 0] < prefixes.tokens.shape[-1]),
        finished=finished,
        scorer=selected,
    )


def _keep_first(old: Finished, new: Finished) -> Finished:
    """Fills the unused places of `old` from `new`, in order."""
    both = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis=1), old, new)
    _, order = jax.lax.top_k((both.lengths > 0).astype(jnp.float32), old.lengths.shape[1])  # ties keep order
    return jax.tree.map(lambda array: gather_beams(array, order), both)


def gather_beams(array: Array, indices: Int[Array, "B K"]) -> Array:
    """Picks `indices` along axis 1, for each row."""
    return jnp.take_along_axis(
        array, indices.reshape(indices.shape + (1,) * (array.ndim - 2)), 1, mode="clip"
    )
