"""What the machine allows: the speed of large matrix products, and so of a model that did nothing else."""

import time
from collections.abc import Iterator

import jax
import numpy as np

from benchmarks.bench import Bench
from benchmarks.race import figure, header, row
from benchmarks.training import BASE, architecture
from jaxmt.backend.cpu_matmul import matmul
from jaxmt.experiment.costs import operations

_BEAM_SIZE = 5


def measure_matmul_speed(dtype: str, size: int) -> float:
    """Returns the operations a second of square matrix multiplications, at the best of several tries."""
    multiply = jax.jit(lambda a, b: matmul(a, b, dtype))
    x = jax.device_put(np.random.default_rng(0).standard_normal((size, size), np.float32))
    seconds = []
    for _ in range(20):
        began = time.perf_counter()
        jax.block_until_ready([multiply(x, x) for _ in range(4)])
        seconds.append((time.perf_counter() - began) / 4)
    return 2 * size**3 / min(seconds)


def run(bench: Bench) -> Iterator[str]:
    """Tokens a second for the main corpus, in each precision."""
    sources, targets = bench.vocabulary.encode(bench.corpus.split("valid"))
    ratio = (sources.lengths + 1).sum() / (targets.lengths + 1).sum()
    default, base = architecture(bench, {}), architecture(bench, BASE)
    costs = (
        3 * operations(default, ratio),
        3 * operations(base, ratio),
        operations(default, ratio, _BEAM_SIZE),
    )
    yield from header("Products", "GFLOP/s", "Training, default size", "Training, base", "Beam 5")
    for dtype in "bfloat16", "float32":
        speed = measure_matmul_speed(dtype, 1536)
        yield row(dtype, figure(speed / 1e9), *(figure(speed / cost) for cost in costs))
