"""Writing a Dataset or DataArray to one file, and adding to that along a dimension."""

import contextlib
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray

from ..._warnings import warn
from ...array import files, growth
from ...array.array import CompressedArray, initial_values
from ...array.buffer import Buffer
from ...array.foreign import unwrapped
from ...array.intake import Intake
from ...array.schema import Schema, invalid_description
from ...array.suffixes import warn_of_name
from ...codecs import Quantize, as_codec
from ...engine.stats import Stats
from ...engine.storage import Storage
from ...outofcore.file.attributes import attributes_from_json, attributes_to_json
from ...outofcore.file.device import PathLike
from ...outofcore.file.sections import Catalogue, Section
from .compressing import OWN, PACKING, Choices, as_dataset, holds_values, with_own_name
from .decoding import CODING
from .labels import (
    dataset_record,
    multi_indexes,
    objects_from_bytes,
    objects_of,
    objects_to_bytes,
    variable_record,
)
from .losses import loss_of, widened

_BOUNDS = ("tolerance", "pointwise_relative")
_OF_A_RANGE = {"relative", "psnr"}
"""These became a tolerance when the file was made."""
_LONGEST_DATE = 256


def save(
    labelled: Any, path: PathLike, append_dim: Hashable, tolerance: Any, storage: dict[str, Any]
) -> None:
    """Do what the accessor's `save` describes."""
    dataset = with_own_name(labelled)
    if append_dim is not None and append_dim not in (*dataset.dims, *dataset.coords):
        raise ValueError(f"append_dim is {append_dim!r}; the dimensions are {list(dataset.dims)}")
    whole = labelled if append_dim in (None, *dataset.dims) else labelled.expand_dims(append_dim)
    if append_dim is None:
        is_device = Path(path).expanduser().is_block_device()  # which couldn't be restored
        write_dataset(labelled, path, tolerance, storage, overwrite=not is_device)
    elif Path(path).expanduser().exists():
        choices = as_dataset(whole, tolerance, storage)[1]
        with _changing(path) as catalogue:
            _Appender(catalogue, dataset, append_dim, choices).run()
    else:
        write_dataset(whole, path, tolerance, storage, overwrite=False)


def write_dataset(
    labelled: Any, path: PathLike, tolerance: Any, storage: dict[str, Any], overwrite: bool
) -> None:
    """Make a new file."""
    warn_of_name(path)
    dataset, choices = with_own_name(labelled), as_dataset(labelled, tolerance, storage)[1]
    own = None if isinstance(labelled, xarray.Dataset) else next(iter(dataset.data_vars))
    records = _records(dataset)
    with files.saving_dataset(path, dataset_record(dataset), overwrite) as catalogue:
        for name, record in records.items():
            section = catalogue.add(record)
            _write(section, dataset.variables[name], choices, OWN if name == own else name)


def _records(dataset: Any) -> dict[Hashable, dict[str, Any]]:
    stacked = multi_indexes(dataset)
    return {
        name: variable_record(name, variable, name in dataset.coords)
        for name, variable in dataset.variables.items()
        if name not in stacked
    }


@contextlib.contextmanager
def _changing(path: PathLike) -> Iterator[Catalogue]:
    with files.opening(path, True, None, Stats()) as file, contextlib.closing(file):
        if (catalogue := files.Contents(file).catalogue) is None:
            raise ValueError(
                f"{file.name} holds a bare array, which has no dimensions' names; "
                "open it with MappedFlashArray.open(path, 'r+'), and use its append"
            )
        yield catalogue
        catalogue.commit()


@contextlib.contextmanager
def _filling(section: Section, storage: Storage) -> Iterator[CompressedArray]:
    """Yield the array of a variable's blocks, and then have it ready for the commit."""
    array = CompressedArray._from_buffer(Buffer(storage))
    try:
        yield array
        files.prepare_commit(array._buffer.stored())
        section.save()
    finally:
        array._buffer.stored().forget()


def _write(section: Section, variable: Any, choices: Choices | None, key: Hashable = None) -> None:
    """Make a variable's values all that its section holds."""
    data = variable
    if not holds_values(variable):
        data = objects_to_bytes(section.description["name"], variable)
    elif isinstance(variable, xarray.IndexVariable):
        data = np.asarray(variable)
    options: Any = choices.options(key, variable) if choices and key in choices else {}
    while options is not None:
        intake = Intake(data, initial_values(data), options, in_ram=False)
        like = intake.empty()
        schema = Schema.of_storage(like)
        section.resize(0)
        section.resize(like.grid.count)
        section.description |= {"array": schema.to_json(), "metadata": {}}
        with _filling(
            section, intake.fill(schema.storage(section, like.codec, None, Stats()))
        ) as a:
            options = choices and choices.finer_options(key, variable, intake, a)
            choices = None
    _note_loss(section, variable, like.codec)


def _note_loss(section: Section, variable: Any, codec: Any) -> None:
    """Record what the values had lost before they came to the file's codec."""
    if loss := loss_of(variable, codec):
        attributes = attributes_from_json(section.description.get("attrs", {}))
        attributes |= widened(loss, attributes)
        section.description |= {"attrs": attributes_to_json(attributes)}
        section.save()


class _Appender:
    """Checks that a dataset continues a file's, and adds it."""

    def __init__(self, catalogue: Catalogue, dataset: Any, dim: Hashable, choices: Choices) -> None:
        self._catalogue, self._dim, self._choices = catalogue, dim, choices
        self._path, self._dataset = catalogue.file.name, dataset
        self._stored = dict(zip(catalogue.names, catalogue.records, strict=True))

    def run(self) -> None:
        dataset, dim, catalogue = self._dataset, self._dim, self._catalogue
        growing = [name for name, record in self._stored.items() if dim in record["dims"]]
        if not growing:
            known = list({d: None for record in self._stored.values() for d in record["dims"]})
            raise ValueError(f"append_dim is {dim!r}, but {self._path} has the dimensions {known}")
        if missing := [name for name in growing if name not in dataset.variables]:
            raise ValueError(f"{self._path} has {missing[0]!r} along {dim!r}; the dataset doesn't")
        sizes, records = self._sizes(), _records(dataset)
        for name, length in dataset.sizes.items():
            if name != dim and sizes.get(name, length) != length:
                raise ValueError(f"{name!r} has length {length}, but {sizes[name]} in {self._path}")
        for name, record in records.items():
            variable = dataset.variables[name]
            if name in growing:
                self._extend(name, variable, record)
            elif dim in variable.dims:
                raise ValueError(f"{self._path} has no variable {name!r} along {dim!r} to add to")
            elif name in self._stored:
                self._check_unchanged(name, variable)
            else:
                _write(catalogue.add(record), variable, self._choices, name)
        with invalid_description(self._path):
            described = catalogue.description["dataset"]
            described["attrs"] = described.get("attrs", {}) | dataset_record(dataset)["attrs"]

    def _sizes(self) -> dict[str, int]:
        contents, sizes = files.Contents(self._catalogue.file), dict[str, int]()
        for number, record in enumerate(contents.records):
            shape = contents.schema(number).grid.shape
            sizes |= dict(zip(record["dims"], record.get("objects", shape), strict=True))
        return sizes

    def _open(self, name: Hashable) -> tuple[Section, Storage]:
        section = self._catalogue.section(self._catalogue.names.index(str(name)))
        schema = Schema.of_file(section)
        return section, files.storage_in(section, schema, None, None, Stats())

    def _values(self, name: Hashable, array: CompressedArray) -> Any:
        if (shape := self._stored[str(name)].get("objects")) is None:
            return array
        with invalid_description(self._path):
            return objects_from_bytes(np.asarray(array), tuple(shape))

    def _in_stored_order(self, name: Hashable, variable: Any) -> Any:
        dims = self._stored[str(name)]["dims"]
        if self._dim in dims and self._dim not in self._dataset.dims:  # one step, as from `isel`
            variable = variable.set_dims([self._dim, *variable.dims])
        if sorted(variable.dims) != sorted(dims):
            raise ValueError(
                f"{name!r} has the dimensions {variable.dims}, but {tuple(dims)} in {self._path}"
            )
        return variable if list(variable.dims) == dims else variable.transpose(*dims)

    def _check_unchanged(self, name: Hashable, variable: Any) -> None:
        array = CompressedArray._from_buffer(Buffer(self._open(name)[1]))
        variable, stored = self._in_stored_order(name, variable), self._values(name, array)
        if stored is not array:
            is_same = np.array_equal(array, objects_to_bytes(name, variable))
        elif array._buffer.codec.is_lossy(array.dtype):
            bounds = array._buffer.codec.get_config()
            slack = 2 * (array.tolerance or 0), 2 * bounds.get("pointwise_relative", 0)
            is_same = np.allclose(stored, variable.data, *slack[::-1], equal_nan=True)
        else:
            is_same = variable.to_base_variable().equals(xarray.Variable(variable.dims, stored))
        if not is_same:
            raise ValueError(
                f"{name!r} isn't along {self._dim!r}, and differs from that in {self._path}; "
                "drop it from the dataset to keep the file's"
            )

    def _extend(self, name: Hashable, variable: Any, record: dict[str, Any]) -> None:
        variable, stored = self._in_stored_order(name, variable), self._stored[str(name)]
        self._check_meaning(name, record["attrs"], stored.get("attrs", {}))
        axis, (section, storage) = stored["dims"].index(self._dim), self._open(name)
        self._check_options(name, variable, storage)
        _note_loss(section, variable, storage.codec)
        if "objects" in stored:
            self._check_calendar(name, variable, storage)
        packing = [
            {key: r.get("encoding", {}).get(key) for key in PACKING} for r in (record, stored)
        ]
        if "scale_factor" in stored.get("encoding", {}) and packing[0] != packing[1]:
            # The new values may lie outside what the old integers can hold.
            kept = {k: v for k, v in stored["encoding"].items() if k not in PACKING}
            section.description |= {"encoding": kept}
        if "objects" in stored and not axis:
            length, *rest = stored["objects"]
            section.description |= {"objects": [length + len(variable), *rest]}
            values = objects_to_bytes(name, variable)
        elif "objects" in stored or _needs_another_dtype(storage.dtype, variable.dtype):
            old = self._values(name, CompressedArray._from_buffer(Buffer(storage)))
            joined = xarray.Variable(
                variable.dims, np.concatenate([np.asarray(old), variable.values], axis)
            )
            if not holds_values(joined):
                section.description |= {"objects": list(joined.shape)}
            _write(section, joined, None)
            return
        else:
            values = unwrapped(variable) if variable.dtype.kind in "biufc" else variable.values
        with _filling(section, storage) as array:
            try:
                growth.append(array, values, axis)
            except (TypeError, ValueError) as error:
                error.add_note(f"while appending to {name!r} in {self._path}")
                raise

    def _check_options(self, name: Hashable, variable: Any, storage: Storage) -> None:
        """Refuse a bound that the file's codec wouldn't keep."""
        if name not in self._choices or not holds_values(variable):
            return
        options, own = self._choices.options(name, variable), storage.codec
        asked, tolerance = options["codec"], options.get("tolerance")
        if asked is None and tolerance is None:
            return
        asked = Quantize(tolerance=tolerance) if asked is None else as_codec(asked)
        settings, stored = asked.get_config(), own.get_config()
        message = f"{name!r} has {own!r} in {self._path}, and can't be continued with {asked!r}"
        if not own.is_lossy(storage.dtype):
            if asked.is_lossy(storage.dtype):
                warn(f"{message}; what is appended is stored exactly too", UserWarning)
        elif not (
            asked == own
            or settings.keys() & _OF_A_RANGE
            or any(0 < stored.get(key, 0) <= settings.get(key, 0) for key in _BOUNDS)
        ):
            raise ValueError(f"{message}; leave that out, or save a new file")

    def _check_calendar(self, name: Hashable, variable: Any, storage: Storage) -> None:
        """Refuse dates that can't be compared with the file's."""
        lines = CompressedArray._from_buffer(Buffer(storage))
        first, is_whole, _ = np.asarray(lines[:_LONGEST_DATE]).tobytes().partition(b"\n")
        if not (is_whole and variable.size):
            return
        with invalid_description(self._path):
            old = objects_from_bytes(np.frombuffer(first + is_whole, np.uint8), ()).item()
        new = objects_of(variable).flat[0]
        theirs, ours = [getattr(date, "calendar", None) for date in (old, new)]
        if theirs != ours and not (pd.isna(old) is True or pd.isna(new) is True):
            raise ValueError(
                f"the calendar of {name!r} is {ours!r}, but {theirs!r} in {self._path}; "
                "use convert_calendar"
            )

    def _check_meaning(self, name: Hashable, new: dict[str, Any], old: Any) -> None:
        """Refuse numbers that stand for something else than the file's do."""
        with invalid_description(self._path):
            theirs, ours = attributes_from_json(old), attributes_from_json(new)
        for key in (*CODING, *({"units", "calendar"} & ours.keys() & theirs.keys())):
            pair = [xarray.DataArray(np.ravel(each.get(key, []))) for each in (ours, theirs)]
            if not pair[0].equals(pair[1]):
                raise ValueError(
                    f"the {key} of {name!r} is {ours.get(key)!r}, but {theirs.get(key)!r} in "
                    f"{self._path}"
                )


def _needs_another_dtype(stored: np.dtype[Any], new: Any) -> bool:
    """Return whether labels are longer strings or finer times than the file has room for."""
    if stored.kind in "SU" and not (isinstance(new, np.dtype) and new.kind in "biufc"):
        return not isinstance(new, np.dtype) or not np.can_cast(new, stored)
    return stored.kind in "mM" and new.kind == stored.kind and not np.can_cast(new, stored)
