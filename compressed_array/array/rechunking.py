"""Tiles for copying between two arrays that are cut in different ways."""

import math

from .._options import current_options
from ..engine.regions import Shape
from ..engine.source import Source
from ..plan.tiles import Tiles

_LEAST_BYTES = 2**21
_MOST_BYTES = 2**29


def covering_tiles(
    followed: Source, covered: Shape, width: int, least_bytes: int = _LEAST_BYTES
) -> Tiles:
    """Return tiles of whole blocks of `followed` that cut few of the other array's chunks.

    A compressed chunk is decoded again for each tile that touches it, so this is worth a quarter
    of the budget.
    """
    shape, unit = followed.shape, followed.block_shape
    room = min(current_options().memory // 4, _MOST_BYTES) // width
    counts = [max(1, -(-min(c, n) // u)) for c, n, u in zip(covered, shape, unit, strict=True)]

    def size() -> int:
        return math.prod(min(n, c * u) for n, c, u in zip(shape, counts, unit, strict=True))

    while size() > room and (most := max(counts, default=1)) > 1:
        counts[counts.index(most)] = -(-most // 2)
    least = min(least_bytes // width, room // 8)
    for axis in reversed(range(len(shape))):
        counts[axis] *= max(1, least // max(1, size()))
    return Tiles(shape, tuple(c * u for c, u in zip(counts, unit, strict=True)), followed.phase)
