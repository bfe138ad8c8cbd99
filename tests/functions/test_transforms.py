import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from tests.functions.computing_kit import agree, arrays, closeness, full_shapes, some
from tests.kit import assert_same, sample

pytestmark = pytest.mark.usefixtures("tiny")
DTYPES = ["f8", "f4", ">f8", "i2", "c16", "c8"]
norms = st.sampled_from(["ortho", "forward", None, "nonsense"])


def nearly(x):
    return {name: 100 * bound for name, bound in closeness(x.dtype).items()}


@given(
    st.sampled_from(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]),
    arrays(dtypes=DTYPES),
    st.data(),
)
def test_along_an_axis(name, pair, data):
    rank = pair[1].ndim
    options = data.draw(some(n=st.integers(0, 12), axis=st.integers(-rank, rank), norm=norms))
    agree(data, lambda a: getattr(np.fft, name)(a, **options), pair, **nearly(pair[1]))


@pytest.mark.parametrize("suffix", ["2", "n"])
@given(st.sampled_from(["fft", "ifft", "rfft", "irfft"]), arrays(dtypes=DTYPES), st.data())
def test_along_several_axes(suffix, name, pair, data):
    axes = st.sampled_from([(0, 1), (-1, 0), (0, 0), (0,), None])
    options = data.draw(some(s=st.sampled_from([(3, 8), (-1, 5)]), axes=axes, norm=norms))
    agree(data, lambda a: getattr(np.fft, name + suffix)(a, **options), pair, **nearly(pair[1]))


def test_a_transform_in_place(build):
    x = sample((9, 8), "c16")
    a = build(x)
    assert np.fft.fft2(a, out=a) is a
    assert_same(a, np.fft.fft2(x), atol=1e-12)


@given(arrays(full_shapes, ["f8", "i2"]), st.data())
def test_apply_along_axis(pair, data):
    function = data.draw(st.sampled_from([np.sum, np.sort, np.diag, lambda lane: lane[1:3]]))
    axis = data.draw(st.integers(-pair[1].ndim, pair[1].ndim))
    one_lane = pair[1].ndim == 1
    agree(data, lambda a: np.apply_along_axis(function, axis, a), pair, dense_allowed=one_lane)


def test_apply_along_axis_writes_back():
    x = sample((9, 8))
    a = ca.CompressedArray(x)
    np.apply_along_axis(lambda lane: lane.sort() or 0, 0, a)
    assert_same(a, np.sort(x, 0))
