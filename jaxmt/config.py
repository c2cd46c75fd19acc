"""Loading, overriding and checking configs. `configs/default.py` lists the settings."""

import copy
import difflib
import importlib
import itertools
import math
import pkgutil
import runpy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline import urls
from data_pipeline.corpus import Direction, parse_directions
from data_pipeline.errors import UserError
from data_pipeline.lines import PathLike
from data_pipeline.readers.records import name_monolingual_source, name_sources
from jaxmt.configs import default
from jaxmt.decoding.settings import Settings

CORPUS_ARGUMENTS = ("data", "train", "valid", "test", "dictionary")
METHODS = (
    "baseline",
    "multilingual",
    "fine_tuning",
    "back_translation",
    "length_control",
    "language_model",
    "ensemble",
    "length_penalty",
    "rerank",
    "noisy_channel",
    "mbr",
    "several_lengths",
)
_SCOPES = ("lm", "length", *METHODS[:6])
_SCOPED = (
    "data.vocab_size",
    "data.subword_sampling",
    "mixing.",
    "model.",
    "budget.",
    "optimizer.",
    "training.",
    "decoding.",
)

type _Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*choices: str) -> _Rule:
    return f"one of {', '.join(choices)}", lambda value: value in choices


_POSITIVE: _Rule = "above 0", lambda value: value > 0
_SHARE: _Rule = "at least 0 and below 1", lambda value: 0 <= value < 1
_NOT_NEGATIVE: _Rule = "at least 0", lambda value: isinstance(value, str | tuple) or value >= 0

# By the last part of a setting's name. Numbers not listed must not be negative.
_RULES: dict[str, _Rule] = {
    "seed": ("from 0 to 2147483647", lambda value: 0 <= value < 2**31),
    "device": _one_of("auto", "cpu", "gpu", "tpu", "simulated"),
    "precision": _one_of("auto", "float32", "bfloat16"),
    "norm": _one_of("rms", "layer"),
    "activation": _one_of("relu", "gelu"),
    "positions": _one_of("auto", "rotary", "sinusoids", "mixed"),
    "tied_embeddings": _one_of("all", "decoder", "none"),
    "name": _one_of("muon", "adam"),
    "schedule": _one_of("linear", "inverse_sqrt"),
    "role": _one_of("translation", "lm", "length"),
    "grid": _one_of("joint", "paper"),
    "metric": _one_of("chrF", "chrF++", "BLEU"),
    "search": _one_of("beam", "sample"),
    "methods": (
        f"auto, all, or some of {','.join(METHODS)}, each once",
        lambda value: (
            value in ("auto", "all") or len(value.split(",")) == len({*value.split(",")} & {*METHODS})
        ),
    ),
    **dict.fromkeys(
        ["token_ratio", "length_ratio"],
        ("at least 1, or the filters leave nothing", lambda value: value >= 1),
    ),
    "ensemble_size": ("at least 2", lambda value: value >= 2),
    "length_token": ("from 0 to 1", lambda value: 0 <= value <= 1),
    "max_length": ("from 1 to 1024", lambda value: 1 <= value <= 1024),
    "length_penalty": ("a number", lambda value: True),
    **dict.fromkeys(["dropout", "attention_dropout", "activation_dropout", "subword_sampling"], _SHARE),
    **dict.fromkeys(["label_smoothing", "average_over", "beta1", "beta2", "momentum"], _SHARE),
    **dict.fromkeys(["mono_share", "real_share", "lm_share", "pretraining", "masking"], _SHARE),
    **dict.fromkeys(["lines", "finalists", "finalist_lines"], _POSITIVE),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "width", "ffn_width", "heads"], _POSITIVE),
    **dict.fromkeys(["temperature", "learning_rate", "epsilon", "newton_schulz_steps"], _POSITIVE),
    **dict.fromkeys(["batch_tokens", "accumulation", "validations", "log_steps", "beam_size"], _POSITIVE),
}


def load_config(
    source: PathLike | ConfigDict = "default", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Returns a checked, locked config.

    Args:
        source: A built-in config's name, a Python file with `get_config`, or a config. Settings that it
            lacks take their defaults, but its scopes are its own.
        overrides: Values by dotted name, such as `{"model.dropout": 0.3}`. Strings are parsed to the
            setting's type.
    """
    overrides = overrides or {}
    defaults = {
        name: value for name, value in flatten(default.get_config()).items() if _setting(name) == name
    }
    chosen = flatten(source if isinstance(source, ConfigDict) else _read(str(source)))
    inherited = {
        name: value for name, value in (defaults | chosen).items() if _setting(name) not in overrides
    }
    config = ConfigDict({"only": {}})
    for name, value in (inherited | dict(overrides)).items():
        _check_name(name, defaults)
        *sections, key = name.split(".")
        parent = config
        for section in sections:
            if section not in parent:
                parent[section] = ConfigDict()
            parent = parent[section]
        parent[key] = _checked(name, value, type(defaults[_setting(name)]))
    for scope in "", *config.only:
        _check_together(scoped(config, scope))
    return config.lock()


def command_overrides(**arguments: Any) -> dict[str, Any]:
    """The settings that a command's own arguments stand for. Those that are None change nothing."""
    data_keys = (*CORPUS_ARGUMENTS, "pairs", "mono", "synthetic", "columns", "encoding")
    names = {name: f"data.{name}" for name in data_keys} | {"data": "data.paths"}
    given = {name: value for name, value in arguments.items() if value is not None}
    given |= {name: name_sources(given[name], name) for name in CORPUS_ARGUMENTS if name in given}
    if not isinstance(given.get("pairs", ""), str):
        given["pairs"] = ",".join(given["pairs"])
    if isinstance(given.get("mono"), Mapping):
        given["mono"] = list(itertools.starmap(name_monolingual_source, given["mono"].items()))
    if isinstance(given.get("encoding"), Mapping):
        given["encoding"] = ",".join(f"{file}={name}" for file, name in given["encoding"].items())
    if isinstance(given.get("columns"), Mapping):
        given["columns"] = ",".join(f"{language}={name}" for language, name in given["columns"].items())
    if given.keys() & (units := {"minutes", "epochs", "steps"}):  # any of them replaces the whole budget
        given |= {f"budget.{unit}": given.pop(unit, 0) for unit in units}
    return {names.get(name, name): value for name, value in given.items()}


def scoped(config: ConfigDict, *scopes: str) -> ConfigDict:
    """A copy with the settings of `config.only` for each scope applied, in order."""
    config = copy.deepcopy(config)
    for scope in scopes:
        config.update_from_flattened_dict(flatten(config.only.get(scope, ConfigDict())))
    return config


def for_model(config: ConfigDict, continues: bool = False, method: str = "") -> ConfigDict:
    """A copy with the scopes applied that hold for the model of `config.role` and `config.data.pairs`."""
    directions = get_directions(config)
    own = scoped(config, *get_model_scopes(config.role, directions, continues, method))
    own.data.vocab_size = vocabulary_size(config, directions)
    return own


def get_directions(config: ConfigDict) -> list[Direction]:
    """Returns the directions of `config.data.pairs`, which may be empty."""
    return parse_directions(config.data.pairs) if config.data.pairs else []


def get_model_scopes(role: str, directions: Sequence[Direction], continues: bool, method: str) -> list[str]:
    """Returns the scopes that apply to a model, from the lowest precedence to the highest."""
    scopes = [role]
    if role == "translation":
        scopes = [str(directions[0]) if len(directions) == 1 else "multilingual"]
        if continues:
            scopes.append("fine_tuning")
    return [*scopes, method] if method else scopes


def get_vocabulary_scopes(directions: Sequence[Direction]) -> list[str]:
    """Returns the scopes that apply to the joint vocabulary of `directions`, in order of precedence."""
    if len({frozenset(direction) for direction in directions}) == 1:
        return [str(direction) for direction in reversed(directions)]
    return ["multilingual"]


def vocabulary_size(config: ConfigDict, directions: Sequence[Direction]) -> int:
    """Returns the size of the joint vocabulary of `directions`."""
    return scoped(config, *get_vocabulary_scopes(directions)).data.vocab_size


def search_settings(config: ConfigDict) -> dict[str, dict[str, Any]]:
    """`config.decoding` as a route stores it: the defaults of each kind of search."""
    decoding, noisy = config.decoding, config.decoding.noisy_channel
    fused = {name: noisy[name] for name in ("length_penalty", "channel_weight", "lm_weight")}
    return {
        "beam": {"beam_size": decoding.beam_size, "length_penalty": decoding.length_penalty},
        "noisy-channel": {
            "beam_size": decoding.beam_size,
            "k2": noisy.k2,
            "channel_margin": noisy.channel_margin,
            **fused,
        },
        "rerank": {"beam_size": noisy.rerank_size, **fused},
        "mbr": {"beam_size": decoding.beam_size, "length_penalty": 0.0, **decoding.mbr.to_dict()},
        "sample": decoding.sampling.to_dict(),
    }


def settings_under(config: ConfigDict, *prefixes: str) -> dict[str, Any]:
    """The settings whose dotted names begin with any of `prefixes`."""
    return {name: value for name, value in flatten(config).items() if name.startswith(prefixes)}


def flatten(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    """All settings by dotted name."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, ConfigDict) else {prefix + key: value}
    return flat


def get_config_path(source: PathLike | ConfigDict) -> PathLike | None:
    """Returns the file that `load_config` reads for `source`, or None for an object or a built-in name."""
    return None if isinstance(source, ConfigDict) or str(source) in _list_built_in_names() else source


def _list_built_in_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(Path(default.__file__).parent)])]


def _read(source: str) -> ConfigDict:
    names = _list_built_in_names()
    if source in names:
        return importlib.import_module(f"jaxmt.configs.{source}").get_config()
    with urls.stage_input(source) as path:
        if not Path(path).is_file():
            raise UserError(f"The config {source!r} is neither a file nor one of {', '.join(names)}.")
        try:
            return ConfigDict(runpy.run_path(str(path))["get_config"]())
        except Exception as error:
            raise UserError(f"Running get_config() in {source} failed: {error!r}") from error


def split_scope(name: str) -> tuple[str, str]:
    """Returns the scope of a dotted name, or an empty string if it has none, and the name without it."""
    if not name.startswith("only.") or name.count(".") < 2:
        return "", name
    _, scope, setting = name.split(".", 2)
    return scope, setting


def parse_value(name: str, value: Any) -> Any:
    """Returns `value` converted to the type of the setting `name`."""
    return _checked(name, value, type(default.get_config()[_setting(name)]))


def _setting(name: str) -> str:
    return split_scope(name)[1]


def _check_name(name: str, defaults: Mapping[str, Any]) -> None:
    if _setting(name) not in defaults:
        raise UserError(f"There is no setting {name!r}.{_suggestion(_setting(name), defaults)}")
    if _setting(name) != name:
        scope = split_scope(name)[0]
        if scope not in _SCOPES and not _is_direction(scope):
            suggestion = _suggestion(scope, dict.fromkeys(_SCOPES))
            raise UserError(f"{name}: a scope is a direction, or one of {', '.join(_SCOPES)}.{suggestion}")
        if not _setting(name).startswith(_SCOPED):
            raise UserError(f"{name}: {_setting(name)} holds for a whole run, and cannot have a scope.")


def _is_direction(scope: str) -> bool:
    """Returns whether `scope` is a direction as `Direction` prints it, and not a method with a hyphen."""
    try:
        return str(Direction.parse(scope)) == scope and scope.lower().replace("-", "_") not in METHODS
    except UserError:
        return False


def _check_together(config: ConfigDict) -> None:
    if config.model.width % (2 * config.model.heads):
        raise UserError(f"model.width={config.model.width} must be an even multiple of model.heads.")
    if not any(config.budget.values()):
        raise UserError("The budget is empty. Give --minutes, --epochs or --steps a value above 0.")
    for search, settings in search_settings(config).items():
        Settings(search, **settings)


def _suggestion(name: str, known: Mapping[str, Any]) -> str:
    by_last_part = {key.rpartition(".")[2]: key for key in reversed(list(known))}
    close = difflib.get_close_matches(name, [*known, *by_last_part], n=1)
    return f" Did you mean {by_last_part.get(close[0], close[0])!r}?" if close else ""


def _checked(name: str, value: Any, kind: type) -> Any:
    try:
        value = _convert(value, kind)
    except (ValueError, KeyError, TypeError, OverflowError):
        wanted = {bool: "True or False", int: "a whole number", float: "a number"}.get(kind, "text")
        raise UserError(f"{name}={value} must be {wanted}.") from None
    wanted, holds = _RULES.get(name.rpartition(".")[2], _NOT_NEGATIVE)
    if not holds(value):
        raise UserError(f"{name}={value} must be {wanted}.")
    return value


def _convert(value: Any, kind: type) -> Any:
    if kind is bool:
        return {"true": True, "false": False}[str(value).lower()]
    if kind is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(item if isinstance(item, str) else str(item) for item in items)  # keeps a `PythonSource`
    if kind is str:
        return str(value)
    number = float(value)
    if not math.isfinite(number) or kind(number) != number:
        raise ValueError(value)
    return kind(number)
