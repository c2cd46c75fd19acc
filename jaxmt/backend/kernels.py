"""The operations whose fastest form depends on the hardware.

Axes: B rows, T query positions, S key positions, H heads, D features of a head.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmt.backend import cpu_matmul, lean_gradients

type WeightDropout = Callable[[Array], Array] | None

_CUDNN_HEAD_WIDTHS = range(8, 129, 8)
_UNCHECKED_SCATTER: dict[str, Any] = {"mode": "promise_in_bounds", "unique_indices": True}


@dataclasses.dataclass(frozen=True)
class Kernels(abc.ABC):
    """One family of devices' kernels. It is static under `jit`, and holds no device.

    Attributes:
        dtype: What the operands of matrix multiplications are rounded to.
        cudnn: Whether `attend` uses cuDNN's fused kernel for the shapes that it supports.
    """

    dtype: str
    cudnn: bool = False

    _transposes_cached_keys: ClassVar[bool]

    @property
    @abc.abstractmethod
    def activation_dtype(self) -> str:
        """The dtype inside a residual branch, and of the KV cache. The residual stream is float32."""

    @abc.abstractmethod
    def matmul(
        self, a: Float[Array, "*B M K"], b: Array, transpose_b: bool = False, dtype: str | None = None
    ) -> Float[Array, "*B M N"]:
        """Returns `a @ b`, or `a @ b.mT`, accumulated in float32, as `dtype` or `activation_dtype`."""

    @abc.abstractmethod
    def write_cache(
        self, cache: tuple[Array, Array], slots: Int[Array, "B T"], keys: Array, values: Array
    ) -> tuple[Array, Array]:
        """Returns `cache` with `keys` and `values`, of [B, T, H, D], written into each row's `slots`."""

    @abc.abstractmethod
    def select[Tree](self, condition: Bool[Array, ""], compute: Callable[[], Tree], default: Tree) -> Tree:
        """Returns `compute()` if `condition` holds, and otherwise `default`."""

    def project(
        self, x: Float[Array, "... I"], weight: Array, transpose: bool = False, dtype: str | None = None
    ) -> Float[Array, "... O"]:
        """Multiplies the last axis of `x` by a weight matrix, or by its transpose."""
        return self.matmul(x.reshape(-1, x.shape[-1]), weight, transpose, dtype).reshape(*x.shape[:-1], -1)

    def normalize(self, x: Float[Array, "... D"], scale: Float[Array, " D"], epsilon: float) -> Array:
        """Returns `x` over the root mean square of its last axis, times `scale`, in float32."""
        return lean_gradients.compute_rms_norm(x, scale, epsilon)

    def attend(
        self,
        queries: Float[Array, "B T H D"],
        keys: Float[Array, "B S H D"],
        values: Float[Array, "B S H D"],
        mask: Bool[Array, "B #T S"],
        dropout: WeightDropout = None,
    ) -> Float[Array, "B T H D"]:
        """Computes scaled dot-product attention. Every row of `mask` must allow at least one key."""
        if self.cudnn and dropout is None and queries.shape[-1] in _CUDNN_HEAD_WIDTHS:
            mask = jnp.broadcast_to(mask[:, None], (len(queries), 1, queries.shape[1], keys.shape[1]))
            return jax.nn.dot_product_attention(queries, keys, values, mask=mask, implementation="cudnn")
        return self._attend_unfused(queries, keys.swapaxes(1, 2), values.swapaxes(1, 2), mask, dropout)

    def to_cache_layout(
        self, keys: Float[Array, "B S H D"], values: Float[Array, "B S H D"]
    ) -> tuple[Array, Array]:
        """Returns keys and values in the layout and dtype that a decoding step reads without a copy."""
        keys, values = (array.swapaxes(1, 2).astype(self.activation_dtype) for array in (keys, values))
        return keys.mT if self._transposes_cached_keys else keys, values

    def attend_cache(
        self, queries: Float[Array, "B T H D"], cache: tuple[Array, Array], mask: Bool[Array, "B #T S"]
    ) -> Float[Array, "B T H D"]:
        """Computes attention over keys and values that are in the layout of `to_cache_layout`."""
        kernels = dataclasses.replace(self, dtype=self.activation_dtype)
        return kernels._attend_unfused(queries, *cache, mask, None, self._transposes_cached_keys)

    def _attend_unfused(
        self,
        queries: Float[Array, "B T H D"],
        keys: Array,
        values: Float[Array, "B H S D"],
        mask: Bool[Array, "B #T S"],
        dropout: WeightDropout,
        keys_are_transposed: bool = False,
    ) -> Float[Array, "B T H D"]:
        logits = self.matmul(queries.swapaxes(1, 2), keys, not keys_are_transposed)
        weights = self._softmax(logits, mask[:, None], queries.shape[-1] ** -0.5)
        return self.matmul(dropout(weights) if dropout else weights, values).swapaxes(1, 2)

    def _softmax(self, logits: Array, mask: Array, scale: float) -> Array:
        return lean_gradients.compute_masked_softmax(logits, mask, scale)


class CpuKernels(Kernels):
    """Float32 activations, as XLA's CPU back end can update only float32 in place."""

    _transposes_cached_keys = True

    @property
    def activation_dtype(self) -> str:
        """Always float32."""
        return "float32"

    def matmul(self, a: Array, b: Array, transpose_b: bool = False, dtype: str | None = None) -> Array:
        """Returns a float32 result. A `b` that is already rounded for inference is not copied."""
        if b.dtype != "float32":
            return cpu_matmul.multiply_in_dtype_of_b(a, b, transpose_b)
        return cpu_matmul.matmul(a, b, self.dtype, transpose_b)

    def write_cache(
        self, cache: tuple[Array, Array], slots: Array, keys: Array, values: Array
    ) -> tuple[Array, Array]:
        """Writes into keys of [B, H, D, S] and values of [B, H, S, D]."""
        rows = jnp.arange(len(slots))[:, None]
        return (
            cache[0].at[rows, :, :, slots].set(keys, **_UNCHECKED_SCATTER),
            cache[1].at[rows, :, slots].set(values, **_UNCHECKED_SCATTER),
        )

    def select[Tree](self, condition: Array, compute: Callable[[], Tree], default: Tree) -> Tree:
        """Branches, which saves a pass over `default`."""
        return jax.lax.cond(condition, compute, lambda: default)


class AcceleratorKernels(Kernels):
    """Activations in `dtype`, and plain differentiation of matrix multiplications, for GPUs and TPUs."""

    _transposes_cached_keys = False

    @property
    def activation_dtype(self) -> str:
        """The operands' dtype."""
        return self.dtype

    def matmul(self, a: Array, b: Array, transpose_b: bool = False, dtype: str | None = None) -> Array:
        """Asks for the highest precision in float32, whose operands an accelerator would otherwise round."""
        return jnp.einsum(
            "...mk,...nk->...mn" if transpose_b else "...mk,...kn->...mn",
            a.astype(self.dtype),
            b.astype(self.dtype),
            precision="highest" if self.dtype == "float32" else None,
            preferred_element_type=dtype or self.dtype,
        )

    def write_cache(
        self, cache: tuple[Array, Array], slots: Array, keys: Array, values: Array
    ) -> tuple[Array, Array]:
        """Indexes the three leading axes of [B, H, S, D]. For any others XLA would transpose the cache."""
        indices = jnp.arange(len(slots))[:, None, None], jnp.arange(keys.shape[2]), slots[..., None]
        return (
            cache[0].at[indices].set(keys, **_UNCHECKED_SCATTER),
            cache[1].at[indices].set(values, **_UNCHECKED_SCATTER),
        )

    def select[Tree](self, condition: Array, compute: Callable[[], Tree], default: Tree) -> Tree:
        """Selects elementwise, as a GPU would wait for the host to choose a branch."""
        return jax.tree.map(lambda new, old: jnp.where(condition, new, old), compute(), default)

    def normalize(self, x: Array, scale: Array, epsilon: float) -> Array:
        """Keeps its output in `dtype` for the backward pass, and not the float32 input."""
        return lean_gradients.rms_norm(x, scale, epsilon, self.dtype)

    def _softmax(self, logits: Array, mask: Array, scale: float) -> Array:
        return lean_gradients.masked_softmax(logits, mask, scale)


class GpuKernels(AcceleratorKernels):
    """The accelerator's kernels, with layouts that suit XLA's GPU back end."""

    def attend(
        self, queries: Array, keys: Array, values: Array, mask: Array, dropout: WeightDropout = None
    ) -> Array:
        """Fixes the layout of the inputs and so of their gradients, which XLA would otherwise transpose."""
        queries, keys, values = map(cpu_matmul.constrain_row_major, (queries, keys, values))
        return super().attend(queries, keys, values, mask, dropout)
