"""Moving tiles between any sliceable array and scratch buffers, from several threads."""

import contextlib
import math
import os
import tempfile
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protocol import Region, Sliceable, block_shape_of, read_region
from .loops import Shape, split

_CACHE_LINE = 64


def accumulator_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype that NumPy sums products of `dtype` in."""
    return np.dtype("f4") if dtype == np.float16 else dtype


def aligned_empty(shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an uninitialised array that starts on a cache line."""
    if dtype.hasobject:
        return np.empty(shape, dtype)
    raw = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)


def whole(array: Sliceable) -> Region:
    return tuple(slice(0, length) for length in array.shape)


class Mover:
    """Reads and writes the tiles of one product, whose values are of `dtype`."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.accumulator = accumulator_dtype(dtype)
        self._foreign = threading.Lock()

    def _turn(self, array: Sliceable) -> contextlib.AbstractContextManager[Any]:
        # netCDF isn't thread-safe, and zarr loses one of two writes to a shard.
        safe = isinstance(array, np.ndarray) or hasattr(array, "read_into")
        return contextlib.nullcontext() if safe else self._foreign

    def read(self, array: Sliceable, region: Region, into: NDArray[Any]) -> None:
        with self._turn(array):
            read_region(array, region, into)
        if self.accumulator != self.dtype and not np.can_cast(array.dtype, self.dtype):
            into[...] = into.astype(self.dtype)

    def write(self, array: Sliceable, region: Region, values: NDArray[Any]) -> None:
        values = values.astype(self.dtype, copy=False).astype(array.dtype, copy=False)
        with self._turn(array):
            array[region or ...] = values

    def is_ready(self, array: Sliceable) -> bool:
        """Return whether slices of `array` can be multiplied where they lie."""
        return isinstance(array, np.ndarray) and array.dtype == self.dtype == self.accumulator


def _file_of(array: Any) -> str | None:
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    name = getattr(array, "filename", None)
    return os.path.realpath(name) if name else None


def may_overlap(operand: Sliceable, out: Sliceable) -> bool:
    """Return whether writing to `out` may change `operand`, even through a second handle."""
    if isinstance(operand, np.ndarray) and isinstance(out, np.ndarray):
        file = _file_of(out)
        return np.may_share_memory(operand, out) or (file is not None and file == _file_of(operand))
    if hasattr(operand, "store_path") and hasattr(out, "store_path"):  # zarr
        # Two stores may spell one folder differently, so an equal name and shape are enough.
        names = {str(array.store_path).rstrip("/").rpartition("/")[2] for array in (operand, out)}
        return len(names) == 1 and operand.shape == out.shape
    if hasattr(operand, "id") and hasattr(out, "id"):  # h5py
        return bool(operand.id == out.id)
    return operand is out


def set_aside(array: Sliceable, elements: int) -> NDArray[Any]:
    """Return a copy of `array`; in a temporary file if it is stored and has over `elements`."""
    in_memory = isinstance(array, np.ndarray) and _file_of(array) is None
    if in_memory or math.prod(array.shape) <= elements:
        return np.array(array[whole(array)])
    with tempfile.TemporaryFile() as file:
        copy = np.memmap(file, array.dtype, "w+", shape=array.shape)
    for region in split(whole(array), block_shape_of(array), elements):
        read_region(array, region, copy[region])
    return copy
