import dataclasses
from pathlib import Path

import numpy as np
import pytest

import jaxmt
from data_pipeline import tags
from data_pipeline.ragged import Ragged
from jaxmt.bundle import Bundle
from jaxmt.decoding import forced
from jaxmt.decoding.players import Player
from jaxmt.decoding.settings import Settings
from tests import toys
from tests.compilation import disable_llvm_optimization
from tests.decoding.test_noisy_channel import SOURCES, search

PAIR = "en-qaa"
OTHER_VOCABULARY_BUNDLE = Path(__file__).parents[1] / "fixtures/bundle-format-1"


@pytest.mark.parametrize("settings", [Settings(beam_size=3), Settings("sample", n_best=4)])
@disable_llvm_optimization()
def test_an_ensemble_gives_each_token_its_members_mean_probability(settings):
    members = [toys.network(0, decoder_layers=1), toys.network(1, decoder_layers=1, width=8)]
    found = search({"direct": Player(members, np.zeros(0, np.int32))}, settings)
    for source, hypotheses in zip(SOURCES, found, strict=True):
        source, targets = [*source, tags.EOS], [[*h.ids, tags.EOS] for h in hypotheses]
        expected = []
        for target in targets:
            each = np.exp([toys.logits(member, source, target) for member in members])
            mean = (each / each.sum(axis=-1, keepdims=True)).mean(axis=0)
            expected.append(np.log(mean[np.arange(len(target)), target]).sum())
        assert [h.scores.direct for h in hypotheses] == pytest.approx(expected, abs=1e-4)
        scored = forced.log_probs(
            members, Ragged.repeat(source, len(targets)), Ragged.from_lists(targets), toys.make_backend()
        )
        assert scored == pytest.approx(expected, abs=1e-4)


def changed(path, output, **changes):
    bundle = Bundle.load(path)
    ((_, model),) = bundle.models.items()
    weights = model.weights | {"decoder.norm.scale": model.weights["decoder.norm.scale"] * 0.2}
    routes = {d: dataclasses.replace(r, roles={"direct": "other"}) for d, r in bundle.routes.items()}
    Bundle(bundle.vocabulary, {"other": dataclasses.replace(model, weights=weights, **changes)}, routes).save(
        output
    )
    return output


def test_repeating_model_makes_an_ensemble_which_can_be_saved(demo, translator, tmp_path, cli):
    models, lines = [demo / "model", changed(demo / "model", tmp_path / "other")], ["the dog sees the cat ."]
    both = jaxmt.Translator.load(models, "float32")
    both.bundle.save(tmp_path / "both")
    targets = translator.translate(lines, PAIR)
    sure, mixed, unsure, saved = (
        jaxmt.Translator.load(path, "float32").score(lines, targets, PAIR)[0].log_prob
        for path in (models[0], models, models[1], tmp_path / "both")
    )
    assert sure - 1 > mixed == saved > unsure + 1
    flags = [f"--model={model}" for model in models]
    _, out, _ = cli("translate", *flags, "--pair", PAIR, "--precision=float32", stdin=lines[0].encode())
    assert out.splitlines() == both.translate(lines, PAIR)


def test_models_that_read_differently_are_refused(demo, tmp_path):
    with pytest.raises(jaxmt.UserError, match="same language and length tokens"):
        jaxmt.Translator.load([demo / "model", changed(demo / "model", tmp_path / "a", language_tags=False)])
    with pytest.raises(jaxmt.UserError, match="share a vocabulary"):
        jaxmt.Translator.load([demo / "model", OTHER_VOCABULARY_BUNDLE])
