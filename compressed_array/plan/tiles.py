"""Cutting a shape into tiles that follow the blocks, and running a task on each."""

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._options import current_options
from .._threads import parallel_map
from ..engine.regions import Region, Shape, run_shape, shape_of
from ..engine.source import Source

Result = TypeVar("Result")

TILE_BYTES = 2**20
"""Large enough to hide Python's overhead, and small enough that temporaries stay in cache."""

_LARGEST_COMMON_UNIT = 2**24
_SHORTEST_ROW = 256
_TEMPORARIES = 8
_READ_AHEAD = 8
_MOST_MADE = 64
_made = contextvars.ContextVar[dict[Source, Any] | None]("made", default=None)


class Tiles(Sequence[Region]):
    """The tiles of a shape in C order, or with the axes nested as `order` says."""

    def __init__(
        self,
        shape: Shape,
        sides: Shape,
        phase: Shape | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        self.shape, self.sides = shape, sides
        self.phase = phase or (0,) * len(shape)
        axes = list(zip(shape, sides, self.phase, strict=True))
        self.counts = [n and -(-(n + shift) // side) for n, side, shift in axes]
        self.size = math.prod(map(min, shape, sides))
        self._length, self._corner = math.prod(self.counts), (0,) * len(shape)
        nesting = range(len(shape)) if order is None else order
        self._inner_first = [(axis, self.counts[axis], *axes[axis]) for axis in reversed(nesting)]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        if not 0 <= position < self._length:
            raise IndexError(position)
        region: list[slice | None] = [None] * len(self.shape)
        for axis, count, n, side, shift in self._inner_first:
            position, place = divmod(position, count)
            start, corner = place * side - shift, self._corner[axis]
            region[axis] = slice(corner + max(0, start), corner + min(n, start + side))
        return tuple(region)

    def within(self, box: Region) -> "Tiles":
        """Return these tiles' parts of a box, in C order."""
        axes = zip(box, self.phase, self.sides, strict=True)
        phase = tuple([(part.start + shift) % side for part, shift, side in axes])
        parts = Tiles(shape_of(box), self.sides, phase)
        parts._corner = tuple([part.start for part in box])
        return parts


def tile_bytes(scale: int = 1, within_budget: bool = True) -> int:
    """Return `scale` times the usual size of tile, or what the budget allows every thread."""
    if not within_budget:
        return scale * TILE_BYTES
    options = current_options()
    return min(scale * TILE_BYTES, options.memory // (4 * _TEMPORARIES * options.threads))


def reading_bytes(source: Source) -> int:
    """Return the size of tile to read `source` in: plain decoding has no temporaries to cache."""
    return tile_bytes(1 if source.cost else 2)


def common_unit(sources: Sequence[Source]) -> tuple[Shape, Shape]:
    """Return the sides and phase of a unit that follows the first blocked source exactly.

    It covers the blocks of the others too, where that keeps it small. All broadcast together.
    """
    rank = max(len(source.shape) for source in sources)
    sides, phase = [1] * rank, [0] * rank
    room = min(_LARGEST_COMMON_UNIT, current_options().memory // 32) // sources[0].width
    for position, source in enumerate(sources):
        wider, shifts = sides.copy(), phase.copy()
        for axis, side in enumerate(source.block_shape, rank - len(source.shape)):
            if sides[axis] == 1:
                wider[axis], shifts[axis] = side, source.phase[axis - rank]
            elif side > sides[axis]:
                wider[axis] *= side // sides[axis]
        if not position or math.prod(wider) <= room:
            sides, phase = wider, shifts
    return tuple(sides), tuple(phase)


def tiles_of(
    *sources: Source,
    nbytes: int | None = None,
    order: Sequence[int] | None = None,
) -> Tiles:
    """Return tiles of about `nbytes` for sources of one shape, longest along their inner axes."""
    shape = sources[0].shape
    unit, phase = common_unit(sources)
    sides = list(unit)
    width = max(source.width for source in sources)
    room = (nbytes or tile_bytes()) // width
    if order is not None and shape and sides[-1] == 1:
        sides[-1] = max(1, min(shape[-1], _SHORTEST_ROW, room // math.prod(map(min, shape, sides))))
    for axis in reversed(range(len(shape)) if order is None else order):
        factor = room // max(1, math.prod(map(min, shape, sides)))
        needed = -(-(shape[axis] + phase[axis]) // sides[axis])
        sides[axis] *= max(1, min(factor, needed))
    return Tiles(shape, tuple(sides), phase, order)


def runs_of(source: Source) -> Tiles:
    """Return tiles that are consecutive runs of the C order: layers of blocks, if those fit."""
    shape, options = source.shape, current_options()
    room = tile_bytes() // source.width
    first = next((axis for axis, n in enumerate(shape) if n > 1), None)
    if first is not None:
        side = source.block_shape[first]
        layer = max(1, side * math.prod(shape[first + 1 :]))
        ceiling = min(_LARGEST_COMMON_UNIT, options.memory // (_TEMPORARIES * options.threads))
        if layer * source.width <= ceiling:
            room = layer * max(1, room // layer)
    return Tiles(shape, run_shape(shape, room))


def for_all_tiles(source: Source, make: Callable[[Source], Result]) -> Result:
    """Return `make(source)`, made once for all the tiles of the `map_tiles` under way."""
    made = _made.get()
    if made is None or len(made) > _MOST_MADE:
        return make(source)
    return made.get(source) or made.setdefault(source, make(source))  # type: ignore[no-any-return]


def map_tiles(task: Callable[[Region], Result], tiles: Tiles, *sources: Source) -> list[Result]:
    """Return `task(region)` for each tile, on the threads that the budget allows.

    `sources` are those that the task reads: they are read ahead, and size its temporaries.
    """
    if len(tiles) == 1:
        return [task(tiles[0])]
    context = contextvars.copy_context()
    context.run(_made.set, {})
    return context.run(_map_tiles, task, tiles, sources)


def _map_tiles(
    task: Callable[[Region], Result], tiles: Tiles, sources: Sequence[Source]
) -> list[Result]:
    options = current_options()
    nbytes = tiles.size * max([source.width for source in sources], default=8)
    threads = max(1, min(options.threads, options.memory // max(1, nbytes * _TEMPORARIES)))
    slow = [source for source in sources if source.on_flash]
    if not slow:
        return parallel_map(task, tiles, threads)
    ahead = max(1, min(_READ_AHEAD, options.memory // max(1, 16 * nbytes)))

    def read_ahead_and_run(position: int) -> Result:
        if not position % ahead:
            for later in range(position and position + ahead, position + 2 * ahead):
                for source in slow if later < len(tiles) else ():
                    # The tiles may be those of a longer result.
                    parts = zip(tiles[later], source.shape, strict=False)
                    region = tuple([slice(part.start, min(part.stop, n)) for part, n in parts])
                    if all(part.start < part.stop for part in region):
                        source.prefetch(region)
        return task(tiles[position])

    return parallel_map(read_ahead_and_run, range(len(tiles)), threads)
