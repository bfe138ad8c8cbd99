import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from tests.functions.computing_kit import EVERY, REAL, agree, arrays, closeness, one_axis, some
from tests.kit import assert_same

pytestmark = pytest.mark.usefixtures("tiny")
RULES = ["auto", "fd", "doane", "scott", "rice", "sturges", "sqrt", "nonsense"]
BINS = st.integers(0, 7) | st.just([-3, 0, 0.5, 9])
flag = st.booleans()


@given(arrays(dtypes=REAL), st.data())
def test_histogram(pair, data):
    limits = st.sampled_from([(-2, 5), (1, 1), (-0.3, 7.1), (3, 2)])
    options = data.draw(some(bins=BINS, range=limits, density=flag))
    weights = data.draw(arrays(pair[1].shape, ["f8", "i8"], False))
    agree(data, lambda a: np.histogram(a, **options), pair)
    agree(data, lambda a, w: np.histogram(a, weights=w, **options), pair, weights, **closeness())


@given(arrays(dtypes=["f8", "f4", "i8", "u2"]), st.sampled_from(RULES), st.data())
def test_bin_rules(pair, rule, data):
    limits = data.draw(st.sampled_from([None, (0, 7)]))
    agree(data, lambda a: np.histogram_bin_edges(a % 23, rule, limits), pair)


def test_stones_rule():
    x = np.random.default_rng(0).normal(size=60)
    assert_same(np.histogram(ca.CompressedArray(x), "stone"), np.histogram(x, "stone"))


@given(st.integers(0, 40), st.data())
def test_histograms_of_points(length, data):
    x, y, w = [data.draw(arrays((length,), ["f8", "f4", "i2"], False)) for _ in range(3)]
    options = data.draw(some(bins=st.sampled_from([3, (2, 4)]), density=flag))
    options |= data.draw(some(range=st.just([(-2, 5), None])))
    close = closeness("f4")
    agree(data, lambda x, y, w: np.histogram2d(x, y, weights=w, **options), x, y, w, **close)
    agree(data, lambda x, y: np.histogramdd([x, y], **options), x, y, **close)
    agree(
        data,
        lambda a: np.histogramdd(a, **options),
        data.draw(arrays((length, 2), ["f8"])),
        **close,
    )


@given(arrays(st.tuples(st.integers(0, 60)), ["i8", "u1", ">i2", "?", "f8"]), st.data())
def test_bincount(pair, data):
    options = data.draw(some(minlength=st.sampled_from([-1, 3, 40])))
    weights = data.draw(arrays(pair[1].shape, ["f8", "i8", "c16"]))
    agree(data, lambda a: np.bincount(a, **options), pair)
    agree(data, lambda a, w: np.bincount(abs(a), w, **options), pair, weights)


@given(arrays(dtypes=[*REAL, *EVERY[-5:]]), st.data())
def test_unique(pair, data):
    x = pair[1]
    options = data.draw(some(return_inverse=flag, return_counts=flag, axis=one_axis(x.ndim)))
    # Only with indices is NumPy's sort stable, and the order of distinct NaNs defined.
    options |= data.draw(st.sampled_from([{}, {"return_index": True}]))
    if "return_index" in options:
        options |= data.draw(some(equal_nan=flag))
    rows_of_nan = options.get("axis") is not None and bool(np.any(x != x))
    agree(data, lambda a: np.unique(a, **options), pair, dense_allowed=rows_of_nan)


@given(arrays(dtypes=["f8", "i2", "c16"], holes=False), st.data())
def test_the_standard_forms_of_unique(pair, data):
    for function in (np.unique_all, np.unique_counts, np.unique_inverse):
        agree(data, function, pair)
    agree(data, lambda a: np.sort(np.unique_values(a)), pair)


@given(arrays(dtypes=["f8", "i2", "U2"]), arrays(dtypes=["f8", "i8", "U2"]), flag, st.data())
def test_isin(elements, tests, invert, data):
    agree(data, lambda a, b: np.isin(a, b, invert=invert), elements, tests)
    agree(data, lambda a: np.isin(a, [1, 2], invert=invert), elements)
    agree(data, lambda b: np.isin(3, b, invert=invert), tests)


@pytest.mark.parametrize("largest", [3, 5000, 2**21])
def test_bincount_of_tiles_whose_greatest_values_differ(largest):
    x = np.arange(2**21) % 3
    x[[7, -9]] = largest // 2, largest
    a = ca.CompressedArray(x, codec=ca.Lossless())
    assert_same(np.bincount(a), np.bincount(x))
    assert_same(np.bincount(a, a, 9), np.bincount(x, x, 9))
    a[-1] = -1
    with pytest.raises(ValueError, match="negative"):
        np.bincount(a)
