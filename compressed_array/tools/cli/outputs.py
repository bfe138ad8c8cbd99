"""Creating an array in another library's format, to be written a region at a time."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..._extras import require
from ...engine.regions import Shape
from ...outofcore.file.placement import staged
from .flat import FlatFile
from .inputs import HDF5_SUFFIXES, NETCDF_SUFFIXES, format_of

FORMATS = ("ca", "npy", "raw", "zarr", "hdf5", "netcdf")
_BY_SUFFIX = {
    ".npy": "npy",
    ".zarr": "zarr",
    **dict.fromkeys((".raw", ".bin", ".dat"), "raw"),
    **dict.fromkeys(HDF5_SUFFIXES, "hdf5"),
    **dict.fromkeys(NETCDF_SUFFIXES, "netcdf"),
}


def format_for(path: str) -> str:
    """Return the format that a new file's suffix asks for; ours, for any other."""
    return _BY_SUFFIX.get(Path(path).suffix.lower(), "ca")


@contextlib.contextmanager
def create_array(
    path: str,
    kind: str,
    shape: Shape,
    dtype: np.dtype[Any],
    *,
    chunks: Shape,
    variable: str,
    order: Literal["C", "F"],
    overwrite: bool,
) -> Iterator[Any]:
    """Yield an array that takes `array[region] = values`. It gets its name once it is complete."""
    # Only a Zarr store may be replaced with all that is under it; `format_of` refuses any other.
    if overwrite and os.path.isdir(path) and format_of(path) != kind:
        raise IsADirectoryError(f"{path} is a folder")
    if overwrite and kind == "zarr" and os.path.isfile(path):
        raise NotADirectoryError(f"{path} is a file, which a Zarr folder can't replace")
    with staged(path, overwrite) as draft:
        if kind in ("npy", "raw"):
            yield _create_flat(draft, kind, shape, dtype, order)
        elif kind == "zarr":
            zarr = require("zarr", "zarr")
            # Version 3 of the format has no byte order in its dtypes.
            native = dtype.newbyteorder("=")
            with _naming_dtype("Zarr", dtype):
                array = zarr.create_array(Path(draft), shape=shape, dtype=native, chunks=chunks)
            yield array
        elif kind == "hdf5":
            with require("h5py", "hdf5").File(draft, "x") as file:
                chunked = chunks if shape and 0 not in shape else None
                with _naming_dtype("HDF5", dtype):
                    array = file.create_dataset(variable, shape, dtype, chunks=chunked)
                yield array
        else:
            with require("netCDF4", "netcdf").Dataset(draft, "x") as file:
                yield _create_netcdf(file, variable, shape, dtype, chunks)


@contextlib.contextmanager
def _naming_dtype(library: str, dtype: np.dtype[Any]) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{library} refuses this array of {dtype}: {error}") from error


def _create_flat(
    path: str, kind: str, shape: Shape, dtype: np.dtype[Any], order: Literal["C", "F"]
) -> FlatFile:
    offset = 0
    if kind == "npy":
        plain = np.lib.format.drop_metadata(dtype)  # h5py adds some
        offset = np.lib.format.open_memmap(path, "w+", plain, shape, order == "F").offset
    Path(path).touch()
    os.truncate(path, offset + math.prod(shape) * dtype.itemsize)
    return FlatFile(path, shape, dtype, offset, order)


def _create_netcdf(file: Any, name: str, shape: Shape, dtype: np.dtype[Any], chunks: Shape) -> Any:
    if dtype.kind not in "iuf" or dtype.str[1:] in ("f2", "f16"):
        raise TypeError(f"netCDF has no type for {dtype}; convert to .npy instead")
    axes = [file.createDimension(f"dim_{axis}", n) for axis, n in enumerate(shape)]
    return file.createVariable(
        name, dtype.newbyteorder("="), axes, chunksizes=chunks or None, fill_value=False
    )
