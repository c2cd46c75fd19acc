"""Matrix multiplication in the form that XLA's CPU back end runs fastest.

There, bfloat16 operands with a float32 result run two to three times as fast as float32, while bfloat16
throughout gains nothing. The fast kernels take only row-major operands, though, and XLA falls back to float32
for any that comes from a transpose. Hence the hand-written gradient.
"""

import functools

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def matmul(
    a: Float[Array, "*B M K"], b: Array, dtype: str, transpose_b: bool = False
) -> Float[Array, "*B M N"]:
    """Computes `a @ b`, or `a @ b.mT`, on operands rounded to `dtype`, accumulating in float32."""
    if dtype == "float32":
        return multiply_in_dtype_of_b(a, b, transpose_b)
    return constrain_row_major(multiply_in_dtype_of_b(a, constrain_row_major(b.astype(dtype)), transpose_b))


def multiply_in_dtype_of_b(a: Array, b: Array, transpose_b: bool) -> Array:
    """Computes `a @ b`, or `a @ b.mT`, without copying `b`. It is for inference: its gradient is slow."""
    subscripts = "...mk,...nk->...mn" if transpose_b else "...mk,...kn->...mn"
    if b.dtype == "float32":
        return jnp.einsum(subscripts, a, b, precision="highest")
    a = constrain_row_major(a.astype(b.dtype))
    return jnp.einsum(subscripts, a, b, preferred_element_type="float32")


def _forward(a: Array, b: Array, dtype: str, transpose_b: bool) -> tuple[Array, tuple[Array, Array]]:
    return matmul(a, b, dtype, transpose_b), (a.astype(dtype), b.astype(dtype))


def _backward(dtype: str, transpose_b: bool, operands: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    a, b = operands
    g = g.astype(dtype)
    b_gradient = _transposed_matmul(g, a, dtype) if transpose_b else _transposed_matmul(a, g, dtype)
    return matmul(g, b, dtype, not transpose_b), b_gradient


matmul.defvjp(_forward, _backward)


def _transposed_matmul(a: Array, b: Array, dtype: str) -> Array:
    """Computes `a.mT @ b`. A transpose is a slow copy, so a much wider `a` is spared it."""
    if a.shape[-1] > 2 * b.shape[-1]:
        return matmul(constrain_row_major(b.mT), a, dtype).mT
    return matmul(constrain_row_major(a.mT), b, dtype)


def constrain_row_major(x: Array) -> Array:
    """Keeps XLA from folding a transpose into a multiplication, which its bfloat16 kernels cannot run."""
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))
