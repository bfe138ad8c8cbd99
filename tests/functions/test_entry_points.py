"""NumPy's ways in that don't dispatch are right or loud, and so is the dense fallback."""

import operator
import random
import warnings

import numpy as np
import pytest

import compressed_array as ca
from tests import kit

pytestmark = pytest.mark.usefixtures("tiny")

SHUFFLES = {
    "Generator.shuffle": lambda a: np.random.default_rng(1).shuffle(a),
    "RandomState.shuffle": lambda a: np.random.RandomState(1).shuffle(a),
    "Generator.permutation": lambda a: np.random.default_rng(1).permutation(a),
    "RandomState.permutation": lambda a: np.random.RandomState(1).permutation(a),
    "Generator.permuted": lambda a: np.random.default_rng(1).permuted(a, axis=0),
    "Generator.choice": lambda a: np.random.default_rng(1).choice(a, 3),
    "of a view": lambda a: np.random.default_rng(1).shuffle(a.T[1:]),
}


@pytest.mark.parametrize("name", SHUFFLES)
@pytest.mark.parametrize("shape", [(9,), (9, 5), (6, 2, 3)])
def test_shuffles_lose_nothing(name, shape, build):
    dense = np.arange(np.prod(shape), dtype=float).reshape(shape)
    ours = build(dense)
    kit.assert_agree(SHUFFLES[name], [ours], [dense])
    kit.assert_same(ours, dense)


def test_shuffling_records():
    dense = np.array([(k, k / 2) for k in range(9)], "i4,f8")
    ours = ca.CompressedArray(dense)
    kit.assert_agree(SHUFFLES["Generator.shuffle"], [ours], [dense])
    kit.assert_same(ours, dense)


def swap_views(a):
    a[0], a[1] = a[1], a[0]


def assign_under_a_view(a):
    other, row = operator.getitem(a, 1), operator.getitem(a, 0)
    operator.setitem(a, 0, other)
    return row


def assign_into(a):
    target = np.zeros((2, *a.shape))
    target[0] = a
    target[1, a > 0] = a[a > 0]
    target += a
    np.add.at(target, (a[0] > 0).astype(int), 1)
    return target


RIGHT = {
    "a swap in Python": swap_views,
    "random.shuffle": lambda a: random.Random(1).shuffle(a),
    "a row stays a view": assign_under_a_view,
    "into an ndarray": assign_into,
    "as an index": lambda a: np.arange(20)[a.astype(int)],
    "vectorize": lambda a: np.vectorize(lambda x: x if x > 0 else 0.0)(a),
    "frompyfunc": lambda a: np.frompyfunc(abs, 1, 1)(a).astype(float),
    "nditer": lambda a: [float(x) for x in np.nditer(a)],
    "ndenumerate": lambda a: list(np.ndenumerate(a)),
    "broadcast": lambda a: np.broadcast(a, a[0]).shape,
    "r_": lambda a: (np.r_[a[0], 1, a[1]], np.r_["1", a, a], np.c_[a, a[:, 0]]),
    "conversions": lambda a: (
        np.ascontiguousarray(a),
        np.asfortranarray(a),
        np.asarray_chkfinite(a),
    ),
    "memory order": lambda a: (np.array(a.T).ravel("K"), np.ascontiguousarray(a.T).flags.writeable),
    "resized copy": lambda a: [(b.resize(3, 9, refcheck=False), b) for b in [a.copy()]],
    "require": lambda a: np.require(a, "f4", "W").flags.writeable and np.require(a, None, "OW"),
    "nested": lambda a: np.array([a, a]),
    "fromiter": lambda a: np.fromiter(a.flat, float),
    "masked_where": lambda a: np.ma.masked_where(a < 0, a).sum(0).filled(),
    "masked_invalid": lambda a: np.ma.masked_invalid(a / a).mean(),
    "masked array": lambda a: np.ma.array(a, mask=a < 0).filled(99),
    "masked operand": lambda a: (a + np.ma.array(np.ones(4), mask=[0, 1, 0, 0])).filled(99),
    "masked left": lambda a: (np.ma.array(np.ones(4), mask=[0, 1, 0, 0]) * a).filled(99),
    "masked join": lambda a: np.ma.concatenate([a[0], np.ma.masked_all(2)]).filled(99),
    "masked inside": lambda a: np.ma.filled(np.where(a > 0, np.ma.ones(4), a)),
    "np.matrix": lambda a: np.asarray(np.ones((5, 5)).view(np.matrix) * a),
    "np.matrix right": lambda a: np.asarray(a * np.ones((4, 4)).view(np.matrix)),
    "polynomial": lambda a: np.polynomial.Polynomial([1, 2, 3])(a),
    "poly1d": lambda a: np.poly1d([1, 2, 3])(a),
    "random parameters": lambda a: np.random.default_rng(0).normal(a, 1),
    "testing": lambda a: np.testing.assert_allclose(a, a + 1e-12, atol=1e-9),
    "testing, unequal": lambda a: np.testing.assert_array_equal(a, a[::-1]),
    "testing, assert_equal": lambda a: np.testing.assert_equal(a, np.array(a)),
    "testing, assert_equal unequal": lambda a: np.testing.assert_equal(a, np.array(a[::-1])),
    "testing, almost": lambda a: np.testing.assert_almost_equal(a, np.array(a) + 1e-12),
    "testing, almost unequal": lambda a: np.testing.assert_array_almost_equal(a, a + 1),
    "predicates": lambda a: (np.isscalar(a), np.iterable(a), np.isfortran(a.T)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right(name, build):
    dense = kit.sample((5, 4))
    ours = build(dense)
    kit.assert_agree(RIGHT[name], [ours], [dense])
    kit.assert_same(ours, dense)


def set_first(array):
    array[0] = 1


LOUD = {
    "asarray": lambda a: set_first(np.asarray(a)),
    "ascontiguousarray": lambda a: set_first(np.ascontiguousarray(a)),
    "as_strided": lambda a: set_first(np.lib.stride_tricks.as_strided(a)),
    "masked array": lambda a: set_first(np.ma.array(a)),
    "nditer": lambda a: np.nditer(a, op_flags=["readwrite"]),
    "no copy": lambda a: np.asarray(a, copy=False),
    "buffer": memoryview,
    "random out": lambda a: np.random.default_rng().random(out=a),
    "permuted out": lambda a: np.random.default_rng().permuted(a, out=a),
    "shuffle columns": lambda a: np.random.default_rng().shuffle(a, axis=1),
}


@pytest.mark.parametrize("name", LOUD)
@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_write_that_cannot_arrive_raises(name, build):
    dense = kit.sample((5, 4))
    ours = build(dense)
    with pytest.raises((TypeError, ValueError, NotImplementedError, BufferError)):
        LOUD[name](ours[1:])
    kit.assert_same(ours, dense)


def test_the_fallback_warns_only_over_the_budget():
    a = ca.CompressedArray(np.eye(100))
    with warnings.catch_warnings(action="error"):
        assert np.linalg.eigvalsh(a)[0] == 1
    with (
        ca.options(memory="64KiB"),
        pytest.warns(ca.PerformanceWarning, match="linalg.eigvalsh") as seen,
    ):
        assert np.linalg.eigvalsh(a)[0] == 1
    assert seen[0].filename == __file__


def test_the_fallback_refuses_what_cannot_fit():
    with pytest.raises(MemoryError, match=r"numpy\.linalg\.eigvalsh.*slices"):
        np.linalg.eigvalsh(ca.zeros((10**6, 10**6)))


def test_the_fallback_writes_back_only_what_changed():
    a = ca.CompressedArray(np.zeros((4, 4)), block_shape=(1, 4))
    a.stats.reset()
    np.apply_along_axis(lambda row: row.fill(1) or 0, 1, a[1:2])
    a.flush()
    assert a.sum(1).tolist() == [0, 4, 0, 0] and a.stats.encodes <= 1


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.clip(a, 0.1, 0.9),
        lambda a: a.clip(0.1),
        lambda a: np.histogram_bin_edges(a, "doane"),
        lambda a: np.average(a, weights=a),
        lambda a: np.dot(a, a),
        np.gradient,
        np.diff,
    ],
)
def test_the_tolerance_option_rounds_no_step_of_a_function(function):
    x = np.random.default_rng(0).exponential(size=50_000)
    a = ca.CompressedArray(x)
    with ca.options(tolerance=0.5):
        result = function(a)
    np.testing.assert_allclose(result, function(x), 1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(2, 2), (4, 3), (2, 3, 4), (5,), (0, 2)])
def test_resize_keeps_the_order_of_memory(shape, order):
    x = np.arange(12.0).reshape(3, 4)
    ours, theirs = ca.CompressedArray(x).copy(order), x.copy(order)
    for array in (ours, theirs):
        array.resize(shape, refcheck=False)
    np.testing.assert_array_equal(ours, theirs, strict=True)
    assert ours.flags.fnc == theirs.flags.fnc
