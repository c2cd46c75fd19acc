"""Counts the rows that contain a string, so that a rare string is never learned and stored."""

import collections
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
import scipy  # loads its submodules on first use

from data_pipeline.corpus import ParallelText

MIN_ROW_COUNT = 3  # distinct rows that must contain a string before a bundle may store it


class RowCounter[Key: Hashable]:
    """Counts the distinct rows that contain each key, up to `MIN_ROW_COUNT`.

    Attributes:
        frequent_keys: The keys that have reached `MIN_ROW_COUNT`.
    """

    def __init__(self) -> None:
        self.frequent_keys: set[Key] = set()
        self._row_ids: dict[Key, set[Hashable]] = collections.defaultdict(set)

    def add(self, keys: Iterable[Key], row_ids: Collection[Hashable]) -> None:
        """Records that each row in `row_ids` contains all of `keys`."""
        for key in set(keys) - self.frequent_keys:
            self._row_ids[key].update(row_ids)
            if len(self._row_ids[key]) >= MIN_ROW_COUNT:
                self.frequent_keys.add(key)

    def get_row_ids(self) -> dict[Key, set[Hashable]]:
        """Returns each key's rows: all of them for a rare key, and at least `MIN_ROW_COUNT` otherwise."""
        return self._row_ids


def assign_row_ids(texts: Sequence[ParallelText]) -> list[int]:
    """Returns an id for each pair of `texts`, in order, which is equal for pairs that share a sentence.

    Ids are the connected components of the graph of sentences, compared without case and spacing. A row
    therefore has one id, whether it is repeated, read in both directions, or paired with several languages.
    """
    node_indices: dict[int, int] = {}  # by hash, to save memory; a collision can only merge two rows

    def get_node_index(line: str) -> int:
        return node_indices.setdefault(hash(line.casefold().replace(" ", "")), len(node_indices))

    sources = np.array([get_node_index(line) for text in texts for line in text.sources], int)
    targets = np.array([get_node_index(line) for text in texts for line in text.targets], int)
    shape = (len(node_indices), len(node_indices))
    graph = scipy.sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), shape)
    _, component_ids = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return component_ids[sources].tolist()
