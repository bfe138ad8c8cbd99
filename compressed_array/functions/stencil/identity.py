"""Which elements an array stands for, through wrappers, views and second handles on a file."""

import mmap
import os
import types
from typing import Any

import numpy as np

from ...array.array import CompressedArray
from ...array.foreign import library_of
from ...array.inputs import is_dask_array
from ...array.lending import lent_view


def bare(array: Any) -> Any:
    """Return the array to work on: the one that xarray holds in memory, or a lent one's values."""
    if library_of(array) == "xarray":
        inner = getattr(getattr(array, "variable", array), "_data", None)  # `data` would load it
        array = inner if isinstance(inner, np.ndarray | CompressedArray) else array
    # An array that is lent can't leave its plain values, so those are advanced.
    return lent_view(array)


def place_of(array: Any) -> Any:
    """Return what is equal for two views of just the same elements, or handles on them."""
    if isinstance(array := bare(array), CompressedArray):
        return id(array._buffer), array._layout
    if isinstance(array, np.ndarray):
        file, array = _in_file(array) or ("", array)
        return file, array.__array_interface__
    if library_of(array) == "zarr":
        return str(array.store_path)  # stores in memory are equal if their contents are
    return (
        (hash(array.id),) if library_of(array) == "h5py" else id(getattr(array, "variable", array))
    )


def share_memory(a: Any, b: Any) -> bool:
    """Return whether writing to one array may change the other."""
    a, b = bare(a), bare(b)
    if (first := _in_file(a)) and (second := _in_file(b)) and first[0] == second[0]:
        a, b = first[1], second[1]
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (np.ndarray, CompressedArray)):
        return a is b or bool(np.shares_memory(a, b))
    return place_of(a) == place_of(b) and not is_dask_array(a)


def _in_file(array: Any) -> tuple[str, Any] | None:
    """Return a memory map's file, and a stand-in, never to be read, at its place in that file."""
    root = array
    while isinstance(root, np.ndarray) and isinstance(root.base, np.ndarray):
        root = root.base
    is_shared = (
        isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap) and root.mode != "c"
    )
    if not is_shared or not root.filename:
        return None
    offset = array.ctypes.data - root.ctypes.data + root.offset
    interface = array.__array_interface__ | {"data": (mmap.PAGESIZE + offset, True)}
    stand_in = np.asarray(types.SimpleNamespace(__array_interface__=interface))
    return os.path.realpath(root.filename), stand_in
