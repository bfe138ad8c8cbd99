"""The values that an array and its views share: stored blocks, or a deferred expression."""

import functools

import numpy as np

from .._options import current_options
from ..codecs import Codec, Lossless
from ..engine.elements import Shortcut, shortcut
from ..engine.lock import LOCK
from ..engine.source import Source
from ..engine.stats import Stats
from ..engine.storage import Storage
from ..engine.survey import flushed_nbytes
from ..plan.elementwise import Cell
from ..plan.execute import fill_storage
from ..plan.layout import Layout
from ..plan.sources import Dense, Derived
from ..plan.tiles import Tiles
from .storage_options import plan_storage

SMALL_BYTES = 2**17
"""Up to this size, computing or copying at once costs less than deferring."""

# An expression is stored before it grows past any of these.
_MAX_COST = 96
_MAX_COST_IF_REUSED = 16
_MAX_ARRAYS_HELD = 12
_BYTES_STORED_PER_SMALL_READ = 2**16


def store(
    values: Source,
    codec: Codec | None = None,
    tiles: Tiles | None = None,
    stats: Stats | None = None,
) -> Storage:
    """Return new blocks in RAM with exactly these values, which `codec` must not round."""
    plan = plan_storage(values.shape, values.dtype, {"codec": codec})
    fill_storage(storage := plan.for_stored_values(stats), values, tiles)
    return plan.adopt(storage)


class Buffer:
    """Either `storage`, or until the first write a `cell` of fixed values and their codec."""

    def __init__(self, values: Source, codec: Codec | None = None) -> None:
        self.storage: Storage | None = None
        self.cell: Cell | None = None
        if isinstance(values, Storage):
            self.storage, self.codec = values, values.codec
        else:
            self.cell = values if isinstance(values, Cell) else Cell(values)
            self.codec = codec or Lossless()
        self.shape, self.dtype = values.shape, values.dtype
        self.layout = Layout.contiguous(values.shape, values.dtype)
        self.warned_of_vanishing = False
        self._small_reads = 0

    @functools.cached_property
    def stats(self) -> Stats:
        """The counters, which evaluating an expression carries on with."""
        return Stats() if self.storage is None else self.storage.stats

    @property
    def is_deferred(self) -> bool:
        """Whether the values are yet to be computed."""
        return (cell := self.cell) is not None and isinstance(cell.source, Derived)

    def held_bytes(self) -> int:
        """Return the bytes of the blocks or, while deferred, of all that the expression reads."""
        total, seen = 0, set()
        sources = [self.readable() if self.is_deferred else self.stored()]
        while sources:
            source = sources.pop()
            if id(source) in seen:
                continue
            seen.add(id(source))
            if isinstance(source, Storage):
                total += flushed_nbytes(source)
            elif isinstance(source, Dense):
                low, high = np.lib.array_utils.byte_bounds(source.array)
                total += high - low
            elif isinstance(source, Cell):
                sources.append(source.source)
            elif isinstance(source, Derived):
                sources += source.inputs
        return total

    def readable(self) -> Source:
        """Return the values as they are now and after later writes."""
        if (cell := self.cell) is None:
            assert self.storage is not None
            return self.storage
        return cell if isinstance(cell.source, Derived) else cell.source

    def snapshot(self) -> Source:
        """Return the values as they are now, for use in another expression."""
        if (cell := self.cell) is None:
            return self.stored().snapshot()
        cell.uses += 1
        affordable = cell.nbytes <= current_options().memory
        if (
            cell.cost > _MAX_COST
            or (affordable and cell.uses > 1 and cell.cost > _MAX_COST_IF_REUSED)
            or ((affordable or not cell.on_flash) and sum(cell.held.values()) > _MAX_ARRAYS_HELD)
        ):
            self._evaluate(cell)
        return cell if isinstance(cell.source, Derived) else cell.source

    def note_small_read(self) -> None:
        """Store an expression once reading it piecemeal has cost as much as storing it would."""
        if (cell := self.cell) is not None and isinstance(cell.source, Derived):
            self._small_reads += 1
            paid = (self._small_reads - 16) * _BYTES_STORED_PER_SMALL_READ
            if cell.nbytes <= min(paid, current_options().memory):
                self.stored()

    def stored(self) -> Storage:
        """Return the blocks, evaluating the expression if there is one."""
        if (cell := self.cell) is not None:
            frozen = self._evaluate(cell)
            with LOCK:
                if self.storage is None:
                    self.storage = frozen.copy(None, self.stats)
                    self.cell = None
        assert self.storage is not None
        return self.storage

    def _evaluate(self, cell: Cell) -> Storage:
        if not isinstance(source := cell.source, Storage):
            cell.replace(source := store(source, self.codec, stats=self.stats))
        return source

    def copy(self) -> "Buffer":
        if (cell := self.cell) is not None:
            return Buffer(cell, self.codec)
        storage = self.stored()
        return Buffer(storage.copy(storage.cache_bytes))

    @functools.cached_property
    def shortcut(self) -> Shortcut:
        return shortcut(self.stored())
