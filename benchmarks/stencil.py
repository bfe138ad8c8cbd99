"""Stencils: Blk-Tune against its poster, and the kernel against Devito, in RAM and out of it."""

import dataclasses
import math
import os
import statistics
import time

import numpy as np
from compressed_array.outofcore.paper_preset import paper_cost
from compressed_array.outofcore.sizes import format_size

import compressed_array as ca
from compressed_array.core.stencil_tuning import make_problem

from .harness import MIB, SCRATCH, Mirrored, Row, cube, field, race, tolerance_of

GIB, THREADS = 2**30, 2
CENTRE, NEIGHBOUR = 0.4, 0.1
_DISTANCE = np.abs(np.indices((3, 3, 3)) - 1).sum(axis=0)
WEIGHTS = np.select([_DISTANCE == 0, _DISTANCE == 1], [CENTRE, NEIGHBOUR])
# nz, steps, DRAM in GiB, cores; the poster's (bz, by, bt) and iz; the default's target
TABLE_1 = [
    (2048, 500, 128, 20, (2048, 1025, 500), 160, 1.2),
    (2048, 500, 64, 16, (1280, 1025, 500), 128, 1.2),
    (2048, 500, 32, 8, (1152, 513, 250), 64, 1.2),
    (4096, 1000, 128, 20, (2240, 1025, 500), 160, 2),
    (4096, 1000, 64, 16, (1536, 683, 334), 128, 2),
    (4096, 1000, 32, 8, (832, 513, 250), 64, 2),
]


def table_1():
    equal, against_poster, slowest = 0, [], 0
    for nz, steps, dram, cores, chosen, iz, target in TABLE_1:
        shape, server = (nz, 2048, 2048), ca.Hardware(cores=cores, memory=dram * GIB, l2="256KiB")
        posters, _ = paper_cost(make_problem(shape, steps, "f8", 1, "fixed", server), *chosen)
        paper = ca.tune_stencil(shape, steps, hardware=server, preset="paper")
        equal += paper.inner_shape == (iz, 1, 2048)
        against_poster.append(paper.io_bytes / posters)
        start = time.perf_counter()
        plan = ca.tune_stencil(shape, steps, hardware=server)
        slowest = max(slowest, time.perf_counter() - start)
        yield Row(
            f"Table I, nz = {nz}, {dram} GiB: default plan",
            posters / plan.io_bytes,
            "x less traffic",
            at_least=target,
            detail=f"{plan.io_bytes / GIB:.0f} GiB, poster {posters / GIB:.0f}, "
            f"paper preset {paper.io_bytes / GIB:.0f} (all modelled)",
        )
    yield Row("Table I, slowest planning", slowest, "s", at_most=1)
    yield Row("Table I, paper preset: inner blocks equal", equal, "rows", at_least=6)
    yield Row("Table I, paper preset: worst traffic", max(against_poster), "x poster", at_most=1)


class Devito:
    """The same update, with OpenMP and the block sizes that Devito's autotuner picks."""

    def __init__(self, values):
        os.environ.update(DEVITO_LANGUAGE="openmp", DEVITO_LOGGING="ERROR")
        import devito

        grid = devito.Grid(shape=values.shape, dtype=np.float64)
        self.u = u = devito.TimeFunction(name="u", grid=grid, space_order=1)
        around = sum(
            u.subs(axis, axis + k * axis.spacing) for axis in grid.dimensions for k in (-1, 1)
        )
        update = devito.Eq(u.forward, CENTRE * u + NEIGHBOUR * around, subdomain=grid.interior)
        self.operator = devito.Operator(update, opt=("advanced", {"openmp": True}))
        u.data[:] = values
        tuned = self.operator.arguments(time_M=100, nthreads=THREADS, autotune="aggressive")
        self.blocks = {name: size for name, size in tuned.items() if name.endswith("blk0_size")}
        u.data[:] = values

    def advance(self, steps):
        """Take an even number of steps, so that the result is in the first buffer."""
        self.operator.apply(time_M=steps - 1, nthreads=THREADS, **self.blocks)
        return self.u.data[0]


def hand_picked(tuned, shape):
    """Return 20 plans, of the kinds that a person would try."""
    _, ny, nx = shape
    choices = [("wavefront", (z, ny, nx), t, (8, 8, nx)) for z in (4, 16, 64) for t in (16, 64)]
    choices += [
        ("wavefront", (32, ny, nx), 64, inner)
        for inner in [
            (4, 4, nx),
            (4, 16, nx),
            (16, 4, nx),
            (16, 16, nx),
            (32, 32, nx),
            (16, 16, 64),
        ]
    ]
    choices += [("skewed", (z, y, nx), 32, (8, 8, nx)) for z in (16, 64) for y in (64, 128)]
    choices += [("overlapped", (z, ny, nx), t, (8, 8, nx)) for z, t in [(64, 8), (128, 16)]]
    choices += [("overlapped", shape, t, (8, 8, nx)) for t in (16, 64)]
    names = ("algorithm", "block_shape", "time_block", "inner_shape")
    return [dataclasses.replace(tuned, **dict(zip(names, c, strict=True))) for c in choices]


def against_hand_picked(u, steps):
    tuned = ca.tune_stencil(u.shape, steps)

    def runner(plan):
        return lambda: ca.stencil(u, WEIGHTS, steps, plan=plan)

    # The fastest of 20 single runs is partly luck, so the leaders race again.
    plans = sorted(hand_picked(tuned, u.shape), key=lambda plan: runner(plan)().seconds)
    seconds = race(3, tuned=runner(tuned), first=runner(plans[0]), second=runner(plans[1]))
    ours, best = seconds.pop("tuned"), min(seconds.values())
    detail = f"{ours:.2f} s against {best:.2f} s"
    name = "tuned plan against 20 hand-picked"
    return Row(
        name, ours / best, "x the fastest's time", at_most=1.1, threads=THREADS, detail=detail
    )


def out_of_core(u, steps, memory, tolerance=0):
    """Return the rate and a description of one run, having checked a corner of its result."""
    kept = 8
    corner = tuple(slice(0, min(steps + kept + 1, n)) for n in u.shape)
    wanted = ca.stencil(np.array(u[corner]), WEIGHTS, steps).result[:kept, :kept, :kept]
    run = ca.stencil(u, WEIGHTS, steps, memory=memory)
    passes = math.ceil(steps / run.plan.time_block)
    assert np.abs(np.asarray(u[:kept, :kept, :kept]) - wanted).max() <= passes * tolerance
    rate = u.size * steps / run.seconds
    moved = format_size(run.bytes_read + run.bytes_written)
    return rate, f"{rate / 1e9:.2f} G updates/s, {passes} passes, {moved} moved"


def run(shrink=1):
    """Yield the rows; `shrink` divides the fields' first axes."""
    yield from table_1()
    with ca.options(threads=THREADS):
        u, steps = field((512 // shrink, 512, 256)), 64
        devito = Devito(u)
        np.testing.assert_allclose(ca.stencil(u, WEIGHTS, 4).result, devito.advance(4), atol=1e-12)
        seconds = race(
            3, ours=lambda: ca.stencil(u, WEIGHTS, steps), peer=lambda: devito.advance(steps)
        )
        ours, peer = (u.size * steps / seconds[name] for name in ("ours", "peer"))
        detail = f"{ours / 1e9:.2f} against {peer / 1e9:.2f} G updates/s"
        name = f"7 points on an ndarray, {format_size(u.nbytes)}"
        yield Row(name, ours / peer, "x Devito", at_least=1.5, threads=THREADS, detail=detail)
        devito = None
        yield against_hand_picked(u, steps)

        def in_ram_rate():
            return u.size * steps / ca.stencil(u, WEIGHTS, steps).seconds

        values, memory = Mirrored((2048 // shrink, 512, 512)), 256 * MIB
        blocks = ca.tune_stencil(values.shape, 100, memory=memory).storage_block_shape
        path, rates = SCRATCH / "stencil.ca", [ours, in_ram_rate()]
        try:
            with ca.MappedFlashArray.from_array(
                path, values, overwrite=True, block_shape=blocks
            ) as f:
                results = {"on flash, Raw": out_of_core(f, 100, memory)}
        finally:
            path.unlink(missing_ok=True)
        tolerance = tolerance_of(cube())
        a = ca.CompressedArray(values, tolerance=tolerance, block_shape=blocks)
        results["CompressedArray, Quantize"] = out_of_core(a, 100, memory, tolerance)
        in_ram = statistics.median([*rates, in_ram_rate()])
    size = f"{format_size(a.nbytes)} in {format_size(memory)}"
    for name, (rate, detail) in results.items():
        yield Row(f"{name}, {size}", rate / in_ram, "x in RAM", 0.9, threads=THREADS, detail=detail)
    on_flash = results["on flash, Raw"][0]
    yield Row(f"on flash, Raw, {size}", on_flash / peer, "x Devito in RAM", 1, threads=THREADS)
