"""Functions that write into their first argument."""

import math
from typing import Any

import numpy as np

from ..array.array import CompressedArray
from ..array.buffer import Buffer, store
from ..array.inputs import Operands, converted, fitted, unshaped
from ..array.rounding import Lineage
from ..array.statements import assign
from ..engine.source import Source
from ..plan.execute import copy_into
from ..plan.sources import Dense, broadcast
from ..plan.view import reshaped
from .building import any_array, flattened
from .rearranging import cycled
from .selection import along_axis_key, as_indices, index_key
from .table import implements, reuses

# NumPy's code only assigns to `a.flat`.
reuses(np.fill_diagonal)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    if not isinstance(dst, CompressedArray | np.ndarray):
        raise TypeError(f"copyto() argument 1 must be an array, not {type(dst).__name__}")
    if not dst.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if not isinstance(where, CompressedArray | np.ndarray):
        where = np.asarray(where, bool)
    if isinstance(src, int | float | complex):
        scalar, src = src, np.empty((), dst.dtype)
        np.copyto(src, scalar, casting)
    operands = Operands([any_array(src), where])
    values, mask = operands.sources
    if values.dtype.hasobject:
        return NotImplemented
    if not np.can_cast(values.dtype, dst.dtype, casting):
        raise TypeError(f"cannot cast {values.dtype} to {dst.dtype} under the rule {casting!r}")
    if mask.dtype != bool:
        raise TypeError(f"where must be boolean, not {mask.dtype}")
    if len(mask.shape) > dst.ndim or np.broadcast_shapes(mask.shape, dst.shape) != dst.shape:
        raise ValueError(f"could not broadcast where mask of shape {mask.shape} into {dst.shape}")
    if isinstance(dst, np.ndarray):
        values, mask = (_apart_from(dst, source) for source in (values, mask))
    values = fitted(converted(values, dst.dtype), dst.shape)
    everywhere = not where.ndim and bool(where)
    marks = None if everywhere else broadcast(mask, dst.shape)
    if isinstance(dst, np.ndarray):
        copy_into(Dense(dst), values, marks)
    else:
        assign(dst, values, Lineage.of(src), marks)
    return None


def _apart_from(dst: Any, source: Source) -> Source:
    overlaps = isinstance(source, Dense) and np.may_share_memory(source.array, dst)
    return store(source) if overlaps else source


def _mask_for(array: Any, mask: Any) -> Any:
    mask = any_array(mask)
    if mask.size != array.size:
        raise ValueError("mask and data must be the same size")
    return mask.astype(bool, copy=False).reshape(array.shape)


def _values_for(array: Any, values: Any, casting: Any) -> Source:
    array._check_writeable()
    if isinstance(values, CompressedArray | np.ndarray):
        np.empty(0, values.dtype).astype(array.dtype, casting=casting)
    else:
        values = np.asarray(values, array.dtype)
    return unshaped(values, array)


def _repeated(values: Source, shape: tuple[int, ...]) -> Source:
    """Return `values` repeated or cut short, in C order, to fill a shape."""
    if values.shape == shape:
        return values
    flat = flattened(values)
    if flat.shape == (1,):
        return broadcast(reshaped(flat, ()), shape)
    return reshaped(cycled(flat, (math.prod(shape),)), shape)


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> Any:
    if not isinstance(a, CompressedArray):
        return NotImplemented
    marks = Operands([_mask_for(a, mask)]).sources[0]
    source = _values_for(a, values, "safe")
    if 0 not in source.shape:
        assign(a, _repeated(source, a.shape), Lineage.of(values), marks)
    return None


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> Any:
    if not isinstance(arr, CompressedArray) or not arr.ndim:
        return NotImplemented
    mask, source = _mask_for(arr, mask), _values_for(arr, vals, "safe")
    if math.prod(source.shape) == 1:
        return putmask(arr, mask, vals)
    if count := int(np.count_nonzero(mask)):
        if 0 in source.shape:
            raise ValueError("Cannot insert from an empty array!")
        arr[mask] = _borrowing(_repeated(source, (count,)))
    return None


def _borrowing(source: Source) -> Any:
    """Return an array of `source` that is only good for one assignment, made at once."""
    return CompressedArray._from_buffer(Buffer(source))


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> Any:
    if not isinstance(a, CompressedArray) or not a.ndim:
        return NotImplemented
    indices, source = as_indices(ind, "safe").reshape(-1), _values_for(a, v, "unsafe")
    if 0 not in source.shape or not a.size:
        key = index_key(indices, a.shape, mode)
        if indices.size:
            a[key] = _borrowing(_repeated(source, indices.shape))
    return None


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> Any:
    # With axis=None, NumPy's releases write to the array, to a copy, or not at all.
    if not isinstance(arr, CompressedArray) or axis is None:
        return NotImplemented
    arr[along_axis_key(arr, indices, axis)] = values
    return None
