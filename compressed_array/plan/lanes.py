"""Tiles that hold whole lanes, for sorts and transforms along some axes."""

import math
from collections.abc import Callable, Sequence

from .._options import current_options
from .._threads import parallel_map
from ..codecs.base import Array
from ..engine import grid
from ..engine.regions import Region, Shape
from ..engine.source import Source
from .execute import copy_into, to_dense
from .sources import Dense
from .tiles import Tiles, tile_bytes
from .view import sliced

_TEMPORARIES = 6
_SMALLEST_BLOCK_BYTES = 2**15
_LARGEST_USEFUL_TILE = 2**25


class Lanes:
    """A source cut across every axis but `axes`. A lane's largest form takes `lane_bytes`."""

    def __init__(self, source: Source, axes: Sequence[int], lane_bytes: int) -> None:
        options, shape = current_options(), source.shape
        self._axes, self._shape = axes, shape
        self.kept = [axis for axis in range(len(shape)) if axis not in axes]
        room = options.memory // _TEMPORARIES
        self.fit = lane_bytes <= room
        """Whether the budget allows one lane at a time."""
        sides = {axis: min(shape[axis], source.block_shape[axis]) for axis in self.kept}

        def nbytes() -> int:
            return max(1, lane_bytes) * math.prod(sides.values())

        ceiling = max(lane_bytes, min(_LARGEST_USEFUL_TILE, room // options.threads), 1)
        while nbytes() > ceiling:
            longest = max(sides, key=sides.__getitem__)
            sides[longest] = -(-sides[longest] // 2)
        for axis in reversed(self.kept):
            sides[axis] = min(shape[axis], sides[axis] * max(1, tile_bytes() // nbytes()))
        self._sides, self._ceiling = sides, ceiling
        self._threads = max(1, min(options.threads, room // nbytes()))

    def block_shape(self, shape: Shape, itemsize: int) -> Shape:
        """Return blocks for a result of `shape` that each tile covers exactly."""
        sides = [self._sides.get(axis, 1) for axis in range(len(shape))]
        lane = tuple([shape[axis] for axis in self._axes])
        along = grid.automatic_block_shape(lane, itemsize * math.prod(sides))
        # Lanes along another axis often come next, and a tile of those should cover blocks too.
        across = max([shape[axis] for axis in self.kept], default=1) * itemsize
        most = max(self._ceiling // across, _SMALLEST_BLOCK_BYTES // (itemsize * math.prod(sides)))
        for axis, side in zip(self._axes, along, strict=True):
            sides[axis] = max(1, min(side, most))
        return tuple(sides)

    def visit(self, task: Callable[..., object], *sources: Source) -> None:
        """Call `task(region, *tiles)` on all threads; it owns the tiles."""
        sides = tuple([self._sides.get(axis, n) for axis, n in enumerate(self._shape)])

        def run(region: Region) -> None:
            task(region, *[to_dense(sliced(source, region)) for source in sources])

        parallel_map(run, Tiles(self._shape, sides), self._threads)

    def map(self, function: Callable[[Array], Array], source: Source, target: Source) -> None:
        """Write `function` of each tile, which may change the lengths of lanes."""

        def transform(region: Region, tile: Array) -> None:
            place = [part if axis in self.kept else slice(None) for axis, part in enumerate(region)]
            values = function(tile).astype(target.dtype, copy=False)
            copy_into(sliced(target, place), Dense(values))

        self.visit(transform, source)
