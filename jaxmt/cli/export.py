"""Write a system for deployment."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    parser.add_argument("--model", required=True, help="a bundle, such as WORKDIR/model")
    parser.add_argument("--format", required=True, choices=["orbax", "ctranslate2"])
    parser.add_argument("--output", required=True, metavar="DIR", help="a new or empty directory")
    parser.add_argument("--pair", help="export only what this direction needs")
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"], help="for orbax")


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from jaxmt.console import say
    from jaxmt.exporting import export

    export(arguments.model, arguments.output, arguments.format, arguments.pair, arguments.precision)
    say(f"Wrote {arguments.output}.")
