"""A bundle for translating only, with a model card. `docs/bundle.md` gives the format."""

import dataclasses
import math
from pathlib import Path

import jax.numpy as jnp
import regex

from jaxmt.bundle import Bundle
from jaxmt.bundle_format import FORMAT
from jaxmt.evaluation.pages import write_page
from jaxmt.exporting.redaction import redact_bundle, warn_about_old_tokenizer

# Characters with an inline meaning in Markdown. An underscore inside a word has none.
_MARKDOWN_SYNTAX = regex.compile(r"[\\`*\[\]|~$]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])")


def write(bundle: Bundle, output_directory: Path, precision: str) -> None:
    """Writes the models that the routes use, redacted, with their matrices rounded to `precision`."""
    warn_about_old_tokenizer(bundle.vocabulary)
    bundle = redact_bundle(bundle.with_routes(bundle.routes) if bundle.routes else bundle)
    dtype = jnp.dtype(precision)
    models = {
        name: dataclasses.replace(
            model, weights={key: w.astype(dtype) if w.ndim > 1 else w for key, w in model.weights.items()}
        )
        for name, model in bundle.models.items()
    }
    dataclasses.replace(bundle, models=models).save(output_directory)
    sizes = {name: sum(math.prod(w.shape) for w in model.weights.values()) for name, model in models.items()}
    write_page(
        output_directory / "README.md",
        "card.md",
        bundle=bundle,
        sizes=sizes,
        precision=precision,
        format=FORMAT,
        escape_markdown=_escape_markdown,
    )


def _escape_markdown(value: object) -> str:
    """Returns `value` as one line of literal Markdown text. The template then escapes its HTML."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(value).split()))
