"""How given values become a new array: its codec and blocks, and the way that they are filled."""

import math
from typing import Any

from ..codecs import Lossless, Raw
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
        self._fills, self._surveyed = declared_fills(data), False
        data = unwrapped(data)
        # A Dask array's empty sample has the codec of its chunks.
        like = data._meta if is_dask_array(data) else data
        own = like._buffer.codec if isinstance(like, ArrayBase) else None
        if is_cast := own and not values.dtype == like.dtype == like._buffer.dtype:
            own = Lossless()
        if in_ram and isinstance(own, Raw) and values.on_flash:
            own = None  # what suits a device would be no saving in RAM
        is_whole = own and like is data and not is_cast and like._is_whole()
        stored = like._buffer.storage if is_whole else None
        self._inherits = (
            own is not None and not names_codec(storage) and bool(storage or not in_ram)
        )
        if self._inherits:
            given: Any = {name: value for name, value in storage.items() if value is not None}
            storage = _layout_of(stored, given) | given | {"codec": own}
        self._fills += own.kept if own else ()
        plan = plan_storage(values.shape, values.dtype, storage, self._range, default)
        self._plan = plan.keeping(self._fills)
        self._is_chunked = like is not data
        moves_whole = stored and plan.codec == own and _layout(stored.grid) == _layout(plan.grid)
        self._blocks = stored.snapshot() if stored and moves_whole else None

    def _range(self) -> tuple[float, float]:
        if self._values.dtype.kind not in "fc":
            return finite_range(self._values)
        self._fills, span = find_fills(self._values, self._fills)
        self._surveyed = True
        return span or (0.0, 0.0)

    def empty(self) -> Storage:
        """Return unwritten blocks in RAM with the array's settings."""
        return self._plan.in_ram(self._blocks and self._blocks.fill)

    def fill(self, storage: Storage) -> Storage:
        """Write the values into unwritten blocks with those settings, and return these."""
        values, codec = self._values, storage.codec
        if self._blocks is not None:
            if self._in_ram and self._blocks.on_flash:
                check_fits(self._blocks.store.nbytes, "a copy in RAM", "leave the array on flash")
            copy_blocks(self._blocks.store, storage.store)
            return storage
        is_lossy = codec.is_lossy(values.dtype)
        if is_lossy and not (self._inherits or self._surveyed or isinstance(values, Poured)):
            fill_keeping(storage, values)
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
