"""A stored array: a grid of encoded blocks behind a cache."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from ..codecs.base import Array, Codec, Encoded
from ._loops import lib
from .cache import Cache, Entry
from .coder import Coder
from .grid import Grid, TileGrid, Touch
from .lock import LOCK, claim_blocks, release_blocks, wait_for_blocks
from .regions import Region
from .scratch import Scratch
from .source import Source
from .stats import Stats
from .store import RamStore, Store
from .thrashing import ACCESSES_STUDIED, RELOADS_BEFORE_WARNING, warn_of_thrashing

Edit = Callable[[Array, Region], object]
"""Changes part of a block in place, given that part and its place in the region."""

_ONE_ELEMENT = (slice(0, 1),)
_BATCH_BYTES = 2**24


class Storage(Source):
    """Blocks in a store, read and written by region from any thread.

    Whole blocks bypass the cache, so that a sweep leaves the working set alone. Blocks never
    written hold `fill`, the bytes of one element.
    """

    def __init__(
        self,
        grid: Grid,
        dtype: np.dtype[Any],
        codec: Codec,
        store: Store,
        fill: bytes | None = None,
        cache_bytes: int | None = None,
        stats: Stats | None = None,
    ) -> None:
        self.grid, self.dtype, self.codec, self.store = grid, dtype, codec, store
        self.fill = fill or bytes(dtype.itemsize)
        self.cache_bytes = cache_bytes
        self.stats = stats or Stats()
        self.shape, self.block_shape = grid.shape, grid.block_shape
        self.phase = (0,) * len(grid.shape)
        self.held = {id(self): 1}
        self.on_flash = not isinstance(store, RamStore)
        self.coder = Coder(grid, dtype, codec, store, self.fill, self.stats)
        self.cache = Cache(self.coder, cache_bytes)
        self.rounds = codec.rounds(dtype)
        self._tiled = isinstance(grid, TileGrid)
        self._snapshot: weakref.ref[Storage] | None = None
        self._thrashing: list[Region] = []

    def read(self, region: Region, out: Array) -> None:
        self.store.check_usable(False)
        if not region:
            region, out = _ONE_ELEMENT, out[None]
        touches = self.grid.touches(region)
        for batch in self._batches(touches):
            self._read(batch, out)
        self.check_thrashing(region)

    def _batches(self, touches: list[Touch]) -> list[list[Touch]]:
        """Bound the blocks that are decoded at one time."""
        if len(touches) == 1:
            return [touches]
        room = min(_BATCH_BYTES, current_options().memory // 32)
        count = max(1, min(256, room // (self.grid.block_size * self.width)))
        return [touches[start : start + count] for start in range(0, len(touches), count)]

    def _read(self, touches: list[Touch], out: Array) -> None:
        cache, grid = self.cache, self.grid
        decoded: list[tuple[Touch, Array]] = []
        bypassing, missed = [], []
        try:
            with LOCK:
                wait_for_blocks(cache, [touch[0] for touch in touches])
                for touch in touches:
                    if (entry := cache.entries.get(touch[0])) is not None:
                        cache.entries.move_to_end(touch[0])
                        decoded.append((touch, entry.data))
                    elif touch[1] == touch[2]:
                        bypassing.append(touch)
                    else:
                        missed.append(touch)
                self.stats.hits += len(decoded)
                cache.served += sum([touch[1] for touch in touches])
                if indices := [touch[0] for touch in missed]:
                    claim_blocks(cache, indices)
            if missed:
                entries = cache.decode(indices)
                with LOCK:
                    for touch, entry in zip(missed, entries, strict=True):
                        cache.admit(touch[0], entry)
                        decoded.append((touch, entry.data))
            release_blocks()
        except BaseException:
            # Not `finally`: Ctrl-C may land on entering the release itself.
            release_blocks()
            raise
        if bypassing:
            indices = [touch[0] for touch in bypassing]
            if self._tiled:
                self.coder.load(indices, [grid.oriented(out[touch[4]]) for touch in bypassing])
            else:
                blocks = [np.empty(touch[2], self.dtype) for touch in bypassing]
                self.coder.load(indices, blocks)
                decoded += zip(bypassing, blocks, strict=True)
        pairs = [pair for touch, block in decoded for pair in grid.parts(block, touch)]
        if len(pairs) < 4:
            for part, window in pairs:
                out[window] = part
        else:
            _copy_all(tuple([out[window] for _, window in pairs]), tuple([p for p, _ in pairs]))

    def prefetch(self, region: Region) -> None:
        if self.on_flash and region:
            indices = [touch[0] for touch in self.grid.touches(region)]
            self.store.prefetch([index for index in indices if index not in self.cache.entries])

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        if not region:
            values, where = values[None], None if where is None else where[None]
        if where is None:
            self.edit(region, lambda part, window: np.copyto(part, values[window]), values)
        else:
            self.edit(
                region, lambda part, at: np.copyto(part, values[at], where=where[at]), None, where
            )

    def edit(
        self, region: Region, edit: Edit, values: Array | None = None, where: Array | None = None
    ) -> None:
        """Change each touched block atomically.

        `values` says that the edit only copies them in, which spares decoding whole blocks.
        `where` says that it changes nothing else, which spares the blocks that it doesn't mark.
        """
        self.store.check_usable(True)
        touches = self.grid.touches(region or _ONE_ELEMENT)
        if where is not None and self._tiled:
            touches = [touch for touch in touches if where[touch[4]].any()]
        for batch in self._batches(touches):
            try:
                with LOCK:
                    wait_for_blocks(self.cache, [touch[0] for touch in batch])
                    direct = [t for t in batch if not self._edit_cached(t, edit, values)]
                    if direct:
                        claim_blocks(self.cache, [touch[0] for touch in direct])
                if direct:
                    self._edit_directly(direct, edit, values)
                self._snapshot = None
                release_blocks()
            except BaseException:
                self._snapshot = None
                release_blocks()
                raise
        if values is not None:
            self.check_thrashing(region)

    def _edit_cached(self, touch: Touch, edit: Edit, values: Array | None) -> bool:
        """Edit a block in the cache, unless it is better done without; return which."""
        index, covered, size = touch[:3]
        entry = self.cache.entries.get(index)
        replaced = values is not None and covered == size
        if entry is not None and replaced and not entry.dirty:
            self.cache.discard(index)
            return False
        if entry is None and 2 * covered > size:
            return False
        entry = self.cache.fetch(index, covered)
        self.mark_dirty(entry)
        if replaced:
            entry.previous = None
        for part, window in self.grid.parts(entry.data, touch):
            try:
                edit(part, window)
            finally:
                self.codec.round(part)
        return True

    def _edit_directly(self, touches: Sequence[Touch], edit: Edit, values: Array | None) -> None:
        grid = self.grid
        previous: dict[int, Encoded | None] = {}
        with Scratch() as scratch:
            blocks: list[Array] = []
            built, kept = [], {}
            for touch in touches:
                replaced = touch[1] == touch[2]
                if values is not None and replaced and self._tiled:
                    blocks.append(grid.oriented(values[touch[4]]))
                    continue
                blocks.append(scratch.empty(grid.stored_shape(touch[0]), self.dtype))
                built.append((touch, blocks[-1]))
                if values is None or not replaced:
                    kept[touch[0]] = blocks[-1]
            if kept:
                streams = self.coder.load(list(kept), list(kept.values()))
                previous.update(zip(kept, streams, strict=True))
            for touch, block in built:
                for part, window in grid.parts(block, touch):
                    edit(part, window)
            indices = [touch[0] for touch in touches]
            self.coder.save(indices, blocks, [previous.get(index) for index in indices])

    def rewrite(
        self,
        indices: Sequence[int],
        encode: Callable[[Sequence[int]], tuple[list[Encoded | None], float]],
    ) -> list[int]:
        """Replace blocks atomically by the streams that `encode` makes, and in how many seconds.

        It may read their present streams. Return the positions at which it gave None.
        """
        cache = self.cache
        try:
            with LOCK:
                wait_for_blocks(cache, indices)
                if cached := [index for index in indices if index in cache.entries]:
                    cache.write_back(cached)
                    for index in cached:
                        cache.discard(index)
                claim_blocks(cache, indices)
            encoded, seconds = encode(indices)
            done = [index for index, block in zip(indices, encoded, strict=True) if block]
            self.coder.put(done, [block for block in encoded if block], seconds)
            self._snapshot = None
            release_blocks()
        except BaseException:
            self._snapshot = None
            release_blocks()
            raise
        return [position for position, block in enumerate(encoded) if not block]

    @property
    def peak_decoded_bytes(self) -> int:
        """The most that the cache has held, or the one block that any use decodes."""
        return max(self.stats.peak_decoded_bytes, self.grid.block_size * self.dtype.itemsize)

    def mark_dirty(self, entry: Entry) -> None:
        """Note, with the lock held, that a cached block is about to change."""
        entry.dirty = True
        self._snapshot = None

    def check_thrashing(self, accessed: Region | Sequence[int]) -> None:
        """Once the cache thrashes, study a few accesses (regions or points), and warn once."""
        if self.cache.reloads > RELOADS_BEFORE_WARNING and len(self._thrashing) < ACCESSES_STUDIED:
            region = tuple([p if isinstance(p, slice) else slice(p, p + 1) for p in accessed])
            with LOCK:
                self._thrashing.append(region)
                enough = len(self._thrashing) == ACCESSES_STUDIED
            if enough:
                warn_of_thrashing(self.grid, self.dtype.itemsize, self._thrashing)

    def write_back(self) -> None:
        """Encode the dirty blocks, so that the store has every value."""
        self.store.check_usable(False)
        with LOCK:
            self.cache.write_back()

    def flush(self) -> None:
        """Encode the dirty blocks, and commit."""
        self.write_back()
        self.store.commit()

    def clear_cache(self) -> None:
        """Flush, and empty the cache."""
        with LOCK:
            self.write_back()
            self.cache.discard_all()
            if frozen := self._snapshot and self._snapshot():
                frozen.cache.discard_all()
        self.store.commit()

    def forget(self) -> None:
        """Drop all that is decoded, even if dirty: the store was closed or rolled back."""
        with LOCK:
            self.cache.discard_all()
            self._snapshot = None

    def copy(self, cache_bytes: int | None, stats: Stats | None = None) -> "Storage":
        """Return an independent array that shares today's encoded blocks."""
        with LOCK:
            self.write_back()
            store = self.store.copy()
        return Storage(self.grid, self.dtype, self.codec, store, self.fill, cache_bytes, stats)

    def snapshot(self) -> "Storage":
        """Return a copy that nobody writes to: the same one until this array next changes."""
        self.store.check_usable(False)
        with LOCK:
            frozen = self._snapshot() if self._snapshot else None
            if frozen is None:
                frozen = self.copy(None, self.stats)
                self._snapshot = weakref.ref(frozen)
            return frozen


def _copy_all(targets: tuple[Array, ...], sources: tuple[Array, ...]) -> None:
    """Copy in one call: NumPy would hand the GIL over for each piece."""
    for target, source in zip(targets, sources, strict=True):
        if target.shape != source.shape:
            raise ValueError("out doesn't have the shape of the region")
    if targets[0].dtype != sources[0].dtype or not targets[0].flags.writeable:
        raise ValueError(f"out must be a writable array of dtype {sources[0].dtype}")
    lib.copy_all(id(targets), id(sources), sources[0].itemsize)
