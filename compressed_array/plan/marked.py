"""Where the elements that a mask marks come in C order, found without reading in that order."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .._options import current_options
from ..codecs.base import Array
from ..engine.grid import BLOCK_BYTES
from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..engine.source import Source
from .sources import fetch
from .tiles import Tiles, map_tiles, runs_of, tiles_of

_SHORTEST_BLOCK = 512
_ROOM_FOR_OPEN_BLOCKS = 2**23


def _last_cut(tiles: Tiles) -> int:
    return max([axis for axis, count in enumerate(tiles.counts) if count > 1], default=0)


def _tiles_for(source: Source) -> Tiles:
    """Return single runs if they cover whole blocks, or else tiles that do, if affordable."""
    runs, tiles = runs_of(source), tiles_of(source)
    sides = zip(runs.sides, source.block_shape, source.shape, strict=True)
    if all(run >= min(side, n) for run, side, n in sides):
        return runs
    axis = _last_cut(tiles)
    table_bytes = 16 * math.prod(source.shape[:axis]) * tiles.counts[axis]
    return tiles if table_bytes <= current_options().memory // 4 else runs


class Marked:
    """Tiles, each some runs of the C order, and the rank of each run's first marked element.

    The mask has at least one axis. Tiles follow the blocks of `like`.
    """

    def __init__(self, mask: Source, like: Source) -> None:
        self._mask, self._tiles = mask, _tiles_for(like)
        self._axis = axis = _last_cut(self._tiles)
        self._counts = np.zeros((*mask.shape[:axis], self._tiles.counts[axis]), np.intp)

        def count(region: Region) -> None:
            with Scratch() as scratch:
                where, counts = fetch(mask, region, scratch), self._counts[self._key(region)]
                counts.flat[:] = [np.count_nonzero(run) for run in where.reshape(counts.size, -1)]

        map_tiles(count, self._tiles, mask)
        self._ends = self._counts.cumsum().reshape(self._counts.shape)
        self.total = int(self._counts.sum())

    def _key(self, region: Region) -> Region:
        axis, tiles = self._axis, self._tiles
        place = (region[axis].start + tiles.phase[axis]) // tiles.sides[axis]
        return (*region[:axis], slice(place, place + 1))

    def block_length(self, row_bytes: int) -> int:
        """Return the rows in a block of a result, so that one for each run stays in the cache."""
        options = current_options()
        runs = options.threads * math.prod(self._tiles.sides[: self._axis])
        nbytes = min(BLOCK_BYTES, min(_ROOM_FOR_OPEN_BLOCKS, options.memory // 4) // runs)
        return max(min(BLOCK_BYTES // 8, _SHORTEST_BLOCK), nbytes // max(1, row_bytes))

    def spans(self, region: Region) -> Iterator[tuple[slice, slice]]:
        """Yield each run's part of the tile's marked elements, and of all of them."""
        key, done = self._key(region), 0
        for count, end in zip(self._counts[key].flat, self._ends[key].flat, strict=True):
            if count:
                yield slice(done, done := done + int(count)), slice(int(end - count), int(end))

    def for_each(self, task: Callable[[Region, Array, Scratch], object], *read: Source) -> None:
        """Call `task(tile, its mask, scratch)` wherever any element is marked."""

        def visit(region: Region) -> None:
            if self._counts[self._key(region)].any():
                with Scratch() as scratch:
                    task(region, fetch(self._mask, region, scratch), scratch)

        map_tiles(visit, self._tiles, self._mask, *read)
