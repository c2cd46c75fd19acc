"""How long work should take, scaled from one timed training step by its count of operations."""

import dataclasses
import math

from jaxmt.models.architecture import Architecture
from jaxmt.models.weights import weight_shapes
from jaxmt.training.timing import StepTiming

VALIDATION_OVERHEAD = 1.1  # a timed run validates for about a tenth of its time

_SEARCH_SLOWDOWN = 1.5  # an operation's time in search, over its time in training
_HOST_SECONDS_PER_TOKEN = 1e-5  # decoding and checking a search's output, which bounds it on an accelerator
_SHORT_JOB_SLOWDOWN = 1.25  # of `ShortJobTranslator`, whose batches are smaller
# The time to compile one kind of search, in multiples of a training step's.
_ACCELERATOR_SEARCH_COMPILE = 0.6
_CPU_SEARCH_COMPILE = 3.0
_SHORT_JOB_SEARCH_COMPILE = 1.1
_BEAM_SIZE = 5


def operations(arch: Architecture, source_ratio: float, beam_size: int = 1) -> float:
    """In a forward pass's products with weights, for one target token and `source_ratio` source tokens."""
    sizes = {name: math.prod(shape) for name, shape in weight_shapes(arch).items() if len(shape) == 2}
    on_source = ("encoder.", "cross_attention.key", "cross_attention.value")
    source = sum(size for name, size in sizes.items() if any(part in name for part in on_source))
    return 2 * (source_ratio * source + beam_size * (sum(sizes.values()) - source))


@dataclasses.dataclass(frozen=True)
class Costs:
    """Estimates for the devices on which `architecture` trained at `timing`, in batches of `batch_tokens`.

    With `limits_compilation`, which is for CPUs, the run searches with `ShortJobTranslator`.
    """

    architecture: Architecture
    batch_tokens: int
    timing: StepTiming
    is_cpu: bool = False
    limits_compilation: bool = False

    @property
    def search_compile_seconds(self) -> float:
        """The time to compile one kind of search."""
        factor = _CPU_SEARCH_COMPILE if self.is_cpu else _ACCELERATOR_SEARCH_COMPILE
        if self.limits_compilation:
            factor = _SHORT_JOB_SEARCH_COMPILE
        return factor * self.timing.compile_seconds

    @property
    def validation_compile_seconds(self) -> float:
        """The time that training waits for validation to compile. An accelerator trains meanwhile."""
        return self.search_compile_seconds if self.is_cpu else 0

    def training(self, arch: Architecture, tokens: float) -> float:
        """Returns the seconds to train `arch` on `tokens` target tokens, with validation."""
        return VALIDATION_OVERHEAD * self._seconds(3 * tokens * operations(arch, 1))

    def search(self, arch: Architecture, tokens: float) -> float:
        """Returns the seconds for the default beam search to output `tokens` tokens."""
        device_seconds = _SEARCH_SLOWDOWN * self._seconds(tokens * operations(arch, 1, _BEAM_SIZE))
        if self.limits_compilation:
            device_seconds *= _SHORT_JOB_SLOWDOWN
        return device_seconds + _HOST_SECONDS_PER_TOKEN * tokens

    def _seconds(self, operation_count: float) -> float:
        return operation_count / (3 * operations(self.architecture, 1) * self.timing.tokens_per_second)
