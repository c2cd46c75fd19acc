"""CPU workers: devices of one CPU that share no threads.

XLA spreads each operation over one thread pool. A small model's operations are so short that scheduling
dominates, so cores do more with a shard of the sentences each. JAX's own CPU devices all use the one pool. A
worker is the device of a separate XLA client, which has its own.
"""

import concurrent.futures
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from jaxmt.backend.devices import count_cpu_cores

_THREAD_COUNT_VARIABLE = "PJRT_NPROC"  # read by XLA as it creates a client
_MAX_IDLE_FRACTION = 0.15  # of the cores, that an equal division may leave unused
_client_lock = threading.Lock()


def divide_cpu(device: Any, max_count: int) -> Sequence[Any]:
    """Returns at most `max_count` workers with equal numbers of cores, or `device` itself for one."""
    core_count = count_cpu_cores()
    counts = range(min(max_count, core_count), 0, -1)
    count = next(count for count in counts if core_count % count <= _MAX_IDLE_FRACTION * core_count)
    if count == 1:
        return [device]
    with _client_lock:
        return _create_workers(count, core_count // count)


@functools.cache
def _create_workers(count: int, thread_count: int) -> tuple[Any, ...]:
    previous = os.environ.get(_THREAD_COUNT_VARIABLE)
    os.environ[_THREAD_COUNT_VARIABLE] = str(thread_count)
    try:
        clients: list[Any] = [
            xla_client.make_cpu_client(asynchronous=False, num_devices=1) for _ in range(count)
        ]
        return tuple(client.devices()[0] for client in clients)
    finally:
        del os.environ[_THREAD_COUNT_VARIABLE]
        os.environ.update({_THREAD_COUNT_VARIABLE: previous} if previous else {})


def transfer_to_device(tree: Any, device: Any) -> Any:
    """Puts a pytree's arrays on `device`. Between CPU devices they share memory."""

    def transfer(array: Any) -> Any:
        if getattr(array, "device", None) == device:
            return array
        return jax.device_put(np.asarray(array) if device.platform == "cpu" else array, device)

    return jax.tree.map(transfer, tree)


def map_over_devices[Item, Result](
    devices: Sequence[Any], function: Callable[[Any, Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Calls `function(device, item)` for each item, on whichever device is idle.

    `function` must block until the computation that it starts is complete.
    """
    if len(devices) <= 1:
        return [function(devices[0], item) for item in items]
    idle_devices: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in devices:
        idle_devices.put(device)

    def call(item: Item) -> Result:
        device = idle_devices.get()
        try:
            return function(device, item)
        finally:
            idle_devices.put(device)

    pool = concurrent.futures.ThreadPoolExecutor(len(devices))
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that an interruption does not block
