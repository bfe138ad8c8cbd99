"""A stored array: a grid of encoded blocks behind a cache."""

import copy
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from ..codecs.base import Array, Codec, Encoded, Tag
from ._engine import Program, Table
from .cache import Cache
from .coder import Coder
from .grid import BLOCK_BYTES, Grid, TileGrid, Touch
from .lock import LOCK, claim_blocks, then_release, wait_for_blocks
from .program import STRIP_BYTES, Axes, Op, Part, Step, argument
from .regions import Region, Shape, shape_of
from .scratch import Scratch
from .source import Source
from .stats import Stats
from .store import RamStore, Store
from .thrashing import Accesses

Edit = Callable[[Array, Region], object]
"""Changes part of a block in place, given that part and its place in the region."""

Item = Array | Encoded | None
"""A block as native code takes it: decoded, encoded, or never written."""

_ONE_ELEMENT = (slice(0, 1),)
_BATCH_BYTES = 2**24
_SHORT_ROW_BYTES = 128


class Storage(Table, Source):
    """Blocks in a store, read and written by region from any thread. It rounds nothing itself.

    Whole blocks bypass the cache, so that a sweep leaves the working set alone. Blocks never
    written hold `fill`, the bytes of one element.
    """

    is_pinned = False
    """Whether the user chose the codec, so that the values must stay in blocks."""

    has_chosen_blocks = False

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
        self.grid, self.store, self.cache_bytes = grid, store, cache_bytes
        self.shape, self.block_shape = grid.shape, grid.block_shape
        self.phase = (0,) * len(grid.shape)
        self.held = {id(self): 1}
        self.is_tiled = isinstance(grid, TileGrid) and dtype.itemsize > 0
        self.on_flash = self.may_fail = not isinstance(store, RamStore)
        fill, stats = fill or bytes(dtype.itemsize), stats or Stats()
        self.coder = Coder(grid, dtype, codec, store, fill, stats)
        self.cache = Cache(self.coder, cache_bytes)
        self.accesses = Accesses(grid, dtype.itemsize, self.cache)
        axes = grid.axes if isinstance(grid, TileGrid) and self.is_tiled else None
        guard = store.check_usable if self.on_flash else None
        Table.__init__(self, axes, grid.transposed, dtype, self.cache.entries, fill, stats, guard)
        self._snapshot: weakref.ref[Storage] | None = None
        self._puts_at_snapshot = 0

    @property
    def codec(self) -> Codec:
        return self.coder.codec

    def is_thin(self, region: Region) -> bool:
        """Return whether a region spans at most half of its blocks, so the rest may follow."""
        spanned = covered = 1
        for part, side, n in zip(region, self.block_shape, self.shape, strict=False):
            spanned *= part.stop - part.start
            covered *= min(n, part.stop + -part.stop % side) - part.start // side * side
        return 2 * spanned <= covered

    def fits_cache(self, region: Region) -> bool:
        sides = zip(region, self.block_shape, strict=False)
        count = math.prod([(p.stop - 1) // side - p.start // side + 1 for p, side in sides])
        return self.cache.holds(count)

    @property
    def caches_points(self) -> bool:
        """Only large blocks are worth Python's time to keep for the next index array."""
        return 4 * self.grid.block_size * self.width >= BLOCK_BYTES

    def cache_points(self, places: Array) -> bool:
        """Cache the blocks of these places in the C order, or return False if they don't fit."""
        if not (self.caches_points and isinstance(self.grid, TileGrid)):
            return False
        axes = zip(np.unravel_index(places, self.shape), self.grid.axes, strict=True)
        numbers = sum([at // side * step for at, (_, side, step) in axes])
        blocks, counts = (found.tolist() for found in np.unique(numbers, return_counts=True))
        if fits := self.cache.holds(len(blocks)):
            then_release(self.cache.decoded, blocks, dict(zip(blocks, counts, strict=True)))
        return fits

    def read(self, region: Region, out: Array, caching: bool = True) -> None:
        self.store.check_usable(False)
        if not region:
            region, out = _ONE_ELEMENT, out[None]
        if self.is_tiled:
            self._expect(region)
            load = Step(Op.LOAD, (), self.dtype, [self._part(region)])
            store = Step(Op.STORE, (0,), out.dtype, (argument(0, out.shape), None, None, False))
            self._run((load, store), region, (out,), caching)
        else:
            for batch in self._batches(self.grid.touches(region)):
                self._read_runs(batch, out, caching)
        if caching:
            self.accesses.note(region)

    def _expect(self, region: Region) -> None:
        row = region[0 if self.grid.transposed else -1]
        is_short = (row.stop - row.start) * self.dtype.itemsize < _SHORT_ROW_BYTES
        self.cache.is_read_across = is_short and len(region) > 1

    def _read_runs(self, touches: list[Touch], out: Array, caching: bool) -> None:
        items = self.blocks([t[0] for t in touches], [t[1] for t in touches], caching)
        for touch, item in zip(touches, items, strict=True):
            if not isinstance(block := item, np.ndarray):
                block = np.empty(self.grid.stored_shape(touch[0]), self.dtype)
                self.coder.decode([item], [block])  # type: ignore[list-item]
            for part, window in self.grid.parts(block, touch):
                out[window] = part

    def _part(self, region: Region) -> Part:
        start, axes = _as_view(region)
        return Part(self, start, axes, (0,) * len(region), shape_of(region))

    def _run(
        self, steps: tuple[Step, ...], region: Region, arrays: tuple[Array, ...], caching: bool
    ) -> None:
        shape = shape_of(region)
        box, zeros = tuple([slice(0, n) for n in shape]), (0,) * len(shape)
        then_release(Program(steps, shape, zeros, STRIP_BYTES).run, box, arrays, 0, caching)

    def _batches(self, touches: list[Touch]) -> list[list[Touch]]:
        """Bound the blocks that are decoded at one time."""
        room = min(_BATCH_BYTES, current_options().memory // 32)
        count = max(1, min(256, room // (self.grid.block_size * self.width)))
        return [touches[start : start + count] for start in range(0, len(touches), count)]

    def prefetch(self, region: Region) -> None:
        if self.on_flash and region:
            indices = [touch[0] for touch in self.grid.touches(region)]
            self.store.prefetch([index for index in indices if index not in self.cache.entries])

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        self.store.check_usable(True)
        if not region:
            region, values = _ONE_ELEMENT, values[None]
            where = None if where is None else where[None]
        is_thin = self.is_thin(region)
        if self.is_tiled and not (is_thin and self.fits_cache(region)):
            arrays = (values,) if where is None else (values, where)
            loads = [
                Step(Op.LOAD, (), array.dtype, argument(number, values.shape), number)
                for number, array in enumerate(arrays)
            ]
            details = [self._part(region)], None, self.coder.encoding, self.codec.needs_previous
            store = Step(Op.STORE, tuple(range(len(loads))), self.dtype, details, 2)
            self._run((*loads, store), region, arrays, is_thin)
        elif where is not None:
            self.edit(region, lambda part, at: np.copyto(part, values[at], where=where[at]), where)
        elif self.is_tiled:
            self._write_cached(region, values)
        else:
            self.edit(region, lambda part, window: np.copyto(part, values[window]), replacing=True)
        self.accesses.note(region)

    def _write_cached(self, region: Region, values: Array) -> None:
        """Fetch every block before changing any, so that a failure changes none."""
        touches = self.grid.touches(region)
        self._expect(region)
        with LOCK:
            wait_for_blocks(self.cache, [touch[0] for touch in touches])
            self.cache.fetch_all({touch[0]: touch[1] for touch in touches})
            hits = self.stats.hits
            is_done = self.copy_cached(*_as_view(region), values, True)
            self.stats.hits = hits
        assert is_done

    def edit(
        self, region: Region, edit: Edit, where: Array | None = None, replacing: bool = False
    ) -> None:
        """Change each touched block atomically.

        `where` says that the edit changes nothing else, which spares the blocks that it doesn't
        mark. `replacing` says that it needs no old values, which spares decoding whole blocks.
        """
        self.store.check_usable(True)
        touches = self.grid.touches(region or _ONE_ELEMENT)
        if where is not None and self.is_tiled:
            touches = [touch for touch in touches if where[touch[4]].any()]
        for batch in self._batches(touches):
            with LOCK:
                wait_for_blocks(self.cache, [touch[0] for touch in batch])
                direct = [touch for touch in batch if not self._edit_cached(touch, edit)]
            if direct:
                then_release(self._edit_directly, direct, edit, replacing)

    def _edit_cached(self, touch: Touch, edit: Edit) -> bool:
        """Edit a block in the cache, unless it is better done without; return which."""
        index, covered, size = touch[:3]
        if covered == size or (index not in self.cache.entries and 2 * covered > size):
            return False
        entry = self.cache.fetch(index, covered)
        entry.dirty = True
        for part, window in self.grid.parts(entry.data, touch):
            edit(part, window)
        return True

    def _edit_directly(self, touches: Sequence[Touch], edit: Edit, replacing: bool) -> None:
        indices = [touch[0] for touch in touches]
        kept = [not replacing or touch[1] < touch[2] for touch in touches]
        previous: list[Encoded | None] = []
        with Scratch() as scratch:
            blocks = [scratch.empty(self.grid.stored_shape(i), self.dtype) for i in indices]
            items = self.claim(indices, kept, False)
            for touch, block, item, is_kept in zip(touches, blocks, items, kept, strict=True):
                previous += self.coder.decode([item], [block]) if is_kept else [None]
                for part, window in self.grid.parts(block, touch):
                    edit(part, window)
            self.coder.save(indices, blocks, previous)

    def blocks(self, indices: list[int], elements: Sequence[int], caching: bool) -> list[Item]:
        """Return blocks to read. With `caching`, those that are only partly wanted are cached."""
        cache, grid = self.cache, self.grid
        partial = {
            index: count
            for index, count in (zip(indices, elements, strict=True) if caching else ())
            if count < grid.block_size and count < math.prod(grid.stored_shape(index))
        }
        is_cached = cache.entries or partial
        decoded = then_release(cache.decoded, indices, partial) if is_cached else {}
        if not decoded:
            return self.store.get(indices)  # type: ignore[return-value]
        rest = iter(self.store.get([index for index in indices if index not in decoded]))
        return [decoded[index] if index in decoded else next(rest) for index in indices]

    def claim(self, indices: list[int], kept: Sequence[int], thin: bool) -> list[Encoded | None]:
        """Take blocks to rewrite, until `release_blocks`. Return the streams of the `kept` ones."""
        self.store.check_usable(True)
        cache, partial = self.cache, [i for i, keeps in zip(indices, kept, strict=True) if keeps]
        with LOCK:
            wait_for_blocks(cache, indices)
            if cache.entries:
                # A dirty block is encoded even if it is to be replaced, in case that fails.
                cached = [index for index in indices if index in cache.entries]
                cache.write_back(cached)
                for index in cached:
                    cache.discard(index)
            if thin:
                cache.pass_over(partial)
            claim_blocks(cache, indices)
        streams = iter(self.store.get(partial))
        return [next(streams) if keeps else None for keeps in kept]

    def put(self, indices: list[int], encoded: list[Encoded], seconds: float) -> None:
        self.coder.put(indices, encoded, seconds)

    def count_decodes(self, count: int, nbytes: int, seconds: float) -> None:
        self.coder.count_decodes(count, nbytes, seconds)

    def decode_declined(self, index: int, encoded: Encoded, out: Array) -> None:
        self.codec.decode_blocks([encoded], [out])

    def encode_declined(self, index: int, previous: Encoded | bool | None, block: Array) -> None:
        """`previous` is True for a block that is partly written for the first time."""
        origin = (Tag.CONSTANT, self.fill) if isinstance(previous, bool) else previous
        self.coder.save([index], [block], [origin])

    def element(self, point: Sequence[int]) -> Any:
        """Return the element at a point inside an array whose scalars are not views."""
        self.store.check_usable(False)
        index, inner = self.grid.locate(point)
        with LOCK:
            element = self.cache.element(index, inner)
        self.accesses.note(point)
        return element

    @property
    def peak_decoded_bytes(self) -> int:
        """The most that the cache has held, or the one block that any use decodes."""
        return max(self.stats.peak_decoded_bytes, self.grid.block_size * self.dtype.itemsize)

    def write_back(self) -> None:
        """Encode the dirty blocks, so that the store has every value."""
        self.store.check_usable(False)
        with LOCK:
            self.cache.write_back()

    def flush(self) -> None:
        """Encode the dirty blocks, and commit."""
        self.write_back()
        self.coder.commit()

    def clear_cache(self) -> None:
        """Flush, and empty the cache."""
        with LOCK:
            self.write_back()
            self.cache.discard_clean()
            if frozen := self._snapshot and self._snapshot():
                frozen.cache.discard_clean()
        self.coder.commit()

    def forget(self) -> None:
        """Drop all that is decoded, even if dirty: the store was closed or rolled back."""
        with LOCK:
            self.cache.discard_all()
            self._snapshot = None

    def drop(self, indices: Sequence[int]) -> None:
        """Free blocks in RAM that are never read again."""
        assert isinstance(self.store, RamStore)
        with LOCK:
            for index in indices:
                self.cache.discard(index)
            self.store.drop(indices)

    def restore(self, earlier: "Storage") -> None:
        """Have the values of an earlier `snapshot` again."""
        self.forget()
        self.store.restore(earlier.store)
        self.coder.puts += 1
        if self.coder.history and earlier.coder.history:
            self.coder.history.past = earlier.coder.history.past

    def like(self, store: Store, stats: Stats | None = None, grid: Grid | None = None) -> "Storage":
        """Return an array with these settings over other blocks."""
        twin = Storage(
            grid or self.grid, self.dtype, self.codec, store, self.fill, self.cache_bytes, stats
        )
        twin.is_pinned, twin.has_chosen_blocks = self.is_pinned, self.has_chosen_blocks
        twin.coder.history = copy.copy(self.coder.history)
        return twin

    def copy(self, stats: Stats | None = None) -> "Storage":
        """Return an independent array that shares today's encoded blocks."""
        with LOCK:
            self.write_back()
            return self.like(self.store.copy(), stats)

    def snapshot(self) -> "Storage":
        """Return a copy that nobody writes to: the same one until this array next changes."""
        with LOCK:
            self.write_back()
            frozen = self._snapshot() if self._snapshot else None
            if frozen is None or self._puts_at_snapshot != self.coder.puts:
                frozen = self.copy(self.stats)
                self._snapshot, self._puts_at_snapshot = weakref.ref(frozen), self.coder.puts
            frozen.coder.history = copy.copy(self.coder.history)
            return frozen


def _as_view(region: Region) -> tuple[Shape, Axes]:
    start = tuple([part.start for part in region])
    return start, tuple([(axis, part.step or 1) for axis, part in enumerate(region)])
