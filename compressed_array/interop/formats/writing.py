"""Writing an array in another library's format, a region at a time."""

import contextlib
import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..._extras import require
from ...array.array import CompressedArray, initial_values
from ...array.foreign import declared_fills, entering, library_of
from ...array.rechunking import covering_tiles
from ...codecs.fills import is_conventional
from ...engine.grid import automatic_block_shape
from ...engine.regions import Region, Shape
from ...outofcore.file.placement import staged
from ...plan.sources import fetch
from ...plan.tiles import map_tiles
from .containers import closing
from .detection import format_of
from .flat import FlatFile
from .reading import RawLayout, members_of


def export(
    array: Any,
    path: str,
    kind: str,
    *,
    variable: str,
    order: Literal["C", "F"],
    byte_order: Any,
    overwrite: bool,
) -> None:
    """Write `array` to a file, which gets its name once it is complete."""
    path, values = os.path.expanduser(path), initial_values(array)
    if overwrite:
        check_same_kind(path, kind)
    shape, fills = values.shape, _fills_to_mark(array, values.dtype)
    dtype = values.dtype.newbyteorder("=" if kind in ("zarr", "netcdf") else byte_order or "|")
    chunks, turn = automatic_block_shape(shape, dtype.itemsize), threading.Lock()
    with staged(path, overwrite) as draft, contextlib.ExitStack() as stack:
        target: Any
        if kind in ("npy", "raw"):
            target = _create_flat(draft, kind, shape, dtype, order)
            chunks = target.in_runs().chunks
        elif kind == "zarr":
            target = _create_zarr(draft, shape, dtype, chunks, fills)
        else:
            module, create = (
                ("h5py", _create_hdf5) if kind == "hdf5" else ("netCDF4", _create_netcdf)
            )
            library = require(module, kind)
            with entering(module):
                file = (library.File if kind == "hdf5" else library.Dataset)(draft, "x")
                stack.enter_context(closing(file, module))
                target = create(file, variable, shape, dtype, chunks, fills)

        def copy(region: Region) -> None:
            # Zarr would take a record's swapped bytes as they are.
            tile = fetch(values, region).astype(dtype, copy=False)
            with turn, entering(library_of(target)):
                target[region] = tile

        map_tiles(copy, covering_tiles(values, chunks, values.width), values)


def check_same_kind(path: str, kind: str) -> None:
    """Refuse to put a file in a folder's place, or the reverse."""
    # Only a Zarr store may be replaced with all that is under it; `format_of` refuses any other.
    if os.path.isdir(path) and format_of(path) != kind:
        raise IsADirectoryError(f"{path} is a folder")
    if kind == "zarr" and os.path.isfile(path):
        raise NotADirectoryError(f"{path} is a file, which a Zarr folder can't replace")


def check_replaceable(path: str, variables: Iterable[str]) -> None:
    """Refuse to replace a file that holds named arrays other than `variables`."""
    path = os.path.expanduser(path)
    if not (os.path.isfile(path) or os.path.isdir(path)):
        return
    try:
        with contextlib.ExitStack() as stack:
            names = set(members_of(path, RawLayout(), stack))
    except ImportError:
        raise
    except Exception:  # a damaged file is what one most wants to replace
        return
    if others := sorted(names - {"", *[name.strip("/") for name in variables]}):
        raise ValueError(
            f"{path} holds {', '.join(others)}, which --overwrite would delete with the file; "
            "write to another, or delete it first"
        )


def _fills_to_mark(array: Any, dtype: np.dtype[Any]) -> list[Any]:
    """Return what is surely missing: a far value that was kept might be a boundary condition."""
    fills: Sequence[float] = declared_fills(array)
    if isinstance(array, CompressedArray):
        fills = list(filter(is_conventional, array._buffer.codec.kept))
    if dtype.kind not in "iuf":
        return []
    with np.errstate(all="ignore"):
        return list(np.array([fill for fill in fills if fill == fill]).astype(dtype))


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


def _create_zarr(
    path: str, shape: Shape, dtype: np.dtype[Any], chunks: Shape, fills: list[Any]
) -> Any:
    marks = (
        {"fill_value": fills[0], "attributes": {"missing_value": np.array(fills).tolist()}}
        if fills
        else {}
    )
    with _naming_dtype("Zarr", dtype):
        return require("zarr", "zarr").create_array(
            Path(path),
            shape=shape,
            dtype=dtype,
            chunks=chunks,
            dimension_names=_axes(shape),
            **marks,
        )


def _create_hdf5(
    file: Any, name: str, shape: Shape, dtype: np.dtype[Any], chunks: Shape, fills: list[Any]
) -> Any:
    with _naming_dtype("HDF5", dtype):
        array = file.create_dataset(
            name, shape, dtype, chunks=chunks if shape and all(shape) else None
        )
    if fills:
        array.attrs["missing_value"] = fills
    return array


def _create_netcdf(
    file: Any, name: str, shape: Shape, dtype: np.dtype[Any], chunks: Shape, fills: list[Any]
) -> Any:
    if dtype.kind not in "iuf" or dtype.str[1:] in ("f2", "f16"):
        raise TypeError(f"netCDF has no type for {dtype}; convert to .npy instead")
    axes = list(map(file.createDimension, _axes(shape), shape))
    fill = fills[0] if fills else np.nan if dtype.kind == "f" else False
    array = file.createVariable(name, dtype, axes, chunksizes=chunks or None, fill_value=fill)
    if len(fills) > 1:
        array.missing_value = fills
    return array


def _axes(shape: Shape) -> list[str]:
    return [f"dim_{axis}" for axis in range(len(shape))]
