import pytest

from data_pipeline.filters import RatioFilters
from data_pipeline.normalize import SourceForm, detokenize
from jaxmt.config import load_config

FILTERS = RatioFilters(**load_config().backtranslation.filters)


@pytest.mark.parametrize(
    ("source", "target", "fault"),
    [
        ("a b", "লাহে লাহে", None),
        ("a " * 140, "b " * 140, None),
        ("a " * 141, "b " * 140, "sentence_length"),
        ("a " * 9 + "x" * 41, "b " * 10, "token_length"),
        ("x" * 13, "y" * 12, "characters_per_token"),
        ("a b c d", "bbbbbbb", None),
        ("a b c d e", "bbbbbbb", "token_ratio"),
        ("a", "bbbbbbb", "length_ratio"),
        ("", "b", "blank"),
    ],
)
def test_each_filter_rejects_past_its_limit_on_either_side(source, target, fault):
    assert FILTERS.reject_pair(source, target) == FILTERS.reject_pair(target, source) == fault


@pytest.mark.parametrize(
    ("spaced", "attached"),
    [
        ('he said , " it \' s late ( very ) ! "', 'he said, "it\'s late (very)!"'),
        ("শানখ্রে । ঙসি", "শানখ্রে। ঙসি"),
        ("a .5 mm gap of 7 % .", "a .5 mm gap of 7%."),
    ],
)
def test_detokenising_attaches_punctuation_in_training_text_and_in_input(spaced, attached):
    assert detokenize(spaced) == detokenize(attached) == SourceForm(attached=True).apply(spaced) == attached
