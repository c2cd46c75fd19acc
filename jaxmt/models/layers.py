"""The one set of Transformer layers, for every model, in training and in cached decoding.

Parameters are declared by shape. `weights.py` gives them their values.

Axes: B rows, T query positions, S key positions, H heads, D features.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmt.backend.kernels import Kernels
from jaxmt.models.architecture import Architecture
from jaxmt.models.dropout import Dropout
from jaxmt.models.keys_values import Cache, CachedKeysValues, KeysValues, Memory
from jaxmt.models.positions import Rotation

NORM_EPSILON = 1e-5


@jax.custom_jvp
def _relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# The gradient reads the output, which the next layer keeps anyway, so the input need not be kept too.
_relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": _relu,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
}


def declare_parameter(*shape: int) -> nnx.Param:
    """Returns a float32 parameter with a shape but no value."""
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


class Dense(nnx.Module):
    """A linear map of the last axis."""

    def __init__(self, input_width: int, output_width: int, arch: Architecture, kernels: Kernels) -> None:
        self.kernels = kernels
        self.kernel = declare_parameter(input_width, output_width)
        self.bias = declare_parameter(output_width) if arch.bias else None

    def __call__(self, x: Float[Array, "... I"]) -> Float[Array, "... O"]:
        """Computes `x @ kernel + bias`."""
        y = self.kernels.project(x, self.kernel[...])
        return y if self.bias is None else (y + self.bias[...]).astype(y.dtype)


class Norm(nnx.Module):
    """RMS or layer normalisation of the float32 residual stream."""

    def __init__(self, arch: Architecture, kernels: Kernels) -> None:
        self.kernels = kernels
        self.centers = arch.norm == "layer"
        self.scale = declare_parameter(arch.width)
        self.bias = declare_parameter(arch.width) if arch.bias and self.centers else None

    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        """Normalises the last axis."""
        if self.centers:
            x = x - x.mean(axis=-1, keepdims=True)
        y = self.kernels.normalize(x, self.scale[...], NORM_EPSILON)
        return y if self.bias is None else y + self.bias[...]


class Attention(nnx.Module):
    """What self-attention and cross-attention share: the heads, and the output projection."""

    def __init__(self, arch: Architecture, kernels: Kernels) -> None:
        self.kernels = kernels
        self.head_shape = arch.heads, arch.width // arch.heads
        self.output = Dense(arch.width, arch.width, arch, kernels)

    def _split_heads(self, x: Float[Array, "B T N*D"]) -> tuple[Float[Array, "B T H D/H"], ...]:
        """Splits the output of N fused projections into N arrays of heads."""
        return jnp.unstack(x.reshape(*x.shape[:2], -1, *self.head_shape), axis=2)

    def _attend(
        self, queries: Array, keys_values: KeysValues | CachedKeysValues, mask: Array, dropout: Dropout
    ) -> Float[Array, "B T D"]:
        if isinstance(keys_values, CachedKeysValues):
            heads = self.kernels.attend_cache(queries, keys_values, mask)
        else:
            name = "attention_dropout"
            drop_weights = functools.partial(dropout, name=name) if name in dropout.rates else None
            heads = self.kernels.attend(queries, *keys_values, mask, drop_weights)
        return self.output(heads.reshape(*heads.shape[:2], -1))


class SelfAttention(Attention):
    """Attention among a row's own positions, with one projection for queries, keys and values."""

    def __init__(self, arch: Architecture, kernels: Kernels) -> None:
        super().__init__(arch, kernels)
        self.query_key_value = Dense(arch.width, 3 * arch.width, arch, kernels)

    def __call__(
        self,
        x: Float[Array, "B T D"],
        mask: Bool[Array, "B T S"],
        rotation: Rotation | None,
        dropout: Dropout,
        past: tuple[CachedKeysValues, Array] | None,
    ) -> tuple[Float[Array, "B T D"], CachedKeysValues | None]:
        """Returns the output, and the cache in `past` with these positions written into its slots."""
        queries, keys, values = self._split_heads(self.query_key_value(x))
        if rotation:
            queries = rotation(queries)
            keys = rotation(keys)
        cached = CachedKeysValues(*self.kernels.write_cache(*past, keys, values)) if past else None
        return self._attend(queries, cached or KeysValues(keys, values), mask, dropout), cached


class CrossAttention(Attention):
    """Attention to a source, whose keys and values are projected separately so that callers can keep them."""

    def __init__(self, arch: Architecture, kernels: Kernels) -> None:
        super().__init__(arch, kernels)
        self.query = Dense(arch.width, arch.width, arch, kernels)
        self.key_value = Dense(arch.width, 2 * arch.width, arch, kernels)

    def project_source(self, states: Float[Array, "B S D"]) -> KeysValues:
        """Returns the keys and values of the encoder's states."""
        return KeysValues(*self._split_heads(self.key_value(states)))

    def __call__(
        self,
        x: Float[Array, "B T D"],
        source: KeysValues | CachedKeysValues,
        mask: Bool[Array, "B #T S"],
        dropout: Dropout,
    ) -> Float[Array, "B T D"]:
        """Lets each position of `x` attend to those of `source` that `mask` allows."""
        (queries,) = self._split_heads(self.query(x))
        return self._attend(queries, source, mask, dropout)


class Layer(nnx.Module):
    """Self-attention, cross-attention if there is a source to read, and a feed-forward network."""

    def __init__(self, arch: Architecture, reads_source: bool, kernels: Kernels) -> None:
        self.arch = arch
        self.self_attention = SelfAttention(arch, kernels)
        self.self_norm = Norm(arch, kernels)
        if reads_source:
            self.cross_attention = CrossAttention(arch, kernels)
            self.cross_norm = Norm(arch, kernels)
        self.expand = Dense(arch.width, arch.ffn_width, arch, kernels)
        self.contract = Dense(arch.ffn_width, arch.width, arch, kernels)
        self.ffn_norm = Norm(arch, kernels)

    def __call__(
        self,
        x: Float[Array, "B T D"],
        mask: Bool[Array, "B T S"],
        rotation: Rotation | None,
        dropout: Dropout,
        source: tuple[KeysValues | CachedKeysValues, Array] | None,
        past: tuple[CachedKeysValues, Array] | None,
    ) -> tuple[Float[Array, "B T D"], CachedKeysValues | None]:
        """Returns the new states, and `past` with this step's keys and values written into it."""

        def enter_branch(norm: Norm, x: Array) -> Array:
            return norm(x) if self.arch.pre_norm else x

        def add_branch(norm: Norm, x: Array, branch: Array) -> Array:
            x = x + dropout(branch.astype(x.dtype))
            return x if self.arch.pre_norm else norm(x)

        h, cached = self.self_attention(enter_branch(self.self_norm, x), mask, rotation, dropout, past)
        x = add_branch(self.self_norm, x, h)
        if source is not None:
            h = self.cross_attention(enter_branch(self.cross_norm, x), *source, dropout)
            x = add_branch(self.cross_norm, x, h)
        h = ACTIVATIONS[self.arch.activation](self.expand(enter_branch(self.ffn_norm, x)))
        return add_branch(self.ffn_norm, x, self.contract(dropout(h, "activation_dropout"))), cached


class Stack(nnx.Module):
    """An encoder or a decoder. Which it is depends only on the masks that it is given."""

    def __init__(self, arch: Architecture, depth: int, reads_source: bool, kernels: Kernels) -> None:
        self.layers = nnx.List([Layer(arch, reads_source, kernels) for _ in range(depth)])
        self.norm = Norm(arch, kernels) if arch.pre_norm and depth else None

    def __call__(
        self,
        x: Float[Array, "B T D"],
        mask: Bool[Array, "B T S"],
        rotation: Rotation | None,
        dropout: Dropout,
        memory: Memory | None = None,
        cache: Cache | None = None,
    ) -> tuple[Float[Array, "B T D"], list[CachedKeysValues]]:
        """Returns the final states, and the layers of `cache` with these positions added."""
        sources: list[Any] = [None] * len(self.layers)
        if memory and memory.layers:
            # Self-attention always allows a position's own key, but target padding may have no source key.
            # cuDNN's gradient can be NaN for a fully masked row, so such a row attends to all keys.
            source_mask = memory.mask | ~memory.mask.any(axis=-1, keepdims=True)
            sources = [(keys_values, source_mask) for keys_values in memory.layers]
        cache_layers = []
        for i, layer in enumerate(self.layers):
            past = None if cache is None else (cache.layers[i], cache.slots)
            x, cached = layer(x, mask, rotation, dropout, sources[i], past)
            if cached:
                cache_layers.append(cached)
        return x if self.norm is None else self.norm(x), cache_layers
