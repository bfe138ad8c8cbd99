"""Single elements and single blocks, where Python's own overhead is nearly the whole cost."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..codecs.streams import NATIVE_TAGS, decode_streams
from .grid import TileGrid
from .lock import LOCK
from .storage import Storage

Shortcut = Callable[..., Any]

_SMALL_BLOCK = 2**15  # elements, few enough to decode with the lock held
_READING = object()
_INTEGERS = frozenset([int, np.int64, np.int32])


def read_element(storage: Storage, point: Sequence[int]) -> Any:
    """Return the element at a point inside an array whose scalars are not views."""
    storage.store.check_usable(False)
    index, inner = storage.grid.locate(point)
    with LOCK:
        element = storage.cache.element(index, inner)
    storage.check_thrashing(point)
    return element


def write_element(storage: Storage, point: Sequence[int], cell: Any) -> None:
    """Round the one element of `cell` in place, and store it at a point inside the array."""
    storage.store.check_usable(True)
    storage.codec.round(cell)
    index, inner = storage.grid.locate(point)
    with LOCK:
        entry = storage.cache.fetch(index)
        storage.mark_dirty(entry)
        entry.data[inner] = cell[0]
    storage.check_thrashing(point)


def read_lone_block(storage: Storage) -> Array | None:
    """Return a new copy of an array that is one native stream in RAM, or else None."""
    grid, stats = storage.grid, storage.stats
    if grid.count != 1 or grid.transposed or storage.on_flash or grid.block_size > _SMALL_BLOCK:
        return None
    with LOCK:
        [block] = storage.store.get((0,))
        if storage.cache.entries or block is None or block[0] not in NATIVE_TAGS:
            return None
        values, start = np.empty(storage.shape, storage.dtype), time.perf_counter()
        decode_streams((block[1],), (values,))
        stats.decodes += 1
        stats.bytes_read += len(block[1])
        stats.decode_seconds += time.perf_counter() - start
    return values


def no_shortcut(key: Any, value: Any = None) -> None:
    return None


def shortcut(storage: Storage) -> Shortcut:
    """Return a function for the commonest case: integer indices of a number.

    `function(key)` returns the element, and `function(key, value)` stores one in a cached block and
    returns True. In any other case it does nothing, and returns None.
    """
    grid, dtype, rank = storage.grid, storage.dtype, len(storage.shape)
    if not (isinstance(grid, TileGrid) and 1 <= rank <= 3 and dtype.kind in "biufc"):
        return no_shortcut
    (ni, si, ti), (nj, sj, tj), (nk, sk, tk) = [(1, 1, 0)] * (3 - rank) + grid.axes
    entries, padding = storage.cache.entries, (0,) * (3 - rank)
    stats, check_usable, on_flash = storage.stats, storage.store.check_usable, storage.on_flash
    accepted = {float, int, np.float64, dtype.type}
    # Adding and taking away `magic` rounds to the step, ties to even, for values under `limit`.
    step = (storage.codec.rounding_step() or math.inf) if storage.rounds else 0.0
    magic, limit = step * 1.5 * 2.0**52, step * 2.0**50
    narrow = np.empty(1, dtype) if step and dtype.itemsize < 8 else None
    if step:
        roundable = dtype.kind == "f" and dtype.itemsize <= 8 and magic < 1e300
        limit = min(limit, float(np.finfo(dtype).max) / 4) if roundable else 0.0
        accepted = accepted if roundable else set()

    def access(key: Any, value: Any = _READING) -> Any:
        if type(key) is not tuple:
            key = (key,)
        if len(key) != rank:
            return None
        i, j, k = padding + key
        if not type(i) is type(j) is type(k) is int:
            if not _INTEGERS.issuperset((type(i), type(j), type(k))):
                return None
            i, j, k = int(i), int(j), int(k)
        if not (0 <= i < ni and 0 <= j < nj and 0 <= k < nk):
            if not (-ni <= i < ni and -nj <= j < nj and -nk <= k < nk):
                return None
            i, j, k = i % ni, j % nj, k % nk
        index = i // si * ti + j // sj * tj + k // sk * tk
        if value is _READING:
            if on_flash:
                check_usable(False)
            # No lock: each call on `entries` is atomic, and an evicted block stays readable.
            try:
                entries.move_to_end(index)
                element = entries[index].cube[i % si, j % sj, k % sk]
                stats.hits += 1
                return element
            except KeyError:
                pass
            return read_element(storage, (i, j, k)[-rank:])
        if type(value) not in accepted:
            return None
        if on_flash:
            check_usable(True)
        with LOCK:
            if (entry := entries.get(index)) is None:
                return None
            if step:
                if not -limit < (value := float(value)) < limit:
                    return None
                if narrow is not None:
                    narrow[0] = value
                    value = narrow.item()
                value = value + magic - magic
            if not entry.dirty:
                storage.mark_dirty(entry)
            entry.cube[i % si, j % sj, k % sk] = value
            entries.move_to_end(index)
            stats.hits += 1
        return True

    return access
