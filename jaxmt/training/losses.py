"""What training minimises."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from data_pipeline import tags
from data_pipeline.packing import Batch
from jaxmt.backend.kernels import Kernels
from jaxmt.models.architecture import Architecture
from jaxmt.models.dropout import Dropout
from jaxmt.models.network import Network
from jaxmt.models.transformer import EQUAL_LENGTHS, same_sentence
from jaxmt.models.weights import Weights, with_ordered_lengths


@dataclasses.dataclass(frozen=True)
class ModelLoss:
    """The loss of a model of any kind. Equal ones share their compiled steps.

    Attributes:
        architecture: The model. Its dropout rates are ignored: they come from the `Dropout` of each call.
        kernels: The backend's.
        label_smoothing: The probability that is spread evenly over the vocabulary.
        orders_lengths: Whether the length tokens' embeddings are fixed, by `with_ordered_lengths`.
    """

    architecture: Architecture
    kernels: Kernels
    label_smoothing: float
    orders_lengths: bool = False

    def __call__(self, weights: Weights, batch: Batch, dropout: Dropout) -> tuple[Array, Array]:
        """Returns the summed loss of `batch`, and the number of terms in the sum."""
        weights = with_ordered_lengths(weights) if self.orders_lengths else weights
        loss = length_loss if self.architecture.kind == "length" else token_loss
        return loss(Network(weights, self.architecture, self.kernels), batch, dropout, self.label_smoothing)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def smoothed_cross_entropy(
    logits: Float[Array, "... V"], labels: Int[Array, "..."], smoothing: float
) -> Float[Array, "..."]:
    """Cross-entropy against 1 - smoothing on the label, and the rest spread evenly (Szegedy et al. 2016).

    It computes in float32, but keeps `logits` and their gradient in their own dtype. Automatic
    differentiation would keep the float32 exponentials, the largest array of a step.
    """
    return _cross_entropy_forward(logits, labels, smoothing)[0]


def _make_targets(labels: Array, size: int, smoothing: float) -> Array:
    return jnp.where(labels[..., None] == jnp.arange(size), 1 - smoothing, 0) + smoothing / size


def _cross_entropy_forward(logits: Array, labels: Array, smoothing: float) -> tuple[Array, tuple[Array, ...]]:
    values = logits.astype(jnp.float32)
    normalizer = jax.nn.logsumexp(values, axis=-1)
    losses = normalizer - (_make_targets(labels, logits.shape[-1], smoothing) * values).sum(axis=-1)
    return losses, (logits, labels, normalizer)


def _cross_entropy_backward(smoothing: float, residuals: tuple[Array, ...], g: Array) -> tuple[Array, None]:
    logits, labels, normalizer = residuals
    targets = _make_targets(labels, logits.shape[-1], smoothing)
    probabilities = jnp.exp(logits.astype(jnp.float32) - normalizer[..., None])
    return (g[..., None] * (probabilities - targets)).astype(logits.dtype), None


smoothed_cross_entropy.defvjp(_cross_entropy_forward, _cross_entropy_backward)


def token_loss(network: Network, batch: Batch, dropout: Dropout, smoothing: float) -> tuple[Array, Array]:
    """The loss summed over a batch's real target tokens, and their number."""
    real = batch.target.segments > 0
    logits = network.module()(batch, dropout, network.kernels.activation_dtype)
    losses = smoothed_cross_entropy(logits, batch.target.tokens, smoothing)
    return jnp.where(real, losses, 0).sum(), real.sum()


def length_loss(network: Network, batch: Batch, dropout: Dropout, smoothing: float) -> tuple[Array, Array]:
    """The loss of classifying framed target length minus source length, summed over pairs; and how many."""
    source, target = batch
    differences = target.positions + 1 - same_sentence(target, source).sum(axis=-1)  # right at a target's end
    labels = jnp.clip(differences + EQUAL_LENGTHS, 0, tags.LENGTH_SLOTS - 1)
    losses = smoothed_cross_entropy(network.module().length_logits(batch, dropout), labels, smoothing)
    ends = target.tokens == tags.EOS
    return jnp.where(ends, losses, 0).sum(), ends.sum()
