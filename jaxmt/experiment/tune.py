"""`jaxmt tune`: the length penalty, and the weights of the noisy channel and MBR, chosen on the valid set."""

import dataclasses
import functools
import itertools
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from ml_collections import ConfigDict

from data_pipeline import urls
from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.errors import UserError
from data_pipeline.lines import PathLike
from data_pipeline.readers.records import Corpus
from jaxmt.bundle import Bundle
from jaxmt.bundle_format import lock_bundle, write_manifest
from jaxmt.config import command_overrides, load_config
from jaxmt.console import say
from jaxmt.decoding.noisy_channel import Scores
from jaxmt.decoding.searches import final_score
from jaxmt.decoding.settings import TUNABLE
from jaxmt.evaluation.judge import Judge, Standing
from jaxmt.experiment.overrides.commands import check_tune_overrides
from jaxmt.experiment.workspace import workspace
from jaxmt.inputs import SYNTHETIC, list_sources, open_data, write_plan
from jaxmt.routes import Route
from jaxmt.translation import Translation, severity
from jaxmt.translator import Translator

_PAPER_PENALTIES = (0.5, 1.0, 1.5, 2.0)
_PAPER_WEIGHTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
_JOINT_PENALTIES = (0.0, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5)
_JOINT_FUSED_PENALTIES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5)
_JOINT_CHANNEL_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.5, 2.0, 3.0)
_JOINT_LM_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.45, 0.6)
_MBR_MODEL_WEIGHTS = (2.5, 5.0, 10.0, 20.0, 40.0)
_MBR_CHANNEL_WEIGHTS = (0.0, 1.0, 2.0, 4.0)
_NOISY = ("rerank", "noisy-channel")
_FUSED = ("length_penalty", "channel_weight", "lm_weight")


class Trial(TypedDict):
    """Some settings, and their score on so many lines. It does not count if `overlong` output bought it."""

    settings: dict[str, Any]
    score: float
    lines: int
    overlong: bool


def merit(trial: Trial) -> tuple[bool, float]:
    """What trials are ranked by."""
    return not trial["overlong"], trial["score"]


def tune(
    model: PathLike,
    data: Corpus | None = None,
    pairs: str | Sequence[str] | None = None,
    *,
    train: Corpus | None = None,
    valid: Corpus | None = None,
    test: Corpus | None = None,
    dictionary: Corpus | None = None,
    searches: Sequence[str] | None = None,
    config: PathLike | ConfigDict = "default",
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, dict[str, Trial]]:
    """Finds the best settings of each kind of search, and stores them in the bundle.

    Args:
        model: The bundle.
        data: As in `train`. Only the valid set is used, or the same stand-in for one.
        pairs: The directions; by default, all of the bundle's.
        train: As in `train`.
        valid: The valid set, in place of one in `data`.
        test: As in `train`. It is listed in the data plan, and never opened.
        dictionary: As in `train`.
        searches: Some of `TUNABLE`; by default, all that the bundle has the models for.
        config: A built-in config's name, a file, or a config, whose `tuning` section is used.
        overrides: Settings by dotted name, such as `{"tuning.grid": "paper"}`.

    Returns:
        The winner for each direction and kind of search.
    """
    given = command_overrides(
        data=data, pairs=pairs, train=train, valid=valid, test=test, dictionary=dictionary
    )
    config = load_config(config, {**(overrides or {}), **given})
    check_tune_overrides(overrides, given, searches)
    if not list_sources(config.data):
        raise UserError("Name the valid set with --valid, or its corpus with --data.")
    with workspace(model, lock_bundle) as directory:
        return _tune(directory, config, searches, saves_plan=not urls.is_url(model))


def _tune(
    model: Path, config: ConfigDict, searches: Sequence[str] | None, saves_plan: bool
) -> dict[str, dict[str, Trial]]:
    bundle = Bundle.load(model)
    named = config.data.pairs.split(",") if config.data.pairs else map(str, bundle.routes)
    directions = list(map(bundle.direction, named)) or [bundle.direction(None)]
    plan = {direction: _searches(bundle.routes[direction], direction, searches) for direction in directions}
    with tempfile.TemporaryDirectory() as scratch:  # for the built-in corpus
        reader = open_data(config.data, directions, Path(scratch), reads_test=False)
        valid = {direction: reader.get_valid(direction) for direction in plan}
    write_manifest(bundle, model)  # if it is read-only, say so now
    if saves_plan and os.access(model.parent, os.W_OK) and SYNTHETIC not in config.data.paths:
        write_plan(reader.plan, model.parent, replace=False)  # a plan that is there describes the training

    translator, winners = Translator(bundle, config.precision, config.device), {}
    for direction, kinds in plan.items():
        trials = winners[str(direction)] = Tuner(translator, valid[direction], config.tuning).tune(kinds)
        for search, trial in trials.items():
            chosen = ", ".join(f"{name} {value:g}" for name, value in trial["settings"].items())
            say(
                f"{direction} {search}: {config.tuning.metric} {trial['score']:.2f} "
                f"on {trial['lines']:,} lines, with {chosen}."
            )
        route = _adopt(bundle.routes[direction], trials)
        say(f"{direction} now translates by {route.search} search.")
        bundle = dataclasses.replace(bundle, routes=bundle.routes | {direction: route})
        write_manifest(bundle, model)
    return winners


def _searches(route: Route, direction: Direction, asked: Sequence[str] | None) -> list[str]:
    """Beam search is always among them, as it is what the others must beat."""
    if unknown := set(asked or ()) - set(TUNABLE):
        raise UserError(f"The search {unknown.pop()!r} cannot be tuned. Choose from {', '.join(TUNABLE)}.")
    searches = [search for search in TUNABLE if search == "beam" or search in (asked or TUNABLE)]
    if route.roles.keys() & {"channel", "lm"} or not {*searches} & {*_NOISY}:
        return searches
    lack = f"This bundle has no channel model and no language model for {direction}"
    if asked:
        raise UserError(f"{lack}. Add them with jaxmt train --extend.")
    say(f"{lack}, so the noisy channel is not tuned.")
    return [search for search in searches if search not in _NOISY]


def _adopt(route: Route, trials: Mapping[str, Trial]) -> Route:
    """Stores each winner. The default search is the best of those that were scored on all lines."""
    for search, trial in trials.items():
        route = route.with_settings(search, **trial["settings"])
    comparable = [search for search in trials if trials[search]["lines"] == trials["beam"]["lines"]]
    return dataclasses.replace(route, search=max(comparable, key=lambda search: merit(trials[search])))


class Tuner:
    """Tunes one direction. Grids are ranked on n-best lists that are scored once, which costs one search."""

    def __init__(
        self, translator: Translator, valid: ParallelText, tuning: ConfigDict, rival: Standing | None = None
    ) -> None:
        """Output is overlong or not beside that of `rival`, or else of the bundle's beam search."""
        self._translator, self._valid, self._tuning = translator, valid.spread(tuning.lines), tuning
        self._pair, self._route = str(valid.direction), translator.bundle.routes[valid.direction]
        self._judge, self._given_rival = Judge(tuning.metric, self._valid.targets), rival

    @functools.cached_property
    def _rival(self) -> Standing:
        return self._given_rival or self._judge(self._outputs(self._valid, "beam", {}))

    def tune(self, searches: Sequence[str]) -> dict[str, Trial]:
        """The winner of each kind of search."""
        winners = {"beam": self.rank_penalties()[0]}
        if {*searches} & {*_NOISY}:
            ranking = self.rank_weights(winners["beam"]["settings"]["length_penalty"])
        if "rerank" in searches:
            winners["rerank"] = ranking[0]
        if "noisy-channel" in searches:
            winners["noisy-channel"] = self.confirm(self.finalists(ranking))
        if "mbr" in searches:
            winners["mbr"] = self.rank_mbr()[0]
        return winners

    def rank_penalties(self) -> list[Trial]:
        """Length penalties for beam search, best first."""
        penalties = _PAPER_PENALTIES if self._tuning.grid == "paper" else _JOINT_PENALTIES
        stored = self._route.decoding["beam"]["length_penalty"]
        return self._rank(
            "beam", [{"length_penalty": penalty} for penalty in dict.fromkeys([stored, *penalties])]
        )

    def rank_weights(self, beam_penalty: float) -> list[Trial]:
        """Penalties and weights for the noisy channel, best first. The paper reuses `beam_penalty`."""
        grid: Iterable[tuple[float, ...]]
        if self._tuning.grid == "paper":
            grid = [
                (beam_penalty, *pair) for weight in _PAPER_WEIGHTS for pair in [(weight, 0.1), (0.1, weight)]
            ]
        else:
            grid = itertools.product(_JOINT_FUSED_PENALTIES, _JOINT_CHANNEL_WEIGHTS, _JOINT_LM_WEIGHTS)
        channel, lm = (float(role in self._route.roles) for role in ("channel", "lm"))
        possible = dict.fromkeys((penalty, first * channel, second * lm) for penalty, first, second in grid)
        points = [dict(zip(_FUSED, point, strict=True)) for point in possible]
        return self._rank("rerank", points, channel_weight=channel, lm_weight=lm)

    def rank_mbr(self) -> list[Trial]:
        """How much the direct and channel models should count beside the consensus, best first."""
        channel = float("channel" in self._route.roles)
        grid = [
            (0.0, 0.0),
            *itertools.product(_MBR_MODEL_WEIGHTS, _MBR_CHANNEL_WEIGHTS if channel else [0.0]),
        ]
        points = [{"model_weight": model, "channel_weight": weight} for model, weight in grid]
        return self._rank("mbr", points, channel_weight=channel)

    def finalists(self, ranking: Sequence[Trial]) -> list[Trial]:
        """The best few that differ in the channel's weight, which matters most to what a search prunes."""
        by_weight: dict[float, Trial] = {}
        for trial in ranking:
            by_weight.setdefault(trial["settings"]["channel_weight"], trial)
        return list(by_weight.values())[: self._tuning.finalists]

    def confirm(self, finalists: Sequence[Trial]) -> Trial:
        """The best in the real noisy-channel search. It gets few lines, too few to tell what is overlong."""
        text = self._valid.spread(self._tuning.finalist_lines)
        judge = Judge(self._tuning.metric, text.targets)

        def confirmed(trial: Trial) -> Trial:
            score = judge(self._outputs(text, "noisy-channel", trial["settings"])).score
            return trial | {"score": score, "lines": len(text)}

        return max(map(confirmed, finalists), key=merit)

    def _outputs(self, text: ParallelText, search: str, settings: Mapping[str, Any]) -> list[str]:
        found = self._translator.translate_detailed(text.sources, self._pair, search=search, **settings)
        return [translation.text for translation in found]

    def _rank(self, search: str, points: list[dict[str, Any]], **weights: Any) -> list[Trial]:
        """Ties go to the earlier point."""
        settings = self._translator.settings(self._pair, search=search, **weights)
        lists = self._translator.translate_detailed(
            self._valid.sources, self._pair, search=search, n_best=settings.most_candidates, **weights
        )
        scores = _as_arrays(lists, settings.most_candidates)
        sound = np.zeros(scores.direct.shape, bool)  # those that are no more suspect than the first
        for row, found in zip(sound, lists, strict=True):
            row[: len(found.candidates)] = [
                severity(c.flags) <= severity(found.candidates[0].flags) for c in found.candidates
            ]

        def tried(point: dict[str, Any]) -> Trial:
            ranks = np.nan_to_num(final_score(scores, dataclasses.replace(settings, **point)), nan=-np.inf)
            picks = np.where(sound, ranks, -np.inf).argmax(axis=1)
            standing = self._judge(
                [found.candidates[pick].text for found, pick in zip(lists, picks, strict=True)]
            )
            overlong = standing.overlong_beside(self._rival)
            return Trial(settings=point, score=standing.score, lines=len(lists), overlong=overlong)

        return sorted(map(tried, points), key=merit, reverse=True)


def _as_arrays(lists: Sequence[Translation], size: int) -> Scores:
    """Scores as [lines, size], with NaN where there is no candidate."""
    table = np.full((len(lists), size, len(Scores._fields)), np.nan)
    for row, found in zip(table, lists, strict=True):
        row[: len(found.candidates)] = [
            Scores(
                c.log_prob,
                c.channel_log_prob or 0,
                c.lm_log_prob or 0,
                c.length or 1,
                found.source_length or 1,
                c.consensus or 0,
            )
            for c in found.candidates
        ]
    return Scores(*np.moveaxis(table, -1, 0))
