"""The LRU write-back cache of decoded blocks. Every call needs the lock held."""

import collections
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._options import current_options
from ..codecs.base import Array, Encoded
from .coder import Coder
from .lock import wait_for_blocks

_FIRST_LIMIT = 2**24
_ENTRY_OVERHEAD = 512  # Python's objects for one entry, which dominate when blocks are tiny
_LARGE_BLOCK_BYTES = 2**16
_MISSES_TO_JUDGE = 4


class Entry:
    """A decoded block; `cube` shows it in the array's own axes, padded in front to three."""

    __slots__ = ("cube", "data", "dirty", "previous")

    def __init__(self, coder: Coder, data: Array, stream: Encoded | None) -> None:
        self.data = data
        self.cube = coder.grid.oriented(data)[(None,) * (3 - data.ndim)]
        self.dirty = False
        keep = coder.codec.needs_previous
        self.previous = (stream[0], bytes(stream[1])) if stream and keep else None


class Cache:
    """One array's decoded blocks, within `cache_bytes` or else a share of the process's budget.

    A share starts at three layers of blocks, enough for a sweep with halos. It grows only when
    accesses that use little of each block come back to blocks that were evicted lately.
    """

    _shared = False  # for `__del__`, should Ctrl-C cut `__init__` short

    def __init__(self, coder: Coder, cache_bytes: int | None) -> None:
        self.entries: collections.OrderedDict[int, Entry] = collections.OrderedDict()
        self.nbytes = 0
        self.reloads = 0
        """Such returns that found no room to grow."""
        self.served = 0.0
        """The elements that recent accesses took, against `_missed` blocks decoded for them."""
        self._missed, self._hits, self._misses_in_a_row = 0.0, 0, 0
        self._coder = coder
        self._overhead = _ENTRY_OVERHEAD if cache_bytes is None else 0
        self._shared = cache_bytes is None
        self._evicted: collections.OrderedDict[int, None] = collections.OrderedDict()
        grid = coder.grid
        self._block_bytes = grid.block_size * coder.dtype.itemsize + self._overhead
        along = [-(-n // side) for n, side in zip(grid.shape, grid.block_shape, strict=True)]
        layer = next((grid.count // count for count in along if count > 1), 1)
        self._recent = 256 + 4 * layer
        first_limit = max(_FIRST_LIMIT, (3 * layer + 8) * self._block_bytes)
        self.limit = first_limit if cache_bytes is None else cache_bytes
        self._memory = min(2**16, grid.count)

    def __del__(self) -> None:
        # The collector may run anywhere, so this takes no lock.
        if self._shared and self.entries:
            _pool.dropped.append((id(self), self._charge()))

    def _charge(self) -> int:
        return self.nbytes + self._overhead * len(self.entries)

    def charge_of(self, index: int) -> int:
        """Return the bytes of `limit` that a block takes."""
        shape = self._coder.grid.stored_shape(index)
        return math.prod(shape) * self._coder.dtype.itemsize + self._overhead

    def fetch(self, index: int, elements: int = 1) -> Entry:
        """Return a block's entry, decoding it if need be."""
        self.served += elements
        if index not in self.entries:
            wait_for_blocks(self, (index,))
        if (entry := self.entries.get(index)) is not None:
            self.entries.move_to_end(index)
            self._coder.stats.hits += 1
        else:
            [entry] = self.decode([index])
            self.admit(index, entry)
        return entry

    def element(self, index: int, inner: tuple[int, ...]) -> Any:
        """Return one element. Scattered reads cache a block only when they come back to it."""
        coder = self._coder
        scattered = coder.stats.hits == self._hits and self._misses_in_a_row >= _MISSES_TO_JUDGE
        known = index in self.entries or index in self._evicted
        if known or not (scattered and self._shared and self._block_bytes >= _LARGE_BLOCK_BYTES):
            return self.fetch(index).data[inner]
        self.served += 1
        self._count_miss()
        self._remember(index)
        return coder.pick(index, inner)

    def decode(self, indices: Sequence[int]) -> list[Entry]:
        """Return new entries for blocks. Under a claim, this needs no lock."""
        coder = self._coder
        blocks = [np.empty(coder.grid.stored_shape(index), coder.dtype) for index in indices]
        streams = coder.load(indices, blocks)
        return [Entry(coder, *pair) for pair in zip(blocks, streams, strict=True)]

    def admit(self, index: int, entry: Entry) -> None:
        """Add a block that was missed, whatever its size, after evicting to make room."""
        stats, charge = self._coder.stats, entry.data.nbytes + self._overhead
        budget = current_options().memory // 2
        self._count_miss()
        if index in self._evicted:
            del self._evicted[index]
            thin = 4 * self.served < self._missed * self._coder.grid.block_size
            if thin and self._shared and self.limit < budget:
                self.limit += self._block_bytes
            elif thin:
                self.reloads += 1
        while self.entries and self._charge() + charge > self.limit:
            self.evict_oldest()
        if self._shared:
            _pool.make_room(self, budget - charge)
            _pool.nbytes += charge
        self.entries[index] = entry
        self.nbytes += entry.data.nbytes
        stats.peak_decoded_bytes = max(stats.peak_decoded_bytes, self.nbytes)

    def _count_miss(self) -> None:
        stats = self._coder.stats
        stats.misses += 1
        self._misses_in_a_row = 1 + self._misses_in_a_row * (stats.hits == self._hits)
        # Hits on single elements are counted here, where time is less dear.
        self.served += max(0, stats.hits - self._hits)
        self._missed, self._hits = self._missed + 1, stats.hits
        if self._missed > self._recent:
            self.served, self._missed = self.served / 2, self._missed / 2

    def evict_oldest(self) -> None:
        # Reads of single elements reorder the entries without the lock: iterate in one call.
        index, entry = next(itertools.chain.from_iterable([self.entries.items()]))
        if entry.dirty:
            self._coder.save([index], [entry.data], [entry.previous])
        self.discard(index)
        self._coder.stats.evictions += 1
        self._remember(index)

    def _remember(self, index: int) -> None:
        self._evicted[index] = None
        if len(self._evicted) > self._memory:
            self._evicted.popitem(last=False)

    def discard(self, index: int) -> None:
        """Forget a block, even a dirty one."""
        nbytes = self.entries.pop(index).data.nbytes
        self.nbytes -= nbytes
        if self._shared:
            _pool.nbytes -= nbytes + self._overhead
            if not self.entries:
                _pool.caches.pop(id(self), None)

    def discard_all(self) -> None:
        for index in list(self.entries):
            self.discard(index)
        self._evicted.clear()

    def write_back(self, cached: Sequence[int] | None = None) -> None:
        """Encode the dirty blocks, or those among `cached`."""
        coder = self._coder
        dirty = sorted([i for i in cached or list(self.entries) if self.entries[i].dirty])
        for start in range(0, len(dirty), 16):
            indices = dirty[start : start + 16]
            entries = [self.entries[index] for index in indices]
            coder.save(indices, [e.data for e in entries], [e.previous for e in entries])
            for index, entry in zip(indices, entries, strict=True):
                entry.dirty = False
                # Such a codec's stream no longer says what the entry does.
                if coder.codec.loses_when_encoding(coder.dtype):
                    self.discard(index)


class _Pool:
    """The caches that share the process's budget, the one that missed longest ago first."""

    def __init__(self) -> None:
        self.caches: collections.OrderedDict[int, weakref.ref[Cache]] = collections.OrderedDict()
        self.dropped: collections.deque[tuple[int, int]] = collections.deque()
        self.nbytes = 0

    def make_room(self, asking: Cache, limit: int) -> None:
        while self.dropped:
            key, nbytes = self.dropped.pop()
            self.nbytes -= nbytes
            self.caches.pop(key, None)
        if id(asking) in self.caches:
            self.caches.move_to_end(id(asking))
        for _ in range(len(self.caches)):
            if self.nbytes <= limit or not self.caches:
                break
            key, reference = next(iter(self.caches.items()))
            cache = reference()
            try:
                while cache and cache.entries and self.nbytes > limit:
                    cache.evict_oldest()
            except (OSError, ValueError, RuntimeError):
                # Another array's full or unusable device is reported by that array's own flush.
                if cache is asking:
                    raise
            if self.nbytes > limit and key in self.caches:
                self.caches.move_to_end(key)
        if id(asking) not in self.caches:
            self.caches[id(asking)] = weakref.ref(asking)


_pool = _Pool()
