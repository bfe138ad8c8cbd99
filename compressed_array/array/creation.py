"""Functions that make arrays. None builds the dense array."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from ..codecs.fills import fills_in
from ..engine.regions import Region, Shape, shape_of
from ..plan.layout import as_shape
from ..plan.sources import Supplied, unmasked
from .array import CompressedArray
from .buffer import Buffer
from .foreign import unwrapped
from .hooks import HOOKS
from .inputs import is_dask_array
from .intake import Intake
from .storage_options import StorageOptions, as_chosen, plan_storage


def shape_and_dtype(shape: Any, dtype: Any) -> tuple[Shape, np.dtype[Any]]:
    """Return them as `np.empty` reads them."""
    sides, sample = as_shape(shape), np.empty(0, dtype)
    if any(n < 0 for n in sides):
        raise ValueError(f"negative dimensions are not allowed: shape is {sides}")
    return sides + sample.shape[1:], sample.dtype


def zeros(shape: Any, dtype: Any = float, **storage: Unpack[StorageOptions]) -> CompressedArray:
    """Return an array of zeros, at once whatever its size.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : data-type, optional
    **storage
        As for `CompressedArray`.

    Examples
    --------
    >>> ca.zeros((10**6, 10**6), tolerance=1e-3).compressed_nbytes < 1000
    True
    """
    plan = plan_storage(*shape_and_dtype(shape, dtype), storage)
    return CompressedArray._from_buffer(Buffer(as_chosen(plan.in_ram(), storage)))


def empty(shape: Any, dtype: Any = float, **storage: Unpack[StorageOptions]) -> CompressedArray:
    """Return an array to be filled later; it takes the arguments of `zeros`.

    Examples
    --------
    >>> ca.empty((2, 3), "f4").shape
    (2, 3)
    """
    return zeros(shape, dtype, **storage)


def ones(shape: Any, dtype: Any = float, **storage: Unpack[StorageOptions]) -> CompressedArray:
    """Return an array of ones; it takes the arguments of `zeros`.

    Examples
    --------
    >>> ca.ones(3, int).tolist()
    [1, 1, 1]
    """
    return full(shape, 1, np.dtype(dtype), **storage)


def full(
    shape: Any, fill_value: Any, dtype: Any = None, **storage: Unpack[StorageOptions]
) -> CompressedArray:
    """Return an array of one value, or of an array broadcast to `shape`.

    Parameters
    ----------
    shape : int or tuple of int
    fill_value : scalar or array_like
    dtype : data-type, optional
        By default that of `fill_value`.
    **storage
        As for `CompressedArray`.

    Examples
    --------
    >>> ca.full(2, 0.3, tolerance=0.125).tolist()
    [0.25, 0.25]
    """
    values = fill_value if isinstance(fill_value, CompressedArray) else unmasked(fill_value)
    sides, dtype = shape_and_dtype(shape, values.dtype if dtype is None else dtype)
    if values.ndim:
        return CompressedArray(np.broadcast_to(values, sides), dtype, **storage)
    cell = np.zeros(1, dtype)
    plan = plan_storage(sides, dtype, storage)
    np.copyto(cell, fill_value, casting="unsafe")
    plan = plan.keeping(fills_in(cell))
    plan.codec.round(cell)
    return CompressedArray._from_buffer(Buffer(as_chosen(plan.in_ram(cell.tobytes()), storage)))


def fromfunction(
    function: Callable[..., Any], shape: Any, dtype: Any = float, **kwargs: Any
) -> CompressedArray:
    """Return the array of `function` at every index, computed a tile at a time.

    Parameters
    ----------
    function : callable
        Takes an array of indices for each axis, and works element by element.
    shape : tuple of int
    dtype : data-type, optional
        The dtype of the indices, as in NumPy. The array has that of the function's result.
    **kwargs
        Storage options as for `CompressedArray`; any others go to `function`.

    Examples
    --------
    >>> ca.fromfunction(lambda i, j: i + 10 * j, (2, 2), dtype=int).tolist()
    [[0, 10], [1, 11]]
    """
    storage: Any = {
        name: kwargs.pop(name) for name in StorageOptions.__annotations__ & kwargs.keys()
    }
    sides, _ = shape_and_dtype(shape, dtype)

    def supply(region: Region) -> Any:
        axes = [np.arange(part.start, part.stop).astype(dtype) for part in region]
        values = unmasked(function(*np.meshgrid(*axes, indexing="ij"), **kwargs))
        if values.ndim > len(region):
            raise ValueError(
                f"function gave shape {values.shape} for indices of {shape_of(region)}"
            )
        return values

    values = Supplied(supply, sides, supply(tuple(slice(0, min(n, 1)) for n in sides)).dtype)
    return CompressedArray._from_buffer(Intake(None, values, storage).in_ram())


def asarray(data: Any, dtype: Any = None, **storage: Unpack[StorageOptions]) -> CompressedArray:
    """Return `data` itself if it is a compressed array as asked for, or else a new one.

    Parameters
    ----------
    data : array_like
        A Dask array is computed, and keeps the codec of its chunks.
    dtype : data-type, optional
    **storage
        As for `CompressedArray`. With any of them, the result is a new array, which keeps the
        codec of a compressed one unless another is given.

    Examples
    --------
    >>> a = ca.asarray([1.0, 2.0])
    >>> ca.asarray(a) is a
    True
    """
    if isinstance(inner := unwrapped(data), CompressedArray):
        data = inner
    if is_dask_array(data) and not storage and (dtype is None or dtype == data.dtype):
        data = HOOKS["dask_gather"](data)
    as_asked = isinstance(data, CompressedArray) and (dtype is None or dtype == data.dtype)
    return data if as_asked and not storage else CompressedArray(data, dtype, **storage)
