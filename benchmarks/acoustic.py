"""A 3-D acoustic wave of eighth order, with a source, probes and a sponge: ours and Devito's."""

import itertools
import os

import numpy as np

import compressed_array as ca

from .harness import timed

WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
RADIUS, SPONGE = 4, 24


def wave(u, before, speed, down, across, along):
    laplacian = 3 * WEIGHTS[0] * u[0, 0, 0]
    for k in range(1, RADIUS + 1):
        ring = (u[-k, 0, 0] + u[k, 0, 0]) + (u[0, -k, 0] + u[0, k, 0]) + (u[0, 0, -k] + u[0, 0, k])
        laplacian = laplacian + WEIGHTS[k] * ring
    kept = down[0, 0, 0] * across[0, 0, 0] * along[0, 0, 0]
    return u[0, 0, 0] + kept * (u[0, 0, 0] - before[0, 0, 0]) + speed[0, 0, 0] * laplacian, u[
        0, 0, 0
    ]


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
            seconds[sides] = min(timed(lambda: self.run(4), clock) for _ in range(2))
        self.blocks = dict(zip(names, min(seconds, key=seconds.get), strict=True))
