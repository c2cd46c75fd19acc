import html
import json
import re
import shutil
import signal

import pytest

import jaxmt
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.bundle import Bundle
from jaxmt.config import load_config
from jaxmt.evaluation.judge import Standing
from jaxmt.experiment import experiment
from jaxmt.training.loop import Trainer
from jaxmt.training.stopping import Interrupted
from tests import toys

SMALL = toys.TINY | {
    "data.mono_share": 0.2,
    "optimizer.learning_rate": 0.03,
    "training.validations": 1,
    "decoding.noisy_channel.k2": 2,
    "decoding.noisy_channel.rerank_size": 2,
    "decoding.mbr.samples": 2,
    "tuning.finalists": 1,
    **{
        f"backtranslation.filters.{name}": 99 for name in ("token_ratio", "length_ratio")
    },  # the models are poor
}
MARKUP = "=1 <b>"
BASELINE = {"run.methods": "baseline"}


@pytest.fixture(scope="module")
def data(corpus, tmp_path_factory):
    """The first words of each line, so that every search compiles at one width."""
    directory = tmp_path_factory.mktemp("run") / "data"
    directory.mkdir()
    for path in [*corpus.glob("*.en"), *corpus.glob("*.qaa")]:
        write_lines(directory / path.name, (" ".join(line.split()[:5]) for line in read_lines(path)))
    write_lines(directory / "test.en", [MARKUP, *read_lines(directory / "test.en")[1:]])
    return directory


def run(data, workdir, steps=40, **overrides):
    config = load_config("all_methods", SMALL)  # some methods do not read all of SMALL
    return jaxmt.run(data, "en-qaa", workdir=workdir, config=config, steps=steps, overrides=overrides)


@pytest.fixture(scope="module")
def finished(data):
    return run(data, data.parent / "run").parent


@pytest.fixture(scope="module")
def baseline_once(data, finished):
    """The work directory of a run with one method, whose stages it takes from `finished`."""
    workdir = data.parent / "baseline"
    for pattern in "vocabulary-*", "baseline-*", "translate-*":
        for stage in finished.glob(f"stages/{pattern}"):
            shutil.copytree(stage, workdir / "stages" / stage.name)
    return run(data, workdir, **BASELINE).parent


@pytest.fixture
def baseline(baseline_once, tmp_path):
    return shutil.copytree(baseline_once, tmp_path / "run")


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def new_stages(data, finished, tmp_path, **overrides):
    workdir = shutil.copytree(finished, tmp_path / "run")
    before = {path: path.stat().st_mtime_ns for path in workdir.glob("stages/*/done.json")}
    run(data, workdir, **overrides)
    return {
        path.parent.name[:-11]
        for path in workdir.glob("stages/*/done.json")
        if before.get(path) != path.stat().st_mtime_ns
    }


def test_every_method_is_scored_and_the_bundle_is_the_best_on_valid_with_every_role(data, finished, tmp_path):
    found = results(finished)["directions"]["en-qaa"]
    modes = [f"length: {mode}" for mode in ("actual", "predicted", "ratio", "sampled")]
    systems = found["systems"]
    assert list(systems) == [
        "baseline",
        "multilingual",
        "fine-tuning",
        "back-translation",
        "ensemble",
        *modes,
        "length penalty",
        "reranking",
        "noisy channel",
        "MBR",
        "lengths, reranked",
        "lengths, MBR",
    ]
    assert [name for name in systems if systems[name]["verdict"] == "oracle"] == ["length: actual"]
    kept = [name for name in systems if systems[name]["verdict"] == "kept"]
    scores = [systems[name]["valid"]["score"] for name in kept]
    assert (kept[-1], scores) == (found["chosen"], sorted(set(scores)))
    assert sum(systems[name]["gain"] for name in kept[1:]) == pytest.approx(scores[-1] - scores[0])
    assert "p_value" in systems["multilingual"]["scores"]["chrF"]

    translator = jaxmt.Translator.load(finished / "model", "float32")
    ((_, route),) = translator.bundle.routes.items()
    assert set(route.roles) == {"direct", "channel", "lm", "length"}
    assert translator.bundle.models[route.roles["lm"]].architecture.kind == "lm"
    write_lines(tmp_path / "hyp", translator.translate(read_lines(data / "test.en")))
    scores = jaxmt.evaluate(data / "test.qaa", tmp_path / "hyp")[str(tmp_path / "hyp")]
    assert {m: scores[m]["score"] for m in scores} == {
        m: s["score"] for m, s in systems[found["chosen"]]["scores"].items()
    }


@pytest.mark.parametrize(("bleu", "chosen"), [(19.0, "baseline"), (19.9, "length penalty")])
def test_a_gain_that_overlong_output_buys_is_not_kept(data, finished, tmp_path, monkeypatch, bleu, chosen):
    standings = iter([Standing(40.0, 20.0, 0.98), Standing(42.0, bleu, 1.15)])
    monkeypatch.setattr(experiment, "Judge", lambda *_: lambda _: next(standings))
    workdir = shutil.copytree(finished, tmp_path / "run")
    run(data, workdir, **{"run.methods": "baseline,length_penalty"})
    assert results(workdir)["directions"]["en-qaa"]["chosen"] == chosen


def test_the_report_is_self_contained_labels_the_oracle_and_keeps_text_as_text(finished):
    page = (finished / "report.html").read_text()
    assert MARKUP not in page
    assert html.escape(MARKUP) in page
    assert "length: actual (oracle)" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert (
        f"{results(finished)['directions']['en-qaa']['systems']['reranking']['scores']['chrF']['score']:.2f}"
        in page
    )


@pytest.mark.parametrize(
    ("change", "redone", "possibly"),
    [
        ({}, set(), set()),
        ({"decoding.noisy_channel.k2": 3}, {"tune-search-en-qaa", "translate-en-qaa", "score-en-qaa"}, set()),
        (
            {"only.lm.budget.steps": 30},
            {"language-model-qaa", "tune-weights-en-qaa", "tune-search-en-qaa"},
            {"translate-en-qaa", "score-en-qaa", "tune-mbr-en-qaa"},
        ),
    ],
)
def test_a_changed_setting_reruns_only_the_stages_that_depend_on_it(
    data, finished, tmp_path, change, redone, possibly
):
    assert new_stages(data, finished, tmp_path, **change) - possibly == redone


def test_an_interrupted_run_goes_on_to_the_same_system(data, finished, tmp_path, monkeypatch, capsys):
    take_step = Trainer._take_step

    def interrupting(trainer, batch):
        if trainer.progress.steps == 6:
            signal.raise_signal(signal.SIGTERM)
        return take_step(trainer, batch)

    workdir = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(next(workdir.glob("stages/baseline-*")))
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Trainer, "_take_step", interrupting)
        run(data, workdir)
    run(data, workdir)
    assert "Resuming from step 7" in capsys.readouterr().err
    assert results(workdir)["directions"] == results(finished)["directions"]


def test_the_chosen_output_is_left_in_translations(finished):
    direction = results(finished)["directions"]["en-qaa"]
    expected = finished / direction["systems"][direction["chosen"]]["output"]
    assert (finished / "translations/en-qaa.txt").read_bytes() == expected.read_bytes()


def test_an_edited_translation_is_kept(data, baseline):
    write_lines(baseline / "translations/en-qaa.txt", ["post-edited"])
    run(data, baseline, **BASELINE)
    assert list(read_lines(baseline / "translations/en-qaa.edited-1.txt")) == ["post-edited"]


def test_the_copy_row_is_the_score_of_the_untranslated_source(data, finished):
    (expected,) = jaxmt.evaluate(data / "test.qaa", data / "test.en").values()
    scores = results(finished)["directions"]["en-qaa"]["copy_source"]["scores"]
    assert scores["chrF"]["score"] == expected["chrF"]["score"]
    assert f"{scores['chrF']['score']:.2f}" in (finished / "report.html").read_text()


@pytest.mark.parametrize("copying_wins", [False, True])
def test_a_system_that_is_no_better_than_copying_is_named(data, baseline, capsys, copying_wins):
    (marker,) = baseline.glob("stages/score-copy-*/done.json")
    record = json.loads(marker.read_text())
    record["result"]["chrF"]["score"] = 100 if copying_wins else 0
    marker.write_text(json.dumps(record))
    run(data, baseline, **BASELINE)
    message = "en-qaa system is no better than copying the source"
    assert (message in capsys.readouterr().err) == copying_wins
    assert (message in (baseline / "report.html").read_text()) == copying_wins


def test_each_table_names_its_lines(data, baseline):
    run(data, baseline, **BASELINE, **{"tuning.lines": 5})
    page = (baseline / "report.html").read_text()
    assert "all 8 test lines" in page
    assert "Scores are on 5 of 8 valid lines" in page
    assert "8 of 8 valid lines" in page.partition("<h2>Models")[2]


@pytest.mark.parametrize(("p_value", "chosen"), [(0.3, "baseline"), (0.01, "MBR")])
def test_a_slower_system_is_chosen_only_for_a_significant_gain(data, baseline, monkeypatch, p_value, chosen):
    standings = iter([Standing(40.0, 20.0, 1.0), Standing(40.5, 20.0, 1.0)])
    monkeypatch.setattr(experiment, "Judge", lambda *_: lambda _: next(standings))
    monkeypatch.setattr(experiment, "p_values", lambda *_, **__: [{"chrF": p_value}])
    run(data, baseline, **{"run.methods": "baseline,mbr"})
    assert results(baseline)["directions"]["en-qaa"]["chosen"] == chosen


@pytest.mark.parametrize("pattern", ["*/done.json", "*/output.txt", "*/model/manifest.json"])
def test_emptied_stage_files_are_made_again(data, baseline, pattern):
    expected = results(baseline)["directions"]["en-qaa"]["systems"]["baseline"]["scores"]
    for path in baseline.glob(f"stages/{pattern}"):
        path.write_bytes(b"")
    run(data, baseline, **BASELINE)
    assert results(baseline)["directions"]["en-qaa"]["systems"]["baseline"]["scores"] == expected


def get_logged_steps(workdir, pattern):
    (stage,) = workdir.glob(f"stages/{pattern}")
    return [record["step"] for record in toys.log(stage, "valid")]


def test_more_steps_resume_the_chosen_model(data, baseline, capsys):
    run(data, baseline, steps=44, **BASELINE)
    assert "Continuing from the weights of the run with --steps 40" in capsys.readouterr().err
    assert get_logged_steps(baseline, "*-continued-*") == [40, 44]


def test_a_continuation_that_scores_lower_is_not_chosen(data, baseline, monkeypatch):
    standings = iter([Standing(40.0, 20.0, 1.0), Standing(39.0, 20.0, 1.0)])
    monkeypatch.setattr(experiment, "Judge", lambda *_: lambda _: next(standings))
    expected = Bundle.load(baseline / "model").models.keys()
    run(data, baseline, steps=44, **BASELINE)
    assert Bundle.load(baseline / "model").models.keys() == expected


def test_a_model_whose_checkpoints_were_deleted_continues_from_its_weights(data, baseline):
    (origin,) = Bundle.load(baseline / "model").models
    for checkpoints in baseline.glob("stages/*/checkpoints"):
        shutil.rmtree(checkpoints)
    run(data, baseline, steps=41, **BASELINE)
    run(data, baseline, steps=42, **BASELINE)
    (model,) = Bundle.load(next(baseline.glob("stages/*-continued-2-*/model"))).models.values()
    assert model.training["origin"] == origin


def test_a_run_that_the_first_release_finished_is_continued(data, baseline):
    next(baseline.glob("stages/history-*")).unlink()
    stored = {name: value for name, value in results(baseline).items() if name != "time"}
    (baseline / "results.json").write_text(json.dumps(stored))
    run(data, baseline, steps=44, **BASELINE)
    assert get_logged_steps(baseline, "*-continued-*") == [40, 44]


def test_a_smaller_budget_keeps_the_finished_system(data, baseline, capsys):
    run(data, baseline, steps=20, **BASELINE)
    assert "already finished with --steps 40" in capsys.readouterr().err
    assert results(baseline)["models"]["baseline en-qaa"]["steps"] == 40


class TestTimedRun:
    """A budget that is over before the first step, so that no result depends on the machine's speed."""

    @pytest.fixture(scope="class")
    @classmethod
    def rounds(cls, data, tmp_path_factory):
        """The results of the run, and those after its budget is doubled."""
        directory = tmp_path_factory.mktemp("timed")
        leaky = shutil.copytree(data, directory / "leaky")
        write_lines(
            leaky / "test.en", [*read_lines(data / "train.en")[:3], *read_lines(data / "test.en")[3:]]
        )
        changes = {"run.methods": "multilingual,back_translation,length_penalty", "data.keep_leaks": True}
        changes["run.recipe"] = False  # so that it reuses the compiled steps of `finished`
        config = load_config(overrides=SMALL | changes)
        rounds = []
        for minutes in 1e-3, 2e-3:
            jaxmt.run(leaky, "en-qaa", workdir=directory / "run", minutes=minutes, config=config)
            rounds.append(results(directory / "run"))
        return rounds

    @pytest.mark.parametrize(
        "text", ["These methods need about", "time to back-translate 1 evenly", "no time for length_penalty"]
    )
    def test_what_does_not_fit_is_named(self, rounds, text):
        assert text in " ".join(rounds[0]["notes"])

    def test_kept_leaks_are_scored_apart(self, rounds):
        assert 0 < rounds[0]["directions"]["en-qaa"]["unseen"]["lines"] <= 5

    def test_steps_and_validation_are_parts_of_the_time(self, rounds):
        time = rounds[0]["time"]
        assert (
            0
            < time["step_seconds"]
            < time["step_seconds"] + time["validation_seconds"]
            < rounds[0]["seconds"]
        )

    def test_more_minutes_keep_the_first_models(self, rounds):
        first, second = rounds
        assert first["models"].items() <= second["models"].items()

    def test_more_minutes_resume_the_chosen_model(self, rounds):
        first, second = rounds
        (name,) = second["models"].keys() - first["models"].keys()
        earlier = first["models"][name.removesuffix(" continued")]
        assert second["models"][name]["valid"][0] == earlier["valid"][0]
        assert second["models"][name]["steps"] > earlier["steps"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config=samsung"], "Back-translation needs monolingual text"),
        (["--mono", "en=DATA/train.en"], "monolingual text in a target language: qaa"),
        (["--mono", "fr=DATA/train.en"], "fr, which is not in --pairs"),
        (["--mono", "qaa=/dev/null"], "is empty"),
        (
            ["--mono", "qaa=DATA/train.qaa", "--config.backtranslation.filters.sentence_length=1"],
            "filters leave nothing",
        ),
        (["--config.run.methods=rerank"], "must begin with baseline or multilingual"),
        (["--config.run.methods=baseline,ensemble"], "must come after multilingual"),
        (["--config.run.methods=baseline,magic"], "some of baseline"),
        (["--config=a3_108", "--steps=20"], "warmup_steps=4000 is longer"),
        (["--config.role=lm"], "are for jaxmt train"),
    ],
)
def test_a_missing_part_is_named_before_any_work(data, tmp_path, cli, flags, message):
    flags = [flag.replace("DATA", str(data)) for flag in flags]
    status, _, err = cli("run", "--data", data, "--pairs=en-qaa", "--workdir", tmp_path, *flags)
    assert (status, message in err, list(tmp_path.iterdir())) == (2, True, [])


def test_the_work_folder_of_train_is_not_taken_over(data, demo):
    with pytest.raises(jaxmt.UserError, match="already holds model"):
        run(data, demo)
