"""Several fields, stages, sources, probes and callbacks give the bits of plain NumPy steps."""

import _thread
import dataclasses
import signal
import tracemalloc

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from compressed_array.kernels.stencil import sweep
from compressed_array.outofcore.tune import stencil_model

from .oracle import assert_bits, naming, noise, system_steps, wave
from .systems import SYSTEMS, electric, filled, magnetic, setups

ALGORITHMS = ["wavefront", "skewed", "overlapped"]
SHAPE = (20, 18, 24)
PLAN = ca.StencilPlan(block_shape=(8, 12, 24), time_block=3, inner_shape=(4, 4, 24))


class Chunked(np.ndarray):
    """An ndarray that claims to be stored in chunks."""


@pytest.mark.parametrize("name", SYSTEMS)
@given(data=st.data(), steps=st.integers(1, 9), threads=st.integers(1, 3))
def test_any_plan_gives_numpys_bits(name, data, steps, threads):
    case = SYSTEMS[name]

    def each(strategy):
        return data.draw(st.tuples(*[strategy] * case.ndim))

    shape = each(st.integers(2, {1: 120, 2: 36, 3: 16}[case.ndim]))
    start, how = data.draw(setups(case, shape, steps))
    plan = ca.StencilPlan(
        block_shape=tuple(data.draw(st.integers(max(n // 5, 1), n + 1)) for n in shape),
        time_block=data.draw(st.integers(1, 6)),
        inner_shape=each(st.integers(1, 20)),
        algorithm=data.draw(st.sampled_from(ALGORITHMS)),
    )
    fields, chunks = [field.copy().view(Chunked) for field in start], each(st.integers(1, 5))
    fields[0].chunks = chunks
    if data.draw(st.booleans()) and fields[0].size < 100 * np.prod(chunks):
        fields[1] = ca.CompressedArray(start[1], block_shape=chunks)
    every = data.draw(st.sampled_from([None, None, 4]))
    with pytest.MonkeyPatch.context() as patch, ca.options(threads=threads):
        patch.setattr(sweep, "_LEAST_WORK", 50)  # so that small blocks are shared too
        patch.setattr(stencil_model, "_LEAST_ADVANCE", 1)  # and advanced in parts
        patch.setattr(stencil_model, "_THICKEST_ADVANCE", 2)
        run = ca.stencil(fields, case.rule, steps, plan=plan, every=every, **naming(fields, **how))
    wanted, traces = system_steps(start, case.rule, steps, **how)
    assert_bits([*fields, *run.traces], [*wanted, *traces])
    if isinstance(fields[1], np.ndarray) and min(shape) > 1:
        assert run.plan.io_bytes == run.bytes_read + run.bytes_written


def shot(steps=10):
    start = [noise(SHAPE, "f4", seed) for seed in (0, 1)]
    return start, {
        "coefficients": [noise(SHAPE, "f4", 2) / 8],
        "sources": [(0, [(9, 9, 9)], np.sin(np.arange(steps)))],
        "probes": [(0, [(2, 9, x) for x in range(24)]), (1, [(9, 9, 9)])],
    }


@pytest.mark.parametrize("memory", ["1GiB", "3MiB"])
def test_each_field_has_its_own_storage(tmp_path, memory):
    start, how = shot()
    wanted, traces = system_steps(start, wave, 10, **how)
    state = ca.CompressedArray(np.stack(start), block_shape=(2, 5, 6, 24))
    with ca.MappedFlashArray.from_array(tmp_path / "u", start[0], block_shape=(4, 6, 24)) as u:
        for fields in (
            (u, zarr.create_array({}, data=start[1], chunks=(5, 9, 24))),
            (state[0], state[1]),
            (start[0].astype(">f4"), ca.CompressedArray(start[1], transposed=True)),
        ):
            run = ca.stencil(fields, wave, 10, memory=memory, **naming(fields, **how))
            assert_bits([field[...].astype("f4") for field in run.result], wanted)
            assert_bits(run.traces, traces)
            assert run.result[0] is fields[0]


@pytest.mark.parametrize(
    "dress", [ca.asarray, lambda c: np.broadcast_to(c, SHAPE), lambda c: zarr.array(c)]
)
@pytest.mark.parametrize("sides", [(24,), (18, 1), ()])
def test_coefficients_broadcast_as_in_numpy(dress, sides):
    start, c = shot()[0], np.asarray(noise(sides or 1, "f4").reshape(sides) / 8)
    run = ca.stencil([field.copy() for field in start], wave, 5, coefficients=[dress(c)], plan=PLAN)
    assert_bits(run.result, system_steps(start, wave, 5, coefficients=[c])[0])


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_arithmetic_is_numpys(dtype):
    def rule(a, b):
        quotient = np.where(a[1].real > a[1].imag, a[0] / b[1], b[-1] ** 2)
        return a[0] * b[0] - quotient, abs(a[-1]) * np.conj(b[1]) - 2j + (a[0] != b[0])

    start = [filled(300, dtype, seed) - 0.5 for seed in (0, 1)]
    run = ca.stencil([field.copy() for field in start], rule, 2, boundary="periodic")
    assert_bits(run.result, system_steps(start, rule, 2, boundary="periodic")[0])
    turned = ca.stencil(start[0].copy(), lambda a: np.exp(1j * a[0]), 1).result
    np.testing.assert_allclose(turned, np.exp(1j * start[0]), rtol=4 * np.finfo(dtype).eps)


def test_the_callback_sees_current_fields_may_change_them_and_may_stop(build):
    start, how = shot(20)
    fields, seen = [build(field, block_shape=(4, 6, 24)) for field in start], {}

    def callback(done):
        seen[done] = np.array(fields[0])
        fields[1][5] = how["coefficients"][0][5] = 0
        return done == 8

    wanted, first = system_steps(start, wave, 4, **how)
    run = ca.stencil(fields, wave, 20, every=4, callback=callback, **naming(fields, **how))
    assert (run.steps, list(seen)) == (8, [4, 8]) and np.array_equal(seen[4], wanted[0])
    wanted[1][5], how["sources"] = 0, [(0, [(9, 9, 9)], np.sin(np.arange(4, 8)))]
    wanted, second = system_steps(wanted, wave, 4, **how)
    assert np.array_equal(seen[8], wanted[0])
    assert_bits(run.traces, map(np.concatenate, zip(first, second, strict=True)))


def test_ctrl_c_finishes_a_pass_that_cannot_be_undone(monkeypatch, capsys, request):
    # A job that a shell runs in the background ignores Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    start, how = shot()
    fields, advance_piece, calls = [f.copy() for f in start], sweep.advance_piece, []

    def interrupting(*arguments):
        if len(calls) == 8:
            _thread.interrupt_main()
        calls.append(advance_piece(*arguments))

    monkeypatch.setattr(sweep, "advance_piece", interrupting)
    with ca.options(threads=1), pytest.raises(KeyboardInterrupt) as interrupt:
        ca.stencil(fields, wave, 10, plan=PLAN, **naming(fields, **how))
    assert "after 6 steps" in interrupt.value.__notes__[0] and "again" in capsys.readouterr().err
    assert_bits(fields, system_steps(start, wave, 6, **how)[0])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_peak_memory_is_predicted_and_the_tuner_gives_the_plan_of_the_run(algorithm):
    fields, c = [noise((96, 100, 128), "f4", seed) for seed in (0, 1)], noise((96, 1, 1), "f4") / 8
    how = {"coefficients": [c], "algorithm": algorithm, "memory": "3MiB", "every": 12}
    ca.stencil([np.zeros((96, 3, 3), "f4") for _ in fields], wave, 1, coefficients=[c])
    plan = ca.tune_stencil(fields, 30, rule=wave, **how)
    tracemalloc.start()
    try:
        run = ca.stencil(fields, wave, 30, **how)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert dataclasses.astuple(plan) == dataclasses.astuple(run.plan) and plan.time_block > 1
    assert 0.5 * plan.memory_bytes < peak <= plan.memory_bytes <= 3 * 2**20


@pytest.mark.parametrize("boundary", ["fixed", "periodic"])
def test_a_system_hands_its_faces_on_through_files(tmp_path, boundary):
    shape, plan = (
        (120, 20, 24),
        dataclasses.replace(PLAN, algorithm="skewed", block_shape=(4, 8, 24)),
    )
    starts, c = [noise(shape, "f4"), noise(shape, "f4")[::-1]], noise(shape, "f4") / 9
    points, pulse = [(50, 7, 3), (60, 8, 20)], np.arange(7, dtype="f4")
    how = {"boundary": boundary, "coefficients": [c]}
    wanted, traces = system_steps(
        starts, wave, 7, sources=[(0, points, pulse)], probes=[(1, points)], **how
    )
    with ca.MappedFlashArray.from_array(tmp_path / "u.ca", starts[0], block_shape=(4, 4, 24)) as u:
        fields = u, starts[1].copy()
        how |= {"sources": [(u, points, pulse)], "probes": [(fields[1], points)]}
        run = ca.stencil(fields, wave, 7, plan=plan, **how)
        assert_bits([*fields, *run.traces], [*wanted, *traces])
    assert run.bytes_written > 1.5 * 3 * sum(start.nbytes for start in starts)


def test_a_cavity_rings_at_its_analytic_frequency():
    (rows, columns), steps = (61, 41), 6000
    e, _, _ = fields = tuple(ca.zeros((rows, columns)) for _ in range(3))
    # H lies half a cell past E, and must be updated in the layers where E is held at zero.
    walls = np.pad(np.ones((rows - 2, columns - 2)), 1)

    def grounded(e, hx, hy, walls):
        return walls[0, 0] * electric(e, hx, hy, walls)[0], hx, hy

    t = np.arange(steps)
    pulse = np.exp(-(((t - 200) / 50) ** 2)) * np.sin(0.05 * (t - 200))
    how = {"sources": [(e, [(25, 17)], pulse)], "probes": [(e, [(33, 22)])]}
    run = ca.stencil(
        fields, [magnetic, grounded], steps, boundary="constant", coefficients=[walls], **how
    )
    spectrum = abs(np.fft.rfft(run.traces[0][:, 0] * np.hanning(steps), 2**19))
    lowest = 0.5 / 2 * np.hypot(1 / (rows - 1), 1 / (columns - 1))  # light crosses half a cell
    assert spectrum.argmax() / 2**19 == pytest.approx(lowest, rel=1e-3)


def test_gray_scott_is_numpys():
    def react(u, v, around):
        reaction = u * v * v
        return (
            u + 0.16 * (around[0] - 4 * u) - reaction + 0.035 * (1 - u),
            v + 0.08 * (around[1] - 4 * v) + reaction - 0.095 * v,
        )

    def rule(*fields):
        around = [f[-1, 0] + f[1, 0] + f[0, -1] + f[0, 1] for f in fields]
        return react(*(f[0, 0] for f in fields), around)

    u, v = np.ones((64, 80)), np.zeros((64, 80))
    u[20:30, 20:40], v[20:30, 20:40] = 0.5, 0.25
    exact = [ca.CompressedArray(f, block_shape=(8, 80)) for f in (u, v)]
    lossy = [ca.CompressedArray(f, tolerance=1e-6) for f in (u, v)]
    for fields in (exact, lossy):
        ca.stencil(fields, rule, 500, boundary="periodic", every=100)
    for _ in range(500):
        rolled = [[np.roll(f, k, axis) for axis in (0, 1) for k in (1, -1)] for f in (u, v)]
        u, v = react(u, v, [a + b + c + d for a, b, c, d in rolled])
    assert_bits(exact, [u, v])
    assert v.std() > 0.05 and abs(lossy[1] - v).max() < 1e-4


def pair(u, v):
    return v[0, 1], u[0, 0]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda u, v: {"u": (u, v[1:])}, ValueError, "one shape"),
        (lambda u, v: {"u": (u, u)}, ValueError, "same array"),
        (lambda u, v: {"u": (u[:4], u[3:7])}, ValueError, "share memory"),
        (lambda u, v: {"u": (u, np.broadcast_to(1.0, (8, 8)))}, ValueError, "read-only"),
        (lambda u, v: {"u": ()}, TypeError, "array"),
        (lambda u, v: {"rule": lambda u, v: u[0, 0]}, ValueError, "2 fields, not 1"),
        (lambda u, v: {"rule": [pair, lambda u, v: (u, v, u)]}, ValueError, "2 fields, not 3"),
        (lambda u, v: {"rule": lambda u: u[0, 0]}, TypeError, "each of the 2 fields"),
        (lambda u, v: {"rule": np.ones((3, 3))}, ValueError, "one field"),
        (lambda u, v: {"coefficients": [u[::-1]]}, ValueError, "shares memory"),
        (lambda u, v: {"coefficients": [np.ones((1, 8, 8))]}, ValueError, "broadcast"),
        (lambda u, v: {"probes": [(u, [(1, 1), (3, 8)])]}, IndexError, r"\(3, 8\) is outside"),
        (lambda u, v: {"probes": [(u, [(-9, 0)])]}, ValueError, "outside"),
        (lambda u, v: {"probes": [(u, [(1, 1, 1)])]}, ValueError, "2 integers"),
        (lambda u, v: {"probes": [(u, [(1.5, 1)])]}, TypeError, "integers"),
        (lambda u, v: {"probes": [(u.copy(), [(1, 1)])]}, ValueError, "one of the fields"),
        (lambda u, v: {"probes": (u, [(1, 1)])}, TypeError, r"list of \(field, points\)"),
        (lambda u, v: {"sources": [(u, [(8, 0)], [1, 2, 3])]}, ValueError, "outside"),
        (lambda u, v: {"sources": [(u, [(1, 1)], [1, 2])]}, ValueError, "3 steps"),
        (lambda u, v: {"sources": [(u, [(1, 1)], np.ones((3, 2)))]}, ValueError, "1 points"),
        (lambda u, v: {"sources": [(u, [(1, 1)], [1j] * 3)]}, TypeError, "complex128"),
        (lambda u, v: {"every": 0}, ValueError, "every"),
        (lambda u, v: {"callback": 5}, TypeError, "callback"),
    ],
)
def test_bad_systems_are_refused_before_any_write(build, change, error, words):
    u, v = build(noise((8, 8))), noise((8, 8))
    with pytest.raises(error, match=words):
        ca.stencil(**{"u": (u, v), "rule": pair, "steps": 3} | change(u, v))
    assert_bits([u, v], [noise((8, 8))] * 2)


@pytest.fixture(params=["memmap", "zarr", "h5py", "xarray"])
def handle(request, tmp_path):
    """A call that gives a new handle on one of two stored fields."""
    start = noise((2, 8, 8))
    np.save(tmp_path / "u.npy", start)
    group, in_ram = zarr.create_group(tmp_path / "u.zarr"), ca.CompressedArray(start)
    with h5py.File(tmp_path / "u.h5", "w") as file:
        for k in (0, 1):
            file[str(k)] = group[str(k)] = start[k]
        yield {
            "memmap": lambda k: np.load(tmp_path / "u.npy", mmap_mode="r+")[k],
            "zarr": lambda k: zarr.open_array(tmp_path / "u.zarr", path=str(k)),
            "h5py": lambda k: file[str(k)],
            "xarray": lambda k: xr.DataArray(in_ram[k]),
        }[request.param]


def test_a_second_handle_on_a_field_is_that_field(handle):
    with pytest.raises(ValueError, match="same array"):
        ca.stencil((handle(0), handle(0)), pair, 3)
    with pytest.raises(ValueError, match="shares memory"):
        ca.stencil(handle(0), lambda u, c: c[0, 1], 3, coefficients=[handle(0)])
    u, v = handle(0), handle(1)
    run = ca.stencil((u, v), pair, 3, probes=[(handle(1), [(4, 4)])])
    wanted = ca.stencil(tuple(noise((2, 8, 8))), pair, 3).result
    assert run.result[0] is u and run.traces[0][-1] == wanted[1][4, 4]
    assert np.array_equal([np.asarray(handle(k)[...]) for k in (0, 1)], wanted)


def test_named_axes_that_do_not_line_up_are_refused():
    u, v = (xr.DataArray(noise((8, 8)), dims=("y", "x")) for _ in range(2))
    with pytest.raises(ValueError, match="by position"):
        ca.stencil((u, v.T), pair, 1)
    with pytest.raises(ValueError, match="by position"):
        ca.stencil(u, lambda u, c: c[0, 0], 1, coefficients=[v[:, 0]])
    ca.stencil(u, lambda u, c: c[0, 0], 1, coefficients=[v[0]])
    assert (u == v[0]).all()
