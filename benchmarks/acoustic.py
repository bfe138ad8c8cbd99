"""A 3-D acoustic wave of eighth order, with a source, probes and a sponge: ours and Devito's.

`python -m benchmarks.acoustic --full` takes twice the steps, and the better of two runs in RAM.
"""

import contextlib
import functools
import itertools
import math
import os
import time

import numpy as np

import compressed_array as ca
from compressed_array.outofcore.sizes import format_size

from .harness import MIB, Row, print_rows, timed, with_growth
from .stencil import THREADS, against_hand_picked, hand_picked, on_flash, rates

WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
RADIUS, SPONGE = 4, 24


def wave(u, before, speed, down, across, along):
    laplacian = 3 * WEIGHTS[0] * u[0, 0, 0]
    for k in range(1, RADIUS + 1):
        ring = (u[-k, 0, 0] + u[k, 0, 0]) + (u[0, -k, 0] + u[0, k, 0]) + (u[0, 0, -k] + u[0, 0, k])
        laplacian = laplacian + WEIGHTS[k] * ring
    kept = down[0, 0, 0] * across[0, 0, 0] * along[0, 0, 0]
    now = u[0, 0, 0]
    return now + kept * (now - before[0, 0, 0]) + speed[0, 0, 0] * laplacian, now


class Shot:
    """A model, and a wave that already fills it: zeros would flatter every codec."""

    def __init__(self, shape, steps):
        self.shape, self.steps = shape, steps
        z, y, x = np.ogrid[tuple(slice(n) for n in shape)]
        layers = (z + 0.1 * x + 0.05 * y) // (shape[0] / 4)
        self.speed = (0.05 + 0.02 * layers).astype("f4")
        inward = [np.minimum(cells, cells.size - 1 - cells) for cells in (z, y, x)]
        self.sponges = [(1 - 0.1 * (1 - d / SPONGE).clip(0) ** 2).astype("f4") for d in inward]
        radius = np.sqrt(sum((c - c.size / 2).astype("f4") ** 2 for c in (z, y, x)))
        taper = [np.sin((d - RADIUS).clip(0, SPONGE) / SPONGE * np.pi / 2) for d in inward]
        self.start = np.cos(radius / 3) * 8 / (8 + radius)
        for profile in taper:
            self.start *= profile.astype("f4")
        self.source = [(SPONGE, shape[1] // 2, shape[2] // 2)]
        self.receivers = [(SPONGE, shape[1] // 2, x) for x in range(RADIUS, shape[2] - RADIUS)]
        self.pulse = np.sin(np.arange(steps) / 8).astype("f4") / 8

    def arguments(self, u, speed):
        return {
            "coefficients": [speed, *self.sponges],
            "sources": [(u, self.source, self.pulse)],
            "probes": [(u, self.receivers)],
        }

    def run(self, u, before, speed, **settings):
        return ca.stencil((u, before), wave, self.steps, **self.arguments(u, speed), **settings)


class Devito:
    """The same shot, with Devito's own Laplacian, two time levels, and profiles for the sponge."""

    def __init__(self, shot, threads):
        os.environ.update(DEVITO_LANGUAGE="openmp", DEVITO_LOGGING="ERROR")
        import devito

        self.shot, self.threads, self.blocks = shot, threads, {}
        inner = tuple(n - 2 * RADIUS for n in shot.shape)
        self.inside = (slice(RADIUS, -RADIUS),) * 3
        grid = devito.Grid(inner, extent=tuple(n - 1 for n in inner), dtype=np.float32)
        self.u = u = devito.TimeFunction(
            name="u", grid=grid, space_order=2 * RADIUS, time_order=2, save=devito.Buffer(2)
        )
        speed, kept = devito.Function(name="speed", grid=grid, space_order=0), 1
        speed.data[:] = shot.speed[self.inside]
        for axis, values in zip(grid.dimensions, shot.sponges, strict=True):
            line = values.ravel()[RADIUS:-RADIUS]
            profile = devito.Function(
                name=f"sponge_{axis.name}", grid=grid, dimensions=(axis,), shape=line.shape
            )
            profile.data[:], kept = line, kept * profile

        def sparse(name, points):
            where = np.subtract(points, RADIUS)
            return devito.SparseTimeFunction(
                name=name, grid=grid, npoint=len(points), nt=shot.steps, coordinates=where
            )

        source, self.traces = sparse("source", shot.source), sparse("traces", shot.receivers)
        source.data[:, 0] = shot.pulse
        step = [
            devito.Eq(u.forward, u + kept * (u - u.backward) + speed * u.laplace),
            source.inject(u.forward, source),
            self.traces.interpolate(u.forward),
        ]
        self.operator = devito.Operator(
            step, subs=grid.spacing_map, opt=("advanced", {"openmp": True})
        )

    def reset(self):
        self.u.data[:] = self.shot.start[self.inside]

    def run(self, steps=None):
        last = (steps or self.shot.steps) - 1
        self.operator.apply(time_m=0, time_M=last, nthreads=self.threads, **self.blocks)
        return self.traces.data

    def choose_blocks(self, clock):
        """Try blocks of many shapes, and keep the fastest."""
        names = [p.name for p in self.operator.parameters if p.name.endswith("blk0_size")]
        self.reset()
        self.run(1)
        seconds = {}
        for sides in itertools.product((8, 32, 128), (4, 8, 16, 32)):
            self.blocks = dict(zip(names, sides, strict=True))
            seconds[sides] = timed(lambda: self.run(3), clock)
        self.blocks = dict(zip(names, min(seconds, key=seconds.get), strict=True))


def against_devito(full, clock):
    shot = Shot((512,) * 3, 96 if full else 48)
    devito, tolerance = Devito(shot, THREADS), 1e-3 * float(np.ptp(shot.start))
    devito.choose_blocks(clock)
    # A long run compiles once more, which Devito has done by now too.
    warming = Shot((64, *shot.shape[1:]), 40)
    warming.run(warming.start, warming.start.copy(), warming.speed)
    dense_bytes, lossy = 3 * shot.start.nbytes, ca.Quantize(tolerance=tolerance)
    inputs = [(shot.start, lossy), (shot.start, lossy), (shot.speed, ca.Lossless())]

    def advance(place):
        """Return the seconds, the traces and the peak memory of one shot, its arrays included."""
        with contextlib.ExitStack() as files:
            held, memory = 0, dense_bytes // 8
            if place == "as ndarrays":
                arrays, held, memory = [x.copy() for x, _ in inputs], dense_bytes, None
            elif place == "Quantize in RAM":
                arrays = [ca.CompressedArray(x, codec=codec) for x, codec in inputs]
                held = sum(array.compressed_nbytes for array in arrays)
                # A pass holds the fields twice, and that comes out of the same eighth.
                memory = max(memory - 2 * held, memory // 4)
            else:
                arrays = [files.enter_context(on_flash(x, codec=codec)) for x, codec in inputs]
            job = functools.partial(shot.run, *arrays, memory=memory)
            run, seconds, growth = with_growth(job, clock)
            return seconds, run.traces[0], held + growth

    targets = {"as ndarrays": 1.2, "Quantize in RAM": 1, "Quantize on flash": 1}
    peer, runs = math.inf, {place: [] for place in targets}
    for places in [targets] + full * [["as ndarrays"]]:
        devito.reset()
        peer = min(peer, timed(devito.run, clock))
        for place in places:
            runs[place].append(advance(place))
    for place, target in targets.items():
        ours, traces, peak = min(runs[place], key=lambda run: run[0])
        error = np.abs(traces - devito.traces.data).max() / tolerance
        assert error < (0.01 if place == "as ndarrays" else 25)
        name = f"acoustic wave, 3 arrays of {format_size(shot.start.nbytes)}, {place}"
        detail = (
            f"{rates(shot.start.size * shot.steps, ours, peer)}; {peak / MIB:.0f} MiB in all, "
            f"1/{dense_bytes / peak:.1f} of the arrays; traces within {error:.1f} tolerances"
        )
        yield Row(name, peer / ours, "x Devito in RAM", target, None, THREADS, detail)


def tuning(full, clock):
    shot = Shot((384 if full else 96, 256, 384), 32)
    u, before = shot.start.copy(), shot.start.copy()
    tuned = ca.tune_stencil((u, before), shot.steps, rule=wave, **shot.arguments(u, shot.speed))

    def shoot(plan):
        shot.run(u, before, shot.speed, plan=plan)

    name = f"acoustic wave, 3 arrays of {format_size(u.nbytes)}"
    yield against_hand_picked(name, tuned, hand_picked(tuned, u.shape), shoot, clock)


PARTS = {part.__name__: part for part in (against_devito, tuning)}


def run(parts=PARTS, full=False, clock=time.perf_counter):
    small = Shot((64,) * 3, 1)
    small.run(small.start, small.start.copy(), small.speed)  # compile
    with ca.options(threads=THREADS):
        for name in parts:
            yield from PARTS[name](full, clock)


if __name__ == "__main__":
    print_rows(run, PARTS, __doc__)
