"""A translation model as CTranslate2 stores one. `docs/export.md` shows how to feed it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2 import specs

from data_pipeline import tags
from data_pipeline.corpus import Direction
from jaxmt.bundle import Bundle
from jaxmt.console import say
from jaxmt.exporting.redaction import warn_about_old_tokenizer
from jaxmt.models.layers import NORM_EPSILON
from jaxmt.models.positions import BASE, sinusoids
from jaxmt.routes import Model
from jaxmt.storage import write_json

_POSITIONS = 4096
_NEVER = -1e4  # an output bias that keeps an id from being written, within float16's range


def write(bundle: Bundle, name: str, output_directory: Path) -> None:
    """Writes the model `name`, the tokenizer, and the settings and any length model of each direction."""
    warn_about_old_tokenizer(bundle.vocabulary)
    tokenizer = bundle.vocabulary.tokenizer
    spec = _Converter(bundle.models[name]).build_translation_spec(tokenizer.writable)
    spec.register_source_vocabulary(tokenizer.pieces)
    spec.register_target_vocabulary(tokenizer.pieces)
    eos_token = tokenizer.pieces[tags.EOS]
    spec.config.decoder_start_token = eos_token
    spec.config.bos_token = eos_token
    spec.config.eos_token = eos_token
    spec.config.add_source_eos = True
    _save_spec(spec, output_directory)
    (output_directory / "tokenizer.model").write_bytes(tokenizer.model)

    directions = {
        str(direction): _describe_direction(bundle, direction)
        for direction, route in bundle.routes.items()
        if route.roles["direct"] == name
    }
    length_models = {entry["length_model"]["name"] for entry in directions.values() if entry["length_model"]}
    for length_model in length_models:
        _write_length_model(bundle.models[length_model], tokenizer.pieces, output_directory / length_model)
    write_json(output_directory / "directions.json", directions)


def _describe_direction(bundle: Bundle, direction: Direction) -> dict[str, Any]:
    """Returns the entry of `directions.json`, with the settings of `jaxmt translate --search beam`."""
    route = bundle.routes[direction]
    vocabulary = bundle.vocabulary
    settings = bundle.settings(direction, search="beam")
    if route.search != "beam" or settings.lengths > 1:
        say(f"{direction}: the export uses --search beam --lengths 1, which is not this bundle's default.")

    def get_tags(role: str) -> list[str]:
        tag_ids = vocabulary.language_tags(direction) if bundle.model(direction, role).language_tags else ()
        return [vocabulary.tokenizer.pieces[tag_id] for tag_id in tag_ids]

    length_model = None
    if settings.length_control == "predicted":
        length_model = {"name": route.roles["length"], "tags": get_tags("length")}
    return {
        "tags": get_tags("direct"),
        "length_token": settings.length_control != "none",
        "length_control": settings.length_control,
        "length_ratio": settings.length_ratio,
        "length_model": length_model,
        "seed": settings.seed,
        **dataclasses.asdict(route.lengths),
        **dataclasses.asdict(vocabulary.languages[direction.source].source_form),
        "style": dataclasses.asdict(vocabulary.languages[direction.target].style),
        "beam_size": settings.beam_size,
        "length_penalty": settings.length_penalty,
    }


def _write_length_model(model: Model, tokens: list[str], output_directory: Path) -> None:
    """Writes the encoder, and the [classes, width] matrix that projects its mean state to logits."""
    spec = specs.TransformerEncoderModelSpec(_Converter(model).build_encoder_spec())
    spec.register_vocabulary(tokens)
    output_directory.mkdir()
    _save_spec(spec, output_directory)
    projection = model.weights["embedding"][tags.FIRST_LENGTH : tags.FIRST_LENGTH + tags.LENGTH_SLOTS]
    np.save(output_directory / "projection.npy", projection)


def _save_spec(spec: Any, output_directory: Path) -> None:
    spec.config.layer_norm_epsilon = NORM_EPSILON
    spec.validate()
    spec.optimize()
    spec.save(str(output_directory))


class _Converter:
    def __init__(self, model: Model) -> None:
        self._arch = model.architecture
        self._weights = model.weights

    def build_translation_spec(self, writable: np.ndarray) -> Any:
        embedding = self._weights["embedding"]
        decoder = specs.TransformerDecoderSpec(self._arch.decoder_layers, **self._get_options("decoder"))
        decoder.embeddings.weight = embedding
        decoder.projection.weight = self._weights.get("output_embedding", embedding)
        decoder.projection.bias = np.where(writable, 0, _NEVER).astype(np.float32)
        self._fill_stack(decoder, "decoder")
        return specs.TransformerSpec(self.build_encoder_spec(), decoder)

    def build_encoder_spec(self) -> Any:
        encoder = specs.TransformerEncoderSpec(self._arch.encoder_layers, **self._get_options("encoder"))
        encoder.embeddings[0].weight = self._weights.get("source_embedding", self._weights["embedding"])
        self._fill_stack(encoder, "encoder")
        return encoder

    def _get_options(self, side: str) -> dict[str, Any]:
        arch = self._arch
        options = {
            "num_heads": arch.heads,
            "pre_norm": arch.pre_norm,
            "activation": {"relu": specs.Activation.RELU, "gelu": specs.Activation.GELU}[arch.activation],
            "rms_norm": arch.norm == "rms",
        }
        if arch.rotates(side):
            options |= {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": BASE}  # 0: a whole head
        return options

    def _fill_stack(self, stack: Any, side: str) -> None:
        if not self._arch.rotates(side):
            stack.position_encodings.encodings = sinusoids(_POSITIONS, self._arch.width)
        if self._arch.pre_norm:
            self._norm(stack.layer_norm, f"{side}.norm")
        for index, layer in enumerate(stack.layer):
            self._layer(layer, f"{side}.layers.{index}")

    def _layer(self, layer: Any, name: str) -> None:
        self._attention(layer.self_attention, f"{name}.self", [["query", "key", "value"], ["output"]])
        if name.startswith("decoder"):
            self._attention(layer.attention, f"{name}.cross", [["query"], ["key", "value"], ["output"]])
        self._norm(layer.ffn.layer_norm, f"{name}.ffn_norm")
        self._linear(layer.ffn.linear_0, [f"{name}.expand"])
        self._linear(layer.ffn.linear_1, [f"{name}.contract"])

    def _attention(self, attention: Any, name: str, fused: list[list[str]]) -> None:
        self._norm(attention.layer_norm, f"{name}_norm")
        for linear, parts in zip(attention.linear, fused, strict=True):
            self._linear(linear, [f"{name}_attention.{part}" for part in parts])

    def _linear(self, linear: Any, names: list[str]) -> None:
        linear.weight = np.ascontiguousarray(np.concatenate([self._weights[f"{n}.kernel"].T for n in names]))
        if self._arch.bias:
            linear.bias = np.concatenate([self._weights[f"{name}.bias"] for name in names])

    def _norm(self, norm: Any, name: str) -> None:
        norm.gamma = self._weights[f"{name}.scale"]
        if self._arch.norm == "layer":
            norm.beta = self._weights.get(f"{name}.bias", np.zeros_like(norm.gamma))
