import pytest
from sacrebleu import sentence_chrf

import jaxmt
from jaxmt.decoding.mbr import consensus
from jaxmt.decoding.settings import Settings
from tests.compilation import disable_llvm_optimization
from tests.decoding.test_noisy_channel import cast, search

PAIR = "en-qaa"
HARD = ["cat the sees dog the .", "", "sees sees a the ."]  # on which the model is unsure


def test_consensus_is_chrf_against_the_pool_and_counts_repeats():
    usual, odd = "the river is rising fast", "the rivers have risen"
    scores, alone = consensus([[odd, *[usual] * 9999], [odd]])
    assert scores[0] == pytest.approx(sentence_chrf(odd, [usual]).score, abs=0.1)
    assert [scores[1], *alone] == pytest.approx([100, 100], abs=0.1)


@disable_llvm_optimization()
def test_a_draw_does_not_depend_on_how_many_share_its_row():
    few, many = (search(cast(False), Settings("sample", n_best=n)) for n in (3, 11))
    for some, more in zip(few, many, strict=True):
        drawn = {tuple(h.ids): h.scores.direct for h in more}
        assert (len(some), len(more)) == (3, 11)
        assert [drawn[tuple(h.ids)] for h in some] == pytest.approx([h.scores.direct for h in some], abs=1e-4)


def test_mbr_picks_the_consensus_of_the_beam_and_the_samples(full_translator):
    drawing = {"temperature": 1.5, "top_k": 10, "repair": False}
    beam = full_translator.translate_detailed(HARD, PAIR, n_best=5, repair=False)
    drawn = full_translator.translate_detailed(HARD, PAIR, search="sample", n_best=8, **drawing)
    found = full_translator.translate_detailed(HARD, PAIR, search="mbr", samples=8, n_best=13, **drawing)
    assert found[1].text == ""
    for i in 0, 2:
        pool = [candidate.text for candidate in beam[i].candidates + drawn[i].candidates]
        expected = dict(zip(pool, *consensus([pool]), strict=True))
        assert {c.text: c.consensus for c in found[i].candidates} == pytest.approx(expected)
        assert found[i].candidates[0].score == pytest.approx(max(expected.values()))


def test_a_great_model_weight_turns_mbr_into_reranking(full_translator):
    settings = {"search": "mbr", "samples": 8, "n_best": 13, "channel_weight": 1}
    found = full_translator.translate_detailed(HARD[:1], PAIR, model_weight=1000, **settings)[0]
    fused = [c.log_prob / c.length + c.channel_log_prob / found.source_length for c in found.candidates]
    assert fused[0] == max(fused) > min(fused)


def test_several_lengths_pool_the_candidates_of_each(full_translator):
    line, settings = [HARD[0]], {"search": "rerank", "beam_size": 2, "lm_weight": 0}
    (pooled,) = full_translator.translate_detailed(line, PAIR, lengths=5, n_best=10, **settings)
    each = [
        full_translator.translate_detailed(line, PAIR, length_ratio=ratio, n_best=2, **settings)[0]
        for ratio in (1, 0.8, 0.9, 1.1, 1.2)
    ]
    assert len({one.control for one in each}) > 1
    assert sorted(c.text for c in pooled.candidates) == sorted(
        {c.text for one in each for c in one.candidates}
    )
    assert pooled.candidates[0].score == pytest.approx(max(one.candidates[0].score for one in each), abs=1e-4)
    assert pooled.control == each[0].control


def test_several_lengths_need_a_model_that_reads_them(translator):
    with pytest.raises(jaxmt.UserError, match="without length tokens"):
        translator.translate(HARD, PAIR, lengths=3)


@pytest.mark.parametrize(
    ("default", "chosen", "expected"),
    [
        ("mbr", {"seed": 1}, "mbr"),
        ("mbr", {"length_penalty": 2}, "beam"),
        ("mbr", {"channel_weight": 1}, "rerank"),
        ("mbr", {"beam_size": 2, "samples": 4}, "mbr"),
        ("beam", {"samples": 4}, "mbr"),
    ],
)
def test_a_setting_given_alone_selects_a_search_that_heeds_it(full_translator, default, chosen, expected):
    direction = full_translator.bundle.direction(PAIR)
    bundle = full_translator.bundle.with_route(direction, search=default)
    assert bundle.settings(direction, **chosen).search == expected
