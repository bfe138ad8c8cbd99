"""The README's picture: each large program's speed against its peak memory."""

import operator

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from .report import comparisons, share

STYLES = {"large, lossless": ("o", "#2563eb"), "large, with a tolerance": ("D", "#ea580c")}


def draw(results, path):
    figure = Figure((8, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log")
    everything = []
    for kind, (marker, colour) in STYLES.items():
        found = comparisons(results, kind)
        everything += found
        points = [share(each) for each in found], [each.speed for each in found]
        label = kind.removeprefix("large, ")
        axes.scatter(
            *points, 28, colour, marker=marker, alpha=0.8, linewidths=0, label=label, zorder=3
        )
    axes.scatter(1, 1, 130, "black", marker="*", label="NumPy", zorder=4)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.axvline(1, color="black", linewidth=0.6)
    keys = (share, operator.attrgetter("speed")) if everything else ()
    corners = [pick(everything, key=key) for pick in (min, max) for key in keys]
    for each in {id(each): each for each in corners}.values():
        place = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
        axes.annotate(each.name, (share(each), each.speed), **place, size=8, color="#334155")
    axes.margins(0.1)
    axes.set_xlabel("peak memory, as a share of NumPy's (left is better)")
    axes.set_ylabel("speed, times NumPy's (higher is better)")
    axes.set_title("Each point is a whole NumPy program on 256 MiB or more", size=11)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
