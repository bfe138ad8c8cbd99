"""Threaded reductions over any axes, in an order that doesn't depend on timing."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._options import current_options
from ..blocks.regions import Region
from ..blocks.scratch import Scratch
from ..blocks.source import Source
from .sources import fetch
from .tiles import map_tiles, tiles_of

State = TypeVar("State")


def reduce_tiles(
    sources: Sequence[Source],
    axes: Sequence[int],
    partial: Callable[..., State],
    combine: Callable[[State, State], State],
    finish: Callable[[Region, State], object],
) -> None:
    """Reduce non-empty sources of one shape over `axes`.

    `partial(region, *tiles)` may not change the tiles or keep views of them. `combine` gets the
    states that share a part of the result, in the C order of their tiles. `finish` gets each part
    of the result, as a region of the other axes, with its last state.
    """
    shape = sources[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    # C order suits caches and devices, but leaves every part of the result unfinished for long.
    result_bytes = 32 * math.prod(shape[axis] for axis in kept)
    order = [*kept, *sorted(axes)] if result_bytes > current_options().memory // 4 else None
    tiles = tiles_of(*sources, order=order)
    last_rank = math.prod(tiles.counts[axis] for axis in axes) - 1
    lock = threading.Lock()
    # For each part of the result: the rank that is due, its state so far, and early arrivals.
    parts: dict[tuple[int, ...], list[Any]] = {}

    def reduce_one(region: Region) -> None:
        with Scratch() as scratch:
            state = partial(region, *[fetch(source, region, scratch) for source in sources])
        rank = 0
        for axis in sorted(axes):
            place = (region[axis].start + tiles.phase[axis]) // tiles.sides[axis]
            rank = rank * tiles.counts[axis] + place
        key = tuple([region[axis].start for axis in kept])
        with lock:
            part = parts.setdefault(key, [0, None, {}])
            if part[0] != rank:
                part[2][rank] = state
                return
        # Only the thread that holds the rank that is due comes here.
        while True:
            part[1] = combine(part[1], state) if rank else state
            if rank == last_rank:
                del parts[key]
                finish(tuple([region[axis] for axis in kept]), part[1])
                return
            with lock:
                rank = part[0] = rank + 1
                if rank not in part[2]:
                    return
                state = part[2].pop(rank)

    map_tiles(reduce_one, tiles, *sources)
