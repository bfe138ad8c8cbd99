"""Passes that must meet the values in order: running totals, and products that round."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import parallel_map
from ..codecs.base import Array
from ..engine.program import Op
from ..engine.regions import Region, shape_of
from ..engine.source import Source
from .execute import Destination, tiles_for, to_dense
from .folds import Term, add_running
from .loops import can_cast
from .program import Steps, Sweep
from .tiles import Tiles, runs_of, tiles_of
from .view import sliced

_TEMPORARIES = 8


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


def accumulate(ufunc: np.ufunc, source: Source, axis: int, target: Source) -> None:
    """Write the running results along `axis`, bit for bit as NumPy's.

    The source has a dtype for which `has_loop` holds, and the target has the source's shape.
    """
    destination = Destination(target)
    if destination.is_cached or not can_cast(source.dtype, target.dtype):
        destination.part = None
    is_native, shape = destination.part is not None, source.shape

    def build(steps: Steps) -> None:
        result = add_running(steps, Op.SCAN, Term(ufunc, source), not is_native, axis)
        if is_native:
            result = steps.converted(result, target.dtype)
        destination.add_store(steps, [result])

    like = target if destination.is_stored else source
    sweep = Sweep(like, build, 2 - is_native)
    cut = tiles_for(sweep, like, source, along=[axis]) if is_native else tiles_of(target, source)
    kept = [k for k in range(len(shape)) if k != axis]
    tiles, length = Tiles(shape, cut.sides, cut.phase, [*kept, axis]), cut.counts[axis]

    def scan(first: int) -> None:
        sides = shape_of(tiles[first])
        carry = np.empty((*sides[:axis], 1, *sides[axis + 1 :]), source.dtype)
        for region in map(tiles.__getitem__, range(first, first + length)):
            if is_native:
                sweep.run(region, carry)
                destination.count(region)
                continue
            sweep.run(region, tile := np.empty(shape_of(region), source.dtype), carry)
            target.write(region, tile.astype(target.dtype, copy=False))

    sweep.caching = bool(sweep.steps.foreign) or not is_native
    parallel_map(scan, range(0, len(tiles), length))
