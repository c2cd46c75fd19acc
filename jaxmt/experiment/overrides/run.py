"""The checks of `run`, against the models that its methods train."""

import functools
from collections.abc import Sequence

from ml_collections import ConfigDict

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from jaxmt.config import flatten, get_directions, split_scope, vocabulary_size
from jaxmt.experiment.corpora import reads_monolingual
from jaxmt.experiment.methods import all_directions, chosen_methods
from jaxmt.experiment.model_methods import USE_THE_REVERSE
from jaxmt.experiment.overrides.commands import FINALIST_SETTINGS
from jaxmt.experiment.overrides.models import (
    Overrides,
    PlannedModel,
    check_is_read,
    parse_overrides,
    reject_override,
)

# A run reads the settings with these prefixes only if it has one of the methods.
_METHODS_BY_PREFIX = {
    "backtranslation.": ("back_translation",),
    "run.ensemble_size": ("ensemble",),
    "run.continue_training": ("back_translation", "length_control"),
    "tuning.grid": ("length_penalty", "rerank", "noisy_channel", "several_lengths"),
    **dict.fromkeys(FINALIST_SETTINGS, ("noisy_channel",)),
}


def check_run_overrides(config: ConfigDict, overrides: Overrides | None, arguments: Overrides) -> None:
    """Raises a `UserError` if the run would ignore one of `overrides`, `--mono` or a vocabulary size.

    The arguments are those of `check_train_overrides`.
    """
    methods = chosen_methods(config)
    values = parse_overrides(overrides, arguments)
    if not (models := _plan_models(config, methods)):
        return  # without directions, reading the corpus raises the relevant error
    directions = all_directions(get_directions(config), methods)
    _check_vocabulary_sizes(config, models, directions)
    for name, value in values.items():
        for prefix, readers in _METHODS_BY_PREFIX.items():
            if name.startswith(prefix) and not {*readers} & {*methods}:
                reason = f"this run's methods are {','.join(methods)}"
                reject_override(name, value, reason, f"add {' or '.join(readers)} to --config.run.methods")
        if name.endswith(".budget.minutes") and value:
            reject_override(
                name, value, "a run divides its minutes itself", "limit that scope's epochs or steps"
            )
        check_is_read(config, name, value, models, directions)
    has_reader = "back_translation" in methods or any(
        model.role == "lm" or (model.role == "translation" and reads_monolingual(model.config))
        for model in models
    )
    if (values | dict(arguments)).get("data.mono") and not has_reader:
        raise UserError(
            f"--mono has no effect: none of the methods {','.join(methods)} reads it. "
            "Remove it, or add back_translation or language_model to --config.run.methods."
        )


def list_fixed_settings(config: ConfigDict, overrides: Overrides | None) -> list[str]:
    """Returns the names that the recipe must not set: `overrides`, and fine-tuning's copies of their values.

    The scope `fine_tuning` has precedence over a direction's, so changing a copy would mask the override.
    """
    values = flatten(config)
    copies = {name: f"only.fine_tuning.{split_scope(name)[1]}" for name in overrides or ()}
    return [*copies, *(copy for name, copy in copies.items() if values.get(copy) == values[name])]


def _plan_models(config: ConfigDict, methods: Sequence[str]) -> list[PlannedModel]:
    """Returns the models that `methods` can train."""
    if not (requested := get_directions(config)):
        return []
    directions = all_directions(requested, methods)
    # The reverse directions have baselines only if a method needs them before there is a multilingual model.
    first_user = next((name for name in methods if name in ("multilingual", *USE_THE_REVERSE)), None)
    baseline_directions = requested if first_user == "multilingual" else directions
    plan_model = functools.partial(PlannedModel, config)
    continues = config.run.continue_training
    models_by_method = {
        "baseline": [plan_model("translation", [d], "baseline") for d in baseline_directions],
        "multilingual": [plan_model("translation", directions, "multilingual")],
        "fine_tuning": [plan_model("translation", [d], "fine_tuning", True) for d in requested],
        "back_translation": [
            plan_model("translation", [d], "back_translation", continues, True) for d in requested
        ],
        "length_control": [
            plan_model("length", requested),
            *(plan_model("translation", [d], "length_control", continues) for d in requested),
        ],
        "language_model": [
            plan_model("lm", [d for d in requested if d.target == language], "language_model")
            for language in {direction.target for direction in requested}
        ],
    }
    return [model for method in methods for model in models_by_method.get(method, [])]


def _check_vocabulary_sizes(
    config: ConfigDict, models: Sequence[PlannedModel], directions: Sequence[Direction]
) -> None:
    """Refuses a run whose one vocabulary is not of the size that a bilingual model's scope sets."""
    shared_size = vocabulary_size(config, directions)
    scoped_values = flatten(config.only)
    for model in models:
        if model.role != "translation" or model.continues or len(model.directions) > 1:
            continue
        (direction,) = model.directions
        if (size := scoped_values.get(f"{direction}.data.vocab_size", shared_size)) != shared_size:
            pairs = ",".join(str(d) for d in get_directions(config) if {*d} == {*direction}) or direction
            raise UserError(
                f"{direction} has data.vocab_size={size}, but a run makes one bundle, whose models share one "
                f"vocabulary of {shared_size}. Run --pairs {pairs} separately, with its own --workdir, or "
                f"share one size: give --config.data.vocab_size={shared_size}, and no --config.only size."
            )
