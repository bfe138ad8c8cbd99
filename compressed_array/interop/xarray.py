"""Importing this module gives xarray's DataArray and Dataset the accessor `ca`."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .._extras import require
from .._options import positive_number
from ..array.array import CompressedArray
from ..engine.regions import Region

_xarray = require("xarray", "xarray")


class _Slices:
    """A variable that is read a part at a time, following the chunks of its file or of Dask."""

    def __init__(self, variable: Any) -> None:
        self._variable = variable
        self.shape, self.dtype = variable.shape, variable.dtype
        sides = dict(variable.encoding.get("preferred_chunks", {})) | variable.chunksizes
        self.block_shape = tuple([int(np.max(sides.get(name, 1))) or 1 for name in variable.dims])

    def __getitem__(self, region: Region) -> Any:
        return self._variable[region].values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self[(slice(None),) * len(self.shape)], dtype, copy=copy)


def _holds_values(variable: Any) -> bool:
    return isinstance(variable.dtype, np.dtype) and not variable.dtype.hasobject


def _compressed(variable: Any, tolerance: Any, storage: dict[str, Any]) -> Any:
    if isinstance(sides := storage.get("block_shape"), Mapping):
        chosen = [sides.get(name, max(1, n)) for name, n in variable.sizes.items()]
        storage = storage | {"block_shape": chosen}
    return CompressedArray(_Slices(variable), tolerance=tolerance, **storage)


def _tolerances(dataset: Any, tolerance: Any) -> dict[Hashable, float | None]:
    """Return the tolerance of each variable that is to be compressed."""
    named = dict(tolerance) if isinstance(tolerance, Mapping) else {}
    for name, value in named.items():
        if name not in dataset.variables:
            raise ValueError(
                f"tolerance names {name!r}; the variables are {list(dataset.variables)}"
            )
        if name in dataset.xindexes or not _holds_values(dataset.variables[name]):
            raise ValueError(f"{name!r} is an index or holds objects, so it can't be compressed")
        if value is not None:
            positive_number(value, f"the tolerance of {name!r}")
    bounds = {
        (variable.attrs | variable.encoding).get("bounds")
        for variable in dataset.variables.values()
    }
    return {
        name: None if isinstance(tolerance, Mapping) else tolerance
        for name, array in dataset.data_vars.items()
        if array.ndim and _holds_values(array) and name not in bounds
    } | named


def _check_dimensions(sides: Any, known: Any) -> None:
    if isinstance(sides, Mapping) and (unknown := [name for name in sides if name not in known]):
        raise ValueError(f"block_shape names {unknown[0]!r}; the dimensions are {list(known)}")


class Accessor:
    """What `ca` is on a DataArray or a Dataset.

    Examples
    --------
    >>> import xarray as xr
    >>> import compressed_array.interop.xarray
    >>> xr.DataArray(np.zeros((500, 500))).ca.compress().ca.compression_ratio > 100
    True
    """

    def __init__(self, labelled: Any) -> None:
        self._labelled = labelled

    def compress(self, tolerance: Any = None, **storage: Any) -> Any:
        """Return a copy whose data are compressed, reading a lazily opened file a part at a time.

        Coordinates, their bounds, scalars and variables of objects are loaded as they are.

        Parameters
        ----------
        tolerance : float or mapping, optional
            One for all data variables, or one for each variable named, which may be a coordinate
            that has no index. Data variables with none are lossless.
        **storage
            As for `CompressedArray`. `block_shape` may map dimensions to sides; those that it
            leaves out are taken whole.

        Examples
        --------
        >>> import xarray as xr
        >>> import compressed_array.interop.xarray
        >>> ds = xr.Dataset({"t": ("x", [0.3, 1.2]), "p": ("x", [0.3, 1.2])})
        >>> small = ds.ca.compress(tolerance={"t": 0.25})
        >>> small.t.data.tolist(), small.p.data.tolist()
        ([0.5, 1.0], [0.3, 1.2])
        """
        labelled = self._labelled
        _check_dimensions(storage.get("block_shape"), labelled.sizes)
        if isinstance(labelled, _xarray.Dataset):
            return self._compress_dataset(labelled, _tolerances(labelled, tolerance), storage)
        # The array's own name may be None, or that of a coordinate.
        key, named = object(), tolerance
        if isinstance(tolerance, Mapping):
            named = {key if k == labelled.name else k: v for k, v in tolerance.items()}
        if not _holds_values(labelled):
            raise TypeError(f"dtype {labelled.dtype} holds objects, so it can't be compressed")
        dataset = labelled.to_dataset(name=key)
        own = named.get(key) if isinstance(named, Mapping) else named
        chosen = _tolerances(dataset, named) | {key: own}
        return self._compress_dataset(dataset, chosen, storage)[key].rename(labelled.name)

    @staticmethod
    def _compress_dataset(
        dataset: Any, tolerances: dict[Hashable, Any], storage: dict[str, Any]
    ) -> Any:
        result = dataset.copy()
        for name, variable in result.variables.items():
            if name in tolerances:
                variable.data = _compressed(variable, tolerances[name], storage)
            else:
                variable.load()
        return result

    def decompress(self) -> Any:
        """Return a copy with writable ndarrays in place of compressed ones.

        Examples
        --------
        >>> import xarray as xr
        >>> import compressed_array.interop.xarray
        >>> xr.DataArray(ca.ones(2)).ca.decompress().data
        array([1., 1.])
        """
        result = self._labelled.copy()
        for variable in _compressed_variables(result):
            variable.data = np.array(variable.data)
        return result

    @property
    def compressed_nbytes(self) -> int:
        """The bytes held for the variables that are compressed."""
        return sum([v.data.compressed_nbytes for v in _compressed_variables(self._labelled)])

    @property
    def compression_ratio(self) -> float:
        """Their uncompressed bytes over `compressed_nbytes`; NaN if there are none."""
        arrays = [variable.data for variable in _compressed_variables(self._labelled)]
        nbytes = sum([array._buffer.readable().nbytes for array in arrays])
        return nbytes / max(1, self.compressed_nbytes) if arrays else math.nan


def _compressed_variables(labelled: Any) -> list[Any]:
    if isinstance(labelled, _xarray.Dataset):
        variables = list(labelled.variables.values())
    else:
        variables = [labelled.variable, *labelled.coords.variables.values()]
    # `data` would load a lazy variable.
    return [variable for variable in variables if isinstance(variable._data, CompressedArray)]


_xarray.register_dataarray_accessor("ca")(Accessor)
_xarray.register_dataset_accessor("ca")(Accessor)
