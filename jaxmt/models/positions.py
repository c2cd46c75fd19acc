"""How a model knows the order of its tokens.

Axes: B rows, T positions, H heads, D features.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

BASE = 10_000.0  # of the wavelengths


def sinusoids(length: int, width: int) -> Float[np.ndarray, "length width"]:
    """Position encodings as fairseq has them: sines, then cosines, with positions counted from 2."""
    angles = np.arange(2, length + 2)[:, None] * BASE ** -np.linspace(0, 1, width // 2)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)


class Rotation(NamedTuple):
    """Rotary positions (Su et al. 2021): turning queries and keys, so that their products see distance."""

    cosines: Float[Array, "#B T 1 D/2"]
    sines: Float[Array, "#B T 1 D/2"]

    @classmethod
    def at(cls, positions: Int[Array, "*B T"], length: int, width: int) -> Self:
        """Returns the rotation of `positions` below `length`, for heads of `width` features."""
        angles = np.arange(length)[:, None] * BASE ** -(np.arange(0, width, 2) / width)
        return cls(*(jnp.asarray(f(angles), jnp.float32)[positions][..., None, :] for f in (np.cos, np.sin)))

    def __call__(self, x: Float[Array, "B T H D"]) -> Float[Array, "B T H D"]:
        """Rotates each feature of the first half together with its partner in the second, in float32."""
        halves = x.astype(jnp.float32).reshape(*x.shape[:-1], 2, -1)
        signs = np.array([[-1], [1]], np.float32)
        rotated = halves * self.cosines[..., None, :] + halves[..., ::-1, :] * (
            signs * self.sines[..., None, :]
        )
        return rotated.reshape(x.shape).astype(x.dtype)
