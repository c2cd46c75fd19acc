"""Small charts, each as a data URL that a page can hold."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE = {
    "svg.fonttype": "none",  # the browser has fonts for scripts that matplotlib lacks
    "svg.hashsalt": "",
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_BINS = 40


@matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]
def histograms(title: str, unit: str, samples: Mapping[str, np.ndarray]) -> str:
    """The distribution of each sample, and its mean. The last bin also holds the rare values beyond it."""
    axes, samples = (
        _axes(title, unit, "share of lines"),
        {n: values for n, values in samples.items() if len(values)},
    )
    top = max((np.quantile(values, 0.995) for values in samples.values()), default=0) or 1
    whole = all(values.dtype.kind == "i" for values in samples.values())
    width = np.ceil(top / _BINS) if whole else top / _BINS
    edges = np.arange(0, top + 2 * width, width)
    for name, values in samples.items():
        counts, _ = np.histogram(np.minimum(values, top), edges)
        axes.stairs(counts / len(values), edges, label=f"{name} (mean {values.mean():.2f})")
    return _url(axes)


@matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]
def curves(title: str, unit: str, series: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    """Lines through points of (step, value)."""
    axes = _axes(title, "step", unit)
    for name, points in series.items():
        axes.plot(*zip(*points, strict=True), marker="." if len(points) < 30 else None, label=name)
    return _url(axes)


@matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]
def dots(title: str, unit: str, values: Mapping[str, float], reference: float) -> str:
    """A dot for each value, beside a line at the reference's."""
    axes = _axes(title, unit, "")
    axes.axvline(reference, color="grey", linestyle="--", label="reference")
    axes.plot(list(values.values()), list(values), "o")
    axes.invert_yaxis()
    axes.grid(axis="y", color="#eee")
    return _url(axes)


def _axes(title: str, x: str, y: str) -> Axes:
    return Figure(figsize=(4.8, 3), layout="constrained").add_subplot(title=title, xlabel=x, ylabel=y)


def _url(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[1]:
        axes.legend()
    svg = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
