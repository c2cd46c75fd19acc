"""Language models, models that join a bundle, and training that starts from another model."""

import json
import shutil

import numpy as np
import pytest

import jaxmt
from data_pipeline.batches import Feed
from data_pipeline.corpus import Direction
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.bundle import Bundle
from jaxmt.config import load_config
from jaxmt.experiment import validation
from jaxmt.training.reporting import Validation
from jaxmt.translation import perplexity
from tests import toys

EN_QAA = Direction("en", "qaa")


def scrambled(lines):
    return [" ".join(line.split()[::-1]) for line in lines]


def test_a_decoder_learns_a_monolingual_file_and_reports_its_perplexity(demo, tmp_path, cli):
    text, test = demo / "synthetic-data/train.qaa", demo / "synthetic-data/test.qaa"
    overrides = toys.get_tiny_overrides("lm") | {"optimizer.learning_rate": 0.03, "model.width": 32}
    model = jaxmt.train(workdir=tmp_path, role="lm", mono={"qaa": text}, steps=150, overrides=overrides)
    assert not any(
        "encoder" in name or "cross" in name for m in Bundle.load(model).models.values() for name in m.weights
    )
    translator, logged = jaxmt.Translator.load(model), toys.log(tmp_path, "valid")[-1]["qaa perplexity"]
    measured = perplexity(translator.score_text(read_lines(test), "qaa"))
    assert measured == pytest.approx(logged, rel=0.15)
    assert perplexity(translator.score_text(scrambled(read_lines(test)), "qaa")) > 10 * measured
    status, out, err = cli("score", "--model", model, "--language=qaa", "--target", test)
    assert (status, len(out.split()), f"Perplexity: {measured:.2f}" in err) == (0, 100, True)
    assert "no language model for en" in cli("score", "--model", model, "--language=en", "--target", test)[2]
    assert "no translation model" in cli("translate", "--model", model)[2]


def test_one_multilingual_model_plays_direct_channel_and_lm(demo, full_translator):
    roles = full_translator.bundle.routes[EN_QAA].roles
    assert roles["direct"] == roles["channel"] == roles["lm"] != roles["length"]
    sources, references = (read_lines(demo / f"synthetic-data/test.{code}")[:12] for code in EN_QAA)
    real, reversed_ = (
        perplexity(full_translator.score_text(x, "qaa")) for x in (references, scrambled(references))
    )
    assert reversed_ > 10 * real
    for settings in {"search": "rerank"}, {"search": "noisy-channel", "k2": 3}:
        found = full_translator.translate_detailed(sources, "en-qaa", beam_size=3, **settings)
        assert np.mean([t.text == reference for t, reference in zip(found, references, strict=True)]) > 0.8
        best = found[0].candidates[0]
        assert best.lm_log_prob == pytest.approx(
            full_translator.score_text([best.text], "qaa")[0].log_prob, abs=1e-3
        )
        assert best.channel_log_prob == pytest.approx(
            full_translator.score([best.text], sources[:1], "qaa-en")[0].log_prob, abs=0.2
        )


def test_models_join_a_bundle_one_by_one_and_take_their_roles(corpus, tmp_path):
    direct = toys.train(corpus, tmp_path / "direct", steps=2)
    both = toys.train(corpus, tmp_path / "reverse", "qaa-en", steps=2, extend=direct)
    whole = Bundle.load(toys.train(corpus, tmp_path / "lm", steps=2, role="lm", extend=both))
    assert [list(route.roles) for route in whole.routes.values()] == [
        ["direct", "channel", "lm"],
        ["direct", "channel"],
    ]
    assert whole.model(EN_QAA, "channel") is whole.model(EN_QAA.reversed)
    np.testing.assert_equal(whole.model(EN_QAA).weights, Bundle.load(direct).model(EN_QAA).weights)
    assert (len(whole.models), list(Bundle.load(direct).routes)) == (3, [EN_QAA])


def test_fine_tuning_starts_from_the_weights_and_can_add_a_language(demo, translator, tmp_path):
    data = shutil.copytree(demo / "synthetic-data", tmp_path / "data")
    for path in data.glob("*.qaa"):
        shutil.copy(path, path.with_suffix(".qac"))
    flags = {"init_from": demo / "model", "steps": 2}
    tuned = Bundle.load(jaxmt.train(data, "en-qaa,en-qac", workdir=tmp_path / "run", **flags))
    assert toys.log(tmp_path / "run", "valid")[-1]["en-qaa chrF"] > 90
    assert list(tuned.vocabulary.languages) == [*translator.bundle.vocabulary.languages, "qac"]
    config = load_config(overrides={"model.width": 32})
    with pytest.raises(
        jaxmt.UserError, match=r"model\.width=32 was asked for, but the model to start from has 96"
    ):
        jaxmt.train(data, "en-qaa", workdir=tmp_path / "wider", config=config, **flags)
    other_model = shutil.copytree(tmp_path / "run/model", tmp_path / "other")
    with pytest.raises(jaxmt.UserError, match="bundle to extend has changed"):
        jaxmt.train(data, "en-qaa,en-qac", workdir=tmp_path / "run", init_from=other_model, steps=2)


def test_pretraining_and_a_curriculum_run_in_order_and_patience_waits_for_the_last_phase(
    corpus, tmp_path, monkeypatch
):
    prompts, take = [], Feed.take

    def watched(feed, spent):
        batch = take(feed, spent)
        prompts.append({tuple(row[:2] - 16) for row in batch.source.tokens if row.any()})
        return batch

    monkeypatch.setattr(Feed, "take", watched)
    monkeypatch.setattr(validation, "translation_quality", lambda *_: Validation(0, {}, []))
    overrides = {
        "mixing.pretraining": 0.2,
        "mixing.curriculum": True,
        "training.patience": 1,
        "training.validations": 10,
    }
    toys.train(corpus, tmp_path, "en-qaa,en-qab", overrides, steps=10, mono={"qab": corpus / "train.qab"})
    assert prompts[0] | prompts[1] == {(0, 0), (1, 1), (2, 2)}
    assert prompts[2:6] == [{(0, 1)}] * 4
    assert 6 <= len(prompts) < 10  # it stops early, but only in the last phase


def test_duplicates_and_leaks_in_monolingual_text_are_left_out_and_counted(corpus, tmp_path):
    lines = read_lines(corpus / "train.qaa")[:3]
    write_lines(tmp_path / "mono", [*lines, lines[0], read_lines(corpus / "test.qaa")[0]])
    toys.train(
        corpus,
        tmp_path / "run",
        overrides={"data.deduplicate": True},
        steps=1,
        role="lm",
        mono={"qaa": tmp_path / "mono"},
    )
    left_out = json.loads((tmp_path / "run/left_out.json").read_text())
    assert [(omission["reason"][:11], omission["lines"]) for omission in left_out] == [
        ("that repeat", [4]),
        ("found in va", [5]),
    ]
