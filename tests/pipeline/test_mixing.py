import pytest

from data_pipeline.corpus import Direction
from data_pipeline.mixing import Corpus, Mixing


def weights(mixing, **sizes):
    corpora = {
        Corpus(kind, Direction(*codes)): size
        for name, size in sizes.items()
        for kind, *codes in [name.split("_")]
    }
    return [(pytest.approx(phase.until), pytest.approx(phase.weights)) for phase in mixing.phases(corpora)]


@pytest.mark.parametrize(("temperature", "expected"), [(1, [0.9, 0.1]), (2, [0.75, 0.25]), (1e-3, [1, 0])])
def test_temperature_evens_directions_out(temperature, expected):
    assert weights(Mixing(temperature), real_en_as=900, real_en_kha=100) == [(1, expected)]


@pytest.mark.parametrize(
    ("real_share", "synthetic", "expected"),
    [(0.5, 900, [0.5, 0.5]), (0, 900, [0.1, 0.9]), (0.5, 25, [0.8, 0.2])],
)
def test_real_pairs_are_upsampled_and_never_downsampled(real_share, synthetic, expected):
    assert weights(Mixing(real_share=real_share), real_en_as=100, synthetic_en_as=synthetic) == [
        (1, expected)
    ]


def test_the_curriculum_takes_one_pair_at_a_time_in_both_its_directions():
    found = weights(Mixing(curriculum=True), real_en_as=10, real_en_kha=90, real_as_en=10)
    assert found == [(0.5, [0.5, 0, 0.5]), (1, [0, 1, 0])]


def test_pretraining_comes_first_and_language_modelling_goes_on_beside_translation():
    found = weights(
        Mixing(pretraining=0.2, lm_share=0.1),
        real_en_as=10,
        lm_as_as=99,
        denoising_as_as=30,
        denoising_en_en=10,
    )
    assert found == [(0.2, [0, 0, 0.75, 0.25]), (1, [0.9, 0.1, 0, 0])]
