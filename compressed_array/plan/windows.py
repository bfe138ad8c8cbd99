"""Reductions over a sliding window, at a cost that doesn't depend on its length.

An axis is cut into pieces as long as the window. Each window is then the end of one piece and the
start of the next, so two scans serve them all (van Herk, Gil and Werman). Nothing is subtracted,
so a NaN or a huge value affects only the windows that hold it.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..engine.source import Source
from .sources import Derived, fetch
from .tiles import Tiles, tile_bytes

Slide = Callable[[Array, int], Array]
"""Takes lanes that run along the first axis and a window's length; returns each window's result."""

_WINDOWS_IN_A_TILE = 4
_WINDOW_WORTH_SCANS = 6
_ROW_WORTH_A_CALL = 256
_MOST_TILES = 4
_COST = 4


class Windowed(Derived):
    """One value for each run of `window` elements along an axis of the base."""

    def __init__(
        self,
        base: Source,
        axis: int,
        window: int,
        slide: Slide,
        dtype: np.dtype[Any],
        scans: int = 1,
    ) -> None:
        """`scans` is how many running sums `slide` keeps at once."""
        shape = _replaced(base.shape, axis, base.shape[axis] - window + 1)
        super().__init__(shape, dtype, [base], _COST)
        self._base, self._axis, self._window, self._slide = base, axis, window, slide
        self._scans, side = scans, base.block_shape[axis]
        # Long enough that the halo, with the blocks that it cuts, is a small part of what is read.
        side *= -(-_WINDOWS_IN_A_TILE * (window + side) // side)
        sides = list(_replaced(base.block_shape, axis, min(side, shape[axis])))
        while (
            math.prod(sides) * self.width > tile_bytes(_MOST_TILES)
            and max(_replaced(sides, axis, 1)) > 1
        ):
            longest = max(set(range(len(sides))) - {axis}, key=lambda k: (sides[k], -k))
            sides[longest] = -(-sides[longest] // 2)
        self.block_shape = tuple(sides)
        self.phase = tuple(
            [at % n for at, n in zip(_replaced(base.phase, axis, 0), sides, strict=True)]
        )

    def _with_halo(self, region: Region) -> Region:
        part = region[self._axis]
        last = range(part.start, part.stop, part.step or 1)[-1]
        return _replaced(region, self._axis, slice(part.start, last + self._window))

    def read(self, region: Region, out: Array) -> None:
        axis, step = self._axis, region[self._axis].step
        with Scratch() as scratch, np.errstate(all="ignore"):
            lanes = np.moveaxis(fetch(self._base, self._with_halo(region), scratch), axis, 0)
            results = np.moveaxis(out, axis, 0)
            # A few lanes at a time, so that the scans stay in cache.
            for part in _strips(lanes.shape, self._scans):
                key = (slice(None), *part)
                results[key] = self._slide(lanes[key], self._window)[::step]

    def prefetch(self, region: Region) -> None:
        self._base.prefetch(self._with_halo(region))


def _replaced(items: Any, axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _strips(shape: tuple[int, ...], scans: int) -> Tiles:
    room, sides = max(2 * _ROW_WORTH_A_CALL, 2**17 // shape[0]) // scans, []
    for n in reversed(shape[1:]):
        sides.append(max(1, min(n, room)))
        room //= n
    return Tiles(shape[1:], tuple(sides[::-1]))


def _pieces(lanes: Array, window: int, dtype: Any) -> Array:
    """Return a copy whose axes are: the place in a piece, the piece, and the lanes' own.

    There is one piece more than windows start in. What fills it up is never used.
    """
    whole, rest = divmod(len(lanes), window)
    pieces = np.empty((window, whole + 1, *lanes.shape[1:]), dtype)
    by_piece = pieces.swapaxes(0, 1)
    by_piece[:whole] = lanes[: whole * window].reshape(whole, window, *lanes.shape[1:])
    by_piece[whole, :rest] = lanes[whole * window :]
    by_piece[whole, rest:] = lanes[-1]
    return pieces


def _scan(ufunc: np.ufunc, rows: Array) -> Array:
    """Accumulate in place along the first axis."""
    if rows[0].size < _ROW_WORTH_A_CALL:
        return ufunc.accumulate(rows, 0, rows.dtype, rows)
    for earlier, row in itertools.pairwise(rows):
        ufunc(earlier, row, out=row)
    return rows


def _in_order(by_place: Array, count: int) -> Array:
    return by_place.swapaxes(0, 1).reshape(-1, *by_place.shape[2:])[:count]


def fold(ufunc: np.ufunc, dtype: np.dtype[Any], lanes: Array, window: int) -> Array:
    """Reduce each window by an associative ufunc, in `dtype`."""
    count = len(lanes) - window + 1
    if window < _WINDOW_WORTH_SCANS:
        lanes = lanes.astype(dtype, copy=False)
        result = lanes[:count].copy()
        for start in range(1, window):
            ufunc(result, lanes[start : start + count], out=result)
        return result
    pieces = _pieces(lanes, window, dtype)
    ends = _scan(ufunc, pieces[::-1, :-1].copy())[::-1]
    ufunc(ends[1:], _scan(ufunc, pieces[:-1, 1:]), out=ends[1:])
    return _in_order(ends, count)


def spread(lanes: Array, window: int, skip_nan: bool) -> tuple[Array, Array]:
    """Return each window's sum of squared deviations from its mean, and its count of values."""
    pieces = _pieces(lanes, window, lanes.dtype)
    # Counts, distances and their squares, of both parts: one scan with long rows serves them all.
    sums = np.empty((3, 2, *pieces[:, 1:].shape), np.promote_types(lanes.dtype, float))
    origin = _measure(pieces[::-1, :-1], skip_nan, sums[:, 0])
    other_origin = _measure(pieces[:-1, 1:], skip_nan, sums[:, 1, 1:])
    sums[:, 1, 0] = 0
    _scan(np.add, np.moveaxis(sums, 2, 0))
    (size, total, squares), (more, other_total, other_squares) = sums[:, 0, ::-1], sums[:, 1]
    # Both parts are measured from the end's origin, unless that part is empty.
    gap = np.where((size > 0) & (more > 0), other_origin - origin, 0)
    moved = more * gap
    moved += other_total
    other_total += moved
    gap *= other_total
    squares += other_squares
    squares += gap
    total += moved
    size += more
    total *= total
    total /= size
    squares -= total
    count = len(lanes) - window + 1
    return _in_order(np.maximum(squares, 0, out=squares), count), _in_order(size, count)


def _measure(rows: Array, skip_nan: bool, out: Array) -> Array:
    """Fill `out` with what counts, its distances from an origin, and their squares; return that.

    The origin is the first value counted, so it lies in every window that uses these.
    """
    counted, distances, squares = out
    missing = np.isnan(rows) if skip_nan else None
    if missing is None or not missing.any():
        origin = rows[:1].astype(out.dtype)
        counted[...] = 1
        np.subtract(rows, origin, out=distances)
    else:
        origin = np.take_along_axis(rows, missing.argmin(0)[None], 0).astype(out.dtype)
        np.logical_not(missing, out=counted)
        np.subtract(rows, origin, out=distances)
        np.copyto(distances, 0, where=missing)
    np.multiply(distances, distances, out=squares)
    return origin
