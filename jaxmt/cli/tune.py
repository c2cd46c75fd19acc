"""Choose the length penalty and each search's weights on valid, and store them in the bundle."""

import argparse
import json

from jaxmt.cli import options
from jaxmt.decoding.settings import TUNABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    options.add_model(parser, pair=False)
    options.add_corpus(parser)
    parser.add_argument("--pair", dest="pairs", help=argparse.SUPPRESS)
    parser.add_argument(
        "--search",
        action="append",
        choices=TUNABLE,
        help="may be repeated (default: all that the bundle has the models for)",
    )
    parser.add_argument("--grid", choices=["joint", "paper"], help="default: joint")
    parser.add_argument("--json", action="store_true", help="write the winners as JSON")
    options.add_config(parser)
    options.add_cluster(parser)


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from jaxmt.experiment.tune import tune

    configured = options.configured(arguments)
    configured["overrides"] |= {"tuning.grid": arguments.grid} if arguments.grid else {}
    winners = tune(
        arguments.model, **options.get_corpus_arguments(arguments), searches=arguments.search, **configured
    )
    if arguments.json:
        print(json.dumps(winners, indent=2))
