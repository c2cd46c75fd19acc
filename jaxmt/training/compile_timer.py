"""Measuring the wall-clock time that JAX spends on tracing, lowering and compiling."""

import math
from collections.abc import Iterable
from typing import Self

import jax

_EVENT_PREFIX = "/jax/core/compile/"


class CompileTimer:
    """A context manager that records the compilations of all threads."""

    def __init__(self) -> None:
        self._intervals: list[tuple[float, float]] = []

    def __enter__(self) -> Self:
        jax.monitoring.register_event_time_span_listener(self._record_event)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._record_event)

    @property
    def seconds(self) -> float:
        """The time during which at least one thread was compiling."""
        return measure_union(self._intervals)

    def _record_event(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith(_EVENT_PREFIX):
            self._intervals.append((start_time, end_time))


def measure_union(intervals: Iterable[tuple[float, float]]) -> float:
    """Returns the total length of `intervals`, counting overlaps once."""
    length = 0.0
    covered_until = -math.inf
    for start, end in sorted(intervals):
        length += max(0, end - max(start, covered_until))
        covered_until = max(covered_until, end)
    return length
