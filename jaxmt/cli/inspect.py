"""Describe a corpus, and find its leaks, duplicates, copies, wrong scripts and shifted rows."""

import argparse
import json
import unicodedata
from typing import Any

from jaxmt.cli import options

_PRINTED_EXAMPLE_COUNT = 2
_PRINTED_LENGTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    options.add_corpus(parser, required=True)
    parser.add_argument("--output", default="jaxmt-inspect.html", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="write all figures as JSON, not a summary")
    options.add_mono(parser)
    options.add_encoding(parser)
    options.add_columns(parser)


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from jaxmt.console import say
    from jaxmt.evaluation.inspection import inspect

    figures = inspect(
        **options.get_corpus_arguments(arguments),
        output=arguments.output,
        mono=arguments.mono,
        columns=arguments.columns,
        encoding=arguments.encoding,
    )
    summary = [
        f"{pair} {name}: {split['pairs']:,} pairs, {split['duplicates']:,} of them duplicates; "
        + "; ".join(f"{side['words']:,} {code} words" for code, side in split["languages"].items())
        for pair, found in figures.items()
        for name, split in found["splits"].items()
    ]
    for finding in (finding for found in figures.values() for finding in found["findings"]):
        summary.append(finding["message"])
        summary += map(_format_example, finding["examples"][:_PRINTED_EXAMPLE_COUNT])
    with options.open_output(None) as output:
        print(json.dumps(figures, ensure_ascii=False) if arguments.json else "\n".join(summary), file=output)
    say(f"The page is {arguments.output}.")


def _format_example(example: dict[str, Any]) -> str:
    """Control characters are shown as escapes, so that they are visible and do not reach the terminal."""
    sides = "  |  ".join(text[:_PRINTED_LENGTH] for text in example["text"].values())
    escaped = "".join(
        f"<U+{ord(c):04X}>" if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in sides
    )
    return f"    {example['line']}: {escaped}"
