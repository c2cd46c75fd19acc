"""`data.toml`: the data plan as a file that a user can edit. `docs/input.md` lists its keys."""

import dataclasses
import difflib
import hashlib
import itertools
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from data_pipeline import urls
from data_pipeline.errors import UserError, restore_urls
from data_pipeline.lines import read_lines
from data_pipeline.outputs import create_directory, write_lines
from data_pipeline.readers import formats
from data_pipeline.readers.plan import DICTIONARY, SKIP, DataPlan, SourceSpec
from data_pipeline.readers.split_names import SPLITS

_INTRODUCTION = "# A jaxmt data plan. Edit it, and pass it as --data. An edited plan is never overwritten."
_CHECKSUM_PREFIX = "# Checksum: "


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_integer(value: Any, minimum: int) -> bool:
    return type(value) is int and value >= minimum


def _is_column(value: Any) -> bool:
    return _is_text(value) or _is_integer(value, 1)


def _is_table_of(is_valid: Callable[[Any], bool], value: Any) -> bool:
    return isinstance(value, dict) and all(map(is_valid, value.values()))


_KEYS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "path": ("a string", _is_text),
    "files": ("a table of two paths by language", lambda v: _is_table_of(_is_text, v) and len(v) == 2),
    "sheet": ("a string", _is_text),
    "split": ("train, valid, test, dictionary or skip", lambda v: v in (*SPLITS, DICTIONARY, SKIP)),
    "hold_out": ("true or false", lambda v: isinstance(v, bool)),
    "weight": ("an integer from 1 to 1000", lambda v: _is_integer(v, 1) and v <= 1000),
    "columns": ("a table of headers or numbers from 1, by language", lambda v: _is_table_of(_is_column, v)),
    "header_row": ("a row's number, or 0", lambda v: _is_integer(v, 0)),
    "split_column": ("a header, a number from 1, or an empty string", _is_column),
    "split_values": (
        "a table of train, valid, test or skip, by value",
        lambda v: _is_table_of((*SPLITS, SKIP).__contains__, v),
    ),
    "encoding": (
        "a string, or a table of strings by language",
        lambda v: _is_text(v) or _is_table_of(_is_text, v),
    ),
    "delimiter": ("one character", lambda v: _is_text(v) and len(v) == 1 and v not in '"\r\n'),
}
_TABLE_KEYS = {"sheet", "columns", "header_row", "split_column", "split_values", "delimiter"}


def is_plan_file(location: str) -> bool:
    """Returns whether `location` has a plan's suffix."""
    return formats.get_suffix(location) == ".toml"


def load_plan(location: str) -> list[SourceSpec]:
    """Reads and checks a plan. Its relative paths are resolved against its own directory."""
    try:
        document = tomllib.loads("\n".join(read_lines(location)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{location} is not valid TOML: {error}.") from None
    entries = document.get("source")
    if document.keys() != {"source"} or not isinstance(entries, list):
        raise UserError(f"{location} must hold [[source]] tables, and nothing else.")
    return [_parse_entry(entry, location, f"{location}, source {n}") for n, entry in enumerate(entries, 1)]


def _parse_entry(entry: Any, location: str, origin: str) -> SourceSpec:
    if not isinstance(entry, dict) or ("path" in entry) == ("files" in entry):
        raise UserError(f"{origin} must have either path or files.")
    for key, value in entry.items():
        if key not in _KEYS:
            suggestion = "".join(f" Did you mean {k!r}?" for k in difflib.get_close_matches(key, _KEYS, n=1))
            raise UserError(f"{origin}: there is no key {key!r}.{suggestion}")
        expected, is_valid = _KEYS[key]
        if not is_valid(value):
            raise UserError(f"{origin}: {key} = {value!r} must be {expected}.")
        if key in _TABLE_KEYS and "files" in entry:
            raise UserError(f"{origin}: {key} is for a table, and not for aligned files.")
    spec = SourceSpec(**entry)
    if not isinstance(spec.encoding, str) and not spec.encoding.keys() <= spec.files.keys():
        raise UserError(f"{origin}: encoding by language needs files in those languages.")
    if spec.weight != 1 and spec.split in ("valid", "test"):
        raise UserError(f"{origin}: weight is for training data, and not for split = {spec.split!r}.")
    return _map_locations(spec, lambda path: _resolve(path, location))


def _resolve(path: str, plan_location: str) -> str:
    if urls.is_url(path) or formats.is_virtual(path):
        return path
    expanded = Path(path).expanduser()
    if urls.is_url(plan_location) and not expanded.is_absolute():
        return f"{plan_location.rpartition('/')[0]}/{path}"
    return str(Path(plan_location).parent / expanded)


def _map_locations(spec: SourceSpec, function: Callable[[str], str]) -> SourceSpec:
    files = {code: function(path) for code, path in spec.files.items()}
    return dataclasses.replace(spec, path=spec.path and function(spec.path), files=files)


def format_entry(spec: SourceSpec) -> str:
    """Returns one `[[source]]` table, with absolute paths and without the keys that are unset."""

    def make_absolute(location: str) -> str:
        location = restore_urls(location)
        is_local = not urls.is_url(location) and not formats.is_virtual(location)
        return os.path.abspath(location) if is_local else str(location)  # noqa: PTH100 (it keeps symlinks)

    spec = _map_locations(spec, make_absolute)
    defaults = SourceSpec()
    keys = [key for key in _KEYS if getattr(spec, key) != getattr(defaults, key)]
    return "\n".join(["[[source]]", *(_format_assignment(key, getattr(spec, key)) for key in keys)])


def _format_assignment(key: str, value: Any) -> str:
    if isinstance(value, Mapping):  # inline, which tomli_w does not offer
        return f"{key} = {{ {', '.join(itertools.starmap(_format_assignment, value.items()))} }}"
    return tomli_w.dumps({key: value}).strip().replace("\t", "\\t")


def format_advice(spec: SourceSpec) -> str:
    """Returns the end of an error message, which shows how to state `spec`."""
    return f"Save this as plan.toml, correct it if need be, and add --data plan.toml:\n{format_entry(spec)}"


def save_plan(plan: DataPlan, directory: Path, replace: bool = True) -> Path:
    """Writes `data.toml`, or `data-2.toml` and so on if that must be kept, and returns its path.

    Args:
        plan: What to write.
        directory: Where to write it.
        replace: Whether to overwrite a different plan that jaxmt wrote, and that nobody has edited.
    """
    lines = [_INTRODUCTION]
    for source in plan.sources:
        lines += ["", *map(_format_comment, source.describe_rows()), *format_entry(source.spec).split("\n")]
    for spec, reason, split in plan.skipped:
        lines += [
            "",
            _format_comment(reason),
            *format_entry(dataclasses.replace(spec, split=split)).split("\n"),
        ]
    lines += ["", _format_checksum(lines)]
    inputs = {Path(location).resolve() for location in plan.arguments}
    for number in itertools.count(1):
        path = directory / ("data.toml" if number == 1 else f"data-{number}.toml")
        existing = path.read_text("utf-8", "replace").split("\n")[:-1] if path.is_file() else []
        if existing == lines or inputs == {path.resolve()}:
            break
        is_unedited = existing[-1:] == [_format_checksum(existing[:-2])]
        if not path.exists() or (replace and is_unedited and path.resolve() not in inputs):
            create_directory(directory)
            write_lines(path, lines)
            break
    return path


def _format_comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else " " for c in restore_urls(text).partition("\n")[0])


def _format_checksum(lines: list[str]) -> str:
    return _CHECKSUM_PREFIX + hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()[:16]
