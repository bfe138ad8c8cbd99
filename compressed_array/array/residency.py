"""When a buffer is better off resident, blocked, or in other blocks."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from .._options import current_options
from ..codecs import Lossless, Quantize
from ..engine._engine import pooled_buffers, pooled_bytes, return_free_memory
from ..engine.grid import make_grid
from ..engine.regions import part_of
from ..engine.source import Source
from ..engine.storage import Storage
from ..engine.store import RamStore
from ..outofcore.limits import available_memory
from ..plan.errors import Unreported
from ..plan.execute import fill_storage, read_all, to_dense
from ..plan.program import read_boxes
from ..plan.sources import Dense
from ..plan.tiles import tiles_of
from ..plan.view import sliced
from . import limits
from .interrupts import postponing_signals

if TYPE_CHECKING:
    from .buffer import Buffer

PLAIN_RATIO = 1.3
"""Under the default codec, what would shrink by less stays as plain values."""

BUSY_PLAIN_RATIO = 2.0
"""The same for a computed result. An array's own limit rises to this as it goes through the codec,
and to twice this if the budget could hold it."""

_RISE_FOR_A_PASS = 1.17
_PASSES_OF_A_WRITE = 2
_PASSES_BEFORE_RESIDENT = 1.9  # two, but for the edges of a stencil
_BUSY_PASSES, _MOST_BUSY_BYTES = 4, 2**26  # for an array that is too large for the pool
_BYTES_OF_A_USE = 2**16  # Python's work for an operation, in bytes that could be decoded meanwhile
_USES_OF_CHOSEN_BLOCKS = 16
_HITS_OF_A_USE = 64
_TRIAL_BLOCKS = 5
_FEWEST_BLOCKS_TRIED = 8
_MOVED_AT_ONCE = 2**24


def may_leave_blocks(storage: Storage) -> bool:
    """Return False if the user chose the codec or the cache, or the blocks are on a device."""
    is_ours = type(storage.codec) in (Lossless, Quantize) and storage.dtype.itemsize > 0
    return is_ours and not (storage.is_pinned or storage.on_flash) and storage.cache_bytes is None


def may_reblock(storage: Storage) -> bool:
    return may_leave_blocks(storage) and not storage.has_chosen_blocks


def _may_be_plain(storage: Storage) -> bool:
    return may_leave_blocks(storage) and not storage.codec.is_lossy(storage.dtype)


def fits_pool(nbytes: int, settings: Storage) -> bool:
    return nbytes <= max(limits.small_bytes(), limits.resident_bytes() // 2) and may_leave_blocks(
        settings
    )


def is_born_resident(values: Source, settings: Storage) -> bool:
    """Return whether exact values had better wait in the pool, which has room, to be encoded."""
    is_ours = _may_be_plain(settings) and not settings.has_chosen_blocks and settings.grid.count > 1
    return is_ours and not values.may_fail and pooled_bytes() + values.nbytes <= _room()


def _room() -> int:
    return limits.resident_bytes() * 3 // 4  # the rest is for results that come and go


def stays_plain(values: Source, settings: Storage, is_result: bool = False) -> bool:
    """Return whether a few blocks of the values show that compressing them wouldn't pay."""
    grid, is_small = settings.grid, values.nbytes <= limits.small_bytes()
    if (
        is_small
        or not _may_be_plain(settings)
        or grid.count < _FEWEST_BLOCKS_TRIED
        or values.may_fail
    ):
        return False
    # Golden sections, which no period of the rows can line up with.
    chosen = {int((0.5 + 0.618034 * k) % 1 * grid.count) for k in range(_TRIAL_BLOCKS)}
    with Unreported():
        blocks = [grid.oriented(box) for box in read_boxes(values, map(grid.bounds, chosen))]
    encoded = sum([len(stream) for _, stream in Lossless().encode_blocks(blocks)])
    ratio = BUSY_PLAIN_RATIO if is_result else PLAIN_RATIO
    is_noise = sum([block.nbytes for block in blocks]) < ratio * encoded
    return is_noise and (type(values) is Dense or values.nbytes < available_memory() // 2)


def adapt(buffer: "Buffer", written_bytes: int = 0) -> None:
    """Count a use of a blocked buffer, and move it if its blocks have come to cost too much."""
    storage, last_use = buffer.storage, buffer.used
    if storage is None or not may_leave_blocks(storage):
        buffer.credit = 2**30
        return
    buffer.uses += 1
    # Each time that native hits use this up, they come here to be counted.
    buffer.credit = _HITS_OF_A_USE * (1 + buffer.uses // 16)
    is_thrashing = not storage.has_chosen_blocks and storage.accesses.are_telling()
    room = _room()
    is_cached = _saves_nothing(storage)
    is_modest = storage.nbytes <= min(_MOST_BUSY_BYTES, current_options().memory // 4)
    if storage.nbytes > room and not (
        is_thrashing or is_cached or is_modest or _may_be_plain(storage)
    ):
        return
    calls = storage.stats.decodes + storage.stats.encodes
    buffer.coded_before = min(buffer.coded_before, calls)  # the user may reset the counters
    spent = (calls - buffer.coded_before) * storage.grid.block_size * storage.width
    passes = (spent + (buffer.uses - 1) * _BYTES_OF_A_USE) / max(1, storage.nbytes)
    # Sweeps of a lossy array would gain nothing, since it must be rounded in any form.
    sweeps = 0 if _may_be_plain(storage) else storage.accesses.sweeps
    is_busy = is_cached or (is_modest and passes >= _BUSY_PASSES + _PASSES_OF_A_WRITE * sweeps)
    # One too large for the pool had better become plain before a write than after it.
    if written_bytes > room:
        passes += _PASSES_OF_A_WRITE * written_bytes / storage.nbytes
    # What has never been written costs nothing to decode.
    is_blank = buffer.uses == 1 and _is_unwritten(storage) and is_born_resident(storage, storage)
    # Whoever chose the blocks of a small array may be studying them.
    is_early = (
        storage.has_chosen_blocks
        and buffer.uses < _USES_OF_CHOSEN_BLOCKS
        and storage.nbytes < limits.FUSED_BYTES
    )
    if (is_early or passes < _PASSES_BEFORE_RESIDENT) and not (
        is_thrashing or is_blank or is_cached
    ):
        return
    with buffer.exclusive(wait=False) as is_mine:
        if not is_mine or buffer.storage is not storage:
            return
        if _find_room(storage.nbytes, last_use):
            _decode_into_pool(buffer, storage)
        elif _barely_shrinks(buffer, storage, passes):
            del storage
            become_plain(buffer)
        elif is_busy and storage.nbytes > room > 0 and _find_room(room // 2, last_use):
            del storage
            become_plain(buffer, pooled=room // 2)
        elif is_thrashing:
            _reblock(buffer, storage)


def expect_write(buffer: "Buffer", nbytes: int) -> None:
    """Return a large array that stood in for its cache to its blocks, if a sweep takes over."""
    if (plain := buffer.plain) is not None and 2 * nbytes > plain.nbytes > _MOST_BUSY_BYTES:
        with buffer.exclusive(wait=False) as is_mine:
            if is_mine and buffer.pooled:
                del plain
                buffer.stored()


def _saves_nothing(storage: Storage) -> bool:
    """Return whether scattered accesses have made the cache and blocks about as large as values."""
    cached = storage.cache.nbytes
    if 2 * cached < storage.nbytes or storage.nbytes <= _room():
        return False
    is_affordable = storage.nbytes <= current_options().memory // 2
    return is_affordable and 8 * (cached + storage.store.nbytes) >= 7 * storage.nbytes


def _find_room(nbytes: int, last_use: int) -> bool:
    """Make room in the pool, but only at the cost of buffers that have been idle for longer."""
    if nbytes > (room := _room()):
        return False
    idle = [other for other in pooled_buffers() if other.used < last_use]
    if pooled_bytes() - sum([other.pooled for other in idle]) + nbytes > room:
        return False
    _retire(idle, room - nbytes)
    return True


def _is_unwritten(storage: Storage) -> bool:
    return isinstance(storage.store, RamStore) and not storage.store.count


def _is_zero(storage: Storage) -> bool:
    return _is_unwritten(storage) and not (storage.cache.entries or any(storage.fill))


def _decode_into_pool(buffer: "Buffer", storage: Storage) -> None:
    plain = np.zeros(storage.shape, storage.dtype) if _is_zero(storage) else to_dense(storage)
    is_clean = not any(entry.dirty for entry in storage.cache.entries.values())
    buffer.leave_blocks()
    buffer.become_resident(plain, False, storage.copy(buffer.stats) if is_clean else None)


def _barely_shrinks(buffer: "Buffer", storage: Storage, passes: float) -> bool:
    """Judge by the blocks that have been written, once they are a fair share."""
    store, grid = storage.store, storage.grid
    # Counting the blocks takes a while, so it is done ever more seldom.
    if not _may_be_plain(storage) or (
        buffer.uses > 8 and buffer.uses % 2 ** (buffer.uses.bit_length() - 3)
    ):
        return False
    assert isinstance(store, RamStore)
    written = min(storage.nbytes, store.count * grid.block_size * storage.width)
    most = BUSY_PLAIN_RATIO * (2 if storage.nbytes <= current_options().memory else 1)
    ratio = min(most, PLAIN_RATIO * _RISE_FOR_A_PASS ** min(passes, 16))
    is_noise = storage.nbytes <= 8 * written and written < ratio * store.nbytes
    return is_noise and storage.nbytes < available_memory() // 2


def become_plain(buffer: "Buffer", pooled: int = 0) -> None:
    """Replace the blocks by plain values, without holding both. The buffer is held exclusively.

    They stay for good, unless they are to count as so many `pooled` bytes.
    """
    storage = buffer.storage
    assert storage is not None
    plain = np.zeros(storage.shape, storage.dtype)
    with postponing_signals():
        buffer.leave_blocks()
        tiles = [] if _is_zero(storage) else tiles_of(storage, nbytes=_MOVED_AT_ONCE)
        snapshots = buffer.live_snapshots()
        buffer.hold(None, None, 0)  # other threads wait
        for snapshot in snapshots:
            snapshot.point_to(_Moving(buffer, snapshot))
        is_only_owner = storage.is_tiled and sys.getrefcount(storage) == 2
        for region in tiles:
            read_all(sliced(storage, region), part_of(plain, region))
            if is_only_owner and len(tiles) > 1:
                storage.drop([touch[0] for touch in storage.grid.touches(region)])
                return_free_memory()
        buffer.become_resident(plain, for_good=not pooled)
        buffer.hold(plain, None, pooled)


class _Moving(Source):
    """A snapshot's values while they leave their blocks. Other threads wait to read them."""

    def __init__(self, buffer: "Buffer", snapshot: Source) -> None:
        self._buffer, self._snapshot = buffer, snapshot
        self.shape, self.dtype = snapshot.shape, snapshot.dtype
        self.block_shape, self.phase = snapshot.block_shape, snapshot.phase

    def read(self, region: tuple[slice, ...], out: np.ndarray) -> None:
        self._buffer.readable()
        self._snapshot.read(region, out)


def _reblock(buffer: "Buffer", storage: Storage) -> None:
    """Choose blocks that suit the latest accesses or, if there are none, let the cache grow."""
    sides = storage.accesses.better_block_shape(may_lengthen=not buffer.was_reblocked)
    if sides in (None, storage.block_shape) or storage.store.nbytes > available_memory() // 2:
        if not storage.cache.may_outgrow_pool:
            storage.cache.may_outgrow_pool, storage.cache.reloads = True, 0
        return
    grid = make_grid(storage.shape, storage.dtype.itemsize, sides, None, storage.grid.transposed)
    other = storage.like(RamStore(), buffer.stats, grid)
    fill_storage(other, storage, rounding=False)
    buffer.was_reblocked = True
    buffer.become_blocked(other)


def make_room() -> None:
    if pooled_bytes() > (limit := limits.resident_bytes()):
        _retire(pooled_buffers(), limit * 7 // 8)


def _retire(buffers: list["Buffer"], limit: int) -> None:
    """Take buffers out of the pool, the least recently used first, until it is within `limit`."""
    for buffer in sorted(buffers, key=lambda buffer: buffer.used):
        if pooled_bytes() <= limit:
            return
        with buffer.exclusive(wait=False) as is_mine:
            if not is_mine or buffer.loan or (plain := buffer.plain) is None:
                continue
            settings = buffer.settings
            is_noise = stays_plain(Dense(plain), settings)
            if not is_noise:
                blocks = buffer.stored()
                is_noise = (
                    _may_be_plain(settings) and plain.nbytes < PLAIN_RATIO * blocks.store.nbytes
                )
            if is_noise:
                buffer.become_resident(plain, for_good=True)
