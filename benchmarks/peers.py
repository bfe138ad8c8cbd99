"""Everyday operations beside every peer, those where we are likely to lose included."""

import contextlib
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import compressed_array as ca

from .contenders import BLOSC2, LOSSLESS, NUMPY, QUANTIZE, contenders
from .harness import MIB, SCRATCH, Row, cube, race, release_heap, tolerance_of

PLOT = Path(__file__).parents[1] / "docs" / "images" / "scoreboard.png"
PLOTTED = ("sum", "std", "2 * a + a * a, stored", "read everything")
EXPRESSION = PLOTTED[2]


def operations(shape):
    """Return, by name, functions of a contender and its array."""
    generator = np.random.default_rng(0)
    points = [tuple(point) for point in generator.integers(0, shape, (100, 3)).tolist()]
    scattered = tuple(generator.integers(0, shape, (100_000, 3)).T)
    return {
        "sum": lambda peer, a: peer.reduce(a, "sum"),
        "std": lambda peer, a: peer.reduce(a, "std"),
        EXPRESSION: lambda peer, a: peer.evaluate(a),
        "read everything": lambda peer, a: peer.read(a, ...),
        "a plane across blocks": lambda peer, a: peer.read(peer.cold(a), (..., shape[2] // 3)),
        "100 random elements": lambda peer, a: peer.elements(peer.cold(a), points),
        "100,000 points by fancy indexing": lambda peer, a: peer.gather(peer.cold(a), scattered),
    }


def check(name, peer, result, expected, tolerance, largest):
    """Each result is within what the contender's own error allows."""
    error = tolerance if peer.lossy else 0
    allowed = {"sum": error * peer.size, EXPRESSION: error * (2 + 2 * largest) * 4}.get(name, error)
    actual = peer.read(result, ...) if name == EXPRESSION else result
    slack = 1e-5 * peer.size**0.5 * largest if name == "sum" else 1e-5 * largest
    assert np.abs(actual - np.asarray(expected)).max() <= allowed + slack, (name, peer.name)


def measure(x, peers, names):
    """Return seconds by operation and contender, and bytes by contender."""
    tolerance, largest = tolerance_of(x), float(np.abs(x).max())
    arrays = {peer.name: peer.store(x) for peer in peers}
    times = {}
    if "compress" in names:
        stores = {p.name: functools.partial(p.store, x) for p in peers}
        # Page faults outweigh any codec, and the heap's history would decide who pays them.
        prepare = release_heap if x.nbytes > MIB else lambda: None
        times["compress"] = race(3, prepare, **stores)
    for name, operation in operations(x.shape).items():
        if name not in names:
            continue
        calls = {p.name: functools.partial(operation, p, arrays[p.name]) for p in peers}
        expected, durations = calls[NUMPY](), []
        for peer in peers:
            start = time.perf_counter()
            result = calls[peer.name]()
            durations.append(time.perf_counter() - start)
            check(name, peer, result, expected, tolerance, largest)
        times[name] = race(4 if sum(durations) > 0.5 else 15, **calls)
    return times, {peer.name: peer.nbytes(arrays[peer.name]) for peer in peers}


def milliseconds(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def rows_of(label, times, sizes, threads):
    for name, seconds in times.items():
        listed = "; ".join(f"{peer} {milliseconds(t)}" for peer, t in seconds.items())
        ratio = seconds[NUMPY] / seconds[QUANTIZE]
        yield Row(f"{label}: {name}", ratio, "x NumPy", threads=threads, detail=f"ms: {listed}")
        ratio = seconds[BLOSC2] / seconds[LOSSLESS]
        yield Row(f"{label}: {name}, lossless", ratio, "x Blosc2", at_least=1, threads=threads)
    if threads == 2:
        listed = "; ".join(f"{peer} {sizes[NUMPY] / size:.3g}" for peer, size in sizes.items())
        yield Row(f"{label}: memory", sizes[NUMPY] / sizes[QUANTIZE], "x smaller", detail=listed)


def start_up_rows():
    # The warm-up compiles everyone's bytecode, which pip doesn't do for an editable install.
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(SCRATCH / "bytecode")}

    def launch(program):
        subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | cached)

    stencil = "ca.stencil(np.ones((32, 32, 32)), lambda u: (u[0, 0, 1] + u[0, 1, 0]) / 2, 1)"
    seconds = race(
        10,
        ours=lambda: launch("import compressed_array"),
        numpy=lambda: launch("import numpy"),
        blosc2=lambda: launch("import blosc2"),
        stencil=lambda: launch(f"import compressed_array as ca, numpy as np; {stencil}"),
    )
    listed = "; ".join(
        f"{name} {milliseconds(seconds[name])}" for name in ("ours", "numpy", "blosc2")
    )
    yield Row(
        "start-up: import",
        seconds["blosc2"] / seconds["ours"],
        "x Blosc2",
        1,
        detail=f"ms: {listed}",
    )
    yield Row("start-up: compiling the first stencil", seconds["stencil"] - seconds["ours"], "s")


def plot(times, sizes):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    for peer, size in sizes.items():
        speed = np.exp(np.mean([np.log(times[op][NUMPY] / times[op][peer]) for op in PLOTTED]))
        point, ours = (size / sizes[NUMPY], speed), peer in (QUANTIZE, LOSSLESS)
        axes.scatter(*point, s=70, color="#c2410c" if ours else "#475569", zorder=3)
        crowded = {LOSSLESS: ((-8, 4), "right"), BLOSC2: ((-8, -11), "right")}
        offset, side = crowded.get(peer, ((9, -3), "left"))
        axes.annotate(peer, point, offset, textcoords="offset points", ha=side)
    axes.set(xscale="log", yscale="log", xlim=(0.02, 2))
    axes.set_xlabel("memory, as a share of NumPy's (left is better)")
    axes.set_ylabel("speed, times NumPy's (higher is better)")
    axes.set_title(
        "Geometric mean of sum, std, an expression and a full read; two threads", size=10
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=110)


def run(side=256):
    x = np.array(cube()[:side, :side, :side])
    every = ("compress", *operations(x.shape))
    cases = [
        ("field", x, 2, every, True),
        ("field", x, 1, PLOTTED, False),
        ("float32", x.astype("f4"), 2, every[:5], False),
        ("noise", np.random.default_rng(0).standard_normal(x.shape), 2, every[:5], False),
        ("8 KiB", x[:10, :10, :10].copy(), 2, every[:5], False),
    ]
    for label, values, threads, names, all_peers in cases:
        with contextlib.ExitStack() as stack:
            stack.enter_context(ca.options(threads=threads))
            times, sizes = measure(values, contenders(values, threads, all_peers, stack), names)
        if all_peers:
            plot(times, sizes)
        yield from rows_of(label, times, sizes, threads)
    yield from start_up_rows()
