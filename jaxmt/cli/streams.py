"""The check that `translate` and `score` make before they open their output."""

import argparse

from data_pipeline.outputs import check_output
from data_pipeline.urls import PathLike


def check_output_option(arguments: argparse.Namespace, *inputs: PathLike | None) -> None:
    """Refuses an `--output`, or a redirected standard output, that is one of `inputs` or of `--model`."""
    from jaxmt.backend import processes
    from jaxmt.bundle_format import list_bundle_paths

    if processes.is_primary_process():  # the others write nothing
        output = "/dev/stdout" if arguments.output in (None, "-") else arguments.output
        model_paths = [path for model in arguments.model for path in list_bundle_paths(model)]
        check_output(output, [*inputs, *model_paths])
