"""The local directory in which each process works.

Only the primary process uses the directory that the user names. The others start from a copy of it, write the
same files to temporary storage, and discard them. So no stage depends on its process index, and the hosts
need no shared disk.
"""

import contextlib
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from data_pipeline import outputs, urls
from data_pipeline.errors import UserError
from data_pipeline.lines import PathLike
from jaxmt import remote
from jaxmt.backend import processes
from jaxmt.console import console

_CHUNK_BYTES = 15 << 20

type LockFactory = Callable[[PathLike], AbstractContextManager[None]]


@contextlib.contextmanager
def workspace(location: PathLike, lock: LockFactory = outputs.lock_directory) -> Iterator[Path]:
    """Yields this process's local directory for `location`. All wait on exit until `location` is written.

    The primary process holds `lock(location)` meanwhile.
    """
    with contextlib.ExitStack() as stack:
        directory = _open_directory(location, lock, stack)
        if urls.is_url(location):
            # Not `say`, which would replace the local path with the URL.
            console.print(f"Working in {directory}, which is uploaded to {location} at each save.")
        if processes.get_process_count() > 1:
            _copy_from_primary_process(directory)
        yield directory
    processes.wait_for_all_processes()


def _open_directory(location: PathLike, lock: LockFactory, stack: contextlib.ExitStack) -> Path:
    """Returns this process's directory. If `location` is unusable, every process raises the same error."""
    if not processes.is_primary_process():
        if message := processes.broadcast_object(""):
            raise UserError(message)
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxmt-"))) / "copy"
    try:
        stack.enter_context(lock(location))
        directory = stack.enter_context(remote.mirror_directory(location))
    except UserError as error:
        processes.broadcast_object(str(error))
        raise
    processes.broadcast_object("")
    return directory


def _copy_from_primary_process(directory: Path) -> None:
    with tempfile.TemporaryFile() as file:
        if processes.is_primary_process():
            with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
                for path in directory.glob("*"):
                    if not path.name.endswith(outputs.LOCK_SUFFIX):
                        archive.add(path, path.name)
            file.seek(0)
        while chunk := processes.broadcast_object(file.read(_CHUNK_BYTES)):
            if not processes.is_primary_process():
                file.write(chunk)
        if not processes.is_primary_process():
            file.seek(0)
            with tarfile.open(fileobj=file) as archive:
                archive.extractall(directory, filter="data")
