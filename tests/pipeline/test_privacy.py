import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline import tags
from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.lines import read_lines
from data_pipeline.normalize import normalize
from data_pipeline.profile import Profile
from data_pipeline.subword_sampling import SubwordSampler
from data_pipeline.tokenizer import WORD_START, Tokenizer
from data_pipeline.vocabulary import Vocabulary, learn_languages

SECRET = "zqxjkv"


def get_merged_tokens(tokenizer):
    return [token for token in tokenizer.pieces[tags.RESERVED + 256 :] if len(token) > 1]


def learn_vocabulary(rows):
    """Learns from a table with a column for each language, in every direction."""
    columns = dict(zip(("en", "fr", "de"), zip(*rows, strict=True), strict=False))
    texts = [
        ParallelText(Direction(source, target), "table", columns[source], columns[target], range(len(rows)))
        for source, target in itertools.permutations(columns, 2)
    ]
    return Vocabulary.learn(texts, learn_languages(texts, [], False), 4000)


def make_secret_rows(row_count, column_count):
    return [[f"{SECRET} {row} {column}" for column in range(column_count)] for row in range(row_count)]


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(make_secret_rows(2, 2), id="both sides of two rows"),
        pytest.param(make_secret_rows(2, 3), id="two rows in three languages"),
        pytest.param(make_secret_rows(1, 2) * 50, id="a repeated row"),
        pytest.param([[SECRET, target] for target in "abcd"], id="several translations"),
        pytest.param([[f"{SECRET} " * 50 + "a", "b"]], id="repeated within a row"),
        pytest.param(
            [[f"{SECRET} ab", "c"], [f"{SECRET} Ab", "d"], [f"{SECRET} a b", "e"]], id="case and spacing"
        ),
    ],
)
def test_a_string_of_fewer_than_three_rows_is_not_learned(rows):
    vocabulary = learn_vocabulary(rows)
    assert get_merged_tokens(vocabulary.tokenizer) == []
    assert not any(language.profile.common for language in vocabulary.languages.values())


def test_a_string_of_three_rows_is_learned():
    vocabulary = learn_vocabulary(make_secret_rows(3, 2))
    assert WORD_START + SECRET in vocabulary.tokenizer.pieces
    assert vocabulary.languages["en"].profile.common == [SECRET]


@settings(max_examples=40)
@given(st.lists(st.text("ab 12电话กิ▁", min_size=1).map(normalize).filter(bool), min_size=1, max_size=30))
def test_every_merged_token_occurs_in_three_lines_and_the_text_is_recoverable(lines):
    tokenizer = Tokenizer.train(lines, 4000)
    marked_lines = {f" {line}".replace(WORD_START, "\x01").replace(" ", WORD_START) for line in lines}
    for token in get_merged_tokens(tokenizer):
        assert sum(token in line for line in marked_lines) >= 3
    assert list(map(tokenizer.decode, tokenizer.encode(lines).to_lists())) == lines


def test_sampling_can_split_every_token_of_a_pruned_vocabulary(corpus):
    lines = read_lines(corpus / "train.qab")[:30]
    tokenizer = Tokenizer.train(lines, 4000)
    sampled = SubwordSampler(tokenizer, 1.0).sample(tokenizer.encode(lines), 1000, np.random.default_rng(0))
    assert sampled.lengths.tolist() == [len(line) + 1 for line in lines]


def test_pruned_merges_are_replaced_by_later_ones(corpus):
    tokenizer = Tokenizer.train([*read_lines(corpus / "train.en"), f"{SECRET} " * 500], 650)
    assert WORD_START + SECRET not in tokenizer.pieces
    assert len(tokenizer) == 650


@pytest.mark.parametrize(
    "clause", ["我明天要去北京", "わたしはねこです", "ฉันชอบกินข้าว", "ខ្ញុំស្រឡាញ់អ្នក", "x" * 25]
)
def test_a_profile_has_no_clause_even_if_it_is_frequent(clause):
    assert Profile.learn([f"{clause}, 你好 {index}" for index in range(5)]).common == ["你好"]
