import pytest

from jaxmt.evaluation.judge import Judge, has_word_spaces

REFERENCES = ["the river rose over the old stone bridge last night", "we moved the cattle to the high field"]
SHORT = ["the river rose over the old", "we moved the cattle to"]


@pytest.mark.parametrize("space", [" ", ""])
def test_chrf_that_padding_buys_is_overlong_in_any_script(space):
    def written(lines):
        return [line.replace(" ", space) for line in lines]

    judge = Judge("chrF", written(REFERENCES))
    good = [line.replace("last", "one").replace("high", "top") for line in REFERENCES]
    padded = [f"{line} last night the high field" for line in good]
    before, after = judge(written(good)), judge(written(padded))
    assert after.score > before.score
    assert after.overlong_beside(before)


@pytest.mark.parametrize(
    ("lines", "expected"), [(REFERENCES, True), (["昨夜河水漫过了那座古老的石桥我们把牛赶到了高处。"], False)]
)
def test_a_script_without_word_spaces_is_recognised(lines, expected):
    assert has_word_spaces(lines) == expected


def test_growing_to_the_references_length_is_fair_and_so_is_length_that_costs_no_bleu():
    judge = Judge("chrF", REFERENCES)
    short, filled = (
        judge(SHORT),
        judge(["the river rose over an old x stone y bridge", "we moved a cattle to x high"]),
    )
    assert filled.bleu < short.bleu - 1
    assert not filled.overlong_beside(short)
    assert not judge([f"{line} too" for line in REFERENCES]).overlong_beside(short)
