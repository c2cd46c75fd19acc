"""One deterministic, checkpointable sequence of packed batches over a weighted mix of corpora.

Grain shuffles, repeats and mixes the pairs' indices. A window of a few thousand is then sampled, tagged and
packed at once. Nothing here knows the number of devices, so neither the order nor a saved position does.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import grain
import loky
import numpy as np

from data_pipeline.examples import Examples
from data_pipeline.mixing import Phase
from data_pipeline.packing import Batch, Shape, choose_shapes, pack, pair_lengths
from data_pipeline.ragged import Ragged
from data_pipeline.subword_sampling import SubwordSampler

_WINDOW_PAIRS = 4096
_MIN_WINDOW_BATCHES = 24  # a window's last batch is part empty, which must stay a small share
_PREFETCH_BATCHES = 64
_WORKER_IDLE_SECONDS = 120


class Mixture:
    """Corpora drawn for ever, in proportions that change by phase.

    Attributes:
        phases: The proportions, in order.
        epoch_pairs: The pairs in all corpora together, which is what an epoch means.
        shapes: The one or two shapes that batches take, in all phases.
        batch_pairs: About how many pairs a batch holds.
    """

    def __init__(
        self,
        corpora: Sequence[Examples],
        phases: Sequence[Phase],
        batch_tokens: int,
        seed: int,
        sampler: SubwordSampler | None = None,
    ) -> None:
        self._corpora, self.phases, self._seed, self._sampler = corpora, phases, seed, sampler
        self._offsets = np.cumsum([0, *map(len, corpora)]).tolist()
        self.epoch_pairs = self._offsets[-1]
        self._longest = np.max([(c.sources.lengths.max(), c.targets.lengths.max()) for c in corpora], axis=0)

        durations = np.diff([0, *(phase.until for phase in phases)])
        overall = self._indices(durations @ np.array([phase.weights for phase in phases]))
        sample = np.array([overall[i] for i in range(min(_WINDOW_PAIRS, 4 * self.epoch_pairs))])
        lengths = pair_lengths(*self._read(sample, np.random.default_rng(seed)))
        framing = np.array([max(corpus.source_tags for corpus in corpora), 1])
        # A batch larger than the corpus would only hold repeats.
        batch_tokens = min(batch_tokens, math.ceil(lengths[:, 1].mean() * self.epoch_pairs))
        self.shapes = choose_shapes(lengths, self._longest + framing, batch_tokens)
        self.batch_pairs = self.shapes[0].rows * self.shapes[0].target_width / lengths[:, 1].mean()

    def phase_at(self, spent: float) -> int:
        """The index of the phase in force when a share `spent` of the budget is gone."""
        return sum(phase.until <= spent for phase in self.phases[:-1])

    def batches(self, phase: int = 0, worker_count: int = 0) -> grain.DatasetIterator:
        """Returns an endless iterator of `Batch`, with `get_state` and `set_state`. Close it after use.

        Args:
            phase: The index of the phase whose proportions apply.
            worker_count: Processes that shuffle and pack, as one core cannot keep up with an accelerator.
                The batches and the iterator's state do not depend on it.
        """
        even_window = self.epoch_pairs / math.ceil(self.epoch_pairs / _WINDOW_PAIRS)
        window = math.ceil(max(even_window, _MIN_WINDOW_BATCHES * self.batch_pairs))
        indices = self._indices(self.phases[phase].weights)
        call = functools.partial(_call_in_worker, worker_count) if worker_count else operator.call
        pack_window = functools.partial(self._pack_window, indices.batch(window, batch_fn=np.array), call)
        windows = grain.MapDataset.range(sys.maxsize // window).random_map(pack_window, seed=self._seed)
        # Each of Grain's threads waits for one worker. Otherwise they would contend for the GIL.
        in_order = windows.to_iter_dataset(grain.ReadOptions(worker_count, prefetch_buffer_size=worker_count))
        batches = grain.experimental.FlatMapIterDataset(in_order, _Flatten())
        return iter(
            grain.experimental.ThreadPrefetchIterDataset(batches, prefetch_buffer_size=_PREFETCH_BATCHES)
        )

    def _indices(self, weights: Sequence[float]) -> grain.MapDataset:
        ranges = [
            grain.MapDataset.range(start, start + len(corpus)).shuffle(seed=(self._seed + start) % 2**32)
            for start, corpus, weight in zip(self._offsets, self._corpora, weights, strict=False)
            if weight
        ]
        return grain.MapDataset.mix([r.repeat() for r in ranges], [float(w) for w in weights if w])

    def _pack_window(
        self, windows: grain.MapDataset, call: Callable[..., Any], index: int, rng: np.random.Generator
    ) -> list[Batch]:
        """Reads the pairs in this process, so that no worker needs a copy of the corpora."""
        sources, targets = self._read(call(operator.getitem, windows, index), rng)
        return call(_pack_shuffled, sources, targets, self.shapes, rng)

    def _read(self, indices: np.ndarray, rng: np.random.Generator) -> tuple[Ragged, Ragged]:
        """The pairs at `indices` as a model reads them, grouped by corpus."""
        parts = []
        for corpus, start in zip(self._corpora, self._offsets, strict=False):
            own = indices[(start <= indices) & (indices < start + len(corpus))] - start
            parts.append(corpus.read(own, rng, self._sampler, self._longest))
        sources, targets = zip(*parts, strict=True)
        return Ragged.stack(sources), Ragged.stack(targets)


def _pack_shuffled(
    sources: Ragged, targets: Ragged, shapes: Sequence[Shape], rng: np.random.Generator
) -> list[Batch]:
    batches = pack(sources, targets, shapes, rng)
    return [batches[i][0] for i in rng.permutation(len(batches))]


def _call_in_worker(worker_count: int, function: Callable[..., Any], *arguments: Any) -> Any:
    pool = loky.get_reusable_executor(worker_count, timeout=_WORKER_IDLE_SECONDS)
    return pool.submit(function, *arguments).result()


class Feed:
    """A mixture's batches over a whole run, phase after phase, from a saved `position` if there is one."""

    def __init__(
        self, mixture: Mixture, position: dict[str, Any] | None = None, worker_count: int = 0
    ) -> None:
        """Starts reading ahead. `worker_count` is that of `Mixture.batches`."""
        self._mixture = mixture
        self._worker_count = worker_count
        self._phase = position["phase"] if position else 0
        self._batches = mixture.batches(self._phase, worker_count)
        if position:
            self._batches.set_state(position["batches"])
        self._batches.start_prefetch()

    def take(self, spent: float) -> Batch:
        """The next batch of the phase in force when a share `spent` of the budget is gone."""
        if (phase := self._mixture.phase_at(spent)) != self._phase:
            self.close()
            self._phase, self._batches = phase, self._mixture.batches(phase, self._worker_count)
        return next(self._batches)

    def position(self) -> dict[str, Any]:
        """Where the next batch comes from, as JSON."""
        return {"phase": self._phase, "batches": self._batches.get_state()}

    def close(self) -> None:
        """Stops the thread that reads ahead."""
        self._batches.close()


class _Flatten(grain.experimental.FlatMapTransform):
    max_fan_out = 2**31

    def flat_map(self, batches: list[Batch]) -> list[Batch]:
        return batches
