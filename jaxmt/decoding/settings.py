"""What a caller can choose about a search. Nothing here imports JAX."""

import dataclasses
import math
import numbers
from collections.abc import Collection

from data_pipeline.errors import UserError

SEARCHES = ("beam", "noisy-channel", "rerank", "mbr", "sample")
TUNABLE = ("beam", "rerank", "noisy-channel", "mbr")
LENGTH_CONTROLS = ("none", "ratio", "sampled", "predicted", "actual")
MAX_BEAM_SIZE = 256

_LENGTH_STEP = 0.1
_RANGES = {
    "beam_size": (1, MAX_BEAM_SIZE),
    "length_penalty": (-10, 10),
    "length_ratio": (0.1, 10),
    "lengths": (1, 9),
    "samples": (1, MAX_BEAM_SIZE),
    "model_weight": (0, 1000),
    "channel_weight": (0, 100),
    "lm_weight": (0, 100),
    "k2": (2, 64),
    "channel_margin": (0, math.inf),
    "temperature": (0.01, 100),
    "top_k": (0, 1000),
    "seed": (0, 2**31 - 1),
}
# The searches that read each setting. All searches read the others.
_SEARCHES_BY_SETTING = {
    "beam_size": TUNABLE,
    "samples": ("mbr",),
    "model_weight": ("mbr",),
    "k2": ("noisy-channel",),
    "channel_margin": ("noisy-channel",),
    "temperature": ("sample", "mbr"),
    "top_k": ("sample", "mbr"),
    "seed": ("sample", "mbr"),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """One way to translate. Whatever a caller leaves open, the bundle's route fills in.

    Attributes:
        search: One of `SEARCHES`.
        beam_size: Hypotheses kept at each step.
        n_best: Candidates returned for each line.
        length_penalty: A finished hypothesis's score is divided by its length to this power.
        length_control: Where the length token comes from: one of `LENGTH_CONTROLS`.
        length_ratio: What that length is multiplied by.
        lengths: How many lengths candidates are found at: that one, and others in steps of a tenth of it.
        samples: How many random translations join the beam's, in MBR.
        model_weight: Of the noisy-channel score beside the points of chrF, in MBR.
        channel_weight: Of log P(source | translation), in that score.
        lm_weight: Of log P(translation), in the same.
        k2: Next tokens that the channel model scores for each beam, in noisy-channel search.
        channel_margin: The most that one token is taken to add to log P(source | prefix), in the same.
        temperature: What logits are divided by, in sampling and MBR.
        top_k: How many of the likeliest tokens sampling draws from; 0 is all.
        seed: For sampling, of tokens and of lengths.
        repair: Whether a suspect translation gives way to a sounder one, or to a second search.
    """

    search: str = "beam"
    beam_size: int = 5
    n_best: int = 1
    length_penalty: float = 1.0
    length_control: str = "none"
    length_ratio: float = 1.0
    lengths: int = 1
    samples: int = 32
    model_weight: float = 0.0
    channel_weight: float = 0.0
    lm_weight: float = 0.0
    k2: int = 10
    channel_margin: float = 8.0
    temperature: float = 1.0
    top_k: int = 0
    seed: int = 0
    repair: bool = True

    def __post_init__(self) -> None:
        self._check_types()
        for name, choices in ("search", SEARCHES), ("length_control", LENGTH_CONTROLS):
            if getattr(self, name) not in choices:
                raise UserError(f"{name}={getattr(self, name)} must be one of {', '.join(choices)}.")
        for name, (least, most) in _RANGES.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise UserError(f"The {name.replace('_', ' ')} must be from {least} to {most}, not {value}.")
        if not 1 <= self.n_best <= self.most_candidates:
            raise UserError(
                f"--n-best must be from 1 to {self.most_candidates} in this search, not {self.n_best}."
            )

    def _check_types(self) -> None:
        """Refuses a value of the wrong type, and converts a whole number such as 4.0 to an int."""
        if self.repair not in (True, False):
            raise UserError(f"repair={self.repair!r} must be True or False.")
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type in (int, float) and (
                isinstance(value, bool) or not isinstance(value, numbers.Real)
            ):
                raise UserError(f"{field.name}={value!r} must be a number.")
            if field.type is int:
                if value % 1:
                    raise UserError(f"{field.name}={value} must be a whole number.")
                object.__setattr__(self, field.name, int(value))

    def reject_unused(self, names: Collection[str]) -> None:
        """Raises a `UserError` if the search does not read one of the settings `names`.

        A complete set of fields is accepted: it is a record, as in `results.json`, that repeats a search.
        """
        if {*names} == {field.name for field in dataclasses.fields(self)}:
            return
        for name in names:
            if requirement := self._get_unmet_requirement(name):
                raise UserError(
                    f"{name}={getattr(self, name)} has no effect with search={self.search}. "
                    f"Remove it, or give {requirement}."
                )

    def _get_unmet_requirement(self, name: str) -> str | None:
        """Returns the option that the setting `name` needs to have an effect, or None if it has one."""
        if name == "seed" and self.length_control == "sampled":
            return None
        if name == "length_penalty" and self.search == "mbr" and not self.model_weight:
            return "--model-weight above 0"
        if name == "repair" and self.repair and self.search == "sample":
            return "another --search"
        searches = _SEARCHES_BY_SETTING.get(name, SEARCHES)
        return None if self.search in searches else f"--search {' or '.join(searches)}"

    @property
    def most_candidates(self) -> int:
        """How many translations of a line the search can find."""
        if self.search == "sample":
            return MAX_BEAM_SIZE
        return self.beam_size * self.lengths + self.samples * (self.search == "mbr")

    @property
    def length_ratios(self) -> list[float]:
        """What the expected length is multiplied by, for each of the `lengths`."""
        steps = sorted(range(-self.lengths, self.lengths), key=abs)[: self.lengths]
        return [self.length_ratio * (1 - _LENGTH_STEP * step) for step in steps]

    @property
    def noisy(self) -> bool:
        """Whether hypotheses are ranked by the noisy-channel score, wholly or in part."""
        return self.search in ("noisy-channel", "rerank", "mbr")

    @property
    def roles(self) -> list[str]:
        """The models that it takes."""
        needs = {
            "direct": True,
            "channel": self.noisy and self.channel_weight > 0,
            "lm": self.noisy and self.lm_weight > 0,
            "length": self.length_control == "predicted",
        }
        return [role for role, needed in needs.items() if needed]
