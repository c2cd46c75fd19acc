import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
import sacrebleu

import jaxmt
from data_pipeline.outputs import write_lines
from jaxmt import UserError
from jaxmt.evaluation.metrics import Tally, p_values, score_lines

HYPOTHESES = ["the cat sat on the mat", "a dog runs in the old park"]
FIRST = ["the cat sat on a red mat", "one dog is in the park"]
SECOND = ["a cat is on the mat", "a dog runs in the park"]
CHINESE = ["我今天很喜欢喝绿茶。", "请打开 Windows 设置"]


def write_file(path, lines):
    write_lines(path, lines)
    return str(path)


@pytest.fixture
def files(tmp_path):
    texts = {"hyp": HYPOTHESES, "first": FIRST, "second": SECOND}
    return {name: write_file(tmp_path / name, lines) for name, lines in texts.items()}


@pytest.fixture(scope="module")
def expected_scores():
    return jaxmt.compute_metrics(HYPOTHESES, FIRST, metrics="chrF")


@pytest.mark.parametrize("name", ["BLEU", "chrF", "TER"])
def test_several_references_give_sacrebleus_score(cli, files, name):
    flags = ["--ref", files["first"], "--ref", files["second"], "--hyp", files["hyp"]]
    scores = json.loads(cli("evaluate", *flags, "--metrics", name, "--json")[1])[files["hyp"]]
    metric = getattr(sacrebleu.metrics, name.upper())()
    score = metric.corpus_score(HYPOTHESES, [FIRST, SECOND]).score
    assert scores == {name: {"score": score, "signature": str(metric.get_signature())}}


def test_word_metrics_take_the_best_reference_and_the_mean_length():
    scores = jaxmt.compute_metrics(["a b c d"], [["d c"], ["a b c d"]], metrics="ribes,meteor,length_ratio")
    assert [score["score"] for score in scores.values()] == pytest.approx([1, 1 - 0.5 / 4**3, 4 / 3])


def test_ribes_skips_a_line_with_no_reference():
    assert jaxmt.compute_metrics(["a b", "c"], ["a b", ""], metrics="RIBES")["RIBES"]["score"] == 1


def test_metric_names_ignore_case_and_may_be_repeated(cli, files):
    flags = ["--ref", files["first"], "--hyp", files["hyp"], "--metrics", "bleu, CHRF", "--metrics", "ter"]
    assert list(json.loads(cli("evaluate", *flags, "--json")[1])[files["hyp"]]) == ["BLEU", "chrF", "TER"]


@pytest.mark.parametrize(
    "flags", [["--language=fr"], ["--pair=en-fr"], ["--language=x", "--columns=x=French"]]
)
def test_a_table_gives_its_languages_column(cli, files, tmp_path, expected_scores, flags):
    table = write_file(
        tmp_path / "table.tsv", map("\t".join, [("English", "French"), *zip(SECOND, FIRST, strict=True)])
    )
    output = cli("evaluate", "--ref", table, "--hyp", files["hyp"], "--metrics=chrF", "--json", *flags)[1]
    assert json.loads(output)[files["hyp"]] == expected_scores


@pytest.mark.parametrize("convert", [list, tuple, iter, np.array, pd.Series, pd.DataFrame])
def test_python_values_are_scored_as_lines(convert, expected_scores):
    assert jaxmt.evaluate(convert(FIRST), convert(HYPOTHESES), metrics="chrF") == {"hyp": expected_scores}
    assert jaxmt.compute_metrics(convert(HYPOTHESES), convert(FIRST), metrics="chrF") == expected_scores


def test_a_list_of_existing_files_is_several_systems(files):
    paths = [files["hyp"], files["second"]]
    assert list(jaxmt.evaluate(files["first"], paths, metrics="chrF")) == paths


def test_a_missing_file_in_a_list_is_not_scored_as_a_line(files):
    with pytest.raises(UserError, match="Cannot read 'missing'"):
        jaxmt.evaluate(files["first"], [files["hyp"], "missing"])


def test_a_line_with_a_url_is_not_a_path():
    lines = ["see memory://bucket/file " + "x" * 5000]
    assert jaxmt.evaluate(lines, lines, metrics="chrF")["hyp"]["chrF"]["score"] == 100


def test_systems_in_lists_are_tested_against_a_baseline_with_several_references(files):
    results = jaxmt.evaluate([FIRST, SECOND], [HYPOTHESES, FIRST], baseline=files["hyp"], metrics="chrF")
    assert list(results) == [files["hyp"], "hyp[0]", "hyp[1]"]
    assert results["hyp[0]"]["chrF"]["p_value"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ref": [FIRST, SECOND[:1]]}, r"ref\[1\] has 1 lines but ref\[0\] has 2"),
        ({"metrics": "blue"}, "no metric 'blue'"),
        ({"metrics": "chrF", "tokenize": "zh"}, "tokenize=zh has no effect on chrF"),
        ({"tokenize": "ja-mecab"}, "must be one of"),
        ({"baseline": [FIRST, SECOND]}, "baseline must be one system"),
        ({"hyp": ["a", "a " * 2001], "metrics": "TER"}, "TER is 2,000 tokens a line. Over that: line 2"),
        ({"hyp": ["a", "a " * 10_001], "metrics": "RIBES"}, "RIBES is 10,000 tokens"),
    ],
)
def test_a_bad_request_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        jaxmt.evaluate(**{"ref": FIRST, "hyp": HYPOTHESES} | arguments)


def test_a_default_metric_is_omitted_and_reported_over_its_length_limit(capsys):
    assert "TER" not in jaxmt.compute_metrics(["a " * 501], ["a b"])
    assert "TER is omitted" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("references", "expected"),
    [
        (CHINESE, "zh"),
        (["私は今日お茶を飲みます。"], "char"),
        (["ฉันชอบดื่มชา"], "char"),
        (["ខ្ញុំចូលចិត្តតែ"], "char"),
        (["ང་ཇ་ལ་དགའ།"], "char"),
        (["나는 차를 좋아한다"], "13a"),
        (["মই চাহ ভাল পাওঁ ।"], "13a"),
        (["The character 茶 means tea."], "13a"),
        (["123"], "13a"),
    ],
)
def test_the_default_tokenizer_follows_the_script(references, expected):
    assert f"tok:{expected}|" in score_lines(references, references, metrics=["BLEU"])["BLEU"]["signature"]


def test_a_tally_uses_the_scripts_tokenizer():
    hypotheses = ["我今天很喜欢喝咖啡。", "请打开 Windows"]
    expected = sacrebleu.corpus_bleu(hypotheses, [CHINESE], tokenize="zh").score
    assert Tally("BLEU", CHINESE).score(hypotheses) == pytest.approx(expected)


def test_p_values_use_the_scripts_tokenizer():
    # With 13a both systems score 0, and equal scores have a p-value of 1.
    (values,) = p_values(["我今天喝咖啡"], [["我今天很喜欢喝咖啡"]], CHINESE[:1], metrics=["BLEU"])
    assert values["BLEU"] < 1


@pytest.mark.parametrize(
    ("hypothesis", "reference", "form"),
    [
        (unicodedata.normalize("NFD", "un café"), "un café", "NFC"),
        ("\u09af\u09bc", "\u09df", "NFC"),
        ("fire", "\ufb01re", "NFKC"),
    ],
)
def test_different_unicode_forms_are_named_and_scored_as_sacrebleu_does(capsys, hypothesis, reference, form):
    scores = jaxmt.compute_metrics(["a", hypothesis], ["a", reference], metrics="chrF")
    assert scores["chrF"]["score"] == sacrebleu.corpus_chrf(["a", hypothesis], [["a", reference]]).score
    assert (
        f"forms (line 2). The scores count these as errors, as sacreBLEU does. Normalize both to {form} "
        in capsys.readouterr().err
    )


def test_text_in_the_same_unnormalized_form_is_not_reported(capsys):
    jaxmt.compute_metrics(["\u09df a"], ["\u09df b"], metrics="chrF")
    assert not capsys.readouterr().err
