"""What a dataset's file says beside the numbers: names, attributes, indexes, and objects."""

import functools
import json
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray

from ..._extras import require
from ...array.foreign import library_of
from ...codecs.base import Array
from ...outofcore.file.attributes import attributes_to_json, from_json, to_json
from .compressing import PACKING, holds_values

_CF_ENCODING = (*PACKING, "units", "calendar", "bounds", "climatology", "grid_mapping", "_Encoding")
"""What xarray moves out of the attributes as it decodes. The rest describes some other file."""

_TIME_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def multi_indexes(dataset: Any) -> dict[Hashable, list[Hashable]]:
    """Return the levels of each stacked dimension, from which its own coordinate follows."""
    indexes = {name: dataset.indexes[name] for name in dataset.dims if name in dataset.xindexes}
    return {name: list(x.names) for name, x in indexes.items() if isinstance(x, pd.MultiIndex)}


def dataset_record(dataset: Any) -> dict[str, Any]:
    """Return the "dataset" member of the description."""
    unlimited = [
        name for name in dataset.dims if name in dataset.encoding.get("unlimited_dims", ())
    ]
    return {
        "attrs": attributes_to_json(dataset.attrs),
        "levels": multi_indexes(dataset),
        "unlimited_dims": unlimited,
    }


def variable_record(name: Hashable, variable: Any, is_coordinate: bool) -> dict[str, Any]:
    """Return a variable's record, but for what describes its blocks."""
    for label in (name, *variable.dims):
        if not isinstance(label, str):
            raise TypeError(f"names of variables and dimensions must be strings, not {label!r}")
    encoding = {key: variable.encoding[key] for key in _CF_ENCODING if key in variable.encoding}
    if "dtype" in encoding:
        encoding["dtype"] = np.dtype(encoding["dtype"])
        if encoding["dtype"].kind not in "biufc":  # strings' widths are found again on writing
            del encoding["dtype"]
    record = {
        "name": name,
        "dims": list(variable.dims),
        "coordinate": is_coordinate,
        "attrs": attributes_to_json(variable.attrs, f" of {name!r}"),
        "encoding": attributes_to_json(encoding, f" of {name!r}"),
    }
    if isinstance(variable.dtype, pd.IntervalDtype | pd.DatetimeTZDtype):
        record["uniform"] = True
    return record if holds_values(variable) else record | {"objects": list(variable.shape)}


def objects_of(variable: Any) -> Array:
    """Return the elements as objects, with any time zone that pandas has for them."""
    is_index = isinstance(variable, xarray.IndexVariable)
    return np.asarray(variable.to_index() if is_index else variable.data, object)


def objects_to_bytes(name: Hashable, variable: Any) -> Array:
    """Return the elements in C order, each as a line of JSON."""
    try:
        items = list(map(_object_to_json, objects_of(variable).flat))
    except (TypeError, ValueError) as error:
        raise type(error)(f"the values of {name!r} can't be saved: {error}") from None
    return np.frombuffer("".join([f"{json.dumps(item)}\n" for item in items]).encode(), np.uint8)


def objects_from_bytes(lines: Array, shape: tuple[int, ...]) -> Array:
    """Do the reverse of `objects_to_bytes`, or raise one of `INVALID`."""
    items = json.loads(b"[%b]" % lines.tobytes()[:-1].replace(b"\n", b","))
    if len(items) != math.prod(shape):
        raise ValueError("its objects don't match its shape")
    return np.fromiter(map(_object_from_json, items), object, len(items)).reshape(shape)


def _object_to_json(item: Any) -> Any:
    if library_of(item) == "cftime":
        fields = [getattr(item, field) for field in _TIME_FIELDS]
        return {"cftime": [item.calendar, item.has_year_zero, *fields]}
    if isinstance(item, pd.Interval):
        return {"interval": [_object_to_json(item.left), _object_to_json(item.right), item.closed]}
    if isinstance(item, pd.Timestamp):
        return {"timestamp": [to_json(item.to_datetime64()), item.tz and str(item.tz)]}
    return to_json(None if item is pd.NA or item is pd.NaT else item)


def _object_from_json(stored: Any) -> Any:
    match stored:
        case {"cftime": [str(calendar), bool(has_year_zero), *fields]}:
            return _date_type(calendar)(*fields, has_year_zero=has_year_zero)
        case {"interval": [left, right, closed]}:
            return pd.Interval(_object_from_json(left), _object_from_json(right), closed)
        case {"timestamp": [moment, None]}:
            return pd.Timestamp(from_json(moment))
        case {"timestamp": [moment, str(zone)]} if not zone.startswith("dateutil/"):  # a path
            return pd.Timestamp(from_json(moment), tz="UTC").tz_convert(zone)
    return from_json(stored)


@functools.cache
def _date_type(calendar: str) -> Any:
    """Return the calendar's own subclass of `cftime.datetime`, which xarray expects."""
    return type(require("cftime", "netcdf").num2date(0, "days since 2000-01-01", calendar))


def with_multi_indexes(dataset: Any, levels: Mapping[str, list[str]]) -> Any:
    """Return the dataset with its stacked dimensions indexed again."""
    for dimension, names in levels.items():
        if all(name in dataset.coords for name in names):
            columns = [dataset.variables[name].values for name in names]
            index = pd.MultiIndex.from_arrays(columns, names=names)
            attributes = {name: dataset.variables[name].attrs for name in names}
            stacked = xarray.Coordinates.from_pandas_multiindex(index, dimension)
            dataset = dataset.drop_vars(names).assign_coords(stacked)
            for name in names:
                dataset.variables[name].attrs = attributes[name]
    return dataset
