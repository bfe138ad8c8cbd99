"""Running totals, and the ufunc methods `accumulate`, `reduceat` and `outer`."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.array import CompressedArray
from ..codecs.base import Array
from ..engine.source import Source
from ..plan.elementwise import cast
from ..plan.errors import ErrorsOnce
from ..plan.execute import copy_into
from ..plan.folds import has_loop
from ..plan.lanes import Lanes
from ..plan.scans import accumulate
from ..plan.sources import Dense, broadcast
from ..plan.tiles import tile_bytes
from .building import along, any_array, flattened, with_side
from .computing import Output, computes, is_trivial, ones_for, only, source_of
from .reductions import loop_dtype, reduce, without_nan
from .table import UFUNC_METHODS


def _running(
    ufunc: np.ufunc,
    function: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    source = source_of(a, out)
    if is_trivial(source):
        return NotImplemented
    sample = function(ones_for(source), axis=axis, dtype=dtype, out=ones_for(out))
    if sample.dtype.hasobject:
        return NotImplemented
    loop = loop_dtype(ufunc, source, dtype, out)
    if not has_loop(ufunc, loop) or ufunc is np.power:
        return NotImplemented
    if function in (np.nancumsum, np.nancumprod):
        source = without_nan(source, ufunc.identity)
    shape = source.shape
    if isinstance(axis, tuple):
        [axis] = axis
    if axis is None and len(shape) > 1:
        output = Output(function.__name__, (math.prod(shape),), sample.dtype, out, True)
        source, axis, target = flattened(source), 0, output.target
    else:
        axis = normalize_axis_index(axis or 0, len(shape))
        longer = with_side(shape, axis, shape[axis] + bool(include_initial))
        output = Output(function.__name__, longer, sample.dtype, out, True)
        target = output.target
        if include_initial:
            first, target = along(target, axis, slice(1)), along(target, axis, slice(1, None))
            identity = Dense(np.array(ufunc.identity).astype(target.dtype))
            copy_into(first, broadcast(identity, first.shape))
    with ErrorsOnce():
        accumulate(ufunc, cast(source, loop), axis, target)
    return output.result


for _ufunc, _functions in [
    (np.add, [np.cumsum, np.nancumsum, np.cumulative_sum]),
    (np.multiply, [np.cumprod, np.nancumprod, np.cumulative_prod]),
]:
    for _function in _functions:
        computes(_function, compressed=True)(functools.partial(_running, _ufunc, _function))


@computes("accumulate", compressed=True)
def _accumulate(ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    return _running(ufunc, ufunc.accumulate, a, axis, dtype, only(out))


@computes("reduceat")
def _reduceat(
    ufunc: np.ufunc, a: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    out = only(out)
    source = source_of(a, out)
    if is_trivial(source):
        return NotImplemented
    np.logical_or.reduceat(np.ones((1,) * len(source.shape), bool), [0], axis)  # checks the axis
    axis = (axis[0] if isinstance(axis, tuple) else axis) or 0
    axis = normalize_axis_index(axis, len(source.shape))
    typed = isinstance(indices, np.ndarray | CompressedArray)
    starts = np.asarray(indices, None if typed else np.intp).astype(np.intp, casting="safe")
    if starts.ndim != 1:
        raise ValueError(f"the indices of reduceat must have one axis, not {starts.ndim}")
    length, name = source.shape[axis], f"{ufunc.__name__}.reduceat"
    if (outside := starts[(starts < 0) | (starts >= length)]).size:
        raise IndexError(f"index {outside[0]} out-of-bounds in {name} [0, {length})")
    sample = ufunc.reduceat(ones_for(source), [0], axis, dtype, ones_for(out))
    if sample.dtype.hasobject:
        return NotImplemented
    output = Output(name, with_side(source.shape, axis, starts.size), sample.dtype, out)
    source = cast(source, loop_dtype(ufunc, source, dtype, out))
    stops = np.maximum(np.append(starts[1:], length), starts + 1)
    with ErrorsOnce():
        for group in _groups(starts, stops, max(2, tile_bytes() // source.width)):
            target = along(output.target, axis, group)
            _reduce_segments(ufunc, source, axis, starts[group], stops[group], target)
    return output.result


def _groups(starts: Array, stops: Array, room: int) -> Iterator[slice]:
    """Yield consecutive segments that lie within `room` elements, or else one alone."""
    first, count = 0, room
    while first < starts.size:
        ahead = slice(first, first + min(room, 2 * count))
        spans = np.maximum.accumulate(stops[ahead]) - np.minimum.accumulate(starts[ahead])
        count = max(1, int(spans.searchsorted(room, "right")))
        yield slice(first, first + count)
        first += count


def _reduce_segments(
    ufunc: np.ufunc, source: Source, axis: int, starts: Array, stops: Array, target: Source
) -> None:
    low, high, loop = int(starts.min()), int(stops.max()), source.dtype.type
    slab = along(source, axis, slice(low, high))
    if starts.size == 1:
        start = {} if ufunc.identity is None else {"initial": None}
        # A lone element is returned as it is, whatever the identity would make of it.
        if high - low > 1:
            chosen = None if source.dtype.kind in "mM" else loop
            slab = Dense(reduce(ufunc, slab, axis, dtype=chosen, keepdims=True, **start))
        copy_into(target, cast(slab, target.dtype))
        return
    cuts = (starts if stops[-1] == high else np.append(starts, stops[-1])) - low
    wanted = (*[slice(None)] * axis, slice(starts.size))
    lanes = Lanes(slab, [axis], max(high - low, cuts.size) * source.width)
    lanes.map(lambda tile: ufunc.reduceat(tile, cuts, axis, loop)[wanted], slab, target)


def _outer(ufunc: np.ufunc, first: Any, second: Any, **options: Any) -> Any:
    first, second = any_array(first), any_array(second)
    return ufunc(first[(..., *[None] * second.ndim)], second, **options)


UFUNC_METHODS["outer"] = _outer
