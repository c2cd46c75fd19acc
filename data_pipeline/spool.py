"""Arrays and lines that stay in memory while they are small, and are mapped from disk once they are not.

The files are in the system's temporary folder and have no name, so nothing is left behind.
"""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

IN_MEMORY_BYTES = 16 << 20

_BLOCK_BYTES = 1 << 18
_BYTES_A_STRING = 64  # besides its text
_LINES_AT_ONCE = 1024
_LINES_A_BATCH = 64  # few, as a line can have a million characters


class Spool:
    """An array that is written from start to end, and then only read."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self.size = np.dtype(dtype), 0
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (`finish` closes it)

    def extend(self, values: ArrayLike) -> None:
        """Appends."""
        self.size += self._file.write(np.asarray(values, self._dtype).tobytes()) // self._dtype.itemsize

    def finish(self) -> np.ndarray:
        """All that was appended."""
        with self._file as file:
            large = file.tell() > IN_MEMORY_BYTES
            file.seek(0)
            return (
                np.asarray(np.memmap(file, self._dtype, "r"))
                if large
                else np.frombuffer(file.read(), self._dtype)
            )


class LineSpool:
    """The same for lines, which must hold no line feed."""

    def __init__(self) -> None:
        self._waiting: list[str] = []
        self._room = IN_MEMORY_BYTES
        self._spools: tuple[Spool, Spool] | None = None

    def append(self, line: str) -> None:
        """Adds a line."""
        self._waiting.append(line)
        self._room -= len(line) + _BYTES_A_STRING
        if self._room < 0:
            self._flush()

    def extend(self, lines: Sequence[str]) -> None:
        """Adds several lines."""
        self._waiting += lines
        self._room -= sum(map(len, lines)) + _BYTES_A_STRING * len(lines)
        if self._room < 0:
            self._flush()

    def finish(self) -> Sequence[str]:
        """All the lines: a plain list, if they are few."""
        if not self._spools:
            return self._waiting
        self._flush()
        return _StoredLines(*(spool.finish() for spool in self._spools))

    def _flush(self) -> None:
        text, ends = self._spools = self._spools or (Spool(np.uint8), Spool(np.int64))
        data = np.frombuffer("\n".join([*self._waiting, ""]).encode(errors="surrogatepass"), np.uint8)
        ends.extend(text.size + np.flatnonzero(data == ord("\n")))
        text.extend(data)
        self._waiting, self._room = [], _BLOCK_BYTES


def stored(lines: Iterable[str]) -> Sequence[str]:
    """Like `list`, but with flat memory."""
    spool = LineSpool()
    for batch in itertools.batched(lines, _LINES_A_BATCH):
        spool.extend(batch)
    return spool.finish()


class _StoredLines(Sequence[str]):
    def __init__(self, text: np.ndarray, ends: np.ndarray) -> None:
        self._text, self._ends = text, ends

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: Any) -> Any:
        wanted: Any = range(len(self))[index]
        if isinstance(wanted, int):
            return self._between(wanted, wanted + 1)[0]
        return (
            self._between(wanted.start, wanted.stop)
            if wanted and wanted.step == 1
            else [*map(self.__getitem__, wanted)]
        )

    def __iter__(self) -> Iterator[str]:
        starts = range(0, len(self), _LINES_AT_ONCE)
        return itertools.chain.from_iterable(self[start : start + _LINES_AT_ONCE] for start in starts)

    def _between(self, start: int, stop: int) -> list[str]:
        data = self._text[self._ends[start - 1] + 1 if start else 0 : self._ends[stop - 1]]
        return data.tobytes().decode(errors="surrogatepass").split("\n")
