"""One message for a failed write, which names the output and not its temporary file."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from data_pipeline.errors import UserError
from data_pipeline.urls import PathLike

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_BAD_PATH_ERRNOS = (
    errno.EACCES,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
)


class WriteError(OSError):
    """There was no space for an output. Its earlier version is intact, and its temporary files are gone."""


def check_free_space(directory: Path, byte_count: int) -> None:
    """Raises `OSError` if `byte_count` more bytes do not fit in `directory`.

    It allocates them and frees them, as the free space that a filesystem reports ignores quotas.
    """
    if not hasattr(os, "posix_fallocate"):  # macOS
        return
    with tempfile.TemporaryFile(dir=directory) as file:
        try:
            os.posix_fallocate(file.fileno(), 0, byte_count)
        except OSError as error:
            if error.errno in DISK_FULL_ERRNOS:  # any other means that the filesystem cannot preallocate
                raise


@contextlib.contextmanager
def convert_write_errors(path: PathLike) -> Iterator[None]:
    """Raises `UserError` if `path` is not a writable location, and `WriteError` if the disk is full."""
    try:
        with convert_disk_full_errors(path):
            yield
    except OSError as error:
        if error.errno not in _BAD_PATH_ERRNOS:
            raise
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


@contextlib.contextmanager
def convert_disk_full_errors(path: PathLike) -> Iterator[None]:
    """Raises `WriteError` if the disk is full. Other errors, which may concern an input, pass unchanged."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        failure = WriteError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Free some space and run the command again."
        )
        failure.errno = error.errno  # so that an enclosing write can name its own path instead
        raise failure from error
