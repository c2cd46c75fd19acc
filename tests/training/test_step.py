import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest

from data_pipeline.packing import Shape
from jaxmt.backend import workers
from jaxmt.backend.kernels import AcceleratorKernels, CpuKernels
from jaxmt.config import load_config
from jaxmt.training.losses import ModelLoss, smoothed_cross_entropy
from jaxmt.training.optimizers import make_optimizer, orthogonalize
from jaxmt.training.parallel import DataParallel, WorkerParallel, micro_batches
from jaxmt.training.progress import Progress, learning_rate, share_spent
from jaxmt.training.step import Step, StepInputs
from tests import toys
from tests.compilation import unoptimized_compilation  # noqa: F401

ARCHITECTURE = dataclasses.replace(toys.ARCHITECTURE, decoder_layers=1)  # compile time grows with depth
loss = ModelLoss(ARCHITECTURE, toys.FLOAT32_KERNELS, 0.1)
SGD = Step(loss, optax.identity(), clip_norm=0.0, average_over=0.5)
compiled = functools.cache(jax.jit)


def make_weights():
    return toys.network(decoder_layers=ARCHITECTURE.decoder_layers).weights


def take(step, state, batch, parts=1):
    return jax.device_get(compiled(step)(state, micro_batches(batch, parts, 1), StepInputs.create(1, 0, {})))


def test_label_smoothing_matches_optax():
    logits, labels = np.random.default_rng(0).standard_normal((4, 9), np.float32), np.array([0, 3, 8, 3])
    expected = optax.softmax_cross_entropy(logits, optax.smooth_labels(np.eye(9)[labels], 0.2))
    np.testing.assert_allclose(smoothed_cross_entropy(logits, labels, 0.2), expected, rtol=1e-5)


def test_the_gradient_of_label_smoothing_matches_optax():
    logits = np.random.default_rng(0).standard_normal((4, 9), np.float32)
    labels = np.array([0, 3, 8, 3])
    targets = optax.smooth_labels(np.eye(9)[labels], 0.2)
    expected = jax.grad(lambda x: optax.softmax_cross_entropy(x, targets) @ np.arange(4.0))(logits)
    actual = jax.grad(lambda x: smoothed_cross_entropy(x, labels, 0.2) @ np.arange(4.0))(logits)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_accumulation_and_rows_of_padding_do_not_change_the_update():
    start = SGD.initial_state(make_weights())
    whole, metrics = take(SGD, start, toys.batch())
    parts, _ = take(SGD, start, toys.batch(), parts=3)  # four rows become three parts of two
    assert metrics.gradient_norm > 0.1
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), whole, parts)


def run_executor(executor_class, backend):
    """Returns the state, by checkpoint name, after two steps of Muon with every kind of dropout."""
    config = load_config(overrides={"optimizer.epsilon": 1e-3})  # so that Adam does not amplify rounding
    step = Step.from_config(dataclasses.replace(loss, kernels=backend.kernels), config)
    executor = executor_class(step, backend, 1)
    state = executor.place(step.initial_state(executor.layout.stack(make_weights())))
    inputs = StepInputs.create(0.01, 3, {"dropout": 0.3, "attention_dropout": 0.2, "activation_dropout": 0.1})
    executor.compile(state, [toys.batch().shape], inputs)
    for _ in range(2):
        state, _ = executor(state, toys.batch(), inputs)
    return executor.layout.flatten(jax.device_get(state))


@pytest.fixture(scope="module")
def accelerator_state():
    return run_executor(DataParallel, toys.make_backend(simulated=True))


@pytest.mark.parametrize("cores", [1, 3])
def test_cpu_workers_take_the_steps_that_an_accelerator_takes(cores, accelerator_state, monkeypatch):
    monkeypatch.setattr(workers, "count_cpu_cores", lambda: cores)
    cpu_state = run_executor(WorkerParallel, toys.make_backend())
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), cpu_state, accelerator_state)


def test_gradients_are_clipped():
    step = Step(loss, optax.identity(), clip_norm=0.01, average_over=0.0)
    start = step.initial_state(make_weights())
    end, _ = take(step, start, toys.batch())
    assert optax.tree.norm(optax.tree.sub(end.weights, start.weights)) == pytest.approx(0.01, rel=1e-3)


def test_the_average_forgets_the_initial_weights_and_favours_late_ones():
    first, _ = take(SGD, SGD.initial_state(make_weights()), toys.batch())
    second, _ = take(SGD, first, toys.batch())
    expected = (first.weights["embedding"] + 2 * second.weights["embedding"]) / 3
    np.testing.assert_allclose(second.average["embedding"], expected, atol=1e-6)


@pytest.mark.parametrize("fault", ["nan", "padding"])
@pytest.mark.parametrize("kernels_class", [CpuKernels, AcceleratorKernels])
def test_a_bad_step_is_skipped_and_changes_nothing(fault, kernels_class):
    step = dataclasses.replace(SGD, loss=dataclasses.replace(loss, kernels=kernels_class("float32")))
    weights = make_weights()
    if fault == "nan":
        weights["decoder.norm.scale"] *= np.nan
    start = jax.device_get(SGD.initial_state(weights))
    end, metrics = take(step, start, toys.batch() if fault == "nan" else Shape(4, 16, 16).blank_batch())
    assert metrics.skipped
    np.testing.assert_equal(end, start)


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
@pytest.mark.parametrize(
    "kernels", [CpuKernels("float32"), CpuKernels("bfloat16"), AcceleratorKernels("bfloat16")]
)
def test_orthogonalize_evens_out_singular_values_and_keeps_their_directions(shape, kernels):
    u, _, v = np.linalg.svd(np.random.default_rng(0).standard_normal(shape), full_matrices=False)
    x = (u * np.geomspace(1e-3, 1e-4, 32)) @ v
    result = u.T @ jax.jit(orthogonalize, static_argnums=(1, 2))(x, 3, kernels) @ v.T
    assert 0.6 < np.diag(result).min() < np.diag(result).max() < 1.3
    np.testing.assert_allclose(result, np.diag(np.diag(result)), atol=0.05)


def test_muon_takes_the_layer_matrices_and_adam_the_embeddings():
    weights = make_weights()
    optimizer = make_optimizer(
        load_config(overrides={"optimizer.weight_decay": 0}).optimizer, toys.FLOAT32_KERNELS
    )
    updates, _ = jax.jit(optimizer.update)(weights, optimizer.init(weights), weights)
    np.testing.assert_allclose(updates["embedding"], np.sign(weights["embedding"]), atol=1e-3)
    assert np.linalg.cond(updates["encoder.layers.0.expand.kernel"]) < 2


def test_the_inverse_square_root_schedule():
    config = load_config(overrides={"optimizer.schedule": "inverse_sqrt", "optimizer.warmup_steps": 100})
    rates = [learning_rate(config, step, 0.5) / config.optimizer.learning_rate for step in (50, 100, 400)]
    assert rates == pytest.approx([0.5, 1, 0.5])


def test_the_default_schedule_fits_itself_to_the_budget():
    config = load_config()
    rates = [
        learning_rate(config, 1, spent) / config.optimizer.learning_rate for spent in (0.02, 0.2, 0.65, 1)
    ]
    assert rates == pytest.approx([0.5, 1, 0.5, 0])


def test_a_timed_budget_counts_set_up_and_leaves_time_to_finish():
    config = load_config(overrides={"budget.minutes": 2, "budget.epochs": 0})
    spent = [
        share_spent(config, Progress(seconds=s, setup_seconds=20, closing_seconds=12), 1)
        for s in (20, 60, 100)
    ]
    assert spent == [0, 0.5, 1]


@pytest.mark.parametrize(("validations", "end"), [(1, 4800), (5, 5760)])
def test_until_a_validation_is_timed_the_time_kept_for_the_last_follows_their_spacing(validations, end):
    given = {"budget.minutes": 100, "budget.epochs": 0, "training.validations": validations}
    assert share_spent(load_config(overrides=given), Progress(seconds=end / 2), 1) == 0.5
