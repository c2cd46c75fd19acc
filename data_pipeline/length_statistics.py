"""How long a direction's targets are, in pieces, without tags or end-of-sentence."""

import dataclasses
import statistics
from typing import Self

import numpy as np

from data_pipeline.ragged import Ragged


@dataclasses.dataclass(frozen=True)
class LengthStatistics:
    """Lengths and length ratios of one direction.

    Attributes:
        ratio: The mean of each validation pair's target length over its source length.
        deviation: The standard deviation of those ratios.
        longest_source: In training.
        shortest_target: In training.
        longest_target: In training.
    """

    ratio: float
    deviation: float
    longest_source: int
    shortest_target: int
    longest_target: int

    @classmethod
    def measure(cls, sources: np.ndarray, targets: np.ndarray, valid: np.ndarray) -> Self:
        """Takes the lengths of the training pairs' two sides, and [pairs, 2] of the validation pairs."""
        valid = valid[valid.all(axis=1)]
        ratios = valid[:, 1] / valid[:, 0]
        return cls(
            float(ratios.mean()),
            float(ratios.std()),
            int(sources.max()),
            int(targets.min()),
            int(targets.max()),
        )

    def by_ratio(self, sources: Ragged) -> np.ndarray:
        """The mean ratio times each source's length."""
        return self.ratio * sources.lengths

    def sampled(self, sources: Ragged, seed: int) -> np.ndarray:
        """Each source's length times a ratio from a normal distribution. A draw depends on it alone."""
        quantiles = (sources.hashes(seed) + 0.5) / 2**32
        draws = np.array(list(map(statistics.NormalDist().inv_cdf, quantiles)))
        return (self.ratio + self.deviation * draws) * sources.lengths

    def clamp(self, lengths: np.ndarray) -> np.ndarray:
        """The nearest whole lengths in the range that training saw."""
        return np.clip(np.rint(lengths), self.shortest_target, self.longest_target).astype(int)
