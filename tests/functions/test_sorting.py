import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from tests.functions.computing_kit import (
    REAL,
    agree,
    any_axes,
    arrays,
    closeness,
    full_shapes,
    one_axis,
    some,
)
from tests.kit import assert_same, sample

pytestmark = pytest.mark.usefixtures("tiny")
METHODS = [
    *("linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "hazen", "weibull"),
    *("averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("median_unbiased", "normal_unbiased"),
]
lines = st.tuples(st.integers(0, 90))


@given(arrays(), st.data())
def test_sorts(pair, data):
    options = data.draw(some(axis=one_axis(pair[1].ndim)))
    agree(data, lambda a: np.sort(a, **options), pair)
    agree(data, lambda a: np.argsort(a, stable=True, **options), pair)


def test_sorting_records_by_a_field(build):
    x = np.rec.fromarrays([sample((5, 9)), sample((5, 9), seed=1)]).view(np.ndarray)
    a = build(x)
    a.sort(order="f1")
    assert_same(a, np.sort(x, order="f1"))


@given(arrays(full_shapes, REAL), st.integers(-4, 4), st.data())
def test_partitions(pair, k, data):
    axis = data.draw(st.integers(-1, pair[1].ndim - 1))

    def sides(parted):
        parts = np.split(
            np.array(parted), [k % parted.shape[axis], k % parted.shape[axis] + 1], axis
        )
        return [np.sort(part, axis) for part in parts]

    def indirectly(a):
        return sides(np.take_along_axis(pair[1], np.array(np.argpartition(a, k, axis)), axis))

    agree(data, lambda a: sides(np.partition(a, k, axis)), pair)
    agree(data, indirectly, pair)


@given(arrays(lines, ["f8", "i2", "M8[D]"]), arrays(dtypes=["f8", "f4", "i8"]), st.data())
def test_searches(pair, needles, data):
    side = data.draw(st.sampled_from(["left", "right"]))
    if pair[1].dtype.kind == "M":
        needles = data.draw(arrays(dtypes=["M8[D]"]))
    agree(data, lambda a, v: np.searchsorted(np.sort(a), v, side), pair, needles)
    agree(data, lambda a, v: np.searchsorted(a, v, side, np.argsort(a)), pair, needles)
    bins = data.draw(st.sampled_from([[-1, 0, 4], [4, 0.5], [1, 3, 2]]))
    agree(data, lambda v: np.digitize(v, bins, side == "right"), needles)


@pytest.mark.parametrize("function", [np.median, np.nanmedian])
@given(arrays(dtypes=[*REAL, "c16", "m8[s]"]), st.data())
def test_medians(function, pair, data):
    options = data.draw(some(axis=any_axes(pair[1].ndim), keepdims=st.booleans()))
    agree(data, lambda a: function(a, **options), pair)


@pytest.mark.parametrize("function", [np.quantile, np.percentile, np.nanquantile])
@given(arrays(dtypes=["f8", "f4", "i2", "u1", "M8[D]", "c16"]), st.data())
def test_quantiles(function, pair, data):
    x = pair[1]
    q = data.draw(st.sampled_from([0, 1, 0.3, 0.5, [0.1, 0.75, 1], [[0.2], [0.9]], 101]))
    methods = st.sampled_from(METHODS)
    options = data.draw(some(axis=any_axes(x.ndim), keepdims=st.booleans(), method=methods))
    if function is np.nanquantile and x.dtype != "f8" and np.any(x != x):
        return  # NumPy's dtype then depends on whether the first lane is all NaN
    agree(data, lambda a: function(a, q, **options), pair, **closeness(x.dtype))


@given(st.sampled_from([np.quantile, np.nanquantile]), arrays(full_shapes, ["f8"]), st.data())
def test_weighted_quantiles(function, pair, data):
    options = data.draw(some(axis=one_axis(pair[1].ndim))) | {"method": "inverted_cdf"}
    weights = data.draw(arrays(pair[1].shape, ["f8", "i2"], False))
    q = [0, 0.3, 0.5, 1]
    agree(data, lambda a, w: function(a, q, weights=abs(w) + 1, **options), pair, weights)


@pytest.mark.parametrize("method", METHODS)
def test_selection_among_distinct_values(method):
    x = np.random.default_rng(0).normal(size=(20, 20)) ** 5
    a, q = ca.CompressedArray(x, block_shape=(10, 10)), np.linspace(0, 1, 9)
    with ca.options(memory=4000):
        assert_same(np.quantile(a, q, method=method), np.quantile(x, q, method=method))
