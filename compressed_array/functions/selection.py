"""Finding elements, and taking them by index or by condition."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._options import current_options
from ..array.array import CompressedArray
from ..array.buffer import Buffer
from ..array.storage_options import plan_storage
from ..engine.regions import c_steps, whole
from ..engine.source import Source
from ..plan.elementwise import cast
from ..plan.execute import copy_into
from ..plan.marked import Marked
from ..plan.sources import Dense
from ..plan.targets import guarded
from ..plan.view import sliced
from .building import any_array, compressed, deliver, pointwise, with_side
from .table import implements

_INDEX = np.dtype(np.intp)


def _marked_places(a: Any, shape: tuple[int, ...], stacked: bool = False) -> list[Any]:
    """Return the indices of the non-zero elements, as if `a` had `shape`: an array for each axis.

    They are ndarrays unless that would exceed the memory budget. `stacked` makes one matrix.
    """
    mask = a.astype(bool, copy=False)._source()
    # Tiles are sized for the indices that they can yield.
    marked = Marked(mask, cast(mask, _INDEX))
    rank = len(shape)
    sides, count = ((marked.total, rank), 1) if stacked else ((marked.total,), rank)
    row_bytes = rank * _INDEX.itemsize
    results: list[Source]
    if marked.total * row_bytes <= current_options().memory:
        results = [Dense(np.empty(sides, _INDEX)) for _ in range(count)]
    else:
        blocks = marked.block_length(row_bytes), *sides[1:]
        plan = plan_storage(sides, _INDEX, {"block_shape": blocks})
        results = [plan.in_ram() for _ in range(count)]
    targets = list(map(guarded, results))
    for lot in marked.lots(row_bytes):
        places, rest = [], lot.flat_indices()
        for step in c_steps(shape)[:-1]:
            places.append(rest // step)
            rest -= places[-1] * step
        parts = [np.stack([*places, rest], 1)] if stacked else [*places, rest]
        for own, span in lot.stretches():
            for target, indices in zip(targets, parts, strict=True):
                copy_into(sliced(target, [span, *whole(sides[1:])]), Dense(indices[own]))
    return [
        result.array if isinstance(result, Dense) else CompressedArray._from_buffer(Buffer(result))
        for result in results
    ]


@implements(np.nonzero)
def nonzero(a: Any) -> Any:
    return tuple(_marked_places(a, a.shape)) if _searchable(a) else NotImplemented


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return _marked_places(a, (a.size,))[0] if _searchable(a) else NotImplemented


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return _marked_places(a, a.shape, stacked=True)[0] if _searchable(a) else NotImplemented


def _searchable(a: Any) -> bool:
    return bool(a.ndim and a.size and a.dtype.kind != "V")


def as_indices(indices: Any, casting: Any) -> Any:
    """Return an array of integers as `take` and `put` read them, where True is 1."""
    if isinstance(indices, CompressedArray | np.ndarray):
        return indices.astype(_INDEX, casting=casting, copy=False)
    return np.asarray(indices, _INDEX)


def index_key(indices: Any, shape: tuple[int, ...], mode: Any) -> tuple[Any, ...]:
    """Return an index array for each axis of `shape`, from flat indices under NumPy's `mode`."""
    size = math.prod(shape)
    # NumPy spells each mode in several ways; this shows which one it is.
    try:
        wraps = bool(np.take([1, 0], 2, mode=mode))
    except IndexError:
        wraps = None
    if not size and indices.size:
        raise IndexError("cannot index an axis of length 0")
    if wraps is None and len(shape) == 1:
        return (indices,)

    def coordinate(flat: Any, step: int, length: int) -> Any:
        if wraps is None and flat.size and not -size <= flat.min() <= flat.max() < size:
            bad = flat.max() if flat.max() >= size else flat.min()
            raise IndexError(f"index {bad} is out of bounds for size {size}")
        return (np.clip(flat, 0, size - 1) if wraps is False else flat) // step % length

    functions = [
        functools.partial(coordinate, step=step, length=length)
        for step, length in zip(c_steps(shape), shape, strict=True)
    ]
    if isinstance(indices, CompressedArray) and indices.ndim:
        return tuple([pointwise(function, indices) for function in functions])
    return tuple([function(np.asarray(indices)) for function in functions])


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a = any_array(a)
    if not a.size or not a.ndim or a.dtype.hasobject:
        return NotImplemented
    a, indices = compressed(a), as_indices(indices, "same_kind")
    if axis is None:
        taken = a[index_key(indices, a.shape, mode)]
    else:
        axis = normalize_axis_index(axis, a.ndim)
        (places,) = index_key(indices, (a.shape[axis],), mode)
        taken = a[(*[slice(None)] * axis, any_array(places))]
    if out is None:
        return taken
    if isinstance(out, CompressedArray | np.ndarray) and not np.can_cast(out.dtype, a.dtype):
        return NotImplemented  # NumPy's releases disagree
    return deliver(compressed(taken)._snapshot(), out, casting="unsafe")


def along_axis_key(arr: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    """Return the key that `take_along_axis` and `put_along_axis` stand for."""
    if axis is None:
        if indices.ndim != 1:
            raise ValueError("when axis=None, `indices` must have a single dimension.")
    else:
        axis = normalize_axis_index(axis, arr.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if axis is None:
        return index_key(indices.astype(_INDEX), arr.shape or (1,), "raise")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key: list[Any] = [*np.indices(with_side(arr.shape, axis, 0), sparse=True)]
    key[axis] = indices
    return tuple(key)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    if not arr.ndim or arr.dtype.hasobject:
        return NotImplemented
    return compressed(arr)[along_axis_key(arr, indices, axis)]


def _flat_where(condition: Any, a: Any) -> Any:
    """Return the elements in C order where `condition` holds; the two may differ in size."""
    mask = condition.astype(bool, copy=False)
    if mask.size == a.size and a.ndim:
        return a[mask.reshape(a.shape)]
    mask, common = mask.reshape(-1), min(mask.size, a.size)
    if mask[common:].any():
        raise IndexError(f"the condition holds beyond the array's size of {a.size}")
    return a.reshape(-1)[:common][mask[:common]]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    condition, a = any_array(condition), any_array(a)
    if condition.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    if a.dtype.hasobject:
        return NotImplemented
    if out is None and (axis is None or (a.ndim == 1 and axis in (0, -1))):
        return _flat_where(condition, compressed(a))
    return take(a, np.flatnonzero(condition), axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    arr = any_array(arr)
    return (
        NotImplemented
        if arr.dtype.hasobject
        else _flat_where(any_array(condition), compressed(arr))
    )
