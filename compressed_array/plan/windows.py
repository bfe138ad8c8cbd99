"""Reductions over a sliding window, at a cost that doesn't depend on its length.

An axis is cut into pieces as long as the window. Each window is then the end of one piece and the
start of the next, so two scans serve them all (van Herk, Gil and Werman). Nothing is subtracted,
so a NaN or a huge value affects only the windows that hold it.
"""

import enum
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine._engine import slide_windows
from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..engine.source import Source
from .sources import Derived, fetch
from .tiles import Tiles, tile_bytes

Kernel = Callable[[Array, Array], None]
"""Takes lanes and their windows' results to fill, which both run along the first of three axes."""


class Slide(enum.IntEnum):
    """What native code can take of each window of float32, float64 or booleans."""

    TOTAL = 0
    LEAST = 1
    GREATEST = 2
    LEAST_PRESENT = 3
    GREATEST_PRESENT = 4
    VARIANCE = 5
    VARIANCE_PRESENT = 6


_WINDOWS_IN_A_TILE = 4
_WINDOW_WORTH_SCANS = 6
_ROW_WORTH_A_CALL = 256
_LANES_IN_A_VECTOR = 8
_MOST_TILES = 4
_COST = 4


class Windowed(Derived):
    """One value for each run of `window` elements along an axis of the base."""

    def __init__(
        self,
        base: Source,
        axis: int,
        window: int,
        kernel: Kernel,
        dtype: np.dtype[Any],
    ) -> None:
        shape = _replaced(base.shape, axis, base.shape[axis] - window + 1)
        super().__init__(shape, dtype, [base], _COST)
        self._base, self._axis, self._window, self._kernel = base, axis, window, kernel
        side = base.block_shape[axis]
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
            values = fetch(self._base, self._with_halo(region), scratch)
            shape = _replaced(values.shape, axis, values.shape[axis] - self._window + 1)
            is_direct = out.shape == shape and out.flags.c_contiguous and out.flags.aligned
            results = out if is_direct else scratch.empty(shape, self.dtype)
            self._kernel(_lanes(np.require(values, requirements="A"), axis), _lanes(results, axis))
            if not is_direct:
                out[...] = results[(*[slice(None)] * axis, slice(None, None, step))]

    def prefetch(self, region: Region) -> None:
        self._base.prefetch(self._with_halo(region))


def _replaced(items: Any, axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _lanes(values: Array, axis: int) -> Array:
    """Return `axis` and two more, of which the last suits vectors; a view of a contiguous array."""
    values = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
    is_short = values.shape[2] < min(len(values), _LANES_IN_A_VECTOR)
    return values.transpose(1, 2, 0) if is_short else values.transpose(1, 0, 2)


def natively(slide: Slide, ddof: float = 0, root: bool = False) -> Kernel:
    """Return the kernel for float results, or for counts in int32."""

    def kernel(lanes: Array, out: Array) -> None:
        slide_windows(lanes, out, slide, ddof)
        if root:
            np.sqrt(out, out)

    return kernel


def folding(ufunc: np.ufunc) -> Kernel:
    """Return the kernel for any associative ufunc, and any dtype."""

    def kernel(lanes: Array, out: Array) -> None:
        # A few lanes at a time, so that the scans stay in cache.
        for part in _strips(lanes.shape):
            key = (slice(None), *part)
            out[key] = _fold(ufunc, out.dtype, lanes[key], len(lanes) - len(out) + 1)

    return kernel


def _strips(shape: tuple[int, ...]) -> Tiles:
    room, sides = max(2 * _ROW_WORTH_A_CALL, 2**17 // shape[0]), []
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


def _fold(ufunc: np.ufunc, dtype: np.dtype[Any], lanes: Array, window: int) -> Array:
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
