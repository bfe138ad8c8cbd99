"""The values that an array and its views share. They are resident, blocked, or deferred."""

import collections
import contextlib
import copy
import functools
import gc
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..codecs import Codec, Lossless
from ..codecs.base import Array
from ..codecs.fills import Range
from ..codecs.streams import NATIVE_DTYPES
from ..engine._engine import History, NativeBuffer
from ..engine.attributes import Attributes
from ..engine.flash_store import FlashStore
from ..engine.history import new_history
from ..engine.regions import Shape
from ..engine.source import Source
from ..engine.stats import Stats
from ..engine.storage import Storage
from ..engine.store import RamStore
from ..engine.survey import flushed_nbytes
from ..plan.execute import fill_storage, to_dense
from ..plan.graph import Cell
from ..plan.layout import Layout
from ..plan.sources import Dense
from ..plan.tiles import Tiles
from ..plan.view import view_of
from . import deferral, limits, residency
from .rounding import is_blank
from .snapshots import Snapshot, freeze
from .storage_options import plan_storage

if TYPE_CHECKING:
    from .loans import Loan

OVERDUE = weakref.WeakKeyDictionary["Buffer", Callable[["Buffer"], None]]()
"""Lent buffers whose last alias went at a bad moment, and the call that takes each back."""

_latest_deferred: collections.deque[weakref.ref["Buffer"]] = collections.deque(maxlen=8)


def collect_overdue() -> None:
    for reference in OVERDUE.keyrefs():
        if (buffer := reference()) is not None and (take_back := OVERDUE.get(buffer)):
            take_back(buffer)


def store(values: Source, tiles: Tiles | None = None) -> Storage:
    """Return new blocks in RAM with exactly these values."""
    fill_storage(storage := plan_storage(values.shape, values.dtype, {}).in_ram(), values, tiles)
    return storage


class Buffer(NativeBuffer):
    """One of: `plain`, an ndarray; `storage`, blocks; or `expression`, until it is evaluated.

    Native code makes resident ones without calling `__init__`, so all else has a default.
    """

    storage: Storage | None
    streams: Storage | None
    """Blocks that have a resident buffer's values, until it is written."""

    expression: Source | None = None
    codec: Codec = Lossless()

    is_plain = False
    """Whether it is resident for good, because its blocks wouldn't be much smaller."""

    loan: "Loan | None" = None
    """Set while ndarrays alias `plain`, which may then change at any time, and must stay."""

    uses = 0
    coded_before = 0
    """The count of codec calls from which the cost of staying blocked is taken."""

    attributes: Attributes | None = None
    """Those of an array in RAM, once it has been asked for them."""

    room: Callable[[], Array | None] = type(None)
    """Returns the longer ndarray that `plain` is the start of, if it has grown."""

    was_reblocked = False
    known_range: Range | None = None

    def __init__(self, values: Source, codec: Codec | None = None) -> None:
        """Take over blocks, or else defer values that won't change and need no more rounding."""
        if isinstance(values, Storage):
            self.codec, self.stats, coder = values.codec, values.stats, values.coder
            if coder.history is None and values.codec.rounder(values.dtype):
                coder.history = new_history(
                    self.codec, values.shape, values.dtype, not is_blank(values)
                )
            self.shape, self.dtype = values.shape, values.dtype
            self.remember(coder.history)
            self.become_blocked(values)
        else:
            self.expression, self.shape, self.dtype = values, values.shape, values.dtype
            self.use_codec(codec or self.codec)
            _latest_deferred.append(weakref.ref(self))

    @classmethod
    def resident(
        cls, values: Array, codec: Codec | None = None, history: History | None = None
    ) -> Self:
        """Take over an ndarray that nothing else refers to."""
        buffer = cls.__new__(cls)
        buffer.hold(np.require(values, requirements=["C", "A", "W", "E"]), None, values.nbytes)
        if codec is not None:
            buffer.use_codec(codec, history)
        buffer.settle()
        return buffer

    @classmethod
    def of_values(cls, values: Array) -> Self:
        """Take over a C-contiguous ndarray that is about to be used, and so had better stay."""
        if values.nbytes <= limits.fused_bytes():
            return cls.resident(values)
        buffer = cls.__new__(cls)
        buffer.become_resident(values, for_good=True)
        return buffer

    def use_codec(self, codec: Codec, history: History | None = None) -> None:
        """Give new values, which have had their loss, a codec for later writes."""
        self.codec = codec
        self.remember(history or new_history(codec, self.shape, self.dtype))

    def remember(self, history: History | None) -> None:
        self.history = history
        is_native = self.codec.rounds(self.dtype) and self.dtype in NATIVE_DTYPES
        self.writes_slowly = self.codec.is_lossy(self.dtype) and not is_native
        if self.storage is not None:
            self.storage.coder.history = history

    @functools.cached_property
    def shape(self) -> Shape:
        return self.readable().shape

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.readable().dtype

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout.contiguous(self.shape, self.dtype)

    @functools.cached_property
    def stats(self) -> Stats:
        """The counters, which last through every change of state."""
        return Stats()

    @functools.cached_property
    def _template(self) -> Storage:
        return plan_storage(self.shape, self.dtype, {"codec": self.codec}).in_ram()

    @property
    def settings(self) -> Storage:
        """Blocks, perhaps unwritten, that are cut as this buffer's are or would be."""
        return self.storage or self._template

    @property
    def file_store(self) -> FlashStore | None:
        """The file that the values are written to, even while they are lent."""
        storage = self.storage or vars(self).get("_template")
        return storage.store if storage and isinstance(storage.store, FlashStore) else None

    @property
    def attrs(self) -> Attributes:
        if (store := self.file_store) is not None:
            return store.attributes
        if self.attributes is None:
            self.attributes = Attributes()
        return self.attributes

    @property
    def is_ordinary(self) -> bool:
        """Whether a copy of the values alone would be as good as a copy of the buffer."""
        template = vars(self).get("_template")
        is_cut = template is not None and (template.has_chosen_blocks or template.grid.transposed)
        return type(self.codec) is Lossless and not (self.attributes or is_cut)

    @property
    def is_deferred(self) -> bool:
        return self.expression is not None

    @contextlib.contextmanager
    def exclusive(self, wait: bool = True) -> Iterator[bool]:
        """Keep other threads from writing or moving the values; yield False if one is."""
        # A forked child gets its own lock, since the thread that held the parent's is gone.
        lock = vars(self).setdefault(f"_lock{os.getpid()}", threading.RLock())
        if not (wait or not (self.statements or self.writers)) or not lock.acquire(wait):
            yield False
            return
        depth = self.statements
        try:
            self.statements = depth + 1
            while self.writers:
                time.sleep(0)
            yield True
        finally:
            self.statements = depth
            lock.release()

    def readable(self) -> Source:
        """Return the values, for use before the next write."""
        while True:
            if (storage := self.storage) is not None:
                return storage
            if (plain := self.plain) is not None:
                return Dense(plain)
            if (expression := self.expression) is not None:
                return expression
            with self.exclusive():  # another thread is moving them
                pass

    def use(self, nbytes: int, writing: bool = False) -> Source:
        """Return `readable()` for an operation on so many bytes, in the state that suits by now."""
        if OVERDUE:
            collect_overdue()
        if self.storage is not None:
            residency.adapt(self, nbytes * writing)
        elif (expression := self.expression) is not None:
            self.uses += 1
            if deferral.is_worth_storing(expression, self.uses, nbytes, self.codec):
                self.evaluate()
        elif writing:
            residency.expect_write(self, nbytes)
        self.touch()
        return self.readable()

    def snapshot(self, layout: Layout, nbytes: int) -> Source:
        """Return a view's values as they are now, whatever is written later."""
        self.use(nbytes)
        snapshot = Snapshot(self, layout)
        # A file must know of its readers, so that it can save them before it closes.
        if (self.statements or self.loan or snapshot.on_flash) and self.expression is None:
            freeze(self, [snapshot])
        return snapshot

    def live_snapshots(self) -> list[Snapshot]:
        return [found for reference in list(self.snapshots or ()) if (found := reference())]

    def _moved(self) -> None:
        self.expression, self.uses = None, 0
        for snapshot in self.live_snapshots():
            snapshot.point_to(view_of(self.readable(), snapshot.layout))

    def become_blocked(self, storage: Storage) -> None:
        storage.coder.history, storage.cache.may_outgrow_pool = (
            self.history,
            not residency.may_reblock(storage),
        )
        self.hold(None, storage, 0)
        self.streams, self.is_plain = None, False
        self.coded_before = self.stats.decodes + self.stats.encodes
        self._moved()

    def become_resident(self, plain: Array, for_good: bool, streams: Storage | None = None) -> None:
        """`streams` are blocks that still have the same values."""
        self.hold(plain, None, 0 if for_good else plain.nbytes)
        self.streams, self.is_plain = streams, for_good
        if not for_good:
            self.stats.peak_decoded_bytes = max(self.stats.peak_decoded_bytes, plain.nbytes)
        self._moved()

    def leave_blocks(self) -> None:
        """Remember how the blocks are cut, before the values leave them."""
        self._template = self.settings.like(RamStore())
        self._template.coder.history = None

    def evaluate(self, tiles: Tiles | None = None) -> None:
        """Store the expression, if there is one."""
        if self.expression is None:
            return
        for other in [] if self.statements else _recent_deferred():
            # What these alone keep alive would otherwise add to the peak.
            if other is not self and deferral.frees_memory(other.expression, other.codec):
                other._evaluate(None, wait=False)
        self._evaluate(tiles, wait=True)

    def _evaluate(self, tiles: Tiles | None, wait: bool) -> None:
        with self.exclusive(wait) as is_mine:
            if not is_mine or (values := self.expression) is None:
                return
            is_pooled = residency.fits_pool(values.nbytes, self.settings)
            if is_pooled or residency.stays_plain(values, self.settings, is_result=True):
                self.become_resident(to_dense(values), for_good=not is_pooled)
            else:
                self.become_blocked(self._encoded(values, self.stats, tiles))
        self.settle()

    def _encoded(self, values: Source, stats: Stats | None, tiles: Tiles | None = None) -> Storage:
        storage = self.settings.like(RamStore(), stats)
        storage.coder.history = copy.copy(self.history)
        # ZFP and SZ would repeat their loss.
        storage.coder.was_rounded = self.codec.loses_when_encoding(self.dtype)
        fill_storage(storage, values, tiles, rounding=False)
        storage.write_back()
        storage.coder.was_rounded = False
        return storage

    def settle(self) -> None:
        """Make room in the pool, if it has overflowed."""
        residency.make_room()

    def check_not_lent(self, action: str) -> None:
        if self.loan is not None:
            gc.collect()
            collect_overdue()
        if self.loan is not None:
            raise ValueError(
                f"cannot {action} an array while an ndarray from np.asarray aliases it; "
                "delete that, or take it with np.array, which copies"
            )

    def stored(self) -> Storage:
        """Return the blocks, moving the values into them if need be."""
        if (storage := self.storage) is not None:
            return storage
        self.check_not_lent("work on the blocks of")
        with self.exclusive():
            if self.storage is None:
                self.check_not_lent("work on the blocks of")  # by another thread, just now
                streams = self.streams and self.streams.copy(self.stats)
                self.become_blocked(streams or self._encoded(self.readable(), self.stats))
            assert self.storage is not None
            return self.storage

    def frozen(self) -> Storage:
        """Return blocks that have today's values for good. A resident buffer stays so."""
        self.evaluate()
        with self.exclusive():
            if self.loan is not None:
                return self.loan.blocks() or self._encoded(self.readable(), None)
            storage = self.storage or self.streams or self._encoded(self.readable(), None)
            if self.storage is None and not self.is_plain and self.statements == 1:
                self.streams = storage
            return storage.snapshot()

    def flush(self) -> None:
        self.evaluate()
        collect_overdue()
        with self.exclusive():
            if self.loan is not None:
                self.loan.flush()
            elif self.is_plain and not residency.stays_plain(
                self.readable(), self.settings, is_result=True
            ):
                self.stored()
            elif self.storage is not None:
                self.storage.flush()
            elif not self.is_plain and self.streams is None:
                self.streams = self._encoded(self.readable(), self.stats)

    def clear_cache(self) -> None:
        self.flush()
        if not (self.is_plain or self.loan):
            self.stored().clear_cache()

    def held_bytes(self) -> int:
        """Return the bytes of the blocks once flushed, or of an expression's operands."""
        if (expression := self.expression) is not None:
            return deferral.held_bytes(expression)
        if self.is_plain:
            return self.readable().nbytes
        return flushed_nbytes(self.storage or self.frozen())

    def copy(self) -> "Buffer":
        twin = self._copy_values()
        if (
            self.attributes
            or self.file_store is not None
            or (self.storage and self.storage.on_flash)
        ):
            twin.attrs.update(self.attrs)
        return twin

    def _copy_values(self) -> "Buffer":
        values = self.use(0)
        if self.loan is not None and self.loan.before is not None:
            values = self.frozen()
        if isinstance(values, Storage):
            return Buffer(values.copy())
        if isinstance(values, Dense) and self.expression is None:
            twin = Buffer.__new__(Buffer)
            streams = self.streams and self.streams.copy(twin.stats)
            twin.become_resident(to_dense(values), self.is_plain, streams)
        else:
            twin = Buffer(self.snapshot(self.layout, 0))
        if "_template" in vars(self):
            twin._template = self._template
        twin.use_codec(self.codec, copy.copy(self.history))
        twin.lineage = self.lineage
        twin.settle()
        return twin


def _recent_deferred() -> list[Buffer]:
    found = [reference() for reference in list(_latest_deferred)]
    return [buffer for buffer in found if buffer is not None and buffer.expression is not None]


def evaluate_smaller_readers(buffer: Buffer, nbytes: int) -> None:
    """Evaluate results that read a buffer, if they take less than the `nbytes` saved for them."""
    for other in _recent_deferred():
        expression = other.expression
        if expression is not None and 2 * expression.nbytes <= nbytes:
            cells = [
                source for source in deferral.sources_in(expression) if isinstance(source, Cell)
            ]
            if any(cell.owner() is buffer for cell in cells):
                del cells, expression
                other._evaluate(None, wait=False)
