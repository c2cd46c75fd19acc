"""Creating, replacing and deleting directories.

`replace_directory` builds `.NAME.partial`, renames `NAME` to `.NAME.previous` and the new directory to
`NAME`, moves the user's files over, and disposes of `.NAME.previous`. Wherever that is interrupted, one
complete version exists: `find_current_directory` finds it, and `recover_directory` restores its name.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from data_pipeline.errors import UserError
from data_pipeline.outputs.failures import convert_disk_full_errors, convert_write_errors
from data_pipeline.outputs.files import write_bytes

# Returns the files in a directory that the program wrote. All others are the user's.
type FileLister = Callable[[Path], Collection[Path]]


def create_directory(path: Path) -> None:
    """Creates `path` and its parents, unless it is a directory already."""
    with convert_write_errors(path):
        if path.exists() and not path.is_dir():
            raise UserError(f"Cannot write {path}: it is a file, not a directory.")
        path.mkdir(parents=True, exist_ok=True)


def delete_path(path: Path) -> None:
    """Deletes the file or directory `path`, if it exists. A symbolic link is not followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def move_path(source: Path, destination: Path) -> None:
    """Renames `source` atomically, within one filesystem."""
    with convert_write_errors(destination):
        source.replace(destination)


def copy_path(source: Path, destination: Path) -> None:
    """Copies the file or directory `source`, if it exists and `destination` does not."""
    if not source.exists() or destination.exists():
        return
    if source.is_file():
        write_bytes(destination, source.read_bytes())
        return
    create_directory(destination)
    for child in source.iterdir():
        copy_path(child, destination / child.name)


def replace_directory(
    path: Path,
    write: Callable[[Path], None],
    list_own_files: FileLister = lambda _: (),
    needs_backup: Callable[[Path, Path], bool] = lambda _old, _new: False,
) -> Path | None:
    """Writes the directory `path`, whole or not at all. The caller holds its lock.

    Args:
        path: A local directory, which need not exist.
        write: Fills the empty directory that it is given.
        list_own_files: Returns the files of the old version that the new one supersedes. All others move to
            the same relative paths in the new one.
        needs_backup: Returns whether to keep the old version, given its directory and the new one's.

    Returns:
        The new name of the old version, if it was kept.
    """
    path = path.resolve()
    partial = _get_partial_path(path)
    previous = _get_previous_path(path)
    if path.exists() and not os.access(path, os.W_OK):
        raise UserError(f"Cannot write {path}: it is read-only.")
    try:
        with convert_write_errors(path):
            delete_path(partial)
            partial.mkdir(parents=True)
            if path.is_dir():
                shutil.copymode(path, partial)
        with convert_disk_full_errors(path):
            write(partial)
        keeps_backup = path.exists() and needs_backup(path, partial)
        with convert_write_errors(path):
            if path.exists():
                path.rename(previous)
            partial.rename(path)
    except BaseException:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(partial, ignore_errors=True)
        raise
    return _dispose_of_previous(path, list_own_files, keeps_backup)


def recover_directory(path: Path, list_own_files: FileLister) -> Path | None:
    """Completes or undoes an interrupted `replace_directory`. The caller holds the lock.

    Returns:
        The new name of the old version, if the new one had already replaced it.
    """
    path = path.resolve()
    with convert_write_errors(path):
        if _get_previous_path(path).exists() and not path.exists():
            _get_previous_path(path).rename(path)
        if _get_partial_path(path).exists():
            delete_path(_get_partial_path(path))
        return _dispose_of_previous(path, list_own_files, keeps_backup=True)


def find_current_directory(path: Path) -> Path:
    """Returns `path`, or its old version if a replacement is between its renames. It writes nothing."""
    if path.exists():
        return path
    previous = _get_previous_path(path.resolve())
    return previous if previous.exists() else path


def _dispose_of_previous(path: Path, list_own_files: FileLister, keeps_backup: bool) -> Path | None:
    previous = _get_previous_path(path)
    if not previous.exists():
        return None
    own_files = set(list_own_files(previous))
    own_paths = own_files | {parent for file in own_files for parent in file.parents}
    has_moved_all = previous.is_dir() and _move_user_files(previous, path, own_paths)
    if has_moved_all and not (keeps_backup and own_files):
        # Renamed first, so that a half-deleted directory is never taken for a complete version.
        shutil.rmtree(previous.rename(_get_partial_path(path)), ignore_errors=True)
        return None
    names = (path.with_name(f"{path.name}.previous-{number}") for number in itertools.count(1))
    return previous.rename(next(name for name in names if not os.path.lexists(name)))


def _move_user_files(source: Path, destination: Path, own_paths: Collection[Path]) -> bool:
    """Moves what is not in `own_paths`, and returns False if some of it had to stay, as its name is taken."""
    has_moved_all = True
    for entry in list(source.iterdir()):
        target = destination / entry.name
        if entry not in own_paths and not os.path.lexists(target):
            with contextlib.suppress(OSError):  # it then stays, and `source` is kept
                destination.mkdir(parents=True, exist_ok=True)
                entry.rename(target)
                continue
        if entry.is_dir() and not entry.is_symlink():
            has_moved_all &= _move_user_files(entry, target, own_paths)
        else:
            has_moved_all &= entry in own_paths
    return has_moved_all


def _get_partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _get_previous_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")
