"""Machine translation for small corpora.

`run` makes a whole system and `train` one model; `Translator` runs either, and `evaluate` scores its output.
Each is imported on first use, so that work which needs no model never loads JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from data_pipeline.errors import UserError
from jaxmt.backend import sources as _sources  # noqa: F401  It records the files' versions as it is imported.

if TYPE_CHECKING:
    from jaxmt import cluster
    from jaxmt.evaluation.evaluate import compute_metrics, evaluate
    from jaxmt.evaluation.inspection import inspect
    from jaxmt.experiment.backtranslate import backtranslate
    from jaxmt.experiment.run import run
    from jaxmt.experiment.train import train
    from jaxmt.experiment.tune import tune
    from jaxmt.exporting import export
    from jaxmt.translator import Translator

__all__ = [
    "Translator",
    "UserError",
    "backtranslate",
    "cluster",
    "compute_metrics",
    "evaluate",
    "export",
    "inspect",
    "run",
    "train",
    "tune",
]

_HOMES = {
    "Translator": "translator",
    "compute_metrics": "evaluation.evaluate",
    "evaluate": "evaluation.evaluate",
    "export": "exporting",
    "inspect": "evaluation.inspection",
    **{name: f"experiment.{name}" for name in ("backtranslate", "run", "train", "tune")},
}


def __getattr__(name: str) -> Any:
    if name == "cluster":
        return importlib.import_module("jaxmt.cluster")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxmt' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxmt.{_HOMES[name]}"), name)
