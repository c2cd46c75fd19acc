"""Telling the C library to keep freed memory, for work on a CPU.

XLA frees its buffers after each call. Returning them to the system and faulting them in again can take half
of a step. Only malloc's main arena keeps large ones, and any thread that allocates before the call to
`mallopt` adds another arena. Libraries start threads as they are imported, so this module imports none.

A single arena serialises all threads' allocations, which would slow an accelerator's compiler on a host with
many cores.
"""

import ctypes
import importlib.metadata
import importlib.util
import os
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def tune_allocator(device: str = "auto") -> None:
    """Makes glibc keep freed memory, in the whole process, if `device` is certain to be a CPU.

    Args:
        device: A config's `device`. With `auto`, it is a CPU unless JAX may load an accelerator's plugin.
    """
    is_cpu = not _may_load_accelerator() if device == "auto" else device not in ("gpu", "tpu")
    if is_cpu and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1):
            mallopt(option, value)


def _may_load_accelerator() -> bool:
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms.partition(",")[0] != "cpu"
    has_package = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return has_package or bool(importlib.metadata.entry_points(group="jax_plugins"))
