import dataclasses
import json
import shutil
import signal
import threading
from pathlib import Path

import fsspec
import jax
import numpy as np
import pytest

import jaxmt
from data_pipeline import spool
from jaxmt.bundle import Bundle
from jaxmt.experiment import validation
from jaxmt.storage import load_arrays
from jaxmt.training import checkpoints
from jaxmt.training.background import BackgroundQueue
from jaxmt.training.loop import Trainer
from jaxmt.training.reporting import Reporter, Validation
from jaxmt.training.stopping import Interrupted
from tests import toys
from tests.file_states import find_largest_file, flip_bit, read_tree


def final_state(workdir):
    progress = json.loads((workdir / "checkpoints/20/progress.json").read_text())["progress"]
    timeless = {name: value for name, value in progress.items() if "seconds" not in name}
    return load_arrays(workdir / "checkpoints/20/arrays"), timeless, toys.log(workdir, "valid")


def before_step(monkeypatch, step, action):
    take_step = Trainer._take_step

    def hooked(trainer, batch):
        if trainer.progress.steps + 1 == step:
            action(trainer)
        return take_step(trainer, batch)

    monkeypatch.setattr(Trainer, "_take_step", hooked)


@pytest.fixture(scope="module")
def whole(corpus, tmp_path_factory):
    return toys.train(corpus, tmp_path_factory.mktemp("whole")).parent


@pytest.fixture(scope="module")
def interrupted_once(corpus, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(Interrupted, match="saved at step 7"):
        before_step(monkeypatch, 7, lambda _: signal.raise_signal(signal.SIGINT))
        toys.train(corpus, workdir)
    return workdir


@pytest.fixture
def interrupted(interrupted_once, tmp_path):
    """A run of 20 steps, with checkpoints at steps 5 and 7."""
    return shutil.copytree(interrupted_once, tmp_path / "run")


def test_a_resumed_run_equals_an_uninterrupted_one(corpus, whole, interrupted, capsys):
    toys.train(corpus, interrupted)
    assert "Resuming from step 7" in capsys.readouterr().err
    assert toys.log(whole, "train")[-1]["epoch"] > 1
    np.testing.assert_equal(final_state(interrupted), final_state(whole))


@pytest.mark.parametrize("device", ["cpu", "simulated"])
def test_a_format_1_checkpoint_resumes_to_the_loss_that_its_release_reached(corpus, tmp_path, device):
    """The fixture is step 7 of `toys.train`, by commit 4b1b1ba, which went on to log this loss at step 20."""
    workdir = shutil.copytree(Path(__file__).parents[1] / "fixtures/checkpoint-format-1", tmp_path / "run")
    toys.train(corpus, workdir, overrides={"device": device})
    assert toys.log(workdir, "train")[-1]["loss"] == pytest.approx(6.63113, abs=1e-4)


def test_an_accelerator_resumes_exactly(corpus, tmp_path, monkeypatch):
    overrides = {"device": "simulated"}
    toys.train(corpus, tmp_path / "uninterrupted", overrides=overrides)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        before_step(patch, 7, lambda _: signal.raise_signal(signal.SIGINT))
        toys.train(corpus, tmp_path / "resumed", overrides=overrides)
    toys.train(corpus, tmp_path / "resumed", overrides=overrides)
    np.testing.assert_equal(final_state(tmp_path / "resumed"), final_state(tmp_path / "uninterrupted"))


@pytest.mark.parametrize(
    ("device", "owner", "method"),
    [("cpu", checkpoints.Checkpoints, "save"), ("simulated", Reporter, "validation")],
)
def test_training_continues_during_background_work(corpus, tmp_path, monkeypatch, device, owner, method):
    reached_step_8 = threading.Event()
    original = getattr(owner, method)

    def wait_for_training(*arguments):  # first called for step 5
        assert reached_step_8.wait(timeout=60)
        return original(*arguments)

    monkeypatch.setattr(owner, method, wait_for_training)
    before_step(monkeypatch, 8, lambda _: reached_step_8.set())
    toys.train(corpus, tmp_path, overrides={"device": device})
    assert [record["step"] for record in toys.log(tmp_path, "valid")] == [5, 10, 15, 20]


def test_a_signal_during_the_last_background_validation_is_not_lost(corpus, tmp_path, monkeypatch):
    wait = BackgroundQueue.wait

    def signal_and_wait(queue, max_pending=0):
        if not max_pending:
            signal.raise_signal(signal.SIGINT)
        wait(queue, max_pending)

    monkeypatch.setattr(BackgroundQueue, "wait", signal_and_wait)
    with pytest.raises(Interrupted, match="saved at step 20"):
        toys.train(corpus, tmp_path, overrides={"device": "simulated"})


def test_validation_on_an_accelerator_reads_weights_from_the_device(corpus, tmp_path, monkeypatch):
    arrays = []

    def record_weights(translator, *_):
        arrays.extend(translator.bundle.models["current"].weights.values())
        return Validation(0, {}, [])

    monkeypatch.setattr(validation, "translation_quality", record_weights)
    toys.train(corpus, tmp_path, overrides={"device": "simulated"})
    assert {isinstance(array, jax.Array) for array in arrays} == {True}


def test_a_damaged_checkpoint_and_tokenizer_are_recovered_from(corpus, whole, interrupted, capsys):
    flip_bit(find_largest_file(interrupted / "checkpoints/7"))
    (interrupted / "tokenizer.model").write_bytes(b"")
    toys.train(corpus, interrupted)
    assert "Resuming from step 5" in capsys.readouterr().err
    np.testing.assert_equal(final_state(interrupted), final_state(whole))


def test_sigterm_saves_and_exits(corpus, tmp_path, cli, monkeypatch):
    before_step(monkeypatch, 2, lambda _: signal.raise_signal(signal.SIGTERM))
    status, _, err = cli(*toys.train_arguments(corpus, tmp_path, "--steps=20"))
    assert (status, "saved at step 2" in err) == (143, True)
    assert (tmp_path / "checkpoints/2/progress.json").exists()


def test_a_failed_save_exits_non_zero_and_keeps_earlier_checkpoints(corpus, interrupted, cli, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    before = read_tree(interrupted / "checkpoints")
    monkeypatch.setattr(checkpoints, "write_json", full_disk)
    status, _, err = cli(*toys.train_arguments(corpus, interrupted, "--steps=20"))
    assert (status, "No space left" in err) == (1, True)
    assert read_tree(interrupted / "checkpoints") == before


def test_a_run_of_bad_steps_stops_training_and_keeps_the_last_good_checkpoint(
    corpus, interrupted, monkeypatch, capsys
):
    def poison(trainer):
        trainer.state = trainer.state._replace(
            weights=jax.tree.map(lambda w: w * np.nan, trainer.state.weights)
        )

    before = read_tree(interrupted / "checkpoints")
    before_step(monkeypatch, 8, poison)
    with pytest.raises(jaxmt.UserError, match="10 steps in a row"):
        toys.train(corpus, interrupted)
    assert "Skipped step 9 (2 so far)" in capsys.readouterr().err
    assert read_tree(interrupted / "checkpoints") == before


def test_a_changed_architecture_or_corpus_is_refused_and_nothing_is_overwritten(
    corpus, interrupted, tmp_path
):
    before = read_tree(interrupted)
    with pytest.raises(jaxmt.UserError, match=r"model\.width was 16 and is now 32"):
        toys.train(corpus, interrupted, overrides={"model.width": 32})
    changed = shutil.copytree(corpus, tmp_path / "changed")
    (changed / "train.en").write_text((corpus / "train.en").read_text().replace("dog", "fox"))
    with pytest.raises(jaxmt.UserError, match="train text of en-qaa has changed"):
        toys.train(changed, interrupted)
    assert read_tree(interrupted) == before


@pytest.mark.parametrize("content", ["", "null", '{"config": {}}'])
def test_a_damaged_record_is_one_clear_error(corpus, interrupted, content):
    (interrupted / "run.json").write_text(content)
    with pytest.raises(jaxmt.UserError, match=r"run\.json is damaged"):
        toys.train(corpus, interrupted)


def test_a_lost_tokenizer_with_no_recorded_checksum_is_one_clear_error(corpus, tmp_path):
    workdir = shutil.copytree(Path(__file__).parents[1] / "fixtures/checkpoint-format-1", tmp_path / "run")
    (workdir / "tokenizer.model").write_bytes(b"")
    with pytest.raises(jaxmt.UserError, match=r"tokenizer\.model is missing or damaged"):
        toys.train(corpus, workdir)


class TestDeletedCheckpoints:
    @pytest.fixture
    def workdir(self, whole, tmp_path):
        return shutil.copytree(whole, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))

    def test_the_same_budget_changes_nothing(self, corpus, workdir):
        before = read_tree(workdir)
        toys.train(corpus, workdir)
        assert read_tree(workdir) == before

    def test_another_budget_is_refused(self, corpus, workdir):
        before = read_tree(workdir)
        with pytest.raises(jaxmt.UserError, match="--init-from"):
            toys.train(corpus, workdir, steps=3)
        assert read_tree(workdir) == before


def test_a_model_from_elsewhere_is_not_overwritten(corpus, whole, tmp_path):
    shutil.copytree(whole / "model", tmp_path / "model")
    with pytest.raises(jaxmt.UserError, match="already holds model"):
        toys.train(corpus, tmp_path)


def test_a_finished_run_is_left_alone_until_its_budget_grows(corpus, whole, tmp_path):
    workdir = shutil.copytree(whole, tmp_path / "run")
    bundle = Bundle.load(workdir / "model")
    routes = {
        d: dataclasses.replace(r, decoding={"beam": {"beam_size": 7}}) for d, r in bundle.routes.items()
    }
    dataclasses.replace(bundle, routes=routes).save(workdir / "model")
    (workdir / "model/NOTES.txt").write_text("mine")
    before = read_tree(workdir)
    toys.train(corpus, workdir)
    assert read_tree(workdir) == before
    toys.train(corpus, workdir, steps=24)
    assert toys.log(workdir, "valid")[-1]["step"] == 24
    assert Bundle.load(workdir / "model.previous-1").routes == routes
    assert (workdir / "model/NOTES.txt").read_text() == "mine"


def test_a_work_folder_in_a_bucket_is_saved_to_resumed_from_and_translated_with(
    corpus, whole, tmp_path, monkeypatch
):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/my run"
    store.put(str(corpus), f"{tmp_path.name}/data", recursive=True)

    uploaded = threading.Event()
    sync = checkpoints.remote.sync
    monkeypatch.setattr(checkpoints.remote, "sync", lambda path: (sync(path), uploaded.set()))

    def killed(_):
        assert uploaded.wait(timeout=60)
        assert store.exists(f"{url}/checkpoints/5/progress.json")  # before the command ends
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 8, killed)
        toys.train(corpus, url)
    bundle = toys.train(f"memory://{tmp_path.name}/data", url)
    assert Bundle.load(bundle).models.keys() == Bundle.load(whole / "model").models.keys()
    assert [name[-16:] for name in store.glob(f"{url}/checkpoints/*/progress.json")] == [
        "15/progress.json",
        "20/progress.json",
    ]


def test_a_corpus_that_is_kept_on_disk_trains_the_same_model(corpus, whole, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 500)
    assert (
        Bundle.load(toys.train(corpus, tmp_path)).models.keys() == Bundle.load(whole / "model").models.keys()
    )
