"""Strategies and the comparison that the tests of the computing families share."""

import contextlib
import warnings
from unittest import mock

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import compressed_array as ca
from compressed_array.functions import protocols
from tests import kit

REAL = ("f8", "f4", "f2", ">f8", "g", "i8", "i1", "u2", ">i4", "?")
NUMBERS = (*REAL, "c16", ">c8")
EVERY = (*NUMBERS, "m8[s]", "M8[D]", "U2", "S2", "i2,f4")

full_shapes = hnp.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=7)
shapes = st.one_of(full_shapes, full_shapes, full_shapes, kit.shapes)


@st.composite
def arrays(draw, shape=shapes, dtypes=EVERY, holes=True):
    """A compressed array, a view or a deferred result, and an ndarray of its values."""
    sides = shape if isinstance(shape, tuple) else draw(shape)
    dtype, seed = np.dtype(draw(st.sampled_from(dtypes))), draw(st.integers(0, 99))
    dense = kit.sample(sides, dtype, seed)
    if holes and dtype.kind in "fcmM" and (share := draw(st.sampled_from([0, 0, 0.1, 0.8]))):
        dense[np.random.default_rng(seed).random(sides) < share] = (
            "NaT" if dtype.kind in "mM" else np.nan
        )
    storage = draw(kit.storage_options(sides))
    if dtype.kind == "f" and draw(st.booleans()):
        storage["tolerance"] = 0.25
    array = ca.CompressedArray(dense, **storage)
    form = draw(st.sampled_from(["stored", "stored", "flipped", "deferred"]))
    if form == "flipped" and sides:
        return array[::-1], dense[::-1]
    if form == "deferred" and sides and dtype in (np.float64, np.int64):
        return array + 1, dense + 1
    return array, dense


def one_axis(rank):
    return st.sampled_from([*range(-rank, rank)] * 3 + [None] * 4 + [rank])


def any_axes(rank):
    several = st.lists(st.sampled_from(range(rank or 1)), unique=True).map(tuple)
    return one_axis(rank) | several


def some(**strategies):
    """Keyword arguments, each of which may be left out."""
    return st.fixed_dictionaries({}, optional=strategies)


@contextlib.contextmanager
def never_dense(allowed=False):
    refuse = mock.patch.object(protocols, "run_dense", side_effect=AssertionError("ran dense"))
    with contextlib.nullcontext() if allowed else refuse:
        yield


def agree(data, call, *pairs, dense_allowed=False, **closeness):
    """Compare with NumPy under a drawn budget, some too small for a lane."""
    ours, theirs = zip(*pairs, strict=True)
    trivial = any(not array.size or not array.ndim for array in theirs)
    memory = data.draw(st.sampled_from([None, None, 3000, 300]), label="memory")
    with ca.options(memory=memory), never_dense(trivial or dense_allowed):
        return kit.assert_agree(call, ours, theirs, **closeness)


def closeness(*dtypes):
    """Tolerances for a different order of sums in the narrowest of these dtypes."""
    floats = [dtype for dtype in dtypes if dtype is not None and np.dtype(dtype).kind in "fc"]
    bound = 16 * max(float(np.finfo(dtype).eps) for dtype in ["f8", *floats])
    return {"rtol": bound, "atol": bound}


def warnings_of(call, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*args, **kwargs)
    return [(warning.category, str(warning.message)) for warning in caught]
