"""NumPy as the oracle: its result, or its exception."""

import contextlib
import warnings
from unittest import mock

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import compressed_array as ca
from compressed_array.array import limits, residency
from compressed_array.engine import _engine, grid
from compressed_array.plan import tiles


@contextlib.contextmanager
def tiny_units(state="blocked"):
    """Make small arrays take the paths of large ones: deferred, in many blocks and tiles.

    They stay "blocked"; or become "resident" and still go through the engine; or the pool is so
    small that they keep "moving" between the two, and some operations go straight to NumPy.
    """
    pool, small = {"blocked": (0, 0), "resident": (0.8, 0), "moving": (6e-5, 64)}[state]
    with (
        limited(SMALL_BYTES=small, FUSED_BYTES=4 * small, WHOLE_SHARE=0, RESIDENT_SHARE=pool),
        mock.patch.multiple(
            residency, PLAIN_RATIO=1.3 * bool(pool), BUSY_PLAIN_RATIO=2 * bool(pool)
        ),
        mock.patch.object(tiles, "TILE_BYTES", 128),
        mock.patch.object(grid, "BLOCK_BYTES", 64),
    ):
        yield


@contextlib.contextmanager
def limited(**settings):
    """Change how much is handed straight to NumPy, or stays resident."""
    try:
        with mock.patch.multiple(limits, **settings):
            _engine.renew_limits()
            yield
    finally:
        _engine.renew_limits()


def assert_same(actual, expected, rtol=0, atol=0):
    """Assert equal values, shapes and dtypes, and a scalar exactly where NumPy gives one."""
    if isinstance(expected, tuple | list):
        assert isinstance(actual, type(expected))
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol=rtol, atol=atol)
    elif isinstance(expected, np.ndarray | np.generic):
        kinds = np.ndarray | ca.CompressedArray if isinstance(expected, np.ndarray) else np.generic
        assert isinstance(actual, kinds), type(actual)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if (rtol or atol) and expected.dtype.kind in "fc":
            np.testing.assert_allclose(np.asarray(actual), expected, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(np.asarray(actual), expected)
    else:
        assert type(actual) is type(expected)
        np.testing.assert_equal(actual, expected)


def assert_agree(call, ours, theirs, **closeness):
    """Assert that `call(*ours)` returns what `call(*theirs)` does, or raises its exception."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = call(*theirs)
        except Exception as error:
            kind = next(k for k in type(error).__mro__ if k.__module__ in _PUBLIC)
            with np.testing.assert_raises(kind):
                call(*ours)
            return None, None
        actual = call(*ours)
        assert_same(actual, expected, **closeness)
    return actual, expected


_PUBLIC = ("builtins", "numpy.exceptions", "numpy.linalg")

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6) | hnp.array_shapes(
    min_dims=1, max_dims=3, min_side=2, max_side=9
)


def sample(shape, dtype="f8", seed=0):
    """Return small whole numbers, which every rounding codec of the tests keeps exactly."""
    generator = np.random.default_rng(seed)
    values = generator.integers(-9, 10, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.integers(-9, 10, shape)
    return np.asarray(values > 0 if np.dtype(dtype).kind == "b" else values).astype(dtype)


@st.composite
def storage_options(draw, shape):
    """Blocks that need not divide the shape, either order, and caches down to one block."""
    sides = st.tuples(*[st.integers(1, n + 1) for n in shape])
    blocks = st.fixed_dictionaries({"block_shape": sides})
    runs = st.fixed_dictionaries({"block_length": st.integers(1, 20)})
    return draw(blocks | blocks | runs | st.just({})) | {
        "transposed": draw(st.booleans()),
        "cache_bytes": draw(st.sampled_from([None, 0, 200])),
    }


@st.composite
def pairs(draw, shape=shapes, dtypes=("f8", "f4", "i2", "u1", "c16", "?")):
    """A compressed array and an ndarray with the same values."""
    sides = shape if isinstance(shape, tuple) else draw(shape)
    dense = sample(sides, draw(st.sampled_from(dtypes)), draw(st.integers(0, 99)))
    return ca.CompressedArray(dense, **draw(storage_options(sides))), dense
