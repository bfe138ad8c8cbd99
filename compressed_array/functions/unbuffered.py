"""`ufunc.at`: updates in place, of which repeated ones all count."""

import math
from typing import Any

import numpy as np

from ..array.array import CompressedArray
from ..array.buffer import store
from ..array.fancy import batch_size, check_bounds, points_in, result_order
from ..array.keys import Basic, Fancy, Masked, parse_key
from ..array.rounding import Lineage
from ..array.statements import assign
from ..engine.regions import run_shape, shape_of
from ..engine.source import Source
from ..plan.elementwise import applied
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
        is_indexed = False
    else:
        key = _as_points(a._layout, indices)
        view = a._view(key.layout)
        # Indexing finds a few points in the cache.
        is_few = a._buffer.storage is not None and math.prod(key.shape) <= _batch_size(a)
        is_indexed = is_few or a._buffer.codec.is_lossy(a._buffer.dtype)
        target = view._source() if is_indexed else view._target()
    check_bounds(key)
    for other in others:
        if np.broadcast_shapes(other.shape, key.shape) != key.shape:
            raise ValueError("array is not broadcastable to correct shape")
    order = np.argsort(result_order(key)).tolist()
    others = [rearranged(broadcast(other, key.shape), order) for other in others]
    shape, rank = tuple([key.shape[axis] for axis in order]), len(key.points)
    batches = Tiles(shape, run_shape(shape, _batch_size(a)))
    is_staged = is_indexed and len(batches) > 1
    exact = store(target) if is_staged else target
    with ErrorsOnce():
        for region in batches:
            tiles = [fetch(other, region) for other in others]
            rows = [tile.reshape(-1, *tile.shape[rank:]) for tile in tiles]
            points, rest = points_in(key, region[:rank]), region[rank:]
            if type(exact) is Dense and not is_indexed:
                places: Any = (*points, *rest)
                ufunc.at(exact.array, places, *rows)
                continue
            sides = exact.shape[: len(points)]
            flat, inverse = np.unique(np.ravel_multi_index(points, sides), return_inverse=True)
            distinct = np.unravel_index(flat, sides)
            if is_indexed and not is_staged:
                ufunc.at(values := view[distinct], inverse, *rows)
                view[distinct] = values._made_of(view, *operands, by=ufunc)
            else:
                values = np.empty((flat.size, *shape_of(rest)), a.dtype)
                gather(exact, distinct, rest, values)
                ufunc.at(values, inverse, *rows)
                scatter(exact, distinct, rest, values)
    if is_staged:
        changed = applied(np.not_equal, exact, view._snapshot())
        assign(view, exact, Lineage.of(view, *operands, by=ufunc), changed)
    return None


def _batch_size(a: Any) -> int:
    return batch_size(a.itemsize) // 2 or 1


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


UFUNC_METHODS["at"] = _at
