"""`jaxmt train`: one model, from files to a bundle."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline import outputs
from data_pipeline.corpus import parse_directions
from data_pipeline.errors import UserError
from data_pipeline.lines import PathLike
from data_pipeline.readers.records import Corpus
from data_pipeline.tokenizer import Tokenizer
from data_pipeline.vocabulary import Vocabulary, learn_languages
from jaxmt import remote
from jaxmt.backend import processes
from jaxmt.backend.allocator import tune_allocator
from jaxmt.backend.selection import select_backend
from jaxmt.bundle import Bundle
from jaxmt.bundle_format import TOKENIZER, is_bundle_intact, write_bundle
from jaxmt.config import command_overrides, for_model, load_config, settings_under
from jaxmt.console import say
from jaxmt.experiment.corpora import Corpora, read_corpora, reads_monolingual
from jaxmt.experiment.overrides.commands import check_train_overrides
from jaxmt.experiment.tasks import Assignment
from jaxmt.experiment.validation import warn_if_no_better_than_copying
from jaxmt.experiment.workdir import (
    TRAINING_OUTPUTS,
    binding_settings,
    check_inputs_are_safe,
    lock_workdir,
    record_run,
    verify_run,
)
from jaxmt.experiment.workspace import workspace
from jaxmt.inputs import write_plan
from jaxmt.models.weights import weight_shapes
from jaxmt.routes import Model
from jaxmt.training.checkpoints import Checkpoints
from jaxmt.training.loop import Trainer
from jaxmt.training.progress import Progress


def train(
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
    role: str | None = None,
    extend: PathLike | None = None,
    init_from: PathLike | None = None,
    mono: Mapping[str, Corpus] | Sequence[str] | None = None,
    columns: Mapping[str, str | int] | str | None = None,
    synthetic: PathLike | Sequence[PathLike] | None = None,
    config: PathLike | ConfigDict = "default",
    overrides: Mapping[str, Any] | None = None,
    started: float | None = None,
) -> PathLike:
    """Trains a model, or resumes the same run, and returns the path of its bundle.

    Args:
        data: One or more directories, tables, data plans, DataFrames or mappings such as
            `{"en": [...], "mni": [...]}`. `docs/input.md` has the formats.
        pairs: The directions, such as `"en-mni,mni-en"`.
        workdir: Where checkpoints, logs and the bundle go: a folder, or a `gs://` URL.
        train: The same as `data`, but all for training.
        valid: The same, for validation.
        test: The same, for testing. Its sentences are kept out of training.
        dictionary: Bilingual word lists, for training only.
        minutes: A budget of wall-clock time, summed over resumes.
        epochs: A budget of passes over the data.
        steps: A budget of updates.
        role: `translation`, `lm` or `length`.
        extend: A bundle whose vocabulary is used. The new bundle holds its models too.
        init_from: A bundle to fine-tune.
        mono: Monolingual files or lists by language, or files as `"LANG=FILE"`.
        columns: The headers or numbers of a table's columns, by language or as `"en=NAME,mni=NAME"`.
        synthetic: One or more folders that `backtranslate` wrote.
        config: A built-in config's name, a file, or a config.
        overrides: Settings by dotted name, such as `{"model.dropout": 0.3}`.
        started: When the clock for `minutes` began, by `time.monotonic`, if before this call.
    """
    started = time.monotonic() if started is None else started
    given = command_overrides(
        data=data, pairs=pairs, mono=mono, columns=columns, synthetic=synthetic, role=role
    )
    given |= command_overrides(
        minutes=minutes, epochs=epochs, steps=steps, extend=extend, init_from=init_from
    )
    given |= command_overrides(train=train, valid=valid, test=test, dictionary=dictionary)
    config_source = config
    config = load_config(config, {**(overrides or {}), **given})
    config = for_model(config, continues=bool(config.init_from))
    tune_allocator(config.device)
    if select_backend(config.device, config.precision).is_cpu:
        tune_allocator("cpu")
    check_warmup(config, config.budget.steps)
    _check_inputs_are_used(config)
    check_inputs_are_safe(workdir, TRAINING_OUTPUTS, config, config_source)
    with workspace(workdir, lock_workdir) as directory:
        base, origin = _starting_point(config)
        check_train_overrides(config, overrides, given, base, origin)
        corpora = read_corpora(config, directory).for_model(config)
        progress = train_on(corpora, config, directory, started, base, origin, protect_bundle=True)
        warn_if_no_better_than_copying(corpora.valid, progress)
        corpora.write_valid(directory)
    return remote.inside(workdir, "model")


def train_on(
    corpora: Corpora,
    config: ConfigDict,
    workdir: Path,
    started: float,
    base: Bundle | None,
    origin: Model | None,
    min_step_seconds: float = 0,
    *,
    protect_bundle: bool = False,
) -> Progress:
    """Trains the model of a config whose scopes are applied, and returns its final progress.

    Args:
        corpora: Its text.
        config: Its settings.
        workdir: Where checkpoints, logs and the bundle go.
        started: When the clock began.
        base: A bundle for the model to join, or None to learn a vocabulary.
        origin: A model with the vocabulary of `base`, to start from.
        min_step_seconds: That of `Trainer`.
        protect_bundle: Whether a bundle in `workdir` is the user's. It is then never replaced by a model that
            starts from step 0, and is kept under another name when a continued one replaces it.
    """
    fingerprints = corpora.fingerprints()
    if base:
        fingerprints["bundle to extend"] = " ".join([base.vocabulary.fingerprint, *base.models])
    if origin:
        fingerprints["model to start from"] = origin.unique_name()
    processes.require_equal_values(
        binding_settings(config) | fingerprints | {"budget": config.budget.to_dict()}
    )
    run_record = verify_run(workdir, config, fingerprints)
    bundle_path = workdir / "model"
    marker = workdir / ".finished"
    finished_message = f"This run is already finished. Its model is {bundle_path}."
    can_resume = Checkpoints(workdir / "checkpoints").has_finished_save()
    if protect_bundle and not can_resume and is_bundle_intact(bundle_path):
        _check_budget_is_unchanged(bundle_path, config)
        say(finished_message)
        return Progress()
    if protect_bundle:
        write_plan(corpora.plan, workdir)
    if base:
        vocabulary = learn_vocabulary(corpora, config, base)
    else:
        vocabulary = _restore_or_learn_vocabulary(corpora, config, workdir, run_record)
    record_run(workdir, config, fingerprints, vocabulary.tokenizer.fingerprint)
    if not base:
        outputs.write_bytes(workdir / TOKENIZER, vocabulary.tokenizer.model)
    assignment = Assignment(corpora, vocabulary, config, origin)
    corpora.write_omissions(workdir)
    task = assignment.task()
    check_warmup(config, config.budget.epochs * task.data.epoch_pairs / task.data.batch_pairs)
    unit = "lines" if config.role == "lm" else "pairs"
    parameters = sum(map(math.prod, weight_shapes(assignment.model.architecture).values()))
    say(f"Model: {parameters:,} parameters. Data: {task.data.epoch_pairs:,} {unit}.")

    trainer = Trainer(task, config, workdir, started, min_step_seconds)
    if trainer.finished and marker.exists() and is_bundle_intact(bundle_path):
        say(finished_message)
        return trainer.progress
    outputs.delete_path(marker)
    if not trainer.finished:
        trainer.run()
    record = {
        "data": corpora.summary(),
        "settings": binding_settings(config) | settings_under(config, "budget."),
        "origin": origin and origin.unique_name(),
        "step": trainer.progress.best_step,
        "valid": trainer.progress.best_metrics,
    }
    bundle = assignment.joining(base or Bundle(vocabulary), trainer.best, record)
    write_bundle(bundle, bundle_path, keep_previous=protect_bundle)
    outputs.write_bytes(marker, b"")
    say(
        f"Saved {bundle_path}, with the weights of step {trainer.progress.best_step:,}, which validated best."
    )
    return trainer.progress


def check_warmup(config: ConfigDict, steps: float) -> None:
    """Refuses a warm-up that is longer than a run of so many steps; 0 stands for an unknown number."""
    if 0 < steps < config.optimizer.warmup_steps:
        raise UserError(
            f"optimizer.warmup_steps={config.optimizer.warmup_steps} is longer than the run's "
            f"{math.ceil(steps):,} steps. Shorten it, or set it to 0 to fit it to the budget."
        )


def learn_vocabulary(corpora: Corpora, config: ConfigDict, base: Bundle | None = None) -> Vocabulary:
    """Learns the languages that `base` lacks, or without one a tokenizer too.

    Monolingual text counts only for a language with no pairs, as there can be far more of it.
    """
    paired = {code for text in corpora.train for code in text.direction}
    texts = [*corpora.train, *(text for text in corpora.mono if text.direction.target not in paired)]
    languages = learn_languages(texts, corpora.valid.values(), config.data.detokenize)
    if base:
        return base.vocabulary.including(languages)
    vocabulary = Vocabulary.learn(texts, languages, config.data.vocab_size)
    say(f"Vocabulary: {len(vocabulary.tokenizer):,} ids (data.vocab_size allows {config.data.vocab_size:,}).")
    return vocabulary


def _restore_or_learn_vocabulary(
    corpora: Corpora, config: ConfigDict, workdir: Path, run_record: dict[str, Any] | None
) -> Vocabulary:
    """Returns the vocabulary of the run that `run_record` describes, or a new one if that is None."""
    if run_record is None:
        return learn_vocabulary(corpora, config)
    expected = run_record.get("tokenizer_sha256")  # which older work directories lack
    for path in workdir / TOKENIZER, workdir / "model" / TOKENIZER:
        if (tokenizer := _read_tokenizer(path)) and expected in (None, tokenizer.fingerprint):
            return learn_vocabulary(corpora, config, Bundle(Vocabulary(tokenizer, {})))
    vocabulary = learn_vocabulary(corpora, config)
    if vocabulary.tokenizer.fingerprint != expected:
        raise UserError(
            f"{workdir / TOKENIZER} is missing or damaged, and the checkpoints need it. "
            "Restore it, or choose another --workdir."
        )
    return vocabulary


def _read_tokenizer(path: Path) -> Tokenizer | None:
    with contextlib.suppress(OSError, RuntimeError):  # SentencePiece raises RuntimeError for a damaged model
        if model := path.read_bytes():
            return Tokenizer(model)
    return None


def _check_budget_is_unchanged(bundle_path: Path, config: ConfigDict) -> None:
    """Refuses to train a finished run further when its checkpoints are gone."""
    models = list(Bundle.load(bundle_path).models.values())
    settings = models[-1].training.get("settings", {}) if models else {}  # the run's own model is the newest
    if any(settings.get(name) != value for name, value in settings_under(config, "budget.").items()):
        raise UserError(
            f"{bundle_path} is a finished model with no checkpoints, so it cannot continue with another "
            f"budget. To train it further, add --init-from {bundle_path} and choose another --workdir. "
            f"To start from step 0, move {bundle_path} elsewhere."
        )


def _check_inputs_are_used(config: ConfigDict) -> None:
    if config.data.mono and not reads_monolingual(config):
        raise UserError(
            "This model would not read --mono. Add --role lm, --config.mixing.pretraining=0.2 or "
            "--config.mixing.lm_share=0.2; or back-translate the text, as jaxmt run does."
        )
    if config.data.synthetic and config.role != "translation":
        raise UserError(f"--synthetic is for translation models, and not for --role {config.role}.")


def _starting_point(config: ConfigDict) -> tuple[Bundle | None, Model | None]:
    """The bundle that the new model joins, and the model that it starts from."""
    base = Bundle.load(config.extend) if config.extend else None
    if not config.init_from:
        return base, None
    earlier = Bundle.load(config.init_from)
    base = base or Bundle(earlier.vocabulary)
    if not base.vocabulary.extends(earlier.vocabulary):
        raise UserError(f"{config.extend} and {config.init_from} have different vocabularies.")
    return base, _model_to_continue(earlier, config)


def _model_to_continue(bundle: Bundle, config: ConfigDict) -> Model:
    """The one with the role in the first new direction that the bundle knows, or else its only one."""
    role = "direct" if config.role == "translation" else config.role
    for direction in parse_directions(config.data.pairs) if config.data.pairs else []:
        if direction in bundle.routes and role in bundle.routes[direction].roles:
            model = bundle.model(direction, role)
            if model.architecture.kind == config.role:
                return model
    models = [model for model in bundle.models.values() if model.architecture.kind == config.role]
    if len(models) != 1:
        found = "; ".join(model.describe() for model in models)
        raise UserError(
            f"{config.init_from} must hold one {config.role} model to start from, or one for these "
            f"directions, but holds {len(models)}{': ' * bool(found)}{found}."
        )
    return models[0]
