"""The advisor's plot."""

from collections.abc import Sequence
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
