"""What a file says about its array, as JSON and back. Nothing read from a file is trusted."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..codecs import Codec, as_codec, codec_from_config
from ..engine.flash_store import FlashStore
from ..engine.grid import Grid, make_grid
from ..engine.stats import Stats
from ..engine.storage import Storage
from ..outofcore.file.attributes import INVALID, attributes_from_json, plain_dtype, type_string
from ..outofcore.file.errors import FileFormatError
from ..outofcore.file.sections import Blocks, Section


@contextlib.contextmanager
def invalid_description(name: str) -> Iterator[None]:
    """Report whatever goes wrong while a file's description is taken apart."""
    try:
        yield
    except FileFormatError:
        raise
    except INVALID as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FileFormatError(
            f"{name} is damaged: its description is invalid ({problem})"
        ) from None


@dataclasses.dataclass(frozen=True)
class Schema:
    """An array's grid, dtype, codec settings and the bytes of its never-written elements."""

    grid: Grid
    dtype: np.dtype[Any]
    codec_config: dict[str, Any]
    fill: bytes | None

    @classmethod
    def of_storage(cls, storage: Storage) -> "Schema":
        """Return an array's schema, or raise a TypeError if a file can't hold it."""
        fill = storage.fill if any(storage.fill) else None
        return cls(storage.grid, storage.dtype, _config_as_stored(storage.codec), fill)

    def to_json(self) -> dict[str, Any]:
        """Return the "array" member of a file's description."""
        values = {"dtype": _dtype_to_json(self.dtype), "codec": self.codec_config}
        return self.grid_to_json(self.grid) | values | {"fill": self.fill and self.fill.hex()}

    @staticmethod
    def grid_to_json(grid: Grid) -> dict[str, Any]:
        blocks = {"block_shape": grid.wanted_shape, "block_length": grid.wanted_length}
        return {"shape": grid.shape, **blocks, "transposed": grid.transposed}

    @classmethod
    def of_file(cls, file: Blocks) -> "Schema":
        """Return the schema of a file's array or of one variable, or raise a FileFormatError."""
        with invalid_description(file.name):
            description = file.description
            schema = cls._from_json(description["array"])
            if not isinstance(description.get("metadata", {}), dict):
                raise TypeError("the metadata is not a map")
            attributes_from_json(description.get("attrs", {}))
            if isinstance(file, Section):
                schema._check_variable(description)
                file.block_count = schema.grid.count
            elif schema.grid.count != file.header.block_count:
                raise ValueError("the shape doesn't match the header's count of blocks")
        return schema

    def _check_variable(self, record: Any) -> None:
        attributes_from_json(record.get("encoding", {}))
        shape = _counts(record["objects"]) if "objects" in record else self.grid.shape
        if len(shape) != len(record["dims"]):
            raise ValueError("the dimensions don't match the shape")
        if "objects" in record and (self.dtype != np.uint8 or len(self.grid.shape) != 1):
            raise ValueError("objects are not stored as bytes")

    @property
    def nbytes(self) -> int:
        return math.prod(self.grid.shape) * self.dtype.itemsize

    @classmethod
    def _from_json(cls, array: Any) -> "Schema":
        shape, dtype = _counts(array["shape"]), _dtype_from_json(array["dtype"])
        block_shape, block_length = array["block_shape"], array["block_length"]
        if block_length is None:  # never left to the automatic choice, which may change
            block_shape = _counts(block_shape)
        grid = make_grid(shape, dtype.itemsize, block_shape, block_length, array["transposed"])
        fill = None if array["fill"] is None else bytes.fromhex(array["fill"])
        if dtype.subdtype or (fill is not None and len(fill) != dtype.itemsize):
            raise ValueError("the dtype or the fill value is not one element")
        if not isinstance(array["codec"]["id"], str):
            raise TypeError("the codec's id is not a string")
        return cls(grid, dtype, array["codec"], fill)

    def codec(self, given: Any = None) -> Codec:
        """Return the codec: one from the allow-list, or the caller's if it is the one named."""
        if given is None:
            return codec_from_config(self.codec_config, trusted=False)
        codec = as_codec(given)
        if _config_as_stored(codec) | {"kept": None} != self.codec_config | {"kept": None}:
            raise ValueError(
                f"the file was written with {self.codec_config}, not with codec={codec!r}; "
                "to change codecs, copy it with from_array"
            )
        return codec.keeping(self.codec_config.get("kept", ()))

    def region_of(self, index: int) -> str:
        """Return a block's region as an index, such as "[0:16, 32:64]"."""
        return f"[{', '.join(f'{part.start}:{part.stop}' for part in self.grid.bounds(index))}]"

    def storage(self, file: Blocks, codec: Codec, cache_bytes: int | None, stats: Stats) -> Storage:
        """Return the array that `file` holds."""
        store = FlashStore(file, self.region_of)
        return Storage(self.grid, self.dtype, codec, store, self.fill, cache_bytes, stats)


def _config_as_stored(codec: Codec) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(codec.get_config(), default=_plain_number)))
    except TypeError as error:
        raise TypeError(f"the settings of {codec!r} can't be stored as JSON: {error}") from None


def _plain_number(value: Any) -> Any:
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    raise TypeError(f"{value!r} is not a number, string, list or dict")


def _counts(values: Any) -> tuple[int, ...]:
    if not isinstance(values, list) or any(type(n) is not int or n < 0 for n in values):
        raise ValueError("expected a list of whole numbers")
    return tuple(values)


def _dtype_to_json(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype:
        return {"base": _dtype_to_json(dtype.base), "shape": dtype.shape}
    if dtype.names is None or dtype.fields is None:
        return type_string(dtype)
    fields = []
    for name in dtype.names:
        part, offset, *title = dtype.fields[name]
        if title and not isinstance(title[0], str):
            raise TypeError(f"a file can't hold the dtype {dtype}: a field's title is not a string")
        fields.append([name, _dtype_to_json(part), offset, title[0] if title else None])
    return {"fields": fields, "itemsize": dtype.itemsize, "aligned": dtype.isalignedstruct}


def _dtype_from_json(stored: Any) -> np.dtype[Any]:
    if isinstance(stored, str):
        return plain_dtype(stored)
    if "base" in stored:
        return np.dtype((_dtype_from_json(stored["base"]), _counts(stored["shape"])))
    fields = stored["fields"]
    layout: Any = {
        "names": [name for name, _, _, _ in fields],
        "formats": [_dtype_from_json(part) for _, part, _, _ in fields],
        "offsets": _counts([offset for _, _, offset, _ in fields]),
        "titles": [title for _, _, _, title in fields],
        "itemsize": stored["itemsize"],
    }
    dtype: np.dtype[Any] = np.dtype(layout, align=stored["aligned"] is True)
    if any(
        at + part.itemsize > dtype.itemsize
        for part, at in zip(layout["formats"], layout["offsets"], strict=True)
    ):
        raise ValueError("a field lies outside its record")
    return dtype
