"""Refusing an output before any work: one that is an input, or that cannot be written."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from data_pipeline import urls
from data_pipeline.errors import UserError
from data_pipeline.outputs.failures import convert_write_errors
from data_pipeline.outputs.files import is_stream
from data_pipeline.urls import PathLike


def check_output(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Raises `UserError` if the file or URL `path` overlaps one of `inputs`, or cannot be written.

    Args:
        path: The output file.
        inputs: What the command reads. A directory stands for all paths below it. None is ignored.
    """
    check_overlap(path, inputs)
    if urls.is_url(path):
        urls.check_output(path)
        return
    with convert_write_errors(path):
        if is_stream(Path(path)):
            return
        if Path(path).is_dir():
            raise UserError(f"Cannot write {path}: it is a directory, not a file.")
        directory = Path(path).resolve().parent
        if not directory.is_dir():
            raise UserError(f"Cannot write {path}: the directory {directory} does not exist.")
        if not os.access(directory, os.W_OK):
            raise UserError(f"Cannot write {path}: the directory {directory} is read-only.")


def check_overlap(path: PathLike, inputs: Iterable[PathLike | None], option: str = "--output") -> None:
    """Raises `UserError` if the file or directory `path` is one of `inputs`, contains one or is inside one.

    Args:
        path: The output.
        inputs: What the command reads. None is ignored.
        option: The option that chose `path`, for the message.
    """
    for source in filter(None, inputs):
        if contains_path(path, source):
            raise UserError(
                f"Writing {path} would overwrite the input {source}, which was left alone. "
                f"Choose another {option}."
            )
        if contains_path(source, path):
            raise UserError(f"The output {path} is inside the input {source}. Choose another {option}.")


def contains_path(parent: PathLike, child: PathLike) -> bool:
    """Returns whether `child` is `parent` or below it, through any link and in any spelling.

    A terminal, a pipe or `/dev/null` stores nothing, so it contains nothing.
    """
    outer = urls.resolve_location(parent)
    inner = urls.resolve_location(child)
    if isinstance(outer, str) or isinstance(inner, str):
        return PurePosixPath(inner).is_relative_to(outer)
    try:
        status = outer.stat()
    except OSError:  # it does not exist yet, so only its name can be compared
        return inner.is_relative_to(outer) and not is_stream(Path(parent))
    return not is_stream(outer) and any(_is_same_file(path, status) for path in (inner, *inner.parents))


def _is_same_file(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), status)
    except OSError:
        return False
