"""A bundle in forms for deployment."""

import functools
from collections.abc import Callable
from pathlib import Path

from data_pipeline import outputs, urls
from data_pipeline.errors import UserError
from data_pipeline.lines import PathLike
from jaxmt import remote
from jaxmt.bundle import Bundle
from jaxmt.bundle_format import lock_bundle
from jaxmt.console import say
from jaxmt.exporting import orbax

FORMATS = ("orbax", "ctranslate2")


def export(
    model: PathLike, output: PathLike, format: str, pair: str | None = None, precision: str = "float32"
) -> PathLike:
    """Writes a new directory, whole or not at all, and returns its path.

    Args:
        model: The bundle.
        output: A directory outside `model` that is empty or does not exist.
        format: `orbax` for a bundle with a model card, or `ctranslate2` for one direct model.
        pair: The direction to keep; for CTranslate2, one of those of the model to export.
        precision: Of the matrices, in an Orbax export: `float32` or `bfloat16`.
    """
    if format not in FORMATS:
        raise UserError(f"format={format} must be one of {', '.join(FORMATS)}.")
    if precision != "float32" and (precision, format) != ("bfloat16", "orbax"):
        raise UserError(f"precision={precision} must be float32, or bfloat16 with the format orbax.")
    outputs.check_overlap(output, [model])
    with lock_bundle(output), remote.mirror_directory(output) as directory:
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise UserError(
                f"{output} is not an empty directory, and was left alone. Choose another --output."
            )
        bundle = Bundle.load(model)
        write = _as_orbax(bundle, pair, precision) if format == "orbax" else _as_ctranslate2(bundle, pair)
        outputs.replace_directory(directory, write)
    return output if urls.is_url(output) else Path(output)


def _as_orbax(bundle: Bundle, pair: str | None, precision: str) -> Callable[[Path], None]:
    kept = bundle.with_route(bundle.direction(pair)) if pair else bundle
    return functools.partial(orbax.write, kept, precision=precision)


def _as_ctranslate2(bundle: Bundle, pair: str | None) -> Callable[[Path], None]:
    try:
        from jaxmt.exporting.ctranslate2 import write
    except ModuleNotFoundError as error:
        raise UserError(f"This format needs the {error.name} package: pip install {error.name}") from None
    directs = {route.roles["direct"] for route in bundle.routes.values()}
    name = (
        directs.pop()
        if len(directs) == 1 and not pair
        else bundle.routes[bundle.direction(pair)].roles["direct"]
    )
    if any(route.partners for route in bundle.routes.values() if route.roles["direct"] == name):
        say("Only the first model of the ensemble is exported.")
    return functools.partial(write, bundle, name)
