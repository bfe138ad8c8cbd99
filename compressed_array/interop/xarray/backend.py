"""The engine `compressed_array` of `xr.open_dataset`."""

import os
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.conventions import decode_cf_variables
from xarray.core import indexing

from ...array import files
from ...array.array import CompressedArray
from ...array.buffer import Buffer
from ...array.flash import MappedFlashArray
from ...array.grouping import group_of_view
from ...array.schema import Schema, invalid_description
from ...engine.flash_store import FlashCopy, FlashStore
from ...engine.regions import Shape
from ...engine.stats import Stats
from ...outofcore.file.attributes import attributes_from_json
from ...outofcore.file.sections import yield_to_writers
from ...plan.execute import to_dense
from ...plan.sources import Supplied
from ...plan.tiles import tiles_of
from ..formats.detection import is_ours
from .compressing import OWN
from .decoding import Unpacker, unpack_all
from .labels import objects_from_bytes, with_multi_indexes

_MOST_BYTES_TAKEN_ALONG = 2**26
_DENSE_LABEL_BYTES = 2**20
_CHUNK_BYTES = 2**25


class FlashVariable(MappedFlashArray):
    """A variable's values, which lie in its dataset's file. Writes stay in RAM."""

    @property
    def _store(self) -> FlashStore:
        store = self._buffer.stored().store
        assert isinstance(store, FlashCopy)
        return store.origin

    def close(self) -> None:
        """Do nothing: the file is its dataset's to close."""

    __reduce__, __repr__ = CompressedArray.__reduce__, CompressedArray.__repr__


class _Reader:
    """One commit of a file. It is opened again if it is used after `close`, or in a pickle."""

    def __init__(self, path: str, commit_id: bytes | None = None) -> None:
        self.path, self._commit_id = path, commit_id
        self._lock = threading.RLock()
        self._contents: files.Contents | None = None
        self._arrays: dict[int, CompressedArray] = {}
        self._stores: list[FlashStore] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, (self.path, self._commit_id)

    def __deepcopy__(self, memo: Any) -> "_Reader":
        return self

    def contents(self) -> files.Contents:
        with self._lock:
            if self._contents is None:
                with files.opening(self.path, False, None, Stats()) as file:
                    if self._commit_id not in (None, file.header.commit_id):
                        raise ValueError(f"{self.path} has changed since this dataset was opened")
                    self._contents, self._commit_id = files.Contents(file), file.header.commit_id
                    yield_to_writers(file)
            return self._contents

    def array(self, number: int) -> CompressedArray:
        """Return a variable's stored values, which the caller must not change."""
        with self._lock:
            if number not in self._arrays:
                blocks, schema = self.contents().open(number)
                storage = files.storage_in(blocks, schema, None, None, Stats())
                assert isinstance(storage.store, FlashStore)
                self._stores.append(storage.store)
                self._arrays[number] = CompressedArray._from_buffer(Buffer(storage.copy()))
            return self._arrays[number]

    def close(self) -> None:
        """Unlock the file. Arrays in use take their blocks along or, if large, keep it open."""
        with self._lock:
            contents, stores, room = self._contents, self._stores, _MOST_BYTES_TAKEN_ALONG
            self._contents, self._stores, self._arrays = None, [], {}
            for store in stores:
                if (needed := store.nbytes * store.has_copies) <= room:
                    room -= needed
                    store.close()
            if contents is not None:
                contents.file.device.unlock()
                contents.release()


class _Values(BackendArray):
    """A variable that is yet to be read. What it gives is compressed, unless `is_label`."""

    def __init__(
        self,
        reader: _Reader,
        number: int,
        shape: Shape,
        dtype: np.dtype[Any],
        is_label: bool,
        unpack: Unpacker | None = None,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._reader, self._number, self._is_label, self._unpack = reader, number, is_label, unpack

    def unpacked(self, unpack: Unpacker) -> "_Values":
        return _Values(self._reader, self._number, self.shape, unpack.dtype, self._is_label, unpack)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        values: Any = self._reader.array(self._number)
        if self.dtype.hasobject:
            lines = np.asarray(values)
            with invalid_description(self._reader.path):
                values = objects_from_bytes(lines, self.shape)
        elif self._is_label:
            values = to_dense(values._source())
        elif _takes_all(key, self.shape):
            whole = FlashVariable._from_buffer(values._buffer.copy())
            return self._unpack(whole) if self._unpack else whole
        part = indexing.apply_indexer(indexing.as_indexable(values), key)  # type: ignore[no-untyped-call]
        if not (isinstance(part, CompressedArray) and part.ndim):
            part = np.array(part)
        elif part._buffer is values._buffer:  # a view, through which nothing may be written
            group = group_of_view(part, values.shape)
            part = part.copy() if group is None else CompressedArray._from_buffer(group)
        return self._unpack(part) if self._unpack else part


def _takes_all(key: indexing.ExplicitIndexer, shape: Shape) -> bool:
    pairs = zip(key.tuple, shape, strict=True)
    return all(isinstance(part, slice) and part.indices(n) == (0, n, 1) for part, n in pairs)


class _Lazy(indexing.LazilyIndexedArray):
    """Reading gives a compressed array at no cost, which transposes as a view."""

    __slots__ = ()
    gives_compressed = True

    def transpose(self, order: Any) -> Any:
        return self.get_duck_array().transpose(order)  # type: ignore[no-untyped-call]


def _variable(reader: _Reader, number: int, record: Any, schema: Schema) -> Any:
    shape, dtype = schema.grid.shape, schema.dtype
    if "objects" in record:
        shape, dtype = tuple(record["objects"]), np.dtype(object)
    dims = record.get("dims") or [f"dim_{axis}" for axis in range(len(shape))]
    is_small = schema.nbytes <= _DENSE_LABEL_BYTES and record.get("coordinate")
    is_label = bool(is_small or not shape or dims == [record.get("name")] or dtype.hasobject)
    values = _Values(reader, number, shape, dtype, is_label)
    encoding = attributes_from_json(record.get("encoding", {}))
    if not is_label:
        sides = tiles_of(
            Supplied(np.empty, shape, dtype, schema.grid.block_shape), nbytes=_CHUNK_BYTES
        ).sides
        encoding["preferred_chunks"] = dict(
            zip(dims, map(min, sides, np.maximum(shape, 1).tolist()), strict=True)
        )
    lazy = (indexing.LazilyIndexedArray if is_label else _Lazy)(values)
    return xarray.Variable(dims, lazy, attributes_from_json(record.get("attrs", {})), encoding)


def _unpack_lazily(variable: Any, unpack: Unpacker) -> Any:
    lazy = variable._data
    return type(lazy)(lazy.array.unpacked(unpack)) if hasattr(lazy.array, "unpacked") else None


def _dataset(reader: _Reader, dropped: list[str], keywords: dict[str, Any]) -> Any:
    contents = reader.contents()
    variables: Any = {}
    with invalid_description(reader.path):
        for number, record in enumerate(contents.records):
            if (name := record.get("name", OWN)) not in dropped:
                variables[name] = _variable(reader, number, record, contents.schema(number))
        attributes: Any = attributes_from_json(contents.dataset.get("attrs", {}))
    unpack_all(variables, _unpack_lazily, keywords["mask_and_scale"])
    variables, attributes, names = decode_cf_variables(variables, attributes, **keywords)
    names |= {record["name"] for record in contents.records if record.get("coordinate")}
    with invalid_description(reader.path):
        coordinates = {name: v for name, v in variables.items() if name in names}
        dataset = xarray.Dataset(
            {name: v for name, v in variables.items() if name not in names},
            xarray.Coordinates(coordinates, indexes={}),
            attributes,
        )
        for name in variables.keys() & {r["name"] for r in contents.records if r.get("uniform")}:
            objects = variables[name]
            typed = pd.Index(objects.values.tolist())  # which finds the intervals' or zone's dtype
            dataset[name] = objects.dims, typed, objects.attrs
        if unlimited := set(contents.dataset.get("unlimited_dims", ())) & set(dataset.dims):
            dataset.encoding["unlimited_dims"] = unlimited
        return with_multi_indexes(dataset, contents.dataset.get("levels", {}))


class Backend(BackendEntrypoint):
    """Opens a dataset's file, or an array's as one unnamed variable, reading only coordinates."""

    description = "Open compressed-array files (.ca), whose variables stay compressed"
    supports_groups = True
    open_dataset_parameters = (
        "filename_or_obj",
        "drop_variables",
        "mask_and_scale",
        "decode_times",
        "concat_characters",
        "decode_coords",
        "use_cftime",
        "decode_timedelta",
    )

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        concat_characters: Any = True,
        decode_coords: Any = True,
        use_cftime: Any = None,
        decode_timedelta: Any = None,
    ) -> Any:
        if not isinstance(filename_or_obj, str | os.PathLike):
            raise TypeError(f"this engine opens paths, not a {type(filename_or_obj).__name__}")
        reader = _Reader(os.path.abspath(os.path.expanduser(filename_or_obj)))
        dropped = (
            [drop_variables] if isinstance(drop_variables, str) else list(drop_variables or ())
        )
        keywords = {
            "mask_and_scale": mask_and_scale,
            "decode_times": decode_times,
            "concat_characters": concat_characters,
            "decode_coords": decode_coords,
            "use_cftime": use_cftime,
            "decode_timedelta": decode_timedelta,
        }
        try:
            dataset = _dataset(reader, dropped, keywords)
        except BaseException:
            reader.close()
            raise
        dataset.set_close(reader.close)
        return dataset

    def open_groups_as_dict(self, filename_or_obj: Any, **keywords: Any) -> dict[str, Any]:
        return {"/": self.open_dataset(filename_or_obj, **keywords)}

    def open_datatree(self, filename_or_obj: Any, **keywords: Any) -> Any:
        tree = xarray.DataTree(dataset := self.open_dataset(filename_or_obj, **keywords))
        tree.set_close(dataset.close)
        return tree

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        path = os.path.expanduser(os.fsdecode(filename_or_obj))
        return is_ours(path) if os.path.exists(path) else path.lower().endswith(".ca")
