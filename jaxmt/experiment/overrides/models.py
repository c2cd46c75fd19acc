"""Whether an override reaches one of a command's models, and whether that model reads it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from ml_collections import ConfigDict

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from jaxmt.config import flatten, get_model_scopes, get_vocabulary_scopes, parse_value, scoped, split_scope

type Overrides = Mapping[str, Any]

_TRANSLATION_PREFIXES = ("mixing.", "decoding.", "training.length_token", "training.valid_lines")
_UNREAD_PREFIXES_BY_ROLE = {
    "lm": (*_TRANSLATION_PREFIXES, "model.encoder_layers"),
    "length": (
        *_TRANSLATION_PREFIXES,
        "model.decoder_layers",
        "model.tied_embeddings",
        "data.subword_sampling",
    ),
}
# With a value of 0 or False these state that a feature is off, which is true of a model that lacks it.
_FEATURE_SETTINGS = (
    "mixing.curriculum",
    "mixing.lm_share",
    "mixing.pretraining",
    "training.length_token",
    "data.subword_sampling",
)


@dataclasses.dataclass(frozen=True)
class PlannedModel:
    """One model of a command.

    Attributes:
        command_config: The command's config, without scopes applied.
        role: `translation`, `lm` or `length`.
        directions: The directions that it is trained for.
        method: The `run` method whose scope applies to it, if any.
        continues: Whether it starts from another model, whose architecture it then has.
        has_synthetic_data: Whether it reads back-translated pairs.
    """

    command_config: ConfigDict
    role: str
    directions: Sequence[Direction]
    method: str = ""
    continues: bool = False
    has_synthetic_data: bool = False

    @property
    def scopes(self) -> list[str]:
        """The scopes of its training settings, from the lowest precedence to the highest."""
        return get_model_scopes(self.role, self.directions, self.continues, self.method)

    @functools.cached_property
    def config(self) -> ConfigDict:
        """The config with `scopes` applied."""
        return scoped(self.command_config, *self.scopes)


def reject_override(name: str, value: Any, reason: str, alternative: str = "") -> NoReturn:
    """Raises the `UserError` for an ineffective override, with an `alternative` to removing it."""
    advice = f"Remove it, or {alternative}." if alternative else "Remove it."
    raise UserError(f"{name}={value} has no effect: {reason}. {advice}")


def parse_overrides(overrides: Overrides | None, arguments: Overrides) -> dict[str, Any]:
    """Returns `overrides` with typed values. One that `arguments` would replace is refused."""
    values = {name: parse_value(name, value) for name, value in (overrides or {}).items()}
    for name, value in values.items():
        if name in arguments and (replacement := parse_value(name, arguments[name])) != value:
            if name.startswith("budget."):
                reason = "--minutes, --epochs and --steps replace the whole budget"
                reject_override(name, value, reason, "give every limit as --config.budget.NAME")
            reject_override(name, value, f"another argument sets it to {replacement}")
    return values


def check_is_read(
    config: ConfigDict, name: str, value: Any, models: Sequence[PlannedModel], directions: Sequence[Direction]
) -> None:
    """Refuses the override `name` unless it reaches one of `models`, and that model reads it."""
    scope, setting = split_scope(name)
    if setting == "data.vocab_size":
        check_scope(config, name, value, [get_vocabulary_scopes(directions)])
        return
    candidates = [(model, scopes) for model in models for scopes in _list_scope_orders(model, setting)]
    check_scope(config, name, value, [scopes for _, scopes in candidates])
    reasons = [
        _get_unread_reason(setting, model)
        for model, scopes in candidates
        if not scope or (scope in scopes and not _find_masking_scope(config, name, value, scopes))
    ]
    if all(reasons) and (value or setting not in _FEATURE_SETTINGS):
        reject_override(name, value, reasons[0])


def check_scope(config: ConfigDict, name: str, value: Any, scope_orders: Sequence[Sequence[str]]) -> None:
    """Refuses the override `name` if its scope is in none of `scope_orders`, or is masked in all."""
    scope, setting = split_scope(name)
    if not scope:
        return
    masks = [_find_masking_scope(config, name, value, scopes) for scopes in scope_orders if scope in scopes]
    if not masks:
        known = ", ".join(dict.fromkeys(known for scopes in scope_orders for known in scopes))
        reject_override(
            name, value, f"this command reads {setting} only in the scopes {known}", "name one of those"
        )
    if all(masks):
        reject_override(name, value, f"only.{masks[0]}.{setting} has precedence", "set that instead")


def is_architecture_setting(setting: str) -> bool:
    """Returns whether `setting` is one that a model inherits from the model that it starts from."""
    return setting.startswith("model.") and not setting.endswith("dropout")


def _list_scope_orders(model: PlannedModel, setting: str) -> list[list[str]]:
    """Returns each sequence of scopes through which `setting` reaches `model`."""
    if not setting.startswith("decoding.") or model.role != "translation":
        return [model.scopes]
    # Each direction stores its own search defaults. Outside a run, the model's scopes apply first.
    if model.method:
        return [[str(direction), model.method] for direction in model.directions]
    return [[*model.scopes, str(direction)] for direction in model.directions] or [model.scopes]


def _find_masking_scope(config: ConfigDict, name: str, value: Any, scopes: Sequence[str]) -> str | None:
    """Returns the last of `scopes` that has the setting, if it replaces `value` of the override `name`."""
    setting = split_scope(name)[1]
    scoped_values = flatten(config.only)
    last_scope = [scope for scope in scopes if f"{scope}.{setting}" in scoped_values][-1]
    return None if scoped_values[f"{last_scope}.{setting}"] == value else last_scope


def _get_unread_reason(setting: str, model: PlannedModel) -> str:
    """Returns why training `model` does not read `setting`, or an empty string if it does."""
    config = model.config
    if setting == "mixing.temperature":
        has_one_corpus = len(model.directions) == 1 and not config.mixing.pretraining
        return "the model has one direction" if has_one_corpus and model.role != "lm" else ""
    if setting.startswith(_UNREAD_PREFIXES_BY_ROLE.get(model.role, ())):
        return f"a model with role={model.role} does not read it"
    if model.continues and is_architecture_setting(setting):
        return "the model has the architecture of the one that it starts from"
    match setting:
        case "optimizer.momentum" | "optimizer.newton_schulz_steps" if config.optimizer.name != "muon":
            return f"it is for Muon, and optimizer.name is {config.optimizer.name}"
        case "mixing.masking" if not config.mixing.pretraining:
            return "mixing.pretraining is 0"
        case "mixing.real_share" | "mixing.tag_synthetic" if not model.has_synthetic_data:
            return "the model reads no back-translated pairs"
        case "mixing.curriculum" if len({frozenset(direction) for direction in model.directions}) < 2:
            return "the model has one pair of languages"
    return ""
