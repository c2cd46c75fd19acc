import itertools

import pytest

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.readers.plan import SourceSpec
from tests.readers.corpus_files import (
    get_refusal,
    list_pairs,
    open_corpus,
    read_pairs,
    save_advised_plan,
    write_aligned,
    write_delimited,
    write_workbook,
)

EN_KHA = Direction("en", "kha")
HEADER = ("en", "kha")
PAIRS = [
    (f"Line {''.join(word)}", f"Lain {''.join(word)}") for word in itertools.product("abcdefgh", repeat=3)
]
TRAIN = PAIRS[:-2]
TEST = PAIRS[-2:]


def write_split_table(directory, label, train_value, test_value):
    rows = [*((*pair, train_value) for pair in TRAIN), *((*pair, test_value) for pair in TEST)]
    return write_delimited(directory / "a.csv", [(*HEADER, label), *rows])


@pytest.mark.parametrize(
    ("label", "train_value", "test_value"),
    [
        ("split", "train", "eval"),
        ("split", "Train", "Hold-out"),
        ("subset", "train", "test"),
        ("Use", "", "Test set"),
    ],
)
def test_held_out_rows_are_found_under_any_header(tmp_path, label, train_value, test_value):
    path = write_split_table(tmp_path, label, train_value, test_value)
    assert read_pairs(path) == TRAIN
    assert read_pairs(path, split="test") == TEST


@pytest.mark.parametrize(
    ("label", "train_value", "test_value"), [("split", "train", "gold"), ("is_test", "", "x")]
)
def test_a_value_that_names_no_split_is_refused_with_advice(tmp_path, label, train_value, test_value):
    path = write_split_table(tmp_path, label, train_value, test_value)
    sources = [path, save_advised_plan(get_refusal(path), tmp_path)]
    assert read_pairs(sources) == TRAIN
    assert read_pairs(sources, split="test") == TEST


def test_test_among_other_values_is_refused(tmp_path):
    assert "'news' in column 3 names no split" in get_refusal(
        write_split_table(tmp_path, "group", "news", "test")
    )


def test_a_column_of_topics_gives_no_split(tmp_path):
    assert read_pairs(write_split_table(tmp_path, "domain", "health", "Development")) == PAIRS


def test_a_sheet_named_for_a_topic_is_training_data(tmp_path):
    sheets = {"Health": [HEADER, *TRAIN[:2]], "Rural Development": [HEADER, *TEST]}
    assert read_pairs(write_workbook(tmp_path / "a.xlsx", sheets)) == [*TRAIN[:2], *TEST]


@pytest.mark.parametrize(("name", "hidden"), [("Sheet2", ["Sheet2"]), ("FLORES test", [])])
def test_a_doubtful_sheet_is_refused_with_advice(tmp_path, name, hidden):
    path = write_workbook(tmp_path / "a.xlsx", {"Main": [HEADER, *TRAIN[:2]], name: [HEADER, *TEST]}, hidden)
    sources = [path, save_advised_plan(get_refusal(path), tmp_path)]
    assert read_pairs(sources) == TRAIN[:2]
    assert read_pairs(sources, split="test") == TEST


def test_a_stated_split_overrules_the_name_of_a_file(tmp_path):
    write_aligned(tmp_path / "test", TEST)
    assert read_pairs(SourceSpec(str(tmp_path / "test.en"), split="valid"), split="valid") == TEST


def test_train_is_refused_for_a_source_with_held_out_parts(tmp_path):
    write_aligned(tmp_path / "corpus/train", TRAIN)
    write_aligned(tmp_path / "corpus/test", TEST)
    book = write_workbook(tmp_path / "a.xlsx", {"Train": [HEADER, *TRAIN[:2]], "Test": [HEADER, *TEST]})
    for path in tmp_path / "corpus", book, write_split_table(tmp_path, "split", "train", "test"):
        assert "given as train" in get_refusal(SourceSpec(str(path), split="train"))


def test_one_file_cannot_be_given_as_two_splits(tmp_path):
    path = str(write_delimited(tmp_path / "a.csv", [HEADER, *TEST]))
    sources = [SourceSpec(path, split="train"), SourceSpec(path, split="test")]
    assert "both as train and as test" in get_refusal(sources)


@pytest.mark.parametrize("stated", [{"split": "dictionary"}, {"split": "train", "hold_out": False}])
def test_a_training_only_source_leaves_the_held_out_rows_as_they_were(tmp_path, stated):
    corpus = write_delimited(tmp_path / "corpus.csv", [HEADER, *PAIRS[:100]])
    words = SourceSpec(str(write_delimited(tmp_path / "words.csv", [HEADER, *PAIRS[100:]])), **stated)
    reader = open_corpus([words, corpus])
    assert list_pairs(reader.get_valid(EN_KHA)) == list_pairs(open_corpus(corpus).get_valid(EN_KHA))
    assert list_pairs(reader.get_train(EN_KHA)[0]) == PAIRS[100:]
    with pytest.raises(UserError, match="Add --valid"):
        open_corpus(words).get_valid(EN_KHA)
