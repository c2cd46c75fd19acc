import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmt.backend import cpu_matmul, lean_gradients
from jaxmt.backend.kernels import AcceleratorKernels
from jaxmt.models.dropout import NO_DROPOUT, Dropout
from jaxmt.training.losses import token_loss
from tests import toys
from tests.compilation import unoptimized_compilation  # noqa: F401


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def compute_vjp(function, cotangent, *arguments):
    output, backward = jax.vjp(function, *arguments)
    return output, *backward(cotangent)


@functools.cache
def compute_loss_and_gradient(kernels, **form):
    """Returns both as one vector. It is cached because each call compiles a program."""
    function = jax.value_and_grad(lambda network: token_loss(network, toys.batch(), NO_DROPOUT, 0.1)[0])
    network = toys.network(kernels=kernels, decoder_layers=1, **form)
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(jax.jit(function)(network))])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.15)])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize(
    ("batch", "m", "k", "n"), [((), 9, 40, 8), ((), 1, 16, 64), ((2, 3), 10, 8, 1), ((1, 2), 5, 16, 32)]
)
def test_cpu_matmul_and_its_gradient_match_the_plain_ones(dtype, tolerance, transpose_b, batch, m, k, n):
    a, b, g = draw((*batch, m, k), (*batch, k, n), (*batch, m, n))

    def multiply(a, b):
        return cpu_matmul.matmul(a, b.mT if transpose_b else b, dtype, transpose_b)

    results = jax.jit(compute_vjp, static_argnums=0)(multiply, g, a, b)
    for actual, expected in zip(results, compute_vjp(jnp.matmul, g, a, b), strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize(("saved_dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_the_norm_has_the_automatic_gradient_even_for_a_zero_scale(saved_dtype, tolerance):
    x, g, scale = draw((3, 5, 16), (3, 5, 16), (16,))
    scale[:2] = 0, -1e-20
    results = compute_vjp(lambda *a: lean_gradients.rms_norm(*a, 1e-5, saved_dtype), g, x, scale)
    references = compute_vjp(lambda *a: lean_gradients.compute_rms_norm(*a, 1e-5), g, x, scale)
    for actual, expected in zip(results, references, strict=True):
        np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize(
    "form",
    [
        {"positions": "rotary"},
        {"pre_norm": False, "norm": "layer", "bias": True, "activation": "gelu", "tied_embeddings": "none"},
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.1)])
def test_the_accelerator_has_the_gradient_of_the_cpu(form, dtype, tolerance):
    expected = compute_loss_and_gradient(toys.FLOAT32_KERNELS, **form)
    actual = compute_loss_and_gradient(AcceleratorKernels(dtype), **form)
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected[1:])


@pytest.fixture
def cudnn_calls(monkeypatch):
    """Stands XLA's attention in for cuDNN's, and lists the implementations that were asked for."""
    calls = []
    attend = jax.nn.dot_product_attention

    def attend_with_xla(*arguments, implementation, **keywords):
        calls.append(implementation)
        return attend(*arguments, implementation="xla", **keywords)

    monkeypatch.setattr(jax.nn, "dot_product_attention", attend_with_xla)
    return calls


def test_fused_attention_gives_the_same_loss_and_gradient(cudnn_calls):
    expected = compute_loss_and_gradient(toys.FLOAT32_KERNELS, positions="rotary")
    actual = compute_loss_and_gradient(AcceleratorKernels("float32", cudnn=True), positions="rotary")
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert cudnn_calls == ["cudnn"] * 3


@pytest.mark.parametrize(("heads", "rates"), [(4, {}), (2, {"attention_dropout": 0.1})])
def test_cudnn_is_not_asked_for_narrow_heads_or_attention_dropout(cudnn_calls, heads, rates):
    network = toys.network(kernels=AcceleratorKernels("bfloat16", cudnn=True), heads=heads)
    jax.eval_shape(
        lambda traced: token_loss(traced, toys.batch(), Dropout(rates, np.uint32(0)), 0.1), network
    )
    assert not cudnn_calls
