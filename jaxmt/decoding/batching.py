"""Running a search over many sentences: in a few compiled shapes, on all devices, with every row busy.

A step costs in proportion to the cache, so each sentence is searched at the narrowest of the backend's widths
that should hold it. The few that outgrow theirs start again at the next. A sentence's widths depend on it
alone, and so its translation does not depend on its neighbours.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from data_pipeline.ragged import Ragged
from jaxmt.backend import workers
from jaxmt.backend.programs import Definition, load_program
from jaxmt.backend.selection import Backend, Policy
from jaxmt.decoding import beam_search
from jaxmt.decoding.beam_search import Scorer, SearchState

_STEPS_PER_WIDTH = 1.5
_EXPECTED_PER_WIDTH = 1.25  # which leaves room in the cache for beams to differ
_MIN_SENTENCES_PER_ROW = 3  # below which a batch shrinks, if the policy allows it


class Found(NamedTuple):
    """One result of a search."""

    ids: list[int]  # without end-of-sentence
    total: float  # the scorer's, before any length penalty


def round_up_widths(lengths: np.ndarray, min_width: int, factor: int) -> np.ndarray:
    """Returns the least of `min_width * factor**n` that holds each length. `factor` is a power of two."""
    exponents = np.ceil(np.log2(np.maximum(lengths / min_width, 1)) / np.log2(factor))
    return min_width * factor ** exponents.astype(int)


@dataclasses.dataclass(frozen=True)
class Job:
    """Sentences to search.

    Attributes:
        scorer: The model or models.
        beam_size: Hypotheses kept at each step.
        writable: Which tokens may be output.
        inputs: What the scorer reads of each sentence. The first, the framed source, is the longest.
        limits: The most tokens for each output.
        expected: A generous guess at each output's length. It affects speed only.
        cost: How many of a batch's hypotheses one sentence counts as.
        model_count: How many models keep a cache for each sentence.
    """

    scorer: Scorer
    beam_size: int
    writable: Any
    inputs: Sequence[Ragged]
    limits: np.ndarray
    expected: np.ndarray
    cost: int
    model_count: int = 1

    def count_rows(self, policy: Policy, width: int, sentence_count: int) -> int:
        """Returns the size of the batch in which `sentence_count` sentences are searched at `width`."""
        full_size = min(policy.search_hypotheses / self.cost, policy.max_search_rows / self.model_count)
        rows = max(1, int(full_size * min(1, policy.full_batch_width / width)))
        if not policy.shrinks_search_batches:
            return rows
        # Empty rows cost as much as full ones, and the last sentences leave many.
        sizes = rows, rows // 4
        return next((size for size in sizes if 0 < _MIN_SENTENCES_PER_ROW * size <= sentence_count), 1)


def search_all(job: Job, backend: Backend) -> list[list[Found]]:
    """Returns each sentence's finished hypotheses."""
    policy = backend.policy
    lengths = np.maximum(job.inputs[0].lengths, np.minimum(job.expected, job.limits) / _EXPECTED_PER_WIDTH)
    widths = round_up_widths(lengths, policy.min_search_width, policy.width_factor)
    work = _Work(collections.defaultdict(collections.deque), {})
    for i in np.argsort(-job.expected, kind="stable").tolist():  # long first, so that the last end together
        work.waiting[int(widths[i])].append(i)
    sentence_counts = {width: len(queue) for width, queue in work.waiting.items()}
    devices = backend.get_local_devices()[: len(widths)]

    def create_batch(device: Any, width: int) -> ContinuousBatch:
        rows = job.count_rows(policy, width, sentence_counts.get(width, 0))
        return ContinuousBatch(job, policy, device, rows, width)

    def drain(device: Any, _index: int) -> None:
        width = policy.min_search_width
        while width <= max(list(work.waiting), default=0) and not work.stopped:
            if work.waiting.get(width):
                create_batch(device, width).drain(work)
            width *= policy.width_factor

    try:
        if len(sentence_counts) > 1:  # the widths' programs compile in parallel
            with concurrent.futures.ThreadPoolExecutor() as pool:
                batches = (create_batch(devices[i % len(devices)], w) for i, w in enumerate(sentence_counts))
                list(pool.map(ContinuousBatch.compile, batches))
        workers.map_over_devices(devices, drain, range(len(devices)))
    finally:
        work.stopped = True
    return [work.found[i] for i in range(len(widths))]


@dataclasses.dataclass
class _Work:
    """What the devices' threads share."""

    waiting: dict[int, collections.deque[int]]  # sentence indices, by width
    found: dict[int, list[Found]]
    stopped: bool = False  # by an interruption or an error


class ContinuousBatch:
    """One batch of rows. As rows finish, it starts the next sentences in them, a few at a time."""

    def __init__(self, job: Job, policy: Policy, device: Any, rows: int, width: int) -> None:
        self._job = job
        self._width = width
        self._creates_state_on_device = not policy.uses_cpu_workers  # it can take gigabytes
        self._next_width = width * policy.width_factor
        self._refill_size = -(-rows // policy.refill_parts)
        self._sentence_indices = np.full(rows, -1)
        self._shared, structure = jax.tree.flatten(
            workers.transfer_to_device((job.scorer, job.writable), device)
        )
        description = (
            f"search {structure} {job.beam_size} {rows} {width} {self._refill_size} {len(job.inputs)}"
        )
        description += str([(array.shape, array.dtype.char) for array in self._shared])
        self._program = load_program(
            description, lambda: define_search(job, rows, self._refill_size, width), device
        )

    def compile(self) -> None:
        """Compiles the program, if this process has not done so yet."""
        self._program.compile()

    def drain(self, work: _Work) -> None:
        """Searches the sentences that wait for this width. Those that outgrow it then wait for the next."""
        indices = self._sentence_indices
        queue = work.waiting[self._width]
        state = self._program.create_state(self._creates_state_on_device)
        while not work.stopped and ((members := _pop(queue, self._refill_size)) or (indices >= 0).any()):
            max_active_rows = np.int32(len(indices) - self._refill_size if queue else 0)
            state, report = self._program(state, self._shared, *self._assign_rows(members), max_active_rows)
            running, outgrown, *finished = jax.device_get(report)
            stopped = (indices >= 0) & ~running
            for sentence in indices[stopped & outgrown].tolist():
                work.waiting[self._next_width].appendleft(sentence)
            done = stopped & ~outgrown
            found = _read_hypotheses(*(array[done] for array in finished))
            work.found.update(zip(indices[done].tolist(), found, strict=True))
            indices[stopped] = -1

    def _assign_rows(self, members: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Gives `members` free rows. Returns the indices of the rows to refill, their inputs and limits."""
        rows = np.flatnonzero(self._sentence_indices < 0)[: self._refill_size].astype(np.int32)
        self._sentence_indices[rows[: len(members)]] = members
        inputs = np.zeros((len(self._job.inputs), self._refill_size, self._width), np.int32)
        limits = np.zeros(self._refill_size, np.int32)
        inputs[:, : len(members)] = [ids.take(members).padded(self._width) for ids in self._job.inputs]
        limits[: len(members)] = self._job.limits[members]
        return rows, inputs, limits


def define_search(job: Job, rows: int, refill_size: int, width: int) -> Definition:
    """Returns a program that refills some rows, then searches until at most `max_active_rows` are running."""
    leaves, structure = jax.tree.flatten((job.scorer, job.writable))
    beam_size = job.beam_size

    @jax.jit
    def start(shared: list[Array], inputs: Int[Array, "inputs refill S"], limits: Array) -> SearchState:
        scorer, _ = jax.tree.unflatten(structure, shared)
        return beam_search.start(scorer, tuple(inputs), limits, beam_size, int(_STEPS_PER_WIDTH * width))

    @jax.jit
    def advance_search(
        state: list[Array],
        shared: list[Array],
        indices: Array,
        inputs: Array,
        limits: Array,
        max_active_rows: Array,
    ) -> Any:
        new, state_structure = jax.tree.flatten(start(shared, inputs, limits))
        state = [old.at[indices].set(part, unique_indices=True) for old, part in zip(state, new, strict=True)]
        scorer, writable = jax.tree.unflatten(structure, shared)
        end = beam_search.search(
            scorer, jax.tree.unflatten(state_structure, state), writable, max_active_rows
        )
        return jax.tree.leaves(end), (end.running, end.live.any(axis=1), *end.finished)

    shared = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in leaves]
    inputs = jax.ShapeDtypeStruct((len(job.inputs), refill_size, width), np.int32)
    per_row = jax.ShapeDtypeStruct((refill_size,), np.int32)
    refill_state = jax.tree.leaves(start.eval_shape(shared, inputs, per_row))
    state = [jax.ShapeDtypeStruct((rows, *leaf.shape[1:]), leaf.dtype) for leaf in refill_state]
    return advance_search, (state, shared, per_row, inputs, per_row, jax.ShapeDtypeStruct((), np.int32))


def _pop(queue: collections.deque[int], count: int) -> list[int]:
    taken: list[int] = []
    with contextlib.suppress(IndexError):  # another thread may take the last
        while len(taken) < count:
            taken.append(queue.popleft())
    return taken


def _read_hypotheses(tokens: np.ndarray, lengths: np.ndarray, totals: np.ndarray) -> list[list[Found]]:
    rows = zip(tokens[..., : lengths.max(initial=0)].tolist(), lengths.tolist(), totals.tolist(), strict=True)
    return [
        [Found(ids[: length - 1], total) for ids, length, total in zip(*row, strict=True) if length]
        for row in rows
    ]
