"""`ca.matmul` on our own arrays, and its tuner."""

import dataclasses
import itertools
import math
import re
import threading
import tracemalloc

import h5py
import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import compressed_array as ca
from compressed_array.engine.survey import Uncached
from compressed_array.kernels.matmul import panels
from tests.kit import assert_same, pairs, sample

MIB = 2**20
MACHINE = {"cores": 2, "memory": "16GiB", "l2": "1MiB"}
ANY_PLAN = ca.tune_matmul((99, 99), (99, 99), hardware=MACHINE)

plans = st.builds(
    lambda **fields: dataclasses.replace(ANY_PLAN, **fields),
    block_shape=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    time_block=st.integers(1, 6),
    method=st.sampled_from(["panels", "stream"]),
    read_ahead=st.booleans(),
    held_bytes=st.sampled_from([0, 200]),
)
matmul_shapes = hnp.mutually_broadcastable_shapes(
    signature=np.matmul.signature, min_side=0, max_side=7, max_dims=1
)


def small_tiles(method):
    return dataclasses.replace(ANY_PLAN, block_shape=(8, 8), time_block=5, method=method)


@given(st.data(), matmul_shapes, st.none() | plans)
def test_any_layouts_and_plans(data, shapes, plan):
    (a, x), (b, y) = (data.draw(pairs(shape)) for shape in shapes.input_shapes)
    result = ca.matmul(a, b, plan=plan)
    assert_same(result, x @ y)
    assert isinstance(result, ca.CompressedArray) == (min(x.ndim, y.ndim) > 1)
    out, _ = data.draw(pairs(shapes.result_shape, ["c16"]))
    assert ca.matmul(a, y, out, plan=plan) is out
    np.testing.assert_array_equal(np.asarray(out), x @ y)


@pytest.mark.parametrize("method", ["panels", "stream"])
def test_views_deferred_operands_and_overlap(make, method):
    x, plan = sample((20, 20)), small_tiles(method)
    a = make(x, block_shape=(6, 7))
    a[3, 4] = 2
    x = np.array(a)
    close = {"atol": 1e-9}
    assert_same(
        ca.matmul(a[1:, ::-2].T, (a * 2)[1:], plan=plan), x[1:, ::-2].T @ (x * 2)[1:], **close
    )
    assert ca.matmul(a, a.T, out=a, plan=plan) is a
    assert_same(a, x @ x.T, atol=1e-9 + max(make.atol, a.tolerance or 0))
    x = np.array(a)
    a[2:, :5] @= a[:5, :5]
    x[2:, :5] @= x[:5, :5]
    assert_same(a, x, atol=1e-6 + (a.tolerance or 0))


def test_loss_happens_only_where_it_was_asked_for():
    a = ca.CompressedArray(np.full((3, 3), 0.5), tolerance=0.25)
    assert (a @ a).tolerance is None and (a @ a)[0, 0] == 0.75
    assert ca.matmul(a, a, out=ca.zeros((3, 3), tolerance=0.5))[0, 0] == 1
    with ca.options(tolerance=0.5):
        assert (a @ a).tolerance == 0.5 and abs((a @ a)[0, 0] - 0.75) <= 0.5
        assert np.dot(a, a)[0, 0] == 0.75 and np.linalg.norm(a, 3, axis=0)[0] < 1


def test_partial_sums_are_never_rounded():
    a = ca.full((16, 64), 0.125, tolerance=2**-6, block_shape=(8, 4))
    out = ca.zeros((16, 16), tolerance=0.5, block_shape=(4, 4))
    ca.matmul(a, a.T, out, plan=small_tiles("panels"))
    assert_same(out, np.ones((16, 16)))
    assert (out.stats.encodes, out.stats.decodes) == (16, 16)  # the decodes are this check's


def test_other_libraries_arrays(tmp_path):
    x = sample((300, 300))
    with h5py.File(tmp_path / "file.h5", "w") as file:
        stored = file.create_dataset("x", data=x, chunks=(50, 50))
        assert type(ca.matmul(stored, x)) is np.ndarray
        assert_same(ca.matmul(ca.CompressedArray(x), stored, memory="2MiB"), x @ x)
        ca.matmul(stored, stored, out=file["x"], memory="400KiB")
        np.testing.assert_array_equal(stored, x @ x)


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("a", "b", "memory"),
    [
        ((900, 900), (900, 900), 4 * MIB),
        ((8, 200_000), (200_000, 8), 3 * MIB),
        ((1500, 1500), (1500,), 3 * MIB),
        ((1500,), (1500, 1500), 3 * MIB),
        ((3000, 16, 16), (3000, 16, 16), 6 * MIB),
    ],
)
@pytest.mark.parametrize("odd_blocks", [False, True])
def test_memory_stays_inside_the_plan(a, b, memory, odd_blocks):
    blocks = (7, 101, 301)[-len(a) :] if odd_blocks else None
    a = ca.CompressedArray(sample(a), tolerance=0.25, block_shape=blocks)
    b = ca.CompressedArray(sample(b), tolerance=0.25)
    out = ca.zeros(np.matmul(np.array(a), np.array(b)).shape, tolerance=1e6)
    predicted = ca.profile_matmul(a, b, out, memory=memory).scratch_bytes
    assert peak_bytes(lambda: ca.matmul(a, b, out, memory=memory)) <= predicted <= memory


def test_memory_is_flat_in_the_inner_axis():
    short, long = (ca.full((8, k), 2.0) for k in (10**6, 4 * 10**6))
    assert peak_bytes(lambda: long @ long.T) < 1.1 * peak_bytes(lambda: short @ short.T)
    assert_same(long @ long.T, np.full((8, 8), 16e6))


def test_threads_limit_blas(monkeypatch):
    seen = set()

    def spy(*_):
        seen.update(pool["num_threads"] for pool in pools.info() if "numpy" in pool["filepath"])

    pools = threadpoolctl.ThreadpoolController()
    before = pools.info()
    monkeypatch.setattr(panels, "add_product", spy)
    with ca.options(threads=1):
        ca.matmul(ca.ones((16, 16)), ca.ones((16, 16)), plan=small_tiles("panels"))
    assert seen == {1} and pools.info() == before


@pytest.mark.parametrize("brief", [0, 2**33])
def test_codecs_run_while_another_thread_multiplies(brief, monkeypatch, engine_only):
    monkeypatch.setattr("compressed_array.functions.products.matmul._BRIEF_PRODUCTS", brief)
    add_product, read, multiplying = panels.add_product, Uncached.read, threading.Event()
    overlapped, reads = threading.Event(), itertools.count(1)

    def slow_product(*matrices):
        if not multiplying.is_set():
            multiplying.set()
            assert overlapped.wait(60)
        add_product(*matrices)

    def late_read(*arguments):
        if next(reads) == 5:  # the third panel of A, due during the second step
            assert multiplying.wait(60)
            overlapped.set()
        read(*arguments)

    monkeypatch.setattr(panels, "add_product", slow_product)
    monkeypatch.setattr(Uncached, "read", late_read)
    x = sample((16, 16))
    a = ca.CompressedArray(x, block_shape=(4, 4))
    plan = dataclasses.replace(
        small_tiles("panels"), block_shape=(16, 16), time_block=4, threads=2, read_ahead=True
    )
    with ca.options(threads=2):
        product = ca.matmul(a, a, plan=plan)
    assert overlapped.is_set()
    assert_same(product, x @ x)


def test_traffic_on_flash_is_as_planned_and_near_the_least_possible(tmp_path):
    n, memory = 1024, 4 * MIB
    x, plan = sample((n, n)), ca.tune_matmul((n, n), (n, n), memory=memory)
    blocks = {"block_shape": plan.storage_block_shape}
    with (
        ca.MappedFlashArray.from_array(tmp_path / "a", x, **blocks) as a,
        ca.MappedFlashArray.from_array(tmp_path / "b", x.T, **blocks) as b,
        ca.MappedFlashArray.create(tmp_path / "c", (n, n), "f8", **blocks) as c,
    ):
        ca.matmul(a, b, c, memory=memory)
        read = a.stats.bytes_read + b.stats.bytes_read + c.stats.bytes_read
        assert read == pytest.approx(plan.bytes_read, rel=0.02)
        assert read <= 1.5 * 2 * n**3 / math.sqrt(memory / 8) * 8
        assert_same(c, x @ x.T)


@pytest.mark.parametrize(("n", "memory"), [(8192, 256), (4096, 64), (20_000, 100), (10**6, 4096)])
def test_plans_meet_the_traffic_bound(n, memory):
    plan = ca.tune_matmul((n, n), (n, n), memory=memory * MIB, hardware=MACHINE)
    assert plan.memory_bytes <= memory * MIB
    assert 2 * n * n * 8 <= plan.bytes_read <= 1.5 * 2 * n**3 / math.sqrt(memory * MIB / 8) * 8
    assert plan.io_bytes == plan.bytes_read + n * n * 8


@pytest.mark.parametrize("b", [(70, 70), (70,), (70, 3), (5, 70, 70)])
@pytest.mark.parametrize("tuning", [True, False])
def test_a_small_budget_is_refused_with_the_smallest_that_would_do(b, tuning):
    a, right = ca.ones((70, 70)), ca.ones(b)

    def attempt(memory):
        if tuning:
            return ca.tune_matmul(a.shape, b, memory=memory)
        return ca.predict_matmul(a, right, memory=memory)

    with pytest.raises(ValueError, match=r"memory=100 B is too small") as refusal:
        attempt(100)
    smallest = int(re.search(r"(\d+) bytes", str(refusal.value))[1])
    attempt(smallest)
    with pytest.raises(ValueError, match="too small"):
        attempt(smallest - 1)


def test_operators_go_on_when_the_option_is_under_a_block():
    x = sample((40, 40))
    with ca.options(memory=1000):
        assert_same(ca.CompressedArray(x) @ x, x @ x)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"memory": "lots"}, ValueError, "memory"),
        ({"memory": 10}, ValueError, "smallest budget"),
        ({"plan": (8, 8)}, TypeError, "plan"),
        ({"plan": ANY_PLAN, "memory": 10}, ValueError, "the plan needs"),
        ({"plan": dataclasses.replace(ANY_PLAN, time_block=0)}, ValueError, "at least 1"),
        ({"schedule": "fast"}, ValueError, "schedule"),
        ({"schedule": "rowwise", "memory": "1GiB"}, ValueError, "cache_bytes"),
        ({"b": np.eye(3), "schedule": "rowwise"}, ValueError, "compressed matrices"),
        ({"b": np.ma.masked_equal(np.eye(3), 0)}, ValueError, "filled"),
        ({"b": np.eye(4)}, ValueError, "mismatch"),
        ({"b": 1j * np.eye(3)}, TypeError, "cast"),
        ({"out": [0]}, TypeError, "out must be an array"),
        ({"out": np.broadcast_to(0.0, (3, 3))}, ValueError, "read-only"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(arguments, error, message):
    a, out = ca.ones((3, 3)), ca.zeros((3, 3))
    with pytest.raises(error, match=message):
        ca.matmul(**{"a": a, "b": a, "out": out} | arguments)
    assert_same(out, np.zeros((3, 3)))


def test_the_tuner_takes_arrays_for_their_shapes_and_dtype():
    a, vector = ca.zeros((900, 700), "f4"), np.zeros(700, "f4")
    for b in (a.T, np.zeros((700, 5), "f4"), vector, ca.asarray(vector)):
        assert ca.tune_matmul(a, b) == ca.tune_matmul(a.shape, np.array(b.shape), dtype="f4")
