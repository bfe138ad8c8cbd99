"""Large matrix products: one result tile stays resident while thin panels stream past it.

The work is a pipeline of rounds. In each, the threads multiply the current panels, read the next
ones and write a finished band of the result, so that codecs and I/O overlap the arithmetic.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protocol import ParallelMap, Region, Sliceable, block_shape_of
from .blas import add_product, has_blas, is_row_major
from .loops import Axes, Box, Nest, Shape, cut, inside, region_of, shape_of, split
from .tiles import Mover, aligned_empty

Task = Callable[[], None]

_PADDING = 8  # elements after each row, lest rows a power of two apart share cache sets
_PARTS_FOR_A_THREAD = 8
_SMALLEST_PART, _LARGEST_PART = 2**12, 2**18  # elements that one task reads or writes
_PRODUCTS_IN_A_TASK = {True: 2**32, False: 2**26}  # with BLAS and without: Ctrl-C stays prompt


def parts_of(region: Region, blocks: Shape | None, threads: int) -> list[Region]:
    """Return the parts of `region` that are read or written by one task each."""
    share = math.prod(shape_of(region)) // (_PARTS_FOR_A_THREAD * threads)
    return split(region, blocks, min(max(share, _SMALLEST_PART), _LARGEST_PART))


def _buffer(axes: Axes, tile: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    *leading, columns = (1 if loop is None else tile[loop] for loop in axes)
    return aligned_empty((*leading, columns + _PADDING), dtype)


class _Panels:
    """The buffers that one operand's panels take turns in."""

    def __init__(
        self, array: Sliceable, axes: Axes, tile: Shape, mover: Mover, buffers: int, threads: int
    ) -> None:
        self.array, self.axes, self.mover, self.threads = array, axes, mover, threads
        self.in_place = mover.is_ready(array) and is_row_major(np.asarray(array))
        count = 0 if self.in_place else buffers
        self.buffers = itertools.cycle(
            [_buffer(axes, tile, mover.accumulator) for _ in range(count)]
        )
        self.region: Region | None = None
        self.panel: NDArray[Any] = np.empty(0)

    def advance(self, box: Box) -> list[Task]:
        """Make `panel` the one that `box` needs, and return the tasks that fill it."""
        region = region_of(self.axes, box)
        if region == self.region:
            return []
        self.region = region
        if self.in_place:
            self.panel = np.asarray(self.array[region])
            return []
        self.panel = next(self.buffers)[inside(region, region)]
        return [
            functools.partial(self.mover.read, self.array, part, self.panel[inside(part, region)])
            for part in parts_of(region, block_shape_of(self.array), self.threads)
        ]


def _multiplications(
    a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], first: bool, threads: int
) -> Iterator[Task]:
    """Yield tasks that together add `a @ b` to `c`, or set it if `first`."""
    *stack, rows, columns = c.shape
    a, b = (np.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b))
    rounds = -(-c.size * a.shape[-1] // (threads * _PRODUCTS_IN_A_TASK[has_blas(c.dtype)]))
    pieces = -(-rounds * threads // math.prod(stack))
    # BLAS repacks both panels for each piece: square pieces repack least.
    down = min(
        (n for n in range(1, pieces + 1) if pieces % n == 0),
        key=lambda n: (n * columns + pieces // n * rows, -n),
    )
    for index in np.ndindex(*stack):
        for i in cut(slice(0, rows), down, 8):
            for j in cut(slice(0, columns), pieces // down, 8):
                multiply: Any = np.matmul if first else add_product
                yield functools.partial(multiply, a[index][i], b[index][:, j], c[index][i, j])


def multiply_by_panels(
    nest: Nest,
    a: Sliceable,
    b: Sliceable,
    out: Sliceable,
    dtype: np.dtype[Any],
    *,
    tile: Shape,
    read_ahead: bool,
    threads: int,
    multiplying: int,
    parallel_map: ParallelMap,
) -> None:
    """Fill `out` with the product of non-empty stacks of matrices that don't overlap it."""
    mover, blocks = Mover(dtype), block_shape_of(out)
    left, right = (
        _Panels(array, axes, tile, mover, 1 + read_ahead, threads)
        for array, axes in zip((a, b), nest.operands, strict=True)
    )
    resident = _buffer(nest.result, tile, mover.accumulator)
    # One band is written while the other is multiplied.
    halves = cut(slice(0, tile[-3]), 2, blocks[-2] if blocks else 1)
    writes: list[Task] = []
    rows_being_written = slice(0, 0)

    def run(tasks: list[Task]) -> None:
        parallel_map(lambda task: task(), tasks)

    for box, following in itertools.pairwise(itertools.chain(nest.boxes(tile), [None])):
        assert box is not None
        run(left.advance(box) + right.advance(box))
        panels = left.panel, right.panel
        reads = (
            left.advance(following) + right.advance(following) if read_ahead and following else []
        )
        region = region_of(nest.result, box)
        total = resident[inside(region, region)]
        first, last, rows = box[-1].start == 0, box[-1].stop == nest.lengths[-1], total.shape[-2]
        for band in halves if writes or last else [slice(0, rows)]:
            if band.start >= rows:
                break
            if band == rows_being_written:
                run(writes)
                writes = []
            pieces = panels[0][..., band, :], panels[1], total[..., band, :]
            run([*_multiplications(*pieces, first, multiplying), *writes, *reads])
            writes, reads = [], []
            if last:
                top, rows_being_written = region[-2].start, band
                band_rows = slice(top + band.start, top + min(band.stop, rows))
                writes = [
                    functools.partial(mover.write, out, part, total[inside(part, region)])
                    for part in parts_of((*region[:-2], band_rows, region[-1]), blocks, threads)
                ]
    run(writes)
