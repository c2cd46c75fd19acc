"""How often each corpus is drawn, in each phase of a run."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from data_pipeline.corpus import Direction


class Corpus(NamedTuple):
    """Names one set of examples. The last two kinds are monolingual."""

    kind: Literal["real", "synthetic", "lm", "denoising"]
    direction: Direction


class Phase(NamedTuple):
    """A stretch of training."""

    until: float  # the share of the budget spent when it ends
    weights: Sequence[float]  # one for each corpus


type Shares = dict[Corpus, float]


@dataclasses.dataclass(frozen=True)
class Mixing:
    """The settings of `config.mixing`, which `configs/default.py` explains."""

    temperature: float = 1.0
    curriculum: bool = False
    real_share: float = 0.0
    lm_share: float = 0.0
    pretraining: float = 0.0

    def phases(self, sizes: Mapping[Corpus, int]) -> list[Phase]:
        """Pretraining if there is any, then all directions at once, or one pair of languages at a time."""
        stretches = [self._main(sizes, directions) for directions in self._course(sizes)]
        step = (1 - self.pretraining) / len(stretches)
        ends = {self.pretraining + step * (i + 1): shares for i, shares in enumerate(stretches)}
        if self.pretraining:
            ends[self.pretraining] = self._tempered(sizes, "denoising")
        return [Phase(end, [ends[end].get(corpus, 0.0) for corpus in sizes]) for end in sorted(ends)]

    def _course(self, sizes: Mapping[Corpus, int]) -> list[list[Direction]]:
        groups: dict[frozenset[str], list[Direction]] = collections.defaultdict(list)
        for kind, direction in sizes:
            if kind == "real":
                groups[frozenset(direction if self.curriculum else ())].append(direction)
        return list(groups.values()) or [[]]

    def _main(self, sizes: Mapping[Corpus, int], directions: list[Direction]) -> Shares:
        lm_share = self.lm_share if directions else 1
        shares = {corpus: lm_share * share for corpus, share in self._tempered(sizes, "lm").items()}
        current = {corpus: size for corpus, size in sizes.items() if corpus.direction in directions}
        for real, share in self._tempered(current, "real").items():
            synthetic = Corpus("synthetic", real.direction)
            real_part = max(self.real_share, sizes[real] / (sizes[real] + sizes.get(synthetic, 0)))
            shares[real] = (1 - lm_share) * share * real_part
            shares[synthetic] = (1 - lm_share) * share * (1 - real_part)
        return shares

    def _tempered(self, sizes: Mapping[Corpus, int], kind: str) -> Shares:
        """Shares in proportion to size^(1/temperature): by size at 1, and more even above it."""
        own = {corpus: size for corpus, size in sizes.items() if corpus.kind == kind}
        weights = {
            corpus: (size / max(own.values())) ** (1 / self.temperature) for corpus, size in own.items()
        }
        return {corpus: weight / sum(weights.values()) for corpus, weight in weights.items()}
