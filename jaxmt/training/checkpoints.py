"""Saving a run so that it can resume exactly where it stopped."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

from data_pipeline import outputs
from data_pipeline.errors import UserError
from jaxmt import remote
from jaxmt.backend import processes
from jaxmt.console import say
from jaxmt.storage import (
    get_single_process_options,
    guard_orbax_save,
    load_arrays,
    record_checksums,
    write_json,
)
from jaxmt.training.progress import Progress

FORMAT = 1
_ARRAYS = "arrays"
_MARKER = "progress.json"  # written last: a directory without it is a save that never finished
_MAX_TO_KEEP = 2


class Checkpoints:
    """A directory of Orbax checkpoints, named by step, of which the newest two are kept."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def save(self, arrays: Mapping[str, np.ndarray], progress: Progress) -> None:
        """Adds a checkpoint, removes older ones once it is complete, and uploads it if the run is remote.

        It uses no device and no other process, so that a background thread can call it.
        """
        if not processes.is_primary_process():  # the others resume from a copy of the primary's directory
            return
        path = self._directory / str(progress.steps)
        try:
            with outputs.convert_write_errors(path):
                self._write(path, arrays, progress)
        except Exception as error:  # Orbax passes on whatever its storage layer raised
            if not (path / _MARKER).exists():
                for partial in path, *self._directory.glob("*.orbax-checkpoint-tmp*"):
                    outputs.delete_path(partial)
            if isinstance(error, UserError | outputs.WriteError):
                raise
            raise OSError(f"Could not save {path}; earlier checkpoints are intact. {error!s:.300}") from error
        remote.sync(path)

    def has_finished_save(self) -> bool:
        """Returns whether any save has finished."""
        return any((path / _MARKER).exists() for path in self._list_newest_first())

    def restore[State](
        self, parse: Callable[[dict[str, np.ndarray]], State]
    ) -> tuple[State, Progress] | None:
        """Returns `parse` of the newest readable checkpoint's arrays, or None if there never was one."""
        is_damaged = False
        for path in self._list_newest_first():
            if not (path / _MARKER).exists():
                say(f"The save of {path} never finished. Going back to what came before it.")
                outputs.delete_path(path)
                continue
            try:
                progress = _read_progress(path)
                return parse(load_arrays(path / _ARRAYS)), progress
            except UserError:
                raise
            except Exception as error:
                say(f"{path} is damaged ({error!s:.200}). Going back to the checkpoint before it.")
                is_damaged = True
        if is_damaged:
            raise UserError(
                f"No checkpoint in {self._directory} can be read. Delete that directory to start again."
            )
        return None

    def _write(self, path: Path, arrays: Mapping[str, np.ndarray], progress: Progress) -> None:
        for other in self._list_newest_first():
            if int(other.name) >= progress.steps:  # it could not be read when the run resumed
                outputs.delete_path(other)
        single_process = get_single_process_options()
        options = ocp.CheckpointManagerOptions(
            create=False,
            cleanup_tmp_directories=True,
            multiprocessing_options=single_process,
        )
        handlers = {_ARRAYS: ocp.PyTreeCheckpointHandler(multiprocessing_options=single_process)}
        with (
            guard_orbax_save(self._directory, arrays),
            ocp.CheckpointManager(
                self._directory.absolute(), options=options, item_handlers=handlers
            ) as manager,
        ):
            items = ocp.args.Composite(**{_ARRAYS: ocp.args.PyTreeSave(dict(arrays))})
            manager.save(progress.steps, args=items, force=True)
            manager.wait_until_finished()
            record_checksums(path / _ARRAYS)
            write_json(path / _MARKER, {"format": FORMAT, "progress": dataclasses.asdict(progress)})
            for step in sorted(manager.all_steps())[:-_MAX_TO_KEEP]:  # only now is the new one complete
                manager.delete(step)

    def _list_newest_first(self) -> list[Path]:
        paths = [path for path in self._directory.glob("*") if path.name.isdecimal() and path.is_dir()]
        return sorted(paths, key=lambda path: -int(path.name))


def _read_progress(path: Path) -> Progress:
    record = json.loads((path / _MARKER).read_bytes())
    if record["format"] > FORMAT:
        raise UserError(f"{path} has format {record['format']}; this jaxmt reads up to {FORMAT}. Upgrade it.")
    return Progress(**record["progress"])
