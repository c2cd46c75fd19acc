"""Collective operations on Python objects, among the processes that `jaxmt.cluster.join` connected.

Every process runs the same program and must take the same branches. Any value that could differ among them,
such as a clock reading or a signal, therefore goes through `broadcast_object` or `all_gather_object`. In a
single process both return at once.
"""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from data_pipeline.errors import UserError


def get_process_count() -> int:
    """Returns the number of processes, without initialising JAX's devices."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_primary_process() -> bool:
    """Returns whether this is process 0, whose messages and files are kept."""
    return get_process_count() == 1 or jax.process_index() == 0


def broadcast_object[Value](value: Value) -> Value:
    """Returns the primary process's `value`."""
    if get_process_count() == 1:
        return value
    data = pickle.dumps(value) if is_primary_process() else b""
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(data))))
    return pickle.loads(multihost_utils.broadcast_one_to_all(_pad_bytes(data, length)).tobytes())


def all_gather_object[Value](value: Value) -> list[Value]:
    """Returns every process's `value`, in the order of the process indices."""
    if get_process_count() == 1:
        return [value]
    data = pickle.dumps(value)
    max_length = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    rows = multihost_utils.process_allgather(_pad_bytes(data, max_length))
    return [pickle.loads(row.tobytes()) for row in rows]


def wait_for_all_processes() -> None:
    """Blocks until every process has called it."""
    all_gather_object(None)


def connect_collectives() -> None:
    """Runs each collective once, which must happen while all processes are at the same point.

    XLA creates a communicator at its first use, and that rendezvous has a fixed timeout: 30 s for Gloo. An
    existing communicator waits for a late process, and still fails at once if that process exits.
    """
    with _discard_native_stdout():  # Gloo reports its connections there, among a command's results
        broadcast_object(None)
        wait_for_all_processes()


def map_across_processes[Value, Result](
    function: Callable[[Sequence[Value]], list[Result]], items: Sequence[Value]
) -> list[Result]:
    """Returns `function(items)` in every process, each of which computes one shard of it."""
    if (count := get_process_count()) == 1:
        return function(items)
    shards = all_gather_object(function(items[jax.process_index() :: count]))
    return [shards[i % count][i // count] for i in range(len(items))]


def require_equal_values(values: dict[str, object]) -> None:
    """Raises `UserError`, naming the keys, if `values` differs between processes."""
    gathered = all_gather_object(values)
    for process_index, other in enumerate(gathered):
        if names := [name for name in gathered[0] | other if gathered[0].get(name) != other.get(name)]:
            raise UserError(f"Process {process_index} differs from the first in: {', '.join(names)}.")


@contextlib.contextmanager
def _discard_native_stdout() -> Iterator[None]:
    sys.stdout.flush()
    with open(os.dup(1), "wb") as original, open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 1)


def _pad_bytes(data: bytes, length: int) -> np.ndarray:
    """Pads to a power of two above `length`, as each size is compiled. Unpickling ignores the padding."""
    return np.frombuffer(data.ljust(1 << max(10, length.bit_length()), b"\0"), np.uint8)
