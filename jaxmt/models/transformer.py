"""The Transformer (Vaswani et al. 2017): a translation model, or half of one as a language or length model.

Axes: B rows, S source positions, T target positions, D features, V vocabulary.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from data_pipeline import tags
from data_pipeline.packing import Batch, Packed
from jaxmt.backend.kernels import Kernels
from jaxmt.models.architecture import Architecture
from jaxmt.models.dropout import NO_DROPOUT, Dropout
from jaxmt.models.keys_values import Cache, CachedKeysValues, KeysValues, Memory
from jaxmt.models.layers import Stack, declare_parameter
from jaxmt.models.positions import Rotation, sinusoids

EQUAL_LENGTHS = tags.LENGTH_SLOTS // 2  # the length model's class for a target as long as its source


def same_sentence(attending: Packed, attended: Packed) -> Bool[Array, "B T S"]:
    """The mask that keeps the sentences of a packed row apart."""
    return attending.segments[:, :, None] == attended.segments[:, None, :]


def one_a_row(tokens: Int[Array, "B S"]) -> Packed:
    """Padded sentences, each in a row of its own, as a packed side."""
    return Packed(tokens, tokens != tags.PAD, jnp.arange(tokens.shape[1]))


class Transformer(nnx.Module):
    """An encoder and a decoder over one vocabulary. Either can have no layers."""

    def __init__(self, arch: Architecture, kernels: Kernels) -> None:
        def table() -> nnx.Param:
            return declare_parameter(arch.vocab_size, arch.width)

        self.arch = arch
        self.kernels = kernels
        translates = arch.kind == "translation"
        self.embedding = table()
        self.source_embedding = table() if translates and arch.tied_embeddings != "all" else None
        self.output_embedding = table() if arch.decoder_layers and arch.tied_embeddings == "none" else None
        self.encoder = Stack(arch, arch.encoder_layers, False, kernels)
        self.decoder = Stack(arch, arch.decoder_layers, translates, kernels)

    def __call__(
        self, batch: Batch, dropout: Dropout = NO_DROPOUT, dtype: str = "float32"
    ) -> Float[Array, "B T V"]:
        """Returns each target token's logits, as `dtype`, given its source and the tokens before it."""
        source, target = batch
        own_source = same_sentence(target, source)
        memory = Memory(self.encode(source, dropout), own_source)
        return self.decode(target, self.first_input(source, own_source), memory, dropout, dtype)

    def encode(self, source: Packed, dropout: Dropout = NO_DROPOUT) -> list[KeysValues]:
        """The source as each decoder layer reads it, which in a language model none does."""
        if not self.arch.encoder_layers:
            return []
        states = self._encoder_states(source, dropout)
        return [layer.cross_attention.project_source(states) for layer in self.decoder.layers]

    def first_input(self, source: Packed, own_source: Bool[Array, "B T S"]) -> Int[Array, "B T"]:
        """What starts the decoder: end-of-sentence, or in a language model the tag that begins the source."""
        if self.arch.encoder_layers:
            return jnp.full(own_source.shape[:2], tags.EOS)
        return (own_source * jnp.where(source.positions == 0, source.tokens, 0)[:, None]).sum(axis=-1)

    def decode(
        self,
        target: Packed,
        first_input: Int[Array, "B #T"],
        memory: Memory,
        dropout: Dropout = NO_DROPOUT,
        dtype: str = "float32",
    ) -> Float[Array, "B T V"]:
        """The logits of each token of given targets, all at once."""
        previous = jnp.where(target.positions == 0, first_input, jnp.roll(target.tokens, 1, axis=1))
        width = previous.shape[1]
        x, rotation = self._embed("decoder", previous, target.positions, width, dropout)
        states, _ = self.decoder(
            x, same_sentence(target, target) & jnp.tri(width, dtype=bool), rotation, dropout, memory
        )
        return self._logits(states, dtype)

    def empty_cache(self, rows: int, slots: int) -> list[CachedKeysValues]:
        """For each layer, room for `slots` tokens in each row."""
        zeros = jnp.zeros((rows, slots, self.arch.heads, self.arch.width // self.arch.heads))
        return [KeysValues(zeros, zeros).to_cache(self.kernels)] * self.arch.decoder_layers

    def step(
        self,
        tokens: Int[Array, "B K"],
        positions: Int[Array, "B 1"],
        mask: Bool[Array, "B K slots"],
        memory: Memory,
        cache: Cache,
    ) -> tuple[Float[Array, "B K V"], list[CachedKeysValues]]:
        """Feeds the next token of K hypotheses a row, each attending to the cache slots in its `mask`."""
        x, rotation = self._embed("decoder", tokens, positions, mask.shape[2], NO_DROPOUT)
        states, written = self.decoder(x, mask, rotation, NO_DROPOUT, memory, cache)
        return self._logits(states), written

    def length_logits(self, batch: Batch, dropout: Dropout = NO_DROPOUT) -> Float[Array, "B T classes"]:
        """At each target position, logits for the target's length minus the source's, plus `EQUAL_LENGTHS`.

        They come from the mean of the source's states. The length tokens' embeddings serve as the classes.
        """
        own_source = same_sentence(batch.target, batch.source)
        shares = own_source / jnp.maximum(own_source.sum(axis=-1, keepdims=True), 1)
        means = self.kernels.matmul(shares, self._encoder_states(batch.source, dropout))
        return self._logits(means, ids=slice(tags.FIRST_LENGTH, tags.FIRST_LENGTH + tags.LENGTH_SLOTS))

    def _encoder_states(self, source: Packed, dropout: Dropout) -> Float[Array, "B S D"]:
        x, rotation = self._embed("encoder", source.tokens, source.positions, source.tokens.shape[1], dropout)
        return self.encoder(x, same_sentence(source, source), rotation, dropout)[0]

    def _embed(
        self, side: str, tokens: Array, positions: Array, length: int, dropout: Dropout
    ) -> tuple[Array, Rotation | None]:
        arch, own = self.arch, self.source_embedding if side == "encoder" else None
        x = (self.embedding if own is None else own)[...][tokens].astype(jnp.float32) * arch.width**0.5
        if arch.rotates(side):
            return dropout(x), Rotation.at(positions, length, arch.width // arch.heads)
        return dropout(x + jnp.asarray(sinusoids(length, arch.width))[positions]), None

    def _logits(
        self, states: Float[Array, "B T D"], dtype: str = "float32", ids: slice = slice(None)
    ) -> Float[Array, "B T V"]:
        table = self.embedding if self.output_embedding is None else self.output_embedding
        return self.kernels.project(states, table[...][ids], transpose=True, dtype=dtype)
