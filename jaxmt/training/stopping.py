"""The ways in which a run ends before its budget does."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Interrupted(KeyboardInterrupt):
    """Training saved a checkpoint and stopped, as a signal asked."""

    def __init__(self, signal_number: int, step: int) -> None:
        super().__init__(f"Stopped and saved at step {step:,}. Run the same command again to go on.")
        self.signal_number = signal_number


@contextlib.contextmanager
def deferred_signals(received: list[int]) -> Iterator[None]:
    """Collects SIGINT and SIGTERM in a list, for a loop to act on. A second Ctrl-C is not deferred."""

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
