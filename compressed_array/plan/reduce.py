"""Threaded reductions over any axes, in an order that doesn't depend on timing."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from .._options import current_options
from .._threads import parallel_map
from ..engine.regions import Region, Shape, shape_of
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..engine.storage import Storage
from .execute import map_sweep, tiles_for
from .parts import Seen
from .program import Steps
from .reducers import Native, Reducer
from .sources import fetch
from .tiles import Tiles, map_tiles, reading_bytes, tiles_of

State = TypeVar("State")

_FEW_BLOCKS = 2**12
_SPARSE = 16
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


def reduce_sources(
    sources: Sequence[Source], reducer: Reducer, finish: Callable[[Region, Any], object]
) -> None:
    """Reduce non-empty sources of one shape, and `finish` each part of the result."""
    axes, first = reducer.axes, sources[0]
    if not isinstance(reducer, Native):
        nbytes = tile_room(first, reducer.width)
        reduce_tiles(sources, axes, reducer.partial, reducer.combine, finish, nbytes)
        return
    sweep, state_of = reducer.bind(*sources)
    is_total = len(axes) == len(first.shape) and len(sources) == 1
    if is_total and (written := _few_written(sweep.steps, first.shape)) is not None:
        finish((), _reduce_written(*written, state_of, reducer.combine))
        return
    tiles = tiles_for(sweep, *sources, along=axes)
    if not any(source.on_flash for source in sources) or not _may_stay_unfinished(first, axes):
        kept = [axis for axis in range(len(first.shape)) if axis not in axes]
        tiles = Tiles(first.shape, tiles.sides, tiles.phase, [*kept, *axes])
    map_sweep(sweep, combining(tiles, axes, state_of, reducer.combine, finish), tiles, *sources)


def _few_written(steps: Steps, shape: Shape) -> tuple[Storage, list[int]] | None:
    """Return the one array that a program reads, as it is, and its written blocks if few."""
    varying = [part for part in steps.parts if any(part.axes)]
    if steps.foreign or len(varying) != 1 or type(storage := varying[0].array) is not Storage:
        return None
    is_whole = storage.shape == shape and varying[0][1:3] == Seen.whole(storage)[1:]
    if not is_whole or storage.grid.count < _FEW_BLOCKS:
        return None
    storage.write_back()
    most = storage.grid.count // _SPARSE
    written = [index for index, _ in itertools.islice(storage.store.sizes(), most)]
    return (storage, written) if len(written) < most else None


def _reduce_written(
    storage: Storage,
    written: list[int],
    state_of: Callable[[Region], State],
    combine: Callable[[State, State], State],
) -> State:
    """Return the state of all the values. Blocks that were never written cost nothing."""
    boxes = [storage.grid.bounds(index) for index in written]
    unwritten = math.prod(storage.shape) - sum([math.prod(shape_of(box)) for box in boxes])
    blank = storage.grid.bounds(min(set(range(len(written) + 1)) - set(written)))
    state = single = state_of(tuple([slice(part.start, part.start + 1) for part in blank]))
    for bit in f"{unwritten:b}"[1:]:
        state = combine(state, state)
        state = combine(state, single) if bit == "1" else state
    return functools.reduce(combine, parallel_map(state_of, boxes), state)


def tile_room(source: Source, width: int) -> int:
    """Return the bytes of `source` in a tile whose temporaries take `width` bytes an element."""
    return max(1, reading_bytes(source) * source.width // max(source.width, width))


def _may_stay_unfinished(source: Source, axes: Sequence[int]) -> bool:
    """C order suits devices, but leaves every part of the result unfinished for long."""
    kept = [n for axis, n in enumerate(source.shape) if axis not in axes]
    return _BYTES_OF_STATE * math.prod(kept) <= current_options().memory // 4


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
    in_c_order = any(s.on_flash for s in sources) and _may_stay_unfinished(sources[0], axes)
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
