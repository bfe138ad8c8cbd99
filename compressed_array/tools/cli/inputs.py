"""Opening an array in any supported format, without reading it."""

import argparse
import contextlib
import math
import os
import re
import threading
import tokenize
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._extras import require
from ...array.flash import MappedFlashArray
from ...outofcore.file.device import PathLike
from ...outofcore.file.layout import HEADER_SLOT, MAGIC
from . import netcdf_classic
from .flat import FlatFile

NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


def parse_shape(text: str) -> tuple[int, ...]:
    """Return the lengths in "4,5", "4x5", "(4, 5)" or "4 5", for argparse."""
    lengths = re.split(r"\s*[,xX]\s*|\s+", text.strip("()[] ,"))
    if not all(length.isdecimal() for length in lengths):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape; write one like 100,200,50")
    return tuple(map(int, lengths))


def _parse_dtype(text: str) -> str:
    """Accept names such as FLOAT32 in any case. In a code such as "U4", case has a meaning."""
    return text.lower() if len(text) > 3 and text.lower() in np.sctypeDict else text


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--variable`, `--shape` and `--dtype`, which `open_array` takes."""
    parser.add_argument("--variable", help="which array of a Zarr, HDF5 or netCDF file")
    parser.add_argument("--shape", type=parse_shape, help="of raw binary input, such as 100,200,50")
    parser.add_argument(
        "--dtype", type=_parse_dtype, help="of raw binary input, such as float32 or '>f8'"
    )


def format_of(path: PathLike) -> str:
    """Return "ca", "npy", "zarr", "hdf5", "netcdf" or "raw", going by the content."""
    path = Path(path).expanduser()
    if path.is_dir():
        if not any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
            raise ValueError(f"{path} is a folder, but not a Zarr array or group")
        return "zarr"
    if path.exists() and not (path.is_file() or path.is_block_device()):
        raise ValueError(f"{path} is neither a regular file nor a block device")
    with path.open("rb") as file:
        start = file.read(HEADER_SLOT + len(MAGIC))
    if start.startswith(MAGIC) or start[HEADER_SLOT:] == MAGIC:
        return "ca"
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    if start[:4] in netcdf_classic.MAGICS:
        return "netcdf"
    # HDF5 allows a user's block first, as in MATLAB's files; netCDF-4 is a kind of HDF5.
    if any(start.startswith(_HDF5_MAGIC, offset) for offset in (0, 512, 1024, 2048, 4096)):
        netcdf = path.suffix.lower() in NETCDF_SUFFIXES or b"_NCProperties" in start
        return "netcdf" if netcdf else "hdf5"
    return "raw"


@contextlib.contextmanager
def open_array(
    path: PathLike,
    variable: str | None = None,
    shape: tuple[int, ...] | None = None,
    dtype: DTypeLike | None = None,
    *,
    order: Literal["C", "F"] = "C",
) -> Iterator[Any]:
    """Yield an array with `shape`, `dtype` and thread-safe slicing, which reads only on demand.

    `variable` picks one of a group's arrays. `shape`, `dtype` and `order` describe raw binary.
    """
    name = os.path.expanduser(path)
    kind = format_of(name)
    if variable is not None and kind in ("ca", "npy", "raw"):
        raise ValueError(f"{name} holds one unnamed array, so it has no variable {variable!r}")
    with contextlib.ExitStack() as stack:
        array: Any
        if kind == "raw":
            array = _open_raw(name, shape, dtype, order)
        elif kind == "npy":
            array = _open_npy(name)
        elif kind == "ca":
            array = stack.enter_context(MappedFlashArray.open(name))
        else:
            opener = {"zarr": _open_zarr, "hdf5": _open_hdf5, "netcdf": _open_netcdf}[kind]
            try:
                array = opener(name, variable, stack)
            except ImportError:
                raise
            except Exception as error:  # these libraries raise anything, and seldom name the file
                if name in str(error):
                    raise
                raise ValueError(f"{name} can't be read as {kind}: {error!r}") from error
        if not isinstance(array.dtype, np.dtype) or array.dtype.hasobject:
            raise TypeError(f"{name} holds objects or strings of varying length, not numbers")
        if array.dtype.subdtype:
            raise TypeError(f"the elements of {name} are themselves arrays: {array.dtype}")
        other_dtype = dtype is not None and np.dtype(dtype) != array.dtype
        if other_dtype or (shape is not None and tuple(shape) != array.shape):
            raise ValueError(
                f"{name} says that it holds {array.dtype} of shape {array.shape}; "
                "--shape and --dtype are for raw binary"
            )
        yield array


def _open_raw(
    name: str, shape: tuple[int, ...] | None, dtype: DTypeLike | None, order: Literal["C", "F"]
) -> FlatFile:
    if shape is None or dtype is None:
        raise ValueError(
            f"{name} is not a compressed-array, .npy, Zarr, HDF5 or netCDF file; "
            "if it is raw binary, give its --shape and --dtype"
        )
    dtype = np.dtype(dtype)
    size, needed = os.path.getsize(name), math.prod(shape) * dtype.itemsize
    if size != needed:
        raise ValueError(f"{name} has {size} bytes, but {dtype} of shape {shape} takes {needed}")
    return FlatFile(name, tuple(shape), dtype, 0, order)


def _open_npy(name: str) -> FlatFile:
    try:
        mapped = np.lib.format.open_memmap(name, mode="r")
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"{name} is truncated, damaged or holds objects: {error}") from error
    order: Literal["C", "F"] = "C" if mapped.flags.c_contiguous else "F"
    return FlatFile(name, mapped.shape, mapped.dtype, mapped.offset, order)


def _choose(name: str, arrays: Mapping[str, Any], variable: str | None) -> Any:
    """Return the named array or, without a name, the only one."""
    if variable is None and len(arrays) == 1:
        return next(iter(arrays.values()))
    if variable is not None and variable.strip("/") in arrays:
        return arrays[variable.strip("/")]
    if not arrays:
        raise ValueError(f"{name} holds no array")
    problem = "holds several arrays" if variable is None else f"has no variable {variable!r}"
    raise ValueError(f"{name} {problem}; choose with --variable from {', '.join(sorted(arrays))}")


def _open_zarr(name: str, variable: str | None, stack: contextlib.ExitStack) -> Any:
    zarr = require("zarr", "zarr")
    node = zarr.open(Path(name), mode="r")  # a Path, so that the name is never taken for a URL
    if isinstance(node, zarr.Array):
        if variable is not None:
            raise ValueError(f"{name} is one Zarr array, so it has no variable {variable!r}")
        return node
    members = node.members(max_depth=None)
    return _choose(name, {key: m for key, m in members if isinstance(m, zarr.Array)}, variable)


def _open_hdf5(name: str, variable: str | None, stack: contextlib.ExitStack) -> Any:
    h5py = require("h5py", "hdf5")
    file = stack.enter_context(h5py.File(name, "r"))
    keys: list[str] = []
    file.visit_links(keys.append)
    members = {key: file.get(key) for key in keys}
    arrays = {
        k: m for k, m in members.items() if isinstance(m, h5py.Dataset) and m.shape is not None
    }
    return _choose(name, arrays, variable)


def _open_netcdf(name: str, variable: str | None, stack: contextlib.ExitStack) -> Any:
    # An absolute path, so that the name is never taken for a URL.
    groups = [stack.enter_context(require("netCDF4", "netcdf").Dataset(os.path.abspath(name)))]
    netcdf_classic.check_length(name)
    arrays = {}
    for group in groups:
        groups += group.groups.values()
        for key, array in group.variables.items():
            # A coordinate is taken only by name, so that a file of one field needs no choice.
            if variable is not None or array.dimensions != (key,):
                arrays[f"{group.path}/{key}".strip("/")] = array
    return _NetcdfVariable(_choose(name, arrays, variable))


class _NetcdfVariable:
    """A variable as plain ndarrays: fill values stay, except that packed ones become NaN."""

    _library_lock = threading.Lock()  # libnetcdf is not thread-safe

    def __init__(self, variable: Any) -> None:
        self._variable = variable
        self._packed = bool({"scale_factor", "add_offset"} & set(variable.ncattrs()))
        variable.set_auto_mask(self._packed)
        variable.set_auto_chartostring(False)
        self.shape, self.ndim = tuple(variable.shape), variable.ndim
        self.chunks = variable.chunking() if isinstance(variable.chunking(), list) else None
        sample = np.asarray(variable[(slice(0, 1),) * self.ndim or ...])
        self.dtype = np.result_type(sample.dtype, np.float32) if self._packed else sample.dtype

    def __getitem__(self, key: Any) -> NDArray[Any]:
        with self._library_lock:
            values = self._variable[... if isinstance(key, tuple) and not key else key]
        if self._packed:
            values = np.ma.filled(np.ma.asarray(values).astype(self.dtype), np.nan)
        return np.asarray(values, self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)
