import dataclasses
import json
import shutil

import pytest

import jaxmt
from data_pipeline.corpus import Direction
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.config import load_config
from jaxmt.evaluation.judge import Judge, Standing
from jaxmt.evaluation.metrics import chrf
from jaxmt.experiment.tune import Tuner
from tests.readers.corpus_files import open_corpus

PAIR = "en-qaa"


@pytest.fixture
def hard(demo, tmp_path):
    """A valid set on which settings matter, beside a test set that cannot be read."""
    sources, targets = (read_lines(demo / f"synthetic-data/valid.{code}")[:24] for code in ("en", "qaa"))
    write_lines(tmp_path / "valid.en", [" ".join(line.split()[-2::-1]) for line in sources])
    write_lines(tmp_path / "valid.qaa", targets)
    for code in "en", "qaa":
        (tmp_path / f"test.{code}").write_bytes(b"\xff")
    return tmp_path


def test_scores_on_n_best_lists_are_those_of_the_real_search(hard, full_translator):
    valid = open_corpus(hard, PAIR, reads_test=False).get_valid(Direction.parse(PAIR))
    tuner = Tuner(full_translator, valid, load_config().tuning)
    rankings = {"beam": tuner.rank_penalties(), "mbr": tuner.rank_mbr(), "rerank": tuner.rank_weights(1.0)}
    for search, ranking in rankings.items():
        for trial in ranking[0], ranking[-1]:
            outputs = full_translator.translate(valid.sources, PAIR, search=search, **trial["settings"])
            assert chrf(outputs, valid.targets) == pytest.approx(trial["score"])
    assert ranking[0]["score"] > ranking[-1]["score"]
    assert {"length_penalty": 0, "channel_weight": 0, "lm_weight": 0} in [
        trial["settings"] for trial in ranking
    ]


def test_overlong_settings_rank_last_whatever_their_score(hard, full_translator):
    valid, tuning = (
        open_corpus(hard, PAIR, reads_test=False).get_valid(Direction.parse(PAIR)),
        load_config().tuning,
    )
    # Halved, so that every output is longer.
    valid = dataclasses.replace(valid, targets=[line[: len(line) // 2] for line in valid.targets])
    free = Tuner(full_translator, valid, tuning, Standing(0, 0, 0)).rank_weights(1.0)
    outputs = [
        full_translator.translate(valid.sources, PAIR, search="rerank", **t["settings"])
        for t in (free[0], free[-1])
    ]
    shorter = min(map(Judge("chrF", valid.targets), outputs), key=lambda standing: standing.length)
    ranking = Tuner(full_translator, valid, tuning, shorter._replace(bleu=100)).rank_weights(1.0)
    verdicts = [trial["overlong"] for trial in ranking]
    assert (verdicts, {*verdicts}) == (sorted(verdicts), {False, True})
    assert not any(trial["overlong"] for trial in free)


def test_the_papers_grid_fixes_one_weight_and_reuses_the_penalty(hard, full_translator):
    tuning = load_config(overrides={"tuning.grid": "paper"}).tuning
    ranking = Tuner(
        full_translator, open_corpus(hard, PAIR, reads_test=False).get_valid(Direction.parse(PAIR)), tuning
    ).rank_weights(2.0)
    points = [tuple(trial["settings"].values()) for trial in ranking]
    assert len(points) == 11
    assert all(penalty == 2 and min(weights) == 0.1 and max(weights) <= 0.6 for penalty, *weights in points)


def test_the_winners_go_into_the_bundle_and_become_its_defaults(hard, full, cli):
    model = shutil.copytree(full, hard / "model")
    few = ["--config.tuning.finalist_lines=4", "--config.tuning.finalists=2", "--precision=float32"]
    status, out, _ = cli("tune", "--model", model, "--data", hard, "--pairs", PAIR, "--json", *few)
    winners, translator = json.loads(out)[PAIR], jaxmt.Translator.load(model, "float32")
    assert (status, [trial["lines"] for trial in winners.values()]) == (0, [24, 24, 4, 24])
    for search, trial in winners.items():
        assert vars(translator.settings(PAIR, search=search)).items() >= trial["settings"].items()
    outputs = translator.translate(read_lines(hard / "valid.en"), PAIR)
    assert chrf(outputs, read_lines(hard / "valid.qaa")) == pytest.approx(
        max(winners[s]["score"] for s in ("beam", "rerank", "mbr") if not winners[s]["overlong"])
    )


def test_without_other_models_the_noisy_channel_is_not_tuned_and_asking_for_it_is_refused(hard, demo):
    model = shutil.copytree(demo / "model", hard / "model")
    assert list(jaxmt.tune(model, hard, PAIR)[PAIR]) == ["beam", "mbr"]
    with pytest.raises(jaxmt.UserError, match="no channel model and no language model"):
        jaxmt.tune(model, hard, PAIR, searches=["rerank"])
