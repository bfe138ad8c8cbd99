"""Tiles that are read with a margin of their neighbours."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import thread_count
from ..codecs.base import Array
from ..engine.regions import Region, Shape, shape_of, whole
from ..engine.source import Source
from .program import read_uncached
from .remapped import Periodic
from .tiles import Tiles, common_unit, tile_bytes

Margins = Sequence[tuple[int, int]]
"""For each axis, the elements before a tile and after it."""

PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}
"""NumPy's names for the boundaries that SciPy calls these."""

_BUDGET_SHARE = 3 / 4
_SLIGHT_EXCESS = 1.1


class Halo:
    """Margins, and for each axis a boundary: None, "periodic", one of `PAD_MODES`, or a value."""

    def __init__(self, shape: Shape, margins: Margins, boundaries: Sequence[Any]) -> None:
        self.shape, self._margins, self._boundaries = shape, margins, boundaries

    def _span(self, axis: int, part: slice, is_clipped: bool) -> slice:
        before, after = self._margins[axis]
        start, stop = part.start - before, part.stop + after
        return (
            slice(max(0, start), min(self.shape[axis], stop)) if is_clipped else slice(start, stop)
        )

    def around(self, region: Region) -> Region:
        """Return a region with its margins, which passes the edges where there is a boundary."""
        axes = enumerate(zip(region, self._boundaries, strict=True))
        return tuple([self._span(axis, part, kind is None) for axis, (part, kind) in axes])

    def read(self, source: Source, region: Region) -> Array:
        """Return the values `around` a region, in a new ndarray."""
        if 0 in self.shape:
            return np.zeros(shape_of(self.around(region)), source.dtype)
        box, wrapped, pads = [], False, []
        for axis, kind in enumerate(self._boundaries):
            part, length = region[axis], self.shape[axis]
            span = self._span(axis, part, kind is None)
            pad = max(0, -span.start), max(0, span.stop - length)
            if kind == "periodic":
                wrapped |= any(pad)
            elif any(pad):
                # With unequal margins, a reflection may reach further in than the tile does.
                start, stop = min(span.start, length - 1 - pad[1]), max(span.stop, pad[0] + 1)
                inside = slice(max(0, start), min(length, stop))
                skipped = max(0, span.start) - inside.start
                pads.append((axis, pad, slice(skipped, skipped + span.stop - span.start)))
                span = inside
            box.append(span)
        if wrapped:
            sides = tuple([part.stop - part.start for part in box])
            source = Periodic(source, tuple([part.start for part in box]), sides)
            box = [slice(0, side) for side in sides]
        values = read_uncached(source, tuple(box))
        for axis, pad, kept in pads:
            values = _padded(values, axis, pad, self._boundaries[axis])
            values = values[(*[slice(None)] * axis, kept)]
        return np.require(values, requirements="C")

    def _size(self, sides: Sequence[int]) -> int:
        """Return the most elements that a tile has, with its margins."""
        axes = zip(sides, self.shape, self._margins, self._boundaries, strict=True)
        return math.prod(
            min(n, side + sum(margin)) if kind is None else min(n, side) + sum(margin)
            for side, n, margin, kind in axes
        )

    def _excess(self, sides: Sequence[int]) -> float:
        return self._size(sides) / math.prod(map(min, sides, self.shape))

    def corner(self, sources: Sequence[Source]) -> Region:
        """Return a small region to try a function on: the whole of a small array."""
        sides, room = list(self.shape), tile_bytes() // max(8, *[s.width for s in sources])
        while math.prod(sides) > max(1, room):
            longest = sides.index(max(sides))
            sides[longest] = -(-sides[longest] // 2)
        return whole(sides)

    def tiles(self, sources: Sequence[Source], element_bytes: int) -> tuple[Tiles, int]:
        """Return tiles of whole blocks, and the threads, for work of so many bytes an element.

        Margins are computed twice, so tiles grow until those are slight or the budget is spent.
        """
        unit, phase = common_unit(sources)
        shape, threads = self.shape, thread_count()
        room = int(current_options().memory * _BUDGET_SHARE) // element_bytes
        usual = tile_bytes() // max(source.width for source in sources)
        sides = list(unit)
        while self._size(sides) * threads > room:
            # Beyond its margins' width, a smaller tile saves little and costs much.
            wide = [k for k, side in enumerate(sides) if side > max(1, sum(self._margins[k]))]
            if not wide:
                break
            longest = max(wide, key=sides.__getitem__)
            sides[longest] = -(-sides[longest] // 2)
        while self._size(sides) < usual or self._excess(sides) > _SLIGHT_EXCESS:
            grown = [
                [*sides[:k], sides[k] + _growth(sides[k], unit[k]), *sides[k + 1 :]]
                for k in reversed(range(len(shape)))
                if sides[k] < shape[k] + phase[k]
            ]
            allowed = [
                larger
                for larger in grown
                if self._size(larger) * threads <= room
                and (self._size(larger) <= usual or _shares_well(shape, larger, threads))
            ]
            if not allowed:
                break
            sides = min(allowed, key=self._excess)
        return Tiles(shape, tuple(sides), phase), max(1, min(threads, room // self._size(sides)))


def _growth(side: int, unit: int) -> int:
    return side if side < unit else unit * max(1, side // (4 * unit))


def _shares_well(shape: Shape, sides: Sequence[int], threads: int) -> bool:
    """Return whether there are enough tiles that no thread is long left idle."""
    return threads == 1 or math.prod(shape) >= 4 * threads * math.prod(map(min, sides, shape))


def _padded(values: Array, axis: int, pad: tuple[int, int], boundary: Any) -> Array:
    widths = [pad if k == axis else (0, 0) for k in range(values.ndim)]
    if isinstance(boundary, str):
        mode: Any = PAD_MODES[boundary]
        return np.pad(values, widths, mode)
    return np.pad(values, widths, constant_values=np.array(boundary, values.dtype))
