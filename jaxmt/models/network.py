"""A model as plain data, which is how it crosses `jit`."""

import dataclasses
import functools
from typing import Any, Self

import jax
from flax import nnx

from jaxmt.backend.kernels import Kernels
from jaxmt.backend.workers import transfer_to_device
from jaxmt.models.architecture import Architecture
from jaxmt.models.transformer import Transformer
from jaxmt.models.weights import Weights, format_parameter_name, fuse_projections


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    """Weights, with the static settings that make them a module.

    Attributes:
        weights: The arrays.
        architecture: The model that they belong to.
        kernels: The backend's, which also set the precision.
    """

    weights: Weights
    architecture: Architecture = dataclasses.field(metadata={"static": True})
    kernels: Kernels = dataclasses.field(metadata={"static": True})

    @classmethod
    def for_inference(
        cls, weights: Weights, architecture: Architecture, kernels: Kernels, device: Any
    ) -> Self:
        """Puts weights on `device`, already fused and rounded, so that no search step does either.

        Weights that are on a device are converted there, and never visit the host.
        """
        architecture = architecture.without_dropout()  # so that more models share their compiled searches
        on_device = isinstance(weights["embedding"], jax.Array)
        convert = _convert_on_device if on_device else _convert_for_inference
        return cls(
            transfer_to_device(convert(weights, architecture, kernels.dtype), device), architecture, kernels
        )

    def module(self) -> Transformer:
        """Returns the NNX module. Call this inside `jit`, where it costs nothing at run time."""
        graph, state = _split_module(self.architecture, self.kernels)
        weights = fuse_projections(self.weights, self.architecture)
        return nnx.merge(
            graph, nnx.map_state(lambda path, p: p.replace(weights[format_parameter_name(path)]), state)
        )


def _convert_for_inference(weights: Weights, architecture: Architecture, dtype: str) -> Weights:
    fused = fuse_projections(weights, architecture)
    return {name: array.astype(dtype) if array.ndim > 1 else array for name, array in fused.items()}


_convert_on_device = jax.jit(_convert_for_inference, static_argnums=(1, 2))


@functools.cache
def _split_module(
    architecture: Architecture, kernels: Kernels
) -> tuple[nnx.GraphDef[Transformer], nnx.State]:
    return nnx.split(Transformer(architecture, kernels))
