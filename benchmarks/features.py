"""Every other feature, through Python and the command line, at a usual size and at ten times that.

Python is timed in this process, with its imports done. Each figure is one run.
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jaxmt
from benchmarks.bench import Bench, jaxmt_command
from benchmarks.race import figure, header, row
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from data_pipeline.tokenizer import Tokenizer
from jaxmt.bundle import Bundle
from jaxmt.training.checkpoints import Checkpoints
from jaxmt.training.progress import Progress

_TUNING_LINES, _MONOLINGUAL_LINES = 50, 500
_BRIEF = {"training.validations": 1}


class _Feature(NamedTuple):
    name: str
    python: Callable[[], Any]
    command: Sequence[object] = ()


def _lines(lines: Sequence[str], count: int) -> list[str]:
    """As many as asked for. Repeats are rotated by some words, so that no cache or set can merge them."""
    words = [(lines[i % len(lines)].split(), i // len(lines)) for i in range(count)]
    return [" ".join([*line[turn:], *line[:turn]]) for line, turn in words]


def _features(bench: Bench, scale: int, folder: Path) -> Iterator[_Feature]:
    """Writes inputs to `folder`. Outputs go to `folder / "out"`, which is removed before each run."""
    direction, out, model = bench.corpus.direction, folder / "out", folder / "model"
    shutil.copytree(bench.all_roles, model)  # which tuning changes
    train, valid, pair = bench.corpus.split("train"), bench.corpus.split("valid"), str(direction)
    for split, text, count in ("train", train, len(train) * scale), ("valid", valid, _TUNING_LINES * scale):
        for language, lines in text.sides():
            write_lines(folder / f"{split}.{language}", _lines(lines, count))
    source, target, other, mono = (folder / name for name in ("source", "target", "other", "mono"))
    for path, lines in (source, valid.sources), (target, valid.targets), (other, train.targets):
        write_lines(path, _lines(lines, len(valid) * scale))
    write_lines(mono, _lines(train.sources, _MONOLINGUAL_LINES * scale))

    corpus, text = ("--data", folder, "--pairs", pair), [read_lines(folder / f"train.{c}") for c in direction]
    yield _Feature(f"Vocabulary, {len(train):,} pairs", lambda: Tokenizer.train([*text[0], *text[1]], 4000))
    yield _Feature(
        "`inspect`", lambda: jaxmt.inspect(folder, pair, out), ["inspect", *corpus, "--output", out]
    )
    for role in "translation", "lm", "length":
        overrides = _BRIEF | ({"training.valid_lines": 10} if role == "translation" else {})
        yield _Feature(
            f"`train --role {role} --steps 10`, from files to bundle",
            lambda role=role, overrides=overrides: jaxmt.train(
                folder, pair, workdir=out, role=role, steps=10, overrides=overrides
            ),
            ["train", *corpus, "--workdir", out, "--role", role, "--steps", 10]
            + [f"--config.{name}={value}" for name, value in overrides.items()],
        )
    weights = Bundle.load(model).model(direction).weights
    weights = {f"{copy}.{name}": array for copy in range(4 * scale) for name, array in weights.items()}
    yield _Feature("A checkpoint of the default model", lambda: Checkpoints(out).save(weights, Progress()))
    yield _Feature(
        f"`evaluate`, {len(valid):,} lines, all metrics",
        lambda: jaxmt.evaluate(target, other),
        ["evaluate", "--ref", target, "--hyp", other],
    )
    yield _Feature(
        f"`score`, {len(valid):,} pairs",
        lambda: jaxmt.Translator.load(model).score(read_lines(source), read_lines(target), pair),
        ["score", "--model", model, "--pair", pair, "--input", source, "--target", target],
    )
    yield _Feature(
        f"`backtranslate`, {_MONOLINGUAL_LINES} lines",
        lambda: jaxmt.backtranslate(model, mono, out, pair),
        ["backtranslate", "--model", model, "--pair", pair, "--input", mono, "--output", out],
    )
    yield _Feature(
        f"`tune --search rerank`, {_TUNING_LINES} lines",
        lambda: jaxmt.tune(model, folder, pair, searches=["rerank"]),
        ["tune", "--model", model, *corpus, "--search", "rerank"],
    )


def _seconds(work: Callable[[], Any], output: Path) -> str:
    shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
    began = time.perf_counter()
    work()
    return figure(time.perf_counter() - began)


def run(bench: Bench) -> Iterator[str]:
    """Seconds for each. The command goes first, and so does any compiling."""
    yield from header("Seconds", "Command", "Python", "Command, 10×", "Python, 10×")
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
        folders = Path(usual), Path(large)
        for sizes in zip(_features(bench, 1, folders[0]), _features(bench, 10, folders[1]), strict=True):
            cells = []
            for (_, python, command), folder in zip(sizes, folders, strict=True):
                by_command = command and _seconds(lambda c=command: jaxmt_command(*c), folder / "out")
                cells += [by_command or "", _seconds(python, folder / "out")]
            yield row(sizes[0].name, *cells)
