"""Tests for real GPUs: `JAX_PLATFORMS=cuda,cpu pytest -m gpu`. Without one they skip."""

import numpy as np
import pytest

import jaxmt
from benchmarks import accelerator_parts
from data_pipeline.lines import read_lines
from jaxmt.backend.devices import find_devices
from tests import toys

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def require_gpu():
    try:
        find_devices("gpu")
    except jaxmt.UserError:
        pytest.skip("JAX finds no GPU.")


def test_gradients_and_search_agree_with_the_cpu():
    result = accelerator_parts.check_results(accelerator_parts.WORKLOADS["default"])
    assert result["passed"], result


def test_training_reaches_the_loss_that_the_cpu_reaches(corpus, tmp_path):
    losses = {}
    for device in "gpu", "cpu":
        toys.train(corpus, tmp_path / device, overrides={"device": device})
        losses[device] = toys.log(tmp_path / device, "train")[-1]["loss"]
    assert losses["gpu"] == pytest.approx(losses["cpu"], abs=1e-3)


def test_the_cpu_and_the_gpu_score_alike_in_one_process(corpus, tmp_path):
    model = toys.train(corpus, tmp_path, overrides={"device": "cpu"})
    pairs = read_lines(corpus / "test.en"), read_lines(corpus / "test.qaa")
    scores = [jaxmt.Translator.load(model, "float32", device).score(*pairs) for device in ("gpu", "cpu")]
    np.testing.assert_allclose(*scores, atol=1e-3)
