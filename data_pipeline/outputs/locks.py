"""Exclusive locks on output directories. The operating system releases the locks of a killed process."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from data_pipeline import urls
from data_pipeline.errors import UserError
from data_pipeline.outputs.failures import convert_write_errors
from data_pipeline.urls import PathLike

LOCK_SUFFIX = ".jaxmt-lock"


def lock_directory(location: PathLike) -> AbstractContextManager[None]:
    """Returns a lock for a directory that is written in place. Its lock file is inside the directory."""
    path = urls.resolve_location(location)
    if isinstance(path, str):
        return _lock_url(location, path)
    return _hold_lock(location, path / LOCK_SUFFIX)


def lock_replaceable_directory(location: PathLike) -> AbstractContextManager[None]:
    """Returns a lock for a directory that `replace_directory` may rename. Its lock file is beside it."""
    path = urls.resolve_location(location)
    if isinstance(path, str):
        return _lock_url(location, path)
    if path.is_dir() and not os.access(path.parent, os.W_OK):  # it can only be written in place
        return lock_directory(location)
    return _hold_lock(location, path.parent / f".{path.name}{LOCK_SUFFIX}")


def _lock_url(location: PathLike, resolved_url: str) -> AbstractContextManager[None]:
    """An object store has no locks, so this excludes only commands that share the temporary directory."""
    digest = hashlib.sha256(resolved_url.encode()).hexdigest()[:32]
    return _hold_lock(location, Path(tempfile.gettempdir()) / f".{digest}{LOCK_SUFFIX}")


@contextlib.contextmanager
def _hold_lock(location: PathLike, lock_path: Path) -> Iterator[None]:
    """Raises `UserError` at once if the lock is held. Leaves no lock file and no new, empty directory."""
    import filelock  # which is slow to import

    with contextlib.ExitStack() as stack:
        with convert_write_errors(location):
            for directory in reversed(lock_path.parents):
                if not directory.exists():
                    directory.mkdir(exist_ok=True)
                    stack.callback(_delete_if_empty, directory)
                elif not directory.is_dir():
                    raise UserError(f"Cannot write {location}: {directory} is a file, not a directory.")
            try:
                stack.enter_context(filelock.FileLock(lock_path, blocking=False))
            except filelock.Timeout:
                raise UserError(
                    f"{location} is in use by another jaxmt command. Wait until that ends, or stop it."
                ) from None
        # Deleted while it is held: filelock rejects a lock on a file that has been unlinked.
        stack.callback(lock_path.unlink, missing_ok=True)
        yield


def _delete_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()
