"""Boxes of elements."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

Shape = tuple[int, ...]
Region = tuple[slice, ...]
"""One slice for each axis: integer start and stop inside the array, and no step or one above 1."""


def whole(shape: Sequence[int]) -> Region:
    return tuple([slice(0, n) for n in shape])


def part_of(array: Any, region: Region) -> NDArray[Any]:
    """Return `array[region]` as a view, even of a 0-d array."""
    return array[(*region, ...)]  # type: ignore[no-any-return]


def shape_of(region: Region) -> Shape:
    return tuple([len(range(part.start, part.stop, part.step or 1)) for part in region])


@functools.lru_cache(maxsize=256)
def c_steps(shape: Shape, itemsize: int = 1) -> Shape:
    """Return the strides of a C-contiguous array."""
    steps = []
    for n in reversed(shape):
        steps.append(itemsize)
        itemsize *= n or 1
    return tuple(steps[::-1])


def unravel(flat: int, shape: Sequence[int]) -> list[int]:
    point = []
    for n in reversed(shape):
        flat, place = divmod(flat, n)
        point.append(place)
    return point[::-1]


def run_shape(shape: Sequence[int], length: int) -> Shape:
    """Return the largest box of at most `length` elements that is one run in C order."""
    sides = []
    for n in reversed(shape):
        sides.append(max(1, min(n, length)))
        length //= n or 1
    return tuple(sides[::-1])


def run_boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[slice, Region]]:
    """Cut a run of the C order into boxes; yield each one's part of the run, and the box."""
    steps, done = c_steps(shape), start
    while done < stop:
        point = unravel(done, shape)
        axis = next(k for k, step in enumerate(steps) if not done % step and step <= stop - done)
        count = min(shape[axis] - point[axis], (stop - done) // steps[axis])
        sides = (1,) * axis + (count, *shape[axis + 1 :])
        size = math.prod(sides)
        box = tuple([slice(at, at + side) for at, side in zip(point, sides, strict=True)])
        yield slice(done - start, done - start + size), box
        done += size


def overlap(part: slice, low: int, high: int) -> tuple[slice, slice] | None:
    """Return where `part` meets `low:high`, counted from `low` and in elements of `part`."""
    step = part.step or 1
    first = max(0, -((part.start - low) // step))
    end = -((part.start - min(high, part.stop)) // step)
    if first >= end:
        return None
    start = part.start - low
    return slice(start + first * step, start + (end - 1) * step + 1, part.step), slice(first, end)
