"""The backend: the one value that describes the selected hardware to the rest of jaxmt."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from data_pipeline.errors import UserError
from jaxmt.backend import workers
from jaxmt.backend.cache import enable_compilation_cache
from jaxmt.backend.devices import count_cpu_cores, find_devices, has_cudnn_attention, has_fast_bfloat16
from jaxmt.backend.kernels import AcceleratorKernels, CpuKernels, GpuKernels, Kernels

SIMULATED = "simulated"  # the device kind that runs the accelerator's programs on CPU devices


@dataclasses.dataclass(frozen=True)
class Policy:
    """How work is batched and scheduled on one family of devices.

    Attributes:
        uses_cpu_workers: Whether a single device is divided into CPU workers.
        stacks_weights: Whether training stacks weights of equal shape, so that one kernel updates them all.
        dispatch_depth: The most training steps that may be unfinished when the host starts another.
        max_input_workers: The most processes that pack training batches.
        overlaps_validation: Whether training continues during validation.
        min_model_width: The narrowest model that a timed run considers.
        max_efficiency_gain: How much faster a larger model may train than its operations predict.
        min_batch_tokens: For each device, the smallest training batch that a timed run prefers.
        max_batch_tokens: The same for the largest.
        search_hypotheses: Hypotheses in a batch of search, at `full_batch_width` or narrower.
        max_search_rows: The most sentences in such a batch, times the models of an ensemble.
        full_batch_width: The search width beyond which a batch has proportionally fewer rows.
        min_search_width: The narrowest width at which a search is compiled.
        width_factor: The ratio of each width, in search and in scoring, to the one before.
        shrinks_search_batches: Whether few sentences get a smaller batch, at the cost of a compilation.
        shares_guarded_search: Whether beam search always runs the program that can block repetitions.
        refill_parts: A batch of search takes new sentences in so many parts.
        min_scoring_width: The narrowest width at which given pairs are scored.
        scoring_batch_tokens: Target tokens in a batch of such pairs.
    """

    uses_cpu_workers: bool
    stacks_weights: bool
    dispatch_depth: int
    max_input_workers: int
    overlaps_validation: bool
    min_model_width: int
    max_efficiency_gain: float
    min_batch_tokens: int
    max_batch_tokens: int
    search_hypotheses: int
    max_search_rows: int
    full_batch_width: int
    min_search_width: int
    width_factor: int
    shrinks_search_batches: bool
    shares_guarded_search: bool
    refill_parts: int
    min_scoring_width: int
    scoring_batch_tokens: int


# A CPU is bound by arithmetic and by its caches, so padding costs more than a compilation.
CPU_POLICY = Policy(
    uses_cpu_workers=True,
    stacks_weights=False,
    dispatch_depth=1,
    max_input_workers=0,
    overlaps_validation=False,
    min_model_width=0,
    max_efficiency_gain=1.4,
    min_batch_tokens=0,
    max_batch_tokens=0,
    search_hypotheses=120,
    max_search_rows=1024,
    full_batch_width=64,
    min_search_width=32,
    width_factor=2,
    shrinks_search_batches=True,
    shares_guarded_search=False,
    refill_parts=8,
    min_scoring_width=128,
    scoring_batch_tokens=2048,
)
# An accelerator is bound by kernel launches and by compilation, so it gets few, large shapes.
ACCELERATOR_POLICY = Policy(
    uses_cpu_workers=False,
    stacks_weights=True,
    dispatch_depth=32,
    max_input_workers=8,
    overlaps_validation=True,
    min_model_width=256,
    max_efficiency_gain=3,
    min_batch_tokens=4096,
    max_batch_tokens=16_384,
    search_hypotheses=2560,
    max_search_rows=512,
    full_batch_width=64,
    min_search_width=64,
    width_factor=4,
    shrinks_search_batches=False,
    shares_guarded_search=True,
    refill_parts=4,
    min_scoring_width=256,
    scoring_batch_tokens=16_384,
)
# The accelerator's programs, in batches that a CPU can afford.
SIMULATED_POLICY = dataclasses.replace(
    ACCELERATOR_POLICY, max_input_workers=0, search_hypotheses=120, scoring_batch_tokens=2048
)


@dataclasses.dataclass(frozen=True)
class Backend:
    """The selected devices, with the kernels and the policy that suit them.

    Attributes:
        devices: Those of all processes.
        kernels: For inference, and for training without cuDNN.
        policy: How to batch and schedule work.
    """

    devices: tuple[Any, ...]
    kernels: Kernels
    policy: Policy

    @classmethod
    def for_devices(
        cls, devices: Sequence[Any], precision: str = "auto", simulated: bool = False
    ) -> "Backend":
        """Returns the backend of `devices`, or with `simulated` the accelerator's on CPU devices."""
        if precision not in ("auto", "float32", "bfloat16"):
            raise UserError(f"precision={precision} must be one of auto, float32, bfloat16.")
        if precision == "auto":
            precision = "bfloat16" if has_fast_bfloat16(devices[0]) else "float32"
        if devices[0].platform == "cpu" and not simulated:
            return cls(tuple(devices), CpuKernels(precision), CPU_POLICY)
        policy = SIMULATED_POLICY if simulated else ACCELERATOR_POLICY
        kernels_class = AcceleratorKernels if devices[0].platform == "tpu" else GpuKernels
        return cls(tuple(devices), kernels_class(precision), policy)

    @property
    def is_cpu(self) -> bool:
        """Whether the devices are CPUs, whichever programs they run."""
        return self.devices[0].platform == "cpu"

    @property
    def description(self) -> str:
        """The hardware, as a report names it."""
        if self.is_cpu:
            return f"{count_cpu_cores()} × CPU core"
        return f"{len(self.devices)} × {self.devices[0].device_kind}"

    @property
    def input_worker_count(self) -> int:
        """The processes that pack training batches, which get up to half of the host's cores."""
        return min(self.policy.max_input_workers, (count_cpu_cores() - 1) // 2)

    def get_training_kernels(self, fused_attention: bool) -> Kernels:
        """Returns `kernels`, with cuDNN's attention if `fused_attention` and the device allow it."""
        supported = self.kernels.dtype == "bfloat16" and has_cudnn_attention(self.devices[0])
        return dataclasses.replace(self.kernels, cudnn=fused_attention and supported)

    def get_local_devices(self, max_workers: int = 16) -> Sequence[Any]:
        """Returns this process's devices. A single CPU becomes up to `max_workers` CPU workers."""
        local_devices = [device for device in self.devices if device.process_index == jax.process_index()]
        if self.policy.uses_cpu_workers and len(local_devices) == 1:
            return workers.divide_cpu(local_devices[0], max_workers)
        return local_devices


def select_backend(device: str = "auto", precision: str = "auto") -> Backend:
    """Returns the backend for a config's `device` and `precision`, and enables the compilation cache."""
    enable_compilation_cache()
    simulated = device == SIMULATED
    return Backend.for_devices(find_devices("cpu" if simulated else device), precision, simulated)
