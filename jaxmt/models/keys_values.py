"""What attention reads, in training and in cached decoding.

Axes: B rows, T query positions, S key positions, H heads, D features of a head.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int

from jaxmt.backend.kernels import Kernels


class KeysValues(NamedTuple):
    """One attention layer's keys and values."""

    keys: Float[Array, "B S H D"]
    values: Float[Array, "B S H D"]

    def to_cache(self, kernels: Kernels) -> "CachedKeysValues":
        """Returns them in the layout of a KV cache."""
        return CachedKeysValues(*kernels.to_cache_layout(*self))


class CachedKeysValues(NamedTuple):
    """Keys and values that many decoding steps read, in a layout that the backend chooses."""

    keys: Array
    values: Array


class Memory(NamedTuple):
    """An encoded source as a decoder reads it: projected once for each layer."""

    layers: Sequence[KeysValues | CachedKeysValues]
    mask: Bool[Array, "B #T S"]


class Cache(NamedTuple):
    """Each layer's self-attention keys and values of earlier steps, and the slots for the next ones."""

    layers: Sequence[CachedKeysValues]
    slots: Int[Array, "B T"]
