"""Output directories at URLs, such as `gs://bucket/run`. Work is done in a local mirror, and uploaded."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from data_pipeline import urls
from data_pipeline.lines import PathLike
from jaxmt.console import console

# Each says that the files before it are complete, so these are uploaded last and deleted first.
_MARKERS = ("progress.json", "manifest.json", ".finished", "done.json", "published")

_mirrors: dict[Path, "_Mirror"] = {}


def inside(location: PathLike, name: str) -> PathLike:
    """Returns the child `name` of a local or remote directory."""
    return f"{str(location).rstrip('/')}/{name}" if urls.is_url(location) else Path(location) / name


@contextlib.contextmanager
def mirror_directory(location: PathLike) -> Iterator[Path]:
    """Yields a local directory unchanged, or a copy of a remote one, uploaded on `sync` and on exit.

    Raises:
        UserError: On entry, if the URL cannot be read or written.
        OSError: On exit, if the upload fails. The copy is then kept, and the message names it.
    """
    if not urls.is_url(location):
        yield Path(location)
        return
    url = str(location)
    urls.check_output(url, is_directory=True)
    staging = urls.StagingDirectory()
    mirror = _Mirror(url, staging.download(url, missing_ok=True))
    _mirrors[mirror.directory] = mirror
    try:
        yield mirror.directory
    finally:
        del _mirrors[mirror.directory]
        with staging.keep_on_failure(url):
            mirror.upload_changes()
        staging.delete()


def sync(path: Path) -> None:
    """Uploads the changes of the mirrored directory that holds `path`, if there is one.

    A failure is only reported, so that an outage does not end a run. The next upload includes these changes.
    """
    for mirror in filter(None, map(_mirrors.get, [path, *path.parents])):
        try:
            mirror.upload_changes()
        except Exception as error:  # each filesystem has its own exception types
            console.print(  # not `say`, which would replace the local path with the URL
                f"Cannot upload to {mirror.url}: {error!s:.300}. "
                f"Continuing in {mirror.directory}; the next save retries the upload."
            )


class _Mirror:
    def __init__(self, url: str, directory: Path) -> None:
        self.url = url
        self.directory = directory
        self._filesystem, self._root = urls.open_filesystem(url)
        self._uploaded = self._read_versions()

    def upload_changes(self) -> None:
        """Uploads new files before it deletes old ones, so that an interruption loses nothing."""
        versions = self._read_versions()
        changed = [path for path in versions if versions[path] != self._uploaded.get(path)]
        for path in sorted(changed, key=lambda path: (_is_marker(path), versions[path])):
            self._filesystem.put_file(str(path), self._get_remote_path(path))
            self._uploaded[path] = versions[path]
        for path in sorted(self._uploaded.keys() - versions.keys(), key=_is_marker, reverse=True):
            with contextlib.suppress(FileNotFoundError):  # an earlier attempt may have deleted it
                self._filesystem.rm_file(self._get_remote_path(path))
            del self._uploaded[path]

    def _get_remote_path(self, path: Path) -> str:
        return f"{self._root}/{path.relative_to(self.directory).as_posix()}"

    def _read_versions(self) -> dict[Path, tuple[int, int]]:
        statuses = {path: path.stat() for path in self.directory.rglob("*") if path.is_file()}
        return {path: (status.st_mtime_ns, status.st_size) for path, status in statuses.items()}


def _is_marker(path: Path) -> bool:
    return path.name.endswith(_MARKERS)
