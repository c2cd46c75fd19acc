"""The systems that a run compares, and the rule by which one displaces another."""

import dataclasses
from collections.abc import Sequence

from jaxmt.bundle import Bundle
from jaxmt.evaluation.judge import Standing
from jaxmt.evaluation.metrics import SIGNIFICANT
from jaxmt.experiment.stages import Stage

# The time of each kind of search, in multiples of beam search's.
SEARCH_COSTS = {"beam": 1, "rerank": 4, "mbr": 14, "noisy-channel": 50}


@dataclasses.dataclass(frozen=True)
class System:
    """One way to translate one direction.

    Attributes:
        name: Its column in the tables.
        bundle: Has only this direction, which it translates this way by default.
        valid: Its standing on valid; None for an oracle, which cannot be chosen.
        gain: In score, over the best system before it, if there is one.
        overlong: Whether its score comes of too long an output, so that it cannot be chosen.
        output: Its translation of the lines to report on, if the direction was asked for.
        valid_output: Its translation of the lines that choices are made on; None for an oracle.
        gain_p_value: Of `gain`, by paired bootstrap, if the best system before it is cheaper.
    """

    name: str
    bundle: Bundle
    valid: Standing | None
    gain: float | None
    overlong: bool
    output: Stage | None
    valid_output: Stage | None = None
    gain_p_value: float | None = None

    @property
    def is_within_noise(self) -> bool:
        """Whether its gain over a cheaper system may be chance, so that it cannot be chosen."""
        return self.gain_p_value is not None and self.gain_p_value >= SIGNIFICANT

    @property
    def verdict(self) -> str:
        """`kept`, if later methods built on it, or else why not."""
        if self.valid is None:
            return "oracle"
        if self.gain is not None and self.gain <= 0:
            return "no gain"
        if self.overlong:
            return "overlong"
        return "within noise" if self.is_within_noise else "kept"

    @property
    def evaluation_seconds(self) -> float:
        """The time that its translations took."""
        return sum(stage.seconds for stage in (self.valid_output, self.output) if stage)


def rank_systems(systems: Sequence[System]) -> list[System]:
    """Returns the systems with a valid score that counts, best first. A tie goes to the earlier.

    Those whose gain is within noise come last, so the first is always the last that was kept.
    """
    scored = [(s.is_within_noise, -s.valid.score, index) for index, s in enumerate(systems) if s.valid]
    return [systems[index] for *_, index in sorted(scored) if not systems[index].overlong]


def estimate_search_cost(bundle: Bundle) -> float:
    """Returns the time of a one-direction bundle's default search, relative to one model's beam search."""
    ((direction, route),) = bundle.routes.items()
    settings = bundle.settings(direction)
    return SEARCH_COSTS[settings.search] * settings.lengths * len(route.cast("direct"))
