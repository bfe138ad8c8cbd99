"""Opening an array in any supported format, without reading it."""

import contextlib
import functools
import importlib
import math
import os
import posixpath
import shutil
import tempfile
import tokenize
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..._extras import require
from ...array.files import Contents, opening
from ...array.flash import MappedFlashArray
from ...engine.stats import Stats
from ...outofcore.file.device import PathLike
from . import containers
from .containers import Member, Members
from .detection import ZARR_METADATA, format_of
from .flat import FlatFile

_CONTAINERS = {
    "zarr": containers.zarr_members,
    "hdf5": containers.hdf5_members,
    "netcdf": containers.netcdf_members,
    "tiff": containers.tiff_members,
}
_COMPRESSED = ("gzip", "bz2", "lzma")


class RawLayout(NamedTuple):
    """What the user says of raw binary."""

    shape: tuple[int, ...] | None = None
    dtype: DTypeLike | None = None
    order: Literal["C", "F"] = "C"

    @property
    def nbytes(self) -> int | None:
        if self.shape is None or self.dtype is None:
            return None
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@contextlib.contextmanager
def open_array(
    path: PathLike,
    variable: str | None = None,
    shape: tuple[int, ...] | None = None,
    dtype: DTypeLike | None = None,
    *,
    order: Literal["C", "F"] = "C",
    names_output: bool = False,
) -> Iterator[Any]:
    """Yield an array with `shape`, `dtype` and thread-safe slicing, which reads only on demand.

    `variable` picks one of a file's arrays; with `names_output`, an unnamed one will do too.
    `shape`, `dtype` and `order` describe raw binary.
    """
    name = os.path.expanduser(path)
    with contextlib.ExitStack() as stack:
        with _naming(name):
            members = members_of(name, RawLayout(shape, dtype, order), stack)
            array = _choose(
                name, members, None if names_output and "" in members else variable
            ).open()
        if array.dtype.hasobject:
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


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # other libraries raise anything, and seldom name the file
        if isinstance(error, ImportError | MemoryError) or name in str(error):
            raise
        raise ValueError(f"{name} can't be read: {type(error).__name__}: {error}") from error


def members_of(name: str, raw: RawLayout, stack: contextlib.ExitStack) -> Members:
    """Return the arrays in a file, which stays open as long as `stack`."""
    kind = format_of(name)
    # Numbers may begin as any short signature does.
    if kind in (*_COMPRESSED, "zip", "tiff") and os.path.getsize(name) == raw.nbytes:
        kind = "raw"
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](name, stack)
    if kind in _COMPRESSED:
        return members_of(_unpacked(importlib.import_module(kind).open(name), stack), raw, stack)
    if kind == "zip":
        return _zip_members(name, raw, stack)
    if kind == "ca":
        return _own_members(name, stack)
    return {"": Member(lambda: _open_npy(name) if kind == "npy" else _open_raw(name, raw))}


def _own_members(name: str, stack: contextlib.ExitStack) -> Members:
    def open_variable(variable: str | None) -> MappedFlashArray:
        return stack.enter_context(MappedFlashArray.open(name, variable=variable))

    with opening(name, False, None, Stats()) as file, contextlib.closing(file):
        records = Contents(file).records
    return {
        record.get("name", ""): Member(
            functools.partial(open_variable, record.get("name")),
            record.get("coordinate", False),
            "name" in record,
        )
        for record in records
    }


@contextlib.contextmanager
def open_dataset(path: PathLike, even_of_one_field: bool) -> Iterator[Any]:
    """Yield the lazy xarray Dataset of a netCDF file, a Zarr group or ours, or else None."""
    name = os.path.expanduser(path)
    with contextlib.ExitStack() as stack:
        with _naming(name):
            dataset = _dataset_in(name, even_of_one_field)
        yield None if dataset is None else stack.enter_context(dataset)


def _dataset_in(name: str, even_of_one_field: bool) -> Any:
    if (kind := format_of(name)) not in ("ca", "netcdf", "hdf5", "zarr"):
        return None
    with contextlib.ExitStack() as stack:
        members = members_of(name, RawLayout(), stack)
    fields = sum(not member.is_coordinate for member in members.values())
    # xarray would leave out the arrays of inner groups.
    is_whole = all(member.is_labelled and "/" not in key for key, member in members.items())
    if not is_whole or fields < (1 if even_of_one_field or kind == "ca" else 2):
        return None
    from ..xarray.backend import Backend

    keywords: dict[str, Any] = {"engine": {"ca": Backend, "zarr": "zarr"}.get(kind, "netcdf4")}
    keywords |= {"consolidated": False} if kind == "zarr" else {}
    opener = functools.partial(require("xarray", "xarray").open_dataset, os.path.abspath(name))
    with opener(decode_cf=False, **keywords) as stored:
        # Masking would make floats of them, which can't hold them all.
        keywords["mask_and_scale"] = {
            key: False
            for key, variable in stored.variables.items()
            if variable.dtype.kind in "iu"
            and variable.dtype.itemsize == 8
            and not variable.attrs.keys() & {"scale_factor", "add_offset", "calendar"}
            and "since" not in str(variable.attrs.get("units"))
        }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* has multiple fill values")
        try:
            return opener(**keywords)
        except ValueError:  # such as for "months since", which no calendar defines
            return opener(decode_times=False, **keywords)


def _choose(name: str, members: Members, variable: str | None) -> Member:
    """Return the named array or, without a name, the only one."""
    if variable is None:
        fields = [member for member in members.values() if not member.is_coordinate]
        if len(choices := fields or list(members.values())) == 1:
            return choices[0]
    elif "" in members:
        raise ValueError(f"{name} holds one unnamed array, so it has no variable {variable!r}")
    elif variable.strip("/") in members:
        return members[variable.strip("/")]
    if not members:
        raise ValueError(f"{name} holds no array")
    problem = "holds several arrays" if variable is None else f"has no variable {variable!r}"
    raise ValueError(f"{name} {problem}; choose with --variable from {', '.join(sorted(members))}")


def _zip_members(name: str, raw: RawLayout, stack: contextlib.ExitStack) -> Members:
    """Open a zipped Zarr store, an .npz, or an archive of one file of any format."""
    archive = stack.enter_context(zipfile.ZipFile(name))
    files = [key for key in archive.namelist() if not key.endswith("/")]
    files = [key for key in files if not key.startswith("__MACOSX/")]
    if stores := [key for key in files if posixpath.basename(key) in ZARR_METADATA]:
        return containers.zarr_members(name, stack, min(map(posixpath.dirname, stores), key=len))
    if len(files) == 1 and not files[0].lower().endswith(".npy"):
        return members_of(_unpacked(archive.open(files[0]), stack), raw, stack)

    def open_member(key: str) -> FlatFile:
        return _open_npy(_unpacked(archive.open(key), stack))

    arrays = [key for key in files if key.lower().endswith(".npy")]
    if files and not arrays:
        raise ValueError(f"{name} holds several files; unzip the one to read: {', '.join(files)}")
    return {key[:-4]: Member(functools.partial(open_member, key)) for key in arrays}


def _unpacked(packed: IO[bytes], stack: contextlib.ExitStack) -> str:
    """Return a temporary copy of a stream, which could only be read from its start."""
    copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="unpacked-"))  # noqa: SIM115
    with packed:
        shutil.copyfileobj(packed, copy)
    copy.flush()
    return copy.name


def _open_raw(name: str, raw: RawLayout) -> FlatFile:
    if raw.shape is None or raw.dtype is None:
        raise ValueError(
            f"{name} is not a compressed-array, .npy, .npz, Zarr, HDF5, netCDF or TIFF file; "
            "if it is raw binary, give its --shape and --dtype"
        )
    dtype, size = np.dtype(raw.dtype), os.path.getsize(name)
    if size != raw.nbytes:
        raise ValueError(
            f"{name} has {size} bytes, but {dtype} of shape {raw.shape} takes {raw.nbytes}"
        )
    return FlatFile(name, tuple(raw.shape), dtype, 0, raw.order, is_raw=True)


def _open_npy(name: str) -> FlatFile:
    try:
        mapped = np.lib.format.open_memmap(name, mode="r")
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"{name} is truncated, damaged or holds objects: {error}") from error
    order: Literal["C", "F"] = "C" if mapped.flags.c_contiguous else "F"
    return FlatFile(name, mapped.shape, mapped.dtype, mapped.offset, order)
