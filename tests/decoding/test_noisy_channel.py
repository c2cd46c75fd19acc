import numpy as np
import pytest

from data_pipeline import tags
from data_pipeline.ragged import Ragged
from jaxmt.decoding import batching
from jaxmt.decoding.players import Player
from jaxmt.decoding.searches import Request, Searcher, final_score
from jaxmt.decoding.settings import Settings
from tests import toys
from tests.compilation import unoptimized_compilation  # noqa: F401

WORDS = list(range(5, 12))
SOURCES, LIMITS = [[5, 6, 7], [9], [11, 5, 8, 8, 6, 7, 9, 10, 5, 6, 7]], [7, 4, 12]


def cast(one_model):
    """Three models; or one, told its role by tags."""
    direct = toys.network(tied_embeddings="none")
    direct.weights["output_embedding"][tags.EOS] *= -2
    if one_model:
        roles = {"direct": (direct, [2, 3]), "channel": (direct, [3, 2]), "lm": (direct, [3, 3, 4])}
    else:
        roles = {
            "direct": (direct, []),
            "channel": (toys.network(1), []),
            "lm": (toys.network(2, encoder_layers=0, decoder_layers=1), [3, 3, 4]),
        }
    return {role: Player([network], np.array(prefix, np.int32)) for role, (network, prefix) in roles.items()}


def search(players, settings, sources=SOURCES, limits=LIMITS):
    writable, limits = np.isin(np.arange(12), [tags.EOS, *WORDS]), np.array(limits)
    searcher = Searcher(
        {role: players[role] for role in settings.roles}, settings, writable, toys.make_backend()
    )
    return searcher(Request(Ragged.from_lists(sources), None, limits, limits))


def log_prob(player, source, target):
    logits = toys.logits(player.networks[0], [*player.prefix, *source, tags.EOS], target)
    return (logits[np.arange(len(target)), target] - np.log(np.exp(logits).sum(axis=-1))).sum()


def plain_search(players, x, limit, settings):
    """The paper's formula inside fairseq's search, one hypothesis at a time."""

    def score(y):
        channel = log_prob(players["channel"], [token for token in y if token != tags.EOS], x)
        fused = settings.channel_weight * channel + settings.lm_weight * log_prob(players["lm"], [], y)
        return log_prob(players["direct"], x, y) / len(y) + fused / (len(x) + 1)

    beams, finished = [[]], []
    for step in range(limit):
        options = [tags.EOS] if step == limit - 1 else [tags.EOS] * (step > 0) + WORDS
        candidates = []
        for beam in beams:
            extended = [[*beam, token] for token in options]
            candidates += sorted(extended, key=lambda y: -log_prob(players["direct"], x, y))[: settings.k2]
        ranked = sorted(((score(y), y) for y in candidates), reverse=True)
        finished += [(y[:-1], value) for value, y in ranked[: settings.beam_size] if y[-1] == tags.EOS]
        beams = [y for _, y in ranked if y[-1] != tags.EOS][: settings.beam_size]
        if len(finished) >= settings.beam_size:
            break
    return finished[: settings.beam_size]


@pytest.mark.parametrize("one_model", [False, True])
def test_the_fused_search_equals_a_plain_one_written_from_the_formula(one_model):
    players = cast(one_model)
    settings = Settings(
        "noisy-channel",
        beam_size=3,
        k2=3,
        length_penalty=0,
        channel_weight=2.0,
        lm_weight=0.4,
        channel_margin=np.inf,
    )
    found = search(players, settings)
    for hypotheses, source, limit in zip(found, SOURCES, LIMITS, strict=True):
        expected = plain_search(players, source, limit, settings)
        assert [h.ids for h in hypotheses] == [ids for ids, _ in expected]
        assert [final_score(h.scores, settings) for h in hypotheses] == pytest.approx(
            [s for _, s in expected], abs=1e-4
        )
    plain = search(players, Settings(beam_size=3))
    assert [[h.ids for h in some] for some in found] != [[h.ids for h in some] for some in plain]


def test_only_too_small_a_margin_changes_the_search_and_then_alike_in_any_batch(monkeypatch):
    players = cast(False)
    players["channel"].networks[0].weights["decoder.layers.1.cross_attention.output.kernel"] *= (
        4  # so it listens
    )

    def found(margin):
        settings = Settings("noisy-channel", beam_size=3, k2=6, channel_weight=2.0, channel_margin=margin)
        return [[h.ids for h in some] for some in search(players, settings)]

    hasty = found(0)
    assert found(Settings.channel_margin) == found(np.inf) != hasty
    monkeypatch.setattr(batching.Job, "count_rows", lambda *_: 3)
    assert found(0) == hasty


def test_zero_weights_equal_plain_beam_search_with_a_penalty_of_one():
    fused, plain = (
        Settings("noisy-channel", beam_size=3, k2=6, length_penalty=0),
        Settings(beam_size=3, length_penalty=1),
    )
    for ours, theirs in zip(search(cast(False), fused), search(cast(False), plain), strict=True):
        assert [h.ids for h in ours] == [h.ids for h in theirs]
        assert [final_score(h.scores, fused) for h in ours] == pytest.approx(
            [final_score(h.scores, plain) for h in theirs], abs=1e-5
        )


def test_reranking_scores_the_plain_hypotheses_by_the_same_formula():
    players, x = cast(False), SOURCES[0]
    settings = Settings("rerank", beam_size=3, length_penalty=0.5, channel_weight=0.7, lm_weight=0.2)
    found = search(players, settings)[0]
    assert [h.ids for h in found] == [h.ids for h in search(players, Settings(beam_size=3))[0]]
    for ids, scores in found:
        y = [*ids, tags.EOS]
        fused = 0.7 * log_prob(players["channel"], ids, x) + 0.2 * log_prob(players["lm"], [], y)
        expected = (log_prob(players["direct"], x, y) / len(y) + fused / 4) / len(y) ** 0.5
        assert final_score(scores, settings) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("temperature", "top_k"), [(1.0, 0), (2.0, 3)])
def test_sampling_follows_the_models_distribution(temperature, top_k):
    players = cast(False)
    settings = Settings("sample", n_best=250, temperature=temperature, top_k=top_k)
    drawn = [
        h.ids[0]
        for seed in range(8)
        for h in search(players, Settings(**vars(settings) | {"seed": seed}), [[5, 6]], [2])[0]
    ]
    chances = np.exp(np.array([log_prob(players["direct"], [5, 6], [word]) for word in WORDS]) / temperature)
    chances *= chances >= np.sort(chances)[-top_k]
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=12)[WORDS] / 2000, chances / chances.sum(), atol=0.035
    )


def test_a_sample_depends_on_its_sentence_and_seed_alone():
    players = cast(False)
    together = search(players, Settings("sample"))
    assert [[h.ids for h in some] for some in together[::-1]] == [
        [h.ids for h in some] for some in search(players, Settings("sample"), SOURCES[::-1], LIMITS[::-1])
    ]
    assert together != search(players, Settings("sample", seed=1))
    ((ids, scores),) = together[2]
    assert scores.direct == pytest.approx(log_prob(players["direct"], SOURCES[2], [*ids, tags.EOS]), abs=1e-4)
