"""The accessor `ca`."""

import math
from typing import Any

import numpy as np
import xarray

from ...array.array import CompressedArray
from ...array.foreign import unwrapped
from . import analyses, decoding, exporting, saving
from .compressing import OWN, compress


class Accessor:
    """What `ca` is on a DataArray or a Dataset.

    Examples
    --------
    >>> import xarray as xr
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
        >>> xr.DataArray(ca.ones(2)).ca.decompress().data
        array([1., 1.])
        """
        result = self._labelled.copy()
        for variable in _compressed_variables(result):
            variable.data = np.array(variable.data)
        return result

    def save(
        self, path: Any, tolerance: Any = None, *, append_dim: Any = None, **storage: Any
    ) -> None:
        """Write one file that `xr.open_dataset` opens, a part at a time.

        Compressed variables' blocks are written as they are. Others are stored exactly, unless
        they are given a tolerance or a codec.

        Parameters
        ----------
        path : path-like
            An existing file is replaced, but only by a complete one.
        tolerance, **storage
            As for `compress`. A variable that the file already has keeps its codec and blocks, so
            a finer bound for it is refused.
        append_dim : str, optional
            Add to the file along this dimension, in one atomic commit. If there is no file yet,
            it is made.

        Examples
        --------
        >>> import xarray as xr
        >>> ds = xr.Dataset({"t": ("day", [280.3, 291.2])}, {"day": [1, 2]})
        >>> ds.ca.save("days.ca", tolerance=0.25)
        >>> ds.assign_coords(day=[3, 4]).ca.save("days.ca", append_dim="day")
        >>> xr.load_dataset("days.ca").t.sel(day=[2, 3]).values
        array([291. , 280.5])
        """
        saving.save(self._labelled, path, append_dim, tolerance, storage)

    def decode_cf(self, **keywords: Any) -> Any:
        """Do as `xr.decode_cf`, with compressed variables masked and scaled only as they are read.

        Examples
        --------
        >>> import xarray as xr
        >>> coding = {"scale_factor": 0.5, "_FillValue": -1}
        >>> xr.DataArray(ca.asarray([4, -1]), attrs=coding).ca.decode_cf().data.tolist()
        [2.0, nan]
        """
        labelled = self._labelled
        if isinstance(labelled, xarray.Dataset):
            return decoding.decode_cf(labelled, **keywords)
        return decoding.decode_cf(labelled.to_dataset(name=OWN), **keywords)[OWN].rename(
            labelled.name
        )

    def interp(self, coords: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """Do as xarray's `interp`, a slab at a time. A large result is deferred.

        Examples
        --------
        >>> import xarray as xr
        >>> field = xr.DataArray(ca.asarray([[0.0, 4.0]]), {"x": [0, 1]}, ("time", "x"))
        >>> field.ca.interp(x=[0.25]).values
        array([[1.]])
        """
        return analyses.interp(self._labelled, coords, *arguments, **keywords)

    def groupby(self, *arguments: Any, **keywords: Any) -> Any:
        """Do as xarray's `groupby`, with reductions and arithmetic that stay compressed.

        Examples
        --------
        >>> import xarray as xr
        >>> groups = xr.DataArray(ca.asarray([1.0, 5.0, 3.0]), {"x": [0, 1, 0]}).ca.groupby("x")
        >>> (groups - groups.mean()).values
        array([-1.,  0.,  1.])
        """
        return analyses.compressing_groups(self._labelled.groupby(*arguments, **keywords))

    def polyval(self, coord: Any, degree_dim: Any = "degree") -> Any:
        """Return ``xr.polyval(coord, self)``, deferred, as for the trend that `polyfit` found.

        Examples
        --------
        >>> import xarray as xr
        >>> line = xr.DataArray([2.0, 1.0], {"degree": [1, 0]})
        >>> line.ca.polyval(xr.DataArray([0, 10])).values
        array([ 1., 21.])
        """
        return analyses.polyval(coord, self._labelled, degree_dim)

    def to_netcdf(
        self,
        path: Any,
        mode: str = "w",
        format: str | None = None,
        group: str | None = None,
        engine: str | None = None,
        encoding: Any = None,
        unlimited_dims: Any = None,
    ) -> None:
        """Do as xarray's `to_netcdf`, a part at a time, and note each lossy variable's tolerance.

        Examples
        --------
        >>> import xarray as xr
        >>> xr.Dataset({"t": ("x", [0.3, 1.2])}).ca.compress(0.25).ca.to_netcdf("rounded.nc")
        >>> float(xr.load_dataset("rounded.nc").t.compressed_array_tolerance)
        0.25
        """
        if engine not in (None, "netcdf4"):
            raise ValueError(f"only the engine 'netcdf4' writes a part at a time, not {engine!r}")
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
    return [variable for variable in variables if isinstance(unwrapped(variable), CompressedArray)]
