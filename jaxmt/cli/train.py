"""Train one model. Run the same command again to resume it."""

import argparse

from jaxmt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    options.add_training(parser, "the model")
    parser.add_argument("--role", choices=["translation", "lm", "length"], help="default: translation")
    parser.add_argument("--extend", metavar="MODEL", help="use this bundle's vocabulary, and keep its models")
    parser.add_argument("--init-from", metavar="MODEL", help="fine-tune a model of this bundle")
    parser.add_argument("--synthetic", action="append", metavar="DIR", help="what jaxmt backtranslate wrote")


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from jaxmt.experiment.train import train

    train(**options.training(arguments, "role", "extend", "init_from", "synthetic"))
