"""The kernel alone, on arrays that are not ours."""

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from compressed_array._threads import parallel_map
from compressed_array.kernels.matmul import blas
from compressed_array.kernels.matmul.product import matmul

DTYPES = ["?", "i1", "u2", "i8", "f2", "f4", "f8", ">f8", "g", "c8", "c16"]
METHODS = ["panels", "stream"]


class Chunked:
    """A sliceable array that counts the writes to each element and insists on whole chunks."""

    def __init__(self, values, chunks):
        self.values, self.chunks = values, chunks
        self.shape, self.dtype = values.shape, values.dtype
        self.writes = np.zeros(values.shape, int)

    def __getitem__(self, region):
        return self.values[region].copy()

    def __setitem__(self, region, values):
        for part, side, length in zip(
            region if self.shape else (), self.chunks, self.shape, strict=True
        ):
            assert part.start % side == 0 and (part.stop % side == 0 or part.stop == length)
        self.values[region] = values
        self.writes[region] += 1


def whole_numbers(shape, dtype="f8", seed=0):
    """Return values whose sums of products are exact in any order."""
    real, imaginary = np.random.default_rng(seed).integers(0, 12, (2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@given(st.data(), st.sampled_from(METHODS), st.booleans(), st.integers(1, 3))
def test_any_shapes_dtypes_and_tiles_give_numpys_product(data, method, read_ahead, threads):
    signature = np.matmul.signature
    shapes = hnp.mutually_broadcastable_shapes(
        signature=signature, min_side=0, max_side=7, max_dims=2
    )
    a, b = (
        whole_numbers(shape, data.draw(st.sampled_from(DTYPES)), seed)
        for seed, shape in enumerate(data.draw(shapes).input_shapes)
    )
    expected = np.asarray(a @ b)

    def chunked(values):
        return Chunked(values, data.draw(st.tuples(*[st.integers(1, 4)] * values.ndim)))

    out = chunked(np.ones_like(expected))
    operands = [chunked(x) if data.draw(st.booleans()) else x for x in (a, b)]
    tile = tuple(data.draw(st.lists(st.integers(1, 5), min_size=3, max_size=5)))
    settings = {"tile": tile, "method": method, "read_ahead": read_ahead, "threads": threads}
    held_bytes = data.draw(st.sampled_from([0, 100]))
    matmul(*operands, out, held_bytes=held_bytes, parallel_map=parallel_map, **settings)
    np.testing.assert_array_equal(out.values, expected)
    assert (out.writes == 1).all()
    np.testing.assert_array_equal(matmul(a, b, **settings), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("read_ahead", [True, False])
@pytest.mark.parametrize("tile", [(32, 24, 16), (20, 50, 45), (70, 16, 45), (70, 50, 8)])
def test_panels_with_ragged_edges(dtype, read_ahead, tile):
    a, b = whole_numbers((2, 1, 67, 45), dtype), whole_numbers((3, 45, 50), dtype, 1)
    out = Chunked(np.ones_like(a @ b), (1, 2, 4, 8))
    settings = {"tile": tile, "read_ahead": read_ahead, "threads": 3, "parallel_map": parallel_map}
    matmul(Chunked(a, (1, 1, 8, 8)), b, out, **settings)
    np.testing.assert_array_equal(out.values, a @ b)
    assert (out.writes == 1).all()


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_numpys_own_blas_accumulates_in_place(dtype):
    assert blas._gemm(np.dtype(dtype)) is not None
    a, b, c = (whole_numbers((9, 9), dtype, seed) for seed in range(3))
    expected = c.copy()
    expected[1:6, 2:9] += a[:5, 1:4] @ b[2:5, :7]
    blas.add_product(a[:5, 1:4], b[2:5, :7], c[1:6, 2:9])
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("method", METHODS)
def test_operands_of_any_strides(method):
    x = whole_numbers((24, 24))
    for a in (x.T, x[::-1], x[:, ::-1], np.broadcast_to(x[0], x.shape), x.astype(object)):
        np.testing.assert_array_equal(matmul(a, a, tile=(8, 8, 5), method=method), a @ a)


@pytest.mark.parametrize("method", METHODS)
def test_errstate_and_nan_reach_later_panels(method):
    a = np.ones((4, 4))
    a[:, 3] = 1e200
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        matmul(a, a.T.copy(), tile=(4, 4, 2), method=method)
    assert np.isnan(matmul(np.full((3, 1), np.nan), np.zeros(1), method=method)).all()


@pytest.fixture(params=["ndarray", "memmap", "zarr", "h5py"])
def handles(request, tmp_path):
    """Yield a function that stores values, and returns two handles on them."""
    with h5py.File(tmp_path / "file.h5", "w") as file:

        def store(name, values):
            path = tmp_path / name
            if request.param == "ndarray":
                copy = values.copy()
                return copy, copy[...]
            if request.param == "memmap":
                values.tofile(path)
                return [np.memmap(path, values.dtype, "r+", shape=values.shape) for _ in range(2)]
            if request.param == "zarr":
                first = zarr.create_array(path, data=values, chunks=(8, 8), shards=(16, 16))
                return first, zarr.open_array(path)
            return file.create_dataset(name, data=values, chunks=(8, 8)), file[name]

        yield store


@pytest.mark.parametrize("method", METHODS)
def test_stored_arrays_and_out_that_is_an_input(handles, method):
    x, y = whole_numbers((20, 20)), whole_numbers((20, 20), seed=1)
    (a, same_as_a), (b, _), (c, _) = handles("a", x), handles("b", y), handles("c", 0 * x)
    settings = {"tile": (16, 8, 16), "method": method, "threads": 2, "parallel_map": parallel_map}
    assert matmul(a, b, c, **settings) is c
    np.testing.assert_array_equal(c[...], x @ y)
    matmul(a, a, same_as_a, **settings)
    np.testing.assert_array_equal(a[...], x @ x)


@pytest.mark.parametrize(
    ("a", "b", "out"),
    [
        (np.ones(()), np.ones(3), None),
        (np.ones((2, 3)), np.ones((2, 3)), None),
        (np.ones((2, 3, 3)), np.ones((3, 3, 3)), None),
        (np.ones((2, 3)), np.ones((3, 2)), np.zeros((2, 3))),
        (np.ones((2, 3, 3)), np.ones((3, 3)), np.zeros((3, 3))),
        (np.ones((2, 3, 3)), np.ones((3, 3)), np.zeros((1, 3, 3))),
        (np.ones((2, 2)), np.ones((2, 2)), np.zeros((2, 2), int)),
        (np.ones((2, 2), "U1"), np.ones((2, 2)), None),
        (np.ones((2, 2), "m8[s]"), np.ones((2, 2)), None),
    ],
)
def test_numpys_exceptions(a, b, out):
    with pytest.raises((TypeError, ValueError)) as numpys:
        np.matmul(a, b, out=out)
    with pytest.raises(numpys.type):
        matmul(a, b, out)
    assert out is None or not out.any()


@pytest.mark.parametrize("method", METHODS)
def test_out_may_add_leading_axes_and_be_wider(method):
    a = whole_numbers((5, 5), "i1") * 11
    out = matmul(a, a, np.empty((2, 5, 5)), tile=(2, 2, 2), method=method)
    np.testing.assert_array_equal(out, np.matmul(a, a, out=np.empty((2, 5, 5))))
