"""Error against steps under a tolerance, beside storage that is rounded afresh at each step."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import compressed_array as ca

from .arrays import jacobi
from .harness import Row, cube, race, tolerance_of

PLOT = Path(__file__).parents[1] / "docs" / "images" / "long-runs.png"
TOLERANCE = 1e-3
STEPS = 1500
JACOBI_STEPS = 1000
CORE = np.s_[1:-1, 1:-1]


def curvature(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[CORE]


def diffusion(u, before):
    u[CORE] += 0.1 * curvature(u)
    return u, before


def wave(u, before):
    before[CORE] = 2 * u[CORE] - before[CORE] + 0.2 * curvature(u)
    return before, u


def through(codec):
    return lambda x: np.array(ca.CompressedArray(x, codec=codec))


PEERS = {
    "ZFP": through(ca.ZFP(tolerance=TOLERANCE)),
    "SZ3": through(ca.SZ(tolerance=TOLERANCE)),
    "float16": lambda x: x.astype("f2").astype("f8"),
}


def errors(step, start, make, store=lambda u: u):
    """Return the largest error after each step, in tolerances, and the last field."""
    ours = make(start), make(start)
    exact, found = (np.array(ours[0]), np.array(ours[1])), []
    for _ in range(STEPS):
        u, before = step(*ours)
        ours, exact = (store(u), before), step(*exact)
        found.append(np.abs(np.array(ours[0]) - exact[0]).max() / TOLERANCE)
    return found, ours[0]


def error_rows():
    y, x = np.ogrid[-1:1:128j, -1:1:128j]
    start = np.exp(-12 * (y**2 + (x - 0.1) ** 2))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, step, limit in zip(figure.subplots(1, 2), (diffusion, wave), (2, 10), strict=True):
        ours, u = errors(step, start, lambda x: ca.CompressedArray(x, tolerance=TOLERANCE))
        peers = {name: errors(step, start, store, store)[0] for name, store in PEERS.items()}
        for name, found in {"compressed-array": ours, **peers}.items():
            axes.loglog(range(1, STEPS + 1), found, label=name)
        axes.set(title=step.__name__, xlabel="steps", ylabel="largest error, in tolerances")
        axes.grid(alpha=0.3)
        others = ", ".join(f"{name} {found[-1]:,.0f}" for name, found in peers.items())
        detail = f"ratio {u.compression_ratio:.1f}; {others}"
        name = f"{step.__name__}, error after {STEPS:,} steps"
        yield Row(name, ours[-1], "tolerances", at_most=limit, detail=detail)
    figure.axes[0].legend()
    figure.savefig(PLOT, dpi=110)


def jacobi_rows():
    x = np.array(cube()[:, :, :128])
    u, v = [ca.CompressedArray(x, tolerance=tolerance_of(x)) for _ in range(2)]
    for _ in range(JACOBI_STEPS):
        jacobi(u, v)
        u, v = v, u
    y = x.copy()
    times = race(ours=lambda: (jacobi(u, v), v.flush()), numpy=lambda: jacobi(x, y))
    name = f"7-point Jacobi sweep of 64 MiB, {JACOBI_STEPS:,} steps in"
    detail = f"{times['ours'] * 1e3:.0f} ms against {times['numpy'] * 1e3:.0f}"
    yield Row(name, times["numpy"] / times["ours"], "x NumPy", 2, threads=2, detail=detail)
    yield Row(f"{name}: size", v.compression_ratio, "x smaller", 5)


def run():
    yield from error_rows()
    with ca.options(threads=2):
        yield from jacobi_rows()
