"""Moves slabs between the arrays and the window, in whole storage blocks."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..protocol import Region, Sliceable, read_region
from .buffers import Array, distinct
from .schedule import AXES_OF_RANK, Axis, round_up
from .sweep import Task
from .window import Cells, Slab, Window

Order = tuple[int, ...]


def order_of(numbers: Sequence[int]) -> Order:
    """Return what sorts blocks, given by their stages along z, y and x, as a pass takes them."""
    return tuple(reversed(numbers))


class Arrays(NamedTuple):
    """What a pass reads: the fields, then the coefficients. And where it writes the fields."""

    sources: Sequence[Sliceable]
    targets: Sequence[Sliceable]


class Transfers:
    """Makes the tasks that read and write in one pass, and counts each array's bytes.

    When a field is read where it is written, a result is held back until the last block that
    needs the old values has been read. Those results are the halos in a plan's memory.
    """

    def __init__(self, window: Window, arrays: Arrays, piece_bytes: int, hints: bool) -> None:
        self.window, self.arrays, self._piece_bytes = window, arrays, piece_bytes
        self._hints = hints  # whether to tell the arrays what will be read
        self.bytes_read = [0] * len(arrays.sources)
        self.bytes_written = [0] * len(arrays.targets)
        self._array_axes = AXES_OF_RANK[len(arrays.targets[0].shape)]
        self._held: list[tuple[Order, int, int, Cells, list[Array]]] = []
        self._arrivals = itertools.count()

    def reads(self, slab: Slab) -> list[Task]:
        window, tasks = self.window, []
        for number, array in enumerate(self.arrays.sources):
            slots = window.system.parts[number]
            whole = all(window.system.slots[slots[0]].spans)
            # A coefficient that broadcasts is small, so it is read again instead of handed on.
            wanted = [stage.read for stage in slab.stages] if whole else slab.held
            runs = [axis.stored_parts(c) for axis, c in zip(window.axes, wanted, strict=True)]
            for parts in itertools.product(*runs):
                stored = [cells for _, cells in parts]
                held = [range(start, start + len(cells)) for start, cells in parts]
                views = [window.view(slab, slot, held) for slot in slots]
                if not whole:
                    tasks.append(Task(functools.partial(self._spread, array, stored, views), 0))
                    continue
                self.bytes_read[number] += array.dtype.itemsize * math.prod(
                    min(round_up(cells.stop, a.unit), a.length) - cells.start // a.unit * a.unit
                    for a, cells in zip(window.axes, stored, strict=True)
                )
                for region, pieces, position in self._pieces(stored, views):
                    tasks.append(Task(functools.partial(_read, array, region, pieces), position))
                    if self._hints and (prefetch := getattr(array, "prefetch", None)):
                        prefetch(region)
        return tasks

    def _spread(self, array: Any, cells: Cells, views: list[Array]) -> None:
        """Fill the views from an ndarray that broadcasts."""
        key = [
            slice(c.start, c.stop) if k in self._array_axes else None for k, c in enumerate(cells)
        ]
        values = distinct(array[tuple(key)])
        for view, part in zip(views, (np.real, np.imag), strict=False):
            distinct(view)[...] = part(values)

    def writes(self, slab: Slab, results: Sequence[int], read_so_far: Order) -> Iterator[Task]:
        axes, (z, y, x) = self.window.axes, slab.stages
        planes = z.written
        if axes[0].skewed:
            planes = range(max(z.read.start, 0), min(z.read.stop, axes[0].length))
        cells = (planes, y.written, x.written)
        for field, target in enumerate(self.arrays.targets if all(cells) else ()):
            slots = [results[role] for role in self.window.system.parts[field]]
            runs: Any = [[(-1, side)] for side in cells]
            if self.arrays.sources[field] is target:
                runs = map(type(axes[0]).last_readers, axes, cells, (z.number, y.number, x.number))
            for parts in itertools.product(*runs):
                order, part = order_of([reader for reader, _ in parts]), [run for _, run in parts]
                views = [self.window.view(slab, slot, part) for slot in slots]
                if order <= read_so_far:
                    yield from self._store(field, part, views)
                else:
                    copies = [view.copy() for view in views]
                    heapq.heappush(self._held, (order, next(self._arrivals), field, part, copies))

    def releases(self, read_so_far: Order) -> Iterator[Task]:
        """Yield the writes of those held results whose old values are no longer needed."""
        while self._held and self._held[0][0] <= read_so_far:
            yield from self._store(*heapq.heappop(self._held)[2:])

    def _store(self, field: int, cells: Cells, views: list[Array]) -> Iterator[Task]:
        self.bytes_written[field] += sum(view.nbytes for view in views)
        for region, pieces, position in self._pieces(cells, views):
            yield Task(
                functools.partial(_write, self.arrays.targets[field], region, pieces), position
            )

    def _pieces(
        self, cells: Cells, views: list[Array]
    ) -> Iterator[tuple[Region, list[Array], float]]:
        """Cut `cells` at storage blocks into pieces that need little time and scratch."""
        axes, cell_bytes = self.window.axes, len(views) * views[0].itemsize
        across = self._array_axes[min(1, len(self._array_axes) - 1)]
        for box in itertools.product(*map(_by_alignment, axes, cells)):
            # Parts of blocks pass through a copy of the whole ones.
            room = self._piece_bytes // cell_bytes // (1 if all(whole for _, whole in box) else 2)
            sides, cuts = [axis.unit for axis in axes], []
            for k in (2, 1, 0):
                start, stop, unit = box[k][0].start, box[k][0].stop, axes[k].unit
                units = -(-stop // unit) - start // unit
                count = -(-units // max(room // math.prod(sides), 1))
                sides[k] *= -(-units // count)
                cuts.append([start, *range(start // unit * unit + sides[k], stop, sides[k]), stop])
            for edges in itertools.product(*map(itertools.pairwise, reversed(cuts))):
                key: list[Any] = [0, 0, 0]
                for k in self._array_axes:
                    key[k] = slice(edges[k][0] - cells[k].start, edges[k][1] - cells[k].start)
                region = tuple([slice(*edges[k]) for k in self._array_axes])
                middle = sum(edges[across]) / 2 - cells[across].start
                yield region, [view[tuple(key)] for view in views], middle / len(cells[across])


def _by_alignment(axis: Axis, cells: range) -> list[tuple[range, bool]]:
    """Cut `cells` into whole storage blocks and the parts at their ends; say which are whole."""
    first = min(round_up(cells.start, axis.unit), cells.stop)
    last = cells.stop if cells.stop == axis.length else cells.stop // axis.unit * axis.unit
    edges = itertools.pairwise([cells.start, first, max(last, first), cells.stop])
    return [(range(*pair), k == 1) for k, pair in enumerate(edges) if pair[0] < pair[1]]


def _read(array: Sliceable, region: Region, parts: list[Array]) -> None:
    if len(parts) == 1:
        read_region(array, region, parts[0])
    else:
        values = array[region]
        parts[0][...], parts[1][...] = values.real, values.imag


def _write(array: Sliceable, region: Region, parts: list[Array]) -> None:
    values = parts[0]
    if len(parts) > 1:
        values = np.empty(values.shape, np.result_type(values, 1j))
        values.real, values.imag = parts
    array[region] = values
