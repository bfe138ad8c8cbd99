"""Reading and writing through a layout."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine.grid import BLOCK_BYTES
from ..engine.program import Axes
from ..engine.regions import Region, Shape, c_steps, run_boxes, run_shape, shape_of, unravel, whole
from ..engine.scratch import Scratch
from ..engine.source import Source
from .layout import Layout
from .points import gather_by_cells, scatter_by_cells
from .reinterpret import Field, FromBytes, bytes_of
from .reshaped import reshaped_view
from .sources import Dense, Derived, broadcast

_RECOMPUTING_COST = 3
_SPARSEST_RUN = 8
_LONG_ROW = 1024


def view_of(source: Source, layout: Layout) -> Source:
    """Return the source that a layout picks out of `source`, taken as C-contiguous."""
    offset, shape, strides, dtype = layout
    if 0 in shape or not dtype.itemsize:
        return Dense(np.empty(shape, dtype))
    if shape == source.shape and not offset and dtype == source.dtype and layout.is_contiguous():
        return source
    if type(source) is Dense and source.array.flags.c_contiguous:
        part = Dense(np.ndarray(shape, dtype, source.array, offset, strides))
        part.held = source.held
        return part
    if 0 in strides:
        distinct = tuple([n if stride else 1 for n, stride in zip(shape, strides, strict=True)])
        if distinct != shape:
            return broadcast(view_of(source, layout._replace(shape=distinct)), shape)
    size = source.dtype.itemsize
    if offset % size + dtype.itemsize > size or math.gcd(*strides) % size:
        split = strided(bytes_of(source), offset, (*shape, dtype.itemsize), (*strides, 1))
        return FromBytes(split, dtype)
    if dtype is not source.dtype and dtype != source.dtype:
        source = Field(source, dtype, offset % size)
    return strided(source, offset // size, shape, [stride // size for stride in strides])


def rearranged(source: Source, order: Sequence[int]) -> Source:
    """Return `source` with its axes in another order."""
    if type(source) is Dense:
        return Dense(source.array.transpose(order))
    return view_of(source, Layout.contiguous(source.shape, source.dtype).transpose(order))


def reshaped(source: Source, shape: Shape) -> Source:
    """Return the same elements in C order under a new shape."""
    return view_of(source, Layout.contiguous(shape, source.dtype))


def sliced(source: Source, key: Sequence[int | slice | None]) -> Source:
    """Return the part of `source` that basic indices select."""
    if type(source) is Dense:
        return Dense(source.array[(*key, ...)])
    return view_of(source, Layout.contiguous(source.shape, source.dtype).select(key))


def strided(base: Source, offset: int, shape: Shape, steps: Sequence[int]) -> Source:
    """Return the view with these steps, in elements, through the base's C order."""
    placed = placement(base.shape, offset, shape, tuple(steps))
    if placed is None or is_split(placed[1]):
        return reshaped_view(Strided(base, offset, shape, steps), base, offset, steps)
    return Aligned(base, *placed, shape)


@functools.lru_cache(maxsize=256)
def placement(
    base_shape: Shape, offset: int, shape: Shape, steps: Shape
) -> tuple[Shape, Axes] | None:
    """Return a view's start, and the base's axis that each step runs along, if none leaves it."""
    start, units = tuple(unravel(offset, base_shape)), c_steps(base_shape)
    lows, highs, axes = list(start), list(start), list[tuple[int, int] | None]()
    for n, step in zip(shape, steps, strict=True):
        if n <= 1 or not step:
            axes.append(None)
            continue
        axis = next(k for k, unit in enumerate(units) if unit <= abs(step))
        along, remainder = divmod(step, units[axis])
        (highs if step > 0 else lows)[axis] += (n - 1) * along
        if remainder or lows[axis] < 0 or highs[axis] >= base_shape[axis]:
            return None
        axes.append((axis, along))
    return start, tuple(axes)


def is_split(axes: Axes) -> bool:
    """Return whether two of a view's axes run along one of its base's."""
    followed = [axis[0] for axis in axes if axis]
    return len(set(followed)) < len(followed)


@functools.lru_cache(maxsize=256)
def _arrangement(axes: Axes, rank: int) -> tuple[Any, ...]:
    """Return the moving axes, and the key, order and key that give values the base's axes."""
    moving = [(k, *axis) for k, axis in enumerate(axes) if axis]
    followed = [axis for _, axis, _ in moving]
    drop = (*[slice(None, None, 1 if a[1] > 0 else -1) if a else 0 for a in axes], ...)
    add = (*[slice(None) if k in followed else None for k in range(rank)], ...)
    return moving, drop, sorted(range(len(followed)), key=followed.__getitem__), add


class Aligned(Derived):
    """A view each of whose axes runs along one axis of the base: slices, flips, transposes."""

    def __init__(self, base: Source, start: Shape, axes: Axes, shape: Shape) -> None:
        super().__init__(shape, base.dtype, [base], cost=0)
        self.base, self.start, self.axes = base, start, axes
        self._corner = [slice(at, at + 1) for at in start]
        self._moving, self._drop, self._order, self._add = _arrangement(axes, len(start))
        sides, phase = [1] * len(shape), [0] * len(shape)
        for k, axis, step in self._moving:
            side = base.block_shape[axis]
            inside = (start[axis] + base.phase[axis]) % side
            sides[k] = -(-side // abs(step))
            phase[k] = (inside if step > 0 else side - 1 - inside) // abs(step)
        self.block_shape, self.phase = tuple(sides), tuple(phase)

    def _box(self, region: Region) -> Region:
        box = self._corner.copy()
        for k, axis, step in self._moving:
            part = region[k]
            count = len(range(part.start, part.stop, part.step or 1))
            first, stride = self.start[axis] + part.start * step, step * (part.step or 1)
            if stride < 0:
                first, stride = first + (count - 1) * stride, -stride
            box[axis] = slice(
                first, first + (count - 1) * stride + 1, stride if stride > 1 else None
            )
        return tuple(box)

    def _arrange(self, values: Array) -> Array:
        arranged: Array = values[self._drop].transpose(self._order)[self._add]
        return arranged

    def read(self, region: Region, out: Array) -> None:
        self.base.read(self._box(region), self._arrange(out))

    def prefetch(self, region: Region) -> None:
        self.base.prefetch(self._box(region))

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        marked = None if where is None else self._arrange(where)
        self.base.write(self._box(region), self._arrange(values), marked)


class Strided(Derived):
    """Any other view: reshapes, diagonals, sliding windows.

    A region is served as one run of the base's C order if it fills enough of that, or else row by
    row, or else point by point.
    """

    def __init__(self, base: Source, offset: int, shape: Shape, steps: Sequence[int]) -> None:
        super().__init__(shape, base.dtype, [base], cost=_RECOMPUTING_COST if base.cost else 0)
        self.base, self.offset, self.steps = base, offset, steps
        self._outer_first = sorted(range(len(shape)), key=lambda k: -abs(steps[k]))
        run = run_shape([shape[k] for k in self._outer_first], BLOCK_BYTES // self.width)
        self.block_shape = tuple([run[self._outer_first.index(k)] for k in range(len(shape))])

    def _locate(self, region: Region, *arrays: Array) -> tuple[int, list[int], list[Array]]:
        """Return the region's offset and positive, falling steps, and `arrays` turned to match."""
        offset, steps = self.offset, []
        key: list[Any] = []
        for part, step, n in zip(region, self.steps, arrays[0].shape, strict=True):
            offset += part.start * step
            step *= part.step or 1
            offset += min(0, (n - 1) * step)
            key.append(0 if n == 1 else slice(None, None, 1 if step > 0 else -1))
            steps += [abs(step)] * (n > 1)
        order = sorted(range(len(steps)), key=lambda k: -steps[k])
        turned = [array[(*key, ...)].transpose(order) for array in arrays]
        return offset, [steps[k] for k in order], turned

    def read(self, region: Region, out: Array) -> None:
        offset, steps, [out] = self._locate(region, out)
        base, span = self.base, _span(out.shape, steps)
        if span <= _SPARSEST_RUN * out.size and base.shape:
            direct = out.flags.c_contiguous and tuple(steps) == c_steps(out.shape)
            with Scratch() as scratch:
                run = out.reshape(-1) if direct else scratch.empty((span,), self.dtype)
                for part, box in run_boxes(base.shape, offset, offset + span):
                    base.read(box, run[part].reshape(shape_of(box)))
                if not direct:
                    out[...] = _stepping(run, out.shape, steps)
        elif out.ndim > 1 and out[0].size >= _LONG_ROW:
            for i, row in enumerate(out):
                strided(base, offset + i * steps[0], row.shape, steps[1:]).read(
                    whole(row.shape), row
                )
        else:
            values = np.empty(out.size, self.dtype)
            gather_by_cells(base, self._points(offset, out.shape, steps), (), values)
            out[...] = values.reshape(out.shape)

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        marks = [] if where is None else [where]
        offset, steps, [values, *marks] = self._locate(region, values, *marks)
        base, shape, span = self.base, values.shape, _span(values.shape, steps)
        if span <= _SPARSEST_RUN * values.size:
            run, marked = np.empty(span, self.dtype), None
            _stepping(run, shape, steps)[...] = values
            if marks or tuple(steps) != c_steps(shape):
                marked = np.zeros(span, bool)
                _stepping(marked, shape, steps)[...] = marks[0] if marks else True
            for part, box in run_boxes(base.shape, offset, offset + span):
                sides = shape_of(box)
                in_box = None if marked is None else marked[part].reshape(sides)
                base.write(box, run[part].reshape(sides), in_box)
        elif values.ndim > 1 and values[0].size >= _LONG_ROW:
            for i, row in enumerate(values):
                target = strided(base, offset + i * steps[0], row.shape, steps[1:])
                target.write(whole(row.shape), row, marks[0][i] if marks else None)
        else:
            chosen = marks[0].ravel() if marks else slice(None)
            points = [places[chosen] for places in self._points(offset, shape, steps)]
            scatter_by_cells(base, points, (), values.ravel()[chosen])

    def _points(self, offset: int, shape: Shape, steps: Sequence[int]) -> Sequence[Array]:
        flat = np.array([offset])
        for n, step in zip(shape, steps, strict=True):
            flat = (flat[:, None] + np.arange(n) * step).ravel()
        return np.unravel_index(flat, self.base.shape)


def _span(shape: Shape, steps: Sequence[int]) -> int:
    return 1 + sum((n - 1) * step for n, step in zip(shape, steps, strict=True))


def _stepping(run: Array, shape: Shape, steps: Sequence[int]) -> Array:
    return np.ndarray(shape, run.dtype, run, 0, [step * run.itemsize for step in steps])
