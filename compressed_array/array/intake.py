"""How given values become a new array: its codec and blocks, and the way that they are filled."""

import math
from typing import Any

from ..codecs import Codec, Lossless, Raw
from ..codecs.fills import Range, Survey
from ..engine.grid import Grid
from ..engine.history import as_record
from ..engine.source import Source
from ..engine.storage import Storage
from ..plan.execute import fill_storage, to_dense
from ..plan.sources import Poured, Supplied
from ..plan.targets import check_fits
from .base import ArrayBase
from .buffer import Buffer
from .files import copy_blocks
from .fills import fill_keeping, find_fills
from .foreign import declared_fills, unwrapped
from .inputs import finite_range, is_dask_array
from .rechunking import covering_tiles
from .residency import is_born_resident, stays_plain
from .rounding import Lineage, history_for_copy
from .storage_options import StorageOptions, as_chosen, for_file, names_codec, plan_storage


class Intake:
    """Checked options for an array of `values`, which were made from the user's `data`.

    Values from one of our arrays that go to a file, or get another layout or cache, keep their
    codec unless another is given, with no new loss. `default` is the codec for any others.
    """

    def __init__(
        self,
        data: Any,
        values: Source,
        storage: StorageOptions,
        default: type[Lossless | Raw] = Lossless,
        in_ram: bool = True,
    ) -> None:
        self._values, self._in_ram, self._chosen = values, in_ram, storage
        self._declared = declared_fills(data)
        is_whole = isinstance(data, ArrayBase) and data._is_whole()
        self.attributes: dict[str, Any] = data.attrs if is_whole else {}
        self._survey: Survey | None = None
        data = unwrapped(data)
        self._is_chunked = is_dask_array(data)
        # A Dask array's empty sample has the codec of its chunks.
        own, stored = _origin(data._meta if self._is_chunked else data, values, in_ram)
        stored = None if self._is_chunked else stored
        given: Any = {name: value for name, value in storage.items() if value is not None}
        self._inherits = own is not None and not names_codec(given) and bool(given or not in_ram)
        if self._inherits:
            storage = storage | _layout_of(stored, given) | given | {"codec": own}
        self._declared += own.kept if own else ()
        storage = storage if in_ram else for_file(values.shape, values.dtype, storage)
        plan = plan_storage(values.shape, values.dtype, storage, self.value_range, default)
        self._plan = plan.keeping(self._survey.fills if self._survey else self._declared)
        # Giving the codec again is how rewritten values return to its plain step.
        is_rewritten = bool(stored and as_record(data._buffer.history)) and not self._inherits
        moves_whole = (
            stored
            and not is_rewritten
            and plan.codec == own
            and _layout(stored.grid) == _layout(plan.grid)
        )
        self._origin = data if isinstance(data, ArrayBase) and plan.codec == own else None
        self.lineage = (
            _lineage_of_result(data, values) if plan.codec.rounder(values.dtype) else None
        )
        """That of values which were computed from rounded ones, if they are to be rounded again."""
        is_plain = self._origin is not None and in_ram and data._buffer.is_plain
        self._blocks = data._buffer.frozen() if moves_whole and not is_plain else None

    @property
    def codec(self) -> Codec:
        return self._plan.codec

    def value_range(self) -> Range:
        """Return the finite range of the values but for fills, reading them unless `fill` has."""
        if self._values.dtype.kind not in "fc":
            return finite_range(self._values)
        self._survey = self._survey or find_fills(self._values, self._declared)
        return self._survey.range or (0.0, 0.0)

    def empty(self) -> Storage:
        """Return unwritten blocks in RAM with the array's settings."""
        storage = self._plan.in_ram(self._blocks.fill if self._blocks else None)
        if self._inherits and self._origin is not None:
            own = self._origin._buffer.settings
            storage.is_pinned, storage.has_chosen_blocks = own.is_pinned, own.has_chosen_blocks
        return as_chosen(storage, self._chosen)

    def fill(self, storage: Storage) -> Storage:
        """Write the values into unwritten blocks with those settings, and return these."""
        self._fill(storage)
        if self._origin is not None and (self._inherits or self._blocks):
            storage.coder.history = history_for_copy(self._origin)
        return storage

    def _fill(self, storage: Storage) -> None:
        values, codec = self._values, storage.codec
        if self._blocks is not None:
            if self._in_ram and self._blocks.on_flash:
                check_fits(self._blocks.store.nbytes, "a copy in RAM", "leave the array on flash")
            copy_blocks(self._blocks.store, storage.store)
            return
        is_lossy = codec.is_lossy(values.dtype)
        has_no_fills = self.lineage and not (self.lineage.is_foreign or self.lineage.has_fills)
        is_known = self._inherits or self._survey or has_no_fills
        if is_lossy and not (is_known or isinstance(values, Poured)):
            self._survey = fill_keeping(storage, values)
            return
        # ZFP and SZ would repeat their loss, and rewritten values may be finer than the step.
        storage.coder.was_rounded = is_lossy and self._inherits
        tiles = None
        if isinstance(values, Supplied) and math.prod(values.block_shape) > 1:
            tiles = covering_tiles(storage, values.block_shape, values.width)
        fill_storage(storage, values, tiles, rounding=not self._inherits)
        storage.write_back()
        storage.coder.was_rounded = False

    def in_ram(self) -> Buffer:
        """Return the values in a new buffer in RAM."""
        storage = self.empty()
        is_pooled = self._blocks is None and is_born_resident(self._values, storage)
        if not is_pooled and (self._blocks is not None or not stays_plain(self._values, storage)):
            return Buffer(self.fill(storage))
        buffer = Buffer(storage)
        buffer.leave_blocks()
        buffer.become_resident(to_dense(self._values), for_good=not is_pooled)
        return buffer


def _lineage_of_result(data: Any, values: Source) -> Lineage | None:
    is_result = isinstance(data, ArrayBase) and data._buffer.history is None
    if not is_result or data.dtype != values.dtype:
        return None
    return lineage if (lineage := Lineage.of(data)).is_rounded else None


def _origin(data: Any, values: Source, in_ram: bool) -> tuple[Codec | None, Storage | None]:
    """Return the codec that one of our arrays passes on, and its settings if it is whole."""
    if not isinstance(data, ArrayBase):
        return None, None
    buffer = data._buffer
    if not values.dtype == data.dtype == buffer.dtype:
        return Lossless(), None
    if in_ram and values.on_flash and isinstance(buffer.codec, Raw):
        return None, None  # what suits a device would be no saving in RAM
    return buffer.codec, buffer.settings if data._is_whole() and not buffer.is_deferred else None


def _layout(grid: Grid) -> StorageOptions:
    blocks: StorageOptions = {"block_shape": grid.block_shape}
    if grid.block_length:
        blocks = {"block_length": grid.block_length}
    return blocks | {"transposed": grid.transposed}


def _layout_of(stored: Storage | None, given: StorageOptions) -> StorageOptions:
    """Return what a stored array's layout adds to the options given."""
    if stored is None:
        return {}
    if not given.keys() & {"block_shape", "block_length"}:
        return _layout(stored.grid)
    return {"transposed": stored.grid.transposed}
