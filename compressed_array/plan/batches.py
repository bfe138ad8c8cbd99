"""Cutting a program's shape into tiles, which stay in the cache, and into batches for threads."""

import math
from collections.abc import Sequence

import numpy as np

from .._options import current_options
from .._threads import thread_count
from ..engine.program import Part
from ..engine.source import Source
from ..engine.storage import Storage
from .tiles import Tiles, tile_bytes

_TILE_ELEMENTS = 2**15
_TURNED_SIDE = 2**7
_MOST_BLOCKS = 2**11
_MOST_RING_BYTES = 20 * 2**20
_BATCH_TILES = 32
_SHARING_BATCH_TILES = 256  # no more, so that Ctrl-C is soon heeded
_BATCHES_FOR_A_THREAD = 4


def ring_bytes() -> int:
    """Return the room that a thread has for decoded blocks which later tiles need again."""
    options = current_options()
    return min(_MOST_RING_BYTES, options.memory * 3 // (8 * options.threads))


def tiles_for_parts(like: Source, parts: Sequence[Part]) -> Tiles:
    """Return tiles that follow the blocks of `like`."""
    shape, sides = like.shape or (1,), list(like.block_shape or (1,))
    free = {axis for axis, side in enumerate(sides) if side == 1}
    last = max([axis for axis, n in enumerate(shape) if n > 1], default=0)
    blocked = [part for part in parts if type(part.array) is Storage]
    for k in sorted(free):
        # Where `like` has no blocks, those of the other arrays lead.
        followed = [(part, own) for part in blocked if (own := part.axes[k])]
        if followed:
            free.remove(k)
            sides[k] = min([-(-p.array.block_shape[at] // abs(step)) for p, (at, step) in followed])
    for part in parts:
        if last in free and (turned := _fastest_axis(part)) not in (None, last):
            # A square uses all of each cache line of a transposed array.
            for axis in free & {turned, last}:
                sides[axis] = min(shape[axis], _TURNED_SIDE)
            free -= {turned, last} if shape[last] > _TURNED_SIDE <= shape[turned] else set()
    for axis in sorted(free, reverse=True):
        room = _TILE_ELEMENTS * sides[axis] // math.prod(map(min, shape, sides))
        sides[axis] = max(sides[axis], min(shape[axis], room))
    return Tiles(shape, tuple(sides), like.phase or (0,))


def _fastest_axis(part: Part) -> int | None:
    if not isinstance(part.array, np.ndarray) or part.array.ndim < 2:
        return None
    strides = [abs(part.array.strides[axis[0]] * axis[1]) if axis else 0 for axis in part.axes]
    moving = [k for k, stride in enumerate(strides) if stride]
    return min(moving, key=strides.__getitem__) if len(moving) > 1 else None


def shared_axes(parts: Sequence[Part], tiles: Tiles) -> set[int]:
    """Return the axes along which neighbouring tiles need some of the same blocks."""
    shared = set()
    for part in parts:
        for k, axis in enumerate(part.axes if type(part.array) is Storage else ()):
            if tiles.counts[k] == 1:
                continue
            if axis is None:
                shared.add(k)
                continue
            side, step = part.array.block_shape[axis[0]], axis[1]
            edge = part.start[axis[0]] - tiles.phase[k] * step + (step < 0)
            if tiles.sides[k] * step % side or edge % side >= abs(step):
                shared.add(k)
    return shared


def batches_of(
    tiles: Tiles, shared: set[int], parts: Sequence[Part], width: int, along: Sequence[int]
) -> Tiles:
    """Return boxes of whole tiles, each worth one native call.

    Those of a reduction are long `along` its axes, and the same for any number of threads.
    """
    shape = tiles.shape
    stored = {part.array for part in parts if type(part.array) is Storage}
    nbytes = tiles.size * max([width, *[part.array.dtype.itemsize for part in parts]])
    threads = 2 if along else thread_count()
    share = len(tiles) // (threads * (2 if shared else _BATCHES_FOR_A_THREAD) if threads > 1 else 1)
    usual = tile_bytes(_SHARING_BATCH_TILES if shared else _BATCH_TILES, within_budget=False)
    room = min(
        usual // nbytes, max(share, tile_bytes(1 + bool(along), within_budget=False) // nbytes)
    )
    for storage in stored:
        room = min(room, _MOST_BLOCKS * max(1, storage.grid.block_size) // tiles.size)
    if room >= len(tiles) and not (shared or along):
        return Tiles(shape, shape)
    counts = [1] * len(shape)

    def grow(axis: int, limit: int) -> None:
        counts[axis] *= max(1, limit // math.prod(counts))
        # Batches of one size keep the threads equally busy.
        counts[axis] = -(-tiles.counts[axis] // -(-tiles.counts[axis] // counts[axis]))

    first = min(shared, default=0)
    if shared:
        # Two layers across the first such axis stay decoded while tiles move along it.
        across = min(room, ring_bytes() // (2 * nbytes * max(1, len(stored) - 1)))
        for position, axis in enumerate(
            rest := sorted(shared - {first}, key=tiles.counts.__getitem__)
        ):
            fair = round((across / math.prod(counts)) ** (1 / (len(rest) - position)))
            grow(
                axis,
                min(across, math.prod(counts) * max(1, fair) * (2 - (position + 1 == len(rest)))),
            )
        grow(first, room)
    for axis in [*reversed(along), *reversed(range(len(shape)))]:
        grow(axis, min(room, across * counts[first]) if axis in shared - {first} else room)
    # A reduction's results, which each batch has its own of, stay small.
    kept = [axis for axis in range(len(shape)) if along and axis not in along]
    while kept and 8 * math.prod(
        min(shape[k], counts[k] * tiles.sides[k]) for k in kept
    ) > tile_bytes(2):
        if counts[axis := max(kept, key=counts.__getitem__)] == 1:
            break
        counts[axis] = -(-counts[axis] // 2)
    sides = tuple([count * side for count, side in zip(counts, tiles.sides, strict=True)])
    return Tiles(shape, sides, tiles.phase, [*kept, *along] if along else None)
