"""What the training loop is given."""

import dataclasses
from collections.abc import Callable

from data_pipeline.batches import Mixture
from jaxmt.models.weights import Weights
from jaxmt.training.losses import ModelLoss
from jaxmt.training.reporting import Validation


@dataclasses.dataclass(frozen=True)
class Task:
    """What to train.

    Attributes:
        initial_weights: Returns the NumPy weights that a new run starts from.
        loss: What to minimise.
        dropout_rates: Those of the model that are not zero.
        data: The batches.
        validate: Scores weights, which may be on a device, on at most so many lines if given a number.
        valid_line_count: The lines that `validate` scores if given no number.
    """

    initial_weights: Callable[[], Weights]
    loss: ModelLoss
    dropout_rates: dict[str, float]
    data: Mixture
    validate: Callable[[Weights, int | None], Validation]
    valid_line_count: int = 1
