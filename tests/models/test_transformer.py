import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from data_pipeline.packing import Shape, pack
from jaxmt.backend.kernels import AcceleratorKernels, CpuKernels
from jaxmt.decoding.forced import token_log_probs
from jaxmt.models.dropout import Dropout
from jaxmt.models.positions import Rotation
from jaxmt.models.weights import fuse_projections, weight_shapes
from tests import toys
from tests.compilation import unoptimized_compilation  # noqa: F401


def test_packed_sentences_do_not_see_each_other():
    network, sources, targets = toys.network(), toys.sentences(6, 0), toys.sentences(6, 1)

    def scores(indices):
        ((batch, order),) = pack(sources.take(indices), targets.take(indices), [Shape(1, 48, 48)])
        found = np.asarray(jax.jit(token_log_probs)([network], batch))
        return {indices[i]: found[batch.target.segments == n + 1] for n, i in enumerate(order)}

    for index, together in scores(range(6)).items():
        np.testing.assert_allclose(together, scores([index])[index], atol=1e-5)


@pytest.mark.parametrize(("tied", "tables"), [("all", 1), ("decoder", 2), ("none", 3)])
def test_fairseq_transformer_has_fairseq_parameter_count(tied, tables):
    changes = {"encoder_layers": 6, "decoder_layers": 6, "width": 512, "ffn_width": 2048, "heads": 8}
    form = {"pre_norm": False, "norm": "layer", "bias": True, "tied_embeddings": tied, "vocab_size": 16_000}
    shapes = weight_shapes(dataclasses.replace(toys.ARCHITECTURE, **changes, **form))
    assert sum(map(math.prod, shapes.values())) == 44_138_496 + tables * 16_000 * 512


@pytest.mark.parametrize("kernels_class", [CpuKernels, AcceleratorKernels])
def test_bfloat16_stays_close_to_float32(kernels_class):
    full, half = (
        jax.jit(token_log_probs)([toys.network(kernels=kernels_class(dtype))], toys.batch())
        for dtype in ("float32", "bfloat16")
    )
    assert half.dtype == np.float32
    assert 0 < np.abs(full - half).max() < 0.1


def test_no_attention_row_is_fully_masked(monkeypatch):
    masks = []
    attend = CpuKernels.attend

    def record_mask(kernels, queries, keys, values, mask, dropout):
        masks.append(mask)
        return attend(kernels, queries, keys, values, mask, dropout)

    def list_masks(network, batch):
        network.module()(batch)
        return masks

    monkeypatch.setattr(CpuKernels, "attend", record_mask)
    source = toys.sentences(1, 0)
    ((full_source_padded_target, _),) = pack(source, source, [Shape(2, int(source.lengths[0]), 16)])
    concrete_masks = jax.jit(list_masks)(toys.network(), full_source_padded_target)
    assert [bool(mask.any(axis=-1).all()) for mask in concrete_masks] == [True] * 5


def test_fused_projections_read_the_stored_queries_keys_and_values_in_order():
    network = toys.network(bias=True)
    fused = fuse_projections(network.weights, network.architecture)
    prefix = "decoder.layers.1.self_attention"
    for kind in "kernel", "bias":
        expected = [network.weights[f"{prefix}.{part}.{kind}"] for part in ("query", "key", "value")]
        np.testing.assert_equal(np.split(fused[f"{prefix}.query_key_value.{kind}"], 3, axis=-1), expected)


def test_rotation_makes_products_depend_on_distance_alone():
    query, key = np.random.default_rng(0).standard_normal((2, 1, 1, 1, 8), np.float32)
    rotation = Rotation.at(np.arange(6), 6, 8)
    queries, keys = (rotation(np.tile(array, (6, 1, 1)))[0, :, 0] for array in (query, key))
    products = queries @ keys.T
    np.testing.assert_allclose(products[1:, 1:], products[:-1, :-1], atol=1e-5)
    assert len(set(np.round(products[0], 3).tolist())) == 6


def test_dropout_keeps_the_mean_and_draws_independent_masks():
    dropout, ones = Dropout({"dropout": 0.3}, jnp.uint32(7)), jnp.ones((400, 250))
    first, second = dropout(ones), dropout(ones)
    assert float((first == 0).mean()) == pytest.approx(0.3, abs=0.01)
    assert float(first.mean()) == pytest.approx(1, abs=0.01)
    for other in second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02
    np.testing.assert_array_equal(dropout(ones, "attention_dropout"), ones)
