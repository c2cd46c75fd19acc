"""A bundle's files. `docs/bundle.md` gives the format."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from data_pipeline import outputs, urls
from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.length_statistics import LengthStatistics
from data_pipeline.lines import PathLike
from data_pipeline.normalize import SourceForm
from data_pipeline.profile import Profile
from data_pipeline.style import OutputStyle
from data_pipeline.tokenizer import Tokenizer
from data_pipeline.vocabulary import Language, Vocabulary
from jaxmt import remote
from jaxmt.console import say
from jaxmt.models.architecture import Architecture
from jaxmt.routes import Model, Route
from jaxmt.storage import list_array_files, load_arrays, save_arrays, write_json

if TYPE_CHECKING:
    from jaxmt.bundle import Bundle

FORMAT = 1
MANIFEST = "manifest.json"
TOKENIZER = "tokenizer.model"


class BundleContents(NamedTuple):
    """The fields of a bundle."""

    vocabulary: Vocabulary
    models: dict[str, Model]
    routes: dict[Direction, Route]


@contextlib.contextmanager
def lock_bundle(location: PathLike) -> Iterator[None]:
    """Excludes other writers from a bundle, which need not exist, and recovers from an interrupted save."""
    with outputs.lock_replaceable_directory(location):
        if not urls.is_url(location):
            _recover(Path(location))
        yield


def save_bundle(contents: BundleContents, path: PathLike) -> None:
    """Writes a directory at a path or a URL. It replaces an existing bundle, and keeps any other files."""
    with lock_bundle(path), remote.mirror_directory(path) as directory:
        is_occupied = directory.exists() and (not directory.is_dir() or any(directory.iterdir()))
        if is_occupied and _read_model_names(directory) is None:
            raise UserError(f"{path} holds something other than a bundle, and was left alone.")
        write_bundle(contents, directory, keep_previous=False)


def write_bundle(contents: "BundleContents | Bundle", path: Path, keep_previous: bool) -> Path | None:
    """Replaces the local bundle `path` once the new one is complete. The caller holds the lock.

    Args:
        contents: The new bundle.
        path: Its directory, in which files that are not part of a bundle are preserved.
        keep_previous: Whether to keep the old bundle under another name, if it differs from the new one.

    Returns:
        The new name of the old bundle, if it was kept.
    """
    _recover(path)
    backup = outputs.replace_directory(
        path,
        functools.partial(_write, contents),
        _list_own_files,
        lambda old, new: keep_previous and _read_metadata(old) != _read_metadata(new),
    )
    if backup:
        say(f"The bundle that was in {path} is kept as {backup}, with any settings that were tuned for it.")
    return backup


def list_bundle_paths(location: PathLike | None) -> list[PathLike]:
    """Returns the paths that loading a bundle reads, for `outputs.check_output`."""
    if not location:
        return []
    paths = [remote.inside(location, name) for name in (MANIFEST, TOKENIZER, "models")]
    directory = urls.resolve_location(location)
    if isinstance(directory, Path):  # each of its files may be a link to one elsewhere
        paths += _list_own_files(directory)
    return paths


def is_bundle_intact(path: Path) -> bool:
    """Returns whether `path` holds a bundle that loads."""
    try:
        _load_directory(path)
    except UserError:
        return False
    return True


def _recover(path: Path) -> None:
    if backup := outputs.recover_directory(path, _list_own_files):
        say(f"An earlier save of {path} was interrupted. The bundle that it replaced is kept as {backup}.")


def _read_model_names(path: Path) -> list[str] | None:
    """Returns the models that a bundle lists, or None if `path` has no readable manifest of a bundle."""
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        return list(map(str, manifest["models"])) if "routes" in manifest else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _list_own_files(path: Path) -> list[Path]:
    names = _read_model_names(path)
    models = path.glob("models/*") if names is None else (path / "models" / name for name in names)
    files = [path / MANIFEST, path / TOKENIZER]
    for model in models:
        files += [model / "model.json", *list_array_files(model / "weights")]
    return [file for file in files if os.path.lexists(file)]


def _read_metadata(path: Path) -> dict[Path, bytes]:
    """Returns all that distinguishes trained bundles: a model's name is a hash of its weights."""
    files = [file for file in _list_own_files(path) if file.name in (MANIFEST, TOKENIZER, "model.json")]
    return {file.relative_to(path): file.read_bytes() for file in files}


def save_manifest(contents: BundleContents, path: PathLike) -> None:
    """Updates the routes of a directory that already holds this bundle's models."""
    with lock_bundle(path):
        write_manifest(contents, path)


def write_manifest(contents: "BundleContents | Bundle", path: PathLike) -> None:
    """Does what `save_manifest` does, for a caller that holds the lock."""
    languages = contents.vocabulary.languages
    manifest = {
        "format": FORMAT,
        "languages": [{"code": code, **dataclasses.asdict(languages[code])} for code in languages],
        "models": list(contents.models),
        "routes": {str(direction): dataclasses.asdict(route) for direction, route in contents.routes.items()},
    }
    with urls.stage_output(remote.inside(path, MANIFEST)) as manifest_path:
        write_json(manifest_path, manifest)


def _write(contents: "BundleContents | Bundle", path: Path) -> None:
    tokenizer = contents.vocabulary.tokenizer
    outputs.write_bytes(path / TOKENIZER, tokenizer.model)
    for name, model in contents.models.items():
        _write_model(path / "models" / name, model, tokenizer)
    write_manifest(contents, path)


def load_bundle(path: PathLike) -> BundleContents:
    """Reads a directory that `save_bundle` wrote on any machine, from a path or a URL."""
    with urls.stage_input(path) as directory:
        return _load_directory(outputs.find_current_directory(Path(directory)))


def _load_directory(path: Path) -> BundleContents:
    if not (path / MANIFEST).is_file():
        hint = f" Did you mean {path / 'model'}?" if (path / "model" / MANIFEST).is_file() else ""
        raise UserError(f"{path} is not a jaxmt bundle: it has no {MANIFEST}.{hint}")
    try:
        return _read(path)
    except UserError:
        raise
    except Exception as error:  # JSON, SentencePiece and Orbax each have errors of their own
        raise UserError(f"The bundle {path} is damaged or incomplete: {error!s:.300}") from error


def _read(path: Path) -> BundleContents:
    manifest = json.loads((path / MANIFEST).read_bytes())
    if manifest["format"] > FORMAT:
        raise UserError(
            f"{path} has format {manifest['format']}; this jaxmt reads up to {FORMAT}. Upgrade it."
        )
    tokenizer = Tokenizer((path / TOKENIZER).read_bytes())
    languages = {
        entry["code"]: Language(
            SourceForm(**entry["source_form"]),
            OutputStyle(**entry["style"]),
            Profile(**entry["profile"]),
            entry.get("min_row_count", 1),
        )
        for entry in manifest["languages"]
    }
    routes = {
        Direction.parse(pair): Route(**route | {"lengths": LengthStatistics(**route["lengths"])})
        for pair, route in manifest["routes"].items()
    }
    models = {name: _read_model(path / "models" / name, tokenizer) for name in manifest["models"]}
    return BundleContents(Vocabulary(tokenizer, languages), models, routes)


def _write_model(path: Path, model: Model, tokenizer: Tokenizer) -> None:
    save_arrays(path / "weights", model.weights)
    card = {
        "architecture": dataclasses.asdict(model.architecture),
        "directions": list(map(str, model.directions)),
        "lm_languages": model.lm_languages,
        "language_tags": model.language_tags,
        "length_token": model.length_token,
        "training": model.training,
        "tokenizer_sha256": tokenizer.fingerprint,
    }
    write_json(path / "model.json", card)


def _read_model(path: Path, tokenizer: Tokenizer) -> Model:
    card = json.loads((path / "model.json").read_bytes())
    if card["tokenizer_sha256"] != tokenizer.fingerprint:
        raise UserError(f"{path} was trained with another vocabulary than this bundle's tokenizer.model.")
    return Model(
        Architecture(**card["architecture"]),
        {name: array.astype("float32", copy=False) for name, array in load_arrays(path / "weights").items()},
        tuple(map(Direction.parse, card["directions"])),
        tuple(card["lm_languages"]),
        card["language_tags"],
        card["length_token"],
        card["training"],
    )
