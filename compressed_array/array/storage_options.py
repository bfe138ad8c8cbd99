"""The keywords that say how an array is stored, and their checking."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

import numpy as np

from .._options import current_options
from .._warnings import warn
from ..codecs import Codec, Lossless, Quantize, as_codec
from ..engine.grid import Grid, automatic_block_shape, make_grid
from ..engine.regions import Shape
from ..engine.stats import Stats
from ..engine.storage import Storage
from ..engine.store import RamStore
from ..outofcore.sizes import parse_size


class StorageOptions(TypedDict, total=False):
    """The keywords that every constructor takes."""

    tolerance: float | None
    codec: Any
    block_shape: Any
    block_length: int | None
    transposed: bool
    cache_bytes: int | str | None


@dataclasses.dataclass(frozen=True)
class StoragePlan:
    """Storage options that have been checked against a shape and a dtype."""

    grid: Grid
    dtype: np.dtype[Any]
    codec: Codec
    cache_bytes: int | None

    def keeping(self, fills: Iterable[float]) -> "StoragePlan":
        """Return the plan with a codec that stores these values exactly."""
        return dataclasses.replace(self, codec=self.codec.keeping(fills))

    def in_ram(self, fill: bytes | None = None, stats: Stats | None = None) -> Storage:
        return Storage(self.grid, self.dtype, self.codec, RamStore(), fill, self.cache_bytes, stats)


def as_chosen(storage: Storage, options: StorageOptions) -> Storage:
    """Mark on new blocks what the user chose, which the array then never changes by itself."""
    storage.is_pinned |= options.get("codec") is not None
    storage.has_chosen_blocks |= any(
        options.get(n) is not None for n in ("block_shape", "block_length")
    )
    return storage


def names_codec(options: StorageOptions) -> bool:
    """Return whether the user chose a codec, perhaps by a tolerance."""
    return options.get("codec") is not None or options.get("tolerance") is not None


def warn_if_exact(dtype: np.dtype[Any], option: str = "tolerance") -> None:
    """Say so if a tolerance that the user gave can't apply."""
    if dtype.kind not in "fc":
        warn(
            f"{option} doesn't apply to {dtype}: only floats are rounded, and other dtypes are "
            "stored exactly",
            UserWarning,
        )


def check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise TypeError(f"dtype {dtype} holds references, not values: use a fixed-size dtype")


def for_file(shape: Shape, dtype: np.dtype[Any], options: StorageOptions) -> StorageOptions:
    """Return options whose layer of blocks fits the cache, as a file's can't be cut again later."""
    is_chosen = any(options.get(name) is not None for name in ("block_shape", "block_length"))
    if is_chosen or options.get("transposed") or len(shape) < 2:
        return options
    planes = current_options().memory // 2 // max(1, math.prod(shape[1:]) * dtype.itemsize)
    if automatic_block_shape(shape, dtype.itemsize)[0] <= planes:
        return options
    # A loop over planes mostly reads one array and writes another.
    side = 2 ** (max(1, planes // 3).bit_length() - 1)
    return options | {"block_shape": automatic_block_shape((side, *shape[1:]), dtype.itemsize)}


def plan_storage(
    shape: Shape,
    dtype: np.dtype[Any],
    options: StorageOptions,
    value_range: Callable[[], tuple[float, float]] | None = None,
    default_codec: Callable[[], Codec] = Lossless,
) -> StoragePlan:
    """Check a user's storage options; an error names the one at fault."""
    if unknown := sorted(options.keys() - StorageOptions.__annotations__.keys()):
        known = ", ".join(StorageOptions.__annotations__)
        raise TypeError(f"unexpected argument {unknown[0]!r}; the storage options are {known}")
    check_dtype(dtype)
    tolerance, given = options.get("tolerance"), options.get("codec")
    if tolerance is None:
        codec = default_codec() if given is None else as_codec(given)
    elif given is None:
        codec = Quantize(tolerance=tolerance)
        warn_if_exact(dtype)
    else:
        raise ValueError("give tolerance or codec, not both: a codec takes its own tolerance")
    layout = options.get("block_shape"), options.get("block_length")
    grid = make_grid(shape, dtype.itemsize, *layout, options.get("transposed", False))
    if grid.count:
        codec.check_block(grid.stored_shape(0), dtype)
    limit = options.get("cache_bytes")
    cache_bytes = None if limit is None else parse_size(limit, "cache_bytes")
    return StoragePlan(grid, dtype, codec.resolve(value_range), cache_bytes)
