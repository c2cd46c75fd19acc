import random
import subprocess
import sys

import pytest

import jaxmt
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.evaluation.metrics import Tally, score_lines


def values(hypotheses, references, *metrics):
    return [score["score"] for score in score_lines(hypotheses, references, metrics=metrics).values()]


def test_word_metrics_give_the_values_of_their_formulas():
    assert values(["a b c d"], ["a b c d"], "RIBES", "METEOR") == pytest.approx([1, 1 - 0.5 / 4**3])
    assert values(["d c b a"], ["a b c d"], "RIBES", "METEOR") == pytest.approx([0, 0.5])
    # Precision 1 and recall 1/2, in one chunk.
    assert values(["a b"], ["a b c d"], "RIBES", "METEOR", "length_ratio") == pytest.approx(
        [2.718282**-0.1, 0.5 / 0.95 * (1 - 0.5 / 8), 0.5]
    )
    assert values(["", "a"], ["a b", ""], "RIBES", "METEOR") == [0, 0]


def test_meteor_matches_exactly_and_says_so():
    (score,) = score_lines(["cars"], ["car"], metrics=["METEOR"]).values()
    assert (score["score"], "match:exact" in score["signature"]) == (0, True)


@pytest.fixture
def systems(corpus, tmp_path):
    rng, references = random.Random(0), read_lines(corpus / "train.qab")[:60]
    for name, share in ("ref", 0), ("base", 0.3), ("like", 0.3), ("better", 0.1):
        write_lines(
            tmp_path / name,
            (" ".join(w for w in line.split() if rng.random() >= share) for line in references),
        )
    write_lines(tmp_path / "same", read_lines(tmp_path / "base"))
    return tmp_path


def test_p_values_are_sacrebleus_except_that_equal_systems_do_not_differ(systems):
    paths = [systems / name for name in ("like", "better", "same")]
    _, like, better, same = (
        s["chrF"] for s in jaxmt.evaluate(systems / "ref", paths, baseline=systems / "base").values()
    )
    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        systems / "ref",
        "-i",
        systems / "base",
        paths[0],
        "-m",
        "chrf",
        "--paired-bs",
    ]
    printed = subprocess.run([*command, "--format=text"], capture_output=True, check=True).stdout.decode()
    assert f"p = {like['p_value']:.4f}" in printed
    assert better["p_value"] < 0.01 < like["p_value"] < same["p_value"] == 1


@pytest.mark.parametrize("metric", ["BLEU", "chrF", "chrF++"])
def test_a_tally_gives_the_corpus_score(systems, metric):
    references = read_lines(systems / "ref")
    tally = Tally(metric, references)
    for name in "base", "better":
        assert [tally.score(read_lines(systems / name))] == pytest.approx(
            values(read_lines(systems / name), references, metric)
        )
