"""Work that runs beside the training loop."""

import collections
import concurrent.futures
from collections.abc import Callable
from typing import Self

_MAX_PENDING_JOBS = 3  # each may hold a copy of the training state


class BackgroundQueue:
    """Runs jobs in order on one thread, and raises their errors in the caller's.

    Leaving the context waits for all jobs, so that a checkpoint that was requested is written. After a
    `KeyboardInterrupt` it waits only for the one that is running.
    """

    def __init__(self) -> None:
        self._pool = concurrent.futures.ThreadPoolExecutor(1, "jaxmt-background")
        self._futures: collections.deque[concurrent.futures.Future[object]] = collections.deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown(cancel_futures=error_type is KeyboardInterrupt)
        if error_type is None:
            self.wait()

    def submit(self, job: Callable[[], object]) -> None:
        """Queues `job`, after waiting for room."""
        self.wait(max_pending=_MAX_PENDING_JOBS - 1)
        self._futures.append(self._pool.submit(job))

    def wait(self, max_pending: int = 0) -> None:
        """Blocks until at most `max_pending` jobs are unfinished, and raises the error of any that failed."""
        while self._futures and (len(self._futures) > max_pending or self._futures[0].done()):
            self._futures.popleft().result()

    def raise_errors(self) -> None:
        """Raises the error of any job that has failed, without blocking."""
        self.wait(max_pending=_MAX_PENDING_JOBS)
