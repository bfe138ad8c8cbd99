"""Stencils on each kind of storage: traffic, memory, rounding, interruption and resuming."""

import _thread
import dataclasses
import errno
import itertools
import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import zarr

import compressed_array as ca
from compressed_array.functions.stencil import storage as stencil_storage
from compressed_array.kernels.stencil import sweep
from compressed_array.outofcore.file.device import Device

from .oracle import heat, noise, sweeps

FIELD, HEAT = noise((24, 32, 40)), heat(3)
BLOCKS = (4, 8, 40)
PLAN = ca.StencilPlan(block_shape=(8, 16, 40), time_block=3, inner_shape=(4, 4, 40))


def test_memmaps_and_zarr(tmp_path):
    memmap = np.lib.format.open_memmap(tmp_path / "u.npy", "w+", "f8", FIELD.shape)
    memmap[...] = FIELD
    chunked = zarr.create_array(tmp_path / "u.zarr", data=FIELD, chunks=(5, 9, 40))
    sharded = zarr.create_array({}, data=FIELD, chunks=(3, 8, 40), shards=(6, 16, 40))
    for u in (memmap, chunked, sharded):
        ca.stencil(u, HEAT, 5, boundary="periodic", plan=PLAN)
        assert np.array_equal(u[...], sweeps(FIELD, HEAT, 5, boundary="periodic"))


@pytest.mark.parametrize(
    "storage", [{}, {"block_shape": (5, 7, 9), "transposed": True}, {"block_length": 1000}]
)
@pytest.mark.parametrize("dtype", ["f8", ">f8"])
def test_layouts(build, storage, dtype):
    u = build(FIELD.astype(dtype), **storage)
    u[3, 4, 5] = 7  # still in the cache
    before = u.copy()
    ca.stencil(u, HEAT, 5, plan=PLAN)
    assert np.array_equal(u, sweeps(before, HEAT, 5))
    assert before[3, 4, 5] == 7


def test_views_deferred_arrays_and_stored_coefficients(build):
    def rule(u, k):
        return k[0, 0] * u[-1, 0] + (1 - k[0, 0]) * u[0, 1]

    u, wanted = build(FIELD, block_shape=BLOCKS), FIELD.copy()
    k = u[2, 3:].T * 0.5
    ca.stencil(u[5, 3:].T, rule, 4, coefficients=[k], boundary="reflect")
    arguments = {"radius": (1, 1), "boundary": "reflect", "coefficients": [FIELD[2, 3:].T * 0.5]}
    wanted[5, 3:] = sweeps(FIELD[5, 3:].T, rule, 4, **arguments).T
    assert np.array_equal(u, wanted)
    assert np.array_equal(ca.stencil(u * 2, HEAT, 2).result, sweeps(wanted * 2, HEAT, 2))


@pytest.mark.parametrize("algorithm", ["wavefront", "skewed", "overlapped"])
@pytest.mark.parametrize("boundary", ["fixed", "periodic"])
def test_traffic_and_memory_on_raw_storage(build, algorithm, boundary):
    u = build(noise((64, 96, 128)), codec=ca.Raw(), block_shape=(4, 8, 128))
    ca.stencil(noise((4, 4, 4)), HEAT, 1)
    u.stats.reset()
    tracemalloc.start()
    try:
        run = ca.stencil(u, HEAT, 10, boundary=boundary, algorithm=algorithm, memory="5MiB")
        # The blocks that replace the old ones are the array's own.
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    for counts in (run, u.stats):
        assert counts.bytes_read + counts.bytes_written == pytest.approx(run.plan.io_bytes, 0.02)
    assert u.stats.misses == 0
    snapshot = 0 if isinstance(u, ca.MappedFlashArray) else u.nbytes
    assert peak - kept - snapshot <= run.plan.memory_bytes <= 5 * 2**20


LEANING = ca.StencilPlan(
    algorithm="skewed", block_shape=(2, 8, 24), time_block=5, inner_shape=(2, 4, 24)
)


@pytest.mark.parametrize("io", [None, "mmap"])
@pytest.mark.parametrize("boundary", ["fixed", "periodic", "reflect"])
def test_faces_beyond_the_budget_wait_beside_the_file(tmp_path, boundary, io):
    start = noise((151, 21, 40))
    ca.stencil(noise((4, 4, 4)), HEAT, 1)
    in_ram = ca.CompressedArray(start, codec=ca.Raw(), block_shape=(2, 4, 8))
    with ca.MappedFlashArray.from_array(tmp_path / "u.ca", in_ram, io=io) as u:
        with pytest.raises(ValueError, match="too small") as refusal:
            ca.stencil(in_ram, HEAT, 8, boundary=boundary, plan=LEANING, memory=1000)
        in_memory = int(str(refusal.value).split(" is ")[-1].split()[0])
        run = ca.stencil(u, HEAT, 8, boundary=boundary, plan=LEANING)
        assert np.array_equal(u, sweeps(start, HEAT, 8, boundary=boundary))
    assert run.plan.memory_bytes - 5 * 2**17 < in_memory / 2  # less the file's own buffers
    assert [path.name for path in tmp_path.iterdir()] == ["u.ca"]


def test_a_full_disk_under_the_faces_leaves_the_last_pass(tmp_path, monkeypatch):
    start, write = noise((150, 16, 24)), Device.write

    def refuse(device, buffer, offset):
        if device.name.startswith("scratch") and offset:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(device, buffer, offset)

    with ca.MappedFlashArray.from_array(tmp_path / "u.ca", start, block_shape=(2, 4, 24)) as u:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(Device, "write", refuse)
            ca.stencil(u, HEAT, 8, plan=LEANING)
        assert np.array_equal(u, start)
        ca.stencil(u, HEAT, 8, plan=LEANING, resume=True)
        assert np.array_equal(u, sweeps(start, HEAT, 8))


def test_a_tight_budget_runs_on_one_thread_and_the_smallest_is_exact(build):
    u = build(FIELD, block_shape=BLOCKS)
    with ca.options(threads=8):
        with pytest.raises(ValueError, match="smallest budget") as refusal:
            ca.stencil(u, HEAT, 2, memory=1000)
        smallest = int(str(refusal.value).split(" is ")[-1].split()[0])
        with pytest.raises(ValueError, match=str(smallest)):
            ca.stencil(u, HEAT, 2, memory=smallest - 1)
        ca.stencil(u, HEAT, 2, memory=smallest)
    assert np.array_equal(u, sweeps(FIELD, HEAT, 2))


def test_lossy_storage_rounds_once_a_pass(build):
    u = build(FIELD, tolerance=2**-8, block_shape=BLOCKS)
    wanted = sweeps(np.array(u), HEAT, 7)
    u.stats.reset()
    ca.stencil(u, HEAT, 7, plan=PLAN)
    assert u.stats.encodes == 3 * u._buffer.settings.grid.count
    assert 0 < np.abs(wanted - np.asarray(u)).max() <= 1.5 * 2**-8


def test_zfp_stays_within_its_bound_for_each_pass():
    u = ca.CompressedArray(FIELD, codec=ca.ZFP(tolerance=1e-3), block_shape=BLOCKS)
    wanted = sweeps(u, HEAT, 7)
    ca.stencil(u, HEAT, 7, plan=PLAN)
    assert np.abs(np.asarray(u) - wanted).max() <= 3e-3


def interrupt_write(monkeypatch, number):
    """Press Ctrl-C at a write; each pass of PLAN makes six."""
    write, calls = stencil_storage.Blocks.__setitem__, itertools.count()

    def interrupting(self, region, values):
        write(self, region, values)
        if region[0].start % 8 == 0 and region[1].start % 16 == 0 and next(calls) == number:
            _thread.interrupt_main()

    monkeypatch.setattr(stencil_storage.Blocks, "__setitem__", interrupting)


@pytest.mark.parametrize(("write", "steps"), [(2, 0), (8, 3)])
def test_ctrl_c_leaves_the_end_of_a_pass(build, monkeypatch, write, steps):
    u = build(FIELD, block_shape=BLOCKS)
    u[1, 1, 1] = 5
    start = np.array(u)
    interrupt_write(monkeypatch, write)
    with pytest.raises(KeyboardInterrupt) as interrupt:
        ca.stencil(u, HEAT, 9, plan=PLAN)
    assert f"after {steps} steps" in interrupt.value.__notes__[0]
    assert np.array_equal(u, sweeps(start, HEAT, steps))
    u[0] = 1
    assert u[0].sum() == 32 * 40


def test_no_task_is_long_enough_to_delay_ctrl_c(monkeypatch):
    work = []

    def measure(addresses, wedges, tiling, steps):
        step = np.arange(steps)[:, None, None]
        low = (wedges[..., 0] + step * wedges[..., 1]).max(axis=2)
        high = (wedges[..., 2] + step * wedges[..., 3]).min(axis=2)
        work.append((high - low).clip(0).prod(axis=1).sum())

    monkeypatch.setattr(sweep, "advance_piece", measure)
    with ca.options(threads=1):
        ca.stencil(np.zeros((128, 256, 256)), HEAT, 1000)
    assert sum(work) == 1000 * 254**2 * 126
    assert max(work) < 4e8


def test_resuming_reuses_the_plan(tmp_path, monkeypatch):
    storage = {"tolerance": 1e-3, "block_shape": BLOCKS}
    wanted = ca.stencil(ca.CompressedArray(FIELD, **storage), HEAT, 10, plan=PLAN).result
    with ca.MappedFlashArray.from_array(tmp_path / "u.ca", FIELD, **storage) as u:
        interrupt_write(monkeypatch, 8)
        with pytest.raises(KeyboardInterrupt):
            ca.stencil(u, HEAT, 10, plan=PLAN)
    with ca.MappedFlashArray.open(tmp_path / "u.ca", "r+") as u:
        for change, words in [
            ({"rule": HEAT / 2}, "another rule"),
            ({"boundary": "reflect"}, "another rule"),
            ({"steps": 11}, "3 of 10 steps"),
            ({"plan": dataclasses.replace(PLAN, time_block=2)}, "time_block"),
        ]:
            with pytest.raises(ValueError, match=words):
                ca.stencil(u, **{"rule": HEAT, "steps": 10, "resume": True} | change)
        run = ca.stencil(u, HEAT, 10, resume=True)
        assert (run.plan, run.steps) == (PLAN, 7)
        assert ca.stencil(u, HEAT, 10, resume=True).steps == 0
        assert np.array_equal(u, wanted)


def test_a_finished_run_is_not_mistaken_for_the_interrupted_one(tmp_path, monkeypatch):
    with ca.MappedFlashArray.from_array(tmp_path / "u.ca", FIELD, block_shape=BLOCKS) as u:
        ca.stencil(u, HEAT, 4, resume=True)
        interrupt_write(monkeypatch, 1)
        with pytest.raises(KeyboardInterrupt):
            ca.stencil(u, HEAT, 4, plan=PLAN)
        ca.stencil(u, HEAT, 4, resume=True, algorithm="overlapped")
        assert np.array_equal(u, sweeps(FIELD, HEAT, 8))


KILLED = """
import os, signal, sys
import compressed_array as ca
from compressed_array.functions.stencil.storage import Blocks
from tests.stencil.oracle import heat
write, u = Blocks.__setitem__, ca.MappedFlashArray.open(sys.argv[1], "r+")
def dying(self, region, values):
    write(self, region, values)
    if region[0].start == 16 and u._store.metadata["stencil"]["steps_done"] == 6:
        os.kill(os.getpid(), signal.SIGKILL)
Blocks.__setitem__ = dying
plan = ca.StencilPlan(block_shape=(8, 16, 40), time_block=3, inner_shape=(4, 4, 40))
ca.stencil(u, heat(3), 20, plan=plan)
"""


def test_a_killed_run_resumes(tmp_path, pytestconfig):
    path = tmp_path / "u.ca"
    ca.MappedFlashArray.from_array(path, FIELD, block_shape=BLOCKS).close()
    child = subprocess.run([sys.executable, "-c", KILLED, path], cwd=pytestconfig.rootpath)
    assert child.returncode == -signal.SIGKILL
    with ca.MappedFlashArray.open(path, "r+") as u:
        assert np.array_equal(u, sweeps(FIELD, HEAT, 6))
        ca.stencil(u, HEAT, 20, resume=True)
        assert np.array_equal(u, sweeps(FIELD, HEAT, 20))
    assert os.path.getsize(path) < 2.5 * FIELD.nbytes


def test_a_full_device_and_a_read_only_file_are_refused_unwritten(tmp_path, monkeypatch):
    path = tmp_path / "u.ca"
    ca.MappedFlashArray.from_array(path, FIELD).close()
    before = path.read_bytes()
    with ca.MappedFlashArray.open(path) as u, pytest.raises(ValueError, match="read-only"):
        ca.stencil(u, HEAT, 2)
    monkeypatch.setattr(stencil_storage, "capacity", lambda path: FIELD.nbytes // 2)
    with (
        ca.MappedFlashArray.open(path, "r+") as u,
        pytest.raises(ValueError, match="smallest device"),
    ):
        ca.stencil(u, HEAT, 2)
    assert path.read_bytes() == before


@pytest.mark.parametrize("changed", ["field", "coefficient"])
def test_a_change_makes_a_finished_run_new_and_an_unfinished_one_refuse(
    tmp_path, monkeypatch, changed
):
    def rule(u, k):
        return k[0, 0, 0] * (u[-1, 0, 0] + u[0, 1, 0] + u[0, 0, 1])

    k = FIELD / 3
    with ca.MappedFlashArray.from_array(tmp_path / "u.ca", FIELD, block_shape=BLOCKS) as u:
        target, arguments = u if changed == "field" else k, {"coefficients": [k], "resume": True}
        ca.stencil(u, rule, 6, **arguments)
        assert ca.stencil(u, rule, 6, **arguments).steps == 0
        target[5, 5, 5] = 0.25
        wanted = sweeps(u, rule, 6, radius=(1, 1, 1), coefficients=[k])
        assert ca.stencil(u, rule, 6, **arguments).steps == 6
        assert np.array_equal(u, wanted)
        interrupt_write(monkeypatch, 8)
        with pytest.raises(KeyboardInterrupt):
            ca.stencil(u, rule, 6, coefficients=[k], plan=PLAN)
        target[5, 5, 5] = 0.125
        with pytest.raises(ValueError, match=r"3 of 6 steps.*(written to|other coefficients)"):
            ca.stencil(u, rule, 6, **arguments)


def test_many_short_runs_stay_within_two_tolerances(build):
    line = np.linspace(0, 1, 128)
    u = build(np.exp(-((line[:, None] - 0.5) ** 2 + (line - 0.45) ** 2) / 0.05), tolerance=1e-3)
    wanted = sweeps(u, heat(2), 1000)
    for _ in range(200):
        ca.stencil(u, heat(2), 5)
    u.flush()
    assert np.abs(np.asarray(u) - wanted).max() <= 2e-3 and u.compression_ratio > 8


@pytest.mark.parametrize("shape", [(400, 300), (90, 120, 40)])
def test_a_rule_that_stays_within_each_plane_in_a_small_budget(shape, build):
    values = np.random.default_rng(0).random(shape)
    weights = np.full((1, 3, 1)[: len(shape)], 1 / 3)
    field = build(values, block_shape=(10, 20, 20)[: len(shape)])
    ca.stencil(field, weights, 9, memory="1MiB")
    ca.stencil(values, weights, 9)
    np.testing.assert_array_equal(field, values)
