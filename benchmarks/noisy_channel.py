"""The noisy channel beside fairseq's own generator, with the same three models, beam and k2."""

import functools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jaxmt
from benchmarks.bench import Bench
from benchmarks.fairseq_bridge import export_model
from benchmarks.race import compare, fastest
from jaxmt.backend.devices import count_cpu_cores
from jaxmt.bundle import Bundle
from jaxmt.decoding.settings import Settings
from jaxmt.evaluation.metrics import chrf

_UNIT = "Milliseconds a sentence"
_RACED_LINES, _SCORED_LINES = 8, 60  # fairseq takes seconds for each
_FUSED = {"channel_weight": 0.3, "lm_weight": 0.1, "length_penalty": 0.0, "repair": False}
_SEARCH = {"search": "noisy-channel", "beam_size": 5, "k2": 10, **_FUSED}


class _Race:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.valid = bench, bench.corpus.split("valid")
        bundle, direction = Bundle.load(bench.all_roles), bench.corpus.direction
        self.translator = jaxmt.Translator(bundle.with_routes({direction: bundle.routes[direction]}))
        self.raced = self.valid.spread(_RACED_LINES).sources
        self.their_output: list[str] = []

    def theirs(self, workers: int) -> tuple[float, str]:
        bundle, direction = self.translator.bundle, self.bench.corpus.direction
        start = bundle.vocabulary.language_tags(direction)[1]
        result = self.bench.fairseq.peer(
            **{
                role: export_model(bundle.model(direction, role), self.bench.folder / f"{role}.npz", start)
                for role in ("direct", "channel", "lm")
            },
            sources=bundle.vocabulary.encode_sources(self.raced, direction.source).to_lists(),
            search={
                **{name: _SEARCH[name] for name in ("beam_size", "k2", "lm_weight")},
                "ch_weight": _SEARCH["channel_weight"],
                "len_penalty": _SEARCH["length_penalty"],
                "max_len_a": 2 * bundle.routes[direction].lengths.ratio,
                "max_len_b": 7,
            },
            workers=workers,
            threads=count_cpu_cores() // workers,
        )
        self.their_output = self.bench.as_text(result["best"])
        return 1000 * result["seconds"] / len(self.raced), ""

    def ours(self, lines: Sequence[str], settings: dict[str, Any]) -> tuple[float, str]:
        began = time.perf_counter()
        self.translator.translate_detailed(lines, **settings)
        return 1000 * (time.perf_counter() - began) / len(lines), ""

    def score(self, settings: dict[str, Any]) -> str:
        text = self.valid.spread(_SCORED_LINES)
        return f"{chrf(self.translator.translate(text.sources, **settings), text.targets):.2f}"


def run(bench: Bench) -> Iterator[str]:
    """Times both on a few lines. Quality takes more lines, and so is measured on jaxmt's search alone."""
    race, rerank = _Race(bench), {"search": "rerank", "beam_size": 10, **_FUSED}
    ours = {
        "jaxmt, in the search": functools.partial(race.ours, race.raced, _SEARCH),
        "jaxmt, reranking": functools.partial(race.ours, race.raced, rerank),
    }
    for contender in ours.values():
        contender()  # compiles
    peers = {f"fairseq, processes: {n}": functools.partial(race.theirs, n) for n in {count_cpu_cores(), 1}}
    yield from compare("Noisy channel", fastest(peers, _UNIT) | ours, bench.rounds, _UNIT)
    for precision, margin in ("auto", Settings.channel_margin), ("float32", math.inf):
        translator = jaxmt.Translator(race.translator.bundle, precision)
        found = translator.translate(race.raced, **_SEARCH, channel_margin=margin)
        same = sum(map(str.__eq__, found, race.their_output))
        yield from (
            "",
            f"With precision {precision} and margin {margin}, {same} of {len(found)} are fairseq's.",
        )
    ways = {"plain": {"repair": False}, "in the search": _SEARCH, "reranked": rerank}
    scores = ", ".join(f"{name} {race.score(settings)}" for name, settings in ways.items())
    yield f"chrF on {_SCORED_LINES} lines: {scores}."
