"""Give the log-probability of each line: given its source, or by a language model."""

import argparse
import json

from data_pipeline.lines import read_aligned, read_lines
from jaxmt.cli import options
from jaxmt.cli.streams import check_output_option
from jaxmt.translation import perplexity


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    options.add_model(parser, ensemble=True)
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("--source", "--input", metavar="FILE")
    given.add_argument("--language", metavar="LANG", help="use the language model, with no source")
    parser.add_argument("--target", "--ref", "--hyp", required=True, metavar="FILE")
    options.add_output(parser)
    options.add_encoding(parser)
    options.add_cluster(parser)
    parser.add_argument(
        "--jsonl", action="store_true", help="write a JSON record a line, with the length too"
    )


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from jaxmt.console import say

    check_output_option(arguments, arguments.source, arguments.target)
    with options.open_primary_output(arguments.output) as output:
        if arguments.language:
            lines = read_lines(arguments.target, arguments.encoding)
            scores = options.load_translator(arguments).score_text(lines, arguments.language)
        else:
            sides = read_aligned(arguments.source, arguments.target, arguments.encoding)
            scores = options.load_translator(arguments).score(*sides, arguments.pair)
        for score in scores:
            print(json.dumps(score._asdict()) if arguments.jsonl else f"{score.log_prob:.4f}", file=output)
    if scores:
        say(f"Perplexity: {perplexity(scores):.2f} a piece.")
