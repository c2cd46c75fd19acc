"""Writing files, whole or not at all."""

import contextlib
import gzip
import io
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from data_pipeline import urls
from data_pipeline.outputs.failures import convert_disk_full_errors, convert_write_errors
from data_pipeline.urls import PathLike


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[TextIO]:
    """Opens a UTF-8 file that replaces the file or URL `path` only once it is complete, gzipped for `.gz`."""
    with _replace_file(path) as file:
        stream = gzip.GzipFile("", "wb", fileobj=file) if Path(path).suffix == ".gz" else file
        with io.TextIOWrapper(stream, encoding="utf-8", newline="\n") as text_file:
            yield text_file


def write_lines(path: PathLike, lines: Iterable[str]) -> None:
    """Writes `lines` to the file or URL `path`, whole or not at all."""
    with replacing(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def write_bytes(path: PathLike, data: bytes) -> None:
    """Writes `data` to the file or URL `path`, whole or not at all."""
    with _replace_file(path) as file:
        file.write(data)


def append_bytes(path: Path, data: bytes, *, offset: int | None = None, sync: bool = False) -> None:
    """Appends `data` to a local file, whole or not at all.

    Args:
        path: The file, which is created if it does not exist.
        data: The bytes to append.
        offset: The size to truncate the file to first, if any.
        sync: Whether to wait until the data is on disk.
    """
    with convert_write_errors(path), path.open("ab", buffering=0) as file:
        size = file.tell() if offset is None else file.truncate(offset)
        try:
            while data:
                data = data[file.write(data) :]
            if sync:
                os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise


def is_stream(path: Path) -> bool:
    """Returns whether `path` is a pipe, a device or an open descriptor, none of which can be replaced."""
    is_descriptor = path in (Path("/dev/stdout"), Path("/dev/stderr")) or path.parent == Path("/dev/fd")
    return is_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


@contextlib.contextmanager
def _replace_file(location: PathLike) -> Iterator[BinaryIO]:
    with urls.stage_output(location) as path, convert_disk_full_errors(path), contextlib.ExitStack() as stack:
        with convert_write_errors(path):
            # Append mode leaves a redirected descriptor's content, and fails at once for a directory.
            opener = path.open("ab") if is_stream(path) or path.is_dir() else _replace_regular_file(path)
            file = stack.enter_context(opener)
        yield file


@contextlib.contextmanager
def _replace_regular_file(path: Path) -> Iterator[BinaryIO]:
    target = path.resolve()
    partial = target.with_name(f".{target.name:.40}.{uuid.uuid4().hex[:8]}.partial")
    with partial.open("xb", buffering=0) as raw_file:
        try:
            if target.exists():
                shutil.copymode(target, partial)
            # The caller may close its file, and the descriptor must stay open for `fsync`.
            with open(raw_file.fileno(), "wb", closefd=False) as file:
                yield file
            os.fsync(raw_file.fileno())  # or a power failure could leave an empty file under the final name
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
