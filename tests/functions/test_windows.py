"""Sliding windows, views that split or merge axes, deferred selections, and `lstsq`."""

import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import compressed_array as ca

SHAPE = (70, 12, 30)
REDUCTIONS = "sum nansum mean nanmean min max nanmin nanmax std nanstd var any all"


@pytest.fixture(autouse=True)
def small_budget():
    with ca.options(memory="256KiB"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def pair(dtype="f8"):
    rng = np.random.default_rng(0)
    x = rng.normal(1e3, 1, SHAPE) if dtype[0] == "f" else rng.integers(0, 3, SHAPE)
    if dtype[0] == "f":
        x[rng.random(SHAPE) < 0.02], x[20:45, 3], x[19, 3], x[9, 5, 5] = (
            np.nan,
            np.nan,
            1e15,
            np.inf,
        )
    x = x.astype(dtype)
    return x, ca.CompressedArray(x, block_shape=(8, 5, 16))


def check(got, expected, rtol=1e-9):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(np.asarray(got), expected, rtol=rtol)
    np.testing.assert_allclose(np.asarray(got[1::3, ::2]), expected[1::3, ::2], rtol=rtol)


@pytest.mark.parametrize("name", REDUCTIONS.split())
@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "?"])
def test_each_reduction_over_each_window(name, dtype):
    x, a = pair(dtype)
    for window, axis in [(2, 0), (7, 0), (35, 0), (69, 0), (6, 1), (13, 2)]:
        ours, theirs = [sliding_window_view(v, window, axis) for v in (a, x)]
        expected = getattr(np, name)(theirs, -1)
        if dtype == "f4":  # NumPy's own variances are off in their first digits
            expected = getattr(np, name)(theirs.astype("f8"), -1).astype(expected.dtype)
        check(getattr(np, name)(ours, -1), expected, 1e-6 if dtype == "f4" else 1e-9)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda v: sliding_window_view(v, (3, 7), (0, 2)).mean((-1, -2)),
        lambda v: sliding_window_view(v[10:], (3, 7), (0, 2)).std((-1, -2)),
        lambda v: sliding_window_view(v, (3, 7), (0, 2)).max(-2, keepdims=True),
        lambda v: sliding_window_view(v, 9, 0)[::4].sum(-1),
        lambda v: sliding_window_view(v, 9, 0)[..., ::2].sum(-1),
        lambda v: sliding_window_view(v[::-1].T, 9, 2).min(-1),
        lambda v: sliding_window_view(v.ravel(), 45).sum(-1)[:, None],
        lambda v: np.nanvar(sliding_window_view(v, 9, 0), -1, ddof=2),
        lambda v: sliding_window_view(v, 9, 0).sum((1, 3)),
        lambda v: sliding_window_view(v.astype(">f8"), 9, 0).std(-1, ddof=9),
        lambda v: sliding_window_view(v.astype(">f8"), 9, 1).max(-1),
        lambda v: sliding_window_view(v.astype(np.longdouble), 9, 0).var(-1),
        lambda v: sliding_window_view(v[21:].ravel(), 17000)[:40].sum(-1)[:, None],
        lambda v: np.nanvar(sliding_window_view(v[21:].ravel(), 2000)[::99], -1)[:, None],
        lambda v: np.broadcast_to(v[..., None], (*SHAPE, 3)).sum(-1),
    ],
)
def test_other_windows(reduce):
    x, a = pair()
    check(reduce(a), reduce(x))


def test_a_window_is_of_the_values_as_they_were():
    x, a = pair("f4")
    got, taken = sliding_window_view(a, 9, 0).mean(-1), a[places := np.arange(70) // 2]
    a[...] = places[...] = 0
    check(got, sliding_window_view(x, 9, 0).mean(-1), 1e-6)
    check(taken, x[np.arange(70) // 2])


@pytest.mark.parametrize("seed", range(40))
def test_views_that_split_and_merge_axes(seed):
    rng, (x, a) = np.random.default_rng(seed), pair("i4")
    shapes = [(70, 360), (840, 30), (7, 10, 6, 2, 5, 6), (35, 2, 360), (70, 3, 120), (14, 60, 30)]
    shape = shapes[seed % len(shapes)]
    key = tuple(slice(rng.integers(2), None, rng.choice([1, 1, 2, 3])) for _ in shape)
    order = rng.permutation(len(shape))
    ours, theirs = (v.reshape(shape)[key].transpose(order) for v in (a, x))
    check(ours, theirs)
    check(ours.sum(0, keepdims=True), theirs.sum(0, keepdims=True))
    ours += 1
    theirs += 1
    check(a, x)


@pytest.mark.parametrize("axis", range(3))
def test_selections_along_one_axis(axis):
    x, a = pair()
    n = SHAPE[axis]
    for places in (np.arange(n)[::-1], np.arange(3 * n) % n - n, np.r_[:4, n - 5 : n], [0] * 9):
        check(a.take(places, axis), x.take(places, axis))
    with pytest.raises(IndexError):
        a.take([*range(n), n], axis)


@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("f4", "f4"), ("c16", "i2"), ("i8", "c8")])
@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 1], range(50)])
def test_lstsq(dtypes, columns):
    rng = np.random.default_rng(0)
    model, b = (rng.normal(0, 9, (2, 40, n)) for n in (50, 900))
    model, b = (
        (v[0] + 1j * v[1] if d[0] == "c" else v[0]).astype(d)
        for v, d in zip((model[..., columns], b), dtypes, strict=True)
    )
    got = np.linalg.lstsq(model, ca.CompressedArray(b, block_shape=(16, 200)))
    for ours, theirs in zip(got, np.linalg.lstsq(model, b), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_an_update_of_a_deferred_result_reaches_its_views_but_not_its_copies():
    x, a = pair()
    ours, theirs = a * 2, x * 2
    earlier = [(v[3], v.copy(), v + 1) for v in (ours, theirs)]
    for values, base in ((ours, a), (theirs, x)):
        values /= base
        values -= values[::-1]
        base[...] = 0
        values[3, 4] = 5
    check(ours, theirs)
    for got, expected in zip(*earlier, strict=True):
        check(got, expected)
