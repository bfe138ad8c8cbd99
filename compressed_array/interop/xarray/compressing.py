"""Choosing how each variable of a dataset is stored, and compressing it."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray

from ..._options import positive_number
from ...array.array import CompressedArray, initial_values
from ...array.foreign import FILL_ATTRIBUTES, numbers_in
from ...array.intake import Intake
from .losses import loss_of

OWN = "__xarray_dataarray_variable__"
"""What xarray calls the values of a DataArray, whose own name may be None or a coordinate's."""
OWN_NAME = "__xarray_dataarray_name__"

_FEWEST_TOLERANCES_IN_RANGE = 16
_FINER_OF_RANGE = 1e-3
PACKING = ("dtype", "scale_factor", "add_offset", "_Unsigned", *FILL_ATTRIBUTES)


def holds_values(variable: Any) -> bool:
    return isinstance(variable.dtype, np.dtype) and not variable.dtype.hasobject


def _holds_floats(variable: Any) -> bool:
    return holds_values(variable) and variable.dtype.kind in "fc"


def drop_unsafe_packing(variable: Any) -> None:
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
        variable.encoding = {key: value for key, value in encoding.items() if key not in PACKING}
        variable.attrs = {
            key: value
            for key, value in variable.attrs.items()
            if not (str(key).startswith("valid_") and np.asarray(value).dtype.kind in "iu")
        }


def fields_of(dataset: Any) -> dict[Hashable, Any]:
    """Return the data variables that are measurements: no scalars, objects or cell bounds."""
    bounds = {
        (variable.attrs | variable.encoding).get("bounds")
        for variable in dataset.variables.values()
    }
    return {
        name: array
        for name, array in dataset.data_vars.items()
        if array.ndim and holds_values(array) and name not in bounds
    }


def _named(dataset: Any, given: Any, option: str) -> dict[Hashable, Any]:
    named = dict(given) if isinstance(given, Mapping) else {}
    for name in named:
        if name not in dataset.variables:
            raise ValueError(
                f"{option} names {name!r}; the variables are {list(dataset.variables)}"
            )
        if name in dataset.xindexes or not holds_values(dataset.variables[name]):
            raise ValueError(f"{name!r} is an index or holds objects, so it can't be compressed")
    return named


class Choices:
    """The storage options of each variable, from those that the user gave for all."""

    def __init__(
        self, dataset: Any, fields: Mapping[Hashable, Any], tolerance: Any, storage: dict[str, Any]
    ) -> None:
        sides = storage.get("block_shape")
        for name in sides if isinstance(sides, Mapping) else ():
            if name not in dataset.sizes:
                known = list(dataset.sizes)
                raise ValueError(f"block_shape names {name!r}; the dimensions are {known}")
        codec, self._storage = storage.get("codec"), storage
        self._own: dict[Hashable, dict[str, Any]] = {}
        for name, value in _named(dataset, tolerance, "tolerance").items():
            if hasattr(value, "get_config"):
                self._own[name] = {"codec": value}
            elif value is not None:
                self._own[name] = {
                    "tolerance": positive_number(value, f"the tolerance of {name!r}")
                }
            else:
                self._own[name] = {}
        for name, value in _named(dataset, codec, "codec").items():
            if self._own.get(name):
                raise ValueError(f"give {name!r} a tolerance or a codec, not both")
            self._own[name] = {"codec": value}
        rest = [name for name in fields if name not in self._own]
        self._sharing: list[Hashable] = []
        if tolerance is not None and not isinstance(tolerance, Mapping):
            # One number is for the floats. If there are none, it gets its warning.
            self._sharing = [name for name in rest if _holds_floats(fields[name])]
            self._sharing = self._sharing or rest * (not self._own)
        for name in rest:
            self._own[name] = {"tolerance": tolerance} if name in self._sharing else {}
        if not isinstance(codec, Mapping):
            for name, own in self._own.items():
                if not own or name in self._sharing:
                    own["codec"] = codec

    def __contains__(self, name: Hashable) -> bool:
        return name in self._own

    def options(self, name: Hashable, variable: Any) -> Any:
        """Return the keywords for a constructor."""
        options = self._storage | {"codec": None} | self._own[name]
        if isinstance(sides := options.get("block_shape"), Mapping):
            options["block_shape"] = [sides.get(k, max(1, n)) for k, n in variable.sizes.items()]
        return options

    def finer_options(
        self, name: Hashable, variable: Any, intake: Intake, array: CompressedArray
    ) -> Any:
        """Return other keywords if a tolerance meant for many variables has erased this one."""
        if name not in self._sharing or len(self._sharing) < 2 or not _holds_floats(variable):
            return None
        tolerance, (low, high) = self._own[name]["tolerance"], intake.value_range()
        if high - low >= _FEWEST_TOLERANCES_IN_RANGE * tolerance:
            with np.errstate(all="ignore"):
                if not np.nanstd(array) < tolerance:
                    return None
        finer = min(_FINER_OF_RANGE * (high - low), tolerance / _FEWEST_TOLERANCES_IN_RANGE)
        return self.options(name, variable) | {"tolerance": finer or None}


def with_own_name(labelled: Any) -> Any:
    """Return the Dataset that `xr.open_dataarray` takes for this DataArray; a Dataset as it is."""
    if isinstance(labelled, xarray.Dataset):
        return labelled
    name = labelled.name
    if isinstance(name, str) and name not in (*labelled.coords, *labelled.dims):
        return labelled.to_dataset()
    return labelled.to_dataset(name=OWN).assign_attrs({} if name is None else {OWN_NAME: name})


def as_dataset(labelled: Any, tolerance: Any, storage: dict[str, Any]) -> tuple[Any, Choices]:
    """Return a Dataset, in which a DataArray's values are named `OWN`, and its choices."""
    if isinstance(labelled, xarray.Dataset):
        return labelled, Choices(labelled, fields_of(labelled), tolerance, storage)

    def renamed(given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {OWN if name == labelled.name else name: value for name, value in given.items()}

    dataset, storage = (
        labelled.to_dataset(name=OWN),
        storage | {"codec": renamed(storage.get("codec"))},
    )
    fields: dict[Hashable, Any] = {OWN: labelled} if holds_values(labelled) else {}
    return dataset, Choices(dataset, fields, renamed(tolerance), storage)


def compress(labelled: Any, tolerance: Any, storage: dict[str, Any]) -> Any:
    """Do what the accessor's `compress` describes."""
    is_array = isinstance(labelled, xarray.DataArray)
    if is_array and not holds_values(labelled):
        raise TypeError(f"dtype {labelled.dtype} holds objects, so it can't be compressed")
    dataset, choices = as_dataset(labelled, tolerance, storage)
    result = dataset.copy()
    for name, variable in result.variables.items():
        if name not in choices:
            variable.load()
            continue
        intake = Intake(variable, initial_values(variable), choices.options(name, variable))
        array = CompressedArray._from_buffer(intake.in_ram())
        if finer := choices.finer_options(name, variable, intake, array):
            array = CompressedArray(variable, **finer)
        variable.attrs = variable.attrs | loss_of(variable, array._buffer.codec)
        variable.data = array
        drop_unsafe_packing(variable)
    return result[OWN].rename(labelled.name) if is_array else result
