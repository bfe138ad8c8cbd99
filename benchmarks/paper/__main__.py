"""Redraw figures 4 to 10 of Platt and Calhoun's paper, on one core as they did."""

import argparse
import io
import math
import time
from pathlib import Path

import numpy as np
import threadpoolctl
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from PIL import Image

import compressed_array as ca

from .experiments import SETTINGS, TILE, counts, dense_runtime, profile, runtime

COLOURS = {name: f"C{number}" for number, name in enumerate(SETTINGS)}
SIZES = (5, 10, 20, 50, 100, 200, 400, 1000)
LARGEST_ROWWISE = 100  # the paper's order is a Python loop over the result's elements
SCHEDULES = {"rowwise": "the paper's order", "tiled": "the tiled kernel"}
DOTS = {"marker": "o", "markersize": 3}
BASELINE = {"color": "black", "linestyle": ":"}


def panels(title, columns, rows=1):
    figure = Figure(figsize=(9.5, 3.8 if rows == 1 else 5.6), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()


def finish(axes, title, xlabel, ylabel, yscale="log"):
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, xscale="log", yscale=yscale)
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    axes.legend(fontsize=8)


def figure_4(sizes):
    figure, every = panels("Figure 4: memory held, n = 50", 3, 2)
    block_counts = (1, 2, 5, 10, 25, 50, 100, 250)
    for axes, (name, codec) in zip(every, SETTINGS.items(), strict=True):
        runs = [profile(50, codec, blocks=blocks) for blocks in block_counts]
        below = np.zeros(len(runs))
        for kind, alpha in ("compressed", 0.4), ("decoded", 1):
            for number, matrix in enumerate("ABC"):
                kib = np.array([getattr(run, f"{kind}_bytes")[number] for run in runs]) / 1024
                style = {"color": f"C{number}", "alpha": alpha, "label": f"{matrix} {kind}"}
                axes.bar(list(map(str, block_counts)), kib, bottom=below, **style)
                below += kib
        axes.axhline(3 * 50 * 50 * 8 / 1024, label="ndarrays", **BASELINE)
        axes.set_title(name)
        axes.tick_params(labelsize=8)
    figure.supxlabel("blocks in each matrix", size=10)
    figure.supylabel("KiB", size=10)
    figure.legend(*every[0].get_legend_handles_labels(), loc="outside right center", fontsize=8)
    return figure


def figure_5(sizes):
    figure, (runs, tiles, scale) = panels("Figure 5: in-line ratio, every byte counted", 3)
    block_counts, sides = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000), (100, 50, 25, 20, 10, 5, 4)
    orders = [n for n in (128, 256, 512, 1024, 2048, 4096) if n <= 5 * sizes[-1]] or [128]
    large = {n: [profile(n, c).inline_compression_ratio for c in SETTINGS.values()] for n in orders}
    for number, (name, codec) in enumerate(SETTINGS.items()):
        style = {"label": name, "color": COLOURS[name], **DOTS}
        ratios = [profile(100, codec, blocks=k).inline_compression_ratio for k in block_counts]
        runs.plot(block_counts, ratios, **style)
        ratios = [profile(100, codec, side=side).inline_compression_ratio for side in sides]
        tiles.plot([(100 // side) ** 2 for side in sides], ratios, **style)
        scale.plot(orders, [large[n][number] for n in orders], **style)
    for axes in runs, tiles, scale:
        axes.axhline(300, **BASELINE)
    runs.annotate("the paper's 300", (1, 330), size=8)
    finish(runs, "n = 100, 1-D blocks", "blocks in each matrix", "U / (C + DB)")
    finish(tiles, "n = 100, square tiles", "blocks in each matrix", "")
    finish(scale, f"tiles of {TILE} x {TILE}", "n", "")
    scale.set_xticks(orders, map(str, orders))
    runs.legend(fontsize=8, loc="center", bbox_to_anchor=(0.5, 0.62), ncols=2)
    for axes in tiles, scale:
        axes.get_legend().remove()
    return figure


def figure_6(sizes):
    figure, every = panels("Figure 6: full in-line compression, one block a matrix", 3)
    bounds = (1e-1, 1e-2, 1e-4, 1e-6, 1e-8)
    families = {
        "SZ-ABS by bound": {f"{bound:g}": ca.SZ(tolerance=bound) for bound in bounds},
        "Quantize by bound": {f"{bound:g}": ca.Quantize(tolerance=bound) for bound in bounds},
        "each setting": SETTINGS,
    }
    for axes, (title, codecs) in zip(every, families.items(), strict=True):
        for name, codec in codecs.items():
            ratios = [profile(n, codec, blocks=1).inline_compression_ratio for n in sizes]
            axes.plot(sizes, ratios, label=name, **DOTS)
        axes.axhline(1, **BASELINE)
        finish(axes, title, "n", "U / (C + DB)" if axes is every[0] else "", "linear")
    return figure


def figure_7(sizes):
    figure, every = panels("Figure 7: compressor calls, n = 50, with any codec", 2)
    block_counts = range(1, 13)
    for axes, (schedule, title) in zip(every, SCHEDULES.items(), strict=True):
        calls = [counts(50, schedule, blocks=blocks) for blocks in block_counts]
        series = {"C encodes": [call.encodes.c for call in calls]}
        for number, matrix in enumerate("ABC"):
            series[f"{matrix} decodes"] = [call.decodes[number] for call in calls]
        for number, (name, heights) in enumerate(series.items()):
            axes.bar(np.add(block_counts, 0.2 * number - 0.3), heights, 0.2, label=name)
        axes.set(title=title, xlabel="blocks in each matrix", xticks=block_counts, yscale="log")
    every[0].set(ylabel="calls", ylim=(0.6, None))
    every[1].legend(fontsize=8)
    return figure


def figure_8(sizes):
    figure, (axes,) = panels("Figure 8: decodes of B, n = 100, with any codec", 1)
    block_counts = (1, 2, 5, 10, 20, 50, 100, 200, 500)
    for schedule, title in SCHEDULES.items():
        for transposed in False, True:
            calls = [counts(100, schedule, blocks=k, transposed=transposed) for k in block_counts]
            axes.plot(
                block_counts,
                [call.decodes.b for call in calls],
                label=title + ", B transposed" * transposed,
                linestyle="--" if transposed else "-",
                **DOTS,
            )
    finish(axes, "", "blocks in each matrix", "decodes")
    return figure


def runtime_panels(title, sizes, lines):
    """Draw both schedules; `lines` maps a label to a setting and a block count."""
    figure, every = panels(title, 2)
    for axes, (schedule, name) in zip(every, SCHEDULES.items(), strict=True):
        reach = [n for n in sizes if schedule == "tiled" or n <= LARGEST_ROWWISE]
        for label, (setting, blocks) in lines.items():
            orders = [n for n in reach if n >= math.sqrt(2 * blocks)]
            seconds = [runtime(n, setting, schedule, blocks) for n in orders]
            axes.plot(orders, seconds, label=label, **DOTS)
        axes.plot(reach, [dense_runtime(n, schedule) for n in reach], label="ndarrays", **BASELINE)
        finish(axes, name, "n", "CPU seconds" if axes is every[0] else "")
    return figure


def figure_9(sizes):
    lines = {name: (name, 1) for name in SETTINGS}
    return runtime_panels("Figure 9: runtime, one block a matrix", sizes, lines)


def figure_10(sizes):
    lines = {
        f"{blocks} block" + "s" * (blocks > 1): ("SZ-ABS", blocks) for blocks in (1, 5, 25, 100)
    }
    return runtime_panels("Figure 10: runtime with SZ-ABS, by blocks in each matrix", sizes, lines)


FIGURES = dict(
    enumerate([figure_4, figure_5, figure_6, figure_7, figure_8, figure_9, figure_10], 4)
)


def save(figure, path):
    """Write a PNG with a palette, which is a third of the size."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=90)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument("--figures", nargs="+", type=int, choices=FIGURES, default=list(FIGURES))
    parser.add_argument("--largest", type=int, choices=SIZES[1:], default=SIZES[-1], help="n")
    parser.add_argument(
        "--output", type=Path, default=Path(__file__).parents[2] / "docs/reference/paper"
    )
    arguments = parser.parse_args(argv)
    arguments.output.mkdir(parents=True, exist_ok=True)
    sizes = [n for n in SIZES if n <= arguments.largest]
    with ca.options(threads=1), threadpoolctl.threadpool_limits(1):
        for number in arguments.figures:
            start, path = time.perf_counter(), arguments.output / f"figure-{number}.png"
            save(FIGURES[number](sizes), path)
            print(f"{path}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
