"""Text in, text out: the one path for the command line, Python, validation and back-translation."""

import functools
import logging
import os
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from data_pipeline import tags
from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError, name_lines
from data_pipeline.lines import PathLike
from data_pipeline.normalize import normalize
from data_pipeline.ragged import Ragged
from data_pipeline.style import OutputStyle
from data_pipeline.text_values import TextValues, convert_to_lines
from jaxmt.backend import processes
from jaxmt.backend.selection import select_backend
from jaxmt.bundle import Bundle
from jaxmt.decoding import forced
from jaxmt.decoding.players import Player
from jaxmt.decoding.searches import Searcher
from jaxmt.decoding.settings import Settings
from jaxmt.drafting import Drafter
from jaxmt.models.network import Network
from jaxmt.routes import ROLES
from jaxmt.translation import FlagReport, PairScore, Translation

MAX_SCORED_PIECES = 4000

_logger = logging.getLogger(__name__)


class Translator:
    """A loaded system. `Settings` lists the keyword arguments that translating takes.

    Text is a list, tuple, array or Series of lines, in which a missing value is a blank line, or a DataFrame
    with a column for the language.

    Threads can share one. In a cluster, every process must make the same calls, and each does a share.

    >>> translator = Translator.load("runs/demo/model")  # doctest: +SKIP
    >>> translator.translate(["the dog sees the cat ."], pair="en-qaa")  # doctest: +SKIP
    """

    def __init__(self, bundle: Bundle, precision: str = "auto", device: str = "auto") -> None:
        self.bundle = bundle
        self._vocabulary, self._tokenizer = bundle.vocabulary, bundle.vocabulary.tokenizer
        self._backend = select_backend(device, precision)
        first_device = self._backend.get_local_devices()[0]  # where a lone sentence is searched
        self._writable = jax.device_put(self._tokenizer.writable, first_device)
        self._networks = {
            name: Network.for_inference(
                model.weights, model.architecture, self._backend.kernels, first_device
            )
            for name, model in bundle.models.items()
        }

    @classmethod
    def load(cls, path: PathLike | Sequence[PathLike], precision: str = "auto", device: str = "auto") -> Self:
        """Opens a bundle, or several as an ensemble. `precision` and `device` are as in a config."""
        paths = [path] if isinstance(path, str | os.PathLike) else path
        return cls(functools.reduce(Bundle.in_ensemble_with, map(Bundle.load, paths)), precision, device)

    def settings(self, pair: str | None = None, **chosen: Any) -> Settings:
        """Returns the bundle's settings for `pair`, changed by those of `chosen` that are not None.

        A setting that the resulting search does not read is refused.
        """
        settings = self.bundle.settings(self.bundle.direction(pair), **chosen)
        settings.reject_unused([name for name, value in chosen.items() if value is not None])
        return settings

    def translate(self, lines: TextValues, pair: str | None = None, **settings: Any) -> list[str]:
        """Returns one translation for each line, and logs a warning about any that were flagged."""
        translations = self.translate_detailed(lines, pair, **settings)
        report = FlagReport()
        report.add(translations)
        for message in report.messages():
            _logger.warning(message)
        return [translation.text for translation in translations]

    def translate_detailed(
        self,
        lines: TextValues,
        pair: str | None = None,
        *,
        references: TextValues | None = None,
        style: TextValues | None = None,
        **settings: Any,
    ) -> list[Translation]:
        """Like `translate`, but with each line's n best candidates, their scores, and flags.

        `references` give the lengths for `length_control="actual"`. `style` is a sample of text whose
        spelling, spacing and case the output should follow.
        """
        direction = self.bundle.direction(pair)
        lines = convert_to_lines(lines, "lines", direction.source)
        chosen = self.settings(pair, **settings)
        if references is not None and chosen.length_control != "actual":
            raise UserError('references has no effect without length_control="actual".')
        players = {role: self._player(role, direction) for role in chosen.roles}
        drafter = Drafter(
            self._vocabulary,
            direction,
            self.bundle.routes[direction].lengths,
            self._vocabulary.languages[direction.target].style
            if style is None
            else OutputStyle.of_sample(convert_to_lines(style, "style", direction.target)),
            Searcher(players, chosen, self._writable, self._backend),
            functools.partial(self._controls, direction=direction, settings=chosen),
        )
        lengths = [0] * len(lines)
        if chosen.length_control == "actual":
            lengths = self._actual_lengths(references, len(lines), direction)
        return processes.map_across_processes(drafter, list(zip(map(normalize, lines), lengths, strict=True)))

    def score(self, sources: TextValues, targets: TextValues, pair: str | None = None) -> list[PairScore]:
        """Returns the log-probability of each target, given its source as a default search would give it."""
        direction = self.bundle.direction(pair)
        sources = convert_to_lines(sources, "sources", direction.source)
        targets = convert_to_lines(targets, "targets", direction.target)
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources):,} sources but {len(targets):,} targets.")
        source_ids = _scorable(self._vocabulary.encode_sources(sources, direction.source))
        target_ids = _scorable(self._vocabulary.encode_targets(targets, direction.target))
        direct = self._player("direct", direction)
        framed = direct.frame(
            source_ids, *self._controls(source_ids, None, direction, self.settings(pair))[:1]
        )
        return _pair_scores(
            forced.log_probs(direct.networks, framed, tags.frame(target_ids), self._backend), target_ids
        )

    def score_text(self, lines: TextValues, language: str) -> list[PairScore]:
        """Returns the log-probability of each line by the bundle's newest language model for `language`."""
        player = self._player("lm", Direction(language, language))
        ids = _scorable(self._vocabulary.encode_targets(convert_to_lines(lines, "lines", language), language))
        return _pair_scores(player.lm_log_probs(ids, self._backend), ids)

    def predict_lengths(self, sources: Ragged, direction: Direction) -> np.ndarray:
        """Returns the length model's number of target pieces for each encoded source."""
        player = self._player("length", direction)
        return forced.predicted_lengths(player.networks, player.frame(sources), self._backend)

    def _player(self, role: str, direction: Direction) -> Player:
        route, models = self.bundle.routes.get(direction), self.bundle.models
        able = [name for name, model in models.items() if model.plays(role, direction)]
        if not able:
            raise UserError(f"This bundle has no {ROLES[role]} for {direction}.")
        names = route.cast(role) if route else able[-1:]
        read = {"channel": direction.reversed, "lm": Direction(direction.target, direction.target)}
        prefix = self._vocabulary.language_tags(read.get(role, direction)) * models[names[0]].language_tags
        networks = [self._networks[name] for name in names]
        return Player(networks, np.array(prefix + (tags.NO_SOURCE,) * (role == "lm"), np.int32))

    def _actual_lengths(self, references: TextValues | None, count: int, direction: Direction) -> list[int]:
        if references is None:
            raise UserError("The length control `actual` needs references. Give them with --ref.")
        references = convert_to_lines(references, "references", direction.target)
        lengths = self._vocabulary.encode_targets(references, direction.target).lengths
        if len(lengths) != count:
            raise UserError(f"There are {count:,} lines but {len(lengths):,} references.")
        return lengths.tolist()

    def _controls(
        self, sources: Ragged, actual: np.ndarray | None, direction: Direction, settings: Settings
    ) -> list[np.ndarray]:
        """The lengths to ask for with the sources, if any (Yadav et al. 2024): an array for each search."""
        statistics = self.bundle.routes[direction].lengths
        match settings.length_control:
            case "ratio":
                lengths = statistics.by_ratio(sources)
            case "sampled":
                lengths = statistics.sampled(sources, settings.seed)
            case "predicted":
                lengths = self.predict_lengths(sources, direction)
            case "actual" if actual is not None:
                lengths = actual
            case _:
                return []
        return [statistics.clamp(ratio * lengths) for ratio in settings.length_ratios]


def _scorable(ids: Ragged) -> Ragged:
    if over := (np.flatnonzero(ids.lengths > MAX_SCORED_PIECES) + 1).tolist():
        raise UserError(
            f"A line to score may have {MAX_SCORED_PIECES:,} pieces. Over that: {name_lines(over)}."
        )
    return ids


def _pair_scores(log_probs: np.ndarray, targets: Ragged) -> list[PairScore]:
    return list(map(PairScore, log_probs.tolist(), (targets.lengths + 1).tolist()))
