"""Options that several commands share, and what they open."""

import argparse
import contextlib
import dataclasses
import io
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

from data_pipeline.outputs import replacing
from jaxmt.decoding.settings import LENGTH_CONTROLS, SEARCHES, Settings

if TYPE_CHECKING:
    from jaxmt.translator import Translator

CORPUS_OPTIONS = {
    "data": "a directory of files such as train.LANG, a table, TMX, XLIFF, PO, a data.toml or tfds:NAME",
    "train": "a source that is all for training",
    "valid": "a source that is all for validation",
    "test": "a source that is all for testing",
    "dictionary": "a bilingual word list, for training only",
}


class _JoinWithCommas(argparse.Action):
    """Makes a repeated option equal to one comma-separated list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: Any = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, values if earlier is self.default else f"{earlier},{values}")


def add_encoding(parser: argparse.ArgumentParser, default: str | None = "utf-8") -> None:
    """Adds `--encoding`."""
    parser.add_argument(
        "--encoding",
        action=_JoinWithCommas,
        default=default,
        metavar="[FILE=]NAME",
        help="of all input or of one file (default: utf-8); repeatable; output is always UTF-8",
    )


def add_columns(parser: argparse.ArgumentParser) -> None:
    """Adds `--columns`."""
    parser.add_argument(
        "--columns",
        action=_JoinWithCommas,
        metavar="[FILE:]LANG=COLUMN,...",
        help="a table's columns by header, number or letter, if it does not name the languages; repeatable",
    )


def add_corpus(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Adds `--pairs`, and the options in `CORPUS_OPTIONS`."""
    for name, description in CORPUS_OPTIONS.items():
        parser.add_argument(f"--{name}", action="append", metavar="PATH", help=f"{description}; repeatable")
    parser.add_argument(
        "--pairs",
        action=_JoinWithCommas,
        required=required,
        help="directions, such as en-mni,mni-en; en:pt-BR for codes with a hyphen",
    )


def get_corpus_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the keyword arguments of a library call for the options of `add_corpus`."""
    return {name: getattr(arguments, name) for name in ("pairs", *CORPUS_OPTIONS)}


def add_mono(parser: argparse.ArgumentParser) -> None:
    """Adds `--mono`."""
    parser.add_argument("--mono", action="extend", nargs="+", metavar="LANG=FILE", help="monolingual text")


def add_config(parser: argparse.ArgumentParser) -> None:
    """Adds `--config` and `--encoding`, for `configured`."""
    parser.add_argument(
        "--config",
        default="default",
        metavar="NAME|FILE",
        help="change any setting as --config.model.dropout=0.3",
    )
    add_encoding(parser, default=None)
    add_columns(parser)


def configured(arguments: argparse.Namespace) -> dict[str, Any]:
    """The `config` and `overrides` arguments of a library call."""
    flags = {
        "data.encoding": "encoding",
        "data.columns": "columns",
        "precision": "precision",
        "device": "device",
    }
    given = {name: getattr(arguments, flag, None) for name, flag in flags.items()}
    changed = {name: value for name, value in given.items() if value not in (None, "auto")}
    return {"config": arguments.config, "overrides": arguments.overrides | changed}


def add_training(parser: argparse.ArgumentParser, scope: str) -> None:
    """Adds what `train` and `run` share, for `training`. Epochs and steps are a budget for `scope`."""
    add_corpus(parser)
    add_mono(parser)
    parser.add_argument("--workdir", required=True, metavar="DIR", help="for logs, checkpoints and DIR/model")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, metavar="N", help="wall-clock budget, summed over resumes")
    budget.add_argument("--epochs", type=float, metavar="N", help=f"passes over the data for {scope}")
    budget.add_argument("--steps", type=int, metavar="N", help=f"updates for {scope}")
    add_config(parser)
    add_device(parser)
    add_cluster(parser)


def training(arguments: argparse.Namespace, *more: str) -> dict[str, Any]:
    """The arguments of `train` or `run`."""
    names = ("mono", "workdir", "minutes", "epochs", "steps", "started", *more)
    return (
        {name: getattr(arguments, name) for name in names}
        | get_corpus_arguments(arguments)
        | configured(arguments)
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    """Adds `--device`. The launchers pass it to every command that uses a device."""
    parser.add_argument(
        "--device",
        default="auto",
        choices=["auto", "cpu", "gpu", "tpu", "simulated"],
        help="the command fails if there is no such device (default: auto)",
    )


def add_cluster(parser: argparse.ArgumentParser) -> None:
    """Adds the options that make the command one process of several."""
    add = parser.add_argument_group("cluster", "Run the same command in every process.").add_argument
    add("--cluster", metavar="auto|slurm|HOST:PORT", help="how to find the others; auto is for TPU pods")
    add("--processes", type=int, metavar="N", help="with HOST:PORT, the address of process 0")
    add("--process-id", type=int, metavar="I", help="with HOST:PORT, from 0")


def add_search(parser: argparse.ArgumentParser, length_controls: tuple[str, ...] = LENGTH_CONTROLS) -> None:
    """Adds the options that `search_settings` reads."""
    add = parser.add_argument_group("search", "Each defaults to the bundle's setting.").add_argument
    add("--search", choices=SEARCHES)
    add("--beam-size", type=int, metavar="K")
    add("--length-penalty", type=float, metavar="A", help="higher is longer")
    add("--length-control", choices=length_controls, help="where the target-length token comes from")
    add("--length-ratio", type=float, metavar="R", help="ask for R times the expected length")
    add("--lengths", type=int, metavar="N", help="find candidates at N lengths, a tenth apart")
    add("--samples", type=int, metavar="N", help="for mbr: random translations that join the beam's")
    add("--model-weight", type=float, metavar="W", help="for mbr: of the models' score, beside chrF")
    add("--channel-weight", type=float, metavar="W", help="for noisy-channel, rerank and mbr")
    add("--lm-weight", type=float, metavar="W", help="for noisy-channel, rerank and mbr")
    add("--k2", type=int, metavar="N", help="for noisy-channel: next tokens scored for each beam")
    add("--channel-margin", type=float, metavar="M", help="for noisy-channel: lower is faster; inf is exact")
    add("--temperature", type=float, metavar="T", help="for sample and mbr")
    add("--top-k", type=int, metavar="N", help="for those: draw from the N likeliest tokens; 0 is all")
    add("--seed", type=int, metavar="N", help="for those, and for sampled lengths")
    add("--no-repair", dest="repair", action="store_const", const=False, help="only flag suspect output")


def search_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for a `Translator`. Those that were not given are None."""
    return {field.name: getattr(arguments, field.name, None) for field in dataclasses.fields(Settings)}


def add_model(parser: argparse.ArgumentParser, pair: bool = True, ensemble: bool = False) -> None:
    """Adds the options that `load_translator` reads, and `--pair`."""
    parser.add_argument(
        "--model",
        required=True,
        action="append" if ensemble else "store",
        help="a bundle, such as WORKDIR/model" + "; repeat it for an ensemble" * ensemble,
    )
    if pair:
        parser.add_argument("--pair", help="the direction, such as en-mni, if the model has several")
    parser.add_argument("--precision", default="auto", choices=["auto", "float32", "bfloat16"])
    add_device(parser)


def load_translator(arguments: argparse.Namespace) -> "Translator":
    """Opens the bundle."""
    from jaxmt.translator import Translator

    return Translator.load(arguments.model, arguments.precision, arguments.device)


def add_output(parser: argparse.ArgumentParser) -> None:
    """Adds `--output`, for `open_output`."""
    parser.add_argument(
        "--output", metavar="FILE", help="written only once complete (default: standard output)"
    )


@contextlib.contextmanager
def open_output(path: str | None) -> Iterator[TextIO]:
    """Opens `--output`, or standard output as UTF-8 whatever the locale."""
    if path not in (None, "-"):
        with replacing(str(path)) as file:
            yield file
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    yield sys.stdout
    sys.stdout.flush()


@contextlib.contextmanager
def open_primary_output(path: str | None) -> Iterator[TextIO]:
    """Opens `--output` in the primary process. The others discard their output, and wait until it closes."""
    from jaxmt.backend import processes

    with open_output(path if processes.is_primary_process() else os.devnull) as output:
        yield output
    processes.wait_for_all_processes()
