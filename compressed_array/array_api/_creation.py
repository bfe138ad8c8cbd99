"""Creation functions. None builds a large dense array, and all results are lossless."""

import math
from typing import Any

import numpy as np

from ..array import creation
from ..array.array import CompressedArray, initial_values, wrap
from ..array.results import is_small
from ..engine.regions import Region
from ..plan.sources import Supplied
from ._array import check_device
from ._lifting import as_numpy, standard

# Passed as `like=`, it brings NumPy's call to the blockwise version.
_LIKE: Any = creation.zeros(0)


@standard("[1, 2], dtype=xp.float32")
def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Any:
    """Return an array of `obj`; that of a compressed array shares its blocks.

    A copy is lossless, since the library that works in it has asked for no rounding.
    """
    check_device(device)
    if isinstance(obj, CompressedArray) and (dtype is None or dtype == obj.dtype):
        return obj.astype(obj.dtype) if copy else obj
    if copy is not None and not copy:
        raise ValueError("only a compressed array of the same dtype can be taken without a copy")
    if isinstance(obj, CompressedArray):
        return obj.astype(dtype)
    return wrap(initial_values(obj, dtype), now=True)


@standard("x")
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """Return an array of another library's values, which are always copied."""
    if isinstance(x, CompressedArray):
        return asarray(x, device=device, copy=copy)
    if copy is not None and not copy:
        raise BufferError("another library's array can't be compressed without a copy")
    return np.from_dlpack(x, device=device)


@standard("1, 10, 2")
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Any:
    """Return evenly spaced values in a half-open interval."""
    check_device(device)
    start, stop = (0, start) if stop is None else (start, stop)
    count = math.ceil((stop - start) / step)
    if is_small((count,), 8):
        return np.arange(start, stop, step, dtype=dtype)
    # As NumPy does: the first two values, once cast, set all the others.
    wanted = np.arange(start, start, step).dtype if dtype is None else dtype
    head = np.array([start, start + step]).astype(wanted)
    head = head.astype(
        np.result_type(head.dtype, np.asarray(stop).dtype) if dtype is None else dtype
    )

    def supply(region: Region) -> Any:
        places = np.arange(*region[0].indices(count)).astype(head.dtype)
        return head[:1] + places * np.diff(head)

    return wrap(Supplied(supply, (count,), head.dtype), now=True)


@standard("0, 1, 5")
def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Any:
    """Return `num` evenly spaced values."""
    check_device(device)
    if num < 2 or is_small((num,), 8) or np.ndim(start) or np.ndim(stop):
        return np.linspace(start, stop, num, endpoint, dtype=dtype)
    ends = np.linspace(start, stop, 2)
    wanted, intervals = ends.dtype if dtype is None else np.dtype(dtype), num - bool(endpoint)

    def supply(region: Region) -> Any:
        places, span = np.arange(*region[0].indices(num)), ends[1] - ends[0]
        step, counted = span / intervals, places.astype(ends.dtype)
        values = (counted * step if step else counted / intervals * span) + ends[0]
        values[places == intervals] = ends[1]
        return (np.floor(values) if wanted.kind in "iu" else values).astype(wanted)

    return wrap(Supplied(supply, (num,), wanted), now=True)


@standard("2, 3, k=1")
def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Any:
    """Return a matrix with ones on one diagonal."""
    check_device(device)
    return np.eye(n_rows, n_cols, k, np.dtype(dtype), like=_LIKE)


@standard("(2, 3), 1.5")
def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Return an array of one value, at once whatever its size."""
    check_device(device)
    return creation.full(shape, fill_value, dtype)


@standard("(2, 3)")
def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Return an array of zeros."""
    return full(shape, 0, dtype=np.dtype(dtype), device=device)


@standard("(2, 3)")
def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Return an array of ones."""
    return full(shape, 1, dtype=np.dtype(dtype), device=device)


@standard("(2, 0)")
def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Return an array to be filled later."""
    return zeros(shape, dtype=dtype, device=device)


@standard("v, v")
def meshgrid(*arrays: Any, indexing: Any = "xy") -> tuple[Any, ...]:
    """Return coordinate matrices from coordinate vectors."""
    return tuple(np.meshgrid(*arrays, indexing=indexing))


empty_like = as_numpy("empty_like", "x[:0, :]")
full_like = as_numpy("full_like", "x, 2")
ones_like = as_numpy("ones_like")
tril = as_numpy("tril")
triu = as_numpy("triu")
zeros_like = as_numpy("zeros_like")
