"""A bundle's models, the roles that they can play, and the route that each direction takes through them."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from data_pipeline.corpus import Direction
from data_pipeline.length_statistics import LengthStatistics
from jaxmt.models.architecture import Architecture
from jaxmt.models.weights import Weights

ROLES = {
    "direct": "direct model",
    "channel": "channel model",
    "lm": "language model",
    "length": "length model",
}


@dataclasses.dataclass(frozen=True)
class Model:
    """One trained network.

    Attributes:
        architecture: Its size and form.
        weights: Its float32 arrays.
        directions: What it was trained to translate, or to predict lengths for.
        lm_languages: What it was trained to write with no source.
        language_tags: Whether its sources begin with the two languages' tags.
        length_token: The share of its training pairs that had a length token.
        training: Its `data`, `settings`, any `origin`, and the `step` and `valid` figures of its weights.
    """

    architecture: Architecture
    weights: Weights
    directions: tuple[Direction, ...] = ()
    lm_languages: tuple[str, ...] = ()
    language_tags: bool = False
    length_token: float = 0.0
    training: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def framing(self) -> tuple[bool, bool, bool]:
        """Whether it reads language tags, and whether it can run with a length token and without."""
        return self.language_tags, self.length_token > 0, self.length_token < 1

    def plays(self, role: str, direction: Direction) -> bool:
        """Whether it can take one of `ROLES` in translating `direction`."""
        if role == "lm":
            return direction.target in self.lm_languages
        if role == "channel":  # which is given no length token
            return self.plays("direct", direction.reversed) and self.length_token < 1
        kind = "length" if role == "length" else "translation"
        return self.architecture.kind == kind and direction in self.directions

    def describe(self) -> str:
        """What it was trained on, for a message."""
        subjects = ", ".join([*map(str, self.directions), *(f"{code} text" for code in self.lm_languages)])
        how_often = "always" if self.length_token == 1 else "at times"
        lengths = f", {how_often} with a length token" * (self.length_token > 0)
        return f"{'the lengths of ' * (self.architecture.kind == 'length')}{subjects}{lengths}"

    def unique_name(self) -> str:
        """Its kind, and a hash that tells it from any other model."""
        digest = hashlib.sha256()
        for name in sorted(self.weights):
            digest.update(np.ascontiguousarray(self.weights[name]).data)
        return f"{self.architecture.kind}-{digest.hexdigest()[:10]}"


@dataclasses.dataclass(frozen=True)
class Route:
    """How one direction is translated.

    Attributes:
        roles: The name of the model that plays each of `ROLES`. Only `direct` is always there.
        lengths: The direction's length statistics.
        decoding: Default settings for each kind of search.
        search: The default kind.
        length_control: The default source of the length token.
        partners: The names of any models that form an ensemble with the direct one.
        scores: What a run measured: the `metrics`, on so many `lines` of a `split`, with which `settings`.
    """

    roles: dict[str, str]
    lengths: LengthStatistics
    decoding: dict[str, dict[str, Any]]
    search: str = "beam"
    length_control: str = "none"
    partners: list[str] = dataclasses.field(default_factory=list)
    scores: dict[str, Any] = dataclasses.field(default_factory=dict)

    def cast(self, role: str) -> list[str]:
        """The names of all models that play a role."""
        return [self.roles[role], *self.partners * (role == "direct")]

    def with_settings(self, search: str, **settings: Any) -> "Route":
        """The same, with other defaults for one kind of search."""
        return dataclasses.replace(
            self, decoding=self.decoding | {search: self.decoding.get(search, {}) | settings}
        )
