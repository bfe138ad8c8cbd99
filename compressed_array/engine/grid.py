"""Which blocks a region touches, and where: geometry with no I/O."""

import abc
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..codecs.base import MAX_BLOCK_BYTES, Array
from ..outofcore.arguments import whole_number
from .regions import Region, Shape, c_steps, overlap, run_boxes, run_shape, shape_of, unravel

BLOCK_BYTES = 2**18
MAX_RANK = 32
MAX_BLOCKS = 2**40
_MOST_COMPONENTS = 9
_SELDOM_RESIDENT_BYTES = 2**25

Touch = tuple[int, int, int, Any, Any]
"""A block's number, its elements in the region, all its elements, and what `Grid.parts` needs.

On a `TileGrid` the last two are the part of the block and the part of the region.
"""


class Grid(abc.ABC):
    """An array's shape cut into numbered blocks. A 0-d array is handled as one of shape (1,)."""

    block_shape: Shape
    block_length: int | None = None
    wanted_shape: Shape | None = None
    wanted_length: int | None = None
    """Either setting before it is clipped to the array, which may yet grow."""
    block_size: int
    count: int

    def __init__(self, shape: Shape, transposed: bool) -> None:
        self.shape = shape
        self.transposed = transposed
        self._order = -1 if transposed else 1
        self._stored = (shape or (1,))[:: self._order]

    @abc.abstractmethod
    def touches(self, region: Region) -> list[Touch]:
        """Return a record for each block that holds part of the region."""

    @abc.abstractmethod
    def parts(self, block: Array, touch: Touch) -> list[tuple[Array, Region]]:
        """Return the touched views of a decoded block, each with its place in the region."""

    @abc.abstractmethod
    def locate(self, point: Sequence[int]) -> tuple[int, Shape]:
        """Return the number of the block that holds an element, and its index there."""

    @abc.abstractmethod
    def stored_shape(self, index: int) -> Shape:
        """Return the shape in which the codec sees a block."""

    @abc.abstractmethod
    def bounds(self, index: int) -> Region:
        """Return the smallest region that holds a block."""

    def oriented(self, block: Array) -> Array:
        """Turn an array from storage order to the array's own axes, or back."""
        return block.T if self.transposed else block


class TileGrid(Grid):
    """Boxes of one shape, clipped at the far edges, and numbered in storage order."""

    def __init__(self, shape: Shape, block_shape: Shape, transposed: bool) -> None:
        super().__init__(shape, transposed)
        self.wanted_shape: Shape = block_shape
        self.block_shape = tuple([max(1, n) for n in map(min, shape, block_shape)])
        self.block_size = math.prod(self.block_shape)
        self._sides = (self.block_shape or (1,))[:: self._order]
        self._counts = [-(-n // side) for n, side in zip(self._stored, self._sides, strict=True)]
        self.count = math.prod(self._counts)
        per_axis = zip(self._stored, self._sides, c_steps(tuple(self._counts)), strict=True)
        stored_axes = list(per_axis)
        self._clipped = [
            (axis, step, self._counts[axis], n % side)
            for axis, (n, side, step) in enumerate(stored_axes)
            if n % side
        ]
        self.axes = stored_axes[:: self._order]
        """For each of the array's axes: its length, the block's side, and the step in numbers."""

    def touches(self, region: Region) -> list[Touch]:
        touches: list[Touch] = [(0, 1, 1, (), ())]
        for part, axis in zip(region, self.axes, strict=True):
            pieces = _pieces(part.start, part.stop, part.step, axis)
            touches = [
                (index + number, covered * count, size * side, inner + cut, window + place)
                for index, covered, size, inner, window in touches
                for number, count, side, cut, place in pieces
            ]
        return touches

    def parts(self, block: Array, touch: Touch) -> list[tuple[Array, Region]]:
        return [((block.T if self.transposed else block)[touch[3]], touch[4])]

    def locate(self, point: Sequence[int]) -> tuple[int, Shape]:
        index, inner = 0, []
        for place, (_, side, step) in zip(point, self.axes, strict=False):
            index += place // side * step
            inner.append(place % side)
        return index, tuple(inner[:: self._order]) or (0,)

    def stored_shape(self, index: int) -> Shape:
        if not self._clipped:
            return self._sides
        sides = list(self._sides)
        for axis, step, count, last_side in self._clipped:
            if index // step % count == count - 1:
                sides[axis] = last_side
        return tuple(sides)

    def bounds(self, index: int) -> Region:
        return self._stored_bounds(index)[:: self._order][: len(self.shape)]

    def _stored_bounds(self, index: int) -> Region:
        axes = zip(unravel(index, self._counts), self._sides, self._stored, strict=True)
        return tuple([slice(at * side, min(at * side + side, n)) for at, side, n in axes])


@functools.lru_cache(maxsize=256)
def _pieces(start: int, stop: int, step: int | None, axis: tuple[int, int, int]) -> list[Touch]:
    """Return the touches along one axis. A sweep asks for the same ones again and again."""
    length, side, number_step = axis
    pieces, done, stride = [], 0, step or 1
    while start < stop:
        number, inner = divmod(start, side)
        size = min(side, length - number * side)
        count = -(-min(size - inner, stop - start) // stride)
        cut = slice(inner, inner + (count - 1) * stride + 1, step)
        pieces.append((number * number_step, count, size, (cut,), (slice(done, done + count),)))
        done += count
        start += count * stride
    return pieces


class RunGrid(Grid):
    """One-dimensional runs of the storage order, which may cross rows."""

    def __init__(self, shape: Shape, block_length: int, transposed: bool) -> None:
        super().__init__(shape, transposed)
        self._size, self.wanted_length = math.prod(shape), block_length
        self._steps = c_steps(self._stored)
        self.block_length = self.block_size = max(1, min(block_length, self._size))
        self.block_shape = run_shape(self._stored, self.block_size)[:: self._order][: len(shape)]
        self.count = -(-self._size // self.block_size)

    def touches(self, region: Region) -> list[Touch]:
        region = region[:: self._order]
        touches: list[Touch] = []
        for index in self._candidates(region):
            parts, covered = [], 0
            for run, box in self._boxes(index):
                cuts = [overlap(p, b.start, b.stop) for p, b in zip(region, box, strict=True)]
                if all(cuts):
                    inner, window = zip(*filter(None, cuts), strict=True)
                    parts.append((run, shape_of(box), inner, window[:: self._order]))
                    covered += math.prod(shape_of(window))
            if parts:
                touches.append((index, covered, self.stored_shape(index)[0], parts, None))
        return touches

    def _candidates(self, region: Region) -> Sequence[int]:
        """Return the runs that lie between the ends of any of the region's rows."""
        rows = np.zeros(1, np.int64)
        for part, step in zip(region[:-1], self._steps, strict=False):
            rows = (rows[:, None] + np.arange(part.start, part.stop, part.step) * step).ravel()
        firsts = (rows + region[-1].start) // self.block_size
        ends = (rows + region[-1].stop - 1) // self.block_size + 1
        firsts[1:] = np.maximum(firsts[1:], ends[:-1])
        fresh = firsts < ends
        spans = map(range, firsts[fresh].tolist(), ends[fresh].tolist())
        return [index for span in spans for index in span]

    def _boxes(self, index: int) -> list[tuple[slice, Region]]:
        start = index * self.block_size
        return list(run_boxes(self._stored, start, min(start + self.block_size, self._size)))

    def parts(self, block: Array, touch: Touch) -> list[tuple[Array, Region]]:
        return [
            (self.oriented(block[run].reshape(shape)[inner]), window)
            for run, shape, inner, window in touch[3]
        ]

    def locate(self, point: Sequence[int]) -> tuple[int, Shape]:
        flat = sum(map(operator.mul, point[:: self._order], self._steps))
        return flat // self.block_size, (flat % self.block_size,)

    def stored_shape(self, index: int) -> Shape:
        return (min(self.block_size, self._size - index * self.block_size),)

    def bounds(self, index: int) -> Region:
        axes = zip(*(box for _, box in self._boxes(index)), strict=True)
        region = [slice(min(p.start for p in parts), max(p.stop for p in parts)) for parts in axes]
        return tuple(region[:: self._order][: len(self.shape)])


def automatic_block_shape(shape: Shape, itemsize: int) -> Shape:
    """Return a near-cubic block of about 256 KiB: it suits any axis, and predicts well.

    Sides are powers of two or whole axes, and later axes get more, for long contiguous rows.
    """
    room = max(1, BLOCK_BYTES // max(1, itemsize))
    if math.prod(shape) <= room:
        return tuple([max(1, n) for n in shape])
    sides = [1] * len(shape)
    while True:
        growable = [
            axis
            for axis, n in enumerate(shape)
            if sides[axis] < n
            and math.prod(sides) // sides[axis] * _doubled(sides[axis], n) <= room * 1.25
        ]
        if not growable:
            return tuple(sides)
        axis = min(growable, key=lambda k: (sides[k] << (len(shape) - 1 - k), -k))
        sides[axis] = _doubled(sides[axis], shape[axis])


def default_block_shape(shape: Shape, itemsize: int, transposed: bool) -> Shape:
    """Return the blocks of an array for which the user chose none."""
    if transposed:
        return default_block_shape(shape[::-1], itemsize, False)[::-1]
    # A short first axis holds components, which are unlike each other and are used one at a time.
    is_large = math.prod(shape) * itemsize > _SELDOM_RESIDENT_BYTES
    if is_large and len(shape) > 1 and shape[0] <= _MOST_COMPONENTS:
        return (1, *automatic_block_shape(shape[1:], itemsize))
    return automatic_block_shape(shape, itemsize)


def _doubled(side: int, length: int) -> int:
    # Taking an axis whole when it is nearly reached spares a sliver of a block.
    return length if 2 * side * 1.25 >= length else 2 * side


def make_grid(
    shape: Shape,
    itemsize: int,
    block_shape: Any = None,
    block_length: Any = None,
    transposed: Any = False,
) -> Grid:
    """Return the grid for these storage options, or raise an error that names the one at fault."""
    if len(shape) > MAX_RANK:
        raise ValueError(f"shape has {len(shape)} axes; the limit is {MAX_RANK}")
    if math.prod(filter(None, shape)) * max(1, itemsize) >= 2**63:
        raise ValueError(f"shape {shape} is too big; the limit is 2**63 bytes")
    if transposed not in (True, False):
        raise TypeError(f"transposed must be True or False, not {transposed!r}")
    grid: Grid
    if block_length is not None:
        if block_shape is not None:
            raise ValueError("give block_shape or block_length, not both")
        grid = RunGrid(shape, whole_number(block_length, "block_length", 1), bool(transposed))
    else:
        if block_shape is None:
            block_shape = default_block_shape(shape, itemsize, bool(transposed))
        given = block_shape if np.iterable(block_shape) else [block_shape]
        sides = tuple([whole_number(side, "block_shape", 1) for side in given])
        if len(sides) != len(shape):
            raise ValueError(f"block_shape {sides} needs one side for each axis of shape {shape}")
        grid = TileGrid(shape, sides, bool(transposed))
    name = "block_shape" if block_length is None else "block_length"
    if (nbytes := grid.block_size * itemsize) > MAX_BLOCK_BYTES:
        raise ValueError(f"{name} gives blocks of {nbytes} bytes; the limit is 1 GiB")
    if grid.count > MAX_BLOCKS:
        raise ValueError(f"{name} gives {grid.count} blocks of shape {shape}; the limit is 2**40")
    return grid
