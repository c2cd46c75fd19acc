import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmt.evaluation.ribes import align_tokens, compute_sentence_ribes


def find_occurrences(ngram, tokens):
    return [start for start in range(len(tokens)) if tokens[start : start + len(ngram)] == ngram]


def align_by_definition(hypothesis, reference):
    """Tries every context of each token, from the shortest, and the left before the right."""
    ranks = []
    for index in range(len(hypothesis)):
        spans = [
            (start, start + length)
            for length in range(1, len(hypothesis) + 1)
            for start in (index + 1 - length, index)
            if 0 <= start <= len(hypothesis) - length
        ]
        for start, end in spans:
            matches = find_occurrences(hypothesis[start:end], reference)
            if len(matches) == len(find_occurrences(hypothesis[start:end], hypothesis)) == 1:
                ranks.append(matches[0] + index - start)
                break
    return ranks


TOKENS = st.lists(st.sampled_from("abc"), max_size=10)


@given(TOKENS, TOKENS)
def test_alignment_equals_exhaustive_search(hypothesis, reference):
    assert align_tokens(hypothesis, reference).tolist() == align_by_definition(hypothesis, reference)


def test_repeated_words_are_aligned_as_in_the_paper():
    ranks = align_tokens(
        ["the", "book", "was", "read", "by", "the", "boy"], ["the", "boy", "read", "the", "book"]
    )
    assert ranks.tolist() == [3, 4, 2, 0, 1]


@pytest.mark.parametrize(
    ("hypothesis", "reference", "expected"),
    [
        ("a", "a", 1),
        ("a x", "a", 0.5**0.25),
        ("a", "a b", 0),
        ("", "a", 0),
        ("b a c d", "a b c d", 5 / 6),
        ("a x c y e", "a b c d e", 0.6**0.25),  # ranks 0, 2, 4
        ("c a e", "a b c d e", 2 / 3 * math.exp(1 - 5 / 3) ** 0.1),  # ranks 2, 0, 4
    ],
)
def test_the_score_follows_the_formula(hypothesis, reference, expected):
    assert compute_sentence_ribes(hypothesis.split(), reference.split()) == pytest.approx(expected)


def test_a_long_repetitive_line_is_aligned_by_its_longest_contexts():
    assert align_tokens(["a"] * 1651, ["a"] * 1651).tolist() == [0, 1650]
