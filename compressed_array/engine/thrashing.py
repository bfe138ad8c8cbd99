"""The warning for a cache that thrashes."""

import collections
import itertools
import math
from collections.abc import Sequence

from .._warnings import PerformanceWarning, warn
from .grid import Grid, automatic_block_shape
from .regions import Region, Shape

RELOADS_BEFORE_WARNING = 1000
ACCESSES_STUDIED = 16


def warn_of_thrashing(grid: Grid, itemsize: int, accesses: Sequence[Region]) -> None:
    """Name the storage options under which these accesses would decode each block once."""
    accessed = tuple([part.stop - part.start for part in accesses[-1]])
    swept = _swept_shape(grid, accessed, accesses)
    if swept is None:
        remedy = f"cache_bytes={math.prod(grid.shape) * itemsize}, since they follow no axis"
    else:
        remedy = f"block_shape={automatic_block_shape(swept, itemsize)}"
        # Windows that overlap come back to a block after the next one.
        if overlaps := sum(1 < span < n for span, n in zip(swept, grid.shape, strict=True)):
            remedy += f" and cache_bytes={2**overlaps * math.prod(swept) * itemsize}"
        else:
            blocks = _blocks_crossed(grid, swept)
            remedy += f", or with cache_bytes={blocks * grid.block_size * itemsize}"
    warn(
        f"the cache is thrashing: blocks of shape {grid.block_shape} are decoded again and again "
        f"for accesses of shape {accessed}. Store the array with {remedy}",
        PerformanceWarning,
    )


def _swept_shape(grid: Grid, accessed: Shape, accesses: Sequence[Region]) -> Shape | None:
    """Return the shape of the lane or slab that is used at one time, if there is one."""
    swept = [n if 2 * span > n else span for span, n in zip(accessed, grid.shape, strict=True)]
    if all(span <= side for span, side in zip(accessed, grid.block_shape, strict=True)):
        moves = collections.Counter(
            tuple([axis for axis, part in enumerate(here) if part.start != there[axis].start])
            for here, there in itertools.pairwise(accesses)
        )
        del moves[()]
        [(axes, count)] = moves.most_common(1) or [((), 0)]
        if len(axes) != 1 or 2 * count < moves.total():
            return None
        swept[axes[0]] = grid.shape[axes[0]]
    return None if tuple(swept) == grid.shape else tuple(swept)


def _blocks_crossed(grid: Grid, swept: Shape) -> int:
    blocks = math.prod(-(-span // side) for span, side in zip(swept, grid.block_shape, strict=True))
    # Runs needn't start where rows do.
    return min(grid.count, 2 * blocks if grid.block_length else blocks)
