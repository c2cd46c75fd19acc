import json
import shutil

import jax
import numpy as np
import pytest

import jaxmt
from data_pipeline.corpus import Direction
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.bundle import Bundle
from jaxmt.experiment import validation
from jaxmt.training.parallel import WorkerParallel
from jaxmt.training.reporting import Validation
from tests import toys

EN_QAA = Direction("en", "qaa")


def append(folder, split, *pairs):
    for language, lines in zip(("en", "qaa"), zip(*pairs, strict=True), strict=True):
        write_lines(folder / f"{split}.{language}", [*read_lines(folder / f"{split}.{language}"), *lines])


@pytest.mark.parametrize("language", ["qaa", "qab"])
def test_a_model_learns_reordering_and_agreement_in_both_languages(demo, translator, language):
    outputs = translator.translate(read_lines(demo / "synthetic-data/test.en"), pair=f"en-{language}")
    references = read_lines(demo / f"synthetic-data/test.{language}")
    assert (
        np.mean([output == reference for output, reference in zip(outputs, references, strict=True)]) >= 0.95
    )


def test_validation_gives_the_number_that_translate_and_evaluate_give(corpus, tmp_path, cli):
    model = toys.train(corpus, tmp_path, steps=60, overrides={"optimizer.learning_rate": 0.03})
    hyp = tmp_path / "valid.hyp"
    cli("translate", "--model", model, "--input", corpus / "valid.en", "--output", hyp, "--precision=float32")
    score = jaxmt.evaluate(corpus / "valid.qaa", hyp)[str(hyp)]["chrF"]["score"]
    assert 5 < score < 100
    assert score == max(record["score"] for record in toys.log(tmp_path, "valid"))
    assert [record["step"] for record in toys.log(tmp_path, "train")] == [20, 40, 60]
    assert b"train/loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()


def test_a_step_on_cpu_workers_is_logged_before_the_next_is_worked_on(corpus, tmp_path, monkeypatch):
    """Or the last record would count a step's tokens, but not its time."""
    logged, real = [], WorkerParallel.__call__

    def step(*arguments):
        logged.append(len(toys.log(tmp_path, "train")) if (tmp_path / "log.jsonl").exists() else 0)
        return real(*arguments)

    monkeypatch.setattr(WorkerParallel, "__call__", step)
    toys.train(corpus, tmp_path, steps=4, overrides={"training.log_steps": 1, "training.validations": 1})
    assert logged[-4:] == [0, 1, 2, 3]


@pytest.mark.parametrize(("device", "warm_up_scores"), [("cpu", []), ("simulated", [99])])
def test_early_stopping_keeps_the_best_weights(corpus, tmp_path, monkeypatch, device, warm_up_scores):
    scores, seen = iter([*warm_up_scores, 1, 3, 2, 3, 9]), []

    def scripted(translator, *_):
        seen.append(jax.device_get(translator.bundle.model(EN_QAA).weights))
        return Validation(next(scores), {}, [])

    monkeypatch.setattr(validation, "translation_quality", scripted)
    model = toys.train(
        corpus, tmp_path, overrides={"training.validations": 10, "training.patience": 2, "device": device}
    )
    del seen[: len(warm_up_scores)]
    assert [record["step"] for record in toys.log(tmp_path, "valid")] == [2, 4, 6, 8]
    np.testing.assert_equal(Bundle.load(model).model(EN_QAA).weights, seen[1])
    assert not np.array_equal(seen[1]["embedding"], seen[3]["embedding"])


def test_a_budget_in_epochs_ends_within_a_batch_of_it(corpus, tmp_path):
    toys.train(corpus, tmp_path, epochs=2)
    assert 2 <= toys.log(tmp_path, "train")[-1]["epoch"] < 2.2


def test_a_budget_in_minutes_is_summed_over_resumes(corpus, tmp_path):
    toys.train(corpus, tmp_path, steps=4)
    record = tmp_path / "checkpoints/4/progress.json"
    stored = json.loads(record.read_text())
    stored["progress"]["seconds"] = 3600
    record.write_text(json.dumps(stored))
    toys.train(corpus, tmp_path, minutes=60)
    assert toys.log(tmp_path, "valid")[-1]["step"] == 4
    toys.train(corpus, tmp_path, minutes=60.2)
    assert toys.log(tmp_path, "train")[-1]["seconds"] > 3600


def test_whatever_is_left_out_is_counted_with_its_line_numbers(corpus, tmp_path, capsys):
    data = shutil.copytree(corpus, tmp_path / "data")
    leak, giant = read_lines(data / "test.en")[0].upper(), " ".join(["the dog sees the king"] * 400)
    append(data, "train", ("the dog", " "), (leak, "a b"), (giant, giant))
    append(data, "valid", ("", ""), (f"a {giant}", "b"))
    toys.train(data, tmp_path / "run", overrides={"training.validations": 1})
    left_out = json.loads((tmp_path / "run/left_out.json").read_text())
    assert [omission["lines"] for omission in left_out] == [[241], [242], [243]]
    messages = capsys.readouterr().err
    assert "left out 1 found in valid or test" in messages
    assert "Data: 240 pairs" in messages


def test_leaks_are_kept_on_request_and_leaving_nothing_is_an_error(corpus, tmp_path, capsys):
    data = shutil.copytree(corpus, tmp_path / "data")
    for language in "en", "qaa":
        shutil.copy(data / f"train.{language}", data / f"test.{language}")
    with pytest.raises(jaxmt.UserError, match=r"Nothing is left.*keep_leaks"):
        toys.train(data, tmp_path / "run")
    toys.train(data, tmp_path / "run", steps=1, overrides={"data.keep_leaks": True})
    assert "kept 240 found in valid or test" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.model.dropuot=0.3"], "no setting 'model.dropuot'. Did you mean 'model.dropout'"),
        (["--config.dropuot", "0.3"], "Did you mean 'model.dropout'"),
        (["--config.model.dropout=1.5"], "model.dropout=1.5 must be at least 0 and below 1"),
        (["--config.model.heads=two"], "must be a whole number"),
        (["--config.model.heads=3"], "multiple of model.heads"),
        (["--config.data.keep_leaks=maybe"], "True or False"),
        (["--config.optimizer.warmup_steps=400", "--steps=20"], "longer than the run's 20 steps"),
        (["--config.optimizer.warmup_steps=400", "--epochs=1"], "longer than the run's"),
        (["--config.device=gpu"], "finds no GPU"),
        (["--config=nonesuch"], "neither a file nor one of"),
        (["--config.only.lm.model.dropuot=0.3"], "Did you mean 'model.dropout'"),
        (["--config.only.lms.model.dropout=0.3"], "a scope is a direction, or one of"),
        (["--config.only.lm.seed=3"], "cannot have a scope"),
        (["--config.decoding.noisy_channel.k2=1"], "k2 must be from 2"),
        (["--mono", "qaa=text"], "would not read --mono"),
        (["--role=lm", "--mono", "text"], "LANG=FILE"),
        (["--role=lm", "--mono", "qaa=/dev/null"], "monolingual file /dev/null is empty"),
        (["--synthetic=."], "holds no finished back-translation for en-qaa"),
        (["--init-from=."], "not a jaxmt bundle"),
        (["--steps=0"], "budget is empty"),
        (["--pairs=en-fr"], "train.en and train.fr"),
        (["--config.data.vocab_size=300"], "The minimum for this text is"),
    ],
)
def test_a_mistake_is_named_before_any_training(corpus, tmp_path, cli, flags, message):
    status, out, err = cli(*toys.train_arguments(corpus, tmp_path, *flags))
    assert (status, out) == (2, "")
    assert message in err
    assert not (tmp_path / "log.jsonl").exists()
