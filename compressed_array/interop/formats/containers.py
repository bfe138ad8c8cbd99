"""The named arrays of Zarr, HDF5, netCDF and TIFF files, as their libraries open them."""

import contextlib
import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..._extras import require
from ...array.foreign import entering
from . import netcdf_classic
from .variables import Variable


class Member(NamedTuple):
    """An array that is yet to be opened. A coordinate is taken only by name."""

    open: Callable[[], Any]
    is_coordinate: bool = False
    is_labelled: bool = False
    """Whether its dimensions have names, so that xarray can open it."""


Members = dict[str, Member]
"""By name, which is empty if the file is one unnamed array."""

_NETCDF_MARKS = {"_NCProperties", "_Netcdf4Dimid", "_nc3_strict"}


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


@contextlib.contextmanager
def closing(file: Any, library: str) -> Iterator[Any]:
    """Yield a library's file, and close it in that library's turn."""
    try:
        yield file
    finally:
        with entering(library):
            file.close()


def zarr_members(name: str, stack: contextlib.ExitStack, zipped_at: str | None = None) -> Members:
    """Open a folder, or what lies at a path inside a zip file."""
    zarr = require("zarr", "zarr")
    if _is_installed("imagecodecs"):
        importlib.import_module("imagecodecs.numcodecs").register_codecs(verbose=False)
    store = Path(name)  # so that the name is never taken for a URL
    if zipped_at is not None:
        store = stack.enter_context(zarr.storage.ZipStore(store, mode="r"))
    node = zarr.open(store, mode="r", path=zipped_at)
    found = [("", node)] if isinstance(node, zarr.Array) else node.members(max_depth=None)
    return {key: _zarr_member(key, array) for key, array in found if isinstance(array, zarr.Array)}


def _zarr_member(key: str, array: Any) -> Member:
    attributes = dict(array.attrs)
    axes = attributes.get("_ARRAY_DIMENSIONS")
    # In format 2, xarray's fill value is Zarr's own.
    if axes is not None and array.metadata.zarr_format == 2 and array.fill_value is not None:
        attributes["_FillValue"] = array.fill_value
    axes = axes or getattr(array.metadata, "dimension_names", None) or ()
    opener = functools.partial(Variable, array, attributes, array.fill_value)
    return Member(
        opener, list(axes) == [key.rpartition("/")[2]], bool(key and (axes or not array.shape))
    )


def hdf5_members(name: str, stack: contextlib.ExitStack) -> Members:
    """Open HDF5; by netCDF4 if it is netCDF-4, whose names and lengths only that gets all right."""
    if _is_installed("netCDF4") and not _is_installed("h5py"):
        return netcdf_members(name, stack)
    h5py = require("h5py", "hdf5")
    with entering("h5py"), contextlib.ExitStack() as opened:
        file = opened.enter_context(closing(h5py.File(name, "r"), "h5py"))
        keys: list[str] = []
        file.visit_links(keys.append)
        linked = {key: file.get(key) for key in keys}
        arrays = {
            k: x for k, x in linked.items() if isinstance(x, h5py.Dataset) and x.shape is not None
        }
        marks = {mark for x in (file, *arrays.values()) for mark in x.attrs}
        # An old library's file may have no mark of its own, only dimensions and CF's attribute.
        is_netcdf = marks & _NETCDF_MARKS or marks >= {"DIMENSION_LIST", "Conventions"}
        if not (is_netcdf and _is_installed("netCDF4")):
            stack.enter_context(opened.pop_all())
            return {
                key: Member(functools.partial(_hdf5_variable, array), array.is_scale)
                for key, array in arrays.items()
            }
    return netcdf_members(name, stack)


def _hdf5_variable(array: Any) -> Variable:
    if _is_installed("hdf5plugin"):
        importlib.import_module("hdf5plugin")  # which registers its filters
    with entering("h5py"):
        settings, known = array.id.get_create_plist(), require("h5py", "hdf5").h5z.filter_avail
        for code, _, _, label in map(settings.get_filter, range(settings.get_nfilters())):
            if not known(code):
                needed = f"the HDF5 filter {code} ({label.decode(errors='replace')})"
                raise ImportError(f"{array.name} needs {needed}: pip install hdf5plugin")
        return Variable(array, array.attrs, array.fillvalue if array.dtype.kind in "iuf" else None)


def netcdf_members(name: str, stack: contextlib.ExitStack) -> Members:
    """Open netCDF of any version."""
    library, members = require("netCDF4", "netcdf"), {}
    with entering("netCDF4"):
        # An absolute path, so that the name is never taken for a URL.
        groups = [stack.enter_context(closing(library.Dataset(os.path.abspath(name)), "netCDF4"))]
        netcdf_classic.check_length(name)
        for group in groups:
            groups += group.groups.values()
            for key, array in group.variables.items():
                member = Member(
                    functools.partial(_netcdf_variable, array), array.dimensions == (key,), True
                )
                members[f"{group.path}/{key}".strip("/")] = member
    return members


def _netcdf_variable(array: Any) -> Variable:
    with entering("netCDF4"):
        array.set_auto_maskandscale(False)
        array.set_auto_chartostring(False)
        if isinstance(array.datatype, require("netCDF4", "netcdf").VLType):
            raise TypeError(f"{array.name} holds strings or lists of varying length, not numbers")
        return Variable(array, vars(array))


def tiff_members(name: str, stack: contextlib.ExitStack) -> Members:
    """Open a TIFF's series, which are numbered from 0 if there are several."""
    zarr = require("zarr", "tiff")
    file = stack.enter_context(require("tifffile", "tiff").TiffFile(name))

    def open_series(series: Any) -> Variable:
        array = zarr.open(stack.enter_context(series.aszarr(level=0)), mode="r")
        return Variable(array, {}, series.keyframe.nodata)

    names = map(str, range(len(file.series))) if len(file.series) > 1 else [""]
    pairs = zip(names, file.series, strict=False)
    return {key: Member(functools.partial(open_series, series)) for key, series in pairs}
