"""Local copies of files at URLs, such as `gs://bucket/train.en`, so that other code handles only paths."""

import contextlib
import os
import posixpath
import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_pipeline.errors import UserError, register_local_copy

type PathLike = str | os.PathLike[str]

_PROTOCOL = re.compile(r".*?://+")


def is_url(location: PathLike) -> bool:
    """Returns whether `location` is a URL and not a local path."""
    return "://" in str(location)


def resolve_location(location: PathLike) -> Path | str:
    """Returns one spelling of `location`: a resolved `Path` if it is on this machine, or else a string.

    It opens no connection.
    """
    if not is_url(location):
        return Path(os.path.realpath(location))
    from fsspec.registry import known_implementations

    protocol, _, path = str(location).partition("://")
    if protocol in ("file", "local"):
        return Path(os.path.realpath(Path(path).expanduser()))
    filesystem_name = known_implementations.get(protocol, {}).get("class", protocol)  # gs and gcs share one
    return filesystem_name + posixpath.normpath(f"/{path.lstrip('/')}")


def open_filesystem(url: str) -> tuple[Any, str]:
    """Returns the fsspec filesystem of `url`, and its path in that filesystem."""
    import fsspec  # which is slow to import, and seldom needed

    options = {"auto_mkdir": True} if url.startswith(("file://", "local://")) else {}
    filesystem, path = fsspec.url_to_fs(url, **options)
    filesystem.invalidate_cache()  # another process may have changed the listings
    return filesystem, path.rstrip("/")


def upload_file(path: Path, url: str) -> None:
    """Copies a local file to `url`."""
    filesystem, remote_path = open_filesystem(url)
    filesystem.put_file(str(path), remote_path)


class StagingDirectory:
    """A temporary directory in which each URL has a path, with the same names below its protocol.

    It is deleted by `delete`, or with this object.
    """

    def __init__(self) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="jaxmt-")).resolve()
        self._finalizer = weakref.finalize(self, shutil.rmtree, self._root, ignore_errors=True)

    def get_path(self, url: str) -> Path:
        """Returns the local path for `url`, and creates its parent directory."""
        protocol = _PROTOCOL.findall(url)[0]
        relative_path = Path(url.removeprefix(protocol))
        if ".." in relative_path.parts:
            raise UserError(f"The URL {url} must not contain '..'.")
        directory = self._root / re.sub(r"\W", "", protocol)
        register_local_copy(f"{directory}/", protocol)
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        return directory / relative_path

    def download(self, url: str, missing_ok: bool = False) -> Path:
        """Copies the file or directory at `url`, and returns its local path."""
        with _convert_errors(f"Cannot read {url}"):
            filesystem, root = open_filesystem(url)
            names = [root] if filesystem.isfile(root) else filesystem.find(root)
            for name in names:
                if not name.endswith("/"):  # an object store's placeholder for a directory
                    path = self.get_path(url.rstrip("/") + name.removeprefix(root))
                    filesystem.get_file(name, str(path))
            path = self.get_path(url)
        if not (missing_ok or path.exists()):
            raise UserError(f"There is nothing at {url}.")
        return path

    def delete(self) -> None:
        """Deletes the directory now."""
        self._finalizer()

    @contextlib.contextmanager
    def keep_on_failure(self, url: str) -> Iterator[None]:
        """Wraps an upload to `url`. If that fails, the directory is kept, and the error names the copy."""
        try:
            yield
        except BaseException as error:
            self._finalizer.detach()
            location = f"The local copy is kept at {self.get_path(url)}"
            if not isinstance(error, Exception):
                raise KeyboardInterrupt(f"The upload to {url} was interrupted. {location}") from error
            raise OSError(f"Cannot upload to {url}: {error!s:.300}. {location}") from error


@contextlib.contextmanager
def stage_input(location: PathLike) -> Iterator[PathLike]:
    """Yields a local path unchanged, or a temporary copy of the file or directory at a URL."""
    if not is_url(location):
        yield location
        return
    staging = StagingDirectory()
    try:
        yield staging.download(str(location))
    finally:
        staging.delete()


@contextlib.contextmanager
def stage_output(location: PathLike) -> Iterator[Path]:
    """Yields a local path unchanged, or the path for a file that is uploaded to a URL on success."""
    if not is_url(location):
        yield Path(location)
        return
    url = str(location)
    check_output(url)
    staging = StagingDirectory()
    try:
        yield staging.get_path(url)
        with staging.keep_on_failure(url):
            upload_file(staging.get_path(url), url)
    finally:
        staging.delete()


def list_sibling_urls(url: str) -> list[str]:
    """Returns the URLs of the files in the directory that holds the file `url`, itself included."""
    parent_url = url.rpartition("/")[0]
    with _convert_errors(f"Cannot list {parent_url}"):
        filesystem, parent = open_filesystem(f"{parent_url}/")
        names = filesystem.ls(parent, detail=True)
    return [f"{parent_url}/{entry['name'].rpartition('/')[2]}" for entry in names if entry["type"] == "file"]


def check_output(location: PathLike, is_directory: bool = False) -> None:
    """Raises `UserError` if `location` is a URL at which a file, or a directory, cannot be written.

    Only a write shows that for an object store, so this uploads an empty file and deletes it.
    """
    if not is_url(location):
        return
    url = str(location)
    with _convert_errors(f"Cannot write {url}"), tempfile.NamedTemporaryFile() as empty_file:
        filesystem, path = open_filesystem(url)
        if is_directory and filesystem.isfile(path):
            raise NotADirectoryError("it is a file, not a directory")
        if not is_directory and (url.endswith("/") or filesystem.isdir(path)):
            raise IsADirectoryError("it is a directory, not a file")
        directory = path if is_directory else path.rpartition("/")[0]
        probe_path = f"{directory}/.jaxmt-write-test-{uuid.uuid4().hex}"
        filesystem.put_file(empty_file.name, probe_path)
        filesystem.rm_file(probe_path)


@contextlib.contextmanager
def _convert_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each filesystem has its own exception types
        raise UserError(f"{prefix}: {str(error) or type(error).__name__:.300}") from error
