"""Moves slabs between the arrays and the window, in whole storage blocks."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..protocol import Region, Sliceable, read_region
from .schedule import AXES_OF_RANK, round_up
from .sweep import Task
from .window import Array, Slab, Window

Cells = Sequence[range]
Order = tuple[int, ...]


def order_of(numbers: Sequence[int]) -> Order:
    """Return what sorts blocks, given by their stages along z, y and x, as a pass takes them."""
    return tuple(reversed(numbers))


class Transfers:
    """Makes the tasks that read and write, and counts their bytes.

    When the field is read where it is written, a result is held back until the last block that
    needs the old values has been read. Those results are the halos in a plan's memory.
    """

    def __init__(
        self, window: Window, target: Sliceable, coefficients: Sequence[Sliceable], piece_bytes: int
    ) -> None:
        self.window, self.target, self.coefficients = window, target, coefficients
        self.source, self._piece_bytes = target, piece_bytes
        self.bytes_read = self.bytes_written = 0
        self._array_axes = AXES_OF_RANK[len(target.shape)]
        self._held: list[tuple[Order, int, Cells, Array]] = []
        self._arrivals = itertools.count()

    @property
    def thread_safe(self) -> bool:
        """Whether several threads may use the arrays at once."""
        arrays = (self.target, *self.coefficients)
        return all(isinstance(a, np.ndarray) or hasattr(a, "read_into") for a in arrays)

    def reads(self, slab: Slab) -> list[Task]:
        axes, tasks = self.window.axes, []
        runs = [axis.stored_parts(s.read) for axis, s in zip(axes, slab.stages, strict=True)]
        for parts in itertools.product(*runs):
            stored = [cells for _, cells in parts]
            held = [range(start, start + len(cells)) for start, cells in parts]
            touched = math.prod(
                min(round_up(cells.stop, a.unit), a.length) - cells.start // a.unit * a.unit
                for a, cells in zip(axes, stored, strict=True)
            )
            for array, buffer in zip((self.source, *self.coefficients), slab.fields, strict=True):
                self.bytes_read += touched * buffer.itemsize
                view = self.window.view(slab, buffer, held)
                for region, piece, position in self._pieces(stored, view):
                    tasks.append(
                        Task(functools.partial(read_region, array, region, piece), position)
                    )
                    if prefetch := getattr(array, "prefetch", None):
                        prefetch(region)
        return tasks

    def writes(self, slab: Slab, result: Array, read_so_far: Order) -> Iterator[Task]:
        axes, (z, y, x) = self.window.axes, slab.stages
        planes = z.written
        if axes[0].skewed:
            planes = range(max(z.read.start, 0), min(z.read.stop, axes[0].length))
        cells = (planes, y.written, x.written)
        if not all(cells):
            return
        if self.source is not self.target:
            yield from self._store(cells, self.window.view(slab, result, cells))
            return
        runs = map(type(axes[0]).last_readers, axes, cells, (z.number, y.number, x.number))
        for parts in itertools.product(*runs):
            order, part = order_of([reader for reader, _ in parts]), [run for _, run in parts]
            values = self.window.view(slab, result, part)
            if order <= read_so_far:
                yield from self._store(part, values)
            else:
                heapq.heappush(self._held, (order, next(self._arrivals), part, values.copy()))

    def releases(self, read_so_far: Order) -> Iterator[Task]:
        """Yield the writes of those held results whose old values are no longer needed."""
        while self._held and self._held[0][0] <= read_so_far:
            yield from self._store(*heapq.heappop(self._held)[2:])

    def _store(self, cells: Cells, values: Array) -> Iterator[Task]:
        self.bytes_written += values.nbytes
        for region, piece, position in self._pieces(cells, values):
            yield Task(functools.partial(self.target.__setitem__, region, piece), position)

    def _pieces(self, cells: Cells, values: Array) -> Iterator[tuple[Region, Array, float]]:
        """Cut `cells` at storage blocks into pieces that need little time and scratch."""
        sides, cuts = [axis.unit for axis in self.window.axes], []
        for k in (2, 1, 0):
            sides[k] *= max(self._piece_bytes // (math.prod(sides) * values.itemsize), 1)
            start, stop = cells[k].start, cells[k].stop
            aligned = start // self.window.axes[k].unit * self.window.axes[k].unit
            cuts.append([start, *range(aligned + sides[k], stop, sides[k]), stop])
            sides[k] = min(sides[k], stop - aligned)
        across = self._array_axes[min(1, len(self._array_axes) - 1)]
        for edges in itertools.product(*map(itertools.pairwise, reversed(cuts))):
            key: list[Any] = [0, 0, 0]
            for k in self._array_axes:
                key[k] = slice(edges[k][0] - cells[k].start, edges[k][1] - cells[k].start)
            region = tuple(slice(*edges[k]) for k in self._array_axes)
            middle = sum(edges[across]) / 2 - cells[across].start
            yield region, values[tuple(key)], middle / len(cells[across])
