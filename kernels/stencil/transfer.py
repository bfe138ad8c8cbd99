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
from .schedule import AXES_OF_RANK, Stage, round_up
from .team import Task
from .window import Cells, Slab, Window

Order = tuple[int, ...]

_PIECES_A_THREAD = 2
_WORTH_SHARING = 2**22  # bytes; a smaller piece would spend much of its time on starting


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

    def __init__(self, window: Window, arrays: Arrays, piece_bytes: int, threads: int) -> None:
        self.window, self.arrays = window, arrays
        self._piece_bytes, self._threads = piece_bytes, threads
        self.bytes_read = [0] * len(arrays.sources)
        self.bytes_written = [0] * len(arrays.targets)
        self._array_axes = AXES_OF_RANK[len(arrays.targets[0].shape)]
        self._held: list[tuple[Order, int, int, Cells, list[Array]]] = []
        self._arrivals = itertools.count()
        self._spread_cells: dict[int, Cells] = {}  # what each buffer of a profile holds, by its id

    def reads(self, slab: Slab) -> list[Task]:
        window, tasks = self.window, []
        for number, array in enumerate(self.arrays.sources):
            slots = window.system.parts[number]
            whole = all(spans := window.system.slots[slots[0]].spans)
            if not spans[0]:
                buffer = id(slab.buffers.arrays[slots[0]])
                if self._spread_cells.get(buffer) == slab.held[1:]:
                    continue
                self._spread_cells[buffer] = slab.held[1:]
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
                for region, pieces, position in self._pieces(array, stored, views):
                    tasks.append(Task(functools.partial(_read, array, region, pieces), position))
        return tasks

    def foretell(self, stages: Sequence[Stage]) -> None:
        """Tell the arrays what a later block will read, so that a device can start on it."""
        axes = self.window.axes
        runs = [axes[k].stored_parts(stages[k].read) for k in self._array_axes]
        for parts in itertools.product(*runs):
            for array in self.arrays.sources:
                if prefetch := getattr(array, "prefetch", None):
                    prefetch(tuple([slice(cells.start, cells.stop) for _, cells in parts]))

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
        target = self.arrays.targets[field]
        for region, pieces, position in self._pieces(target, cells, views):
            yield Task(functools.partial(_write, target, region, pieces), position)

    def _pieces(
        self, array: Sliceable, cells: Cells, views: list[Array]
    ) -> Iterator[tuple[Region, list[Array], float]]:
        """Cut `cells` at storage blocks into pieces that need little time and scratch."""
        units = [axis.unit for axis in self.window.axes]
        across = self._array_axes[min(1, len(self._array_axes) - 1)]
        room = self._piece_bytes // (len(views) * views[0].itemsize)
        if len(views) == 1:  # the parts of complex values pass through a copy
            share = max(views[0].nbytes // (_PIECES_A_THREAD * self._threads), _WORTH_SHARING)
            share //= views[0].itemsize
            room = max(room, min(room * getattr(array, "shrinkage", 1), share))
        spanned = [range(c.start // u * u, c.stop, u) for c, u in zip(cells, units, strict=True)]
        sides = _piece_sides(tuple(map(len, spanned)), room // math.prod(units), self._threads)
        cuts = [
            [side.start, *starts[step::step], side.stop]
            for side, starts, step in zip(cells, spanned, sides, strict=True)
        ]
        for edges in itertools.product(*map(itertools.pairwise, cuts)):
            key: list[Any] = [0, 0, 0]
            for k in self._array_axes:
                key[k] = slice(edges[k][0] - cells[k].start, edges[k][1] - cells[k].start)
            region = tuple([slice(*edges[k]) for k in self._array_axes])
            middle = sum(edges[across]) / 2 - cells[across].start
            yield region, [view[tuple(key)] for view in views], middle / len(cells[across])


@functools.lru_cache(64)
def _piece_sides(counts: tuple[int, ...], room: int, threads: int) -> list[int]:
    """Return the sides of pieces of up to `room` storage blocks, which threads share evenly.

    Rows stay whole unless cutting them ends the work a tenth sooner.
    """

    def filled(order: Sequence[int], room: int) -> list[int]:
        sides = [1, 1, 1]
        for k in order:
            sides[k] = -(-counts[k] // -(-counts[k] // max(room // math.prod(sides), 1)))
        return sides

    def duration(sides: list[int]) -> int:
        pieces = math.prod(-(-count // side) for count, side in zip(counts, sides, strict=True))
        return -(-pieces // threads) * math.prod(sides)

    whole_rows, cut_rows = filled((2, 1, 0), room), filled((1, 2, 0), room)
    return cut_rows if 10 * duration(cut_rows) <= 9 * duration(whole_rows) else whole_rows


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
