"""A stored array under a longer or shorter grid, which touches only the blocks that it must."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from ..codecs import Lossless
from ..codecs.base import Array, Encoded, Tag
from ..engine._engine import Entry
from ..engine.grid import BLOCK_BYTES, Grid, TileGrid, default_block_shape, make_grid
from ..engine.lock import LOCK
from ..engine.regions import Shape, whole
from ..engine.storage import Storage
from ..engine.store import Store
from .execute import copy_into
from .view import sliced

_LARGEST_GROWN_BLOCK_BYTES = 2**24
_BATCH = 64


def grid_for(storage: Storage, shape: Shape, axis: int) -> Grid:
    """Return the grid of an array whose length along `axis` changes."""
    old, itemsize = storage.grid, storage.dtype.itemsize
    if not isinstance(old, TileGrid):
        return make_grid(shape, itemsize, None, old.wanted_length, old.transposed)
    sides, length = list(old.wanted_shape), old.shape[axis]
    if length <= old.block_shape[axis] and shape[axis] > length:
        is_automatic = old.wanted_shape == default_block_shape(old.shape, itemsize, old.transposed)
        if is_automatic and not storage.has_chosen_blocks:
            # Each append of this size fills whole blocks, unless it is much smaller than one.
            row = max(1, math.prod(shape) // shape[axis] * itemsize)
            depth = max(shape[axis] - length, BLOCK_BYTES // row)
            sides = list(
                default_block_shape(
                    (*shape[:axis], depth, *shape[axis + 1 :]), itemsize, old.transposed
                )
            )
        row = max(1, old.block_size // old.block_shape[axis] * itemsize)
        sides[axis] = min(sides[axis], max(length, 1, _LARGEST_GROWN_BLOCK_BYTES // row))
    return make_grid(shape, itemsize, sides, None, old.transposed)


@contextlib.contextmanager
def regridded(
    old: Storage, grid: Grid, axis: int, put_back: Callable[[Storage], None]
) -> Iterator[Storage]:
    """Yield the array that takes over the store, with fills in what is new.

    `old` keeps its values for whoever is still reading it. If anything fails, `put_back` gets an
    array that has them and the store.
    """
    store, cut = old.store, _cut_blocks(old.grid, grid, axis)
    with LOCK:
        # The unfinished layer stays decoded from one append to the next.
        kept = {i for i in cut or () if i in old.cache.entries and _is_exact(old, i)}
        old.cache.write_back([index for index in old.cache.entries if index not in kept])
        before = store.copy()
        old.cache.leave_pool()
        old.store = old.coder.store = before.copy()
    new = _over(old, store, grid)
    try:
        if cut is None:
            store.resize(0)
            store.resize(grid.count)
            _move_all(old, new, axis)
        else:
            store.resize(grid.count)
            new.cache.expect(len(cut))
            _recut(old, new, dict(zip(cut, cut, strict=True)))
        yield new
    except GeneratorExit:
        raise
    except BaseException:
        new.forget()
        store.restore(before)
        put_back(again := _over(old, store, old.grid))
        with LOCK:
            for index in kept:
                entry = old.cache.fetch(index)
                again.cache.adopt(index, Entry(entry.data, entry.previous), evicting=False)
        raise


def _over(old: Storage, store: Store, grid: Grid) -> Storage:
    new = old.like(store, old.stats, grid)
    new.coder.was_rounded = old.coder.was_rounded
    return new


def _is_exact(storage: Storage, index: int) -> bool:
    """Return False for a cached block that a codec has changed, and would change again."""
    previous = storage.cache.entries[index].previous
    if not storage.codec.loses_when_encoding(storage.dtype):
        return True
    return previous is not None and previous[0] == Tag.CONSTANT


def _keeps_boxes(old: Grid, new: Grid, axis: int) -> bool:
    """Return whether each block starts where one of the other grid does."""
    if not (isinstance(old, TileGrid) and isinstance(new, TileGrid)):
        return False
    shared = min(old.shape[axis], new.shape[axis])
    return all(
        a == b or (k == axis and shared <= min(a, b))
        for k, (a, b) in enumerate(zip(old.block_shape, new.block_shape, strict=True))
    )


def _cut_blocks(old: Grid, new: Grid, axis: int) -> range | None:
    """Return the blocks whose shape changes, or None unless the others keep their numbers."""
    shared = min(old.count, new.count)
    if not shared:
        return range(0)
    earlier = range(axis + 1, len(old.shape)) if old.transposed else range(axis)
    if _keeps_boxes(old, new, axis) and all(old.shape[k] <= old.block_shape[k] for k in earlier):
        layer = old.count // -(-old.shape[axis] // old.block_shape[axis])
    elif old.block_length and all(old.shape[k] == 1 for k in earlier):
        layer = 1
    else:
        return None
    is_cut = old.stored_shape(shared - 1) != new.stored_shape(shared - 1)
    return range(shared - layer * is_cut, shared)


def _recut(old: Storage, new: Storage, numbers: dict[int, int]) -> None:
    """Put the values of blocks into blocks of another shape, with no new loss."""
    loses = old.codec.loses_when_encoding(old.dtype)
    fill = np.frombuffer(old.fill, old.dtype, 1)
    for index, number in numbers.items():
        with LOCK:
            entry, is_exact = old.cache.entries.get(index), not loses
            if entry is not None:
                is_exact = _is_exact(old, index)
            elif old.store.lengths([index]) == [None]:
                continue
            else:
                [entry] = old.cache.decode([index])
            values = _reshaped(entry.data, new.grid.stored_shape(number), new.grid, fill)
            if is_exact:
                previous: Encoded | None = entry.previous if loses else None
                new.cache.adopt(number, Entry(values, previous), evicting=True)
                continue
        new.coder.put([number], Lossless().encode_blocks([values]), 0)


def _reshaped(block: Array, shape: Shape, grid: Grid, fill: Array) -> Array:
    """Return a block in another shape: in the same memory, if that was made with room to spare."""
    room, depth = block.base, len(block)
    is_longer = shape[1:] == block.shape[1:] and shape[0] > depth
    if not (
        is_longer
        and isinstance(room, np.ndarray)
        and room.shape[1:] == shape[1:]
        and len(room) >= shape[0]
    ):
        wanted = (
            grid.wanted_shape[:: -1 if grid.transposed else 1]
            if isinstance(grid, TileGrid)
            else shape
        )
        room = np.empty(
            (max(shape[0], min(wanted[0], 2 * shape[0] + 8) * is_longer), *shape[1:]), block.dtype
        )
        if not is_longer:
            room[...] = fill
        shared = whole(tuple(map(min, shape, block.shape)))
        room[shared] = block[shared]
    room[depth : shape[0]] = fill
    return room[: shape[0]]


def _move_all(old: Storage, new: Storage, axis: int) -> None:
    """Fill an empty store: with the old streams under new numbers, if the boxes are the same."""
    shared = whole(tuple(map(min, old.shape, new.shape)))
    if not _keeps_boxes(old.grid, new.grid, axis):
        was_rounded = new.coder.was_rounded
        new.coder.was_rounded = new.codec.loses_when_encoding(new.dtype)
        copy_into(sliced(new, shared), sliced(old, shared))
        new.write_back()
        new.coder.was_rounded = was_rounded
        return
    written, cut = (index for index, _ in old.store.sizes()), dict[int, int]()
    while batch := list(itertools.islice(written, _BATCH)):
        moved: dict[int, int] = {}
        for index in batch:
            corner = [part.start for part in old.grid.bounds(index)]
            if corner[axis] < new.shape[axis]:
                number = new.grid.locate(corner)[0]
                is_same = old.grid.stored_shape(index) == new.grid.stored_shape(number)
                (moved if is_same else cut)[index] = number
        new.store.put(list(moved.values()), list(filter(None, old.store.get(list(moved)))))
    _recut(old, new, cut)
