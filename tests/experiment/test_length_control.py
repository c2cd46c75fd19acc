import json
import random

import numpy as np
import pytest

import jaxmt
from data_pipeline.length_statistics import LengthStatistics
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from data_pipeline.ragged import Ragged
from tests import toys

PAIR = "en-qaa"


@pytest.fixture(scope="module")
def stretchy(tmp_path_factory):
    """A model of a language whose length no source can tell: only the token does."""
    data, rng = tmp_path_factory.mktemp("stretchy"), random.Random(0)
    for split, count in ("train", 1500), ("valid", 20):
        write_lines(data / f"{split}.en", (" ".join(rng.choices("abcdefg", k=8)) for _ in range(count)))
        write_lines(
            data / f"{split}.qaa", (" ".join(rng.choices("xyz", k=rng.randint(2, 20))) for _ in range(count))
        )
    overrides = {
        "training.length_token": 1,
        "model.width": 32,
        "optimizer.learning_rate": 0.02,
        "training.validations": 1,
    }
    return data, toys.train(data, data / "run", steps=400, overrides=overrides)


def test_output_takes_the_length_of_the_references(stretchy, cli):
    data, model = stretchy
    flags = ["--model", model, "--input", data / "valid.en", "--length-control=actual", "--jsonl"]
    records = list(map(json.loads, cli("translate", *flags, "--ref", data / "valid.qaa")[1].splitlines()))
    wanted = [len(line.split()) for line in read_lines(data / "valid.qaa")]
    assert [record["control"] for record in records] == wanted
    assert (
        np.mean([abs(len(r["translation"].split()) - n) <= 1 for r, n in zip(records, wanted, strict=True)])
        >= 0.9
    )

    assert cli("translate", *flags)[2].startswith("jaxmt: error: --length-control actual needs references")
    status, out, err = cli("translate", *flags, "--ref", data / "train.qaa")
    assert (status, out, "20 lines but 1,500 references" in err) == (2, "", True)


def test_a_length_ratio_scales_the_expected_length_within_the_range_seen(stretchy):
    translator = jaxmt.Translator.load(stretchy[1])
    lengths = [len(line.split()) for line in read_lines(stretchy[0] / "valid.qaa")]
    for ratio, expected in (
        (1, round(np.mean(lengths))),
        (0.5, round(np.mean(lengths) / 2)),
        (9, 20),
        (0.1, 2),
    ):
        (found,) = translator.translate_detailed(["a b c d e f g a"], length_ratio=ratio)
        assert found.control == expected
        assert abs(len(found.text.split()) - expected) <= 1


@pytest.mark.parametrize(
    ("control", "message"),
    [
        ("none", "always given a length token"),
        ("predicted", "no length model"),
        ("actual", "needs references"),
    ],
)
def test_a_mode_that_cannot_work_is_named(stretchy, control, message):
    with pytest.raises(jaxmt.UserError, match=message):
        jaxmt.Translator.load(stretchy[1]).translate(["a"], length_control=control)


def test_the_ratio_is_the_mean_of_ratios_and_sampled_ratios_are_normal_whatever_the_batch():
    pairs = np.array([[1, 3], [10, 10]])
    statistics = LengthStatistics.measure(*pairs.T, pairs)
    assert (statistics.ratio, statistics.deviation) == (2, 1)
    sources = Ragged.from_lists([[n] * 10 for n in range(3000)])
    ratios = statistics.sampled(sources, seed=0) / 10
    assert (ratios.mean(), ratios.std()) == pytest.approx((2, 1), abs=0.06)
    assert (
        statistics.sampled(sources.take([7]), seed=0) / 10
        == ratios[7]
        != statistics.sampled(sources.take([7]), seed=1) / 10
    )


def test_the_length_model_reads_what_the_ratio_cannot(tmp_path):
    rng = random.Random(0)
    for split, count in ("train", 1500), ("valid", 50):
        sources = [[rng.choice("abcdefg") for _ in range(8)] for _ in range(count)]
        write_lines(tmp_path / f"{split}.en", map(" ".join, sources))
        write_lines(tmp_path / f"{split}.qaa", ("x " * (8 + 2 * sum(map(s.count, "abc"))) for s in sources))
    overrides = {"data.keep_leaks": True, "optimizer.learning_rate": 0.02, "training.validations": 1}
    toys.train(tmp_path, tmp_path / "run", overrides=overrides, role="length", steps=300)
    (figures,) = toys.log(tmp_path / "run", "valid")
    assert figures["en-qaa error"] < 0.5 < 1.5 < figures["en-qaa error of the ratio"]


@pytest.mark.parametrize("mode", ["none", "predicted"])
def test_one_model_runs_with_or_without_the_token(demo, full_translator, mode):
    sources, references = (read_lines(demo / f"synthetic-data/test.{code}") for code in ("en", "qaa"))
    lengths = full_translator.bundle.vocabulary.encode_targets(references, "qaa").lengths
    found = full_translator.translate_detailed(sources, PAIR, length_control=mode)
    assert np.mean([t.text == reference for t, reference in zip(found, references, strict=True)]) > 0.8
    assert [t.control for t in found] == [None if mode == "none" else n for n in lengths]


def test_a_long_line_shares_its_references_length_among_its_parts(full_translator):
    line = "the old dog sees the cats near the river ."
    (one,) = full_translator.translate([line], PAIR)
    (found,) = full_translator.translate_detailed(
        [" ".join([line] * 30)], PAIR, length_control="actual", references=[" ".join([one] * 30)]
    )
    assert found.text == " ".join([one] * 30)
