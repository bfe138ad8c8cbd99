"""How one axis is cut into stages for a pass. A block is one stage of each axis.

Every array is seen as (z, y, x), with x contiguous and z streamed; 2-D arrays lack y, and 1-D
arrays z too. On a periodic axis that is cut, coordinates run on past both ends. A step here is one
phase of a `System`, of which the user's step may have several.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

LINE_BYTES, MOST_LANES = 64, 16
FAR = 2**40
AXES_OF_RANK = {1: (2,), 2: (0, 2), 3: (0, 1, 2)}


def in_three_axes(values: Sequence[T], missing: T) -> tuple[T, ...]:
    """Return a value for each of z, y and x, from one for each axis of an array."""
    given = dict(zip(AXES_OF_RANK[len(values)], values, strict=True))
    return tuple(given.get(axis, missing) for axis in range(3))


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


class Wedge(NamedTuple):
    """The cells from `low` to `high`, whose ends move by their slopes at each step."""

    low: int = -FAR
    low_slope: int = 0
    high: int = FAR
    high_slope: int = 0

    def moved(self, steps: int, origin: int) -> "Wedge":
        """Return the wedge as it is after `steps`, counting cells from `origin`."""
        low, low_slope, high, high_slope = self
        low, high = low + low_slope * steps - origin, high + high_slope * steps - origin
        return Wedge(low, low_slope, high, high_slope)


class Stage(NamedTuple):
    """The cells that a block reads, holds and writes along one axis."""

    number: int
    read: range
    held: range
    written: range
    wedges: tuple[Wedge, Wedge]  # step t, from 1, computes the cells that are in both


@dataclasses.dataclass(frozen=True)
class Axis:
    """One axis in a pass of `steps` steps. `block` is a multiple of `unit`, the storage block.

    Overlapped stages read a halo and recompute it. Skewed stages lean back by `radius` a step,
    and take what they lack from the stage before.
    """

    length: int
    radius: int
    boundary: str
    block: int
    unit: int
    skewed: bool
    steps: int

    @property
    def cyclic(self) -> bool:
        """Whether the axis is periodic and held whole, so that it wraps in memory."""
        return self.boundary == "periodic" and self.block >= self.length

    @property
    def unrolled(self) -> bool:
        """Whether the axis is periodic and cut, so that its ends are read twice."""
        return self.boundary == "periodic" and self.block < self.length

    @property
    def reach(self) -> int:
        return self.steps * self.radius

    @functools.cached_property
    def stages(self) -> list[Stage]:
        n, r = self.length, self.radius
        margin = self.reach * self.unrolled
        kept = r * (self.boundary == "fixed")
        domain = Wedge(-margin, r, n + margin, -r) if self.unrolled else Wedge(kept, 0, n - kept, 0)
        if self.block >= n:
            return [Stage(0, range(n), range(n), range(n), (domain, Wedge()))]
        stages = []
        if not self.skewed:
            for number, start in enumerate(range(0, n, self.block)):
                stop = min(start + self.block, n)
                cone = Wedge(start - self.reach, r, stop + self.reach, -r)
                read = range(max(cone.low, -margin), min(cone.high, n + margin))
                stages.append(Stage(number, read, read, range(start, stop), (domain, cone)))
            return stages
        periods = range(-round_up(margin, n), n + margin, n)
        cuts = (period + start for period in periods for start in range(0, n, self.block))
        edges = [-margin, *(cut for cut in cuts if -margin < cut < n + margin), n + margin]
        done = 0
        for number, (start, stop) in enumerate(itertools.pairwise(edges)):
            last = stop == n + margin
            finished = n if last else min(max(stop - self.reach, 0) // self.unit * self.unit, n)
            held = range(max(min(start - self.reach - r, done), -margin), stop)
            lean = Wedge(start, -r, FAR if last else stop, -r)
            stages.append(
                Stage(number, range(start, stop), held, range(done, finished), (domain, lean))
            )
            done = finished
        return stages

    def stored_parts(self, cells: range) -> Iterator[tuple[int, range]]:
        """Yield the runs of stored cells that `cells` stand for, each with where it starts."""
        n = self.length
        for period in range(cells.start // n * n, cells.stop, n):
            start, stop = max(cells.start, period), min(cells.stop, period + n)
            yield start, range(start - period, stop - period)

    def last_readers(self, cells: range, writer: int) -> Iterator[tuple[int, range]]:
        """Cut `cells` at storage blocks, by the last stage that reads their old values."""
        reach, last = round_up(self.reach, self.unit), len(self.stages) - 1
        start = cells.start
        while start < cells.stop:
            if self.unrolled and start < reach:
                reader, stop = last, reach
            elif self.skewed or not last:
                reader, stop = writer, cells.stop
            else:
                reader = min((start + reach) // self.block, last)
                stop = cells.stop if reader == last else (reader + 1) * self.block - reach
            yield reader, range(start, min(stop, cells.stop))
            start = stop

    def sources(self, cells: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the cell whose value each of `cells` has, or -FAR for `cval`."""
        n = self.length
        if self.cyclic:
            return cells % n
        if self.boundary == "reflect":
            return np.minimum(cells % (2 * n), (-1 - cells) % (2 * n))
        if self.boundary == "constant":
            return np.where((cells >= 0) & (cells < n), cells, -FAR)
        return cells
