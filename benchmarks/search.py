"""Warm beam search beside CTranslate2, which gets the default model's own weights by `jaxmt export`.

CTranslate2 is timed from pieces to pieces, and jaxmt from text to text.
"""

import functools
import json
import os
import subprocess
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jaxmt
from benchmarks.bench import Bench, Corpus
from benchmarks.fairseq_bridge import ALLOCATOR
from benchmarks.race import SPEED, Contender, compare, fastest
from jaxmt.backend.devices import count_cpu_cores
from jaxmt.evaluation.metrics import chrf

_SINGLE_LINES = 50
_LATENCY = "Milliseconds"

# Seconds, tokens, and the output.
Timed = tuple[float, int, list[str]]


class _Race:
    """The model and the lines that both toolkits get."""

    def __init__(self, python: Path, model: Path, corpus: Corpus, folder: Path) -> None:
        self.python, self.corpus, self.valid = python, corpus, corpus.split("valid")
        self.exported = jaxmt.export(model, folder, "ctranslate2")
        self.translators = {p: jaxmt.Translator.load(model, p) for p in ("auto", "float32")}
        self.vocabulary = self.translators["auto"].bundle.vocabulary
        self.form = json.loads((self.exported / "directions.json").read_bytes())[str(corpus.direction)]

    def ours(self, precision: str, calls: list[list[str]], beam_size: int = 5) -> Timed:
        translate, began = self.translators[precision].translate_detailed, time.perf_counter()
        found = [
            one for call in calls for one in translate(call, search="beam", beam_size=beam_size, repair=False)
        ]
        return (
            time.perf_counter() - began,
            sum(t.candidates[0].length for t in found),
            [t.text for t in found],
        )

    def theirs(
        self, kind: str, workers: int, batch: int, calls: list[list[str]], beam_size: int = 5
    ) -> Timed:
        pieces, (source, target) = self.vocabulary.tokenizer.pieces, self.corpus.direction
        encoded = [self.vocabulary.encode_sources(call, source).to_lists() for call in calls]
        job: dict[str, Any] = {
            "translator": {
                "model_path": str(self.exported),
                "compute_type": kind,
                "inter_threads": workers,
                "intra_threads": count_cpu_cores() // workers,
            },
            "search": {"beam_size": beam_size, "length_penalty": self.form["length_penalty"]},
            "batch_size": batch,
            "ratio": self.form["ratio"],
            "calls": [[self.form["tags"] + [pieces[i] for i in ids] for ids in call] for call in encoded],
        }
        command = [self.python, Path(__file__).with_name("ctranslate2_peer.py")]
        printed = subprocess.check_output(
            command, input=json.dumps(job), text=True, env=os.environ | ALLOCATOR
        )
        result, ids = json.loads(printed), {piece: i for i, piece in enumerate(pieces)}
        style, decode = self.vocabulary.languages[target].style, self.vocabulary.tokenizer.decode
        outputs = [style.apply(decode([ids[piece] for piece in best])) for best in result["best"]]
        return result["seconds"], sum(len(best) + 1 for best in result["best"]), outputs

    def agreement(self) -> str:
        """How far the export's greedy output on test is ours."""
        calls = [list(self.corpus.split("test").sources)]
        ours, theirs = (
            self.ours("float32", calls, 1)[2],
            self.theirs("float32", count_cpu_cores(), 64, calls, 1)[2],
        )
        return (
            f"Greedy float32 output agrees on {sum(map(str.__eq__, ours, theirs))} of {len(ours)} test lines."
        )

    def table(self, title: str, unit: str, layouts: list[tuple[int, int]], rounds: int) -> Iterator[str]:
        """Races all lines in one call for speed, or some in a call each for latency."""
        text = self.valid if unit == SPEED else self.valid.spread(_SINGLE_LINES)
        calls = [list(text.sources)] if unit == SPEED else [[line] for line in text.sources]

        def measure(toolkit: Callable[..., Timed], *settings: Any) -> tuple[float, str]:
            seconds, tokens, outputs = toolkit(*settings, calls)
            value = tokens / seconds if unit == SPEED else 1000 * seconds / len(text)
            return value, f"chrF {chrf(outputs, text.targets):.2f}"

        contenders: dict[str, Contender] = {}
        for kind in "float32", "int8":
            names = {f"CTranslate2 {kind}, workers: {w}, batches of {b}": (w, b) for w, b in layouts}
            contenders |= fastest(
                {n: functools.partial(measure, self.theirs, kind, *names[n]) for n in names}, unit
            )
        self.ours("auto", calls)  # compiles
        yield from compare(title, contenders | {"jaxmt": lambda: measure(self.ours, "auto")}, rounds, unit)


def run(bench: Bench) -> Iterator[str]:
    """Short sentences, then long ones."""
    python, cores = bench.folder / "peers/ctranslate2/bin/python", count_cpu_cores()
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "ctranslate2"], check=True)
    for name, corpus, epochs in ("short", bench.short, 3), ("long", bench.long, 2):
        with tempfile.TemporaryDirectory() as folder:
            race = _Race(python, bench.model(name, corpus, epochs, {}), corpus, Path(folder))
            layouts = [(cores, 16), (cores, 32), (cores, 64), (cores, 128)]
            yield from race.table(f"Beam 5, {name} sentences", SPEED, layouts, bench.rounds)
            yield from race.table(f"One {name} sentence", _LATENCY, [(1, 1), (cores, 1)], bench.rounds)
            yield from ("", race.agreement())
