import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import compressed_array as ca
from tests.functions.computing_kit import agree, arrays, closeness, full_shapes, one_axis, some
from tests.kit import assert_same, sample

pytestmark = pytest.mark.usefixtures("tiny")
UFUNCS = st.sampled_from([np.add, np.multiply, np.maximum, np.subtract, np.logical_or, np.gcd])
PLAIN = ["f8", ">f4", "i8", "i1", "?", "m8[s]"]


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "nancumsum", "nancumprod"])
@given(arrays(), st.data())
def test_running_totals(name, pair, data):
    options = data.draw(some(axis=one_axis(pair[1].ndim), dtype=st.sampled_from(["f4", "c16"])))
    agree(data, lambda a: getattr(np, name)(a, **options), pair, **closeness("f4"))


@given(st.sampled_from([np.cumulative_sum, np.cumulative_prod]), arrays(dtypes=PLAIN), st.data())
def test_the_standard_forms(function, pair, data):
    options = data.draw(some(axis=one_axis(pair[1].ndim), include_initial=st.booleans()))
    agree(data, lambda a: function(a, **options), pair)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_running_sums_are_exact_and_compressed(build, axis):
    a = build(np.random.default_rng(0).random((9, 600)), tolerance=1e-3, block_shape=(4, 300))
    result = a.cumsum(axis)
    assert type(result) is ca.CompressedArray and result.tolerance is None
    assert_same(result, np.array(a).cumsum(axis))


def test_running_sums_in_place(build):
    x = sample((9, 11))
    a = build(x)
    assert np.cumsum(a[::-1], 0, out=a) is a
    assert_same(a, x[::-1].cumsum(0))


@given(UFUNCS, arrays(dtypes=PLAIN), st.data())
def test_accumulate(ufunc, pair, data):
    options = data.draw(some(axis=one_axis(pair[1].ndim)))
    agree(data, lambda a: ufunc.accumulate(a, **options), pair)


@given(UFUNCS, arrays(full_shapes | st.just((40,)), PLAIN), st.data())
def test_reduceat(ufunc, pair, data):
    axis = data.draw(st.integers(0, pair[1].ndim - 1))
    indices = data.draw(st.lists(st.integers(0, pair[1].shape[axis] - 1), max_size=6))
    indices += data.draw(st.sampled_from([[]] * 9 + [[-1]]))
    agree(data, lambda a: ufunc.reduceat(a, indices, axis), pair, **closeness(pair[1].dtype))


@given(UFUNCS, arrays(dtypes=PLAIN), arrays(hnp.array_shapes(max_dims=1), PLAIN), st.data())
def test_outer(ufunc, first, second, data):
    agree(data, ufunc.outer, first, second)
    agree(data, lambda a: ufunc.outer(3, a), first)


def test_outer_is_deferred():
    line = ca.CompressedArray(np.arange(10.0**5))
    assert np.multiply.outer(line, line)[70_000, 3] == 210_000


@given(UFUNCS, arrays(full_shapes, ["f8", "i8", "i1"], False), st.booleans(), st.data())
def test_at(ufunc, pair, dense_target, data):
    shape = pair[1].shape
    repeated = hnp.integer_array_indices(shape, result_shape=hnp.array_shapes(max_dims=2))
    mixed = repeated.map(lambda key: (..., key[-1])) | repeated.map(lambda key: key[0] + 1)
    key = data.draw(repeated | mixed | hnp.basic_indices(shape) | st.just(sample(shape, "?")))
    leading = type(key) is np.ndarray and key.dtype != bool
    selected = key.shape + shape[1:] if leading else np.shape(pair[1][key])
    values = data.draw(arrays(st.sampled_from([selected, ()]), ["i1"]))

    def call(a, b):
        a = np.array(a) if dense_target else a.copy()
        assert ufunc.at(a, key, b) is None
        return a

    agree(data, call, pair, values)


@pytest.mark.parametrize("memory", [None, 2000])
def test_at_rounds_each_element_once(build, memory):
    a = build(np.zeros(50), tolerance=0.5)
    with ca.options(memory=memory):
        np.add.at(a, np.arange(400) % 2, 1 / 64)
    assert a[:3].tolist() == [3, 3, 0]


def test_a_refused_at_changes_nothing(build):
    a = build(np.zeros(50))
    with ca.options(memory=2000), pytest.raises(IndexError):
        np.add.at(a, np.arange(51), 1)
    assert not a.any()
