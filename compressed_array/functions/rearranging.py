"""Rolling, repeating, inserting and deleting. Results are deferred."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..array.array import CompressedArray, wrap
from ..array.inputs import assignable
from ..engine.regions import Shape
from ..engine.source import Source
from ..plan.joined import join
from ..plan.layout import as_shape
from ..plan.remapped import Periodic, Selected
from ..plan.sources import Broadcast, Dense
from ..plan.view import reshaped
from .building import along, any_array, compressed, flattened, with_side
from .table import implements

_MOST_AXES_CARRIED = 4
"""Each axis doubles the boxes of a flat roll."""


def cycled(source: Source, shape: Shape, start: Shape | None = None) -> Source:
    """Return `source` repeated to fill a shape of its rank."""
    if 0 in shape:
        return Dense(np.empty(shape, source.dtype))
    return Periodic(source, start or (0,) * len(shape), shape)


def _source_and_axis(array: Any, axis: Any) -> tuple[Source, int]:
    source = compressed(array)._snapshot()
    if axis is None:
        return flattened(source), 0
    return source, normalize_axis_index(axis, len(source.shape))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if not a.ndim:
        return NotImplemented
    source, rank = a._snapshot(), 1 if axis is None else a.ndim
    axes = normalize_axis_tuple(0 if axis is None else axis, rank, allow_duplicate=True)
    pairs = np.broadcast(shift, axes)
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    start = [0] * rank
    for distance, k in pairs:
        start[k] -= int(distance)
    if axis is not None:
        return wrap(cycled(source, source.shape, tuple(start)))
    if a.size and a.ndim <= _MOST_AXES_CARRIED:
        return wrap(_rolled_with_carry(source, -start[0], a.ndim - 1))
    return wrap(reshaped(cycled(flattened(source), (a.size,), tuple(start)), a.shape))


def _rolled_with_carry(source: Source, shift: int, axis: int) -> Source:
    """Roll the C order of the axes up to `axis`, in boxes: a flat view would cut across blocks."""
    if not axis:
        return cycled(source, source.shape, (-shift, *[0] * (len(source.shape) - 1)))
    length = source.shape[axis]
    rows, rest = divmod(shift, length)
    parts = [(slice(length - rest, None), rows + 1)] * bool(rest) + [(slice(length - rest), rows)]
    rolled = [_rolled_with_carry(along(source, axis, part), by, axis - 1) for part, by in parts]
    return join(rolled, axis)


def _centring(x: Any, axes: Any, sign: int) -> Any:
    axes = range(x.ndim) if axes is None else as_shape(axes)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


@implements(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _centring(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _centring(x, axes, -1)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    if not isinstance(A, CompressedArray):
        return NotImplemented
    counts = as_shape(reps)
    rank = max(A.ndim, len(counts))
    sides, counts = (1,) * (rank - A.ndim) + A.shape, (1,) * (rank - len(counts)) + counts
    if any(count < 0 for count in counts):
        raise ValueError("negative dimensions are not allowed")
    shape = tuple(map(operator.mul, sides, counts))
    return wrap(cycled(reshaped(A._snapshot(), sides), shape))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    shape = as_shape(new_shape)
    if any(n < 0 for n in shape):
        raise ValueError("all elements of `new_shape` must be non-negative")
    if not a.size or 0 in shape:
        return np.zeros(shape, a.dtype, like=a)
    a = a.astype(np.result_type(a.dtype), copy=False)  # NumPy's concatenates
    return wrap(reshaped(cycled(flattened(a._snapshot()), (math.prod(shape),)), shape))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    source, axis = _source_and_axis(np.atleast_1d(a), axis)
    if isinstance(repeats, CompressedArray | np.ndarray):
        counts = np.asarray(repeats).astype(np.intp, casting="safe")
    else:
        counts = np.asarray(repeats, np.intp)
    length = source.shape[axis]
    if counts.ndim > 1 or counts.size not in (1, length):
        raise ValueError(f"repeats of shape {counts.shape} don't fit an axis of length {length}")
    if length and counts.min() < 0:
        raise ValueError("repeats may not contain negative values.")
    if counts.size == 1:
        each = counts.item()
        return wrap(Selected(source, axis, length * each, lambda places: places // each))
    ends = counts.cumsum()
    total = int(counts.sum())
    return wrap(Selected(source, axis, total, lambda places: ends.searchsorted(places, "right")))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    if not isinstance(arr, CompressedArray):
        return NotImplemented
    source, axis = _source_and_axis(arr, axis)
    length = source.shape[axis]
    if isinstance(obj, slice):
        doomed = range(length)[obj]
        return wrap(_without_range(source, axis, doomed if doomed.step > 0 else doomed[::-1]))
    marks = any_array(obj)
    if marks.dtype == bool:
        if marks.shape != (length,):
            raise ValueError(f"a boolean obj must be one-dimensional, of length {length}")
        return np.compress(~marks, wrap(source), axis)
    places = np.asarray(marks, np.intp if not marks.size and marks is not obj else None)
    np.broadcast_to(False, length)[places]  # raises as NumPy would
    places = np.unique(places.astype(np.intp) % max(1, length))
    if places.size and places[-1] - places[0] < places.size:
        return wrap(_without_range(source, axis, range(places[0], places[-1] + 1)))
    kept_before = places - np.arange(places.size)

    def lookup(kept: Any) -> Any:
        return kept + kept_before.searchsorted(kept, "right")

    return wrap(Selected(source, axis, length - places.size, lookup))


def _without_range(source: Source, axis: int, doomed: range) -> Source:
    start, step, count = doomed.start, doomed.step, len(doomed)
    if not count:
        return source
    if step == 1:
        ends = slice(start), slice(start + count, None)
        return join([along(source, axis, end) for end in ends], axis)

    def lookup(kept: Any) -> Any:
        return kept + np.clip((kept - start) // (step - 1) + 1, 0, count)

    return Selected(source, axis, source.shape[axis] - count, lookup)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    places = None if isinstance(obj, slice) else np.array(obj)
    # NumPy's releases disagree on what a boolean index means here.
    odd = places is not None and places.size and places.dtype.kind != "i"
    if odd or not isinstance(arr, CompressedArray):
        return NotImplemented
    source, axis = _source_and_axis(arr, axis)
    length, rank = source.shape[axis], len(source.shape)
    places = np.arange(*obj.indices(length)) if places is None else places.astype(np.intp)
    if places.ndim > 1:
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    if places.size and not -length <= places.min() <= places.max() <= length:
        raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {length}")
    places, count = np.where(places < 0, places + length, places), places.size
    if count == 1:
        values = values if isinstance(values, CompressedArray) else np.asarray(values, arr.dtype)
        values = values[(*[None] * (rank - values.ndim), ...)]
        values = values if places.ndim else np.moveaxis(values, 0, axis)
        count = values.shape[axis]
    added = assignable(values, arr, with_side(source.shape, axis, count))
    added = wrap(added, now=True)._snapshot()
    if places.size == 1:
        at = places.item()
        before, after = along(source, axis, slice(at)), along(source, axis, slice(at, None))
        return wrap(join([before, added, after], axis))
    order = places.argsort(kind="stable")
    # Where each new slice ends up, then one entry that nothing matches.
    landing, order = np.append(places[order] + np.arange(count), -1), np.append(order, 0)

    def lookup(wanted: Any) -> Any:
        earlier = landing[:-1].searchsorted(wanted)
        return np.where(landing[earlier] == wanted, length + order[earlier], wanted - earlier)

    return wrap(Selected(join([source, added], axis), axis, length + count, lookup))


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    models = np.meshgrid(*[np.empty(2)] * len(xi), copy=copy, sparse=True, indexing=indexing)
    lines = [
        any_array(x).reshape([-1 if n == 2 else 1 for n in model.shape])
        for x, model in zip(xi, models, strict=True)
    ]
    if not copy:
        return type(models)(lines) if sparse else np.broadcast_arrays(*lines)
    shape = np.broadcast_shapes(*[line.shape for line in lines])
    sources = [compressed(line)._snapshot() for line in lines]
    return tuple([wrap(line if sparse else Broadcast(line, shape)) for line in sources])
