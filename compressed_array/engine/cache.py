"""The LRU write-back cache of decoded blocks. Its hits are native; all here needs the lock held."""

import collections
import heapq
import itertools
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import parallel_map, thread_count
from ..codecs.base import Array
from ._engine import Entry, pooled_bytes
from .coder import Coder
from .lock import LOCK, claim_blocks, wait_for_blocks
from .regions import Shape
from .store import RamStore

POOL_BYTES = 56 * 2**20
"""For resident arrays and decoded blocks together, unless the budget is smaller."""

_FIRST_LIMIT = 2**23
_ENTRY_OVERHEAD = 512  # Python's objects for one entry, which dominate when blocks are tiny
_LARGE_BLOCK_BYTES = 2**16
_SHARED_BYTES = 2**20  # less is decoded before another thread would wake
_MISSES_TO_JUDGE = 4
_BATCH = 16
_LINE_BYTES, _ALIASING_BYTES = 64, 1024


def pool_bytes() -> int:
    return min(POOL_BYTES, current_options().memory // 2)


def _staggered(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Return a block whose columns don't all fall in a few sets of the processor's caches."""
    strides, nbytes = [], dtype.itemsize
    for side in reversed(shape):
        strides.append(nbytes := nbytes + _LINE_BYTES * (not nbytes % _ALIASING_BYTES and side > 1))
        nbytes *= side
    return np.ndarray(shape, dtype, np.empty(nbytes, np.uint8), 0, strides[::-1])


class Cache:
    """One array's decoded blocks, within `cache_bytes` or else a share of the pool.

    A share starts at three layers of blocks, enough for a sweep with halos. It grows only when
    accesses that use little of each block come back to blocks that were evicted lately.
    """

    may_outgrow_pool = True
    """False while the array may yet get other blocks instead."""

    is_read_across = False
    """Whether the latest miss was of an access that takes little of each row."""

    _shared = False  # for `__del__`, should Ctrl-C cut `__init__` short

    def __init__(self, coder: Coder, cache_bytes: int | None) -> None:
        self.entries: dict[int, Entry] = {}
        self.nbytes = 0
        self.reloads = 0
        """Such returns that found no room to grow."""
        self.served = 0.0
        """The elements that recent accesses took, against `_missed` blocks decoded for them."""
        self._missed, self._hits, self._misses_in_a_row = 0.0, 0, 0
        self.coder, self._natively = coder, coder.stats._served
        self._overhead = _ENTRY_OVERHEAD if cache_bytes is None else 0
        self._shared = cache_bytes is None
        self._by_age: list[tuple[int, int]] = []  # a heap, which lags behind native hits
        self._evicted: collections.OrderedDict[int, int] = collections.OrderedDict()
        """Blocks that left lately, each with the count of all misses until then."""
        self._all_misses = 0
        grid = coder.grid
        self._block_bytes = grid.block_size * coder.dtype.itemsize + self._overhead
        along = [-(-n // side) for n, side in zip(grid.shape, grid.block_shape, strict=True)]
        layer = next((grid.count // count for count in along if count > 1), 1)
        self._soon = min(2 * layer, grid.count // 4)
        self._recent = 256 + 4 * layer
        first_limit = max(_FIRST_LIMIT, (3 * layer + 8) * self._block_bytes)
        self._limit = first_limit if cache_bytes is None else cache_bytes
        self.granted = min(first_limit, grid.count * self._block_bytes // 16)
        """How much it may hold, whatever room the pool has."""
        self._memory = min(2**16, grid.count)

    def __del__(self) -> None:
        # The collector may run anywhere, so this takes no lock.
        if self._shared and self.entries:
            _pool.dropped.append((id(self), self.charge))

    @property
    def charge(self) -> int:
        return self.nbytes + self._overhead * len(self.entries)

    @property
    def limit(self) -> int:
        if not self._shared:
            return self._limit
        return min(self._limit, max(self.granted, _pool.share()), current_options().memory // 2)

    def charge_of(self, index: int) -> int:
        """Return the bytes of `limit` that a block takes."""
        shape = self.coder.grid.stored_shape(index)
        return math.prod(shape) * self.coder.dtype.itemsize + self._overhead

    def holds(self, count: int) -> bool:
        """Return whether so many blocks fit at once. One always does."""
        return count == 1 or count * self._block_bytes <= self.limit

    def fetch(self, index: int, elements: int = 1) -> Entry:
        """Return a block's entry, decoding it if need be."""
        if index not in self.entries:
            wait_for_blocks(self, (index,))
        self.fetch_all({index: elements})
        return self.entries[index]

    def fetch_all(self, wanted: Mapping[int, int]) -> None:
        """Cache blocks that fit at once and that nobody claims, given the elements wanted."""
        self.served += sum(wanted.values())
        missed = [index for index in wanted if not self._hit(index)]
        self._make_room(missed)
        for index, entry in zip(missed, self.decode(missed), strict=True):
            self._admit(index, entry)

    def decoded(self, indices: Sequence[int], partial: Mapping[int, int]) -> dict[int, Array]:
        """Return those blocks that are cached, after adding the `partial` ones if they fit.

        Call it without the lock: it decodes under a claim, which the caller then releases.
        """
        with LOCK:
            wait_for_blocks(self, partial)
            cached = filter(self.entries.__contains__, indices)
            found = {i: entry.data for i in cached if (entry := self._hit(i)) is not None}
            self.served += sum(partial.values())
            if not (missed := [index for index in partial if index not in found]):
                return found
            if not self.holds(len(partial)):
                self.pass_over(missed)
                return found
            self._make_room(missed)
            claim_blocks(self, missed)
        entries = self.decode(missed, thread_count())
        with LOCK:
            for index, entry in zip(missed, entries, strict=True):
                self._admit(index, entry)
                found[index] = entry.data
        return found

    def _hit(self, index: int) -> Entry | None:
        if (entry := self.entries.get(index)) is not None:
            entry.touch()
            self.coder.stats.hits += 1
        return entry

    def element(self, index: int, inner: tuple[int, ...]) -> Any:
        """Return one element. Scattered reads cache a block only when they come back to it."""
        coder = self.coder
        scattered = coder.stats.hits == self._hits and self._misses_in_a_row >= _MISSES_TO_JUDGE
        known = index in self.entries or index in self._evicted
        if known or not (scattered and self._shared and self._block_bytes >= _LARGE_BLOCK_BYTES):
            return self.fetch(index).data[inner]
        self.served += 1
        self.pass_over([index])
        return coder.pick(index, inner)

    def decode(self, indices: Sequence[int], threads: int = 1) -> list[Entry]:
        """Return new entries for blocks. Only under a claim, without the lock, may threads help."""
        if not indices:
            return []
        coder = self.coder
        allocate = _staggered if self.is_read_across and self._shared else np.empty
        blocks = [allocate(coder.grid.stored_shape(index), coder.dtype) for index in indices]
        share = max(_SHARED_BYTES // self._block_bytes + 1, -(-len(blocks) // threads))
        shares = [slice(start, start + share) for start in range(0, len(blocks), share)]
        loaded = parallel_map(lambda part: coder.load(indices[part], blocks[part]), shares)
        streams, keeps = itertools.chain(*loaded), coder.codec.needs_previous
        return [
            Entry(block, (tag, bytes(stream)) if keeps else None)
            for block, (tag, stream) in zip(blocks, streams, strict=True)
        ]

    def pass_over(self, indices: Sequence[int]) -> None:
        """Count misses of blocks that are used without being cached."""
        self._count_misses(indices)
        for index in indices:
            self._remember(index)

    def _make_room(self, missed: Sequence[int]) -> None:
        """Count misses, and evict for them before they are decoded into the memory that frees."""
        if missed:
            self._count_misses(missed)
            self._evict_for(sum(map(self.charge_of, missed)))

    def _evict_for(self, charge: int) -> None:
        limit = self.limit
        while self.entries and self.charge + charge > limit:
            self.evict_oldest(self.charge + charge - limit)
        if self._shared:
            _pool.make_room(self, charge)

    def _admit(self, index: int, entry: Entry) -> None:
        stats = self.coder.stats
        if self._shared:
            _pool.nbytes += entry.data.nbytes + self._overhead
            _pool.caches.setdefault(id(self), weakref.ref(self))
        if len(self._by_age) > 2 * len(self.entries) + _BATCH:
            self._by_age = sorted([(other.used, i) for i, other in self.entries.items()])
        heapq.heappush(self._by_age, (entry.touch(), index))
        self.entries[index] = entry
        self.nbytes += entry.data.nbytes
        stats.peak_decoded_bytes = max(stats.peak_decoded_bytes, self.nbytes)

    def adopt(self, index: int, entry: Entry, evicting: bool) -> None:
        """Take a block that the store doesn't have yet."""
        if evicting:
            self._evict_for(entry.data.nbytes + self._overhead)
        entry.dirty = True
        self._admit(index, entry)

    def expect(self, count: int) -> None:
        """Make room for so many blocks that will be used in turn, as far as the budget allows."""
        self.granted = max(self.granted, count * self._block_bytes)
        self._limit = max(self._limit, self.granted * self._shared)

    def leave_pool(self) -> None:
        """Keep the entries, whatever other arrays need. They are about to be dropped."""
        if self._shared:
            self._shared = False
            _pool.nbytes -= self.charge
            _pool.caches.pop(id(self), None)

    def _count_misses(self, indices: Sequence[int]) -> None:
        stats, count = self.coder.stats, len(indices)
        stats.misses += count
        self._misses_in_a_row = count + self._misses_in_a_row * (stats.hits == self._hits)
        # Native hits are counted here, where time is less dear.
        self.served, self._natively = self.served + stats._served - self._natively, stats._served
        self._missed, self._hits = self._missed + count, stats.hits
        left_at = [self._evicted.pop(index) for index in indices if index in self._evicted]
        if left_at:
            is_wasteful = 3 * self.served < self._missed * self.coder.grid.block_size
            # A sweep that is repeated comes back too, but only after all the other blocks.
            soon = [at for at in left_at if self._all_misses - at <= self._soon]
            if returns := len(left_at if is_wasteful else soon):
                self._grow(returns)
        self._all_misses += count
        while self._missed > self._recent:
            self.served, self._missed = self.served / 2, self._missed / 2

    def _grow(self, returns: int) -> None:
        before, store = self.limit, self.coder.store
        if self._shared:
            self._limit = max(self._limit, before + returns * self._block_bytes)
        if self._shared and self.may_outgrow_pool:
            wanted = max(self.granted, self.charge) + returns * self._block_bytes
            # In RAM, the streams and the cache together stay near what NumPy would hold.
            dense = self.coder.grid.count * self._block_bytes
            is_dear = wanted > POOL_BYTES and isinstance(store, RamStore)
            self.granted = min(wanted, dense * 17 // 16 - store.nbytes) if is_dear else wanted
        is_crowded = self._shared and self.charge < before - 2 * returns * self._block_bytes
        if self.limit <= before or (is_crowded and not _pool.has_room_for(self)):
            self.reloads += returns

    def in_order(self) -> list[tuple[int, Entry]]:
        """Return the entries, the least recently used first."""
        return sorted(self.entries.items(), key=lambda item: item[1].used)

    def oldest_use(self) -> int:
        heap = self._by_age
        while True:
            heap += [] if heap else sorted([(entry.used, i) for i, entry in self.entries.items()])
            used, index = heap[0]
            if (entry := self.entries.get(index)) is None:
                heapq.heappop(heap)
            elif entry.used != used:
                heapq.heapreplace(heap, (entry.used, index))
            else:
                return used

    def evict_oldest(self, charge: int, used_before: float = math.inf) -> None:
        """Evict the oldest block, and with it more that are as old, until `charge` is free."""
        victims: dict[int, tuple[int, int]] = {}
        try:
            while charge > 0 and len(victims) < min(_BATCH, len(self.entries)):
                if self.oldest_use() > used_before and victims:
                    break
                item = heapq.heappop(self._by_age)
                charge -= self.entries[item[1]].data.nbytes + self._overhead
                victims[item[1]] = item
            self.write_back(list(victims))
        except BaseException:
            for item in victims.values():
                heapq.heappush(self._by_age, item)
            raise
        for index in victims:
            if self._discard_if_clean(index):
                self.coder.stats.evictions += 1
                self._remember(index)

    def _remember(self, index: int) -> None:
        self._evicted[index] = self._all_misses
        if len(self._evicted) > self._memory:
            self._evicted.popitem(last=False)

    def _discard_if_clean(self, index: int) -> bool:
        """Return False if a native write has come since the block was encoded."""
        if (entry := self.entries.get(index)) is not None:
            self.discard(index)
            if entry.dirty:
                self._admit(index, entry)
        return entry is None or not entry.dirty

    def discard(self, index: int) -> None:
        """Forget a block, even a dirty one."""
        if (entry := self.entries.pop(index, None)) is None:
            return
        self.nbytes -= entry.data.nbytes
        if self._shared:
            _pool.nbytes -= entry.data.nbytes + self._overhead
            if not self.entries:
                _pool.caches.pop(id(self), None)

    def discard_all(self) -> None:
        for index in list(self.entries):
            self.discard(index)
        self._evicted.clear()

    def discard_clean(self) -> None:
        for index in list(self.entries):
            self._discard_if_clean(index)
        self._evicted.clear()

    def write_back(self, cached: Sequence[int] | None = None) -> None:
        """Encode the dirty blocks, or those among `cached`."""
        coder = self.coder
        dirty = [
            i for i in (list(self.entries) if cached is None else cached) if self.entries[i].dirty
        ]
        dirty.sort()
        for start in range(0, len(dirty), _BATCH):
            indices = dirty[start : start + _BATCH]
            entries = [self.entries[index] for index in indices]
            try:
                for entry in entries:
                    entry.dirty = False
                coder.save(indices, [e.data for e in entries], [e.previous for e in entries])
            except BaseException:
                for entry in entries:
                    entry.dirty = True
                raise
            # Such a codec's stream no longer says what the entry does.
            for index in indices if coder.codec.loses_when_encoding(coder.dtype) else ():
                self.discard(index)


class _Pool:
    """The caches that share the pool with the resident arrays."""

    def __init__(self) -> None:
        self.caches: dict[int, weakref.ref[Cache]] = {}
        self.dropped: collections.deque[tuple[int, int]] = collections.deque()
        self.nbytes = 0

    @staticmethod
    def share() -> int:
        return max(pool_bytes() // 2, pool_bytes() - pooled_bytes())

    def _excess(self, asking: Cache, charge: int) -> tuple[int, list[Cache]]:
        while self.dropped:
            key, nbytes = self.dropped.pop()
            self.nbytes -= nbytes
            if key in self.caches and self.caches[key]() is None:
                del self.caches[key]
        if self.nbytes + charge <= self.share():
            return 0, []
        caches = [cache for reference in list(self.caches.values()) if (cache := reference())]
        granted = sum([min(cache.granted, cache.charge) for cache in caches if cache is not asking])
        limit = min(max(self.share(), granted + asking.granted), current_options().memory // 2)
        return self.nbytes + charge - limit, caches

    def has_room_for(self, asking: Cache) -> bool:
        return self._excess(asking, asking.limit - asking.charge)[0] <= 0

    def make_room(self, asking: Cache, charge: int) -> None:
        """Evict the least recently used blocks of all."""
        excess, caches = self._excess(asking, charge)
        goal = self.nbytes - excess
        while self.nbytes > goal and (caches := [cache for cache in caches if cache.entries]):
            cache, *others = sorted(caches, key=Cache.oldest_use)
            try:
                used_before = others[0].oldest_use() if others else math.inf
                cache.evict_oldest(self.nbytes - goal, used_before)
            except (OSError, ValueError, RuntimeError):
                # Another array's full or unusable device is reported by that array's own flush.
                if cache is asking:
                    raise
                caches.remove(cache)


_pool = _Pool()
