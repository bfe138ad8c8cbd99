"""Looking at a stored array without disturbing it: nothing is cached, evicted or written back."""

import functools
import math

import numpy as np

from ..codecs.base import Array
from .lock import LOCK
from .regions import Region
from .source import Source
from .storage import Storage

_KEPT_BYTES = 2**22
_BATCH = 16


class Uncached(Source):
    """Stored blocks that never change, decoded at every read.

    Tiles that cut blocks would otherwise fill the cache, outside the plan's memory.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage, self.on_flash = storage, storage.on_flash
        self.shape, self.dtype = storage.shape, storage.dtype
        self.block_shape, self.phase = storage.block_shape, storage.phase

    def read(self, region: Region, out: Array) -> None:
        self._storage.read(region, out, caching=False)

    def prefetch(self, region: Region) -> None:
        self._storage.prefetch(region)


class Peek(Source):
    """An array's present values, read around its cache."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.shape, self.dtype = storage.shape, storage.dtype
        self.block_shape, self.phase = storage.block_shape, storage.phase
        kept = max(1, _KEPT_BYTES // (storage.grid.block_size * storage.width))
        self._block = functools.lru_cache(kept)(functools.partial(_present_block, storage))

    def read(self, region: Region, out: Array) -> None:
        self._storage.store.check_usable(False)
        if not region:
            region, out = (slice(0, 1),), out[None]
        grid = self._storage.grid
        for touch in grid.touches(region):
            for part, window in grid.parts(self._block(touch[0]), touch):
                out[window] = part


def _present_block(storage: Storage, index: int) -> Array:
    with LOCK:
        if (entry := storage.cache.entries.get(index)) is not None:
            return entry.data
    return storage.cache.decode([index])[0].data


def cached_blocks(storage: Storage) -> dict[int, bool]:
    """Return whether each cached block is dirty, by its number."""
    with LOCK:
        return {index: entry.dirty for index, entry in storage.cache.entries.items()}


def flushed_nbytes(storage: Storage) -> int:
    """Return the bytes that the store would hold after a flush; dirty blocks stay dirty."""
    store = storage.store
    store.check_usable(False)
    with LOCK:
        entries = storage.cache.entries
        dirty = sorted([index for index, entry in entries.items() if entry.dirty])
        if dirty and not storage.on_flash:
            store = store.copy()
        growth = 0
        for start in range(0, len(dirty), _BATCH):
            indices = dirty[start : start + _BATCH]
            previous = [entries[i].previous for i in indices]
            encoded = storage.coder.encode([entries[i].data for i in indices], previous)
            if storage.on_flash:
                replaced = sum(filter(None, store.lengths(indices)))
                growth += sum([len(stream) for _, stream in encoded]) - replaced
            else:
                store.put(indices, encoded)
        return store.nbytes + growth


def block_nbytes(storage: Storage, indices: Array) -> Array:
    """Return the uncompressed size of each numbered block."""
    shapes = map(storage.grid.stored_shape, indices.tolist())
    return np.array([math.prod(shape) * storage.dtype.itemsize for shape in shapes], float)
