"""The elements that a mask marks, as a list in C order, without reading them in that order."""

import enum
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from .._options import current_options
from ..codecs.base import Array
from ..engine._engine import count_marks, move_marked
from ..engine.grid import BLOCK_BYTES
from ..engine.regions import Region, c_steps, run_shape
from ..engine.scratch import Scratch
from ..engine.source import Source
from .sources import fetch
from .tiles import Tiles, map_tiles, runs_of, tile_bytes, tiles_of

_MOST_LOT_BYTES = 2**24
_SHORTEST_BLOCK = 512


class Direction(enum.IntEnum):
    """`Direction` of native/marks.c."""

    TAKE = 0
    PUT = 1
    PLACES = 2


def _last_cut(tiles: Tiles) -> int:
    return max([axis for axis, count in enumerate(tiles.counts) if count > 1], default=0)


def _tiles_for(source: Source) -> Tiles:
    """Return single runs if they cover whole blocks, or else tiles that do, if affordable."""
    runs, tiles = runs_of(source), tiles_of(source, nbytes=tile_bytes(2))
    sides = zip(runs.sides, source.block_shape, source.shape, strict=True)
    if runs.size <= tiles.size and all(run >= min(side, n) for run, side, n in sides):
        return runs
    axis = _last_cut(tiles)
    table_bytes = 16 * math.prod(source.shape[:axis]) * tiles.counts[axis]
    return tiles if table_bytes <= current_options().memory // 4 else runs


class Marked:
    """Tiles, each some runs of the C order, and how many elements of each run are marked.

    The mask has at least one axis. Tiles follow the blocks of `like`.
    """

    def __init__(self, mask: Source, like: Source) -> None:
        self.mask, self.tiles = mask, _tiles_for(like)
        self.axis = axis = _last_cut(self.tiles)
        self.counts = np.zeros((*mask.shape[:axis], self.tiles.counts[axis]), np.intp)

        def count(region: Region) -> None:
            with Scratch() as scratch:
                counts = self.counts[self.runs_in(region)]
                counts.flat[:] = count_marks(_contiguous(mask, region, scratch), counts.size)

        map_tiles(count, self.tiles, mask)
        self.ends = self.counts.cumsum().reshape(self.counts.shape)
        self.total = int(self.ends.flat[-1]) if self.ends.size else 0

    def runs_in(self, region: Region) -> Region:
        """Return the box of `counts` for a box of whole tiles."""
        part, side, shift = (
            region[self.axis],
            self.tiles.sides[self.axis],
            self.tiles.phase[self.axis],
        )
        cut = slice((part.start + shift) // side, (part.stop - 1 + shift) // side + 1)
        return (*region[: self.axis], cut)

    def lots(self, itemsize: int = 0) -> Iterator["Lot"]:
        """Yield lots whose elements, if of this size, take a small share of the budget."""
        for box in self._boxes(itemsize) if self.total else ():
            if (lot := Lot(self, box)).size:
                yield lot

    def _boxes(self, itemsize: int) -> Tiles:
        tiles, room = self.tiles, min(_MOST_LOT_BYTES, current_options().memory // 4)
        together = len(tiles)
        while True:
            axes = zip(run_shape(tiles.counts, together), tiles.sides, strict=True)
            boxes = Tiles(tiles.shape, tuple([count * side for count, side in axes]), tiles.phase)
            sizes = (self.counts[self.runs_in(box)].sum() * itemsize for box in boxes)
            if together <= 1 or all(size <= room for size in sizes):
                return boxes
            together //= 2

    def block_length(self, itemsize: int) -> int:
        """Return the rows for a block of the list, so that lots mostly write whole ones."""
        boxes = self._boxes(itemsize)
        stretches = len(boxes) * math.prod(map(min, boxes.sides, boxes.shape[: _last_cut(boxes)]))
        longest = max(1, BLOCK_BYTES // itemsize)
        return min(longest, max(_SHORTEST_BLOCK, self.total // (4 * stretches)))


class Lot:
    """The marked elements of a box of tiles, in C order, which pass through one ndarray."""

    def __init__(self, marked: Marked, box: Region) -> None:
        self._marked, self._box, self._runs = marked, box, marked.runs_in(box)
        self._counts = marked.counts[self._runs]
        self._starts = self._counts.cumsum().reshape(self._counts.shape) - self._counts
        self.size = int(self._starts.flat[-1] + self._counts.flat[-1])

    def stretches(self) -> Iterator[tuple[slice, slice]]:
        """Yield each part of the lot that is also a part of the whole list, as both."""
        gaps = (self._marked.ends[self._runs] - self._counts - self._starts).ravel()
        firsts = np.flatnonzero(np.diff(gaps, prepend=-1))
        edges = itertools.pairwise([*self._starts.ravel()[firsts].tolist(), self.size])
        for (start, stop), gap in zip(edges, gaps[firsts].tolist(), strict=True):
            if start < stop:
                yield slice(start, stop), slice(start + gap, stop + gap)

    def take(self, source: Source) -> Array:
        values = np.empty(self.size, source.dtype)

        def move(region: Region, marks: Array, starts: Array, scratch: Scratch) -> None:
            move_marked(Direction.TAKE, marks, _contiguous(source, region, scratch), values, starts)

        self._for_each(move, source)
        return values

    def put(self, values: Array, target: Source) -> None:
        def move(region: Region, marks: Array, starts: Array, scratch: Scratch) -> None:
            staged = scratch.empty(marks.shape, values.dtype)
            move_marked(Direction.PUT, marks, staged, values, starts)
            target.write(region, staged, marks)

        self._for_each(move)

    def flat_indices(self) -> Array:
        indices, steps = np.empty(self.size, np.intp), c_steps(self._marked.mask.shape)

        def move(region: Region, marks: Array, starts: Array, scratch: Scratch) -> None:
            *leading, cut = region[: self._marked.axis + 1]
            places = np.ix_(*[range(part.start, part.stop) for part in leading], [cut.start])
            firsts = np.ravel(sum(map(np.multiply, places, steps)))
            move_marked(Direction.PLACES, marks, firsts, indices, starts)

        self._for_each(move)
        return indices

    def _for_each(
        self, task: Callable[[Region, Array, Array, Scratch], None], *read: Source
    ) -> None:
        """Call `task(tile, its mask, its runs' starts, scratch)` wherever there are marks."""
        marked = self._marked

        def visit(region: Region) -> None:
            pairs = zip(marked.runs_in(region), self._runs, strict=True)
            runs = tuple([slice(own.start - lot.start, own.stop - lot.start) for own, lot in pairs])
            if self._counts[runs].any():
                with Scratch() as scratch:
                    marks = _contiguous(marked.mask, region, scratch)
                    task(region, marks, self._starts[runs].ravel(), scratch)

        map_tiles(visit, marked.tiles.within(self._box), marked.mask, *read)


def _contiguous(source: Source, region: Region, scratch: Scratch) -> Array:
    return np.ascontiguousarray(fetch(source, region, scratch))
