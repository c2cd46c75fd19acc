"""A model's weights: their stored names and shapes, their initial values, and the form that layers read.

Queries, keys and values are stored as separate projections, which is also how the optimiser sees them. Layers
read them concatenated, for one matrix multiplication in place of three.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from data_pipeline import tags
from jaxmt.backend.kernels import CpuKernels
from jaxmt.models.architecture import Architecture
from jaxmt.models.positions import sinusoids
from jaxmt.models.transformer import Transformer

# Float32 arrays by dotted name, such as `decoder.layers.0.self_attention.query.kernel`.
type Weights = dict[str, Any]

_FUSED_PROJECTIONS = {"query_key_value": ("query", "key", "value"), "key_value": ("key", "value")}
_PROJECTION_GAIN = 0.5**0.5  # of queries, keys and values, as in fairseq
_LENGTH_AMPLITUDE = 4


def format_parameter_name(path: tuple[Any, ...]) -> str:
    """Returns the dotted name of a path in an NNX state."""
    return ".".join(map(str, path))


def weight_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each stored weight, without allocating any."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name, (*leading_sizes, output_size) in _get_parameter_shapes(architecture).items():
        parts = _get_stored_names(name)
        shapes |= dict.fromkeys(parts, (*leading_sizes, output_size // len(parts)))
    return shapes


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    """Returns random weights for a new model. NumPy draws them, so nothing is compiled."""
    rng = np.random.default_rng(seed)

    def initialize(name: str, shape: tuple[int, ...]) -> np.ndarray:
        match name.split("."):
            case [*_, "scale"]:
                return np.ones(shape, np.float32)
            case [*_, "bias"]:
                return np.zeros(shape, np.float32)
            case [*_, layer, "kernel"]:  # Glorot's uniform distribution
                gain = _PROJECTION_GAIN if layer in ("query", "key", "value") else 1
                return (2 * rng.random(shape, np.float32) - 1) * gain * (6 / sum(shape)) ** 0.5
            case _:  # an embedding table
                return rng.standard_normal(shape, np.float32) * architecture.width**-0.5

    return {name: initialize(name, shape) for name, shape in weight_shapes(architecture).items()}


def fuse_projections(weights: Weights, architecture: Architecture) -> Weights:
    """Returns the arrays that the layers read. Any that are already fused are unchanged."""

    def concatenate(name: str) -> Any:
        parts = [weights[part] for part in _get_stored_names(name)]
        return (jnp if isinstance(parts[0], jax.Array) else np).concatenate(parts, axis=-1)

    names = _get_parameter_shapes(architecture)
    return {name: weights[name] if name in weights else concatenate(name) for name in names}


def with_ordered_lengths(weights: Weights) -> Weights:
    """Sets the length tokens' embeddings to sinusoids, so that close lengths are close.

    A small corpus has too few examples of each length to teach their order, or even to keep it, so training
    should apply this at every step. The features are reversed, and made large, to stand out from the position
    encoding that is added to them.
    """
    name = "source_embedding" if "source_embedding" in weights else "embedding"
    table = weights[name]
    width = table.shape[1]
    waves = sinusoids(tags.LENGTH_SLOTS, width)[:, ::-1] * (_LENGTH_AMPLITUDE * width**-0.5)
    parts = [table[: tags.FIRST_LENGTH], waves, table[tags.RESERVED :]]
    return weights | {name: (jnp if isinstance(table, jax.Array) else np).concatenate(parts)}


@functools.cache
def _get_parameter_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    state = nnx.state(Transformer(architecture, CpuKernels("float32")))
    return {format_parameter_name(path): p.get_value().shape for path, p in nnx.to_flat_state(state)}


def _get_stored_names(name: str) -> list[str]:
    for fused, parts in _FUSED_PROJECTIONS.items():
        if f".{fused}." in name:
            return [name.replace(fused, part) for part in parts]
    return [name]
