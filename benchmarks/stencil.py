"""Stencils: Blk-Tune against its poster, and the kernel against Devito, in RAM and out of it.

`python -m benchmarks.stencil --full` takes larger fields, and 16 times each budget. The part
`flash_1GiB` runs only if it is named; with `--full` it needs 40 GiB of disk and 12 GiB of memory.
"""

import contextlib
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

from .harness import (
    MIB,
    SCRATCH,
    Mirrored,
    Row,
    cube,
    field,
    print_rows,
    race,
    timed,
    tolerance_of,
    with_growth,
)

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


def table_1(full, clock):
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


def against_hand_picked(name, tuned, plans, advance, clock):
    # The fastest of 20 single runs is partly luck, so the leaders race again.
    first, second, *_ = sorted(plans, key=lambda plan: timed(lambda: advance(plan), clock))
    leaders = {"tuned": tuned, "first": first, "second": second}
    seconds = race(2, clock=clock, **{k: functools.partial(advance, v) for k, v in leaders.items()})
    ours, best = seconds.pop("tuned"), min(seconds.values())
    name = f"{name}: tuned plan against 20 hand-picked"
    detail = f"{ours:.2f} s against {best:.2f}; adds {tuned.memory_bytes / MIB:.0f} MiB"
    return Row(name, ours / best, "x the fastest's time", None, 1.1, THREADS, detail)


def tuning(full, clock):
    u, steps = field((256 if full else 96, 512, 256)), 64

    def diffuse(plan):
        ca.stencil(u, WEIGHTS, steps, plan=plan)

    name, tuned = f"7 points, {format_size(u.nbytes)}", ca.tune_stencil(u.shape, steps)
    yield against_hand_picked(name, tuned, hand_picked(tuned, u.shape), diffuse, clock)


def rates(updates, ours, peer):
    return f"{updates / ours / 1e9:.2f} against {updates / peer / 1e9:.2f} G updates/s"


def seven_points(full, clock):
    u, steps = field((512 if full else 128, 512, 256)), 64
    devito = Devito(u)
    np.testing.assert_allclose(ca.stencil(u, WEIGHTS, 4).result, devito.advance(4), atol=1e-12)
    for threads, repeats, target in [(1, 1, None)] * full + [(THREADS, 2, 1.5)]:
        with ca.options(threads=threads):
            ours, peer = race(
                repeats,
                clock=clock,
                ours=lambda: ca.stencil(u, WEIGHTS, steps),
                peer=functools.partial(devito.advance, steps, threads),
            ).values()
        name, detail = (
            f"7 points on an ndarray, {format_size(u.nbytes)}",
            rates(u.size * steps, ours, peer),
        )
        yield Row(name, peer / ours, "x Devito", target, None, threads, detail)


@contextlib.contextmanager
def on_flash(values, **storage):
    path = SCRATCH / "stencil.ca"
    SCRATCH.mkdir(exist_ok=True)
    with ca.MappedFlashArray.from_array(path, values, overwrite=True, **storage) as array:
        path.unlink()  # the file lasts as long as the array
        yield array


def digests(u):
    return [zlib.crc32(np.asarray(u[z : z + 16])) for z in range(0, len(u), 16)]


def out_of_core(memory, full, clock):
    """Advance a field on flash, in default blocks, and as an ndarray.

    It is a cube of 16 times the budget or, unless `full`, the start of that cube under its plan.
    """
    steps, tolerance, side = 96, tolerance_of(cube()), round((16 * memory / 8) ** (1 / 3))
    # Where the cube is too large for RAM, a thinner field of the same planes gives the rate.
    depth = min(side, (8 * GIB if full else max(4 * memory, GIB)) // (8 * side**2))
    dense, values = field((depth, side, side)), Mirrored((side if full else depth, side, side))
    _, in_ram, added = with_growth(functools.partial(ca.stencil, dense, WEIGHTS, steps), clock)
    in_ram *= values.shape[0] / depth
    for codec in (ca.Raw(), ca.Quantize(tolerance=tolerance)):
        with on_flash(ca.zeros((side,) * 3), codec=codec) as f:
            plan = ca.tune_stencil(f, steps, rule=WEIGHTS, memory=memory)
        with on_flash(values, codec=codec) as f:
            job = functools.partial(ca.stencil, f, WEIGHTS, steps, memory=memory, plan=plan)
            run, seconds, growth = with_growth(job, clock)
            passes = math.ceil(steps / plan.time_block)
            # A thinner field's far boundary hasn't reached this plane.
            assert np.abs(f[1] - dense[1]).max() <= (1 + passes) * (f.tolerance or 0)
            assert f.tolerance or f.shape != dense.shape or digests(f) == digests(dense)
            name = f"on flash, {type(codec).__name__}, {format_size(f.nbytes)}"
            detail = (
                f"{rates(f.size * steps, seconds, in_ram)}; {passes} {plan.algorithm} passes, "
                f"{format_size(run.bytes_read + run.bytes_written)} moved; "
                f"{growth / MIB:.0f} MiB against {(f.nbytes + added) / MIB:.0f}"
            )
        name, target = f"{name} in {format_size(memory)}", 0.8 if memory < 256 * MIB else 0.9
        yield Row(name, in_ram / seconds, "x in RAM", target, None, THREADS, detail)


PARTS = {part.__name__: part for part in (table_1, seven_points, tuning)}
PARTS |= {
    f"flash_{format_size(memory).replace(' ', '')}": functools.partial(out_of_core, memory)
    for memory in (64 * MIB, 256 * MIB, GIB)
}


def run(parts=PARTS, full=False, clock=time.perf_counter):
    ca.stencil(np.zeros((4, 4, 4)), WEIGHTS, 1)  # compile
    with ca.options(threads=THREADS):
        for name in [*parts][:-1] if parts is PARTS else parts:
            yield from PARTS[name](full, clock)


if __name__ == "__main__":
    print_rows(run, PARTS, __doc__)
