"""Arrays and JSON on disk. Arrays are stored whole, with no trace of the devices that held them."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from data_pipeline.outputs import (
    DISK_FULL_ERRNOS,
    check_free_space,
    create_directory,
    write_bytes,
    write_lines,
)
from jaxmt.backend import processes

_SIZES = "file_sizes.json"  # shows a truncated file at once, where Orbax would fail midway and noisily
_CHECKSUMS = "checksums.json"  # absent from the first bundles and checkpoints of format 1
_SCRATCH = "scratch.npz"  # only ever in the directories that other processes discard
_OVERHEAD_BYTES = 64 << 10  # upper bounds on Orbax's metadata: for a checkpoint, and for each array
_OVERHEAD_BYTES_PER_ARRAY = 8 << 10


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Writes named arrays as an Orbax checkpoint, in a directory that must not exist yet."""
    if not processes.is_primary_process():  # Orbax writes arrays in the first process only
        create_directory(path)
        np.savez(path / _SCRATCH, **arrays)
        return
    with guard_orbax_save(path.parent, arrays), _checkpointer() as checkpointer:
        checkpointer.save(path.absolute(), jax.tree.map(np.asarray, dict(arrays)))
    write_bytes(path / "commit_success.txt", b"")  # Orbax puts the directory's absolute path in it
    record_checksums(path)


def record_checksums(path: Path) -> None:
    """Adds the checksums and sizes that `load_arrays` verifies to the Orbax checkpoint at `path`."""
    names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    write_json(path / _CHECKSUMS, {name: _hash_file(path / name) for name in names})
    # The checksum file is listed too, so that its loss is not taken for an older format.
    write_json(path / _SIZES, {name: (path / name).stat().st_size for name in [*names, _CHECKSUMS]})


def list_array_files(path: Path) -> list[Path]:
    """Returns the files that `save_arrays` wrote at `path`, or none if their list cannot be read."""
    if (path / _SCRATCH).exists():
        return [path / _SCRATCH]
    try:
        return [path / name for name in [_SIZES, *json.loads((path / _SIZES).read_bytes())]]
    except (OSError, ValueError, TypeError):
        return []


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Reads what `save_arrays` wrote. Raises `OSError` if a file has another size or checksum."""
    if (path / _SCRATCH).exists():
        with np.load(path / _SCRATCH) as arrays:
            return dict(arrays)
    for name, size in json.loads((path / _SIZES).read_bytes()).items():
        if (path / name).stat().st_size != size:
            raise OSError(f"wrong size of {name} in {path}: expected {size:,} bytes")
    if (path / _CHECKSUMS).exists():
        for name, checksum in json.loads((path / _CHECKSUMS).read_bytes()).items():
            if _hash_file(path / name) != checksum:
                raise OSError(f"wrong checksum of {name} in {path}")
    with _checkpointer() as checkpointer:
        return checkpointer.restore(path.absolute())


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def guard_orbax_save(directory: Path, arrays: Mapping[str, Any]) -> Iterator[None]:
    """Wraps a save of `arrays` below `directory`, so that a full disk gives one `OSError` with its `errno`.

    Space is checked first, because Orbax and TensorStore print a traceback for each array that fails.
    """
    create_directory(directory)
    array_bytes = sum(array.nbytes + _OVERHEAD_BYTES_PER_ARRAY for array in arrays.values())
    check_free_space(directory, _OVERHEAD_BYTES + array_bytes)
    try:
        yield
    except Exception as error:  # TensorStore raises ValueError, with the cause only in its text
        for code in DISK_FULL_ERRNOS:
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
        raise


def get_single_process_options() -> ocp.options.MultiprocessingOptions:
    """Returns options under which Orbax does not wait for the other processes."""
    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(index, {index}, barrier_sync_key_prefix=str(index))


def _checkpointer() -> ocp.Checkpointer:
    options = get_single_process_options()
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def write_json(path: Path, value: Any) -> None:
    """Writes readable JSON, whole or not at all."""
    write_lines(path, [json.dumps(value, indent=2, ensure_ascii=False)])
