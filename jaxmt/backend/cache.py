"""The directory of compiled programs: its location, its size limit, and the removal of damaged entries."""

import contextlib
from pathlib import Path

import jax
import platformdirs
from jax._src.compilation_cache import decompress_executable

MAX_CACHE_BYTES = 2 << 30

_MIN_COMPILE_SECONDS = 0.2
_VERIFICATION_MARKER = ".verified"  # its modification time is that of the last verification


def enable_compilation_cache() -> None:
    """Points JAX's compilation cache at the user's cache directory, unless it already has a directory."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    directory = Path(platformdirs.user_cache_dir("jaxmt"))
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_COMPILE_SECONDS)
    remove_damaged_entries(directory)
    evict_entries(directory)


def get_cache_directory() -> Path | None:
    """Returns the directory of JAX's compilation cache, or None if it is disabled or not local."""
    directory = jax.config.values["jax_compilation_cache_dir"]
    enabled = directory and "://" not in directory and jax.config.values["jax_enable_compilation_cache"]
    return Path(directory) if enabled else None


def remove_damaged_entries(directory: Path) -> None:
    """Deletes the executables, among those modified since the last call, that do not decompress.

    JAX does not write an entry atomically, and never replaces one, so a truncated entry would cost a warning
    and a compilation in every later process.
    """
    marker = directory / _VERIFICATION_MARKER
    with contextlib.suppress(OSError):  # a read-only cache, or another process's eviction
        verified_ns = marker.stat().st_mtime_ns if marker.exists() else 0
        marker.touch()
        for path in directory.glob("*-cache"):
            if path.stat().st_ctime_ns >= verified_ns:
                try:
                    decompress_executable(path.read_bytes())
                except Exception:  # zlib and Zstandard each have errors of their own
                    path.unlink()


def evict_entries(directory: Path) -> None:
    """Deletes the least recently used files until `directory` holds at most `MAX_CACHE_BYTES`."""
    with contextlib.suppress(OSError):
        statuses = {path: path.stat() for path in directory.rglob("*") if path.is_file()}
        excess_bytes = sum(status.st_size for status in statuses.values()) - MAX_CACHE_BYTES
        for path in sorted(statuses, key=lambda path: statuses[path].st_atime_ns):
            if excess_bytes <= 0:
                break
            path.unlink()
            excess_bytes -= statuses[path].st_size
