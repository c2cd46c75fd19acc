"""Many token sequences in two flat arrays, so that work on a corpus is done by NumPy and not per sentence."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from data_pipeline.spool import Spool


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Sequences of token ids, laid end to end in `values`."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]]) -> Self:
        """Copies Python sequences."""
        values = np.fromiter(itertools.chain.from_iterable(sequences), np.int32)
        return cls(values, np.fromiter(map(len, sequences), np.int64, len(sequences)))

    @classmethod
    def repeat(cls, sequence: Sequence[int], count: int) -> Self:
        """The same sequence `count` times."""
        return cls(np.tile(np.array(sequence, np.int32), count), np.full(count, len(sequence)))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """All sequences of all parts, one part after another."""
        return cls(np.concatenate([p.values for p in parts]), np.concatenate([p.lengths for p in parts]))

    @classmethod
    def join(cls, *parts: Self) -> Self:
        """Sequence i of the result is sequence i of each part, concatenated."""
        order = np.argsort(np.concatenate([part.owners() for part in parts]), kind="stable")
        values = np.concatenate([part.values for part in parts])[order]
        return cls(values, np.sum([part.lengths for part in parts], axis=0))

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Where each sequence begins in `values`."""
        return np.cumsum(self.lengths) - self.lengths

    def owners(self) -> np.ndarray:
        """For each value, the index of its sequence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def positions(self) -> np.ndarray:
        """For each value, its place within its sequence."""
        return np.arange(len(self.values)) - np.repeat(self.starts, self.lengths)

    def take(self, indices: ArrayLike) -> Self:
        """The sequences at `indices`, in that order."""
        indices = np.asarray(indices, np.int64)
        lengths = self.lengths[indices]
        shifts = np.repeat(self.starts[indices] - (np.cumsum(lengths) - lengths), lengths)
        return type(self)(self.values[np.arange(len(shifts)) + shifts], lengths)

    def padded(self, width: int) -> np.ndarray:
        """A matrix with one sequence a row, filled up with zeros."""
        matrix = np.zeros((len(self), width), np.int32)
        matrix[self.owners(), self.positions()] = self.values
        return matrix

    def hashes(self, seed: int) -> np.ndarray:
        """32 random bits for each sequence, fixed by its tokens and the seed."""
        digests = (hashlib.blake2s(repr((seed, ids)).encode(), digest_size=4) for ids in self.to_lists())
        return np.frombuffer(b"".join(digest.digest() for digest in digests), "<u4")

    def to_lists(self) -> list[list[int]]:
        """The inverse of `from_lists`."""
        values = self.values.tolist()
        return [values[start : start + n] for start, n in zip(self.starts, self.lengths, strict=True)]


class RaggedSpool:
    """A `Ragged` that is built part by part, on disk if it grows large."""

    def __init__(self) -> None:
        self._values, self._lengths, self._starts = Spool(np.int32), Spool(np.int64), Spool(np.int64)

    def extend(self, part: Ragged) -> None:
        """Appends its sequences."""
        self._starts.extend(self._values.size + part.starts)
        self._values.extend(part.values)
        self._lengths.extend(part.lengths)

    def finish(self) -> Ragged:
        """All that was appended."""
        whole = Ragged(self._values.finish(), self._lengths.finish())
        vars(whole)["starts"] = self._starts.finish()  # in place of the one that it would keep in memory
        return whole
