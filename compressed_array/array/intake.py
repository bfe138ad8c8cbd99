"""How given values become a new array: its codec and blocks, and the way that they are filled."""

import math
from typing import Any

from ..codecs import Codec, Lossless, Raw
from ..codecs.fills import Range, Survey
from ..engine.grid import Grid
from ..engine.source import Source
from ..engine.storage import Storage
from ..plan.execute import check_fits, fill_storage
from ..plan.sources import Poured, Supplied
from .base import ArrayBase
from .files import copy_blocks
from .fills import change_codec, fill_keeping, find_fills
from .foreign import declared_fills, unwrapped
from .inputs import finite_range, is_dask_array
from .rechunking import covering_tiles
from .storage_options import StorageOptions, names_codec, plan_storage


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
        self._values, self._in_ram = values, in_ram
        self._declared = declared_fills(data)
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
        plan = plan_storage(values.shape, values.dtype, storage, self.value_range, default)
        self._plan = plan.keeping(self._survey.fills if self._survey else self._declared)
        moves_whole = stored and plan.codec == own and _layout(stored.grid) == _layout(plan.grid)
        self._blocks = stored.snapshot() if stored and moves_whole else None

    def value_range(self) -> Range:
        """Return the finite range of the values but for fills, reading them unless `fill` has."""
        if self._values.dtype.kind not in "fc":
            return finite_range(self._values)
        self._survey = self._survey or find_fills(self._values, self._declared)
        return self._survey.range or (0.0, 0.0)

    def empty(self) -> Storage:
        """Return unwritten blocks in RAM with the array's settings."""
        return self._plan.in_ram(self._blocks.fill if self._blocks else None)

    def fill(self, storage: Storage) -> Storage:
        """Write the values into unwritten blocks with those settings, and return these."""
        values, codec = self._values, storage.codec
        if self._blocks is not None:
            if self._in_ram and self._blocks.on_flash:
                check_fits(self._blocks.store.nbytes, "a copy in RAM", "leave the array on flash")
            copy_blocks(self._blocks.store, storage.store)
            return storage
        is_lossy = codec.is_lossy(values.dtype)
        if is_lossy and not (self._inherits or self._survey or isinstance(values, Poured)):
            self._survey = fill_keeping(storage, values)
            return storage
        # ZFP and SZ would repeat their loss, and Dask's word for its chunks' codec may be stale.
        if is_lossy and self._inherits and (self._is_chunked or not codec.rounds(values.dtype)):
            change_codec(storage, Lossless())
        tiles = None
        if isinstance(values, Supplied) and math.prod(values.block_shape) > 1:
            tiles = covering_tiles(storage, values.block_shape, values.width)
        fill_storage(storage, values, tiles)
        change_codec(storage, storage.codec if storage.codec == codec else codec)
        return storage

    def in_ram(self) -> Storage:
        """Return the values in new blocks in RAM."""
        return self.fill(self.empty())


def _origin(data: Any, values: Source, in_ram: bool) -> tuple[Codec | None, Storage | None]:
    """Return the codec that one of our arrays passes on, and its blocks if they are the values."""
    if not isinstance(data, ArrayBase):
        return None, None
    buffer = data._buffer
    if not values.dtype == data.dtype == buffer.dtype:
        return Lossless(), None
    if in_ram and values.on_flash and isinstance(buffer.codec, Raw):
        return None, None  # what suits a device would be no saving in RAM
    return buffer.codec, buffer.storage if data._is_whole() else None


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
