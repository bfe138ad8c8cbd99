"""Evaluating sources on all threads: into ndarrays, into other arrays, and into new blocks."""

import math

import numpy as np

from .._options import current_options
from ..codecs.base import Array
from ..engine.regions import Region, part_of, shape_of, whole
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..engine.storage import Storage
from ..outofcore.limits import available_memory
from ..outofcore.sizes import format_size
from .sources import Dense, Poured, fetch
from .sweeps import sweep
from .tiles import Tiles, map_tiles, reading_bytes, tile_bytes, tiles_of

_NEVER_TOO_LARGE = 2**26
_BYTES_BETWEEN_CHECKS = 2**27


def check_fits(nbytes: int, what: str, remedy: str) -> None:
    """Raise a MemoryError, before the system kills the process, if `nbytes` can't be had."""
    if nbytes > _NEVER_TOO_LARGE and nbytes > (available := available_memory()):
        raise MemoryError(
            f"{what} needs {format_size(nbytes)}, but {format_size(available)} is free; {remedy}"
        )


def read_all(source: Source, out: Array) -> None:
    """Fill `out`, which has the source's shape and dtype."""
    if out.size * source.width <= tile_bytes():
        if out.size:
            source.read(whole(out.shape), out)
        return
    tiles = tiles_of(source, nbytes=reading_bytes(source))
    map_tiles(lambda region: source.read(region, part_of(out, region)), tiles, source)


def to_dense(source: Source) -> Array:
    """Return all the values in a new ndarray."""
    check_fits(source.nbytes, "a dense copy", "work on slices of the array instead")
    out = np.empty(source.shape, source.dtype)
    read_all(source, out)
    return out


def copy_into(
    target: Source, values: Source, where: Source | None = None, tiles: Tiles | None = None
) -> None:
    """Write `values`, of the target's shape and dtype, so that each block is encoded once."""
    if 0 in target.shape:
        return
    if isinstance(values, Poured) and where is None:
        values.pour(target)
        return
    if type(target) is Dense and where is None and tiles is None:
        read_all(values, target.array)
        return

    def copy(region: Region) -> None:
        with Scratch() as scratch:
            marked = None if where is None else fetch(where, region, scratch)
            if marked is None or marked.any():
                target.write(region, fetch(values, region, scratch), marked)

    sources = [values] if where is None else [values, where]
    if tiles is None and math.prod(target.shape) * values.width <= tile_bytes():
        copy(whole(target.shape))
        return
    inner, wrote = (target.storage, target.wrote) if type(target) is _Guarded else (target, None)
    if where is not None or not sweep(inner, values, copy, wrote):
        map_tiles(copy, tiles or tiles_of(target, *sources), *sources)


class _Guarded(Source):
    """New blocks in RAM, refused as soon as it is plain that all of them won't fit."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.shape, self.dtype = storage.shape, storage.dtype
        self.block_shape, self.phase = storage.block_shape, storage.phase
        self._done = 0
        self._next_check = _BYTES_BETWEEN_CHECKS

    def read(self, region: Region, out: Array) -> None:
        self.storage.read(region, out)

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        self.storage.write(region, values, where)
        self.wrote(math.prod(shape_of(region)))

    def wrote(self, elements: int) -> None:
        self._done += elements * self.dtype.itemsize
        if self._done >= self._next_check:
            self._next_check = self._done + _BYTES_BETWEEN_CHECKS
            # Half the projection, since later blocks may compress better.
            to_come = self.storage.stats.bytes_written * (self.nbytes / self._done - 1) / 2
            check_fits(
                int(to_come) + 2 * _BYTES_BETWEEN_CHECKS,
                "the rest of this result, compressed,",
                "send it to a MappedFlashArray with out= or an assignment, or give it a tolerance",
            )


def guarded(target: Source) -> Source:
    """Return a target for filling a new array, which raises MemoryError if it won't fit."""
    risky = not target.on_flash and target.nbytes > current_options().memory
    return _Guarded(target) if risky and isinstance(target, Storage) else target


def fill_storage(storage: Storage, values: Source, tiles: Tiles | None = None) -> None:
    """Write all of a new array."""
    copy_into(storage if isinstance(values, Poured) else guarded(storage), values, tiles=tiles)
