import pytest

from data_pipeline.corpus import Direction, ParallelText, parse_directions
from data_pipeline.errors import UserError
from data_pipeline.leaks import HeldOut, sentence_key


def text(pair, *rows):
    sources, targets = zip(*rows, strict=True)
    return ParallelText(Direction.parse(pair), "here", sources, targets, range(1, len(rows) + 1))


def test_directions_are_labels_and_may_hold_hyphens():
    directions = parse_directions("en-mn, en:pt-BR,mni_Beng-en,en-mn")
    assert directions == [("en", "mn"), ("en", "pt-BR"), ("mni_Beng", "en")]
    assert list(map(str, directions)) == ["en-mn", "en:pt-BR", "mni_Beng-en"]


@pytest.mark.parametrize("bad", ["en", "en-pt-BR", "en-en", "en-", "../x-en"])
def test_a_bad_direction_shows_the_right_form(bad):
    with pytest.raises(UserError, match="en:pt-BR"):
        Direction.parse(bad)


def test_keys_ignore_case_numbers_and_punctuation_but_not_vowel_signs():
    assert sentence_key("Don't pay Rs. 500!") == sentence_key("don ' t pay rs . 20 .")
    assert sentence_key("মই কাম কৰোঁ") != sentence_key("মই কম কৰা")
    assert sentence_key("1 2") != sentence_key("3 4")
    assert sentence_key("w1 w2") != sentence_key("w3 w4")


def test_a_leak_is_found_on_either_side_and_across_pairs():
    held_out = HeldOut(
        [text("en-as", ("Hello there.", "নমস্কাৰ।"), ("", "")), text("kha-en", ("Khublei", "Thanks"))]
    )
    train = text("en-kha", ("hello there", "a"), ("b", "khublei !"), ("khublei", "c"), ("", "d"))
    assert held_out.leaks(train).tolist() == [True, True, False, False]
    assert list(train.where(~held_out.leaks(train)).line_numbers) == [3, 4]
