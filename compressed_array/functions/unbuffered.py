"""`ufunc.at`: updates in place, of which repeated ones all count."""

from typing import Any

import numpy as np

from ..array.array import CompressedArray
from ..array.buffer import store
from ..array.fancy import batch_size, check_bounds, points_in, result_order
from ..array.keys import Basic, Fancy, Masked, parse_key
from ..array.rounding import sample_of
from ..codecs.base import Array
from ..engine.regions import run_shape, shape_of
from ..engine.source import Source
from ..plan.errors import ErrorsOnce
from ..plan.gathering import gather, scatter
from ..plan.layout import Layout
from ..plan.sources import Dense, broadcast, fetch
from ..plan.tiles import Tiles
from ..plan.view import rearranged
from .computing import source_of
from .table import UFUNC_METHODS


def _at(ufunc: np.ufunc, a: Any, indices: Any, *operands: Any) -> Any:
    """Apply every update exactly, so that a lossy array rounds each element once."""
    if not isinstance(a, CompressedArray | np.ndarray) or not a.ndim or not a.size:
        return NotImplemented
    others = [source_of(operand, a) for operand in operands]
    samples = [np.ones(1, other.dtype) for other in others]
    ufunc.at(np.ones(1, a.dtype), [0], *samples)
    if isinstance(a, np.ndarray):
        if not a.flags.c_contiguous or not a.flags.writeable:
            return NotImplemented
        key = _as_points(Layout.contiguous(a.shape, a.dtype), indices)
        offset, shape, strides, _ = key.layout
        target: Source = Dense(np.ndarray(shape, a.dtype, a, offset, strides))
    else:
        key = _as_points(a._layout, indices)
        if ufunc in (np.multiply, np.divide) and a._buffer.history is not None:
            factors = np.unique(np.abs(sample_of(others[0])))
            a._expect_factors(np.append(factors, 1), ufunc is np.divide)
        target = a._view(key.layout)._target()
    check_bounds(key)
    for other in others:
        if np.broadcast_shapes(other.shape, key.shape) != key.shape:
            raise ValueError("array is not broadcastable to correct shape")
    order = np.argsort(result_order(key)).tolist()
    others = [rearranged(broadcast(other, key.shape), order) for other in others]
    shape, rank = tuple([key.shape[axis] for axis in order]), len(key.points)
    batches = Tiles(shape, run_shape(shape, batch_size(a.itemsize) // 2 or 1))
    lossy = isinstance(a, CompressedArray) and a._buffer.codec.is_lossy(a._buffer.dtype)
    exact = store(target) if lossy and len(batches) > 1 else target
    with ErrorsOnce():
        for region in batches:
            tiles = [fetch(other, region) for other in others]
            rows = [tile.reshape(-1, *tile.shape[rank:]) for tile in tiles]
            if type(exact) is Dense:
                places: Any = (*points_in(key, region[:rank]), *region[rank:])
                ufunc.at(exact.array, places, *rows)
            else:
                _update(ufunc, exact, exact, key, region, rows)
    for region in batches if exact is not target else ():
        _update(None, exact, target, key, region, [])
    return None


def _as_points(layout: Layout, indices: Any) -> Fancy:
    """Return any index as integer arrays along leading axes."""
    key = parse_key(layout, indices)
    if isinstance(key, Masked):
        key = parse_key(
            layout, tuple(np.nonzero(indices[0] if type(indices) is tuple else indices))
        )
    if isinstance(key, Basic):
        return Fancy(key.layout.select([None]), [Dense(np.zeros((), np.intp))], (), 0, [0])
    assert isinstance(key, Fancy)
    return key


def _update(
    ufunc: Any, source: Source, target: Source, key: Fancy, region: Any, rows: list[Array]
) -> None:
    """Gather the distinct points of one batch, apply the ufunc if there is one, and scatter."""
    rank = len(key.points)
    sides, rest = source.shape[: len(key.indices)], region[rank:]
    flat = np.ravel_multi_index(points_in(key, region[:rank]), sides)
    distinct, inverse = np.unique(flat, return_inverse=True)
    points = np.unravel_index(distinct, sides)
    values = np.empty((distinct.size, *shape_of(rest)), source.dtype)
    gather(source, points, rest, values)
    if ufunc is not None:
        ufunc.at(values, inverse, *rows)
    scatter(target, points, rest, values)


UFUNC_METHODS["at"] = _at
