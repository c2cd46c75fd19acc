"""One update of the weights."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from data_pipeline.packing import Batch
from jaxmt.models.dropout import Dropout, hash_counter
from jaxmt.models.weights import Weights
from jaxmt.training.losses import ModelLoss
from jaxmt.training.optimizers import make_optimizer


class TrainState(NamedTuple):
    """Everything that a step changes."""

    weights: Weights
    average: Weights  # a running average of `weights`: what is validated and kept
    optimizer: optax.OptState
    updates: Any  # steps that were not skipped


class StepInputs(NamedTuple):
    """The scalars that are traced, so that changing them compiles nothing."""

    learning_rate: Any
    seed: Any  # of the dropout masks
    dropout_rates: dict[str, Any]

    @classmethod
    def create(cls, learning_rate: float, seed: int, dropout_rates: Mapping[str, float]) -> Self:
        """Converts Python numbers to the dtypes that the step is compiled for."""
        rates = {name: np.float32(rate) for name, rate in dropout_rates.items()}
        return cls(np.float32(learning_rate), np.uint32(seed), rates)


class Gradients(NamedTuple):
    """Sums over some rows."""

    loss: Array
    size: Array
    weights: Weights


class StepMetrics(NamedTuple):
    """What a step reports."""

    loss: Array  # summed over `size` tokens
    size: Array
    gradient_norm: Array
    skipped: Array  # the gradient was not finite, or the batch was all padding


@dataclasses.dataclass(frozen=True)
class Step:
    """The static settings of a step.

    Attributes:
        loss: What to minimise.
        optimizer: Turns gradients into a direction of descent.
        clip_norm: The largest gradient norm; 0 for no clipping.
        average_over: About what share of the steps so far the averaged weights span; 0 for no averaging.
        orthogonalizes: Whether `optimizer` is Muon, which gains from stacks of matrices of any size.
        read_weights: Returns the named weights for `loss`, given the state's arrays.
    """

    loss: ModelLoss
    optimizer: optax.GradientTransformation
    clip_norm: float
    average_over: float
    orthogonalizes: bool = False
    read_weights: Callable[[Weights], Weights] = dict

    @classmethod
    def from_config(cls, loss: ModelLoss, config: ConfigDict) -> Self:
        """Returns the step that minimises `loss` under `config`."""
        optimizer = make_optimizer(config.optimizer, loss.kernels)
        return cls(
            loss,
            optimizer,
            config.training.clip_norm,
            config.training.average_over,
            config.optimizer.name == "muon",
        )

    def initial_state(self, weights: Weights) -> TrainState:
        """Returns the state before any step, in NumPy. Every optimiser here starts from zeros."""
        shapes = jax.eval_shape(self.optimizer.init, weights)
        optimizer = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return TrainState(weights, jax.tree.map(np.copy, weights), optimizer, np.zeros((), np.int32))

    def __call__(
        self, state: TrainState, micro_batches: Batch, inputs: StepInputs
    ) -> tuple[TrainState, StepMetrics]:
        """Updates on the mean gradient of `micro_batches`, which are stacked on a leading axis."""
        return self.apply(state, [self.gradients(state.weights, micro_batches, inputs)], inputs.learning_rate)

    def gradients(
        self, weights: Weights, micro_batches: Batch, inputs: StepInputs, first_row: Any = 0
    ) -> Gradients:
        """Sums over `micro_batches`, which may be only some rows of the step's, from `first_row` on."""

        def of_one(i: Array | int) -> Gradients:
            batch = jax.tree.map(lambda array: array[i], micro_batches)
            dropout = Dropout(inputs.dropout_rates, hash_counter(inputs.seed, i), first_row)
            (loss, size), gradients = jax.value_and_grad(
                lambda arrays: self.loss(self.read_weights(arrays), batch, dropout), has_aux=True
            )(weights)
            return Gradients(loss, size, gradients)

        count = len(micro_batches.target.tokens)
        if count == 1:
            return of_one(0)
        zeros = optax.tree.zeros_like(jax.eval_shape(of_one, 0))
        return jax.lax.fori_loop(0, count, lambda i, total: optax.tree.add(total, of_one(i)), zeros)

    def apply(
        self, state: TrainState, parts: Sequence[Gradients], learning_rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        """Updates on the mean gradient of all `parts`, unless it is not finite."""
        loss, size, gradients = functools.reduce(optax.tree.add, parts)
        norm = optax.tree.norm(gradients) / size
        scale = (jnp.minimum(1, self.clip_norm / norm) if self.clip_norm else 1) / size
        good = jnp.isfinite(norm) & jnp.isfinite(loss)

        def updated() -> TrainState:
            return self._update(state, optax.tree.scale(scale, gradients), learning_rate)

        return self.loss.kernels.select(good, updated, state), StepMetrics(loss, size, norm, ~good)

    def _update(self, state: TrainState, gradients: Weights, learning_rate: Array) -> TrainState:
        directions, optimizer = self.optimizer.update(gradients, state.optimizer, state.weights)
        weights = optax.tree.add_scale(state.weights, -learning_rate, directions)
        # Polynomial-decay averaging (Shamir and Zhang 2013) needs no horizon, so it suits any budget.
        average = optax.incremental_update(
            weights, state.average, 1 / (1 + self.average_over * state.updates)
        )
        return TrainState(weights, average, optimizer, state.updates + 1)
