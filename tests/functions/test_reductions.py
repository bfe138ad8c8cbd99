import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from tests.functions.computing_kit import (
    NUMBERS,
    agree,
    any_axes,
    arrays,
    closeness,
    full_shapes,
    one_axis,
    some,
    warnings_of,
)
from tests.kit import assert_same, sample

tiny = pytest.mark.usefixtures("tiny")
DTYPES = st.sampled_from([None, "f8", "f4", "i8", "c16"])
UFUNCS = [
    *(np.add, np.multiply, np.maximum, np.fmin, np.logical_xor, np.logical_and, np.bitwise_and),
    *(np.gcd, np.hypot, np.logaddexp, np.subtract, np.divide, np.lcm, np.equal, np.fmod),
]


def masks(shape):
    seeds = st.integers(0, 9)
    dense = st.builds(sample, st.sampled_from([shape, shape[1:]]), st.just("?"), seeds)
    return dense | st.just(False)


def draw_options(data, x, **more):
    axes, flag = any_axes(x.ndim), st.booleans()
    options = data.draw(some(axis=axes, keepdims=flag, **more))
    if x.dtype.kind in "fc" and options.get("dtype") == "i8" and np.isnan(x).any():
        del options["dtype"]  # NaN has no integer value
    return options


@tiny
@pytest.mark.parametrize("function", [np.sum, np.prod, np.nansum, np.nanprod])
@given(arrays(), st.data())
def test_totals(function, pair, data):
    x = pair[1]
    options = draw_options(data, x, dtype=DTYPES, where=masks(x.shape), initial=st.integers(0, 3))
    if x.dtype == "f2" and function in (np.prod, np.nanprod):
        options["dtype"] = "f4"  # NumPy's float16 loop has a wider register only when contiguous
    agree(data, lambda a: function(a, **options), pair, **closeness(x.dtype, options.get("dtype")))


@tiny
@pytest.mark.parametrize("function", [np.min, np.max, np.nanmin, np.nanmax])
@given(arrays(), st.data())
def test_extremes(function, pair, data):
    options = draw_options(data, pair[1], where=masks(pair[1].shape), initial=st.integers(0, 3))
    agree(data, lambda a: function(a, **options), pair)


@tiny
@given(st.sampled_from([np.any, np.all, np.ptp, np.count_nonzero]), arrays(), st.data())
def test_truth_counts_and_ranges(function, pair, data):
    more = {"where": masks(pair[1].shape)} if function in (np.any, np.all) else {}
    options = draw_options(data, pair[1], **more)
    agree(data, lambda a: function(a, **options), pair)


@tiny
@pytest.mark.parametrize("function", [np.argmin, np.argmax, np.nanargmin, np.nanargmax])
@given(arrays(), st.data())
def test_first_positions(function, pair, data):
    options = data.draw(some(axis=one_axis(pair[1].ndim), keepdims=st.booleans()))
    agree(data, lambda a: function(a, **options), pair)


@tiny
@pytest.mark.parametrize("function", [np.mean, np.nanmean, np.var, np.std, np.nanvar, np.nanstd])
@given(arrays(), st.data())
def test_moments(function, pair, data):
    x, more = pair[1], {}
    if function not in (np.mean, np.nanmean):
        more = {"ddof": st.sampled_from([1, 0.5]), "correction": st.just(1), "mean": st.just(2.0)}
    dtypes = st.sampled_from(["c16"] if x.dtype.kind == "c" else ["f8", "f4"])
    options = draw_options(data, x, dtype=dtypes, where=masks(x.shape), **more)
    if x.dtype == "f2":
        options["dtype"] = "f4"  # NumPy's own sums of squares overflow
    agree(data, lambda a: function(a, **options), pair, **closeness(x.dtype, options.get("dtype")))


@tiny
@given(st.sampled_from([np.mean, np.var, np.std]), arrays(full_shapes, ["i8", "u2"]), st.data())
def test_moments_in_integers(function, pair, data):
    options = draw_options(data, pair[1])
    agree(data, lambda a: function(a % 50, dtype=int, **options), pair)


@tiny
@given(st.sampled_from(UFUNCS), arrays(dtypes=["f8", "i8", "u1", "?", "m8[s]"]), st.data())
def test_ufunc_reduce(ufunc, pair, data):
    x = pair[1]
    options = draw_options(data, x, where=masks(x.shape), initial=st.sampled_from([None, 1, 6]))
    if ufunc in (np.hypot, np.logaddexp):
        options["dtype"] = "f8"
    agree(data, lambda a: ufunc.reduce(a, **options), pair, **closeness())


@tiny
@given(
    st.sampled_from([np.sum, np.prod, np.max, np.mean, np.std, np.argmax, np.any, np.median]),
    arrays(full_shapes, ["f8", "i8", "i1"], holes=False),
    st.sampled_from([np.array, ca.CompressedArray]),
    st.data(),
)
def test_out(function, pair, kind, data):
    options = data.draw(some(axis=one_axis(pair[1].ndim - 1), keepdims=st.booleans()))
    shape = data.draw(st.sampled_from([np.shape(function(pair[1], **options))] * 5 + [(9, 9)]))
    dense = np.zeros(shape, "i8" if function is np.argmax else "f8")

    def call(a, out):
        assert function(a, out=out, **options) is out
        return out

    agree(data, call, pair, (kind(dense), dense), **closeness())


@tiny
def test_out_may_overlap_the_input(build):
    x = sample((9, 9))
    a = build(x, block_shape=(2, 2))
    np.sum(a, axis=1, out=a[8])
    x[8] = x.sum(axis=1)
    assert_same(a, x)


@tiny
@given(arrays(dtypes=NUMBERS[:2] + NUMBERS[3:]), st.data())
def test_average(pair, data):
    x = pair[1]
    options = draw_options(data, x, returned=st.booleans())
    weights = data.draw(arrays(st.sampled_from([x.shape, x.shape[:1]]), ["f8", "i2"], False))
    agree(data, lambda a: np.average(a, **options), pair, **closeness(x.dtype))
    agree(
        data, lambda a, w: np.average(a, weights=w, **options), pair, weights, **closeness(x.dtype)
    )


@tiny
@given(arrays(dtypes=["f8", "f4", "i2", "c16"]), st.data())
def test_trapezoid(pair, data):
    shape = pair[1].shape
    options = data.draw(some(axis=st.integers(-len(shape), len(shape)), dx=st.just(0.5)))
    places = data.draw(arrays(st.sampled_from([shape, shape[-1:]]), ["f8", "i2", "M8[D]"], False))
    thin = {"dense_allowed": 1 in shape, **closeness(pair[1].dtype)}
    agree(data, lambda y: np.trapezoid(y, **options), pair, **thin)
    if places[1].dtype.kind != "M":
        agree(data, lambda y, x: np.trapezoid(y, x, **options), pair, places, **thin)


@tiny
@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.nanmax(a, axis=0),
        lambda a: np.nanmean(a, axis=0),
        lambda a: np.nanstd(a, axis=0),
        lambda a: np.nanmedian(a[:, 1:3], axis=0),
        lambda a: np.sum(np.isnan(a) * 1e308, axis=0),
        lambda a: np.nansum(a),
    ],
)
def test_warnings_come_once(call):
    x = sample((30, 30))
    x[:, ::2] = np.nan
    assert warnings_of(call, ca.CompressedArray(x)) == warnings_of(call, x)


@tiny
def test_errstate_raises_at_the_call():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        ca.full(100, 1e308).sum()


@tiny
def test_a_product_keeps_its_order():
    x = np.array([0.0] + [1e200] * 99)
    assert ca.CompressedArray(x).prod() == 0


@pytest.mark.parametrize("tolerance", [None, 1e-4])
def test_a_large_mean_does_not_blur_the_variance(tolerance):
    x = 1e11 + np.cumsum(np.random.default_rng(0).normal(size=300_001)) / 100
    a = ca.CompressedArray(x, tolerance=tolerance, block_shape=(10_000,))
    assert a.var() == pytest.approx(np.var(np.array(a) - 1e11), rel=1e-13)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_stay_accurate_along_any_axis(dtype, engine_only):
    x = np.full((400_000, 2), 0.1, dtype)
    sums = ca.CompressedArray(x).sum(axis=0)
    np.testing.assert_allclose(sums, math.fsum(x[:, 0]), rtol=16 * np.finfo(dtype).eps)


def test_whole_array_statistics_see_dirty_blocks(make):
    a = make(sample((200, 300)), block_shape=(32, 64))
    a[7, 7], a[199, 299] = 1000, -1000
    a.flush()
    a[8, 8] = 2000
    found = [a.sum(), a.T.mean(), a.ravel().std(), a.min(), a.max()]
    x = np.array(a)
    np.testing.assert_allclose(found, [x.sum(), x.mean(), x.std(), x.min(), x.max()], rtol=1e-12)


@pytest.mark.parametrize("storage", [{}, {"tolerance": 0.1}])
def test_blocks_never_written_cost_nothing(storage):
    a = ca.full((2**12, 2**12, 2**13), 2.0, **storage)
    a[5, 5, 5] = 7
    assert (a.sum(), a.min(), a.max(), np.count_nonzero(a)) == (2 * a.size + 5, 2, 7, a.size)
    assert a.var() == pytest.approx(25 / a.size)


def test_a_result_too_large_for_memory_names_out():
    with pytest.raises(MemoryError, match="out="):
        ca.zeros((2, 2**20, 2**20)).sum(axis=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("axis", [None, 0, 2, (0, 1), (1, 2)])
def test_the_spread_of_values_with_an_infinity_is_nan(axis, tiny):
    x = np.random.default_rng(0).random((6, 7, 8))
    x[0, 0, 0], x[3, 4, 5], x[5] = np.inf, -np.inf, np.inf
    np.testing.assert_allclose(ca.CompressedArray(x).std(axis), x.std(axis))
