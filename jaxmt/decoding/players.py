"""A model in a role."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from data_pipeline import tags
from data_pipeline.ragged import Ragged
from jaxmt.backend.selection import Backend
from jaxmt.decoding import forced
from jaxmt.models.network import Network


class Player(NamedTuple):
    """A network, or an ensemble's, and the array of tags that goes before whatever it reads in its role."""

    networks: Sequence[Network]
    prefix: Any

    def frame(self, sources: Ragged, lengths: np.ndarray | None = None) -> Ragged:
        """Sources as it reads them."""
        return tags.frame(sources, self.prefix.tolist(), lengths)

    def lm_log_probs(self, texts: Ragged, backend: Backend) -> np.ndarray:
        """As a language model, the log-probability of each text with its end-of-sentence."""
        return forced.log_probs(
            self.networks, self.frame(Ragged.repeat([], len(texts))), tags.frame(texts), backend
        )
