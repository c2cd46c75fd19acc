"""How the training state is laid out on a device, and how that maps to the names in a checkpoint.

An accelerator launches several kernels for each array that it updates. Stacking the weights of equal shape
leaves fewer than ten arrays, and lets Muon orthogonalise each stack in batched matrix multiplications.
"""

import collections
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmt.models.weights import Weights


class WeightLayout:
    """Groups of weights, each held as one array with a leading axis. Other weights keep their names."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], max_size: float) -> None:
        """Groups the weights in `shapes` that have at most `max_size` elements, but no embedding table."""
        groups = collections.defaultdict(list)
        for name, shape in shapes.items():
            if math.prod(shape) <= max_size and not name.endswith("embedding"):
                groups[f"{shape}.{name.rpartition('.')[2]}"].append(name)  # the optimiser reads the suffix
        self._groups = dict(groups)
        self._ungrouped = sorted(shapes.keys() - {name for names in groups.values() for name in names})

    def stack(self, weights: Weights) -> Weights:
        """Returns named NumPy weights in this layout."""
        stacks = {key: np.stack([weights[name] for name in names]) for key, names in self._groups.items()}
        return stacks | {name: weights[name] for name in self._ungrouped}

    def unstack(self, arrays: Weights, matrix_dtype: str = "float32") -> Weights:
        """Returns named weights, inside `jit`. Stacked matrices are first rounded to `matrix_dtype`."""
        weights = {name: arrays[name] for name in self._ungrouped}
        for key, names in self._groups.items():
            stack = arrays[key].astype(matrix_dtype) if key.endswith(".kernel") else arrays[key]
            weights.update(zip(names, jnp.unstack(stack), strict=True))
        return weights

    def flatten(self, tree: Any) -> dict[str, np.ndarray]:
        """Returns a NumPy pytree's arrays by dotted path, with an entry for each member of a stack."""
        arrays: dict[str, np.ndarray] = {}
        for path, array in jax.tree.leaves_with_path(tree):
            names = self._get_member_paths(path)
            arrays.update(zip(names, array, strict=True) if names else {_format_path(path): array})
        return arrays

    def unflatten[Tree](self, template: Tree, arrays: Mapping[str, np.ndarray]) -> Tree:
        """Inverts `flatten`, for a pytree with the structure of `template`."""

        def read(path: Any, _leaf: Any) -> np.ndarray:
            names = self._get_member_paths(path)
            return np.stack([arrays[name] for name in names]) if names else arrays[_format_path(path)]

        return jax.tree.map_with_path(read, template)

    def _get_member_paths(self, path: tuple[Any, ...]) -> list[str]:
        names = self._groups.get(_format_path(path[-1:]), [])
        return [_format_path((*path[:-1], jax.tree_util.DictKey(name))) for name in names]


def _format_path(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
