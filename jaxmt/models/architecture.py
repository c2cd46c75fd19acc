"""The settings that define a network. They are static under `jit`, and stored in bundles."""

import dataclasses
from typing import Self

_DROPOUT_FIELDS = ("dropout", "attention_dropout", "activation_dropout")


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A Transformer's size and form. `configs/default.py` explains each field, under `model`."""

    vocab_size: int
    encoder_layers: int
    decoder_layers: int
    width: int
    ffn_width: int
    heads: int
    pre_norm: bool
    norm: str
    bias: bool
    activation: str
    positions: str
    tied_embeddings: str
    dropout: float
    attention_dropout: float
    activation_dropout: float

    @property
    def kind(self) -> str:
        """`translation`; `lm`, which has no encoder; or `length`, which has no decoder."""
        if not self.encoder_layers:
            return "lm"
        return "translation" if self.decoder_layers else "length"

    @property
    def dropout_rates(self) -> dict[str, float]:
        """The non-zero dropout rates, by field name."""
        return {name: rate for name in _DROPOUT_FIELDS if (rate := getattr(self, name))}

    def without_dropout(self) -> Self:
        """Returns the architecture with all rates at zero. Layers take theirs from a `Dropout`."""
        return dataclasses.replace(self, dropout=0.0, attention_dropout=0.0, activation_dropout=0.0)

    def rotates(self, side: str) -> bool:
        """Whether the `encoder` or the `decoder` has rotary positions, and not sinusoids."""
        return self.positions == "rotary" or (self.positions, side) == ("mixed", "encoder")
