import numpy as np
import pytest

from data_pipeline.corpus import Direction
from data_pipeline.ragged import Ragged
from jaxmt.critic import Critic, Part
from jaxmt.decoding.beam_search import Prefixes
from jaxmt.decoding.guard import echoes
from jaxmt.decoding.noisy_channel import Scores
from jaxmt.decoding.searches import Hypothesis, Searcher

PAY = "Pay Rs. 2,40,500 by 7 May."


@pytest.mark.parametrize(
    ("source", "output", "flags"),
    [
        ("slowly", "লাহে লাহে যোৱা", ()),
        ("slowly", "লাহে লাহে লাহে যোৱা", ("loop",)),
        ("holy holy holy", "লাহে লাহে লাহে", ()),
        ("a million", "১০০০০০০ টকা . . . .", ()),
        (PAY, "৭ মে ২ , ৪০ , ৫০০ টকা", ()),
        (PAY, "07 মে 240500 টকা", ()),
        (PAY, "৭ মে ২,৪০,৬০০ টকা", ("numbers",)),
        (PAY, "মে ২,৪০,৫০০ টকা", ("numbers",)),
        ("See https://a.org/B1.", "https : / / a . org / b1 চাওক", ()),
        ("See https://a.org/B1.", "https : / / a . com চাওক আৰু পঢ়ক", ("address",)),
        ("The dog sees the cat.", "the dog sees the cat .", ("untranslated",)),
        ("The dog sees the cat.", "यह हिंदी में लिखा गया है", ("language",)),
    ],
)
def test_what_is_suspect_and_what_is_not(translator, source, output, flags):
    vocabulary = translator.bundle.vocabulary
    parts = map(Part, (source, output), vocabulary.tokenizer.encode([source, output]).to_lists())
    assert Critic(vocabulary, Direction("en", "qab"))(*parts, expected=5, limit=999) == flags


def offering(monkeypatch, translator, *texts):
    """Has every search find these, best first."""
    ids = translator.bundle.vocabulary.tokenizer.encode(texts).to_lists()
    pool = [Hypothesis(own, Scores(-(10.0**n), 0, 0, len(own) + 1, 1, 0)) for n, own in enumerate(ids)]
    monkeypatch.setattr(Searcher, "__call__", lambda _, request: [pool] * len(request.sources))


def test_a_candidate_that_keeps_numbers_and_addresses_is_preferred_or_else_the_line_is_flagged(
    roomy, monkeypatch
):
    def translated(*texts, line=PAY, **settings):
        offering(monkeypatch, roomy, *texts)
        (found,) = roomy.translate_detailed([line], "en-qab", **settings)
        return found.text, found.flags

    wrong, right = "৭ মে ৫০০ টকা", "৭ মে ২৪০৫০০ টকা"
    assert translated(wrong, right) == (right, [])
    assert translated(wrong, right, repair=False) == translated(wrong) == (wrong, ["numbers"])
    assert translated("চাওক", "www . a . in / b চাওক", line="See www.a.in/B") == ("www.a.in/B চাওক", [])


def test_another_language_of_the_same_script_and_a_stub_are_flagged(roomy, monkeypatch):
    offering(monkeypatch, roomy, "the old king follows the horse .")
    assert roomy.translate_detailed(["dogs greet cats"], "en-qaa")[0].flags == ["language"]
    offering(monkeypatch, roomy, ".")
    assert "short" in roomy.translate_detailed(["x y z " * 4], "en-qaa")[0].flags


def test_the_guard_bans_a_third_copy_and_a_long_echo_but_not_doubling():
    prefixes = [[3], [3, 3], [3, 4, 3], [3, 4, 3, 4], [3, 4, 5, 6, 7, 8, 9, 2, 3, 4, 5, 6, 7, 8]]
    lists = Ragged.from_lists(prefixes)
    tokens = np.broadcast_to(np.arange(10), (len(prefixes), 1, 10))
    banned = echoes(Prefixes(lists.padded(16)[:, None], lists.lengths), tokens)
    assert [np.flatnonzero(row).tolist() for row in banned] == [[], [3], [], [3], [9]]
