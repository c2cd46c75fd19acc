import math

import jax
import numpy as np
import pytest

from data_pipeline.corpus import Direction
from data_pipeline.packing import Shape
from jaxmt import UserError
from jaxmt.backend.kernels import AcceleratorKernels
from jaxmt.config import for_model, get_directions, load_config, scoped, search_settings, vocabulary_size
from jaxmt.experiment.methods import all_directions, chosen_methods
from jaxmt.experiment.overrides.run import check_run_overrides
from jaxmt.experiment.tasks import architecture_for
from jaxmt.models.weights import weight_shapes
from jaxmt.training.losses import ModelLoss
from jaxmt.training.step import Step, StepInputs, TrainState

EIGHT = [d for code in ("as", "lus", "kha", "mni") for d in (Direction("en", code), Direction(code, "en"))]


def config_of(name, pairs, role="translation"):
    return for_model(load_config(name, {"data.pairs": str(pairs), "role": role}))


@pytest.mark.parametrize(
    ("name", "role", "parameters"),
    [
        # 209M, with Table 3's settings. The paper states 213M.
        ("samsung", "translation", 176_357_376 + 32_000 * 1024),
        ("samsung", "lm", 18_915_328 + 32_000 * 512),
        ("a3_108", "translation", 44_138_496 + 3 * 16_000 * 512),
    ],
)
def test_full_size_models_have_fairseqs_parameter_counts_and_a_step_traces(name, role, parameters):
    config = config_of(name, "en-lus", role)
    architecture = architecture_for(config, config.data.vocab_size)
    weights = {n: jax.ShapeDtypeStruct(shape, np.float32) for n, shape in weight_shapes(architecture).items()}
    assert sum(math.prod(w.shape) for w in weights.values()) == parameters

    step = Step.from_config(ModelLoss(architecture, AcceleratorKernels("bfloat16"), 0.1), config)
    batch = jax.tree.map(
        lambda array: array[None], Shape(config.training.batch_tokens // 128, 128, 128).blank_batch()
    )
    state = TrainState(weights, weights, jax.eval_shape(step.optimizer.init, weights), np.int32(0))
    after, metrics = jax.eval_shape(step, state, batch, StepInputs.create(0, 0, architecture.dropout_rates))
    assert (after.weights, metrics.loss.shape) == (weights, ())


def test_each_direction_has_its_papers_vocabulary_rate_and_weights():
    samsung = [config_of("samsung", direction) for direction in EIGHT]
    assert [c.data.vocab_size for c in samsung] == [32_000] * 4 + [10_000] * 2 + [32_000] * 2
    assert [c.optimizer.learning_rate for c in samsung] == [9e-5, 5e-4, 9e-5, 5e-4, 5e-4, 5e-4, 9e-5, 5e-4]
    assert [config_of("a3_108", d).data.vocab_size for d in EIGHT] == [16_000] * 4 + [4000] * 2 + [16_000] * 2
    assert config_of("samsung", "en-kha,kha-en").data.vocab_size == 10_000
    for name in "samsung", "samsung_cpu":
        fused = search_settings(scoped(load_config(name), "lus-en"))["noisy-channel"]
        assert (fused["length_penalty"], fused["channel_weight"], fused["lm_weight"]) == (0.5, 0.4, 0.1)


def check_run(name, pairs, **overrides):
    arguments = {"data.pairs": pairs, "data.mono_share": 0.2}
    config = load_config(name, overrides | arguments)
    check_run_overrides(config, overrides, arguments)
    return vocabulary_size(config, all_directions(get_directions(config), chosen_methods(config)))


@pytest.mark.parametrize(
    ("name", "khasi_size", "other_size"), [("samsung", 10_000, 32_000), ("a3_108", 4000, 16_000)]
)
class TestRunVocabulary:
    def test_khasi_is_refused_beside_another_pair(self, name, khasi_size, other_size):
        with pytest.raises(UserError, match=f"={khasi_size}.*of {other_size}. Run --pairs en-kha,kha-en sep"):
            check_run(name, "en-mni,en-kha,kha-en")

    def test_separate_runs_have_the_papers_sizes(self, name, khasi_size, other_size):
        assert check_run(name, "en-kha,kha-en") == khasi_size
        assert check_run(name, "en-mni,as-en") == other_size

    @pytest.mark.parametrize("setting", ["data.vocab_size", "run.methods"])
    def test_a_stated_size_or_a_multilingual_model_can_share(self, name, khasi_size, other_size, setting):
        value = other_size if setting == "data.vocab_size" else "multilingual"
        assert check_run(name, "en-mni,en-kha", **{setting: value}) == other_size


@pytest.mark.parametrize("name", ["samsung", "a3_108"])
def test_the_cpu_versions_keep_the_methods_and_shrink_the_model(name):
    full, small = config_of(name, "en-mni"), config_of(f"{name}_cpu", "en-mni")
    assert (small.run, small.mixing) == (full.run, full.mixing)
    assert sum(map(math.prod, weight_shapes(architecture_for(small, small.data.vocab_size)).values())) < 3e6
