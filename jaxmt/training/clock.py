"""One clock, and one view of signals, for all the processes of a run."""

import time

from jaxmt.backend import processes

_MEETING_SECONDS = 0.5


class Clock:
    """The leader's seconds since `zero`, a reading of `time.monotonic`.

    Attributes:
        received: The signals that this process has received.
        signal: One that any process had received at the last meeting, or 0.
    """

    def __init__(self, zero: float) -> None:
        self._zero, self._seconds, self.signal = zero, 0.0, 0
        self._stride = self._steps_left = 1
        self.received: list[int] = []

    def now(self) -> float:
        """The present reading, which all processes meet to take."""
        readings = processes.all_gather_object((time.monotonic() - self._zero, next(iter(self.received), 0)))
        self._seconds, self.signal = readings[0][0], max(signal for _, signal in readings)
        return self._seconds

    def tick(self) -> float:
        """The reading for a step. A meeting makes every device wait, so quick steps share one."""
        self._steps_left -= 1
        if not self._steps_left:
            last = self._seconds
            soon = self.now() - last < _MEETING_SECONDS and processes.get_process_count() > 1
            self._stride = self._steps_left = self._stride + 1 if soon else max(1, self._stride // 2)
        return self._seconds
