"""A work directory belongs to one run. Running the same command again resumes it; another one is refused."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline import outputs
from data_pipeline.corpus import parse_monolingual
from data_pipeline.errors import UserError
from data_pipeline.lines import PathLike
from data_pipeline.readers.plan import SKIP
from data_pipeline.readers.plan_file import is_plan_file, load_plan
from jaxmt import remote
from jaxmt.bundle_format import list_bundle_paths, lock_bundle
from jaxmt.config import flatten, get_config_path, load_config, settings_under
from jaxmt.storage import write_json

_RECORD = "run.json"
_RESULTS = ("model", "checkpoints")
_OTHER_FILES = ("tokenizer.model", "log.jsonl", "left_out.json", "valid-set")
TRAINING_OUTPUTS = (_RECORD, *_RESULTS, *_OTHER_FILES, "tensorboard")
_BINDING = (
    "seed",
    "role",
    "data.",
    "mixing.",
    "model.",
    "optimizer.",
    "training.",
    "decoding.beam_size",
    "decoding.length_penalty",
)
# Fingerprints cover the text, wherever it is and however it is encoded.
_FREE = (
    "data.paths",
    "data.train",
    "data.valid",
    "data.test",
    "data.dictionary",
    "data.mono",
    "data.synthetic",
    "data.encoding",
    "data.columns",
    "training.checkpoint_minutes",
    "training.log_steps",
)


def binding_settings(config: ConfigDict) -> dict[str, Any]:
    """The settings that a model's training depends on, and that a resumed run may therefore not change."""
    return {name: value for name, value in settings_under(config, *_BINDING).items() if name not in _FREE}


@contextlib.contextmanager
def lock_workdir(workdir: PathLike) -> Iterator[None]:
    """Excludes other commands from a work directory and from its bundle."""
    with outputs.lock_directory(workdir), lock_bundle(remote.inside(workdir, "model")):
        yield


def check_inputs_are_safe(
    workdir: PathLike, output_names: Iterable[str], config: ConfigDict, config_source: PathLike | ConfigDict
) -> None:
    """Raises `UserError` if writing `output_names` in `workdir` would overwrite an input that a config names.

    Args:
        workdir: The work directory, which may be inside a corpus directory.
        output_names: The files and directories that the command writes there.
        config: The command's settings.
        config_source: What `config` was loaded from.
    """
    data = config.data
    corpora = [*data.paths, *data.train, *data.valid, *data.test, *data.dictionary, *data.synthetic]
    planned = [spec for path in data.paths if is_plan_file(path) for spec in load_plan(path)]
    corpora += [location for spec in planned if spec.split != SKIP for location in spec.locations]
    inputs = [
        *(path for path in corpora if not outputs.contains_path(path, workdir)),
        *(parse_monolingual(argument)[1] for argument in data.mono),
        *list_bundle_paths(config.extend),
        *list_bundle_paths(config.init_from),
        get_config_path(config_source),
    ]
    for name in output_names:
        outputs.check_overlap(remote.inside(workdir, name), inputs, "--workdir")


def check_names_are_free(workdir: Path, names: Sequence[str]) -> None:
    """Raises `UserError` if a directory that holds no run yet has any of `names`, which a run would write."""
    if taken := [name for name in names if (workdir / name).exists()]:
        raise UserError(
            f"{workdir} already holds {', '.join(taken)} from elsewhere. Choose another --workdir."
        )


def verify_run(workdir: Path, config: ConfigDict, fingerprints: dict[str, str]) -> dict[str, Any] | None:
    """Returns the record of the run in `workdir`, or None if it has no results. Another run is refused."""
    path = workdir / _RECORD
    has_results = any((workdir / name).exists() for name in _RESULTS)
    if not path.exists():
        check_names_are_free(workdir, (*_RESULTS, *_OTHER_FILES))
        return None
    if not has_results and not path.stat().st_size:
        return None
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        before = flatten(load_config()) | record["config"]
        data = dict(record["data"])
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"{path} is damaged, or is not jaxmt's, so the run in {workdir} cannot be identified. "
            "Choose another --workdir."
        ) from None
    if not has_results:
        return None
    changes = [
        f"{name} was {before[name]} and is now {value}"
        for name, value in binding_settings(config).items()
        if value != before[name]
    ] or [
        f"the {name} has changed" for name in fingerprints | data if fingerprints.get(name) != data.get(name)
    ]
    if changes:
        raise UserError(
            f"{workdir} holds another run: {'; '.join(changes)}. "
            "Undo that to resume it, or choose another --workdir."
        )
    return record


def record_run(
    workdir: Path, config: ConfigDict, fingerprints: dict[str, str], tokenizer_sha256: str
) -> None:
    """Writes the record that `verify_run` reads."""
    outputs.create_directory(workdir)
    record = {"config": flatten(config), "data": fingerprints, "tokenizer_sha256": tokenizer_sha256}
    write_json(workdir / _RECORD, record)
