import collections
import contextlib
import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline import tags
from data_pipeline.batches import Feed, Mixture
from data_pipeline.examples import Examples
from data_pipeline.mixing import Phase
from data_pipeline.packing import Shape, pack
from data_pipeline.ragged import Ragged
from data_pipeline.subword_sampling import SubwordSampler

ONLY = [Phase(1, [1])]


def corpus_of(count, mean=30, ratio=1.0, prefix=()):
    """Pairs with lengths like real text's, in which every token is 1000 + the pair's index."""
    rng = np.random.default_rng(0)
    source = np.clip(rng.lognormal(np.log(mean), 0.5, count), 1, 250)
    sides = (source, np.clip(source * ratio * rng.lognormal(0, 0.2, count), 1, 250))
    ids = np.arange(count) + 1000
    return Examples(*(Ragged(np.repeat(ids, n.astype(int)), n.astype(int)) for n in sides), prefix)


def unpack(batch):
    for row, count in enumerate(batch.target.segments.max(axis=1)):
        for segment in range(1, count + 1):
            masks = [side.segments[row] == segment for side in batch]
            for side, mask in zip(batch, masks, strict=True):
                assert side.positions[row][mask].tolist() == list(range(mask.sum()))
            yield tuple(side.tokens[row][mask].tolist() for side, mask in zip(batch, masks, strict=True))


def first(mixture, count, state=None):
    with contextlib.closing(mixture.batches()) as batches:
        if state:
            batches.set_state(state)
        return list(itertools.islice(batches, count)), json.loads(json.dumps(batches.get_state()))


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 24)), min_size=1, max_size=60))
def test_packing_keeps_every_pair_whole_and_says_where_it_is(lengths):
    pairs = [([i + 5] * source, [i + 500] * target) for i, (source, target) in enumerate(lengths)]
    sources, targets = (Ragged.from_lists(side) for side in zip(*pairs, strict=True))
    packed = pack(sources, targets, [Shape(3, 8, 8), Shape(2, 20, 24)], np.random.default_rng(0))
    assert sorted(i for _, indices in packed for i in indices) == list(range(len(pairs)))
    for batch, indices in packed:
        assert list(unpack(batch)) == [pairs[i] for i in indices]
        assert batch.pairs == len(indices)


@pytest.mark.parametrize(
    ("mean", "ratio", "batch_tokens"), [(30, 1.0, 2048), (12, 1.1, 2048), (25, 1.6, 8000), (40, 0.6, 2048)]
)
def test_batches_are_nine_tenths_real_tokens_in_at_most_two_shapes(mean, ratio, batch_tokens):
    batches, _ = first(Mixture([corpus_of(8000, mean, ratio)], ONLY, batch_tokens, seed=0), 120)
    assert len({batch.target.tokens.shape for batch in batches}) <= 2
    for side in zip(*batches, strict=True):
        assert np.concatenate([packed.segments.ravel() > 0 for packed in side]).mean() >= 0.9


def test_an_epoch_holds_every_pair_once():
    batches, _ = first(Mixture([corpus_of(1000)], ONLY, 512, seed=0), 100)
    seen = [target[0] - 1000 for batch in batches for _, target in unpack(batch)]
    assert sorted(seen[:1000]) == list(range(1000))


def test_a_saved_position_goes_on_the_same_way_with_sampling(tokenizer):
    ids = tokenizer.encode(
        [f"the {word} sees the farmer {n}" for n in range(150) for word in ("dog", "tiger")]
    )

    def mixture(seed=0):
        return Mixture([Examples(ids, ids)], ONLY, 128, seed, SubwordSampler(tokenizer, 0.2))

    whole, _ = first(mixture(), 80)
    _, state = first(mixture(), 17)
    np.testing.assert_equal(first(mixture(), 63, state)[0], whole[17:])
    assert list(unpack(first(mixture(seed=1), 1)[0][0])) != list(unpack(whole[0]))


def test_corpora_are_mixed_by_weight_and_tagged_as_they_are_read():
    corpora = [corpus_of(900, prefix=(20, 21)), corpus_of(100, prefix=(21, 20))]
    weights = [Phase(1, [0.75, 0.25])]
    pairs = [
        pair for batch in first(Mixture(corpora, weights, 2048, seed=0), 60)[0] for pair in unpack(batch)
    ]
    counts = collections.Counter(tuple(source[:2]) for source, _ in pairs)
    assert counts[21, 20] / len(pairs) == pytest.approx(0.25, abs=0.02)
    assert all(source[-1] == target[-1] == tags.EOS and source[2] == target[0] for source, target in pairs)


def test_phases_follow_the_budget_and_a_saved_position_knows_its_phase():
    mixture = Mixture(
        [corpus_of(300, prefix=(20,)), corpus_of(300, prefix=(21,))],
        [Phase(0.4, [1, 0]), Phase(1, [0, 1])],
        512,
        seed=0,
    )
    with contextlib.closing(Feed(mixture)) as feed:
        seen = [{source[0] for source, _ in unpack(feed.take(spent))} for spent in (0, 0.39, 0.4, 0.5)]
        position, following = json.loads(json.dumps(feed.position())), feed.take(1)
    assert seen == [{20}, {20}, {21}, {21}]
    with contextlib.closing(Feed(mixture, position)) as feed:
        np.testing.assert_equal(feed.take(1), following)


@pytest.mark.parametrize("share", [0.5, 1])
def test_the_length_token_counts_the_target_as_sampled_and_is_sometimes_dropped(tokenizer, share):
    ids = tokenizer.encode([f"the farmer sees {'the tiger ' * (n % 9)}" for n in range(400)])
    mixture = Mixture([Examples(ids, ids, length_token=share)], ONLY, 512, 0, SubwordSampler(tokenizer, 0.3))
    pairs = [pair for batch in first(mixture, 20)[0] for pair in unpack(batch)]
    told = [
        (source[-2] - tags.FIRST_LENGTH, len(target) - 1)
        for source, target in pairs
        if source[-2] < tags.RESERVED
    ]
    assert len(told) / len(pairs) == pytest.approx(share, abs=0.06)
    assert all(token == length for token, length in told)
    assert {length for _, length in told} - set(ids.lengths)


def test_denoising_hides_runs_of_the_source_behind_single_masks_and_keeps_the_target():
    text = Ragged.from_lists([range(1000, 1040)] * 100)
    sources, targets = Examples(text, text, masking=0.35).read(
        np.arange(100), np.random.default_rng(0), None, None
    )
    assert (sources.values >= 1000).sum() / 4000 == pytest.approx(0.65, abs=0.03)
    assert all(a != b for ids in sources.to_lists() for a, b in itertools.pairwise(ids))
    assert targets.to_lists() == [[*range(1000, 1040), tags.EOS]] * 100


def test_worker_processes_change_neither_the_batches_nor_the_position():
    mixture = Mixture([corpus_of(300)], ONLY, 256, 0)

    def read(worker_count):
        with contextlib.closing(Feed(mixture, worker_count=worker_count)) as feed:
            return [feed.take(0) for _ in range(120)], feed.position()

    np.testing.assert_equal(read(2), read(0))
