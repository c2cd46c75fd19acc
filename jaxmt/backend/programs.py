"""Traced programs, stored on disk beside JAX's compilation cache.

That cache spares a process the compiler, but not tracing, which takes about a second for each shape.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from data_pipeline import outputs
from data_pipeline.errors import UserError
from jaxmt.backend.cache import evict_entries, get_cache_directory
from jaxmt.backend.devices import get_lowering_platform
from jaxmt.backend.sources import get_source_digest

# A jitted function, and examples of its arguments.
type Definition = tuple[Callable[..., Any], tuple[Any, ...]]

_exported_programs: dict[str, jax.export.Exported] = {}
_lock = threading.Lock()


class Program:
    """A traced function on one device. Its first argument, which it donates, is a list of arrays."""

    def __init__(self, exported: jax.export.Exported, device: Any) -> None:
        self._exported = exported
        self._device = device
        self._arguments, _ = jax.tree.unflatten(exported.in_tree, exported.in_avals)
        self._sharding = jax.device_put(0, device).sharding
        self._executable: jax.stages.Compiled | None = None
        self._compile_lock = threading.Lock()

        def create_zeros() -> list[jax.Array]:
            return [jnp.zeros(array.shape, array.dtype) for array in self._arguments[0]]

        self._create_zeros = jax.jit(create_zeros, out_shardings=self._sharding)

    def compile(self) -> jax.stages.Compiled:
        """Returns the executable, which the first call compiles or reads from the compilation cache."""
        with self._compile_lock:
            if self._executable is None:
                shardings = {"in_shardings": self._sharding, "out_shardings": self._sharding}
                function = jax.jit(self._exported.call, donate_argnums=0, **shardings)  # type: ignore[call-overload]
                self._executable = function.lower(*self._arguments).compile()
            return self._executable

    def create_state(self, on_device: bool = False) -> list[Any]:
        """Returns zeros for the first argument. `on_device` saves their transfer, but compiles a program."""
        if not on_device:
            return [np.zeros(array.shape, array.dtype) for array in self._arguments[0]]
        return self._create_zeros()

    def __call__(self, *arguments: Any) -> Any:
        """Runs the function."""
        return self.compile()(*arguments)


def load_program(description: str, define: Callable[[], Definition], device: Any) -> Program:
    """Returns a program for `device`, tracing it only if neither this process nor the cache has it.

    Args:
        description: Everything that the program depends on, apart from source code and library versions.
        define: Returns the function to trace, and its arguments.
        device: Where it runs, which need not be on JAX's default platform.
    """
    platform = get_lowering_platform(device)
    settings = [jax.config.values[name] for name in ("jax_enable_x64", "jax_default_matmul_precision")]
    key = f"{description}{settings}{platform}"
    with _lock:
        if key not in _exported_programs:
            _exported_programs[key] = _load_or_export(key, lambda: _export(*define(), platform))
        return _bind_to_device(key, device)


def _export(function: Any, arguments: tuple[Any, ...], platform: str) -> jax.export.Exported:
    # The check is for programs that outlive a version of JAX, which these never do.
    disabled_checks = [jax.export.DisabledSafetyCheck.custom_call("LayoutConstraint")]
    return jax.export.export(function, platforms=[platform], disabled_checks=disabled_checks)(*arguments)


@functools.cache
def _bind_to_device(key: str, device: Any) -> Program:
    return Program(_exported_programs[key], device)


def _load_or_export(key: str, export: Callable[[], jax.export.Exported]) -> jax.export.Exported:
    cache_directory = get_cache_directory()
    source_digest = get_source_digest()
    if cache_directory is None or source_digest is None:
        return export()
    path = cache_directory / "programs" / _hash(f"{key}{source_digest}{_get_versions()}".encode()).decode()
    with contextlib.suppress(OSError):
        digest, data = path.read_bytes().partition(b"\n")[::2]
        if digest == _hash(data):
            return jax.export.deserialize(bytearray(data))
    data = bytes(export().serialize())
    with contextlib.suppress(OSError, UserError):  # a cache that cannot be written only costs time
        outputs.create_directory(path.parent)
        outputs.write_bytes(path, b"\n".join([_hash(data), data]))
        evict_entries(path.parent)
    # Deserialise, so that the compilation cache sees the same program in this process as in later ones.
    return jax.export.deserialize(bytearray(data))


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


@functools.cache
def _get_versions() -> list[str]:
    return [importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax")]
