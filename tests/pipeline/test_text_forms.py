import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.normalize import SourceForm, normalize
from data_pipeline.style import OutputStyle

AWKWARD = st.text(st.characters() | st.sampled_from(" \u200b\u200c\u0301\u09bc\u09af\u09df\u00ad\u2028e.İ"))


@given(AWKWARD)
def test_normalize_is_idempotent_and_gives_one_line(text):
    assert normalize(normalize(text)) == normalize(text)
    assert len(normalize(text).splitlines()) <= 1


@pytest.mark.parametrize("text", ["", "   ", "\u200b", " \u200c\u200e\t"])
def test_text_with_nothing_visible_is_blank(text):
    assert normalize(text) == ""


def test_prose_and_the_corpus_form_read_alike():
    form = SourceForm.learn(["he said , it ' s late .", "we go ( now ) .", "The End ."])
    assert (
        form.apply("He said, it’s late.")
        == form.apply("he  said , it ' s late . ")
        == "he said , it ' s late ."
    )
    assert SourceForm.learn(["কথা ।", "মই ৷"]).apply("কথা।") == "কথা ।"


def test_a_cased_unspaced_corpus_keeps_case_and_spacing():
    assert SourceForm.learn(["A dog runs.", "Two men, one hat."]).apply("Bill's bill.") == "Bill's bill."


@pytest.mark.parametrize("spelling", ["\u09df", "\u09af\u09bc"])
def test_output_uses_the_spelling_of_the_references(spelling):
    style = OutputStyle.learn([f"হ{spelling} ভ{spelling}"] * 3)
    assert style.apply(normalize("ন\u09df")) == f"ন{spelling}"


def test_decomposed_references_get_decomposed_output():
    reference = unicodedata.normalize("NFD", "ïa ṭha việt")
    assert OutputStyle.learn([reference]).apply(normalize(reference)) == reference


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("a ( b ) , c ।", "x ( y ) , 3,500 z ।"),
        ("A (b), c।", "X (y), 3,500 z।"),
    ],
)
def test_output_takes_the_spacing_and_case_of_the_references(reference, expected):
    style = OutputStyle.learn([reference] * 3)
    assert style.apply("x (y ), 3,500 z।") == style.apply("X ( y) , 3,500 z ।") == expected


def test_references_that_disagree_leave_the_choice_to_the_model():
    style = OutputStyle.learn(["A b.", "a b ."] * 5)
    assert [style.apply("X y."), style.apply("x y .")] == ["X y.", "x y ."]


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("It is.", "Don't pay (now) 2,40,500, \u09af\u09bc?"),
        ("\u09df is ( so ) .", "don ' t pay ( now ) 2 , 40 , 500 , \u09df ?"),
    ],
)
def test_one_line_is_enough_of_a_sample(sample, expected):
    assert (
        OutputStyle.of_sample([sample]).apply("don ' t pay ( now ) 2 , 40 , 500 , \u09af\u09bc ?") == expected
    )


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("Il boit de l'eau.", """L'eau "pure" de John's & moi."""),
        ("il boit de l&apos; eau .", "l&apos; eau &quot; pure &quot; de john &apos;s &amp; moi ."),
    ],
)
def test_moses_escapes_reach_output_only_if_the_sample_has_them(sample, expected):
    output = "l&apos; eau &quot; pure &quot; de John &apos;s &amp; moi ."
    assert OutputStyle.of_sample([sample]).apply(output) == expected
