"""Units of work that are done once: each is keyed by its inputs, and finished by a marker written last."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from data_pipeline.outputs import create_directory, delete_path
from jaxmt import remote
from jaxmt.backend import processes
from jaxmt.console import say
from jaxmt.storage import write_json

_MARKER = "done.json"
# A finished stage does not need these, and one that is redone resumes from them.
_TRAINING_STATE = ("checkpoints", "tensorboard", "log.jsonl", "run.json")


def key(inputs: Any) -> str:
    """A short hash of JSON data."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:10]


@dataclasses.dataclass(frozen=True)
class Stage:
    """A finished piece of work: where its files are, what it returned and how long it took."""

    folder: Path
    result: dict[str, Any]
    seconds: float


class Stages:
    """A directory of stages, and the clock of the run that uses them.

    A stage whose inputs have changed gets a new directory, so going back to earlier settings costs nothing.
    """

    def __init__(self, directory: Path, started: float) -> None:
        self.directory = directory
        self._clock_zero = started
        self._seen: dict[Path, Stage] = {}

    @property
    def seconds(self) -> float:
        """The time since the start, plus what reused work took when it was done."""
        return processes.broadcast_object(time.monotonic() - self._clock_zero)

    def advance_clock(self, seconds: float) -> None:
        """Counts `seconds` of reused work."""
        self._clock_zero -= seconds

    def run(
        self, name: str, inputs: Any, work: Callable[[Path], dict[str, Any]], outputs: Sequence[str] = ()
    ) -> Stage:
        """Returns the stage, calling `work` with its directory unless it is finished and intact.

        Args:
            name: For people.
            inputs: All that the result depends on, as JSON data.
            work: Returns JSON data. It can resume from what it finds in the directory, and if it does so,
                should return the `seconds` that it took in all.
            outputs: The files and directories that later stages read. If one is missing or has changed in
                size, the stage is redone.
        """
        directory = self.directory / f"{name.replace(' ', '-').replace(':', '-')}-{key(inputs)}"
        if directory not in self._seen:
            start_time = time.monotonic()
            stage = _load_stage(directory, outputs)
            if stage is None:
                if (directory / _MARKER).exists():
                    say(f"{directory} is damaged or incomplete, so its work is redone.")
                    _delete_results(directory)
                create_directory(directory)
                result = json.loads(json.dumps(work(directory)))  # as a later run will read it
                seconds = max(time.monotonic() - start_time, result.get("seconds", 0))
                stage = Stage(directory, *processes.broadcast_object((result, seconds)))
                sizes = _get_file_sizes(directory, outputs)
                record = {
                    "inputs": inputs,
                    "result": stage.result,
                    "seconds": stage.seconds,
                    "file_sizes": sizes,
                }
                write_json(directory / _MARKER, record)
                remote.sync(directory)
            self.advance_clock(stage.seconds - (time.monotonic() - start_time))
            self._seen[directory] = stage
        return self._seen[directory]


def _load_stage(directory: Path, outputs: Sequence[str]) -> Stage | None:
    """Returns the stage in `directory`, or None unless its marker and its outputs are intact."""
    try:
        record = json.loads((directory / _MARKER).read_bytes())
        stage = Stage(directory, dict(record["result"]), float(record["seconds"]))
        if "file_sizes" in record:
            is_intact = record["file_sizes"].items() <= _get_file_sizes(directory, outputs).items()
        else:  # release 0.1.0 recorded no sizes
            is_intact = all(_get_file_sizes(directory, [name]) for name in outputs)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return stage if is_intact else None


def _get_file_sizes(directory: Path, outputs: Sequence[str]) -> dict[str, int]:
    paths = [
        path for name in outputs for pattern in (name, f"{name}/**/*") for path in directory.glob(pattern)
    ]
    return {
        path.relative_to(directory).as_posix(): path.stat().st_size
        for path in paths
        if path.is_file() and path.name != _MARKER
    }


def _delete_results(directory: Path) -> None:
    """Deletes all but `_TRAINING_STATE`. The marker goes last, so an interrupted deletion is repeated."""
    for path in sorted(directory.iterdir(), key=lambda path: path.name == _MARKER):
        if path.name not in _TRAINING_STATE:
            delete_path(path)
