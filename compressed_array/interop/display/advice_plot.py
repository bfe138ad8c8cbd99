"""The advisor's plots."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._extras import require


def plot_advice(points: Sequence[tuple[str, float, float]], title: str, ax: Any) -> Any:
    """Draw (codec, seconds an access, ratio) points, best first, each marked with its rank."""
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    for name in sorted({codec for codec, _, _ in points}):
        own = [(seconds * 1e3, ratio) for codec, seconds, ratio in points if codec == name]
        ax.scatter(*zip(*own, strict=True), label=name)
    for rank, (_, seconds, ratio) in enumerate(points):
        label, weight = (str(rank), "normal") if rank else ("0 (best)", "bold")
        place = (seconds * 1e3, ratio)
        ax.annotate(label, place, (4, 4), textcoords="offset points", size=8, weight=weight)
    ax.set(xscale="log", yscale="log", xlabel="ms an access", ylabel="in-line ratio")
    ticker = require("matplotlib.ticker", "plot")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())
    ax.set_title(title, size=10, wrap=True)
    ax.margins(0.1)
    ax.legend()
    return ax


def plot_tolerances(
    points: Sequence[tuple[float, float]],
    marks: Mapping[str, float | None],
    bound: str,
    title: str,
    ax: Any,
) -> Any:
    """Draw (tolerance, ratio) points, the recommended first, and a line at each named mark."""
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    if lossy := sorted(point for point in points if point[0]):
        ax.plot(*zip(*lossy, strict=True), "o-", label="Quantize")
        ax.set_xscale("log")
    exact = "exact" if points[0][0] else "exact (recommended)"
    ax.axhline(dict(points)[0], color="gray", label=exact)
    if points[0][0]:
        ax.plot(*points[0], "*", markersize=16, label=f"recommended: {points[0][0]:g}")
    for (name, place), style in zip(marks.items(), ("--", ":"), strict=True):
        if place:
            ax.axvline(place, color="black", linestyle=style, label=f"{name}: {place:.2g}")
    ax.set(xlabel=bound, ylabel="compression ratio", ylim=(0, None))
    ax.set_title(title, size=10, wrap=True)
    ax.legend()
    return ax
