"""Single elements, where Python's own overhead is nearly the whole cost."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .grid import TileGrid
from .lock import LOCK
from .storage import Storage

Getter = Callable[[Any], Any]
Setter = Callable[[Any, Any], bool]


def read_element(storage: Storage, point: Sequence[int]) -> Any:
    """Return the element at a point inside an array whose scalars are not views."""
    storage.store.check_usable(False)
    index, inner = storage.grid.locate(point)
    with LOCK:
        element = storage.cache.fetch(index).data[inner]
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


def no_getter(key: Any) -> None:
    return None


def no_setter(key: Any, value: Any) -> bool:
    return False


def shortcuts(storage: Storage) -> tuple[Getter, Setter]:
    """Return functions for the commonest case: plain indices of a number in a cached block.

    For any other key or value the getter returns None, and the setter False.
    """
    grid, dtype, rank = storage.grid, storage.dtype, len(storage.shape)
    if not (isinstance(grid, TileGrid) and 1 <= rank <= 3 and dtype.kind in "biufc"):
        return no_getter, no_setter
    (ni, si, ti), (nj, sj, tj), (nk, sk, tk) = [(1, 1, 0)] * (3 - rank) + grid.axes
    cache = storage.cache
    find, refresh = cache.entries.get, cache.entries.move_to_end
    stats, check_usable, on_flash = storage.stats, storage.store.check_usable, storage.on_flash
    padding = (0,) * (3 - rank)

    def locate(key: Any) -> Any:
        if type(key) is tuple:
            if len(key) != rank:
                return None
            i, j, k = padding + key
        elif rank == 1:
            i, j, k = 0, 0, key
        else:
            return None
        if type(i) is type(j) is type(k) is int and 0 <= i < ni and 0 <= j < nj and 0 <= k < nk:
            index = i // si * ti + j // sj * tj + k // sk * tk
            if (entry := find(index)) is not None:
                refresh(index)
                stats.hits += 1
                cache.served += 1
                return entry, (i % si, j % sj, k % sk)
        return None

    def get(key: Any) -> Any:
        if on_flash:
            check_usable(False)
        with LOCK:
            found = locate(key)
        return found and found[0].cube[found[1]]

    # Adding and taking away `magic` rounds to the step, ties to even, for values under `limit`.
    step = (storage.codec.rounding_step() or math.inf) if storage.rounds else 0.0
    magic, limit = step * 1.5 * 2.0**52, step * 2.0**50
    if step and not (dtype.kind == "f" and dtype.itemsize <= 8 and magic < 1e300):
        return get, no_setter
    narrow = None if not step or dtype.itemsize == 8 else np.empty(1, dtype)
    limit = min(limit, float(np.finfo(dtype).max) / 4) if step else 0.0
    accepted = (float, int, np.float64, dtype.type)

    def put(key: Any, value: Any) -> bool:
        if type(value) not in accepted or (step and not -limit < value < limit):
            return False
        with LOCK:
            if (found := locate(key)) is None:
                return False
            entry, inner = found
            if on_flash:
                check_usable(True)
            if step:
                if narrow is not None:
                    narrow[0] = value
                    value = narrow.item()
                value = float(value) + magic - magic
            if not entry.dirty:
                storage.mark_dirty(entry)
            entry.cube[inner] = value
        return True

    return get, put
