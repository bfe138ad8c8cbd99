"""The warning for a cache that thrashes."""

import math

from .._warnings import PerformanceWarning, warn
from .grid import Grid, automatic_block_shape
from .regions import Shape

RELOADS_BEFORE_WARNING = 1000


def warn_of_thrashing(grid: Grid, itemsize: int, accessed: Shape) -> None:
    """Name the block shape that suits accesses of the shape `accessed`."""
    used = [n if length > 1 else 1 for n, length in zip(grid.shape, accessed, strict=False)]
    if math.prod(used) > 1:
        remedy = f"block_shape={automatic_block_shape(tuple(used), itemsize)}"
        if len(used) > 1 and used[0 if grid.transposed else -1] == 1:
            remedy += f" and transposed={not grid.transposed}"
    else:
        # Single elements don't show their order: small cubes suit any.
        remedy = f"block_shape={automatic_block_shape(grid.shape, itemsize * 64)}"
    warn(
        f"the cache is thrashing: blocks of shape {grid.block_shape} are decoded again and again "
        f"for accesses of shape {accessed}. Store the array with {remedy}, or raise cache_bytes",
        PerformanceWarning,
    )
