"""What each ingredient of the recipe adds, on valid. `docs/results.md` has the results.

    python -m benchmarks.ablations FOLDER en-mni

Each model trains on one core, as many at once as there are cores. Finished ones are kept under --workdir.
"""

import argparse
import os
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jaxmt
from benchmarks.bench import Corpus, jaxmt_command
from benchmarks.race import header, row
from data_pipeline.corpus import Direction, ParallelText
from jaxmt.backend import workers
from jaxmt.config import load_config
from jaxmt.evaluation.judge import Judge, Standing
from jaxmt.experiment.stages import key
from jaxmt.experiment.tune import Tuner

Settings = dict[str, Any]

_ONE_WAY = "one way"  # among settings: leave the reverse direction out
_BRIEF_VALIDATION = {"training.validations": 1, "training.valid_lines": 2}


class Study(NamedTuple):
    """Settings to start from, and changes to them that take about the same time to train.

    Attributes:
        title: Of its table.
        base: The settings.
        changes: By name. A list is of stages that each go on from the last.
        trained: How many of the two directions are trained.
        scored: How many of those are scored.
        tuned: Whether the length penalty is tuned for each model.
    """

    title: str
    base: Settings
    changes: dict[str, Settings | list[Settings]]
    trained: int = 1
    scored: int = 1
    tuned: bool = False


_SINUSOIDS, _MORE_PIECES = {"model.positions": "sinusoids"}, {"data.vocab_size": 8000}
_FEW_PASSES = {
    "data.keep_leaks": True,
    "model.encoder_layers": 2,
    "model.decoder_layers": 2,
    "model.width": 192,
    "model.ffn_width": 384,
    "model.dropout": 0.0,
    "budget.epochs": 4.5,
    "optimizer.learning_rate": 5e-3,
    "training.batch_tokens": 1024,
}
STUDIES = [
    Study(
        "Few passes",
        base=_FEW_PASSES,
        changes={
            "Sinusoidal positions": _SINUSOIDS,
            "Rotary positions": {},
            "Rotary, half the rate": {"optimizer.learning_rate": 2.5e-3},
            "Rotary, 8,000 pieces": _MORE_PIECES,
            "The same, twice the rate": _MORE_PIECES | {"optimizer.learning_rate": 1e-2},
            "Rotary, 16,000 pieces": {"data.vocab_size": 16_000, "budget.epochs": 4.0},
        },
    ),
    Study(
        "Few passes, both directions",
        trained=2,
        base=_FEW_PASSES | _MORE_PIECES,
        changes={
            "Both directions": {"budget.epochs": 2.25},
            "Both, then a quarter of the steps on one": [
                {"budget.epochs": 1.7},
                {_ONE_WAY: True, "budget.epochs": 1.1, "optimizer.learning_rate": 1.5e-3},
            ],
        },
    ),
    # A quarter of the corpus and of the model: as many passes as a long run makes, for a tenth of the work.
    Study(
        "Many passes",
        trained=2,
        scored=2,
        base={
            "data.mono_share": 0.75,
            "model.width": 128,
            "model.ffn_width": 512,
            "model.heads": 2,
            "budget.epochs": 28.0,
            "optimizer.learning_rate": 7e-3,
        },
        changes={"Dropout 0.1": {}, "Dropout 0.2": {"model.dropout": 0.2}},
    ),
    # The other three quarters are the monolingual text.
    Study(
        "Equal steps",
        trained=2,
        tuned=True,
        base={
            "data.mono_share": 0.75,
            "model.encoder_layers": 2,
            "model.decoder_layers": 2,
            "model.width": 128,
            "model.ffn_width": 384,
            "model.heads": 2,
            "model.dropout": 0.05,
            "budget.epochs": 0,
            "budget.steps": 4000,
            "optimizer.learning_rate": 1e-2,
            "training.batch_tokens": 1024,
        },
        changes={
            "Both directions, dropout 0.05": {},
            "One direction, dropout 0.1": {_ONE_WAY: True, "model.dropout": 0.1},
            "Both, then a quarter of the steps on one": [
                {"budget.steps": 3000},
                {_ONE_WAY: True, "budget.steps": 1000, "optimizer.learning_rate": 3e-3},
            ],
            "No dropout": {"model.dropout": 0.0},
            "A fifth of the steps on denoising": {"mixing.pretraining": 0.2},
            "Subword sampling 0.05": {"data.subword_sampling": 0.05},
            "No weight averaging": {"training.average_over": 0.0},
            "Adam, rate 0.003": {"optimizer.name": "adam", "optimizer.learning_rate": 3e-3},
        },
    ),
]


def _trained(corpus: Corpus, pairs: str, stages: Sequence[Settings], workdir: Path) -> Path:
    """The bundle of the last stage, which starts from that of the one before it."""
    *earlier, settings = stages
    folder = workdir / f"{corpus.direction}-{key([pairs, stages])}"
    if not (folder / "model").exists():
        start = {"init_from": _trained(corpus, pairs, earlier, workdir)} if earlier else {}
        given = {name: value for name, value in settings.items() if name != _ONE_WAY}
        pairs = str(corpus.direction) if _ONE_WAY in settings else pairs
        arguments = "train", "--data", corpus.folder, "--pairs", pairs, "--workdir", folder
        jaxmt_command(*arguments, overrides=given | start | _BRIEF_VALIDATION)
    return folder / "model"


def _standing(model: Path, text: ParallelText, tuned: bool) -> Standing:
    translator, settings = jaxmt.Translator.load(model), {"repair": False}
    if tuned:
        route = translator.bundle.routes[text.direction].with_settings("beam", repair=False)
        plain = jaxmt.Translator(translator.bundle.with_routes({text.direction: route}))
        settings |= Tuner(plain, text, load_config().tuning).rank_penalties()[0]["settings"]
    return Judge("chrF", text.targets)(translator.translate(text.sources, str(text.direction), **settings))


def _rows(study: Study, corpus: Corpus, workdir: Path) -> Iterator[str]:
    both = [corpus.direction, corpus.direction.reversed]
    pairs = ",".join(map(str, both[: study.trained]))

    def train(core: int, changes: Settings | list[Settings]) -> Path:
        os.sched_setaffinity(0, {core})  # of this thread, and so of its child
        stages = changes if isinstance(changes, list) else [changes]
        return _trained(corpus, pairs, [study.base | change for change in stages], workdir)

    models = workers.map_over_devices(sorted(os.sched_getaffinity(0)), train, study.changes.values())
    texts = [corpus._replace(direction=direction).split("valid") for direction in both[: study.scored]]
    yield from header(study.title, "chrF", "BLEU")
    for name, model in zip(study.changes, models, strict=True):
        standings = [_standing(model, text, study.tuned) for text in texts]
        score, bleu, _ = map(statistics.fmean, zip(*standings, strict=True))
        yield row(name, f"{score:.1f}", f"{bleu:.1f}")


def main() -> None:
    """Prints a table for each study."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pair", type=Direction.parse)
    parser.add_argument("--only", choices=[study.title for study in STUDIES])
    parser.add_argument("--workdir", type=Path, default="runs/ablations")
    arguments = parser.parse_args()
    for study in STUDIES:
        if arguments.only in (None, study.title):
            for line in _rows(study, Corpus(arguments.folder, arguments.pair), arguments.workdir):
                print(line, flush=True)


if __name__ == "__main__":
    main()
