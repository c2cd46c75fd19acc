"""Make synthetic pairs from monolingual text, for jaxmt train --synthetic. Run it again to resume it."""

import argparse

from jaxmt.cli import options
from jaxmt.decoding.settings import LENGTH_CONTROLS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    options.add_model(parser)
    parser.add_argument(
        "--input", required=True, metavar="FILE", help="text in the source language of --pair"
    )
    parser.add_argument("--output", required=True, metavar="DIR", help="for pairs of the opposite direction")
    options.add_config(parser)
    options.add_cluster(parser)
    options.add_search(parser, tuple(control for control in LENGTH_CONTROLS if control != "actual"))


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from jaxmt.experiment.backtranslate import backtranslate

    settings = options.configured(arguments) | options.search_settings(arguments)
    backtranslate(arguments.model, arguments.input, arguments.output, arguments.pair, **settings)
