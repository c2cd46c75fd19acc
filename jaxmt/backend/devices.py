"""Finding devices, and reading what they support."""

import os
from pathlib import Path
from typing import Any

import jax

from data_pipeline.errors import UserError

_MIN_BFLOAT16_CUDA_CAPABILITY = 8.0  # Ampere, which is also the oldest that cuDNN's attention runs on
_BFLOAT16_AMD_PREFIXES = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")  # CDNA, and RDNA from 3 on


def count_cpu_cores() -> int:
    """Returns the number of processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_devices(kind: str = "auto") -> list[Any]:
    """Returns all processes' devices of `kind`: `cpu`, `gpu`, `tpu`, or `auto` for JAX's default."""
    try:
        return jax.devices(None if kind == "auto" else kind)
    except RuntimeError:
        raise UserError(
            f"device={kind} was asked for, but JAX finds no {kind.upper()} here. A GPU needs the extra "
            "cuda, or cuda12 with a driver that is too old for CUDA 13. A TPU needs the extra tpu."
        ) from None


def get_lowering_platform(device: Any) -> str:
    """Returns the platform name that `jax.export` takes, which for a GPU is `cuda` or `rocm`."""
    if device.platform != "gpu":
        return device.platform
    return "rocm" if device.compute_capability.startswith("gfx") else "cuda"


def has_fast_bfloat16(device: Any) -> bool:
    """Returns whether `device` multiplies matrices faster in bfloat16 than in float32."""
    match get_lowering_platform(device):
        case "cpu":
            cpuinfo = Path("/proc/cpuinfo")
            return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
        case "cuda":
            return float(device.compute_capability) >= _MIN_BFLOAT16_CUDA_CAPABILITY
        case "rocm":
            return device.compute_capability.startswith(_BFLOAT16_AMD_PREFIXES)
        case platform:
            return platform == "tpu"


def has_cudnn_attention(device: Any) -> bool:
    """Returns whether cuDNN's fused attention runs on `device`."""
    return get_lowering_platform(device) == "cuda" and has_fast_bfloat16(device)
