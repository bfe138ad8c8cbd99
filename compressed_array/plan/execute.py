"""Evaluating sources on all threads: into ndarrays, into other arrays, and into new blocks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._threads import parallel_map
from ..codecs.base import Array
from ..codecs.streams import NATIVE_DTYPES
from ..engine.program import Op, Part, argument
from ..engine.regions import Region, part_of, shape_of, whole
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..engine.storage import Storage
from .errors import ErrorsOnce
from .graph import Cell
from .parts import Seen, bounds_of
from .program import Steps, Sweep
from .sources import Dense, Poured, fetch
from .targets import Target, check_fits, guarded
from .tiles import Tiles, map_tiles, reading_bytes, tile_bytes, tiles_of
from .view import Aligned

Result = TypeVar("Result")

_FLASH_TILES = 4


def read_all(source: Source, out: Array) -> None:
    """Fill `out`, which has the source's shape and dtype."""
    if out.size * source.width > tile_bytes():
        copy_into(Dense(out), source)
    elif out.size:
        source.read(whole(out.shape), out)


def to_dense(source: Source) -> Array:
    """Return all the values in a new ndarray."""
    check_fits(source.nbytes, "a dense copy", "work on slices of the array instead")
    out = np.empty(source.shape, source.dtype)
    read_all(source, out)
    return out


class Destination:
    """A target as the engine sees it. Without a `part`, only Python can write it."""

    def __init__(self, target: Source) -> None:
        self.target, self.part = target, None
        self.rounder = self.wrote = None
        self.cells: dict[Cell, Source] = {}
        seen = Seen.whole(target).beneath_views(self.cells)
        while type(inner := seen.source) is Target:
            self.rounder, self.wrote = self.rounder or inner.rounder, self.wrote or inner.wrote
            seen = seen._replace(source=inner.base).beneath_views(self.cells)
        array = inner.array if type(inner) is Dense else inner
        is_addressable = type(inner) is Dense or (type(inner) is Storage and inner.is_tiled)
        if is_addressable and not inner.dtype.hasobject and inner.dtype.itemsize:
            shape = target.shape or (1,)
            repeats = any(n > 1 and not axis for n, axis in zip(shape, seen.axes, strict=True))
            if not repeats and (self.rounder is None or target.dtype in NATIVE_DTYPES):
                self.part = Part(array, seen.start, seen.axes, (0,) * len(shape), shape)

    @property
    def is_stored(self) -> bool:
        return self.part is not None and type(self.part.array) is Storage

    @property
    def is_cached(self) -> bool:
        """Whether it is so small a part of its blocks that they had better stay decoded."""
        if self.part is None or type(storage := self.part.array) is not Storage:
            return False
        return storage.is_thin(box := bounds_of(self.part)) and storage.fits_cache(box)

    def add_store(self, steps: Steps, operands: Sequence[int]) -> None:
        """End a program with the store of a value, under a mask if there is a second operand."""
        part, rounder = self.part, self.rounder
        details: tuple[Any, ...]
        if part is None:
            details = argument(0, steps.shape), None, None, False
        else:
            coder = part.array.coder if self.is_stored else None
            encoding = (coder.encoding, coder.codec.needs_previous) if coder else (None, False)
            details = [part], rounder and rounder.native_rounding(), *encoding
            steps.parts.insert(0, part)
        steps.add(Op.STORE, operands, steps.steps[operands[0]].dtype, details)

    def count(self, region: Region) -> None:
        """Take note that the engine has written a box."""
        if self.wrote:
            self.wrote(math.prod(shape_of(region)))


def tiles_for(sweep: Sweep, *sources: Source, along: Sequence[int] = ()) -> Tiles:
    """Return the boxes to run a sweep on: small ones, if Python or a device supplies them."""
    steps = sweep.steps
    if steps.foreign or any(source.on_flash for source in sources):
        nbytes = reading_bytes(sources[0]) if steps.foreign else tile_bytes(_FLASH_TILES)
        return tiles_of(*sources, nbytes=nbytes)
    return sweep.batches(along)


def map_sweep(
    sweep: Sweep, task: Callable[[Region], Result], tiles: Tiles, *sources: Source
) -> list[Result]:
    """Return `task(region)` for each box of a sweep that reads `sources`."""
    steps = sweep.steps
    stored = [(part, bounds_of(part)) for part in steps.parts if type(part.array) is Storage]
    thin = [(part, box) for part, box in stored if part.array.is_thin(box)]
    is_slow = steps.foreign or any(source.on_flash for source in (sweep.like, *sources))
    # Small boxes share blocks through the cache, and so do statements that take little of them.
    sweep.caching = bool(thin) or (bool(is_slow) and len(tiles) > 1)
    with ErrorsOnce():
        results = map_tiles(task, tiles, *sources) if is_slow else parallel_map(task, tiles)
    for part, box in thin:
        part.array.accesses.note(box)
    for part, box in stored:
        if 2 * math.prod(part.shape) > math.prod(part.array.shape):
            part.array.accesses.note_sweep()
        if any(axis and abs(axis[1]) > 1 for axis in part.axes):
            strides = {axis[0]: abs(axis[1]) for axis in part.axes if axis}
            by_axis = [strides.get(axis, 1) for axis in range(len(part.start))]
            is_written = steps.steps[-1].op is Op.STORE and part is steps.steps[-1].details[0][0]
            part.array.accesses.note_strides(box, by_axis, is_written)
    return results


def copy_into(
    target: Source, values: Source, where: Source | None = None, tiles: Tiles | None = None
) -> None:
    """Write `values`, of the target's shape and dtype, so that each block is encoded once."""
    if 0 in target.shape:
        return
    if isinstance(values, Poured) and where is None:
        values.pour(target)
        return
    sources = [values] if where is None else [values, where]
    is_small = math.prod(target.shape) * values.width <= tile_bytes()
    if not target.shape or (is_small and type(values) is Dense and tiles is None):
        _copy_tile(target, values, where, whole(target.shape))
        return
    destination = Destination(target)
    if destination.part is None or destination.is_cached or _is_foreign(values):
        tiles = tiles or tiles_of(target, *sources)
        with ErrorsOnce():
            map_tiles(lambda region: _copy_tile(target, values, where, region), tiles, *sources)
        return
    like = target if destination.is_stored else max(sources, key=lambda s: math.prod(s.block_shape))
    sweep = Sweep(like, lambda steps: destination.add_store(steps, [*map(steps.value, sources)]))

    def copy(region: Region) -> None:
        sweep.run(region)
        destination.count(region)

    map_sweep(sweep, copy, tiles or tiles_for(sweep, like, *sources), *sources)


def _is_foreign(source: Source) -> bool:
    """Return whether Python makes all of it, so that the engine would only copy it again."""
    while isinstance(source, Cell) or type(source) is Aligned:
        source = source.source if isinstance(source, Cell) else source.base
    return getattr(source, "lowered", True) is None or source.dtype.hasobject


def _copy_tile(target: Source, values: Source, where: Source | None, region: Region) -> None:
    if type(target) is Dense and where is None:
        values.read(region, part_of(target.array, region))
        return
    with Scratch() as scratch:
        marked = None if where is None else fetch(where, region, scratch)
        if marked is None or marked.any():
            target.write(region, fetch(values, region, scratch), marked)


def fill_storage(
    storage: Storage, values: Source, tiles: Tiles | None = None, rounding: bool = True
) -> None:
    """Write all of a new array. Without `rounding`, the values have had their loss."""
    copy_into(guarded(storage, rounding), values, tiles=tiles)
