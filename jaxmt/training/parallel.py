"""Data parallelism: every device, or every CPU worker, takes an equal shard of a batch's rows."""

import concurrent.futures
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from data_pipeline.packing import Batch, Packed, Shape
from jaxmt.backend import workers
from jaxmt.backend.selection import Backend
from jaxmt.models.weights import Weights, weight_shapes
from jaxmt.training.layout import WeightLayout
from jaxmt.training.step import Gradients, Step, StepInputs, StepMetrics, TrainState

_MAX_WORKERS = 4  # each has a whole gradient to be summed, and fewer rows for its matrix multiplications
_MAX_STACKED_SIZE = (
    2**19
)  # an elementwise update of a larger array outlasts its launch, so stacking only copies


def micro_batches[Arrays](batch: Arrays, count: int, shard_count: int) -> Arrays:
    """Cuts a batch into `count` parts of [count, rows, width], whose rows divide into `shard_count`.

    Rows of padding go at the end of each part, so that a real row's index is the same on any mesh.
    """

    def cut(array: np.ndarray) -> np.ndarray:
        parts = _pad_to_multiple(array, 0, count).reshape(count, -1, array.shape[1])
        return _pad_to_multiple(parts, 1, shard_count)

    return jax.tree.map(cut, batch)


def _pad_to_multiple(array: np.ndarray, axis: int, multiple: int) -> np.ndarray:
    padding = -array.shape[axis] % multiple
    return np.pad(array, [(0, padding * (i == axis)) for i in range(array.ndim)]) if padding else array


class DataParallel:
    """Runs steps on a one-axis mesh. Each is one program, which donates the state and is not waited for.

    With `sharded`, each device keeps only a slice of every array of the state, and a step gathers the
    weights as it needs them (Rajbhandari et al. 2020).

    Attributes:
        layout: Of the weights in the state.
        dispatch_depth: The most steps that may be unfinished when the host starts another.
    """

    def __init__(self, step: Step, backend: Backend, accumulation: int, sharded: bool = False) -> None:
        max_size = math.inf if step.orthogonalizes else _MAX_STACKED_SIZE
        shapes = weight_shapes(step.loss.architecture)
        self.layout = WeightLayout(shapes, max_size if backend.policy.stacks_weights else 0)
        self.dispatch_depth = backend.policy.dispatch_depth
        self._mesh = Mesh(np.array(backend.devices), ("data",))
        self._accumulation = accumulation
        self._sharded = sharded
        self._executables: dict[Any, jax.stages.Compiled] = {}
        replicated = self._shard_along(None)

        def read_weights(arrays: Weights) -> Weights:
            arrays = jax.lax.with_sharding_constraint(arrays, replicated)
            return self.layout.unstack(arrays, backend.kernels.activation_dtype)

        def train_step(
            state: TrainState, rows: jax.Array, inputs: StepInputs, source_width: int
        ) -> tuple[TrainState, StepMetrics]:
            batch = _split_fields(rows, source_width)
            state, metrics = dataclasses.replace(step, read_weights=read_weights)(state, batch, inputs)
            return jax.lax.with_sharding_constraint(
                (state, metrics), (self._get_shardings(state), replicated)
            )

        self._train_step = jax.jit(train_step, donate_argnums=0, static_argnums=3)
        self._unstack = jax.jit(self.layout.unstack, out_shardings=replicated)

    def place(self, state: TrainState) -> TrainState:
        """Gives each device its part of a NumPy state that every process holds whole."""
        return jax.tree.map(_distribute, state, self._get_shardings(state))

    def lower(self, state: TrainState, shape: Shape, inputs: StepInputs) -> jax.stages.Lowered:
        """Lowers the step for batches of `shape`. Only the shapes of `state` and `inputs` are read."""
        rows = self._join_fields(shape.blank_batch())
        shardings = self._get_shardings(state), self._shard_along(1), self._shard_along(None)
        arguments = jax.tree.map(_describe_arrays, shardings, (state, rows, inputs))
        return self._train_step.lower(*arguments, shape.source_width)

    def compile(self, state: TrainState, shapes: Sequence[Shape], inputs: StepInputs) -> None:
        """Compiles the steps for `shapes`, in parallel, as the compiler uses few cores for each."""
        with concurrent.futures.ThreadPoolExecutor() as pool:
            futures = {
                key: pool.submit(self.lower(state, shape, inputs).compile)
                for shape in shapes
                if (key := (shape, *inputs.dropout_rates)) not in self._executables
            }
            self._executables.update({key: future.result() for key, future in futures.items()})

    def __call__(self, state: TrainState, batch: Batch, inputs: StepInputs) -> tuple[TrainState, StepMetrics]:
        """Starts a step, after `compile`. Each process is given the whole batch, and takes its own rows."""
        rows = _distribute(self._join_fields(batch), self._shard_along(1))
        return self._executables[batch.shape, *inputs.dropout_rates](state, rows, inputs)

    def copy_average(self, state: TrainState) -> Weights:
        """Returns the averaged weights by name, on a local device. They outlive the donation of `state`."""
        return {name: array.addressable_data(0) for name, array in self._unstack(state.average).items()}

    def _join_fields(self, batch: Batch) -> np.ndarray:
        """Returns the six arrays of `batch` side by side, for one transfer to the device."""
        rows = np.concatenate([*batch.source, *batch.target], axis=1, dtype=np.int32)
        return micro_batches(rows, self._accumulation, self._mesh.size)

    def _get_shardings(self, state: TrainState) -> TrainState:
        def get_sharding(array: Any) -> NamedSharding:
            divisible_axes = (axis for axis, size in enumerate(array.shape) if size % self._mesh.size == 0)
            return self._shard_along(next(divisible_axes, None) if self._sharded else None)

        return jax.tree.map(get_sharding, state)

    def _shard_along(self, axis: int | None) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*[] if axis is None else [*[None] * axis, "data"]))


def _split_fields(rows: jax.Array, source_width: int) -> Batch:
    sides = rows[..., : 3 * source_width], rows[..., 3 * source_width :]
    return Batch(*(Packed(*jax.numpy.split(side, 3, axis=-1)) for side in sides))


def _describe_arrays(sharding: NamedSharding, tree: Any) -> Any:
    return jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding), tree)


def _distribute(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def copy_to_host(tree: Any) -> Any:
    """Returns a whole NumPy copy of each array, which outlives donation. All processes must call this."""

    def copy(array: jax.Array) -> np.ndarray:
        is_local = array.is_fully_addressable or array.is_fully_replicated
        return np.array(array if is_local else multihost_utils.process_allgather(array, tiled=True))

    return jax.tree.map(copy, tree)


class WorkerParallel:
    """Runs steps on one CPU: its workers compute the gradients of their rows, and then all of it updates.

    Attributes:
        layout: Of the weights in the state.
        dispatch_depth: The most steps that may be unfinished when the host starts another.
    """

    def __init__(self, step: Step, backend: Backend, accumulation: int) -> None:
        self.layout = WeightLayout(weight_shapes(step.loss.architecture), max_size=0)
        self.dispatch_depth = 0  # a call waits for the gradients, so a later reading would misdate the log
        self._device = backend.devices[0]
        self._workers = backend.get_local_devices(_MAX_WORKERS)
        self._accumulation = accumulation
        self._gradients = jax.jit(step.gradients)
        self._apply = jax.jit(step.apply, donate_argnums=0)

    def place(self, state: TrainState) -> TrainState:
        """Copies a NumPy state to the device."""
        return jax.device_put(state, self._device, may_alias=False)

    def compile(self, state: TrainState, shapes: Sequence[Shape], inputs: StepInputs) -> None:
        """Does nothing: each worker compiles for its own client at its first call."""

    def __call__(self, state: TrainState, batch: Batch, inputs: StepInputs) -> tuple[TrainState, StepMetrics]:
        """Takes a step, and waits for its gradients."""
        parts = micro_batches(batch, self._accumulation, len(self._workers))
        total_rows = parts.target.tokens.shape[1]
        row_count = total_rows // len(self._workers)

        def compute_gradients(worker: Any, first_row: int) -> Gradients:
            shard = jax.tree.map(lambda array: array[:, first_row : first_row + row_count], parts)
            weights = workers.transfer_to_device(state.weights, worker)
            gradients = self._gradients(weights, shard, inputs, np.uint32(first_row))
            return workers.transfer_to_device(gradients, self._device)

        gradients = workers.map_over_devices(
            self._workers, compute_gradients, range(0, total_rows, row_count)
        )
        return self._apply(state, gradients, inputs.learning_rate)

    def copy_average(self, state: TrainState) -> Weights:
        """Returns the averaged weights by name. They outlive the donation of `state`."""
        return copy_to_host(state.average)


type Executor = DataParallel | WorkerParallel


@functools.lru_cache(maxsize=4)
def get_executor(step: Step, backend: Backend, accumulation: int, sharded: bool) -> Executor:
    """Returns the faster way to run `step`. Models that train alike share one, and so its compiled steps."""
    if backend.policy.uses_cpu_workers and len(backend.devices) == 1:
        return WorkerParallel(step, backend, accumulation)
    return DataParallel(step, backend, accumulation, sharded)
