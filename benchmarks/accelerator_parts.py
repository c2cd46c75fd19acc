"""jaxmt's parts of `benchmarks.accelerator`. Each is a process: a JSON job in, a JSON result out."""

import dataclasses
import faulthandler
import json
import sys
import time
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.models import BIG
from data_pipeline import tags
from data_pipeline.batches import Mixture
from data_pipeline.examples import Examples
from data_pipeline.mixing import Phase
from data_pipeline.packing import Shape, pack
from data_pipeline.ragged import Ragged
from jaxmt.backend.selection import Backend, select_backend
from jaxmt.config import load_config
from jaxmt.decoding.players import Player
from jaxmt.decoding.searches import Request, Searcher
from jaxmt.decoding.settings import Settings
from jaxmt.experiment.tasks import architecture_for, make_loss
from jaxmt.models.architecture import Architecture
from jaxmt.models.dropout import NO_DROPOUT
from jaxmt.models.network import Network
from jaxmt.models.weights import initial_weights
from jaxmt.training.losses import ModelLoss
from jaxmt.training.reporting import Validation
from jaxmt.training.task import Task
from jaxmt.training.timing import time_training

LENGTH = 32  # with end-of-sentence
BEAM_SIZE = 5

_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.15}  # of the gradient's norm
_ONE_LAYER = {"model.encoder_layers": 1, "model.decoder_layers": 1}
_TINY = _ONE_LAYER | {"model.width": 32, "model.ffn_width": 64, "device": "simulated"}


@dataclasses.dataclass(frozen=True)
class Workload:
    """A model, with the amount of work to time.

    Attributes:
        title: Its name in the output.
        overrides: Of the default config.
        batch_tokens: Target tokens in a training batch, for each device.
        seconds: The least time over which training is timed.
        sentence_count: How many sentences are searched.
    """

    title: str
    overrides: dict[str, Any]
    batch_tokens: int
    seconds: float
    sentence_count: int

    def load_config(self, more_overrides: dict[str, Any] | None = None) -> ConfigDict:
        """Returns its config, with Adam, which is what the baseline has."""
        return load_config(overrides=self.overrides | {"optimizer.name": "adam"} | (more_overrides or {}))

    @property
    def architecture(self) -> Architecture:
        """Its model."""
        return architecture_for(self.load_config(), self.load_config().data.vocab_size)


WORKLOADS = {
    "default": Workload("The default model", {}, 32_768, 3, 4096),
    "big": Workload("Transformer big", BIG, 16_384, 3, 2048),
    "tiny": Workload("A tiny model", _TINY, 512, 0.1, 32),
}


def _make_sentences(count: int, arch: Architecture, seed: int) -> Ragged:
    ids = np.random.default_rng(seed).integers(tags.RESERVED, arch.vocab_size, count * (LENGTH - 1), np.int32)
    return Ragged(ids, np.full(count, LENGTH - 1))


def _make_searcher(arch: Architecture, backend: Backend) -> Searcher:
    """Returns beam search by a random model, in which no hypothesis may end before the limit."""
    device = backend.get_local_devices()[0]
    network = Network.for_inference(initial_weights(arch, 0), arch, backend.kernels, device)
    writable = np.arange(arch.vocab_size) >= tags.RESERVED
    players = {"direct": Player([network], np.zeros(0, np.int32))}
    return Searcher(players, Settings(beam_size=BEAM_SIZE), writable, backend)


def _make_request(sources: Ragged) -> Request:
    limits = np.full(len(sources), LENGTH)
    return Request(sources, None, limits - 4, limits)


def check_results(workload: Workload) -> dict[str, Any]:
    """Compares the gradient in each precision, and the float32 search, with the CPU's in float32.

    One layer a side has every kernel, and compiles quickly. The rows have target padding beside a full
    source, at a width for which cuDNN's gradient of a fully masked row has been reported to be NaN.
    """
    config = workload.load_config(_ONE_LAYER)
    arch = architecture_for(config, config.data.vocab_size)
    sources = _make_sentences(16, arch, 0)
    ((batch, _),) = pack(tags.frame(sources), tags.frame(_make_sentences(16, arch, 1)), [Shape(8, 64, 72)])

    def compute_gradient(backend: Backend) -> np.ndarray:
        loss = ModelLoss(arch, backend.get_training_kernels(fused_attention=True), 0.1)
        weights = jax.device_put(initial_weights(arch, 0), backend.devices[0])
        gradients = jax.jit(jax.grad(lambda weights: loss(weights, batch, NO_DROPOUT)[0]))(weights)
        return np.concatenate([array.ravel() for array in jax.device_get(gradients).values()])

    cpu = select_backend("cpu", "float32")
    expected = compute_gradient(cpu)
    result: dict[str, Any] = {"passed": True}
    for dtype, tolerance in _TOLERANCES.items():
        difference = compute_gradient(select_backend(config.device, dtype)) - expected
        error = float(np.linalg.norm(difference) / np.linalg.norm(expected))
        result[f"{dtype}_gradient_error"] = f"{error:.1e}"
        result["passed"] &= error <= tolerance
    backends = cpu, select_backend(config.device, "float32")
    outputs = [_make_searcher(arch, backend)(_make_request(sources)) for backend in backends]
    equal_count = sum(first[0].ids == second[0].ids for first, second in zip(*outputs, strict=True))
    result["equal_float32_searches"] = f"{equal_count}/{len(sources)}"
    result["passed"] &= equal_count >= len(sources) - 1  # one may differ by a tie
    return result


def measure_training(workload: Workload) -> dict[str, Any]:
    """Times real steps, fed by the real input pipeline."""
    arch = workload.architecture
    config = workload.load_config()
    devices = select_backend(config.device).devices
    examples = Examples(*(_make_sentences(100_000, arch, seed) for seed in (0, 1)))
    data = Mixture([examples], [Phase(until=1, weights=[1])], workload.batch_tokens * len(devices), 0)
    loss = make_loss(config, arch)
    task = Task(
        lambda: initial_weights(arch, 0), loss, arch.dropout_rates, data, lambda *_: Validation(0, {}, [])
    )
    timing = time_training(task, config, workload.seconds)
    return {
        "device": devices[0].device_kind,
        "tokens_per_second": timing.tokens_per_second / len(devices),
        "compile_seconds": round(timing.compile_seconds),
    }


def measure_search(workload: Workload) -> dict[str, Any]:
    """Times beam search on one device, from token ids to lists of hypotheses, after one call to warm up."""
    backend = select_backend(workload.load_config().device)
    backend = dataclasses.replace(backend, devices=backend.devices[:1])
    search = _make_searcher(workload.architecture, backend)
    request = _make_request(_make_sentences(workload.sentence_count, workload.architecture, 0))
    search(request)
    began = time.perf_counter()
    token_count = sum(len(hypotheses[0].ids) + 1 for _ in range(2) for hypotheses in search(request))
    speed = token_count / (time.perf_counter() - began)
    return {"device": backend.devices[0].device_kind, "tokens_per_second": speed}


if __name__ == "__main__":
    job = json.load(sys.stdin)
    faulthandler.dump_traceback_later(job["timeout"])
    part = {"check": check_results, "training": measure_training, "search": measure_search}[job["part"]]
    print(json.dumps(part(WORKLOADS[job["workload"]])))
