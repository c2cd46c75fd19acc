"""What each kind of model trains on, and how it is judged."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from data_pipeline import tags
from data_pipeline.batches import Mixture
from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.errors import UserError
from data_pipeline.examples import Examples
from data_pipeline.length_statistics import LengthStatistics
from data_pipeline.mixing import Corpus, Mixing
from data_pipeline.packing import pair_lengths
from data_pipeline.ragged import Ragged, RaggedSpool
from data_pipeline.subword_sampling import SubwordSampler
from data_pipeline.vocabulary import Vocabulary
from jaxmt.backend.selection import select_backend
from jaxmt.bundle import Bundle
from jaxmt.config import load_config, scoped, search_settings
from jaxmt.experiment import validation
from jaxmt.experiment.corpora import Corpora, record_omission
from jaxmt.experiment.short_search import choose_translator_class
from jaxmt.models.architecture import Architecture
from jaxmt.models.weights import Weights, initial_weights, with_ordered_lengths
from jaxmt.routes import Model, Route
from jaxmt.training.losses import ModelLoss
from jaxmt.training.reporting import Validation
from jaxmt.training.task import Task

_MISSING_HALF = {"translation": {}, "lm": {"encoder_layers": 0}, "length": {"decoder_layers": 0}}


def architecture_for(config: ConfigDict, vocab_size: int, origin: Model | None = None) -> Architecture:
    """The network of a config. One that starts from `origin` has its form, and the config's dropout."""
    asked = config.model.to_dict() | _MISSING_HALF[config.role]
    if origin is None:
        if asked["positions"] == "auto":
            counts = config.role == "translation" and config.training.length_token
            asked["positions"] = "mixed" if counts else "rotary"
        return Architecture(vocab_size, **asked)
    defaults, rates = scoped(load_config(), config.role).model, {n: asked[n] for n in asked if "dropout" in n}
    architecture = dataclasses.replace(origin.architecture, **rates)
    for name, value in asked.items():
        if value not in (defaults[name], has := getattr(architecture, name)):
            raise UserError(f"model.{name}={value} was asked for, but the model to start from has {has}.")
    return architecture


def make_loss(config: ConfigDict, architecture: Architecture, orders_lengths: bool = False) -> ModelLoss:
    """Returns the loss of `architecture` under `config`, with the kernels of its devices."""
    kernels = select_backend(config.device, config.precision).get_training_kernels(config.fused_attention)
    return ModelLoss(architecture.without_dropout(), kernels, config.training.label_smoothing, orders_lengths)


class Assignment:
    """One model to train: its examples, its loss and its judge.

    Attributes:
        model: What it will be, with no weights yet.
        routes: Those that it opens, if it translates, still without a direct model.
    """

    def __init__(
        self, corpora: Corpora, vocabulary: Vocabulary, config: ConfigDict, origin: Model | None
    ) -> None:
        self._corpora, self._vocabulary, self._config, self._origin = corpora, vocabulary, config, origin
        translates, mixing = config.role == "translation", config.mixing
        directions = () if config.role == "lm" else tuple(corpora.valid)
        writes = config.role == "lm" or (translates and mixing.lm_share > 0)
        self._pretrains = translates and mixing.pretraining > 0
        self.model = Model(
            architecture_for(config, len(vocabulary.tokenizer), origin),
            weights={},
            directions=directions,
            lm_languages=tuple(dict.fromkeys(d.target for d in corpora.valid)) * writes,
            language_tags=len(directions) != 1
            or writes
            or self._pretrains
            or bool(origin and origin.language_tags),
            length_token=config.training.length_token * translates,
        )
        self._examples = self._translation_examples() | self._monolingual_examples()
        self.routes = {direction: self._route(direction) for direction in directions if translates}

    def task(self) -> Task:
        """What the training loop takes."""
        config, examples = self._config, self._examples
        mixing = Mixing(**{field.name: config.mixing[field.name] for field in dataclasses.fields(Mixing)})
        if config.role != "translation":
            mixing = Mixing(mixing.temperature)
        sampling = config.data.subword_sampling * (config.role != "length")  # it predicts unsampled lengths
        mixture = Mixture(
            list(examples.values()),
            mixing.phases({corpus: len(pairs) for corpus, pairs in examples.items()}),
            config.training.batch_tokens,
            config.seed,
            SubwordSampler(self._vocabulary.tokenizer, sampling) if sampling else None,
        )
        architecture = self.model.architecture
        loss = make_loss(config, architecture, orders_lengths=bool(self.model.length_token))
        line_count = validation.count_lines(self._corpora.valid, config)
        return Task(
            self._initial_weights, loss, architecture.dropout_rates, mixture, self._validate, line_count
        )

    def joining(self, bundle: Bundle, weights: Weights, training: dict[str, Any]) -> Bundle:
        """`bundle` with this model added, at these weights, and with a record of its training."""
        model = dataclasses.replace(self.model, weights=weights, training=training)
        return self._add_model(bundle, model.unique_name(), model)

    def _add_model(self, bundle: Bundle, name: str, model: Model) -> Bundle:
        routes = {d: dataclasses.replace(route, roles={"direct": name}) for d, route in self.routes.items()}
        return dataclasses.replace(bundle, vocabulary=self._vocabulary).joined({name: model}, routes)

    def _initial_weights(self) -> Weights:
        origin, architecture = self._origin, self.model.architecture
        weights = dict(origin.weights) if origin else initial_weights(architecture, self._config.seed)
        return with_ordered_lengths(weights) if self.model.length_token else weights

    def _validate(self, weights: Weights, max_lines: int | None) -> Validation:
        config, valid = self._config, self._corpora.valid
        # A name from a hash of the weights would copy them to the host.
        bundle = self._add_model(
            Bundle(self._vocabulary), "current", dataclasses.replace(self.model, weights=weights)
        )
        translator = choose_translator_class(valid, max_lines)(bundle, config.precision, config.device)
        if config.role == "lm":
            return validation.perplexities(translator, valid, max_lines)
        if config.role == "length":
            return validation.length_errors(translator, valid, max_lines)
        return validation.translation_quality(translator, valid, max_lines)

    def _route(self, direction: Direction) -> Route:
        real, valid = self._examples[Corpus("real", direction)], self._corpora.valid[direction]
        lengths = LengthStatistics.measure(
            real.sources.lengths, real.targets.lengths, pair_lengths(*self._vocabulary.encode(valid))
        )
        decoding = search_settings(scoped(self._config, str(direction)))
        return Route(
            {}, lengths, decoding, length_control="ratio" if self.model.length_token == 1 else "none"
        )

    def _translation_examples(self) -> dict[Corpus, Examples]:
        if not self.model.directions:
            return {}
        marked, share = (tags.SYNTHETIC,) * self._config.mixing.tag_synthetic, self.model.length_token
        real = {
            Corpus("real", direction): Examples(*pairs, self._prefix(direction), share)
            for direction, pairs in self._encoded(self._corpora.train).items()
        }
        return real | {
            Corpus("synthetic", direction): Examples(*pairs, self._prefix(direction) + marked, share)
            for direction, pairs in self._encoded(self._corpora.synthetic).items()
        }

    def _monolingual_examples(self) -> dict[Corpus, Examples]:
        written, masking = self.model.lm_languages, self._config.mixing.masking
        restored = tuple(dict.fromkeys(code for d in self.model.directions for code in d)) * self._pretrains
        examples = {}
        for direction, (sources, targets) in self._encoded(
            self._corpora.text_in(restored or written)
        ).items():
            prefix = self._prefix(direction)
            if direction.target in written:
                examples[Corpus("lm", direction)] = Examples.without_source(targets, prefix)
            if restored:
                examples[Corpus("denoising", direction)] = Examples(sources, targets, prefix, masking=masking)
        return examples

    def _prefix(self, direction: Direction) -> tuple[int, ...]:
        return self._vocabulary.language_tags(direction) * self.model.language_tags

    def _encoded(self, texts: Iterable[ParallelText]) -> dict[Direction, tuple[Ragged, Ragged]]:
        """Each direction's pieces. Pairs over `data.max_length` are left out, and added to the omissions."""
        limit = self._config.data.max_length
        spools: dict[Direction, list[RaggedSpool]] = collections.defaultdict(
            lambda: [RaggedSpool(), RaggedSpool()]
        )
        for text in texts:
            too_long = []
            for sides in map(self._vocabulary.encode, text.blocks()):
                too_long.append(pair_lengths(*sides).max(axis=1) > limit)
                for spool, side in zip(spools[text.direction], sides, strict=True):
                    spool.extend(side.take(np.flatnonzero(~too_long[-1])))
            reason = f"over data.max_length={limit} pieces"
            record_omission(text, np.concatenate(too_long), reason, self._corpora.omissions)
        return {
            direction: (sources.finish(), targets.finish())
            for direction, (sources, targets) in spools.items()
        }
