"""Compiles training and search for GPUs that this machine need not have, and counts what they would do.

    pip install ".[cuda12]"   # in an environment of its own. CUDA 13 cannot compile for a V100
    JAX_PLATFORMS=cpu python -m benchmarks.gpu_compile

The counts are proxies, not timings: nothing is autotuned, and attention is unfused, as cuDNN needs a GPU.
"""

import argparse
import importlib.util
import mmap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks.hlo import count_kernels
from benchmarks.models import BIG
from benchmarks.race import header, row
from data_pipeline.packing import Shape
from data_pipeline.ragged import Ragged
from jaxmt.backend.selection import Backend
from jaxmt.config import load_config
from jaxmt.decoding.batching import Job, define_search
from jaxmt.decoding.guard import Guarded
from jaxmt.decoding.noisy_channel import CHANNEL_COST, NoisyChannel
from jaxmt.decoding.players import Player
from jaxmt.decoding.scorers import Direct
from jaxmt.experiment.tasks import architecture_for
from jaxmt.models.network import Network
from jaxmt.models.weights import weight_shapes
from jaxmt.training.losses import ModelLoss
from jaxmt.training.parallel import DataParallel
from jaxmt.training.step import Step, StepInputs

_CARDS = {"H100": "NVIDIA H100 80GB HBM3", "V100": "Tesla V100-SXM2-16GB"}
_DEFAULT = {"data.vocab_size": 8000}
_ROW_WIDTH = 96
_SEARCH_WIDTH = 64
_BEAM_SIZE = 5


def get_compile_only_device(card: str) -> Any:
    """Returns a device to compile for, from the description of `card` that XLA's CUDA plugin holds."""
    jax.devices()  # which registers the plugin
    package = importlib.util.find_spec("jax_plugins")
    assert package and package.submodule_search_locations, "Install the extra cuda12."
    library = next(Path(next(iter(package.submodule_search_locations))).glob("*/xla_cuda_plugin.so"))
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        last_line = f'device_description_str: "{_CARDS[card]}"'.encode()
        end = data.find(last_line) + len(last_line)
        description = data[data.rfind(b"gpu_device_info {", 0, end) : end].decode()
    return topologies.get_topology_desc("gpu", "cuda", target_config=description, topology="1x1x1").devices[0]


def lower_training(backend: Backend, overrides: dict[str, Any], batch_tokens: int) -> jax.stages.Lowered:
    """Lowers one step of the real training loop."""
    config = load_config(overrides=overrides)
    architecture = architecture_for(config, config.data.vocab_size)
    step = Step.from_config(ModelLoss(architecture, backend.kernels, config.training.label_smoothing), config)
    executor = DataParallel(step, backend, accumulation=1)
    weights = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(architecture).items()}
    shape = Shape(round(batch_tokens / _ROW_WIDTH), _ROW_WIDTH, _ROW_WIDTH)
    inputs = StepInputs.create(0, 0, architecture.dropout_rates)
    return executor.lower(step.initial_state(executor.layout.stack(weights)), shape, inputs)


def lower_search(backend: Backend, noisy_channel: bool) -> jax.stages.Lowered:
    """Lowers a full batch of the default model's search."""
    architecture = architecture_for(load_config(), _DEFAULT["data.vocab_size"])
    weights = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(architecture).items()}
    network = Network.for_inference(weights, architecture, backend.kernels, jax.devices()[0])
    player = Player([network], np.zeros(2, np.int32))
    scorer: Any = Guarded(Direct([network]), np.bool_(False))
    if noisy_channel:
        scorer = NoisyChannel(Direct([network]), player, player, np.zeros(2, np.float32), np.float32(8), 10)
    inputs = [Ragged.from_lists([])] * (1 + noisy_channel)
    cost = _BEAM_SIZE * (CHANNEL_COST if noisy_channel else 1)
    job = Job(
        scorer, _BEAM_SIZE, np.ones(architecture.vocab_size, bool), inputs, np.zeros(0), np.zeros(0), cost
    )
    rows = job.count_rows(backend.policy, _SEARCH_WIDTH, 1000)
    function, arguments = define_search(job, rows, rows // backend.policy.refill_parts, _SEARCH_WIDTH)
    sharding = jax.NamedSharding(jax.sharding.Mesh(backend.devices, "data"), jax.P())
    return jax.jit(function, in_shardings=sharding, donate_argnums=0).lower(*arguments)


_PROGRAMS: dict[str, tuple[str, Callable[[Backend], jax.stages.Lowered]]] = {
    "default": ("Default model, Muon, 4,096 tokens", lambda backend: lower_training(backend, _DEFAULT, 4096)),
    "big": (
        "Transformer big, Adam, 16,384 tokens",
        lambda backend: lower_training(backend, BIG | {"optimizer.name": "adam"}, 16_384),
    ),
    "beam": ("Beam search, one step", lambda backend: lower_search(backend, False)),
    "channel": ("Noisy-channel search, one step", lambda backend: lower_search(backend, True)),
}


def main() -> None:
    """Prints a row for each card and program, as soon as it is compiled."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cards", nargs="+", choices=_CARDS, default=_CARDS)
    parser.add_argument("--only", nargs="+", choices=_PROGRAMS, default=_PROGRAMS)
    parser.add_argument("--dump", type=Path, metavar="DIRECTORY", help="for the optimised HLO")
    arguments = parser.parse_args()
    print(*header("Program", "Card", "Kernels", "GB moved", "Temporary GB", "Compile, CPU s"), sep="\n")
    for card in arguments.cards:
        backend = Backend.for_devices([get_compile_only_device(card)])
        for name in arguments.only:
            title, lower = _PROGRAMS[name]
            lowered = lower(backend)
            began = time.process_time()
            compiled = lowered.compile()
            seconds = time.process_time() - began
            text = compiled.as_text()
            if arguments.dump:
                (arguments.dump / f"{card}-{name}.hlo").write_text(text)
            counts = count_kernels(text, loop_only=name in ("beam", "channel"))
            temporary_bytes = compiled.memory_analysis().temp_size_in_bytes
            cells = f"{counts.kernels:,}", f"{counts.bytes_moved / 1e9:.2f}", f"{temporary_bytes / 1e9:.2f}"
            print(row(title, card, *cells, f"{seconds:.0f}"), flush=True)


if __name__ == "__main__":
    main()
