"""Seeing through views, joins and rolls to the arrays that the engine can address."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..codecs.base import Array
from ..engine.program import Axes, Part
from ..engine.regions import Region, Shape, c_steps
from ..engine.source import Source
from ..engine.storage import Storage
from .graph import Cell
from .joined import Joined
from .remapped import Periodic
from .reshaped import Reshaped
from .sources import Broadcast, Dense
from .view import Aligned, Strided, is_split, placement, strided

_MOST_PARTS = 64


class Seen(NamedTuple):
    """A source, as a program's axes run through it."""

    source: Source
    start: Shape
    axes: Axes

    @classmethod
    def whole(cls, source: Source) -> "Seen":
        axes = tuple([(k, 1) if n > 1 else None for k, n in enumerate(source.shape)])
        return cls(source, (0,) * len(source.shape), axes or (None,))

    def broadcast_from(self, operand: Source) -> "Seen":
        """Return an operand that broadcasts to the source, as the same axes run through it."""
        shape = operand.shape
        if shape == self.source.shape:
            return Seen(operand, self.start, self.axes)
        added = len(self.source.shape) - len(shape)
        start = tuple([at * (n > 1) for at, n in zip(self.start[added:], shape, strict=True)])
        axes = [
            (axis[0] - added, axis[1])
            if axis and axis[0] >= added and shape[axis[0] - added] > 1
            else None
            for axis in self.axes
        ]
        return Seen(operand, start, tuple(axes))

    def beneath_views(self, cells: dict[Cell, Source], shape: Shape | None = None) -> "Seen":
        """Return the first source below that isn't a view, and note the cells on the way.

        Given the program's shape, this sees through reshapes too, where its axes allow.
        """
        seen = self
        while True:
            source = seen.source
            if isinstance(source, Cell):
                seen = Seen(cells.setdefault(source, source.source), seen.start, seen.axes)
            elif type(source) is Aligned:
                seen = seen._in_base(source)
            elif type(source) is Broadcast:
                seen = seen.broadcast_from(source.base)
            elif shape and (below := seen._before_reshaping(shape)):
                seen = below
            else:
                return seen

    def _through(self, offset: int, steps: Sequence[int]) -> tuple[int, list[int]]:
        """Return the program's offset and steps in a C order, given those of the source."""
        offset += sum([at * step for at, step in zip(self.start, steps, strict=True)])
        return offset, [steps[axis[0]] * axis[1] if axis else 0 for axis in self.axes]

    def _before_reshaping(self, shape: Shape) -> "Seen | None":
        view = self.source.general if type(self.source) is Reshaped else self.source
        # Windows that overlap would compute their values many times.
        if type(view) is not Strided or math.prod(view.shape) > math.prod(view.base.shape):
            return None
        offset, steps = self._through(view.offset, view.steps)
        placed = placement(view.base.shape, offset, shape, tuple(steps))
        return placed and Seen(view.base, *placed)

    def _in_base(self, view: Aligned) -> "Seen":
        start = list(view.start)
        for at, own in zip(self.start, view.axes, strict=True):
            if own:
                start[own[0]] += at * own[1]
        axes = [
            (own[0], own[1] * axis[1]) if axis and (own := view.axes[axis[0]]) else None
            for axis in self.axes
        ]
        return Seen(view.base, tuple(start), tuple(axes))

    def as_source(self, shape: Shape) -> Source:
        """Return the view itself, with length 1 along the axes that repeat."""
        sides = tuple([n if axis else 1 for n, axis in zip(shape, self.axes, strict=True)])
        if sides == self.source.shape and self == Seen.whole(self.source):
            return self.source
        if is_split(self.axes):
            offset, steps = self._through(0, c_steps(self.source.shape))
            return strided(self.source, offset, sides, steps)
        return Aligned(self.source, self.start, self.axes, sides)


def bounds_of(part: Part) -> Region:
    """Return the smallest box of its array that holds a part."""
    box = [slice(at, at + 1) for at in part.start]
    for axis, corner, n in zip(part.axes, part.corner, part.shape, strict=True):
        if axis:
            first = part.start[axis[0]] + corner * axis[1]
            last = first + (n - 1) * axis[1]
            box[axis[0]] = slice(min(first, last), max(first, last) + 1)
    return tuple(box)


def plain_view(part: Part) -> Array:
    """Return the part of an ndarray, which starts at the program's origin, as a view."""
    array = part.array
    steps = [array.strides[axis[0]] * axis[1] if axis else 0 for axis in part.axes]
    first = array[(*[slice(at, None) for at in part.start], ...)]
    return np.lib.stride_tricks.as_strided(first, part.shape, steps)


def parts_of(
    seen: Seen, corner: Shape, shape: Shape, cells: dict[Cell, Source]
) -> list[Part] | None:
    """Return the parts that make up a box of the view, or None if Python must read it."""
    source, start, axes = seen = seen.beneath_views(cells)
    if is_split(seen.axes):
        if type(source) is not Dense or source.dtype.hasobject:
            return None
        own = Dense(plain_view(Part(source.array, start, axes, corner, shape)))
        return None if any(corner) else [Part(own.array, *Seen.whole(own)[1:], corner, shape)]
    if type(source) is Dense:
        return None if source.dtype.hasobject else [Part(source.array, start, axes, corner, shape)]
    if type(source) is Storage:
        return [Part(source, start, axes, corner, shape)] if source.is_tiled else None
    if type(source) is Joined:
        along = [(k == source.axis) for k in range(len(start))]
        placed = [
            (piece, tuple([edge * is_along for is_along in along]))
            for piece, edge in zip(source.inputs, source.edges, strict=False)
        ]
    elif type(source) is Periodic:
        periods = zip(source.start, source.base.shape, source.shape, strict=True)
        origins = [range(-(at % period), n, period) for at, period, n in periods]
        if math.prod(map(len, origins)) > _MOST_PARTS:
            return None
        placed = [(source.base, origin) for origin in itertools.product(*origins)]
    else:
        return None
    parts: list[Part] = []
    for piece, origin in placed:
        moved = tuple([at - offset for at, offset in zip(start, origin, strict=True)])
        if box := _within(inner := Seen(piece, moved, axes), corner, shape):
            found = parts_of(inner, *box, cells)
            if found is None or len(parts := parts + found) > _MOST_PARTS:
                return None
    return parts


def _within(seen: Seen, corner: Shape, shape: Shape) -> tuple[Shape, Shape] | None:
    """Return the corner and shape of what lies inside the source, out of a box of the view."""
    lengths, lows, sides = dict(enumerate(seen.source.shape)), [], []
    for axis, low, n in zip(seen.axes, corner, shape, strict=True):
        high = low + n
        if axis:
            at, step, last = seen.start[axis[0]], axis[1], lengths.pop(axis[0]) - 1
            before, after = (-at, last - at) if step > 0 else (at - last, at)
            low, high = max(low, -(-before // abs(step))), min(high, after // abs(step) + 1)
        if low >= high:
            return None
        lows.append(low)
        sides.append(high - low)
    is_inside = all(0 <= seen.start[axis] < n for axis, n in lengths.items())
    return (tuple(lows), tuple(sides)) if is_inside else None
