import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from data_pipeline import tags
from data_pipeline.errors import UserError
from data_pipeline.lines import read_lines
from data_pipeline.long_lines import cut, sentences
from data_pipeline.normalize import normalize
from data_pipeline.subword_sampling import SubwordSampler
from data_pipeline.tokenizer import Tokenizer


def ids_of(tokenizer, text):
    return tokenizer.encode([text]).to_lists()[0]


@given(text=st.text(st.characters() | st.sampled_from("▁ \x01\u200c\ufffd⁇the")))
@example(text="ক্\u200cষ ï ṭ ₹ 🙂 ▁ a▁▁b ½")
def test_decoding_gives_back_the_normalised_text(tokenizer, text):
    ids = ids_of(tokenizer, text)
    assert tokenizer.decode(ids) == normalize(text)
    assert tokenizer.writable[ids].all()


def test_nothing_is_folded_for_compatibility(tokenizer):
    assert tokenizer.decode(ids_of(tokenizer, "ক্\u200cষ ½ ﬁ ▁")) == "ক্\u200cষ ½ ﬁ ▁"


def test_equivalent_spellings_have_the_same_ids(tokenizer):
    assert ids_of(tokenizer, "\u09df") == ids_of(tokenizer, "\u09af\u09bc")


def test_text_that_spells_a_tag_stays_text():
    text = "<length:5> <language:0> </s> <pad> <unk> <0x0A> <synthetic>"
    tokenizer = Tokenizer.train([f"{text} {index}" for index in range(20)], 2000)
    assert tokenizer.pieces[3 : tags.RESERVED] == list(tags.NAMES)
    assert min(ids_of(tokenizer, text)) >= tags.RESERVED
    assert tokenizer.decode(ids_of(tokenizer, text)) == text


def test_the_size_is_an_upper_bound(corpus):
    assert tags.RESERVED + 256 < len(Tokenizer.train(read_lines(corpus / "train.en")[:50], 32_000)) < 2000


@pytest.mark.parametrize("size", [0, 100, 565])
def test_too_small_a_size_names_the_true_minimum(corpus, size):
    lines = read_lines(corpus / "train.en")
    with pytest.raises(UserError, match="too small") as refusal:
        Tokenizer.train(lines, size)
    minimum = int(re.findall(r"\d+", str(refusal.value))[-1])
    assert len(Tokenizer.train(lines, minimum)) == minimum
    with pytest.raises(UserError):
        Tokenizer.train(lines, minimum - 1)


def test_sampling_is_seeded_keeps_the_text_and_respects_the_limit(tokenizer, corpus):
    lines = read_lines(corpus / "train.qab")
    plain, sampler = tokenizer.encode(lines), SubwordSampler(tokenizer, 0.3)
    limit = plain.lengths.max()
    first, again, other = (sampler.sample(plain, limit, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first.to_lists() == again.to_lists() != other.to_lists()
    assert list(map(tokenizer.decode, first.to_lists())) == list(map(normalize, lines))
    assert first.lengths.sum() > 1.1 * plain.lengths.sum()
    assert first.lengths.max() <= limit


@pytest.mark.parametrize("line", ["the dog sees the cat " * 1000, "x" * 10_000])
def test_a_long_line_is_cut_without_losing_anything(tokenizer, line):
    parts = cut(tokenizer.encode([line]).to_lists()[0], tokenizer.pieces, 20)
    assert len(parts) > 4
    assert max(map(len, parts)) <= 20
    assert tokenizer.decode([i for part in parts for i in part]) == normalize(line)


@pytest.mark.parametrize(
    "parts",
    [
        ["আমি যাম।", "তুমি আহা ৷", "ꯑꯩ ꯆꯠꯂꯤ꯫", "৩ দিন"],
        ["I saw Prof. Das and Mrs. Roy pay Rs. 2.50 at www.a.in today.", '"Why?" he asked!', "Go"],
        ["the river rose .", "ask smt . devi , m . l . a . of the area ."],
    ],
)
def test_sentences_end_at_any_scripts_mark_and_not_at_an_abbreviation(parts):
    assert sentences(" ".join(parts)) == parts
