"""The checks of `train`, `tune` and `backtranslate`."""

from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.errors import UserError
from jaxmt.bundle import Bundle
from jaxmt.config import get_directions, split_scope
from jaxmt.experiment.overrides.models import (
    Overrides,
    PlannedModel,
    check_is_read,
    check_scope,
    is_architecture_setting,
    parse_overrides,
    reject_override,
)
from jaxmt.routes import Model

_INFERENCE_SETTINGS = ("device", "precision", "data.encoding", "data.columns")
_CORPUS_SETTINGS = tuple(
    f"data.{name}" for name in ("paths", "train", "valid", "test", "dictionary", "pairs", "split_seed")
)
FINALIST_SETTINGS = ("tuning.finalists", "tuning.finalist_lines")


def check_train_overrides(
    config: ConfigDict,
    overrides: Overrides | None,
    arguments: Overrides,
    base: Bundle | None,
    origin: Model | None,
) -> None:
    """Raises a `UserError` if `train` would ignore one of `overrides`.

    Args:
        config: The config, with `overrides` and `arguments` applied.
        overrides: The settings that the caller gave by dotted name.
        arguments: The settings that the command's own arguments stand for.
        base: The bundle whose vocabulary the model takes, if any.
        origin: The model that it starts from, if any.
    """
    values = parse_overrides(overrides, arguments)
    directions = get_directions(config)
    model = PlannedModel(
        config,
        config.role,
        directions,
        has_synthetic_data=bool(config.data.synthetic),
        continues=origin is not None,
    )
    for name, value in values.items():
        setting = split_scope(name)[1]
        if setting.startswith(("run.", "tuning.", "backtranslation.")):
            reject_override(name, value, "jaxmt train does not read it", "give it to jaxmt run")
        if origin and is_architecture_setting(setting):
            _check_matches_origin(name, value, origin)
            check_scope(config, name, value, [model.scopes])
        else:
            check_is_read(config, name, value, [model], directions)
        if base and setting == "data.vocab_size":
            _check_matches_vocabulary(name, value, base, origin)


def check_tune_overrides(
    overrides: Overrides | None, arguments: Overrides, searches: Sequence[str] | None
) -> None:
    """Raises a `UserError` if tuning `searches` would ignore one of `overrides`."""
    for name, value in parse_overrides(overrides, arguments).items():
        if name not in (*_INFERENCE_SETTINGS, *_CORPUS_SETTINGS) and not name.startswith("tuning."):
            reject_override(name, value, "jaxmt tune does not read it", "give it to jaxmt train or jaxmt run")
        if name in FINALIST_SETTINGS and searches and "noisy-channel" not in searches:
            reject_override(
                name, value, "only noisy-channel search has finalists", "add --search noisy-channel"
            )


def check_backtranslate_overrides(overrides: Overrides | None, search: str | None) -> None:
    """Raises a `UserError` if back-translation with the argument `search` would ignore one of `overrides`."""
    for name, value in parse_overrides(overrides, {}).items():
        if name == "backtranslation.search" and search not in (None, value):
            reject_override(name, value, f"--search {search} replaces it", "remove --search")
        if name not in _INFERENCE_SETTINGS and not name.startswith("backtranslation."):
            is_search_setting = name == "seed" or name.startswith("decoding.")
            alternative = (
                "use a search option, such as --beam-size or --seed"
                if is_search_setting
                else "give it to jaxmt train or jaxmt run"
            )
            reject_override(name, value, "jaxmt backtranslate does not read it", alternative)


def _check_matches_origin(name: str, value: Any, origin: Model) -> None:
    actual = getattr(origin.architecture, name.rpartition(".")[2])
    if value not in (actual, "auto"):
        raise UserError(
            f"{name}={value} was asked for, but the model to start from has {actual}. "
            "Remove it, or train without --init-from."
        )


def _check_matches_vocabulary(name: str, value: int, base: Bundle, origin: Model | None) -> None:
    """Refuses a size other than that of the vocabulary of `base`, or the bound that it was learned with."""
    size = len(base.vocabulary.tokenizer)
    models = [*base.models.values(), *([origin] if origin else [])]
    if value not in [size, *(model.training.get("settings", {}).get("data.vocab_size") for model in models)]:
        reject_override(name, value, f"--extend and --init-from keep the bundle's vocabulary of {size:,} ids")
