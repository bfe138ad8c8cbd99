"""A sum of products as a nest of loops, and the tiles that cut it up."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..protocol import Region

Shape = tuple[int, ...]
Axes = tuple[int | None, ...]
"""The loop that runs along each axis of an array; None for an axis of length 1 that broadcasts."""

Box = tuple[slice, ...]
"""A range of each loop."""


@dataclasses.dataclass(frozen=True)
class Nest:
    """Loops of given lengths; those that don't index the result are summed over."""

    lengths: Shape
    operands: tuple[Axes, ...]
    result: tuple[int, ...]

    @property
    def result_shape(self) -> Shape:
        return tuple(self.lengths[loop] for loop in self.result)

    @property
    def summed(self) -> tuple[int, ...]:
        return tuple(loop for loop in range(len(self.lengths)) if loop not in self.result)

    def count(self, loops: Sequence[int], tile: Shape) -> int:
        """Return the number of tiles along `loops`."""
        return math.prod(-(-self.lengths[loop] // tile[loop]) for loop in loops)

    def box(self, tile: Shape, position: int, step: int) -> Box:
        """Return the ranges of one step of the sum, for the result tile at `position`."""
        box = [slice(0)] * len(self.lengths)
        for loops, number in ((self.result, position), (self.summed, step)):
            for loop in reversed(loops):
                length, side = self.lengths[loop], tile[loop]
                number, place = divmod(number, -(-length // side))
                box[loop] = slice(place * side, min(length, (place + 1) * side))
        return tuple(box)

    def boxes(self, tile: Shape) -> Iterator[Box]:
        """Yield every step of every result tile, in order."""
        for position in range(self.count(self.result, tile)):
            for step in range(self.count(self.summed, tile)):
                yield self.box(tile, position, step)

    def aligned(self, tile: Shape, result_blocks: Shape | None) -> Shape:
        """Return `tile`, inside the loops' lengths and grown to hold whole result blocks."""
        sides = list(tile)
        for loop, block in zip(self.result, result_blocks or (), strict=False):
            sides[loop] = -(-sides[loop] // block) * block
        return tuple(max(1, min(pair)) for pair in zip(sides, self.lengths, strict=True))


def region_of(axes: Axes, box: Box) -> Region:
    """Return the part of an array that `box` touches."""
    return tuple(slice(0, 1) if loop is None else box[loop] for loop in axes)


def shape_of(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def within(part: slice, whole: slice) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def inside(part: Region, region: Region) -> Region:
    return tuple(map(within, part, region))


def cut(part: slice, pieces: int, unit: int = 1) -> list[slice]:
    """Cut a range into at most `pieces` of about one length, only at multiples of `unit`."""
    first, units = part.start // unit, -(-part.stop // unit) - part.start // unit
    inner = {(first + units * piece // pieces) * unit for piece in range(1, pieces)}
    edges = sorted({part.start, part.stop} | {edge for edge in inner if edge > part.start})
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def split(region: Region, blocks: Shape | None, elements: int) -> list[Region]:
    """Cut `region` between blocks into parts of about `elements`, keeping rows whole if it can."""
    wanted = -(-math.prod(shape_of(region)) // elements)
    parts = []
    for part, unit in zip(region, blocks or (1,) * len(region), strict=True):
        parts.append(cut(part, max(1, wanted), unit))
        wanted = -(-wanted // max(1, len(parts[-1])))
    return list(itertools.product(*parts))


def broadcast_axes(shape: Shape, lengths: Shape) -> Axes:
    """Return the loops along the axes of `shape`, broadcast against loops of `lengths`."""
    loops = range(len(lengths) - len(shape), len(lengths))
    return tuple(loop if n == lengths[loop] else None for n, loop in zip(shape, loops, strict=True))


def stack_shape(name: str, stacks: Sequence[Shape], core: Shape, out: Shape | None) -> Shape:
    """Return the leading axes of a gufunc's result; `out` may add to the operands' `stacks`."""
    stack = np.broadcast_shapes(*stacks)
    if out is None:
        return stack
    leading = out[: max(0, len(out) - len(core))]
    if out[len(leading) :] != core or np.broadcast_shapes(stack, leading) != leading:
        raise ValueError(f"{name}: out has shape {out}, but the result has shape {stack + core}")
    return leading


def matmul_nest(a: Shape, b: Shape, out: Shape | None = None) -> Nest:
    """Return the loops (stack..., row, column, inner) of `np.matmul` on arrays of these shapes."""
    if not a or not b:
        raise ValueError(f"matmul: input operand {int(bool(a))} does not have enough dimensions")
    if a[-1] != b[-2:][0]:
        raise ValueError(
            f"matmul: shapes {a} and {b} have a mismatch in their core dimension "
            f"(size {b[-2:][0]} is different from {a[-1]})"
        )
    rows, columns = a[-2:-1], b[1:][-1:]
    stack = stack_shape("matmul", (a[:-2], b[:-2]), rows + columns, out)
    row, column, inner = range(len(stack), len(stack) + 3)
    left, right = (row,) * len(rows), (column,) * len(columns)
    return Nest(
        (*stack, math.prod(rows), math.prod(columns), a[-1]),
        (
            (*broadcast_axes(a[:-2], stack), *left, inner),
            (*broadcast_axes(b[:-2], stack), inner, *right),
        ),
        (*range(len(stack)), *left, *right),
    )
