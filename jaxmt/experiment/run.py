"""`jaxmt run`: from raw files to a tuned bundle, its results and a report."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline import outputs
from data_pipeline.corpus import parse_directions
from data_pipeline.errors import UserError
from data_pipeline.filters import RatioFilters
from data_pipeline.lines import PathLike
from data_pipeline.readers.records import Corpus
from jaxmt import remote
from jaxmt.backend import processes
from jaxmt.backend.allocator import tune_allocator
from jaxmt.backend.selection import select_backend
from jaxmt.bundle import Bundle
from jaxmt.bundle_format import is_bundle_intact, write_bundle
from jaxmt.config import command_overrides, flatten, load_config, scoped
from jaxmt.console import say
from jaxmt.experiment import results
from jaxmt.experiment.corpora import Corpora, read_corpora
from jaxmt.experiment.execution import plan_experiment, run_rounds
from jaxmt.experiment.experiment import Experiment
from jaxmt.experiment.methods import all_directions, chosen_methods
from jaxmt.experiment.overrides.run import check_run_overrides, list_fixed_settings
from jaxmt.experiment.recipe import Recipe
from jaxmt.experiment.stages import key
from jaxmt.experiment.summary import report_results
from jaxmt.experiment.train import check_warmup
from jaxmt.experiment.workdir import check_inputs_are_safe, check_names_are_free, lock_workdir
from jaxmt.experiment.workspace import workspace
from jaxmt.inputs import SYNTHETIC, write_plan

_REPORTS = ("results.json", "report.html", "translations")  # these describe the bundle beside them
_OUTPUTS = ("model", *_REPORTS, "left_out.json", "valid-set")


def run(
    data: Corpus | None = None,
    pairs: str | Sequence[str] | None = None,
    *,
    workdir: PathLike,
    train: Corpus | None = None,
    valid: Corpus | None = None,
    test: Corpus | None = None,
    dictionary: Corpus | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    mono: Mapping[str, Corpus] | Sequence[str] | None = None,
    columns: Mapping[str, str | int] | str | None = None,
    config: PathLike | ConfigDict = "default",
    overrides: Mapping[str, Any] | None = None,
    started: float | None = None,
) -> PathLike:
    """Tries each method of a config, keeps what wins on valid, and returns the path of the bundle.

    Calling it again redoes only the stages that are unfinished, or that depend on something that changed.
    The arguments are those of `train`, but `minutes` is for the whole run, and `epochs` or `steps` for each
    model.
    """
    started = time.monotonic() if started is None else started
    given = command_overrides(
        data=data, pairs=pairs, mono=mono, columns=columns, minutes=minutes, epochs=epochs, steps=steps
    )
    given |= command_overrides(train=train, valid=valid, test=test, dictionary=dictionary)
    config_source = config
    config = load_config(config, {**(overrides or {}), **given})
    check_run_overrides(config, overrides, given)
    tune_allocator(config.device)
    if select_backend(config.device, config.precision).is_cpu:
        tune_allocator("cpu")
    check_inputs_are_safe(workdir, (*_OUTPUTS, "stages"), config, config_source)
    with workspace(workdir, lock_workdir) as folder:
        _run(config, Recipe(config, list_fixed_settings(config, overrides)), folder, started)
    bundle, report = (remote.inside(workdir, name) for name in ("model", "report.html"))
    say(f"\nThe system is {bundle}, and its report is {report}.")
    return bundle


def _run(config: ConfigDict, recipe: Recipe, workdir: Path, started: float) -> None:
    methods = chosen_methods(config)
    _check(config, methods, workdir)
    corpora = _read(config, methods, workdir)
    locations = {f"data.{name}": () for name in ("paths", "train", "valid", "test", "dictionary", "mono")}
    processes.require_equal_values(flatten(config) | corpora.fingerprints() | locations)
    write_plan(corpora.plan, workdir)
    experiment, history = plan_experiment(config, recipe, methods, corpora, workdir, started)
    corpora.write_omissions(workdir)
    corpora.write_valid(workdir)
    _note_limits(experiment)
    run_rounds(experiment, history)
    _publish(results.final_bundle(experiment), workdir)
    report_results(experiment, workdir)


def _check(config: ConfigDict, methods: Sequence[str], workdir: Path) -> None:
    if config.role != "translation" or config.extend or config.init_from or config.data.synthetic:
        raise UserError(
            "role, extend, init_from and data.synthetic are for jaxmt train: a run sets them itself."
        )
    if "length_control" in methods and not scoped(config, "length_control").training.length_token:
        raise UserError("The method length_control needs only.length_control.training.length_token above 0.")
    for scope in "", *config.only:
        check_warmup(own := scoped(config, scope), own.budget.steps)
    if not (workdir / "stages").is_dir():
        check_names_are_free(workdir, (*_OUTPUTS, "stages"))


def _read(config: ConfigDict, methods: Sequence[str], workdir: Path) -> Corpora:
    asked = parse_directions(config.data.pairs) if config.data.pairs else []
    pairs = ",".join(map(str, all_directions(asked, methods)))
    corpora = read_corpora(load_config(config, {"data.pairs": pairs}), workdir)
    if "back_translation" in methods:
        _check_monolingual(corpora, {direction.target for direction in asked}, config.backtranslation.filters)
    return corpora


def _check_monolingual(corpora: Corpora, targets: set[str], limits: ConfigDict) -> None:
    texts, filters = (
        [text for text in corpora.mono if text.direction.target in targets],
        RatioFilters(**limits),
    )
    if not texts:
        raise UserError(
            f"Back-translation needs monolingual text in a target language: {', '.join(sorted(targets))}."
        )
    for text in texts:
        if all(map(filters.reject_sentence, text.targets)):
            names = ", ".join(sorted({str(filters.reject_sentence(line)) for line in text.targets}))
            raise UserError(
                f"The filters leave nothing of {text.origin}: every line fails on {names}. "
                "Raise their limits with --config.backtranslation.filters.NAME."
            )


def _note_limits(experiment: Experiment) -> None:
    data = experiment.config.data
    if SYNTHETIC in data.paths:
        experiment.notes.append("The corpus is synthetic. Its scores say nothing about real languages.")
    if data.keep_leaks:
        experiment.notes.append(
            "Training pairs that occur in valid or test were kept, which flatters the scores."
        )
    if untested := [
        str(direction) for direction in experiment.directions if direction not in experiment.corpora.test
    ]:
        experiment.note(
            f"With no test set, the scores of {', '.join(untested)} are on valid, which chose the systems."
        )


def _publish(bundle: Bundle, workdir: Path) -> None:
    """Writes the bundle, unless this one is already there: the user may have tuned it since.

    A different bundle is kept under another name, with a copy of its reports.
    """
    routes = {str(direction): dataclasses.asdict(route) for direction, route in bundle.routes.items()}
    marker, path = workdir / "stages" / "published", workdir / "model"
    identity = key([routes, bundle.vocabulary.fingerprint])
    if marker.exists() and marker.read_bytes() == identity.encode() and is_bundle_intact(path):
        return
    outputs.delete_path(marker)
    if backup := write_bundle(bundle, path, keep_previous=True):
        for name in _REPORTS:
            outputs.copy_path(workdir / name, backup / name)
    outputs.write_bytes(marker, identity.encode())
