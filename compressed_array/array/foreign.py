"""Other libraries' arrays as sources: their locks, masks, chunks and declared fill values."""

import base64
import contextlib
import itertools
import math
import numbers
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._options import current_options
from ..codecs.base import Array
from ..engine.regions import Region, Shape, shape_of
from ..engine.source import Source
from ..kernels.protocol import block_shape_of
from ..plan.sources import Dense, Supplied
from .base import ArrayBase

FILL_ATTRIBUTES = ("_FillValue", "missing_value")

_SHARE_HDF5 = frozenset(["netCDF4", "h5py", "h5netcdf", "tables"])
_THREAD_SAFE = frozenset(["xarray", "zarr", "dask", "compressed_array"])
_PLAIN_WRAPPERS = ("MemoryCachedArray", "CopyOnWriteArray", "NdArrayLikeIndexingAdapter")
_LARGEST_READ_AT_ONCE = 2**16
_LEAST_UNIT_BYTES = 2**18

_locks: dict[str, Any] = {}
_holding = threading.local()
os.register_at_fork(after_in_child=_locks.clear)


def library_of(values: Any) -> str:
    """Return the package that defines the type of `values`."""
    return type(values).__module__.partition(".")[0]


@contextlib.contextmanager
def entering(library: str) -> Iterator[None]:
    """Be the only thread of the process in a library, unless it is known to be thread-safe."""
    name = "hdf5" if library in _SHARE_HDF5 else library
    if name in _THREAD_SAFE or getattr(_holding, name, False):
        yield
        return
    # xarray takes this one around libnetcdf and HDF5.
    theirs = sys.modules.get("xarray.backends.netCDF4_") if name == "hdf5" else None
    with (
        _locks.setdefault(name, threading.Lock()),
        getattr(theirs, "NETCDF4_PYTHON_LOCK", contextlib.nullcontext()),
    ):
        try:
            setattr(_holding, name, True)
            yield
        finally:
            setattr(_holding, name, False)


def unwrapped(values: Any) -> Any:
    """Return the array inside one of xarray's or of the array API, loading nothing."""
    if (library := library_of(values)) == "compressed_array":
        return getattr(values, "compressed", values)
    if library != "xarray" or not hasattr(values, "dims"):
        return values
    variable = getattr(values, "variable", values)
    inner = getattr(variable, "_data", None)  # `data` would load a lazy variable
    if _gives_compressed(inner):
        inner = variable.data
    in_hand = isinstance(inner, ArrayBase | np.ndarray) or library_of(inner) == "dask"
    return inner if in_hand else variable


def _gives_compressed(lazy: Any) -> bool:
    """Return whether xarray's wrappers hold only one of our arrays, or our engine's variable."""
    while type(lazy).__name__ in _PLAIN_WRAPPERS:
        lazy = lazy.array
    return isinstance(lazy, ArrayBase) or hasattr(type(lazy), "gives_compressed")


def is_reader(values: Any) -> bool:
    """Return whether `values` is another library's array that is read by slicing."""
    if isinstance(values, np.ndarray | np.generic | ArrayBase | list | tuple | numbers.Number):
        return False
    with entering(library_of(values)):
        return (
            all(hasattr(values, name) for name in ("shape", "dtype", "__getitem__"))
            and not hasattr(values, "iloc")  # pandas slices by label
            and values.shape is not None
            and all(isinstance(n, int | np.integer) for n in values.shape)
            and (
                math.prod(values.shape) > _LARGEST_READ_AT_ONCE
                or library_of(values) in _SHARE_HDF5
                or not hasattr(values, "__array__")
            )
        )


def reader_source(values: Any) -> Source:
    """Return the values of an array that `is_reader`."""
    reader = Reader(values)
    if math.prod(reader.shape) > _LARGEST_READ_AT_ONCE:
        return reader
    return Dense(reader.take(tuple([slice(0, n) for n in reader.shape])))


def filled(values: Any) -> Array:
    """Return what a reader gave, with NaN where floats are masked, and others' fill value."""
    if isinstance(values, np.ma.MaskedArray):
        return np.asarray(values.filled(np.nan if values.dtype.kind in "fc" else None))
    return np.asarray(values)


def declared_fills(values: Any) -> tuple[float, ...]:
    """Return the fill values that a netCDF, HDF5, Zarr or xarray array declares."""
    if isinstance(values, np.ndarray | ArrayBase | list | tuple):
        return ()
    with entering(library_of(values)):
        attributes = (
            vars(values) if library_of(values) == "netCDF4" else getattr(values, "attrs", {})
        )
        found = list(map(attributes.get, FILL_ATTRIBUTES)) if hasattr(attributes, "get") else []
        # HDF5 and Zarr say 0 where nothing was declared.
        unwritten = [getattr(values, name, None) for name in ("fillvalue", "fill_value")]
    found += [value for value in unwritten if isinstance(value, numbers.Real) and value]
    return tuple([float(number) for value in found for number in numbers_in(value)])


def numbers_in(attribute: Any) -> list[Any]:
    """Return the numbers in an attribute. In Zarr 3, xarray spells a float's bytes in base 64."""
    if isinstance(attribute, str) and len(attribute) == 12 and attribute.endswith("="):
        with contextlib.suppress(ValueError):
            attribute = np.frombuffer(base64.b64decode(attribute, validate=True), "<f8")
    listed = np.ravel(attribute)
    return listed.tolist() if listed.dtype.kind in "iuf" else []


def chunks_of(values: Any) -> Shape | None:
    """Return the shape of the parts that `values` decodes whole, if it has any."""
    if library_of(values) == "xarray":
        sides = values.encoding.get("preferred_chunks") or {}
        return tuple([int(np.max(sides.get(name, 1))) for name in values.dims]) if sides else None
    if library_of(values) == "netCDF4":
        sides = values.chunking() if hasattr(values, "chunking") else None
        return tuple(sides) if isinstance(sides, list) else None
    return block_shape_of(values)


class Written:
    """Another library's array as a kernel's result, which is written in that library's turn."""

    def __init__(self, values: Any) -> None:
        self._values, self._library = values, library_of(values)
        with entering(self._library):
            self.shape, self.dtype = tuple(values.shape), values.dtype
            self.block_shape = chunks_of(values)

    def __getitem__(self, region: Any) -> Array:
        with entering(self._library):
            return filled(self._values[region])

    def __setitem__(self, region: Any, values: Array) -> None:
        with entering(self._library):
            self._values[region] = values


class _Unit:
    """Chunks that were read together, and how many of their elements are yet to be asked for."""

    def __init__(self, size: int) -> None:
        self.size = self.unread = size
        self.values: Array | None = None
        self.loading = threading.Lock()


class Reader(Supplied):
    """Another library's array. A chunk read in part is held until the rest has been read."""

    def __init__(self, values: Any) -> None:
        self._values, self._library = values, library_of(values)
        with entering(self._library):
            shape, chunks = tuple(map(int, values.shape)), chunks_of(values)
            # A netCDF variable's own dtype is that of its packed values. No elements, no decoding.
            is_empty = chunks and getattr(values.dtype, "kind", "O") in "biufc"
            if is_empty and self._library == "xarray":  # it can't take nothing of a reversed axis
                dtype = values.dtype
            else:
                dtype = self.take((slice(0, 0 if is_empty else 1),) * len(shape)).dtype
        if chunks and len(chunks) == len(shape):
            chunks = tuple([max(1, min(pair)) for pair in zip(chunks, shape, strict=True)])
        else:
            chunks = None
        super().__init__(self.take, shape, dtype, chunks)
        self.chunks = chunks
        self._sides = chunks and _grouped(chunks, shape, _LEAST_UNIT_BYTES // self.width)
        self._units: dict[Shape, _Unit] = {}
        self._room = current_options().memory // 4 // self.width
        self._counting = threading.Lock()

    def take(self, region: Region) -> Array:
        """Return a region straight from the library."""
        with entering(self._library):
            return filled(self._values[region])

    def read(self, region: Region, out: Array) -> None:
        if not self._sides:
            np.copyto(out, self.take(region), casting="safe")
            return
        axes = list(zip(region, self._sides, self.shape, strict=True))
        cuts = [
            [slice(at, min(n, at + side)) for at in range(p.start - p.start % side, p.stop, side)]
            for p, side, n in axes
        ]
        for box in itertools.product(*cuts):
            pairs = zip(box, region, strict=True)
            common = tuple([slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs])
            np.copyto(out[_within(common, region)], self._part(box, common), casting="safe")

    def _part(self, box: Region, wanted: Region) -> Array:
        key, size = tuple([part.start for part in box]), math.prod(shape_of(box))
        with self._counting:
            unit = self._units.get(key)
            # The library holds one chunk whole in any case.
            if unit is None and wanted != box and (size <= self._room or not self._units):
                unit = self._units[key] = _Unit(size)
                self._room -= size
            if unit is not None:
                unit.unread -= math.prod(shape_of(wanted))
                if unit.unread <= 0:
                    self._room += self._units.pop(key).size
        if unit is None:
            return self.take(wanted)
        with unit.loading:
            if unit.values is None:
                unit.values = self.take(box)
        return unit.values[_within(wanted, box)]


def _grouped(chunks: Shape, shape: Shape, least: int) -> Shape:
    """Return a box of enough whole chunks to be worth a call."""
    sides = list(chunks)
    for axis in reversed(range(len(shape))):
        longer = sides[axis] * max(1, least // math.prod(sides))
        sides[axis] = max(1, min(shape[axis], longer))
    return tuple(sides)


def _within(part: Region, box: Region) -> Region:
    pairs = zip(part, box, strict=True)
    return tuple(
        [slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in pairs]
    )
