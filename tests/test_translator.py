import concurrent.futures
import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline import tags
from data_pipeline.lines import read_lines
from data_pipeline.normalize import normalize
from jaxmt import Translator, UserError
from jaxmt.decoding.settings import Settings
from jaxmt.translation import FlagReport, Translation

PAIR = "en-qaa"
LINE = "the old dog sees the cats near the river ."


def preferring(translator, *pieces):
    """The same system, except that its decoder always finds `pieces` likeliest, in that order."""
    bundle = translator.bundle
    name = next(iter(bundle.routes.values())).roles["direct"]
    weights = {key: np.array(array) for key, array in bundle.models[name].weights.items()}
    weights["decoder.norm.scale"][1:] = 0
    weights["embedding"][:, 0] = 100
    for rank, piece in enumerate(pieces):
        weights["embedding"][bundle.vocabulary.tokenizer.pieces.index(piece), 0] += 20 - rank
    models = bundle.models | {name: dataclasses.replace(bundle.models[name], weights=weights)}
    return Translator(dataclasses.replace(bundle, models=models), "float32")


@settings(max_examples=25)
@given(
    lines=st.lists(st.text(max_size=12) | st.sampled_from([LINE, "<length:3> </s>", "\u200b"]), max_size=5)
)
def test_any_input_gives_as_many_lines_in_order_with_no_break_or_tag(translator, lines):
    outputs = translator.translate(lines, PAIR)
    assert [bool(output) for output in outputs] == [bool(normalize(line)) for line in lines]
    assert all(
        len(output.splitlines()) <= 1 and not any(tag in output for tag in tags.NAMES) for output in outputs
    )
    expected = translator.translate([LINE], PAIR)[0]
    assert all(output == expected for line, output in zip(lines, outputs, strict=True) if line == LINE)


def test_a_translation_does_not_depend_on_its_batch_or_the_n_best_size(demo, translator):
    # Scrambled words leave the model unsure, so that small differences would show.
    rng = np.random.default_rng(0)
    lines = [
        " ".join(rng.permutation(line.split())) for line in read_lines(demo / "synthetic-data/test.en")[:40]
    ]
    together = translator.translate(lines, PAIR)
    assert [translator.translate([line], PAIR)[0] for line in lines] == together
    assert translator.translate(lines[::-1], PAIR, n_best=4)[::-1] == together


def test_n_best_lists_are_ranked_by_the_penalised_score_and_scoring_reproduces_it(translator):
    (translation,) = translator.translate_detailed([LINE], PAIR, n_best=3, length_penalty=0.5)
    best, *_ = candidates = translation.candidates
    assert len({candidate.text for candidate in candidates}) == 3
    assert [c.score for c in candidates] == sorted(
        (c.log_prob / c.length**0.5 for c in candidates), reverse=True
    )
    right, wrong = translator.score([LINE, LINE], [best.text, best.text[::-1]], PAIR)
    assert (right.log_prob, right.length) == (pytest.approx(best.log_prob, abs=1e-4), best.length)
    assert wrong.log_prob < right.log_prob - 10


def test_prose_translates_as_the_corpus_form_does(translator):
    prose, spaced = translator.translate_detailed(["The old Dog sees the cats near the river.", LINE], PAIR)
    assert prose == spaced


def test_long_lines_are_split_translated_joined_and_reported(translator, caplog):
    outputs = translator.translate([LINE, " ".join([LINE] * 500), "x" * 10_000, LINE], PAIR)
    assert outputs[1] == " ".join([outputs[0]] * 500)
    assert outputs[2]
    assert outputs[3] == outputs[0]
    assert "translated in parts (lines 2, 3)" in caplog.text


def test_a_model_that_prefers_to_end_or_to_write_a_line_break_or_tag_still_writes_text(translator):
    (output,) = preferring(translator, "</s>", "<0x0A>", "<length:3>", "▁the").translate(
        [LINE], PAIR, beam_size=1
    )
    assert output == "the"


def test_blank_output_is_replaced_by_the_source_and_a_loop_is_decoded_again_with_doubling_allowed(translator):
    (blank,) = preferring(translator, "</s>", "▁").translate_detailed([LINE], PAIR, beam_size=1)
    assert (blank.text, blank.flags) == (LINE, ["copied"])
    (endless,) = preferring(translator, "▁the").translate_detailed([LINE], PAIR, beam_size=1)
    assert "loop" in endless.flags
    (unrepaired,) = preferring(translator, "▁the").translate_detailed([LINE], PAIR, beam_size=1, repair=False)
    assert unrepaired.flags[:2] == ["loop", "cut"]
    assert "the the the" in unrepaired.text
    assert (endless.text.startswith("the the"), "the the the" in endless.text) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pair": None}, "translates en-qaa, en-qab. Choose one"),
        ({"pair": "qaa-qab"}, "not trained on qaa-qab. It translates en-qaa, en-qab"),
        ({"beam_size": 0}, "beam size"),
        ({"n_best": 6}, "n-best"),
        ({"length_penalty": float("nan")}, "length penalty"),
        ({"search": "noisy-channel"}, "no channel model for en-qaa. Add one with jaxmt train --pairs qaa-en"),
        ({"search": "rerank", "channel_weight": 0}, "no language model for en-qaa"),
        ({"search": "beam", "lm_weight": 1}, "need --search rerank, noisy-channel or mbr"),
        ({"length_ratio": 0.8}, "trained without length tokens"),
        ({"beam": 3}, "no search setting 'beam'"),
        ({"lines": LINE}, "list of lines"),
        ({"lines": pd.DataFrame({"a": [LINE], "b": [LINE]})}, "no columns for en"),
        ({"beam_size": 2.5}, "beam_size=2.5 must be a whole number"),
        ({"beam_size": float("inf")}, "beam_size=inf must be a whole number"),
        ({"beam_size": "4"}, "beam_size='4' must be a number"),
        ({"lengths": "2"}, "lengths='2' must be a number"),
        ({"n_best": True}, "n_best=True must be a number"),
        ({"repair": "no"}, "repair='no' must be True or False"),
        ({"temperature": 0.5}, "temperature=0.5 has no effect with search=beam.*--search sample or mbr"),
        ({"top_k": 3}, "top_k=3 has no effect"),
        ({"seed": 1}, "seed=1 has no effect"),
        ({"k2": 3}, "k2=3 has no effect"),
        ({"channel_margin": 1}, "channel_margin=1 has no effect"),
        ({"search": "beam", "samples": 4}, "samples=4 has no effect"),
        ({"search": "beam", "model_weight": 4}, "model_weight=4 has no effect"),
        ({"search": "sample", "beam_size": 2}, "beam_size=2 has no effect"),
        ({"search": "sample", "repair": True}, "repair=True has no effect"),
        ({"search": "mbr", "length_penalty": 2}, "--model-weight above 0"),
        ({"references": [LINE]}, "references has no effect"),
    ],
)
def test_a_bad_request_is_refused(translator, arguments, message):
    with pytest.raises(UserError, match=message):
        translator.translate(**{"lines": [LINE], "pair": PAIR} | arguments)


def test_a_complete_record_of_settings_is_accepted(translator):
    settings = translator.settings(PAIR, beam_size=np.float32(3))
    assert translator.settings(PAIR, **dataclasses.asdict(settings)) == settings


def test_a_seed_is_accepted_for_sampled_lengths_in_beam_search():
    Settings(length_control="sampled").reject_unused(["seed"])
    with pytest.raises(UserError, match="seed"):
        Settings(length_control="ratio").reject_unused(["seed"])


def test_a_dataframe_gives_its_source_column_and_a_missing_value_a_blank_line(translator):
    table = pd.DataFrame({"qaa": ["x", "y"], "English": [LINE, None]})
    assert translator.translate(table, PAIR) == [*translator.translate([LINE], PAIR), ""]


def test_one_dataframe_gives_both_sides_to_score(translator):
    table = pd.DataFrame({"qaa": ["x"], "en": [LINE]})
    assert translator.score(table, table, PAIR) == translator.score([LINE], ["x"], PAIR)


def test_a_pair_too_long_to_score_is_refused_by_line(translator):
    with pytest.raises(UserError, match="line 2"):
        translator.score([LINE, LINE], [LINE, "x " * 5000], PAIR)


def test_a_flag_report_counts_every_line_but_keeps_few():
    report = FlagReport()
    report.add([Translation([], ["cut"] * (n % 2)) for n in range(2000)])
    (message,) = report.messages()
    assert message.startswith("1,000 of 2,000 lines were cut off")
    assert message.endswith("(lines 2, 4, 6, 8, 10, 12, 14, 16 and 992 more).")
    assert len(pickle.dumps(report)) < 500


def test_threads_can_share_one(demo, translator):
    lines = read_lines(demo / "synthetic-data/test.en")
    calls = [(lines[n : n + 1 + n % 3], ("en-qaa", "en-qab")[n % 2]) for n in range(24)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda call: translator.translate(*call), calls))
    assert together == [translator.translate(*call) for call in calls]


def test_what_has_no_words_is_copied(translator):
    lines = ["***", "- - - - -", "2,40,500", "৭", "https://example.org/A?b=1"]
    assert [(t.text, t.flags) for t in translator.translate_detailed(lines, PAIR)] == [
        (line, []) for line in lines
    ]


@pytest.mark.parametrize("mark", ["।", " ৷", "꯫", " ."])
def test_no_sentence_of_a_line_is_dropped(roomy, mark):
    parts = [f"the {who} sees the cat{mark}" for who in ("dog", "king", "girl")]
    apart = [" ".join(roomy.translate(parts, PAIR))]
    assert roomy.translate([" ".join(parts)], PAIR) == apart
    assert roomy.translate([" ".join(parts)], PAIR, repair=False) != apart


def test_output_follows_a_sample_that_the_user_names(translator, demo, cli, tmp_path):
    (plain,) = translator.translate([LINE], PAIR)
    (tmp_path / "sample").write_text("Ordinary prose, as people write it!\n")
    flags = (
        "--model",
        demo / "model",
        "--pair",
        PAIR,
        "--precision=float32",
        "--style-from",
        tmp_path / "sample",
    )
    assert cli("translate", *flags, stdin=LINE.encode())[1] == plain.removesuffix(" .").capitalize() + ".\n"


def test_a_line_over_the_limit_is_refused(translator):
    with pytest.raises(UserError, match="line 2: it is over the limit of 1,000,000"):
        translator.translate([LINE, "x" * 1_000_001], PAIR)
