"""Muon and Adam, as directions of descent. The step multiplies them by the learning rate."""

import functools

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from jaxmt.backend.kernels import Kernels
from jaxmt.models.weights import Weights

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024
_ADAM_UPDATE_SIZE = 0.2  # the usual root mean square of Adam's updates (Liu et al. 2025)


def orthogonalize(x: Float[Array, "*B M N"], steps: int, kernels: Kernels) -> Float[Array, "*B M N"]:
    """Moves all singular values of each matrix towards 1, by X ← aX + (bA + cA²)X with A = XXᵀ.

    X starts divided by √‖A‖, a tighter bound on its largest singular value than the usual ‖X‖, which
    saves steps.
    """
    if x.shape[-2] > x.shape[-1]:
        return orthogonalize(x.mT, steps, kernels).mT
    a, b, c = _NEWTON_SCHULZ
    x = x.astype(kernels.activation_dtype)
    gram = kernels.matmul(x, x, transpose_b=True)
    bound = jnp.linalg.matrix_norm(gram.astype(jnp.float32), keepdims=True) + 1e-30
    x = x * jax.lax.rsqrt(bound)
    gram = gram / bound
    for step in range(steps):
        if step:
            gram = kernels.matmul(x, x, transpose_b=True)
        x = kernels.matmul(a * jnp.eye(x.shape[-2]) + b * gram + c * kernels.matmul(gram, gram), x)
    return x.astype(jnp.float32)


def scale_by_muon(momentum: float, steps: int, kernels: Kernels) -> optax.GradientTransformation:
    """Nesterov momentum, orthogonalised, and sized so that Adam's learning rates suit it."""

    def update(direction: Array, _weight: Array | None) -> Array:
        scale = _ADAM_UPDATE_SIZE * max(direction.shape[-2:]) ** 0.5
        return orthogonalize(direction, steps, kernels) * scale

    return optax.chain(optax.trace(momentum, nesterov=True), optax.stateless_with_tree_map(update))


def make_optimizer(config: ConfigDict, kernels: Kernels) -> optax.GradientTransformation:
    """The optimiser of `config.optimizer`. Embeddings, norms and biases always get Adam, without decay.

    Equal settings give the same object, so that their steps are compiled once.
    """
    adam = config.beta1, config.beta2, config.epsilon
    muon = (config.momentum, config.newton_schulz_steps, kernels) if config.name == "muon" else None
    return _make_optimizer(adam, muon, config.weight_decay)


@functools.cache
def _make_optimizer(
    adam_arguments: tuple[float, ...], muon_arguments: tuple[float, int, Kernels] | None, weight_decay: float
) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(*adam_arguments)
    direction = scale_by_muon(*muon_arguments) if muon_arguments else adam
    matrices = optax.chain(direction, optax.add_decayed_weights(weight_decay))

    def label_weights(weights: Weights) -> dict[str, str]:
        return {name: "matrices" if name.endswith(".kernel") else "others" for name in weights}

    return optax.partition({"matrices": matrices, "others": adam}, label_weights)
