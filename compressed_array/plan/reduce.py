"""Threaded reductions over any axes, in an order that doesn't depend on timing."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from .._options import current_options
from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..engine.source import Source
from .sources import fetch
from .tiles import Tiles, map_tiles, tiles_of

State = TypeVar("State")

_BYTES_OF_STATE = 256
"""For each element of an unfinished result: a few numbers at each level of its tree."""


class Tree(Generic[State]):
    """Combines numbered states pairwise as they arrive, from any thread, to keep rounding low."""

    def __init__(self, count: int, combine: Callable[[State, State], State]) -> None:
        self._count, self._combine = count, combine
        self._waiting: dict[tuple[int, int], State] = {}
        self._lock = threading.Lock()

    def add(self, rank: int, state: State) -> bool:
        """Take one state, and return whether that completed `total`."""
        count = self._count
        while count > 1:
            if rank ^ 1 < count:
                with self._lock:
                    if (count, rank ^ 1) not in self._waiting:
                        self._waiting[count, rank] = state
                        return False
                    other = self._waiting.pop((count, rank ^ 1))
                state = self._combine(other, state) if rank & 1 else self._combine(state, other)
            rank, count = rank // 2, (count + 1) // 2
        self.total = state
        return True


def reduce_tiles(
    sources: Sequence[Source],
    axes: Sequence[int],
    partial: Callable[..., State],
    combine: Callable[[State, State], State],
    finish: Callable[[Region, State], object],
    nbytes: int | None = None,
) -> None:
    """Reduce non-empty sources of one shape over `axes`, in tiles of about `nbytes`.

    `partial(region, *tiles)` may not change the tiles or keep views of them. `combine` gets
    neighbouring states of one part of the result, in the C order of their tiles. `finish` gets
    each part of the result, as a region of the other axes, with its last state.
    """
    shape, axes = sources[0].shape, sorted(axes)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    # C order suits caches and devices, but leaves every part of the result unfinished for long.
    unfinished = _BYTES_OF_STATE * math.prod(shape[axis] for axis in kept)
    in_c_order = any(s.on_flash for s in sources) and unfinished <= current_options().memory // 4
    tiles = tiles_of(*sources, nbytes=nbytes, order=None if in_c_order else [*kept, *axes])

    def state_of(region: Region) -> State:
        with Scratch() as scratch:
            return partial(region, *[fetch(source, region, scratch) for source in sources])

    map_tiles(combining(tiles, axes, state_of, combine, finish), tiles, *sources)


def combining(
    tiles: Tiles,
    axes: Sequence[int],
    state_of: Callable[[Region], State],
    combine: Callable[[State, State], State],
    finish: Callable[[Region, State], object],
) -> Callable[[Region], None]:
    """Return the task that, once run on every tile, has reduced them over the sorted `axes`."""
    kept = [axis for axis in range(len(tiles.shape)) if axis not in axes]
    count = math.prod(tiles.counts[axis] for axis in axes)
    trees: dict[tuple[int, ...], Tree[State]] = {}

    def reduce_one(region: Region) -> None:
        state, rank = state_of(region), 0
        for axis in axes:
            place = (region[axis].start + tiles.phase[axis]) // tiles.sides[axis]
            rank = rank * tiles.counts[axis] + place
        key = tuple([region[axis].start for axis in kept])
        tree = trees.get(key) or trees.setdefault(key, Tree(count, combine))
        if tree.add(rank, state):
            finish(tuple([region[axis] for axis in kept]), trees.pop(key).total)

    return reduce_one


def reduce_all(
    sources: Sequence[Source],
    partial: Callable[..., State],
    combine: Callable[[State, State], State],
    nbytes: int | None = None,
) -> State:
    """Return the last state of `reduce_tiles` over every axis."""
    found: list[Any] = []
    axes = range(len(sources[0].shape))
    reduce_tiles(sources, axes, partial, combine, lambda _, state: found.append(state), nbytes)
    state: State = found[0]
    return state
