import itertools

import jax
import numpy as np
import pytest

from data_pipeline import tags
from data_pipeline.ragged import Ragged
from jaxmt.decoding import forced
from jaxmt.decoding.batching import Job, search_all
from jaxmt.decoding.scorers import Direct
from jaxmt.decoding.top_k import top_k
from tests import toys
from tests.compilation import unoptimized_compilation  # noqa: F401


def search(network, sources, limits, beam_size, words=range(3, 12), expected=None, backend=None):
    writable, limits = np.isin(np.arange(12), [tags.EOS, *words]), np.broadcast_to(limits, len(sources))
    job = Job(
        Direct([network]),
        beam_size,
        writable,
        [sources],
        limits,
        limits if expected is None else expected,
        beam_size,
    )
    return search_all(job, backend or toys.make_backend())


def full_pass(network, source, targets):
    """Log-probabilities of unframed prefixes, with no cache."""
    return forced.log_probs(
        [network], Ragged.repeat(source, len(targets)), Ragged.from_lists(targets), toys.make_backend()
    )


def plain_search(network, source, limit, beam_size):
    """fairseq's algorithm, one hypothesis at a time."""
    beams, finished = [[]], []
    for step in range(limit):
        options = [tags.EOS] if step == limit - 1 else [tags.EOS] * (step > 0) + list(range(3, 12))
        candidates = [[*beam, token] for beam in beams for token in options]
        ranked = sorted(zip(-full_pass(network, source, candidates), candidates, strict=True))[
            : 2 * beam_size
        ]
        finished += [(ids[:-1], -cost) for cost, ids in ranked[:beam_size] if ids[-1] == tags.EOS]
        beams = [ids for _, ids in ranked if ids[-1] != tags.EOS][:beam_size]
        if len(finished) >= beam_size:
            break
    return finished[:beam_size]


@pytest.mark.parametrize("beam_size", [1, 3])
def test_search_follows_fairseq_with_a_limit_for_each_sentence(beam_size):
    network, sources, limits = (
        toys.network(tied_embeddings="none"),
        toys.sentences(6, 0),
        [2, 3, 5, 9, 12, 12],
    )
    network.weights["output_embedding"][tags.EOS] *= -2
    found = search(network, sources, limits, beam_size)
    assert any(len(h.ids) + 1 < limit for hs, limit in zip(found, limits, strict=True) for h in hs)
    for hypotheses, source, limit in zip(found, sources.to_lists(), limits, strict=True):
        expected = plain_search(network, source, limit, beam_size)
        assert [h.ids for h in hypotheses] == [ids for ids, _ in expected]
        assert [h.total for h in hypotheses] == pytest.approx([total for _, total in expected], abs=1e-4)


@pytest.mark.parametrize(
    "form",
    [{}, {"pre_norm": False, "norm": "layer", "bias": True, "activation": "gelu", "positions": "rotary"}],
)
def test_cached_decoding_gives_the_scores_of_the_full_forward_pass(form):
    network, sources = toys.network(**form), toys.sentences(3, 2)
    for hypotheses, source in zip(search(network, sources, 10, 3), sources.to_lists(), strict=True):
        expected = full_pass(network, source, [[*h.ids, tags.EOS] for h in hypotheses])
        assert [h.total for h in hypotheses] == pytest.approx(expected, abs=1e-4)


def test_a_wide_beam_equals_brute_force():
    network, source = toys.network(), toys.sentences(1, 3)
    everything = [list(ids) for length in (1, 2, 3) for ids in itertools.product([4, 5, 6], repeat=length)]
    totals = full_pass(network, source.values, [[*ids, tags.EOS] for ids in everything])
    (found,) = search(network, source, 4, beam_size=40, words=[4, 5, 6])
    assert [h.ids for h in sorted(found, key=lambda h: -h.total)] == [
        everything[i] for i in np.argsort(-totals)
    ]


def test_output_that_outgrows_its_width_is_searched_again_and_not_cut():
    network, sources = toys.network(), toys.sentences(3, 4)
    network.weights["embedding"][tags.EOS] *= 0.01
    guessed_short = search(network, sources, 50, 1, expected=np.ones(3))
    assert max(len(best.ids) for (best,) in guessed_short) > 32
    assert [best.ids for (best,) in guessed_short] == [
        best.ids for (best,) in search(network, sources, 50, 1)
    ]


@pytest.mark.parametrize("size", [50, 4000, 4001])
def test_block_top_k_equals_the_plain_one(size):
    scores = np.random.default_rng(size).standard_normal((3, 5, size), np.float32)
    scores[0, :, -6:] += 10
    allowed = np.random.default_rng(0).random((3, size)) < 0.9
    expected = jax.lax.top_k(np.where(allowed[:, None], scores, -np.inf), 6)
    np.testing.assert_equal(*jax.device_get((tuple(top_k(scores, allowed, 6)), tuple(expected))))


@pytest.mark.parametrize("refill_parts", [8, 3])
def test_rows_that_are_handed_on_give_what_each_sentence_gives_alone(refill_parts):
    network, sources = toys.network(), toys.sentences(60, 5)
    network.weights["embedding"][tags.EOS] *= 0.3
    limits = np.random.default_rng(0).integers(2, 45, 60)
    alone = [search(network, sources.take([i]), limits[i], 2, expected=np.ones(1))[0] for i in range(60)]
    backend = toys.make_backend(search_hypotheses=14, shrinks_search_batches=False, refill_parts=refill_parts)
    together = search(network, sources, limits, 2, expected=np.ones(60), backend=backend)
    assert max(len(h.ids) for some in together for h in some) > 32
    assert [[h.ids for h in some] for some in together] == [[h.ids for h in some] for some in alone]
