"""A digest of the source code that this process runs, for the keys of cached programs.

`jaxmt/__init__.py` imports this module first, so the snapshot of file versions predates every other module.
"""

import functools
import hashlib
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("jaxmt", "data_pipeline")


def get_source_digest() -> str | None:
    """Returns a hash of the source files' contents, but not of their paths.

    Returns None if a file has changed since `import jaxmt`: the files may then differ from the loaded code.
    """
    try:
        digest = _hash_contents()
        return digest if _read_versions() == _versions_at_import else None
    except FileNotFoundError:
        return None


def _read_versions() -> dict[Path, tuple[int, int]]:
    paths = (path for package in _PACKAGES for path in (_ROOT / package).rglob("[!.]*.py"))
    return {path: ((status := path.stat()).st_ctime_ns, status.st_size) for path in paths}


@functools.cache
def _hash_contents() -> str:
    digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in _versions_at_import)
    return hashlib.sha256(b"".join(digests)).hexdigest()


_versions_at_import = _read_versions()
