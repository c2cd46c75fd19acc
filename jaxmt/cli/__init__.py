"""The `jaxmt` command. Each subcommand imports what it needs when it runs, so `--help` is instant."""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Sequence

from data_pipeline.errors import UserError
from jaxmt.backend.allocator import tune_allocator
from jaxmt.cli import (
    backtranslate,
    evaluate,
    export,
    flag_checks,
    inspect,
    run,
    score,
    train,
    translate,
    tune,
)

COMMANDS = (run, train, translate, score, evaluate, tune, backtranslate, inspect, export)
_OVERRIDE = "--config."


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status: 2 for a user's mistake, 1 if the machine failed."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else list(argv))
    status = _run(arguments)
    if status and arguments.joined_cluster and not arguments.stopped_together:
        sys.stderr.flush()
        os._exit(status)  # an orderly exit would wait for the other processes, which wait for this one
    return status


def _run(arguments: argparse.Namespace) -> int:
    try:
        flag_checks.reject_unused_flags(arguments)
        # Before any library starts a thread. A command without --device works on the CPU.
        tune_allocator(arguments.overrides.get("device", getattr(arguments, "device", "cpu")))
        _join_any_cluster(arguments)
        arguments.run(arguments)
        sys.stdout.flush()  # here, where a failure is reported
    except BrokenPipeError:  # as in `jaxmt translate | head`
        _flush_or_discard_stdout()
        return 141
    except (UserError, OSError) as error:
        print(f"jaxmt: error: {error}", file=sys.stderr)
        _flush_or_discard_stdout()
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        arguments.stopped_together = hasattr(stop, "signal_number")
        return 128 + getattr(stop, "signal_number", 2)
    except Exception:
        if not arguments.joined_cluster:
            raise
        traceback.print_exc()
        print(
            "jaxmt: error: if another process was lost, run the same command again to resume.",
            file=sys.stderr,
        )
        return 1
    return 0


def _flush_or_discard_stdout() -> None:
    """Keeps Python from reporting a closed pipe or a full disk a second time, when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _join_any_cluster(arguments: argparse.Namespace) -> None:
    if getattr(arguments, "cluster", None):
        from jaxmt import cluster
        from jaxmt.backend import processes

        try:
            cluster.join(arguments.cluster, arguments.processes, arguments.process_id)
        finally:
            arguments.joined_cluster = cluster.is_joined()
        if not processes.is_primary_process():  # the primary process writes the results
            arguments.json = False
    elif (
        getattr(arguments, "processes", None) is not None
        or getattr(arguments, "process_id", None) is not None
    ):
        raise UserError("--processes and --process-id need --cluster HOST:PORT.")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parses a command line. It exits with status 2 if that is invalid."""
    parser = argparse.ArgumentParser(prog="jaxmt", description="Machine translation for small corpora.")
    parser.set_defaults(started=time.monotonic(), joined_cluster=False, stopped_together=False)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=module.run)
        flag_checks.reject_repeated_flags(command)
        module.add_arguments(command)
        if command.get_default("config"):
            # Any dotted name is accepted here. The config knows which exist, and suggests the nearest.
            for flag in {word.partition("=")[0] for word in argv if word.startswith(_OVERRIDE)}:
                command.add_argument(flag, dest=flag, nargs="?", const="True", help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    given = vars(arguments).items()
    arguments.overrides = {
        name.removeprefix(_OVERRIDE): value for name, value in given if name.startswith(_OVERRIDE)
    }
    return arguments
