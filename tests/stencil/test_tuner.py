"""Blk-Tune against the poster's Table I and against brute force."""

import dataclasses
import itertools
import math
import re

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.functions.stencil.tuning import make_problem
from compressed_array.outofcore.tune.paper_preset import paper_cost
from compressed_array.outofcore.tune.stencil_model import SKEWED_AXES, predict

from .oracle import heat, noise, sweeps

GIB = 2**30
# nz, steps, DRAM, cores; the poster's bz, by, bt and iz; the gain that the default must have
TABLE_1 = [
    (2048, 500, 128, 20, (2048, 1025, 500), 160, 1.2),
    (2048, 500, 64, 16, (1280, 1025, 500), 128, 1.2),
    (2048, 500, 32, 8, (1152, 513, 250), 64, 1.2),
    (4096, 1000, 128, 20, (2240, 1025, 500), 160, 2),
    (4096, 1000, 64, 16, (1536, 683, 334), 128, 2),
    (4096, 1000, 32, 8, (832, 513, 250), 64, 2),
]


def poster_cost(shape, steps, bz, by, bt, skewed=True):
    """Return the poster's traffic and memory for radius 1, counted block by block."""

    def extents(n, side, t):
        ahead = 0 if skewed else t
        return [min(s + side + ahead, n) - max(s - t, 0) + 2 for s in range(0, n, side)]

    traffic = memory = 0
    for done in range(0, steps, bt):
        t = min(bt, steps - done)
        pairs = itertools.product(extents(shape[0], bz, t), extents(shape[1], by, t))
        blocks = [8 * z * y * (shape[2] + 2) for z, y in pairs]
        traffic += sum(blocks) + (sum(blocks) if skewed else 8 * math.prod(shape))
        memory = max(memory, 2 * max(blocks))
    return traffic, memory


@pytest.mark.parametrize(("nz", "steps", "dram", "cores", "chosen", "iz", "gain"), TABLE_1)
def test_table_1(nz, steps, dram, cores, chosen, iz, gain):
    shape, server = (nz, 2048, 2048), ca.Hardware(cores=cores, memory=dram * GIB, l2="256KiB")
    posters, _ = poster_cost(shape, steps, *chosen)
    paper = ca.tune_stencil(shape, steps, hardware=server, preset="paper")
    assert paper.inner_shape == (iz, 1, 2048)
    counted = poster_cost(shape, steps, *paper.block_shape[:2], paper.time_block)
    assert (paper.io_bytes, paper.memory_bytes) == counted
    assert paper.io_bytes <= posters
    default = ca.tune_stencil(shape, steps, hardware=server)
    assert default.io_bytes * gain <= posters
    assert max(paper.memory_bytes, default.memory_bytes) <= (dram - 4) * GIB


@pytest.mark.parametrize("algorithm", ["skewed", "overlapped"])
@pytest.mark.parametrize("memory", [70_000, 120_000, 300_000])
def test_the_paper_preset_equals_brute_force(memory, algorithm):
    shape, steps, server = (30, 23, 24), 11, {"cores": 2, "memory": GIB, "l2": 768}
    problem, skewed, fitting = (
        make_problem(shape, steps, "f8", 1, "fixed", server),
        algorithm == "skewed",
        [],
    )
    for bz, by, bt in itertools.product([*range(4, 30, 4), 30], range(1, 24), range(2, 12)):
        if 2 * bt <= min(bz, by):
            traffic, needed = poster_cost(shape, steps, bz, by, bt, skewed)
            assert paper_cost(problem, bz, by, bt, skewed) == (traffic, needed)
            fitting += [traffic] * (needed < memory)
    plan = ca.tune_stencil(
        shape, steps, hardware=server, memory=memory, preset="paper", algorithm=algorithm
    )
    assert plan.io_bytes == min(fitting)
    run = ca.stencil(noise(shape), heat(3), steps, plan=plan)
    assert np.array_equal(run.result, sweeps(noise(shape), heat(3), steps))


@pytest.mark.parametrize("boundary", ["fixed", "periodic"])
@pytest.mark.parametrize(
    ("shape", "memory"), [((16, 13, 16), 30_000), ((16, 16), 6000), ((15,), 4000)]
)
def test_the_default_equals_brute_force(shape, memory, boundary):
    problem = make_problem(shape, 9, "f8", 1, boundary, None)
    every_side, costs = [tuple(range(1, n + 1)) for n in shape], []
    for algorithm, time_block in itertools.product(SKEWED_AXES, range(1, 10)):
        predicted = predict(problem, algorithm, time_block, every_side)
        costs += predicted.seconds[predicted.memory_bytes <= memory].tolist()
    plan = ca.tune_stencil(shape, 9, memory=memory, boundary=boundary)
    chosen = predict(problem, plan.algorithm, plan.time_block, [(n,) for n in plan.block_shape])
    assert chosen.seconds.item() == pytest.approx(min(costs), 1e-12)
    assert plan.memory_bytes <= memory


@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize("short", ["memory", "flash"])
def test_refusals_give_the_smallest_size_that_would_do(short, preset):
    def tune(size):
        server = {"cores": 4, "memory": GIB, "flash": size if short == "flash" else None}
        memory = size if short == "memory" else None
        return ca.tune_stencil((100, 200, 300), 20, memory=memory, hardware=server, preset=preset)

    with pytest.raises(ValueError, match="too small") as refusal:
        tune(100)
    smallest = int(re.search(r"would do is (\d+) bytes", str(refusal.value))[1])
    tune(smallest)
    with pytest.raises(ValueError, match="too small"):
        tune(smallest - 1)


def test_memory_is_a_ceiling_and_tiles_fit_the_cache():
    server = ca.Hardware(cores=2, memory="1TiB", l2="1MiB")
    plan = ca.tune_stencil((1024, 1024, 1024), 10, hardware=server)
    assert plan.io_bytes == 16 * GIB and plan.memory_bytes < GIB
    assert 2**17 < 2 * 8 * math.prod(plan.inner_shape) < 2**20


def test_tuning_for_an_array_gives_the_plan_of_its_run():
    shape = (64, 64, 64)
    blocks = ca.tune_stencil(shape, 8, memory="2MiB").storage_block_shape
    u = ca.CompressedArray(noise(shape), block_shape=blocks)
    plan, ran = ca.tune_stencil(u, 8, memory="2MiB"), ca.stencil(u, heat(3), 8, memory="2MiB").plan
    assert dataclasses.astuple(plan) == dataclasses.astuple(ran)
    assert plan.storage_block_shape == blocks


@pytest.mark.parametrize(
    "change",
    [{"time_block": 0}, {"block_shape": (0, 1)}, {"inner_shape": (1.5,)}, {"algorithm": "x"}],
)
def test_a_senseless_plan_cannot_be_made(change):
    with pytest.raises((TypeError, ValueError), match=next(iter(change))):
        dataclasses.replace(ca.tune_stencil((9, 9), 2), **change)
