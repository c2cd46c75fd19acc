"""The page that `jaxmt run` leaves: what `results.json` holds, as tables and plots."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from data_pipeline.lines import PathLike
from jaxmt.evaluation import plots
from jaxmt.evaluation.judge import CLEAR_LOSS
from jaxmt.evaluation.metrics import METRICS, SIGNIFICANT
from jaxmt.evaluation.pages import write_page


def write_report(
    path: PathLike, results: dict[str, Any], ratios: Mapping[str, Mapping[str, np.ndarray]]
) -> None:
    """Writes the page. `ratios` has the corpus's length ratios, by direction and split."""
    systems = [
        system for direction in results["directions"].values() for system in direction["systems"].items()
    ]
    write_page(
        path,
        "report.html",
        results=results,
        metrics=METRICS,
        columns={name: system["verdict"] == "oracle" for name, system in systems},
        significant=SIGNIFICANT,
        describe_validation_lines=_describe_validation_lines,
        clear_loss=CLEAR_LOSS,
        curves=dict(_curves(results["models"])),
        lengths=dict(_lengths(results["directions"], ratios)),
    )


def _describe_validation_lines(model: dict[str, Any]) -> str:
    if "valid_lines" not in model:  # release 0.1.0 did not record them
        return "valid lines (count not recorded)"
    return f"{model['valid_lines']:,} of {model['valid_total_lines']:,} valid lines"


def _curves(models: dict[str, Any]) -> Iterator[tuple[str, str]]:
    losses = {name: [(r["step"], r["loss"]) for r in model["train"]] for name, model in models.items()}
    translating = {
        name: points for name, points in losses.items() if models[name]["role"] == "translation" and points
    }
    yield "Training loss", plots.curves("Training loss", "cross-entropy", translating)
    for name, model in models.items():
        if not model["valid"]:  # its log was deleted
            continue
        figures = [figure for figure in model["valid"][0] if figure not in ("kind", "step", "score")]
        series = {
            figure: [(record["step"], record[figure]) for record in model["valid"]] for figure in figures
        }
        yield name, plots.curves(name, f"on {_describe_validation_lines(model)}", series)


def _lengths(
    directions: dict[str, Any], ratios: Mapping[str, Mapping[str, np.ndarray]]
) -> Iterator[tuple[str, str]]:
    for pair, direction in directions.items():
        title = f"{pair}: length ratios of the corpus"
        unit = "target {0} / source {0}".format(direction["length_unit"])
        field = "mean_ratio" if direction["length_unit"] == "words" else "mean_character_ratio"
        yield title, plots.histograms(title, unit, ratios[pair])
        title = f"{pair}: mean ratio on {direction['lines']:,} {direction['split']} lines"
        means = {
            name + " (oracle)" * (s["verdict"] == "oracle"): s[field]
            for name, s in direction["systems"].items()
        }
        yield title, plots.dots(title, unit, means, direction[field])
