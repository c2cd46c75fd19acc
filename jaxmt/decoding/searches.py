"""From source pieces to scored hypotheses, by each kind of search."""

import dataclasses
import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from data_pipeline import tags
from data_pipeline.ragged import Ragged
from jaxmt.backend.selection import Backend
from jaxmt.decoding import forced
from jaxmt.decoding.batching import Found, Job, search_all
from jaxmt.decoding.beam_search import Scorer
from jaxmt.decoding.guard import Guarded
from jaxmt.decoding.noisy_channel import CHANNEL_COST, NoisyChannel, Scores, noisy_channel_score
from jaxmt.decoding.players import Player
from jaxmt.decoding.sampling import Sampler
from jaxmt.decoding.scorers import Direct
from jaxmt.decoding.settings import Settings

_MOST_DRAWS_A_ROW = 8  # more would share the encoder's work further, but wait longer for the last to end


class Request(NamedTuple):
    """Sentences to translate. Lengths are in pieces."""

    sources: Ragged
    controls: np.ndarray | None  # the length to ask the model for
    expected: np.ndarray  # a guess at the output's length, which affects speed only
    limits: np.ndarray  # the most tokens, with end-of-sentence

    def take(self, indices: np.ndarray) -> "Request":
        """The sentences at `indices`."""
        controls = None if self.controls is None else self.controls[indices]
        return Request(self.sources.take(indices), controls, self.expected[indices], self.limits[indices])


class Hypothesis(NamedTuple):
    """A translation, and its scores. Those of models that took no part are 0."""

    ids: list[int]  # without end-of-sentence
    scores: Scores


def final_score(scores: Scores, settings: Settings) -> Any:
    """What finished hypotheses are ranked by. A higher length penalty favours longer ones."""
    total = scores.direct
    if settings.noisy:
        total = noisy_channel_score(scores, settings.channel_weight, settings.lm_weight)
    total = total / scores.target_length**settings.length_penalty
    return scores.consensus + settings.model_weight * total if settings.search == "mbr" else total


@dataclasses.dataclass(frozen=True)
class Searcher:
    """Searches one direction.

    Attributes:
        players: The models that `settings` takes, by role.
        settings: How to search.
        writable: Which ids may be output.
        backend: Where the models are.
        guarded: Whether the hypotheses come from a beam search that cannot loop, whatever `settings` say.
    """

    players: Mapping[str, Player]
    settings: Settings
    writable: Any
    backend: Backend
    guarded: bool = False

    def __call__(self, request: Request) -> list[list[Hypothesis]]:
        """Each sentence's finished hypotheses, in no order."""
        search = {"noisy-channel": self._noisy_channel, "sample": self._sample, "mbr": self._pool}
        found = (self._beam if self.guarded else search.get(self.settings.search, self._beam))(request)
        counts = list(map(len, found))
        asked = request.take(np.repeat(np.arange(len(found)), counts))
        ids = [one.ids for some in found for one in some]
        scores = self._scores(asked, Ragged.from_lists(ids), np.array([f.total for fs in found for f in fs]))
        hypotheses = iter(map(Hypothesis, ids, map(Scores, *(field.tolist() for field in scores))))
        return [[next(hypotheses) for _ in range(count)] for count in counts]

    def _scores(self, asked: Request, targets: Ragged, totals: np.ndarray) -> Scores:
        """Scores whole hypotheses by each model, which is all that reranking takes."""
        direct, channel, lm = (self.players.get(role) for role in ("direct", "channel", "lm"))
        zeros = np.zeros(len(targets))
        if direct and self.settings.search == "noisy-channel":  # its totals are already fused
            totals = forced.log_probs(direct.networks, self._framed(asked), tags.frame(targets), self.backend)
        return Scores(
            direct=totals,
            channel=forced.log_probs(channel.networks, channel.frame(targets), asked.sources, self.backend)
            if channel
            else zeros,
            lm=lm.lm_log_probs(targets, self.backend) if lm else zeros,
            target_length=targets.lengths + 1,
            source_length=asked.sources.lengths + 1,
            consensus=zeros,
        )

    def _framed(self, request: Request) -> Ragged:
        return self.players["direct"].frame(request.sources, request.controls)

    def _run(
        self, scorer: Scorer, beam_size: int, request: Request, *more: Ragged, cost: int = 1
    ) -> list[list[Found]]:
        inputs, expected = [self._framed(request), *more], 1.2 * request.expected + 4
        model_count = len(self.players["direct"].networks)
        job = Job(
            scorer, beam_size, self.writable, inputs, request.limits, expected, cost * beam_size, model_count
        )
        return search_all(job, self.backend)

    def _beam(self, request: Request) -> list[list[Found]]:
        scorer: Scorer = Direct(self.players["direct"].networks)
        if self.guarded or self.backend.policy.shares_guarded_search:
            scorer = Guarded(Direct(self.players["direct"].networks), np.bool_(self.guarded))
        return self._run(scorer, self.settings.beam_size, request)

    def _noisy_channel(self, request: Request) -> list[list[Found]]:
        settings, channel = self.settings, self.players.get("channel")
        weights = np.array([settings.channel_weight, settings.lm_weight], np.float32)
        direct, margin = Direct(self.players["direct"].networks), np.float32(settings.channel_margin)
        scorer = NoisyChannel(direct, channel, self.players.get("lm"), weights, margin, settings.k2)
        return self._run(
            scorer, settings.beam_size, request, request.sources, cost=CHANNEL_COST if channel else 1
        )

    def _pool(self, request: Request) -> list[list[Found]]:
        drawn = self._draw(request, math.ceil(self.settings.samples / self.settings.lengths))
        return list(map(operator.add, self._beam(request), drawn))

    def _sample(self, request: Request) -> list[list[Found]]:
        return self._draw(request, self.settings.n_best)

    def _draw(self, request: Request, draws: int) -> list[list[Found]]:
        settings, count = self.settings, len(request.sources)
        abreast = next(size for size in range(_MOST_DRAWS_A_ROW, 0, -1) if draws % size == 0)
        rows = draws // abreast
        seeds = np.stack([request.sources.hashes(settings.seed + (n << 32)) for n in range(draws)], axis=1)
        each = Ragged(seeds.ravel().view(np.int32), np.full(count * rows, abreast))
        scorer = Sampler(
            Direct(self.players["direct"].networks), np.float32(settings.temperature), settings.top_k
        )
        found = self._run(scorer, abreast, request.take(np.repeat(np.arange(count), rows)), each)
        return [[one for row in found[i : i + rows] for one in row] for i in range(0, len(found), rows)]
