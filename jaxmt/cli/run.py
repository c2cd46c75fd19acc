"""Make the best system that the data and the time allow, with a report. Run it again to resume it."""

import argparse

from jaxmt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    options.add_training(parser, "each model")


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from jaxmt.experiment.run import run

    run(**options.training(arguments))
