"""What to do about a cache that thrashes: choose other blocks, or tell the user which."""

import collections
import itertools
import math
from collections.abc import Sequence

from .._warnings import PerformanceWarning, warn
from .cache import Cache, pool_bytes
from .grid import BLOCK_BYTES, Grid, automatic_block_shape, default_block_shape
from .regions import Region, Shape

_RELOADS_BEFORE_WARNING = 1000
_ACCESSES_STUDIED = 16
_SMALLEST_BLOCK_BYTES = 2**11
_LAYERS_IN_POOL = 6
_BYTES_WORTH_OWN_BLOCKS = 2**20  # a plane this large does better without the cache
_GATHERED_BLOCK_BYTES = 2**14
_LEAST_STEP = 3
_STEPS_OF_A_LOOP = 5
_USES_OF_A_HABIT = 3
_PASSES_OF_FACES = 8
_SMALL_SHARE = 8
_COST_OF_REBLOCKING = 3
"""In passes of decoding. So is that of a write to part of each block."""


class Accesses:
    """The latest accesses of an array whose cache, or whose blocks, don't suit them."""

    def __init__(self, grid: Grid, itemsize: int, cache: Cache) -> None:
        self._grid, self._itemsize, self._cache = grid, itemsize, cache
        self._latest: collections.deque[Region] = collections.deque(maxlen=_ACCESSES_STUDIED)
        self._places = collections.defaultdict[tuple[bool, ...], set[Shape]](set)
        """For accesses that cross blocks along the same axes: where they were along the others."""
        self._costly_uses = self._reloads = 0
        """The uses that reloaded blocks. One function's tiles say nothing of the next use."""
        self._has_warned = False
        self._wasted = 0.0
        """Blocks decoded for the sake of values that were then skipped, or as much other time."""
        self._sparing: Shape | None = None
        """The sides that would have spared the latest of those."""
        self._misses = 0  # at the latest sweep
        self.sweeps = 0

    def note_strides(self, box: Region, steps: Sequence[int], writing: bool) -> None:
        """Take an access that steps through a box, and is too large to stay in the cache."""
        sides = self._grid.block_shape
        # Blocks need their rows, so the last axis stays as it is.
        gains = [min(step, side) for step, side in zip(steps[:-1], sides, strict=False)]
        if (gain := max(gains, default=1)) >= _LEAST_STEP:
            axis, spans = gains.index(gain), list(_spans(box))
            spans[axis] = min(spans[axis], -(-spans[axis] // steps[axis]) * sides[axis])
            self._waste(math.prod(spans) / self._grid.block_size * (1 - 1 / gain), writing)
            shape = list(self._grid.shape)
            shape[axis] = 1
            self._sparing = automatic_block_shape(tuple(shape), self._itemsize)

    def note_points(self, slice_shape: Shape, count: int, blocks: int, writing: bool) -> None:
        """Take so many slices, chosen by index arrays, for which `blocks` were decoded."""
        grid, size = self._grid, math.prod(slice_shape)
        sides = list(automatic_block_shape(slice_shape, self._itemsize))
        if 1 in slice_shape:
            rows = max(1, _GATHERED_BLOCK_BYTES // (self._itemsize * math.prod(sides)))
            sides[max(k for k, n in enumerate(slice_shape) if n == 1)] = rows
        needed = count * max(size, math.prod(sides)) / grid.block_size
        if size * self._itemsize >= _SMALLEST_BLOCK_BYTES // 8 and _LEAST_STEP * needed <= blocks:
            self._waste(blocks - needed, writing)
            self._sparing = tuple(sides)

    def _waste(self, blocks: float, writing: bool) -> None:
        self._wasted += blocks * (_COST_OF_REBLOCKING if writing else 1)

    def _skips_too_much(self) -> bool:
        return self._wasted >= _COST_OF_REBLOCKING * self._grid.count > 0

    def note_sweep(self) -> None:
        """Take a pass over most of the array, which the usual blocks suit best."""
        cache, grid = self._cache, self._grid
        self.sweeps += 1
        if not cache.may_outgrow_pool:
            cache.reloads = self._costly_uses = self._reloads = 0
            self._places.clear()
        misses, self._misses = self._misses, cache.coder.stats.misses
        if misses == self._misses and grid.block_size * self._itemsize * _SMALL_SHARE < BLOCK_BYTES:
            self._waste(grid.count / 2, False)
            self._sparing = default_block_shape(grid.shape, self._itemsize, False)

    def note(self, accessed: Region | Sequence[int]) -> None:
        """Take a region or a point. Warn once if only the user can end the thrashing."""
        cache, latest = self._cache, self._latest
        if not cache.reloads:
            return
        latest.append(tuple([p if isinstance(p, slice) else slice(p, p + 1) for p in accessed]))
        places = self._places[wide := self._wide_axes(latest[-1])]
        if len(places) < _STEPS_OF_A_LOOP:
            places.add(tuple([p.start for p, w in zip(latest[-1], wide, strict=False) if not w]))
        is_plain = cache.reloads > _RELOADS_BEFORE_WARNING and len(latest) == _ACCESSES_STUDIED
        if is_plain and cache.may_outgrow_pool and not self._has_warned:
            self._has_warned = True
            _warn(self._grid, self._itemsize, list(latest))

    def are_telling(self) -> bool:
        """Take a new use. Return whether enough has been lost, and seen, to choose other blocks."""
        if self._skips_too_much():
            return True
        reloads, latest = self._cache.reloads, list(self._latest)
        self._costly_uses += reloads > self._reloads
        self._reloads = reloads
        if self._costly_uses < _USES_OF_A_HABIT:
            return False
        if 4 * reloads < min(self._grid.count, 4 * _RELOADS_BEFORE_WARNING) or not latest:
            return False
        if not any(wide := self._wide_axes(latest[-1])):
            return len(latest) == _ACCESSES_STUDIED
        # A few faces, such as boundaries, are no loop over planes.
        places = self._places[wide]
        return len(places) >= _STEPS_OF_A_LOOP or reloads >= _PASSES_OF_FACES * self._grid.count

    def _wide_axes(self, region: Region) -> tuple[bool, ...]:
        pairs = zip(_spans(region), self._grid.block_shape, strict=False)
        return tuple([n > side for n, side in pairs])

    def better_block_shape(self, may_lengthen: bool) -> Shape | None:
        """Return blocks of which the pool holds a few such accesses, if there are any."""
        grid, latest = self._grid, list(self._latest)
        if self._skips_too_much():
            return self._sparing
        swept = _swept_shape(grid, _spans(latest[-1]), latest)
        if swept is None:
            return None
        sides, room = list(grid.block_shape), pool_bytes() // _LAYERS_IN_POOL
        if may_lengthen and math.prod(swept) * self._itemsize >= _BYTES_WORTH_OWN_BLOCKS:
            return automatic_block_shape(swept, self._itemsize)

        def touched_bytes() -> int:
            pairs = zip(swept, sides, strict=True)
            return math.prod([-(-span // side) * side for span, side in pairs]) * self._itemsize

        while touched_bytes() > room:
            axis = max(range(len(sides)), key=lambda k: sides[k] / swept[k])
            if sides[axis] < 2 * swept[axis]:
                return None
            sides[axis] = -(-sides[axis] // 2)
        # Blocks that serve two kinds of access in turn must stay short along both.
        size = grid.block_size if may_lengthen else _SMALLEST_BLOCK_BYTES // self._itemsize
        while 2 * math.prod(sides) <= size:
            axis = max(range(len(sides)), key=lambda k: swept[k] / sides[k])
            if swept[axis] <= sides[axis]:
                break
            sides[axis] = min(2 * sides[axis], grid.shape[axis])
        return None if tuple(sides) == grid.block_shape else tuple(sides)


def _spans(region: Region) -> Shape:
    return tuple([part.stop - part.start for part in region])


def _warn(grid: Grid, itemsize: int, accesses: Sequence[Region]) -> None:
    """Name the storage options under which these accesses would decode each block once."""
    accessed = _spans(accesses[-1])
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
