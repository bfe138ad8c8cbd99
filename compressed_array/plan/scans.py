"""Passes that must meet the values in order: running totals, and products that round."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import parallel_map
from ..codecs.base import Array
from ..engine.regions import Region
from ..engine.source import Source
from .execute import copy_into, to_dense
from .sources import Dense
from .tiles import Tiles, runs_of, tile_bytes, tiles_of
from .view import sliced

_TEMPORARIES = 8
_WIDE_ROW = 256


def fold_tiles(
    sources: Sequence[Source],
    axes: Sequence[int],
    step: Callable[..., Any],
    finish: Callable[[Region, Any], object] | None = None,
    tiles: Tiles | None = None,
) -> None:
    """Carry a state through the tiles of each part of the other axes, in the C order of `axes`.

    `step(region, state, *tiles)` returns the next state; the first is None. It owns the tiles.
    """
    shape = sources[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    cut = tiles or (tiles_of(*sources) if len(axes) == 1 else runs_of(sources[0]))
    ordered = Tiles(shape, cut.sides, cut.phase, [*kept, *sorted(axes)])
    length = math.prod(ordered.counts[axis] for axis in axes)

    def fold(first: int) -> None:
        state = None
        for position in range(first, first + length):
            region = ordered[position]
            for source in sources:
                if source.on_flash and position + 1 < first + length:
                    source.prefetch(ordered[position + 1])
            state = step(region, state, *[to_dense(sliced(s, region)) for s in sources])
        if finish:
            finish(tuple([region[axis] for axis in kept]), state)

    options = current_options()
    affordable = options.memory // (_TEMPORARIES * ordered.size * max(8, sources[0].width))
    parallel_map(fold, range(0, len(ordered), length), max(1, min(options.threads, affordable)))


def _after(carry: Array | None, rows: Array) -> Array:
    return rows if carry is None else np.concatenate([carry, rows])


def reduce_in_order(
    ufunc: np.ufunc,
    sources: Sequence[Source],
    axes: Sequence[int],
    initial: Any,
    finish: Callable[[Region, Array], object],
) -> None:
    """Reduce values of the loop's dtype from left to right; a second source is a mask."""

    def as_rows(tile: Array) -> Array:
        moved = np.moveaxis(tile, sorted(axes), range(len(axes)))
        return moved.reshape(-1, *moved.shape[len(axes) :])

    def step(region: Region, carry: Array | None, tile: Array, marked: Array | None = None) -> Any:
        rows = as_rows(tile)
        if carry is None and initial is not None:
            carry = np.full((1, *rows.shape[1:]), initial, rows.dtype)
        if marked is None:
            start = {} if ufunc.identity is None else {"initial": None}
            return ufunc.reduce(_after(carry, rows), 0, rows.dtype.type, keepdims=True, **start)
        assert carry is not None
        return _reduce_marked(ufunc, carry, rows, as_rows(marked))

    fold_tiles(sources, axes, step, finish)


def _reduce_marked(ufunc: np.ufunc, carry: Array, rows: Array, marked: Array) -> Array:
    # `initial` can't be an array, so loop over whichever are fewer: rows or lanes.
    if len(rows) <= carry.size:
        for row, chosen in zip(rows, marked, strict=True):
            ufunc(carry, row, out=carry, where=chosen)
        return carry
    for point in np.ndindex(rows.shape[1:]):
        lane = (slice(None), *point)
        carry[lane] = ufunc.reduce(rows[lane], initial=carry[lane][0], where=marked[lane])
    return carry


def accumulate(ufunc: np.ufunc, source: Source, axis: int | None, target: Source) -> None:
    """Write the running results along `axis`, or through the C order, bit for bit as NumPy's.

    The source has the loop's dtype, and the target has the source's shape.
    """
    # Vector loops round as scalar ones do only for the simplest operations.
    vectorises = ufunc in (np.add, np.minimum, np.maximum) and axis != len(source.shape) - 1

    def step(region: Region, carry: Array | None, tile: Array) -> Array:
        rows = tile.reshape(-1) if axis is None else np.moveaxis(tile, axis, 0)
        if vectorises and rows[0].size >= _WIDE_ROW:
            # `accumulate` walks one lane at a time, which is slow across wide rows.
            for before, row in itertools.pairwise(rows if carry is None else [carry[0], *rows]):
                ufunc(before, row, out=row)
        else:
            if carry is not None:
                rows[:1] = ufunc.accumulate(_after(carry, rows[:1]), 0, rows.dtype.type)[1:]
            ufunc.accumulate(rows, 0, rows.dtype.type, rows)
        copy_into(sliced(target, region), Dense(tile.astype(target.dtype, copy=False)))
        return rows[-1:].copy()

    if axis is None:
        fold_tiles([source], range(len(source.shape)), step, tiles=runs_of(source))
    else:
        # One lane has no tiles to run side by side, so threads share the coding of larger ones.
        nbytes = tile_bytes() * (4 if len(source.shape) == 1 else 1)
        fold_tiles([source], [axis], step, tiles=tiles_of(source, target, nbytes=nbytes))
