"""Functions that return views, which write through as NumPy's do."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..array.array import CompressedArray
from ..engine.regions import Region
from ..plan.sources import fetch
from ..plan.tiles import map_tiles, tiles_of
from .building import stand_in
from .table import implements, reuses

# NumPy's code for these uses only attributes, methods and indexing.
reuses(
    np.moveaxis,
    np.rollaxis,
    np.flip,
    np.real,
    np.imag,
    np.split,
    np.array_split,
    np.hsplit,
    np.vsplit,
    np.dsplit,
    np.unstack,
    kind="view",
)


@implements(np.reshape, kind="view")
def reshape(
    a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None
) -> Any:
    return a.reshape(shape if newshape is None else newshape, order=order, copy=copy)


@implements(np.ravel, kind="view")
def ravel(a: Any, order: Any = "C") -> Any:
    return a.ravel(order)


@implements(np.transpose, kind="view")
def transpose(a: Any, axes: Any = None) -> Any:
    return a.transpose(axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, kind="view")
def matrix_transpose(x: Any) -> Any:
    return x.mT


@implements(np.swapaxes, kind="view")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    return a.swapaxes(axis1, axis2)


@implements(np.squeeze, kind="view")
def squeeze(a: Any, axis: Any = None) -> Any:
    return a.squeeze(axis)


@implements(np.expand_dims, kind="view")
def expand_dims(a: Any, axis: Any) -> Any:
    return a.reshape(np.expand_dims(stand_in(a), axis).shape)


def _at_least(function: Callable[..., Any]) -> None:
    def raised(array: Any) -> Any:
        model = function(stand_in(array))
        if not isinstance(array, CompressedArray):
            return model
        return array if model.shape == array.shape else array.reshape(model.shape)

    @implements(function, kind="view")
    def handler(*arys: Any) -> Any:
        return raised(arys[0]) if len(arys) == 1 else tuple(map(raised, arys))


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


@implements(np.fliplr, kind="view")
def fliplr(m: Any) -> Any:
    np.fliplr(stand_in(m))
    return m[:, ::-1]


@implements(np.flipud, kind="view")
def flipud(m: Any) -> Any:
    np.flipud(stand_in(m))
    return m[::-1]


@implements(np.rot90, kind="view")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    np.rot90(stand_in(m), k, axes := tuple(axes))
    turned = m[...]
    for _ in range(int(k % 4)):
        turned = np.flip(turned, axes[1]).swapaxes(*axes)
    return turned


@implements(np.broadcast_to, kind="view")
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    layout = array._layout.broadcast(np.broadcast_to(stand_in(array), shape).shape)
    return array._view(layout, writeable=False)


@implements(np.broadcast_arrays, kind="view")
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    models = np.broadcast_arrays(*map(stand_in, args), subok=subok)

    def spread(array: Any, model: Any) -> Any:
        if not isinstance(array, CompressedArray):
            return model
        if array.size != model.size:
            return broadcast_to(array, model.shape)
        return array if array.shape == model.shape else array.reshape(model.shape)

    return tuple(map(spread, args, models))


@implements(np.diagonal, kind="view")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return a.diagonal(offset, axis1, axis2)


@implements(np.linalg.diagonal, kind="view")
def last_axes_diagonal(x: Any, *, offset: Any = 0) -> Any:
    return x.diagonal(offset, -2, -1)


@implements(sliding_window_view, kind="view")
def sliding_windows(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    shape = sliding_window_view(stand_in(x), window_shape, axis).shape
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    strides = (*x.strides, *[x.strides[k] for k in axes])
    return x._view(x._layout._replace(shape=shape, strides=strides), writeable=writeable)


@implements(np.trim_zeros, kind="view")
def trim_zeros(filt: Any, trim: Any = "fb", **axis: Any) -> Any:
    if not filt.size or not filt.ndim:
        return NotImplemented
    # NumPy's answers for a lone zero and a lone one check the arguments, and show what it trims.
    zero = np.zeros((1,) * filt.ndim)
    emptied = np.trim_zeros(zero, trim, **axis).shape
    source = filt._source()

    def corners(region: Region) -> Any:
        marked = fetch(source, region).astype(bool)
        others = [tuple(set(range(marked.ndim)) - {k}) for k in range(marked.ndim)]
        found = [np.flatnonzero(marked.any(rest)) for rest in others]
        return [at[[0, -1]] + part.start for at, part in zip(found, region, strict=True) if at.size]

    boxes = np.array([box for box in map_tiles(corners, tiles_of(source), source) if box])
    key = []
    for k, kept in enumerate(emptied):
        if kept or not boxes.size:
            key.append(slice(None if kept else 0))
        else:
            start = boxes[:, k, 0].min() if "f" in trim.lower() else None
            key.append(slice(start, boxes[:, k, 1].max() + 1 if "b" in trim.lower() else None))
    return filt[tuple(key)]
