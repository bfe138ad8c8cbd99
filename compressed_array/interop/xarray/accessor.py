"""The accessor `ca`."""

import math
from typing import Any

import numpy as np
import xarray

from ...array.array import CompressedArray
from . import exporting
from .compressing import compress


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
            that has no index. Data variables with none are lossless. One that a number for many
            would erase is stored finer, to a thousandth of its range.
        **storage
            As for `CompressedArray`. `codec` may map variables to codecs, which they take in place
            of a tolerance. `block_shape` may map dimensions to sides; those that it leaves out
            are taken whole.

        Examples
        --------
        >>> import xarray as xr
        >>> import compressed_array.interop.xarray
        >>> ds = xr.Dataset({"t": ("x", [0.3, 1.2]), "p": ("x", [0.3, 1.2])})
        >>> small = ds.ca.compress(tolerance={"t": 0.25})
        >>> small.t.data.tolist(), small.p.data.tolist()
        ([0.5, 1.0], [0.3, 1.2])
        """
        return compress(self._labelled, tolerance, storage)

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

    def to_netcdf(
        self,
        path: Any,
        mode: str = "w",
        format: str | None = None,
        group: str | None = None,
        *,
        encoding: Any = None,
        unlimited_dims: Any = None,
    ) -> None:
        """Do as xarray's `to_netcdf`, a part at a time, and note each lossy variable's tolerance.

        Examples
        --------
        >>> import xarray as xr
        >>> import compressed_array.interop.xarray
        >>> xr.Dataset({"t": ("x", [0.3, 1.2])}).ca.compress(0.25).ca.to_netcdf("rounded.nc")
        >>> float(xr.load_dataset("rounded.nc").t.compressed_array_tolerance)
        0.25
        """
        exporting.to_netcdf(self._labelled, path, mode, format, group, encoding, unlimited_dims)

    def to_zarr(
        self,
        store: Any,
        mode: str | None = None,
        group: str | None = None,
        encoding: Any = None,
        *,
        consolidated: bool | None = None,
        append_dim: Any = None,
        zarr_format: int | None = None,
    ) -> None:
        """Do as xarray's `to_zarr`, a part at a time, and note each lossy variable's tolerance.

        Examples
        --------
        >>> import xarray as xr
        >>> import compressed_array.interop.xarray
        >>> small = xr.Dataset({"t": ("x", [0.3, 1.2])}).ca.compress(0.25)
        >>> small.ca.to_zarr("rounded.zarr", consolidated=False)
        >>> xr.load_dataset("rounded.zarr", consolidated=False).t.values
        array([0.5, 1. ])
        """
        where = store, mode, group
        exporting.to_zarr(self._labelled, *where, encoding, consolidated, append_dim, zarr_format)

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
    if isinstance(labelled, xarray.Dataset):
        variables = list(labelled.variables.values())
    else:
        variables = [labelled.variable, *labelled.coords.variables.values()]
    # `data` would load a lazy variable.
    return [variable for variable in variables if isinstance(variable._data, CompressedArray)]
