"""Softmax and RMS normalisation that keep less for the backward pass than automatic differentiation would.

Both compute in float32. On an accelerator their time is that of the bytes that they read and write.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

_MASKED_LOGIT = -1e9
_MIN_SCALE = 1e-12  # the backward pass divides by the scale


def compute_masked_softmax(logits: Array, mask: Array, scale: float) -> Array:
    """Returns the softmax of `scale * logits`, among those that `mask` allows, in their dtype."""
    return jax.nn.softmax(scale * logits.astype(jnp.float32) + jnp.where(mask, 0, _MASKED_LOGIT)).astype(
        logits.dtype
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def masked_softmax(logits: Array, mask: Array, scale: float) -> Array:
    """Computes `compute_masked_softmax`, and keeps only its output."""
    return compute_masked_softmax(logits, mask, scale)


def _softmax_forward(logits: Array, mask: Array, scale: float) -> tuple[Array, Array]:
    weights = compute_masked_softmax(logits, mask, scale)
    return weights, weights


def _softmax_backward(scale: float, weights: Array, gradient: Array) -> tuple[Array, None]:
    p, g = (array.astype(jnp.float32) for array in (weights, gradient))
    return (scale * p * (g - (p * g).sum(axis=-1, keepdims=True))).astype(weights.dtype), None


masked_softmax.defvjp(_softmax_forward, _softmax_backward)


def compute_rms_norm(x: Array, scale: Array, epsilon: float) -> Array:
    """Returns `x` over the root mean square of its last axis, times `scale`."""
    return x * _compute_inverse_rms(x, epsilon) * scale


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def rms_norm(x: Array, scale: Array, epsilon: float, saved_dtype: str) -> Array:
    """Computes `compute_rms_norm`, and keeps only its output as `saved_dtype`."""
    return compute_rms_norm(x, scale, epsilon)


def _compute_inverse_rms(x: Array, epsilon: float) -> Array:
    return jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + epsilon)


def _norm_forward(
    x: Array, scale: Array, epsilon: float, saved_dtype: str
) -> tuple[Array, tuple[Array, ...]]:
    inverse_rms = _compute_inverse_rms(x, epsilon)
    scale = jnp.where(abs(scale) < _MIN_SCALE, _MIN_SCALE, scale)
    # Without the barrier, XLA keeps `x` and normalises it again in each kernel of the backward pass.
    y = jax.lax.optimization_barrier((x * inverse_rms * scale).astype(saved_dtype))
    return y.astype(x.dtype), (y, inverse_rms, scale)


def _norm_backward(
    _epsilon: float, _saved_dtype: str, saved: tuple[Array, ...], g: Array
) -> tuple[Array, Array]:
    y, inverse_rms, scale = saved
    products = g * y
    x_gradient = inverse_rms * (g * scale - y * (1 / scale) * products.mean(axis=-1, keepdims=True))
    return x_gradient, products.sum(axis=tuple(range(g.ndim - 1))) / scale


rms_norm.defvjp(_norm_forward, _norm_backward)
