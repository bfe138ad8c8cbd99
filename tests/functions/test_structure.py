"""Views, joins, rearrangements, selections and mutators, against NumPy."""

import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.lib.stride_tricks import sliding_window_view

import compressed_array as ca
from compressed_array.functions import protocols
from tests import kit

pytestmark = pytest.mark.usefixtures("tiny")

SHAPES = hnp.array_shapes(min_dims=1, max_dims=3, min_side=2, max_side=7)
DTYPES = ("f8", "f4", "i2", "u1", "c16", "?", ">f8")
some_examples = settings(max_examples=settings.default.max_examples * 3 // 10)


class Arguments:
    """Draws each named argument once, so that both sides of a comparison get the same."""

    def __init__(self, data, array):
        rank, side = array.ndim, max(array.shape, default=1)
        axis = st.integers(-rank, max(0, rank - 1))
        count = st.integers(0, 3)
        index = st.integers(-side, side)
        width = st.integers(0, 9) | st.integers(0, 2)
        self._data = data
        self._strategies = {
            "axis": axis | axis | axis | st.integers(-rank - 1, rank),
            "optional": axis | st.none(),
            "axes": st.lists(axis, max_size=3).map(tuple),
            "k": st.integers(-4, 4),
            "shift": st.integers(-20, 20),
            "count": count,
            "counts": st.lists(count, min_size=1, max_size=4),
            "index": index,
            "indices": st.lists(index, max_size=6) | st.lists(st.integers(-2, 1), max_size=6),
            "slice": st.slices(side),
            "order": st.sampled_from("CFAK"),
            "mode": st.sampled_from(["raise", "wrap", "clip"]),
            "flag": st.booleans(),
            "dtype": st.sampled_from([None, *DTYPES]),
            "scalar": st.sampled_from([0, -3, 300, 2.5, True, 1j, np.float32(2), np.int8(4)]),
            "widths": width
            | st.tuples(width, width)
            | st.lists(st.tuples(width, width), min_size=rank, max_size=rank),
        }

    def __getattr__(self, name):
        value = self._data.draw(self._strategies[name.rstrip("2")], label=name)
        setattr(self, name, value)
        return value


def side(a, d):
    return a.shape[d.optional] if d.optional is not None and a.ndim else a.size


VIEWS = {
    "reshape": lambda a, d: np.reshape(a, (d.count + 1, -1), order=d.order),
    "ravel": lambda a, d: np.ravel(a, d.order),
    "transpose": lambda a, d: np.permute_dims(a, d.axes or None),
    "matrix_transpose": lambda a, d: np.linalg.matrix_transpose(a),
    "moveaxis": lambda a, d: np.moveaxis(a, d.axis, d.axis2),
    "rollaxis": lambda a, d: np.rollaxis(a, d.axis, d.k),
    "swapaxes": lambda a, d: np.swapaxes(a, d.axis, d.axis2),
    "squeeze": lambda a, d: np.squeeze(a[None], d.optional),
    "expand_dims": lambda a, d: np.expand_dims(a, d.axes),
    "atleast": lambda a, d: (np.atleast_1d(a), np.atleast_2d(a), np.atleast_3d(a, a)[1]),
    "flip": lambda a, d: np.flip(a, d.optional),
    "fliplr": lambda a, d: (np.flipud(a), np.fliplr(a)),
    "rot90": lambda a, d: np.rot90(a, d.k, (d.axis, d.axis2)),
    "split": lambda a, d: np.split(a, d.count, d.axis),
    "array_split": lambda a, d: np.array_split(a, d.counts, d.axis),
    "hsplit": lambda a, d: np.hsplit(a, [1]) + np.vsplit(a, [2]) + np.dsplit(a, 1),
    "unstack": lambda a, d: np.unstack(a[..., None], axis=d.axis),
    "broadcast_to": lambda a, d: np.broadcast_to(a, (d.count, *a.shape)),
    "diagonal": lambda a, d: np.diagonal(a, d.k, d.axis, d.axis2),
    "linalg.diagonal": lambda a, d: np.linalg.diagonal(a, offset=d.k),
    "diag": lambda a, d: np.diag(a, d.k),
    "parts": lambda a, d: (np.real(a), np.imag(a)),
    "windows": lambda a, d: sliding_window_view(a, d.count + 1, d.axis),
    "trim_zeros": lambda a, d: np.trim_zeros(a.reshape(-1), "fb"[d.count % 2 : d.count2 + 2]),
    "real_if_close": lambda a, d: np.real_if_close(a, 50 if d.flag else 0.5),
}

RESULTS = {
    "copy": lambda a, d: np.copy(a, d.order),
    "astype": lambda a, d: np.astype(a, d.dtype or "c8"),
    "zeros_like": lambda a, d: np.zeros_like(a, d.dtype, d.order),
    "ones_like": lambda a, d: np.ones_like(a, d.dtype, shape=d.counts),
    "full_like": lambda a, d: np.full_like(a, d.scalar, d.dtype),
    "full_like of an array": lambda a, d: np.full_like(a, a[:1], order=d.order),
    "like=": lambda a, d: (
        np.eye(d.count + 3, d.count2, d.k, d.dtype, like=a),
        np.tri(d.count + 2, k=d.k, like=a),
        np.full(d.counts, d.scalar, like=a),
        np.asarray(a, d.dtype, like=a),
    ),
    "where": lambda a, d: np.where(a != 0, a[::-1], d.scalar),
    "where, mixed": lambda a, d: np.where(a, np.arange(a.shape[-1], dtype="i1"), a[..., :1]),
    "clip": lambda a, d: np.clip(a, d.scalar if d.flag else None, d.scalar2 if d.flag2 else None),
    "clip to arrays": lambda a, d: np.clip(1, a[::-1], a),
    "round": lambda a, d: (np.round(a, d.k), np.around(a / 7, d.k)),
    "isclose": lambda a, d: np.isclose(a / 0, a[::-1] / a, d.count, atol=a, equal_nan=d.flag),
    "nan_to_num": lambda a, d: np.nan_to_num(a / a[::-1], nan=d.k, posinf=d.optional),
    "select": lambda a, d: np.select([a == 1, a != 2], [a, d.scalar], d.scalar2),
    "choose": lambda a, d: np.choose((a != 0) * d.count, [a, d.scalar, a[:1]], mode=d.mode),
    "unary": lambda a, d: (np.angle(a, d.flag), np.isreal(a), np.iscomplex(a), np.sinc(a)),
    "infinities": lambda a, d: (np.isposinf(a / 0), np.isneginf(a / 0), np.fix(a / 3)),
    "triangles": lambda a, d: (np.tril(a, d.k), np.triu(a, d.k)),
    "diagflat": lambda a, d: np.diagflat(a[..., :2], d.k),
    "polyval": lambda a, d: np.polyval(d.counts, a),
    "interp": lambda a, d: np.interp(a, [-4, 0, 5], [1, 3, 0], left=d.optional),
    "equality": lambda a, d: (
        np.array_equal(a / a, a / a, d.flag),
        np.array_equal(a, a[::-1]),
        np.array_equiv(a[:1], a),
        np.array_equiv(a, d.counts),
        np.allclose(a, a[::-1], atol=d.shift),
    ),
    "concatenate": lambda a, d: np.concatenate([a, np.ones(a.shape, "i1"), a[d.slice]], d.optional),
    "concatenate, cast": lambda a, d: np.concatenate((a, a), d.axis, dtype=d.dtype),
    "stack": lambda a, d: np.stack([a, a[::-1], np.ones(a.shape, "f4")], d.axis),
    "stacks": lambda a, d: [f([a, a]) for f in (np.hstack, np.vstack, np.dstack, np.column_stack)],
    "append": lambda a, d: np.append(a, d.scalar if d.flag else a, d.optional),
    "block": lambda a, d: (np.block(a), np.block([[a, a], [a, a]]), np.block([a, d.scalar])),
    "roll": lambda a, d: np.roll(a, d.shift, d.optional),
    "roll, several axes": lambda a, d: np.roll(a, d.counts, d.axes),
    "rolls fused": lambda a, d: a * np.roll(a, d.k, 0) + np.roll(a, (d.k2, 1), (-1, 0)),
    "fftshift": lambda a, d: (np.fft.fftshift(a, d.optional), np.fft.ifftshift(a, d.axes or None)),
    "tile": lambda a, d: np.tile(a, d.counts if d.flag else d.k),
    "resize": lambda a, d: np.resize(a, [3 * n for n in d.counts]),
    "repeat": lambda a, d: np.repeat(a, d.k, d.optional),
    "repeat unevenly": lambda a, d: np.repeat(a, np.resize(d.counts, side(a, d)), d.optional),
    "delete": lambda a, d: np.delete(a, [d.index, d.slice, d.indices][d.count % 3], d.optional),
    "delete by mask": lambda a, d: np.delete(a, np.resize(d.counts, side(a, d)) > 1, d.optional),
    "insert": lambda a, d: np.insert(a, d.index, d.scalar if d.flag else d.counts, d.optional),
    "insert several": lambda a, d: np.insert(
        a, d.slice if d.flag else [1, -1, 0, 1], 5, d.optional
    ),
    "insert slices": lambda a, d: np.insert(a, [1, 0], a[:2], 0),
    "meshgrid": lambda a, d: np.meshgrid(
        a[..., :1], d.counts, [1, 2], sparse=d.flag, copy=d.flag2, indexing="xy" if d.k else "ij"
    ),
    "pad constant": lambda a, d: np.pad(a, d.widths, constant_values=(d.scalar, d.scalar2)),
    "pad odd": lambda a, d: np.pad(
        a, (d.count, 1), "reflect" if d.flag else "symmetric", reflect_type="odd"
    ),
    "pad ramp": lambda a, d: np.pad(a, d.widths, "linear_ramp", end_values=(d.k, d.k2)),
    "pad statistic": lambda a, d: np.pad(
        a, d.widths, ["maximum", "minimum", "median", "mean"][d.count], stat_length=d.count2 or None
    ),
    **{
        f"pad {mode}": lambda a, d, mode=mode: np.pad(a, d.widths, mode)
        for mode in ("edge", "wrap", "reflect", "symmetric")
    },
    "diff": lambda a, d: np.diff(a, d.k, d.axis),
    "diff, extended": lambda a, d: np.diff(a, d.count, d.axis, prepend=d.scalar, append=a),
    "ediff1d": lambda a, d: np.ediff1d(a, d.counts if d.flag else None, a if d.flag2 else None),
    "gradient": lambda a, d: np.gradient(a, d.count + 0.3, axis=d.optional, edge_order=d.flag + 1),
    "gradient, uneven": lambda a, d: np.gradient(
        a,
        np.resize(d.counts, a.shape[-1]).cumsum() / 3 + np.arange(a.shape[-1]),
        axis=-1,
        edge_order=d.flag + 1,
    ),
    "nonzero": lambda a, d: (np.flatnonzero(a), np.argwhere(a), np.nonzero(a), np.where(a == 1)),
    "take": lambda a, d: np.take(a, d.indices if d.flag else d.index, d.optional, mode=d.mode),
    "take by array": lambda a, d: np.take(a, (a != 0) * d.k, d.optional, mode=d.mode),
    "take_along_axis": lambda a, d: np.take_along_axis(a, (a[::-1] != 0) * d.k, d.optional),
    "compress": lambda a, d: np.compress(d.counts, a, d.optional),
    "extract": lambda a, d: np.extract((a[::-1] if d.flag else a[1:]) != 0, a),
    "text": lambda a, d: (
        np.array2string(a, threshold=d.count, edgeitems=d.count2),
        np.array_repr(a),
    ),
}

MUTATORS = {
    "copyto": lambda a, d: np.copyto(a, d.scalar, "unsafe" if d.flag else "same_kind", a != 0),
    "copyto from itself": lambda a, d: np.copyto(a, a[::-1][None], where=d.flag or a[:1] != 0),
    "put": lambda a, d: np.put(a, [1, -2, d.k], d.counts, "wrap" if d.flag else "clip"),
    "put by array": lambda a, d: np.put(a, (a != 0) * -1, d.scalar),
    "put_along_axis": lambda a, d: np.put_along_axis(a, (a != 0) * 1, d.count, d.axis),
    "putmask": lambda a, d: np.putmask(a, a[::-1], [d.scalar, d.counts, a[::-1], a[0]][d.count]),
    "place": lambda a, d: np.place(a, a != 1, [d.scalar, d.counts, a[::-1], []][d.count]),
    "fill_diagonal": lambda a, d: np.fill_diagonal(a, d.counts if d.flag else d.scalar, d.flag2),
    "nan_to_num": lambda a, d: np.nan_to_num(np.divide(a, a[::-1], out=a), copy=False) is a,
    "clip": lambda a, d: np.clip(a, 1, 4, out=a) is a,
    "round": lambda a, d: np.round(a, -1, a) is a,
    "take": lambda a, d: np.take(a, np.arange(len(a))[::-1], 0, a) is a,
    "concatenate": lambda a, d: np.concatenate([a[d.k :].copy(), a[: d.k].copy()], out=a) is a,
}


def draw(data, shapes=SHAPES | SHAPES | kit.shapes):
    ours, theirs = data.draw(kit.pairs(shapes, DTYPES))
    if data.draw(st.booleans(), label="transposed"):
        ours, theirs = ours.T, theirs.T
    return ours, theirs, Arguments(data, theirs)


def arrays_in(result):
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays_in(part)]
    return [result] if isinstance(result, np.ndarray | ca.CompressedArray) else []


@pytest.mark.parametrize("name", VIEWS)
@some_examples
@given(data=st.data())
def test_views_write_through_where_numpys_do(name, data):
    ours, theirs, d = draw(data)
    results = kit.assert_agree(VIEWS[name], (ours, d), (theirs, d))
    for actual, expected in zip(*map(arrays_in, results), strict=True):
        if expected.size and theirs.ndim:
            assert np.shares_memory(actual, ours) == np.shares_memory(expected, theirs)
            assert actual.flags.writeable == expected.flags.writeable
            if expected.flags.writeable:
                actual[...] = expected[...] = 1
    kit.assert_same(ours, theirs)


@pytest.mark.parametrize("name", RESULTS)
@some_examples
@given(data=st.data())
def test_results_are_numpys_in_every_part_and_for_ever(name, data):
    ours, theirs, d = draw(data)
    closeness = {"rtol": 1e-5, "atol": 1e-5} if name == "pad statistic" else {}
    results = kit.assert_agree(RESULTS[name], (ours, d), (theirs, d), **closeness)
    ours[...] = theirs[...] = 1
    for actual, expected in zip(*map(arrays_in, results), strict=True):
        key = data.draw(hnp.basic_indices(expected.shape))
        with warnings.catch_warnings(action="ignore"):
            kit.assert_same(actual[key], expected[key], **closeness)


@pytest.mark.parametrize("name", MUTATORS)
@some_examples
@given(data=st.data())
def test_mutators_change_what_numpys_do(name, data):
    ours, theirs, d = draw(data)
    kit.assert_agree(MUTATORS[name], (ours, d), (theirs, d))
    kit.assert_same(ours, theirs)


class Usual:
    """Arguments that are valid for a square matrix."""

    axis, axis2, optional, axes, k, k2, shift, count, count2 = 0, 1, 1, (1, 0), 1, -1, 3, 2, 1
    counts, index, indices, slice, order, mode = (1, 2), 1, (0, 2), np.s_[::2], "C", "wrap"
    flag, flag2, dtype, scalar, scalar2, widths = True, False, "f8", 2.5, 7, 2


@pytest.mark.parametrize(
    "call",
    [*VIEWS.values(), *RESULTS.values(), *MUTATORS.values()],
    ids=[*VIEWS, *RESULTS, *MUTATORS],
)
def test_none_takes_the_dense_fallback(call, build):
    dense = kit.sample((6, 6))
    with mock.patch.object(protocols, "run_dense", side_effect=AssertionError("ran dense")):
        kit.assert_agree(
            call, (build(dense, block_shape=(4, 4)), Usual), (dense, Usual), rtol=1e-12
        )
