"""Stencils: Blk-Tune against its poster, and the kernel against Devito, in RAM and out of it."""

import dataclasses
import functools
import math
import os
import time
import zlib

import numpy as np

import compressed_array as ca
from compressed_array.functions.stencil.tuning import make_problem
from compressed_array.outofcore.sizes import format_size
from compressed_array.outofcore.tune.paper_preset import paper_cost

from .harness import MIB, SCRATCH, Row, cube, field, race, tolerance_of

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

    def advance(self, steps, threads=THREADS):
        """Take an even number of steps, so that the result is in the first buffer."""
        self.operator.apply(time_M=steps - 1, nthreads=threads, **self.blocks)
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


def against_devito(u, steps):
    """Yield the rows, and return our rate and Devito's on two threads."""
    devito = Devito(u)
    np.testing.assert_allclose(ca.stencil(u, WEIGHTS, 4).result, devito.advance(4), atol=1e-12)
    for threads, repeats, target in [(1, 1, None), (THREADS, 3, 1.5)]:
        with ca.options(threads=threads):
            seconds = race(
                repeats,
                ours=lambda: ca.stencil(u, WEIGHTS, steps),
                peer=functools.partial(devito.advance, steps, threads),
            )
        ours, peer = (u.size * steps / seconds[name] for name in ("ours", "peer"))
        detail = f"{ours / 1e9:.2f} against {peer / 1e9:.2f} G updates/s"
        name = f"7 points on an ndarray, {format_size(u.nbytes)}"
        yield Row(name, ours / peer, "x Devito", target, threads=threads, detail=detail)
    return ours, peer


def digests(u):
    return [zlib.crc32(np.asarray(u[z : z + 8])) for z in range(0, len(u), 8)]


def out_of_core(values, steps, memory, small_rate, peer_rate):
    """Advance the same field in RAM and in `memory`; the larger in-RAM rate is the yardstick."""
    blocks = ca.tune_stencil(values.shape, steps, memory=memory).storage_block_shape
    path, tolerance = SCRATCH / "stencil.ca", tolerance_of(cube())
    size = f"{format_size(values.nbytes)} in {format_size(memory)}"
    updates, runs = values.size * steps, {}
    lossy = ca.CompressedArray(values, tolerance=tolerance, block_shape=blocks)
    try:
        with ca.MappedFlashArray.from_array(path, values, overwrite=True, block_shape=blocks) as f:
            runs["on flash, Raw"] = ca.stencil(f, WEIGHTS, steps, memory=memory)
            from_flash, start = digests(f), time.process_time()
            moving = ca.stencil(f, np.ones((1, 1, 1)), 1, memory=memory).seconds
            busy = time.process_time() - start
    finally:
        path.unlink(missing_ok=True)
    lossless = ca.CompressedArray(values, block_shape=blocks)
    in_ram = ca.stencil(values, WEIGHTS, steps).seconds
    runs["CompressedArray, Quantize"] = run = ca.stencil(lossy, WEIGHTS, steps, memory=memory)
    roundings = 1 + math.ceil(steps / run.plan.time_block)
    assert np.abs(np.asarray(lossy[::97]) - values[::97]).max() <= roundings * tolerance
    assert from_flash == digests(values)
    values = None  # a pass holds the lossless field twice
    runs["CompressedArray, Lossless"] = ca.stencil(lossless, WEIGHTS, steps, memory=memory)
    assert from_flash == digests(lossless)

    best = max(small_rate, updates / in_ram)
    for name, run in runs.items():
        rate, passes = updates / run.seconds, math.ceil(steps / run.plan.time_block)
        detail = (
            f"{rate / 1e9:.2f} against {best / 1e9:.2f} G updates/s; {run.seconds:.1f} s, and "
            f"{in_ram:.1f} s for this field as an ndarray; {passes} passes, "
            f"{format_size(run.bytes_read + run.bytes_written)} moved"
        )
        yield Row(f"{name}, {size}", rate / best, "x in RAM", 0.9, threads=THREADS, detail=detail)
    on_flash = updates / runs["on flash, Raw"].seconds
    yield Row(f"on flash, Raw, {size}", on_flash / peer_rate, "x Devito in RAM", 1, threads=THREADS)
    name, detail = "on flash, Raw: a pass that only copies", f"{busy:.1f} s of processor time"
    yield Row(name, moving, "s", threads=THREADS, detail=detail)


def run(shrink=1):
    """Yield the rows; `shrink` divides the fields' first axes."""
    yield from table_1()
    with ca.options(threads=THREADS):
        u, steps = field((512 // shrink, 512, 256)), 64
        rates = yield from against_devito(u, steps)
        yield against_hand_picked(u, steps)
        del u
        yield from out_of_core(field((2048 // shrink, 512, 512)), 100, 256 * MIB, *rates)
