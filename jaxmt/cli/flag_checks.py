"""Refusal of flags that a command would otherwise accept and ignore."""

import argparse
from typing import Any

from data_pipeline.errors import UserError

_PATH_SETTINGS = (
    "init_from",
    "extend",
    *(f"data.{name}" for name in ("paths", "train", "valid", "test", "dictionary", "mono", "synthetic")),
)
_SETTINGS_BY_FLAG = {
    "device": "device",
    "precision": "precision",
    "encoding": "data.encoding",
    "columns": "data.columns",
    "grid": "tuning.grid",
}


class _StoreOnce(argparse.Action):
    """Stores a value, and refuses a different second one where that would drop a path or a list.

    For a number, a choice or a scalar setting, the last value wins, so that a script can append its own.
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        first_value = vars(namespace).setdefault("first_values", {}).setdefault(self.dest, values)
        if values != first_value and not self._is_scalar():
            parser.error(f"{option_string} takes one value, but was given {first_value} and {values}.")
        setattr(namespace, self.dest, values)

    def _is_scalar(self) -> bool:
        if self.dest.startswith("--config."):
            return self.dest.removeprefix("--config.") not in _PATH_SETTINGS
        return self.type in (int, float) or self.choices is not None


def reject_repeated_flags(parser: argparse.ArgumentParser) -> None:
    """Makes the flags that are later added to `parser` refuse a second path or list."""
    for action in None, "store":
        parser.register("action", action, _StoreOnce)


def reject_unused_flags(arguments: argparse.Namespace) -> None:
    """Raises a `UserError` if one flag of `arguments` makes another ineffective."""
    flags = vars(arguments)
    for flag, setting in _SETTINGS_BY_FLAG.items():
        value = flags.get(flag)
        if value not in (None, "auto") and arguments.overrides.get(setting, value) != value:
            raise UserError(
                f"--{flag} {value} conflicts with --config.{setting}={arguments.overrides[setting]}. "
                "Remove one of them."
            )
    if flags.get("language") and flags.get("pair"):
        raise UserError("--pair has no effect with --language, which uses a language model. Remove --pair.")
    if flags.get("language") and len(flags.get("model", ())) > 1:
        raise UserError("--language uses one language model, and not an ensemble. Give one --model.")
    if flags.get("columns") and flags.get("input", "") in (None, "-"):
        raise UserError("--columns has no effect on standard input. Name the table with --input.")
