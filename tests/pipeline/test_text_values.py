import numpy as np
import pandas as pd
import pytest

from data_pipeline.errors import UserError
from data_pipeline.text_values import convert_to_lines


@pytest.mark.parametrize("missing", [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT])
def test_a_missing_value_is_a_blank_line(missing):
    assert convert_to_lines(["NA", missing], "lines") == ["NA", ""]


def test_numbers_are_text():
    assert convert_to_lines(pd.Series([7, None, 2.5]), "lines") == ["7", "", "2.5"]


@pytest.mark.parametrize("make_table", [dict, pd.DataFrame])
@pytest.mark.parametrize(
    ("table", "language", "columns"),
    [
        ({"en": ["no"], "fr": ["yes"]}, "fr", ""),
        ({"English": ["no"], " French ": ["yes"]}, "fr", ""),
        ({"eng": ["no"], "fra": ["yes"]}, "fr", ""),
        ({"id": [1], "text": ["yes"]}, "fr", ""),
        ({"id": [1], "fr": ["yes"]}, None, ""),
        ({"a": ["no"], "B": ["yes"]}, None, "fr=b"),
        ({"fr": ["no"], "b": ["yes"]}, "fr", "fr=2"),
    ],
)
def test_a_table_gives_one_column(make_table, table, language, columns):
    assert convert_to_lines(make_table(table), "lines", language, columns) == ["yes"]


@pytest.mark.parametrize(
    ("values", "language", "message"),
    [
        ("text", None, "list of lines, not one str"),
        (None, None, "list of lines"),
        ([b"text"], None, r"lines\[0\] must be a string, not bytes"),
        (np.array([["a", "b"]]), None, "must be a string, not ndarray"),
        (pd.DataFrame({"en": ["a"], "fr": ["b"]}), None, "one text column. It has 2 columns: 1 'en', 2 'fr'"),
        (pd.DataFrame({"en": ["a"]}), "fr", "no columns for fr"),
        (pd.DataFrame([["a", "b"]], columns=["fr", "fr"]), "fr", "several columns with the same name"),
    ],
)
def test_ambiguous_or_invalid_values_are_refused(values, language, message):
    with pytest.raises(UserError, match=message):
        convert_to_lines(values, "lines", language)
