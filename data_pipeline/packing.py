"""Packing sentence pairs into fixed shapes, several to a row, so that little of a batch is padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from data_pipeline.ragged import Ragged

_ALIGNMENT = 8  # accelerators' matrix units want widths that are multiples of this
_MIN_SOURCE_WIDTH = 32  # so that sources of tags alone do not limit how many targets share a row
_GROUP_ROWS = 64
_FILLERS = 4  # tokens that are tried, for each that there is room for
_REGULAR_QUANTILE = 0.97
_MIN_PAIRS_PER_ROW = 3.0  # fewer leave gaps that nothing fills; more make attention dearer


class Packed(NamedTuple):
    """One side of a batch, as NumPy or JAX arrays of [rows, width]."""

    tokens: Any
    segments: Any  # which sentence of its row a token belongs to, from 1; 0 is padding
    positions: Any  # a token's place in its sentence


class Batch(NamedTuple):
    """Pairs packed so that segment n of a source row goes with segment n of the same target row."""

    source: Packed
    target: Packed

    @property
    def shape(self) -> "Shape":
        """Its rows and widths."""
        rows, source_width = self.source.tokens.shape
        return Shape(rows, source_width, self.target.tokens.shape[1])

    @property
    def pairs(self) -> int:
        """How many sentence pairs it holds."""
        return int(self.target.segments.max(axis=-1).sum())


class Shape(NamedTuple):
    """The size of a batch."""

    rows: int
    source_width: int
    target_width: int

    def fits(self, lengths: np.ndarray) -> np.ndarray:
        """For [pairs, 2] lengths, whether each pair fits in an empty row."""
        return (lengths[:, 0] <= self.source_width) & (lengths[:, 1] <= self.target_width)

    def blank_batch(self) -> Batch:
        """A batch of nothing but padding."""
        return Batch(*(Packed(*np.zeros((3, self.rows, width), np.int32)) for width in self[1:]))


def pair_lengths(sources: Ragged, targets: Ragged) -> np.ndarray:
    """Source and target lengths as [pairs, 2]."""
    return np.stack([sources.lengths, targets.lengths], axis=1)


def choose_shapes(lengths: np.ndarray, longest: np.ndarray, batch_tokens: int) -> list[Shape]:
    """A regular shape for nearly all pairs, then a wide one if any are longer. Each costs a compilation.

    Args:
        lengths: [pairs, 2] lengths of a sample of pairs.
        longest: The greatest source and target lengths that can occur.
        batch_tokens: Room for target tokens in a batch.
    """

    def shape(widths: np.ndarray) -> Shape:
        source, target = (np.ceil(widths / _ALIGNMENT) * _ALIGNMENT).astype(int).tolist()
        rows = batch_tokens / target
        multiple = 4 if rows >= 16 else 2 if rows >= 4 else 1  # so that cores and devices get equal shares
        return Shape(max(1, round(rows / multiple) * multiple), max(source, _MIN_SOURCE_WIDTH), target)

    # Both sides fill up together only if their widths are in proportion to their mean lengths.
    means = np.maximum(lengths.mean(axis=0), 1e-9)

    def imbalance(candidate: Shape) -> float:
        room = np.array(candidate[1:]) / means
        return room.max() / max(room.min(), 1e-9)

    scale = max(_MIN_PAIRS_PER_ROW, np.quantile((lengths / means).max(axis=1), _REGULAR_QUANTILE))
    regular = min((shape(means * scale * more) for more in np.linspace(1, 1.2, 9)), key=imbalance)
    if regular.fits(longest[None]).all():
        return [regular]
    return [regular, shape(np.maximum(longest, np.minimum(means * (longest / means).max(), longest.max())))]


def pack(
    sources: Ragged, targets: Ragged, shapes: Sequence[Shape], rng: np.random.Generator | None = None
) -> list[tuple[Batch, np.ndarray]]:
    """Packs every pair, using a wider shape only for pairs that need it and to fill up beside them.

    Args:
        sources: Framed source sentences.
        targets: Framed target sentences.
        shapes: From narrow to wide. The last must fit any pair.
        rng: Shuffles rows among batches, which otherwise run from long pairs to short.

    Returns:
        Each batch, with the indices of its pairs in row and segment order.
    """
    lengths = pair_lengths(sources, targets)
    waiting = np.argsort(-lengths.sum(axis=1), kind="stable")
    batches = []
    for narrower, shape in reversed(list(zip([None, *shapes], shapes, strict=False))):
        needed = ~narrower.fits(lengths[waiting]) if narrower else np.ones(len(waiting), bool)
        waiting = np.concatenate([waiting[needed], waiting[~needed]])
        rows, count = _best_fit(lengths[waiting], shape, int(needed.sum()))
        placed, waiting, rows = waiting[rows >= 0], waiting[rows < 0], rows[rows >= 0]
        if rng is not None:
            rows = rng.permutation(count)[rows]
        order = np.argsort(rows, kind="stable")
        placed, rows = placed[order], rows[order]
        for first in range(0, count, shape.rows):
            members = slice(*np.searchsorted(rows, [first, first + shape.rows]))
            pairs, local_rows = placed[members], rows[members] - first
            source = _lay_out(sources.take(pairs), local_rows, shape.rows, shape.source_width)
            target = _lay_out(targets.take(pairs), local_rows, shape.rows, shape.target_width)
            if len(pairs):
                batches.append((Batch(source, target), pairs))
    return batches


def _best_fit(lengths: np.ndarray, shape: Shape, needed: int) -> tuple[np.ndarray, int]:
    """Gives each pair a row, or -1. Only the first `needed` pairs may open another batch of rows."""
    widths = np.array(shape[1:])[:, None]
    count = int(np.ceil((lengths[:needed].sum(axis=0) / widths[:, 0]).max() / shape.rows)) * shape.rows
    room, rows = np.tile(widths.astype(np.float32), len(lengths) + shape.rows), np.full(len(lengths), -1)

    def place(first: int, groups: int, size: int) -> None:
        """Offers each of some pairs, from `first` on, its own group of `size` rows."""
        pairs = lengths[first : first + groups].T
        left = room[:, : groups * size].reshape(2, groups, size) - pairs[..., None].astype(np.float32)
        cost = _cost(*left / widths[..., None].astype(np.float32))
        (fitting,) = np.nonzero(cost.min(axis=1) < np.inf)
        rows[first + fitting] = chosen = fitting * size + cost.argmin(axis=1)[fitting]
        room[:, chosen] -= pairs[:, fitting]

    # Nearly all pairs find a place among a few rows, and many can look at once. The rest try every row.
    if groups := count // _GROUP_ROWS:
        for first in range(0, needed - groups + 1, groups):
            place(first, groups, count // groups)
    for pair in np.flatnonzero(rows[:needed] < 0).tolist():
        place(pair, 1, count)
        if rows[pair] < 0:
            count += shape.rows
            place(pair, 1, count)
    if gaps := room[:, :count].sum():  # an even sample of the others fills up
        for pair in range(needed, len(lengths), 1 + int(lengths[needed:].sum() / (_FILLERS * gaps))):
            place(pair, 1, count)
    return rows, count


def _cost(source_left: np.ndarray, target_left: np.ndarray) -> np.ndarray:
    """Prefers the row left fullest, and left with like room on both sides, which another pair can use."""
    least = np.minimum(source_left, target_left)
    return np.where(least < 0, np.inf, np.maximum(source_left, target_left) - 0.9 * least)


def _lay_out(sentences: Ragged, rows: np.ndarray, row_count: int, width: int) -> Packed:
    """Writes sentences into their rows, which are in ascending order."""
    segments = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    row_lengths = np.bincount(rows, sentences.lengths, row_count).astype(np.int64)
    fields = sentences.values, np.repeat(segments, sentences.lengths), sentences.positions()
    return Packed(*(Ragged(values, row_lengths).padded(width) for values in fields))
