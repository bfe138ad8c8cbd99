"""Importing this module gives xarray's DataArray and Dataset the accessor `ca`."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .._extras import require
from .._options import positive_number
from ..array.array import CompressedArray, initial_values
from ..array.buffer import Buffer
from ..array.foreign import FILL_ATTRIBUTES, numbers_in
from ..array.intake import Intake

_xarray = require("xarray", "xarray")

_FEWEST_TOLERANCES_IN_RANGE = 16
_FINER_OF_RANGE = 1e-3
_PACKING = ("dtype", "scale_factor", "add_offset", "_Unsigned", *FILL_ATTRIBUTES)


def _holds_values(variable: Any) -> bool:
    return isinstance(variable.dtype, np.dtype) and not variable.dtype.hasobject


def _holds_floats(variable: Any) -> bool:
    return _holds_values(variable) and variable.dtype.kind in "fc"


def _compressed(variable: Any, tolerance: Any, is_shared: bool, storage: Any) -> CompressedArray:
    """Return a variable's values; finer than a tolerance that `is_shared`, if it erases them."""
    if isinstance(sides := storage.get("block_shape"), Mapping):
        chosen = [sides.get(name, max(1, n)) for name, n in variable.sizes.items()]
        storage = storage | {"block_shape": chosen}
    intake = Intake(variable, initial_values(variable), storage | {"tolerance": tolerance})
    array = CompressedArray._from_buffer(Buffer(intake.in_ram()))
    if not (is_shared and tolerance and _holds_floats(variable)):
        return array
    low, high = intake.value_range()
    if high - low >= _FEWEST_TOLERANCES_IN_RANGE * tolerance:
        with np.errstate(all="ignore"):
            if not np.nanstd(array) < tolerance:
                return array
    finer = min(_FINER_OF_RANGE * (high - low), tolerance / _FEWEST_TOLERANCES_IN_RANGE)
    return CompressedArray(variable, tolerance=finer or None, **storage)


def _drop_unsafe_packing(variable: Any) -> None:
    """Have xarray write floats if rounded values would wrap in its integers, or hit their fill."""
    encoding, array = variable.encoding, variable.data
    packed = np.dtype(encoding.get("dtype", float))
    if packed.kind not in "iu" or array.dtype.kind != "f" or not array.size:
        return
    if not array._buffer.codec.is_lossy(array.dtype):
        return
    ends = np.array([np.fmin.reduce(array, None), np.fmax.reduce(array, None)], float)
    low, high = np.sort(
        np.rint((ends - encoding.get("add_offset", 0)) / encoding.get("scale_factor", 1))
    )
    kind = {"true": "u", "false": "i"}.get(encoding.get("_Unsigned"), packed.kind)
    limits = np.iinfo(f"{kind}{packed.itemsize}")
    fills = np.array([n for name in FILL_ATTRIBUTES for n in numbers_in(encoding.get(name))])
    fills = fills[fills == fills].astype(limits.dtype)
    # xarray packs in the variable's own precision, so it may come out one further.
    if low <= limits.min or high >= limits.max or ((low - 1 <= fills) & (fills <= high + 1)).any():
        variable.encoding = {key: value for key, value in encoding.items() if key not in _PACKING}
        variable.attrs = {
            key: value
            for key, value in variable.attrs.items()
            if not (str(key).startswith("valid_") and np.asarray(value).dtype.kind in "iu")
        }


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
    fields = {
        name: array
        for name, array in dataset.data_vars.items()
        if array.ndim and _holds_values(array) and name not in bounds
    }
    if isinstance(tolerance, Mapping):
        return dict.fromkeys(fields) | named
    # One number is for the floats. If there are none, it gets its warning.
    floats = [name for name, array in fields.items() if _holds_floats(array)]
    return dict.fromkeys(fields) | dict.fromkeys(floats or fields, tolerance)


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
            that has no index. Data variables with none are lossless. One that a number for many
            would erase is stored finer, to a thousandth of its range.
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
            chosen = _tolerances(labelled, tolerance)
            given = [each for each in chosen.values() if each is not None]
            is_shared = not isinstance(tolerance, Mapping) and len(given) > 1
            return self._compress_dataset(labelled, chosen, is_shared, storage)
        # The array's own name may be None, or that of a coordinate.
        key, named = object(), tolerance
        if isinstance(tolerance, Mapping):
            named = {key if k == labelled.name else k: v for k, v in tolerance.items()}
        if not _holds_values(labelled):
            raise TypeError(f"dtype {labelled.dtype} holds objects, so it can't be compressed")
        dataset = labelled.to_dataset(name=key)
        own = named.get(key) if isinstance(named, Mapping) else named
        chosen = _tolerances(dataset, named) | {key: own}
        return self._compress_dataset(dataset, chosen, False, storage)[key].rename(labelled.name)

    @staticmethod
    def _compress_dataset(
        dataset: Any, tolerances: dict[Hashable, Any], is_shared: bool, storage: dict[str, Any]
    ) -> Any:
        result = dataset.copy()
        for name, variable in result.variables.items():
            if name in tolerances:
                variable.data = _compressed(variable, tolerances[name], is_shared, storage)
                _drop_unsafe_packing(variable)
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
