"""Every plan gives the bits of plain sweeps, with the traffic and memory that were predicted."""

import dataclasses
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import compressed_array as ca
from compressed_array.kernels.stencil import codegen, sweep, window

from .oracle import PAD_MODES, heat, noise, sweeps

ALGORITHMS = ["wavefront", "skewed", "overlapped"]
# Weights compile once for each shape and dtype.
KINDS = [((3,), "f4"), ((7,), "f8"), ((3, 3), "f8"), ((5, 3), "f4"), ((3, 3, 3), "f8")]
KINDS += [((3, 5, 1), "f8")]


class Chunked:
    """Sliceable storage that records which chunks are read and written."""

    def __init__(self, values, chunks):
        self.values, self.chunks = values.copy(), chunks
        self.shape, self.dtype = values.shape, values.dtype
        self.bytes_read = self.bytes_written = 0

    def _whole(self, region):
        pairs = zip(region, self.chunks, strict=True)
        return self.values[tuple(slice(p.start // c * c, -(-p.stop // c) * c) for p, c in pairs)]

    def __getitem__(self, region):
        self.bytes_read += self._whole(region).nbytes
        return self.values[region]

    def __setitem__(self, region, values):
        assert self._whole(region).shape == values.shape, "part of a chunk was written"
        self.bytes_written += values.nbytes
        self.values[region] = values


@st.composite
def cases(draw):
    sides, dtype = draw(st.sampled_from(KINDS))
    ndim = len(sides)

    def each(strategy):
        return draw(st.tuples(*[strategy] * ndim))

    shape = each(st.integers(1, {1: 150, 2: 40, 3: 18}[ndim]))
    chunks = each(st.sampled_from([1, 1, 2, 3, 5]))
    plan = ca.StencilPlan(
        block_shape=tuple(draw(st.integers(max(n // 6, 1), n + 1)) for n in shape),
        time_block=draw(st.integers(1, 8)),
        inner_shape=each(st.integers(1, 20)),
        algorithm=draw(st.sampled_from(ALGORITHMS)),
    )
    weights = noise(sides, seed=1)
    return (
        noise(shape, dtype),
        weights / weights.sum(),
        each(st.sampled_from([*PAD_MODES])),
        chunks,
        plan,
    )


@settings(max_examples=5 * settings.default.max_examples)
@given(cases(), st.integers(1, 11), st.integers(1, 3))
def test_any_plan_gives_plain_sweeps_and_its_predicted_traffic(case, steps, threads):
    field, weights, boundary, chunks, plan = case
    u = Chunked(field, chunks)
    with pytest.MonkeyPatch.context() as patch, ca.options(threads=threads):
        patch.setattr(sweep, "_LEAST_WORK", 50)  # so that small blocks are shared too
        run = ca.stencil(u, weights, steps, boundary=boundary, cval=0.5, plan=plan)
    assert np.array_equal(u.values, sweeps(field, weights, steps, boundary=boundary, cval=0.5))
    assert (run.bytes_read, run.bytes_written) == (u.bytes_read, u.bytes_written)
    assert run.plan.io_bytes == u.bytes_read + u.bytes_written
    assert run.result is u and run.plan == plan


@given(cases(), st.integers(1, 9))
def test_any_plan_gives_plain_sweeps_on_compressed_storage(case, steps):
    field, weights, boundary, chunks, plan = case
    assume(field.size < 300 * np.prod(chunks))
    u = ca.CompressedArray(field, block_shape=chunks)
    ca.stencil(u, weights, steps, boundary=boundary, plan=plan)
    assert np.array_equal(u, sweeps(field, weights, steps, boundary=boundary))


def diffusion(u, k, wall):
    flow = k[0, 1] * (u[0, 1] - u[0, 0]) + k[-1, 0] * (u[-1, 0] - u[0, 0]) + 0.1 * u[1, -1]
    return np.where(wall[0, 0], u[0, 0], u[0, 0] + 0.2 * flow)


@given(cases().filter(lambda case: case[0].ndim == 2), st.integers(1, 9))
def test_coefficients_of_other_dtypes_follow_the_boundaries(case, steps):
    field, _, boundary, chunks, plan = case
    field, k, wall = (
        field.astype("f4"),
        noise(field.shape, seed=2),
        noise(field.shape, seed=3) > 0.8,
    )
    arguments = {"boundary": boundary, "cval": 0.5}
    u, stored = field.copy(), Chunked(k, chunks)
    run = ca.stencil(u, diffusion, steps, coefficients=[stored, wall], plan=plan, **arguments)
    wanted = sweeps(field, diffusion, steps, radius=(1, 1), coefficients=[k, wall], **arguments)
    assert np.array_equal(u, wanted)
    assert run.plan.io_bytes == run.bytes_read + run.bytes_written


@pytest.mark.parametrize("boundary", ["constant", "periodic", "reflect"])
@pytest.mark.parametrize("shape", [(9, 8, 21), (1, 2, 3)])
def test_weights_and_boundaries_are_scipys(boundary, shape):
    u, weights = noise(shape), noise((3, 5, 1), seed=1)
    mode = boundary.replace("periodic", "wrap")
    wanted = scipy.ndimage.correlate(u, weights, mode=mode, cval=2.5)
    ca.stencil(u, weights, 1, boundary=boundary, cval=2.5)
    np.testing.assert_allclose(u, wanted, rtol=1e-15)


@pytest.mark.parametrize("boundary", ["fixed", "periodic"])
@pytest.mark.parametrize("shape", [(60, 70, 80), (500, 700), (300_000,)])
def test_tuned_runs_on_threads(shape, boundary):
    field, weights = noise(shape), heat(len(shape))
    wanted = sweeps(field, weights, 13, boundary=boundary)
    for memory in ("1GiB", "1MiB"):
        with ca.options(threads=3):
            run = ca.stencil(field.copy(), weights, 13, boundary=boundary, memory=memory)
        assert np.array_equal(run.result, wanted)


@pytest.mark.parametrize("lines", [False, True])
def test_the_code_for_long_runs_and_for_wide_registers(monkeypatch, lines):
    monkeypatch.setattr(window, "_LONG_RUN", 0)
    monkeypatch.setattr(codegen, "_has_line_registers", lambda: lines)
    monkeypatch.setattr(window, "compile_box", codegen.compile_box.__wrapped__)
    field, weights = noise((9, 20, 70), "f4"), noise((3, 5, 3), seed=1) / 20
    plan = ca.StencilPlan(block_shape=(4, 9, 70), time_block=2, inner_shape=(3, 4, 40))
    boundary = ["reflect", "fixed", "periodic"]
    run = ca.stencil(field.copy(), weights, 3, boundary=boundary, plan=plan)
    assert np.array_equal(run.result, sweeps(field, weights, 3, boundary=boundary))


def test_passes_far_longer_than_the_array():
    field = noise((5, 6))
    plan = ca.StencilPlan(block_shape=(2, 4), time_block=14, inner_shape=(2, 2))
    wanted = sweeps(field, heat(2), 20, boundary="periodic")
    for algorithm in ALGORITHMS:
        chosen = dataclasses.replace(plan, algorithm=algorithm)
        run = ca.stencil(field.copy(), heat(2), 20, boundary="periodic", plan=chosen)
        assert np.array_equal(run.result, wanted)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("boundary", ["fixed", "periodic"])
@pytest.mark.parametrize(
    ("shape", "block"), [((96, 120, 200), (12, 30, 120)), ((1500, 1500), (100, 400))]
)
def test_peak_memory_is_predicted(shape, block, boundary, algorithm):
    u, weights = noise(shape), heat(len(shape))
    ca.stencil(noise((4,) * u.ndim), weights, 1)
    plan = ca.StencilPlan(block_shape=block, time_block=6, inner_shape=block, algorithm=algorithm)
    tracemalloc.start()
    try:
        run = ca.stencil(u, weights, 8, boundary=boundary, plan=plan)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.5 * run.plan.memory_bytes < peak <= run.plan.memory_bytes


def test_storage_is_read_while_a_block_is_computed(monkeypatch):
    """The second slab's read and the first's steps each wait for the other to start."""
    reading, computing = threading.Event(), threading.Event()
    advance_piece = sweep.advance_piece

    def compute(*arguments):
        computing.set()
        assert reading.wait(20)
        advance_piece(*arguments)

    class Slow(Chunked):
        def __getitem__(self, region):
            if region[0].start:
                reading.set()
                assert computing.wait(20)
            return super().__getitem__(region)

    monkeypatch.setattr(sweep, "advance_piece", compute)
    u = Slow(noise((20, 20)), (10, 20))
    plan = ca.StencilPlan(block_shape=(10, 20), time_block=2, inner_shape=(10, 20))
    with ca.options(threads=2):
        ca.stencil(u, heat(2), 2, plan=plan)
    assert np.array_equal(u.values, sweeps(noise((20, 20)), heat(2), 2))
