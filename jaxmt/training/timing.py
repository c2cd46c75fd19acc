"""Timing real training steps, for the planner and the benchmarks."""

import contextlib
import statistics
import time
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from data_pipeline.batches import Feed
from jaxmt.backend import processes
from jaxmt.backend.selection import select_backend
from jaxmt.training.parallel import get_executor
from jaxmt.training.step import Step, StepInputs
from jaxmt.training.task import Task

_MIN_STEPS = 2
_SAMPLE_BATCHES = 9


class StepTiming(NamedTuple):
    """The speed of training one model on the selected devices.

    Attributes:
        tokens_per_second: Target tokens, without padding, over all devices. It includes the input pipeline.
        compile_seconds: The time to the end of the first step.
    """

    tokens_per_second: float
    compile_seconds: float


def time_training(task: Task, config: ConfigDict, min_seconds: float = 1.0) -> StepTiming:
    """Trains on batches of the most common shape until one round of steps takes `min_seconds`.

    The weights are discarded, but a `Trainer` of the same model reuses the compiled step. Every process must
    call this, and each gets the primary's result.
    """
    began = time.monotonic()
    step = Step.from_config(task.loss, config)
    backend = select_backend(config.device, config.precision)
    executor = get_executor(step, backend, config.training.accumulation, config.shard_weights)
    state = executor.place(step.initial_state(executor.layout.stack(task.initial_weights())))
    inputs = StepInputs.create(1e-4, 0, task.dropout_rates)
    with contextlib.closing(Feed(task.data, None, backend.input_worker_count)) as feed:
        executor.compile(state, task.data.shapes, inputs)
        regular_shape = statistics.mode(feed.take(0.0).shape for _ in range(_SAMPLE_BATCHES))
        state, _ = jax.block_until_ready(executor(state, regular_shape.blank_batch(), inputs))
        compile_seconds = time.monotonic() - began
        step_count = _MIN_STEPS
        while True:
            began = time.monotonic()
            token_count = 0
            for _ in range(step_count):
                while (batch := feed.take(0.0)).shape != regular_shape:
                    pass
                state, _ = executor(state, batch, inputs)
                token_count += int((batch.target.segments > 0).sum())
            jax.block_until_ready(state)
            seconds = processes.broadcast_object(time.monotonic() - began)
            if seconds >= min_seconds:
                return processes.broadcast_object(StepTiming(token_count / seconds, compile_seconds))
            step_count = int(step_count * min(8, 1.2 * min_seconds / seconds)) + 1
