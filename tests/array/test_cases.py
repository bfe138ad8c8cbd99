"""Kinds of input that have broken other array libraries."""

import os
import pickle
import threading

import numpy as np
import pytest

import compressed_array as ca
from tests.kit import assert_same

ROW = np.arange(4.0)


def check(make, array, expected):
    """Compare before and after the cache is emptied."""
    for _ in range(2):
        assert_same(array, np.asarray(expected), atol=make.atol)
        array.clear_cache()


@pytest.mark.parametrize(
    "values",
    [
        np.array([1, np.nan, np.inf, 4.0, -np.inf]),
        np.array([280.5, 1e36, 281.0, 282], "f4"),
        np.array([2**31 - 1, -(2**31), 7, 0], "i4"),
        np.array([65504], "f2"),
        np.arange(17.0),
        np.arange(6).reshape(2, 3).T,
        np.broadcast_to(ROW, (3, 4)),
        np.array([1.5, -2], ">f4"),
        np.zeros((0, 3)),
        np.array(2.5),
    ],
    ids=lambda values: f"{values.dtype}{values.shape}",
)
def test_awkward_values_round_trip(make, values):
    check(make, make(values), values)
    check(make, make(values, block_shape=(16,) * values.ndim), values)


@pytest.mark.parametrize("codec", [ca.Quantize, ca.ZFP, ca.SZ])
@pytest.mark.parametrize(
    ("values", "tolerance"),
    [
        (np.array([1e8, 0.5, 0.25, 0.125], "f4"), 1e-4),
        (np.array([1000.1, 1000.2, 999.7], "f4"), 1e-9),
        (np.array([65504], "f2"), 32),
        (np.array([280.5, 1e36, 281.25, 282], "f4"), 1e-2),
    ],
)
def test_the_bound_holds_at_the_limits_of_a_dtype(build, codec, values, tolerance):
    array = build(values, codec=codec(tolerance=tolerance))
    assert (np.abs(np.asarray(array, "f8") - values) <= tolerance).all()


def test_rewriting_one_element_does_not_move_the_others(make):
    values = np.random.default_rng(0).normal(0, 9, (8, 8))
    array = make(values)
    for step in range(100):
        array[0, 0] = values[0, 0] = step / 7
        array.clear_cache()
    assert np.abs(np.asarray(array) - values).max() <= 0.25


def test_masked_input_is_refused(build):
    masked = np.ma.array([4.0, 5, 6], mask=[0, 0, 1])
    array = build(np.ma.array([1.0, 2, 3], mask=False))
    for attempt in (
        lambda: build(masked),
        lambda: build([masked, masked]),
        lambda: array.__setitem__(slice(None), masked),
        lambda: array.__setitem__(0, masked[2]),
        lambda: array.__iadd__(masked),
    ):
        with pytest.raises(ValueError, match=r"\.filled\(\)"):
            attempt()
    assert array.tolist() == [1, 2, 3]


def test_empty_and_0d(make):
    assert_same(make(np.zeros((0, 3))).sum(0), np.zeros(3))
    assert_same(make(2.5)[()], np.float64(2.5), atol=make.atol)


def test_past_four_billion_elements():
    array = ca.zeros(2**32 + 5, "u1")
    array[-1] = 9
    array[[2**32 + 1]] = 3
    assert (array[-1], array[4], array[2**32 :].tolist()) == (9, 0, [0, 3, 0, 0, 9])
    assert array.compressed_nbytes < 10_000


@pytest.mark.parametrize("block_shape", [(3, 1, 1), (1, 5, 1), (8, 8, 8)])
def test_odd_block_shapes(make, block_shape):
    values = np.arange(30).reshape(3, 5, 2)
    array = make(values, block_shape=block_shape)
    check(make, array[::-2, ::-4], values[::-2, ::-4])
    check(make, array[1, :, [0, 1]], values[1, :, [0, 1]])


def test_chained_and_in_place_writes(make, tiny):
    array, dense = make(np.zeros((3, 4), int)), np.zeros((3, 4), int)
    for a in (array, dense):
        alias = a
        a[1][2] = 7
        a.T[0, 1] = 5
        for row in a:
            row += 1
        a += 2
        a[:3, :3] += a[:3, :3].T
        assert a is alias
    check(make, array, dense)


@pytest.mark.parametrize("length", [4, 300_000])
def test_results_and_arrays_keep_their_values(build, length):
    given = np.ones(length)
    array = build(given)
    doubled, total, twin = array * 2, array + given, array.copy()
    array[:] = given
    given[:] = 8
    assert array.max() == 1
    array[0] = 9
    assert (doubled[0], total[0], twin[0]) == (2, 2, 1)


def test_comparisons(make):
    equal = make([1, 2]) == make([1, 3])
    check(make, equal, [True, False])
    with pytest.raises(ValueError, match="ambiguous"):
        bool(equal)


def test_a_block_of_nan(make):
    assert abs(np.nanmax(make([np.nan, np.nan, 3, 1], block_shape=(2,))) - 3) <= make.atol


def test_threads_write_elements_of_one_block(make):
    array, barrier = make(np.zeros(8), cache_bytes=0), threading.Barrier(8)

    def write(position):
        barrier.wait()
        array[[position] if position % 2 else position] = position + 1
        array.flush()

    threads = [threading.Thread(target=write, args=(position,)) for position in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    check(make, array, np.arange(1.0, 9))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_computes_while_the_parent_is_busy(tiny):
    array, stop = ca.ones(2000, cache_bytes=64), threading.Event()

    def churn():
        while not stop.is_set():
            array[3:1900] = 1

    busy = threading.Thread(target=churn)
    busy.start()
    try:
        for _ in range(5):
            if not (child := os.fork()):
                threading.Timer(30, os._exit, [2]).start()
                os._exit(0 if array[1:].sum() == 1999 else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        busy.join()


def test_a_pickle_has_unflushed_writes_and_the_storage_options(make):
    array = make(np.zeros((5, 4)), block_length=3, transposed=True)
    array[1, 1] = 4
    copied = pickle.loads(pickle.dumps(array))
    assert_same(copied, np.asarray(array))
    assert (copied.codec, copied.block_length, copied.transposed) == (array.codec, 3, True)
