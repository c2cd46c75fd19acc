"""How soon jaxmt reaches the validation chrF that fairseq has after twenty minutes.

Each is timed as a whole command, and then translates valid by beam search. fairseq's run is kept, and reused.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxmt
from benchmarks.bench import Bench, jaxmt_command
from benchmarks.race import header, row, timed
from benchmarks.training import architecture
from jaxmt.evaluation.metrics import chrf
from jaxmt.storage import write_json

_MINUTES, _TRIAL_MINUTES = 20, 0.5
_OUR_MINUTES = (2.5, 3, 3.5, 4, 5, 7)
_PENALTIES = (1.5, 2.0)
_RATES = (1e-3, 2e-3, 4e-3)
_SPEED_STEPS = 120
# In so few passes a network smaller than the default learns more, and dropout only slows it.
_FAIRSEQ_NETWORK = {
    "model.encoder_layers": 2,
    "model.decoder_layers": 2,
    "model.width": 192,
    "model.ffn_width": 768,
    "model.dropout": 0.0,
}
# What `jaxmt run` would choose for so short a time, but with the same pieces as fairseq.
_OURS = _FAIRSEQ_NETWORK | {
    "model.ffn_width": 384,
    "optimizer.learning_rate": 6.8e-3,
    "training.batch_tokens": 1024,
    "training.validations": 1,
    "training.valid_lines": 1,
    "data.keep_leaks": True,
}


def _fairseq_train(bench: Bench, rate: float, steps: int, folder: Path) -> list[dict[str, Any]]:
    """Adam, with a rate that falls linearly to zero as ours does."""
    return bench.fairseq.train(
        bench.fairseq_data,
        architecture(bench, _FAIRSEQ_NETWORK),
        folder,
        f"--lr={rate} --lr-scheduler=polynomial_decay --warmup-updates={steps // 12} --weight-decay=0.1 "
        f"--total-num-update={steps} --max-update={steps} --max-tokens=1024 --no-epoch-checkpoints "
        f"--log-interval={min(steps // 2, 100)}",
    )


def _fairseq_result(bench: Bench) -> dict[str, float]:
    """Finds the best rate in short trials, and trains with it for as many steps as should fit."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        steps_a_minute = 60 * float(
            _fairseq_train(bench, _RATES[0], _SPEED_STEPS, folder / "speed")[-1]["ups"]
        )

        def loss(rate: float) -> tuple[float, str]:
            records = _fairseq_train(bench, rate, int(_TRIAL_MINUTES * steps_a_minute), folder / str(rate))
            return float(records[-1]["loss"]), "bits, on text not seen before"

        rate = min(_RATES, key=lambda rate: timed(f"fairseq at {rate}", lambda: loss(rate))[0])
    began, folder = time.perf_counter(), bench.folder / "fairseq-trained"
    epochs = _fairseq_train(bench, rate, int(_MINUTES * steps_a_minute), folder)[-1]["epoch"]
    seconds, valid = time.perf_counter() - began, bench.corpus.split("valid")
    found = [
        bench.fairseq.generate_command(bench.fairseq_data, folder / "checkpoint_last.pt", 32, 2, penalty)
        for penalty in _PENALTIES
    ]
    score = max(chrf(bench.as_text(outputs), valid.targets) for outputs in found)
    return {"rate": rate, "epochs": epochs, "seconds": seconds, "chrF": score}


def _our_result(bench: Bench, minutes: float) -> dict[str, float]:
    corpus, valid = bench.corpus, bench.corpus.split("valid")
    with tempfile.TemporaryDirectory() as workdir:
        seconds = jaxmt_command(
            *("train", "--data", corpus.folder, "--pairs", corpus.direction),
            *("--workdir", workdir, "--minutes", minutes),
            overrides=_OURS,
        )
        translator = jaxmt.Translator.load(Path(workdir) / "model")
        found = [
            translator.translate(valid.sources, length_penalty=penalty, repair=False)
            for penalty in _PENALTIES
        ]
    return {"seconds": seconds, "chrF": max(chrf(outputs, valid.targets) for outputs in found)}


def fairseq_result(bench: Bench) -> dict[str, float]:
    """What fairseq reaches."""
    if not (path := bench.folder / "fairseq-trained.json").exists():
        write_json(path, _fairseq_result(bench))
    return json.loads(path.read_bytes())


def run(bench: Bench) -> Iterator[str]:
    """Gives jaxmt longer and longer, until it has fairseq's score."""
    theirs = fairseq_result(bench)
    yield from header("Time to quality", "Seconds", "Valid chrF", "Sooner")
    name = f"fairseq, rate {theirs['rate']}, {theirs['epochs']:.1f} epochs"
    yield row(name, f"{theirs['seconds']:,.0f}", f"{theirs['chrF']:.2f}", "")
    for minutes in _OUR_MINUTES:
        ours = _our_result(bench, minutes)
        reached = ours["chrF"] >= theirs["chrF"]
        lead = f"{theirs['seconds'] / ours['seconds']:.1f}×" * reached
        yield row(f"jaxmt, --minutes {minutes}", f"{ours['seconds']:,.0f}", f"{ours['chrF']:.2f}", lead)
        if reached:
            return
