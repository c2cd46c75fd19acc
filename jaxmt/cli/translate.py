"""Translate text, one line out for each line in."""

import argparse
import io
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any, cast

from data_pipeline.errors import UserError
from data_pipeline.lines import read_lines, stream_lines
from data_pipeline.normalize import normalize
from jaxmt.cli import options
from jaxmt.cli.streams import check_output_option
from jaxmt.translation import FlagReport, Translation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    options.add_model(parser, ensemble=True)
    parser.add_argument(
        "--input", metavar="FILE", help="text, plain or gzipped, or a table (default: standard input)"
    )
    options.add_output(parser)
    options.add_encoding(parser)
    options.add_columns(parser)
    parser.add_argument(
        "--style-from", metavar="FILE", help="text whose spelling, spacing and case to follow"
    )
    options.add_search(parser)
    options.add_cluster(parser)
    parser.add_argument("--ref", metavar="FILE", help="references, for --length-control actual")
    parser.add_argument("--n-best", type=int, default=1, metavar="N", help="above 1, this implies --jsonl")
    parser.add_argument(
        "--jsonl", action="store_true", help="write a JSON record a line, with scores and flags"
    )


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from jaxmt.backend import processes
    from jaxmt.console import console, say

    source = "/dev/stdin" if arguments.input in (None, "-") else arguments.input
    check_output_option(arguments, source, arguments.ref, arguments.style_from)
    settings = options.search_settings(arguments) | {"references": _references(arguments)}
    settings["style"] = read_lines(arguments.style_from, arguments.encoding) if arguments.style_from else None
    report, as_json = FlagReport(), arguments.jsonl or arguments.n_best > 1
    with options.open_primary_output(arguments.output) as output:
        translator = options.load_translator(arguments)
        translator.settings(arguments.pair, **options.search_settings(arguments))  # before waiting for input
        chunks = _chunks(arguments, translator.bundle.direction(arguments.pair).source)
        while (
            lines := processes.broadcast_object(
                next(chunks, None) if processes.is_primary_process() else None
            )
        ) is not None:
            with console.status(f"Translating lines {report.lines + 1:,} to {report.lines + len(lines):,}"):
                translations = translator.translate_detailed(lines, arguments.pair, **settings)
            report.add(translations)
            for line, translation in zip(lines, translations, strict=True):
                print(_record(line, translation) if as_json else translation.text, file=output)
            output.flush()
    for message in report.messages():
        say(message)


def _chunks(arguments: argparse.Namespace, language: str) -> Iterator[list[str]]:
    from data_pipeline.readers.monolingual import stream_text
    from jaxmt.console import say

    if arguments.input in (None, "-"):
        chunks = stream_lines(cast(io.BufferedIOBase, sys.stdin.buffer), "standard input", arguments.encoding)
    else:
        chunks = stream_text(arguments.input, language, arguments.encoding, arguments.columns or "", say)
    if arguments.ref is None:
        yield from chunks
    else:  # all at once, so that unequal counts are refused before any output
        yield list(itertools.chain.from_iterable(chunks))


def _references(arguments: argparse.Namespace) -> Sequence[str] | None:
    if (arguments.length_control == "actual") != (arguments.ref is not None):
        raise UserError(
            "--length-control actual needs references, given with --ref, and nothing else reads them."
        )
    return None if arguments.ref is None else read_lines(arguments.ref, arguments.encoding)


def _record(source: str, translation: Translation) -> str:
    record = {
        "source": normalize(source),
        "translation": translation.text,
        "flags": translation.flags,
        "candidates": [_known(candidate._asdict()) for candidate in translation.candidates],
        "control": translation.control,
    }
    return json.dumps(_known(record), ensure_ascii=False)


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
