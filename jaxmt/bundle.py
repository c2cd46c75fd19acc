"""A bundle: the whole of a translation system."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.lines import PathLike
from data_pipeline.vocabulary import Vocabulary
from jaxmt.bundle_format import BundleContents, load_bundle, save_bundle, save_manifest
from jaxmt.decoding.settings import Settings
from jaxmt.routes import ROLES, Model, Route

_REMEDIES = {
    "channel": "--pairs {reverse} --extend BUNDLE, or set --channel-weight 0",
    "lm": "--role lm --pairs {direction} --extend BUNDLE, or set --lm-weight 0",
    "length": "--role length --pairs {direction} --extend BUNDLE, or use --length-control ratio",
}


@dataclasses.dataclass(frozen=True)
class Bundle:
    """A vocabulary, models by name, and a route for each direction. Parts that do not match are refused."""

    vocabulary: Vocabulary
    models: dict[str, Model] = dataclasses.field(default_factory=dict)
    routes: dict[Direction, Route] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for direction, route in self.routes.items():
            for role in route.roles:
                _check_cast([self.models[name] for name in route.cast(role)], role, direction)

    def direction(self, pair: str | None) -> Direction:
        """The direction that a user means by `pair`, which can be left out if there is only one."""
        known = ", ".join(map(str, self.routes))
        if not self.routes:
            raise UserError("This bundle has no translation model. Add one with jaxmt train --extend.")
        if pair is None and len(self.routes) > 1:
            raise UserError(f"This model translates {known}. Choose one with --pair.")
        direction = next(iter(self.routes)) if pair is None else Direction.parse(pair)
        if direction not in self.routes:
            raise UserError(f"This model was not trained on {direction}. It translates {known}.")
        return direction

    def model(self, direction: Direction, role: str = "direct") -> Model:
        """The model that plays a role."""
        return self.models[self.routes[direction].roles[role]]

    def settings(self, direction: Direction, **chosen: Any) -> Settings:
        """A route's settings, changed by those of `chosen` that are not None. Bad ones are refused."""
        route = self.routes[direction]
        chosen = {name: value for name, value in chosen.items() if value is not None}
        if unknown := chosen.keys() - {field.name for field in dataclasses.fields(Settings)}:
            raise UserError(f"There is no search setting {unknown.pop()!r}.")
        weighted = chosen.get("channel_weight") or chosen.get("lm_weight")
        search = chosen.get("search", _implied_search(route.search, chosen))
        stored = {"search": search, "length_control": route.length_control, **route.decoding.get(search, {})}
        if stored["length_control"] == "none" and ("length_ratio" in chosen or chosen.get("lengths", 1) != 1):
            stored["length_control"] = "ratio"
        if chosen.get("length_control") == "none":
            stored["lengths"] = 1
        settings = Settings(**stored | chosen)
        if weighted and not settings.noisy:
            raise UserError("--channel-weight and --lm-weight need --search rerank, noisy-channel or mbr.")
        self._check_length_control(direction, settings)
        if missing := next((role for role in settings.roles if role not in route.roles), None):
            remedy = _REMEDIES[missing].format(direction=direction, reverse=direction.reversed)
            raise UserError(
                f"This bundle has no {ROLES[missing]} for {direction}. Add one with jaxmt train {remedy}."
            )
        return settings

    def _check_length_control(self, direction: Direction, settings: Settings) -> None:
        share = self.model(direction).length_token
        if settings.length_control != "none" and not share:
            raise UserError(
                f"The model for {direction} was trained without length tokens, so its length cannot be "
                "controlled. Train it with --config.training.length_token=0.5."
            )
        if settings.length_control == "none" and share == 1:
            raise UserError(
                f"The model for {direction} was always given a length token, and cannot run without one. "
                "Choose another --length-control."
            )
        if settings.length_control == "none" and settings.length_ratios != [1]:
            raise UserError("--length-ratio and --lengths need a --length-control other than none.")

    def joined(
        self, models: Mapping[str, Model], routes: Mapping[Direction, Route] | None = None
    ) -> "Bundle":
        """Adds newer models, and routes that replace those of the same direction.

        In every route, each role but `direct` goes to the newest model that can play it.
        """
        everyone = {name: model for name, model in self.models.items() if name not in models} | dict(models)
        recast = {}
        for direction, route in {**self.routes, **(routes or {})}.items():
            roles = {
                role: name for role in ROLES for name in everyone if everyone[name].plays(role, direction)
            }
            recast[direction] = dataclasses.replace(route, roles=roles | {"direct": route.roles["direct"]})
        displaced = _cast(self.routes) - _cast(recast)
        return Bundle(self.vocabulary, {n: m for n, m in everyone.items() if n not in displaced}, recast)

    def in_ensemble_with(self, other: "Bundle") -> "Bundle":
        """The directions that both have, each with the direct models of both, and this bundle's settings."""
        if not (self.vocabulary.extends(other.vocabulary) or other.vocabulary.extends(self.vocabulary)):
            raise UserError(
                "The models of an ensemble must share a vocabulary. "
                "Train them on the same data, or with --extend."
            )

        def partners(*routes: Route) -> list[str]:
            return list(dict.fromkeys(name for route in routes for name in route.cast("direct")))[1:]

        routes = {
            direction: dataclasses.replace(
                route,
                partners=partners(route, other.routes[direction]),
                scores={},
            )
            for direction, route in self.routes.items()
            if direction in other.routes
        }
        if not routes:
            raise UserError("The models of an ensemble must have a direction in common.")
        return Bundle(self.vocabulary, self.models | other.models).with_routes(routes)

    def with_route(self, direction: Direction, **changes: Any) -> "Bundle":
        """A bundle of just one direction, with some fields of its route changed."""
        return self.with_routes({direction: dataclasses.replace(self.routes[direction], **changes)})

    def with_routes(self, routes: Mapping[Direction, Route]) -> "Bundle":
        """A bundle of just these routes, and the models that they use."""
        models = {name: model for name, model in self.models.items() if name in _cast(routes)}
        return Bundle(self.vocabulary, models, dict(routes))

    def save(self, path: PathLike) -> None:
        """Writes a directory at a path or a URL. It replaces an existing bundle only once it is complete."""
        save_bundle(BundleContents(self.vocabulary, self.models, self.routes), path)

    def save_manifest(self, path: PathLike) -> None:
        """Updates the routes of a directory that already holds this bundle's models."""
        save_manifest(BundleContents(self.vocabulary, self.models, self.routes), path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a directory that `save` wrote on any machine, from a path or a URL."""
        return cls(*load_bundle(path))


def _implied_search(default: str, chosen: Mapping[str, Any]) -> str:
    """The default search, unless a caller has chosen a setting that it might pay no heed to."""
    if chosen.keys() & {"samples", "model_weight"}:
        return "mbr"
    if (chosen.get("channel_weight") or chosen.get("lm_weight")) and default in ("beam", "mbr"):
        return "rerank"
    return "beam" if default == "mbr" and chosen.keys() & {"beam_size", "length_penalty"} else default


def _check_cast(models: Sequence[Model], role: str, direction: Direction) -> None:
    for model in models:
        if not model.plays(role, direction):
            raise UserError(f"The {ROLES[role]} for {direction} was trained on {model.describe()} instead.")
    if len({model.framing for model in models}) > 1:
        raise UserError(
            "The models of an ensemble must read the same language and length tokens. "
            f"Those for {direction} were trained on: {'; '.join(model.describe() for model in models)}."
        )


def _cast(routes: Mapping[Direction, Route]) -> set[str]:
    return {name for route in routes.values() for role in route.roles for name in route.cast(role)}
