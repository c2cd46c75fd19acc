"""Dropout with masks from a counter-based hash, and rates that are traced."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def hash_counter(seed: UInt32[Array, "..."], counter: Array | int) -> UInt32[Array, "..."]:
    """Returns pseudo-random bits for each counter, by MurmurHash3's finaliser.

    The compiler fuses this into whatever uses the bits, where `jax.random` takes a pass of its own.
    """
    bits = seed + jnp.asarray(counter, jnp.uint32) * _GOLDEN_RATIO
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Dropout:
    """The masks of one forward pass: a new one at each call.

    Attributes:
        rates: The non-zero rates, as `Architecture.dropout_rates` names them. As the values may be traced,
            models that differ only in them share a compiled step.
    """

    def __init__(self, rates: Mapping[str, Any], seed: Any = None, first_row: Array | int = 0) -> None:
        """A pass over a batch's rows from `first_row` on gets the masks that they have in the whole batch."""
        self.rates = rates
        self._seed = seed
        self._first_row = first_row
        self._call_count = 0

    def __call__(self, x: Array, name: str = "dropout") -> Array:
        """Zeroes the fraction `rates[name]` of `x`, and scales the rest up to keep the mean."""
        if name not in self.rates:
            return x
        self._call_count += 1
        rate = jnp.float32(self.rates[name])
        # A mask depends on flat indices alone, so rows of padding added at the end do not change it.
        indices = jnp.arange(x.size, dtype=jnp.uint32) + self._first_row * (x.size // len(x))
        bits = hash_counter(hash_counter(self._seed, self._call_count), indices).reshape(x.shape)
        return jnp.where(bits >= (rate * 2.0**32).astype(jnp.uint32), x * (1 / (1 - rate)), 0).astype(x.dtype)


NO_DROPOUT = Dropout({})
