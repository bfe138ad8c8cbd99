"""Views that split, overlap or merge their base's axes, and still follow its blocks."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Region, Shape, c_steps, run_boxes, shape_of, unravel
from ..engine.scratch import Scratch
from ..engine.source import Source
from .sources import Derived

_SPARSEST_BOX = 4
_MOST_UNITS_IN_STEP = 8
_LARGEST_UNIT_BYTES = 2**24


class Reshaped(Derived):
    """A view each of whose axes runs forwards along one group of the base's neighbouring axes.

    A region is read as the box around it. `general` is the same view, for writes and sparse reads.
    """

    def __init__(
        self,
        general: Source,
        base: Source,
        groups: Sequence[Shape],
        start: Sequence[int],
        axes: Sequence[tuple[int, int]],
    ) -> None:
        """`groups` partitions the base's shape; `axes` has each axis's group, and step there."""
        super().__init__(general.shape, base.dtype, [base], cost=0)
        self.general, self._base = general, base
        self._groups, self._start, self._axes = groups, start, axes
        units, first = [], 0
        for group in groups:
            sides = base.block_shape[first : first + len(group)]
            units.append(sides[0] * math.prod(group[1:]) if max(sides) > 1 else 1)
            first += len(group)
        if math.prod(units) * self.width > _LARGEST_UNIT_BYTES:
            self.block_shape = general.block_shape
            return
        pairs = zip(axes, self.shape, strict=True)
        self.block_shape = tuple([min(n, _side(units[g], step)) for (g, step), n in pairs])

    def _spans(self, region: Region) -> tuple[list[slice], list[int]]:
        """Return the part of each group that a region lies in, and the region's steps."""
        lows, reaches, steps = list(self._start), [0] * len(self._groups), []
        for part, n, (group, step) in zip(region, shape_of(region), self._axes, strict=True):
            lows[group] += part.start * step
            steps.append(step * (part.step or 1))
            reaches[group] += (n - 1) * steps[-1]
        return [slice(at, at + reach + 1) for at, reach in zip(lows, reaches, strict=True)], steps

    def _boxes(self, spans: Sequence[slice]) -> list[tuple[Region, Region]]:
        """Return boxes of the base that make up the spans, each after its place among these."""
        cuts = [
            list(run_boxes(g, s.start, s.stop)) for g, s in zip(self._groups, spans, strict=True)
        ]
        return [
            (tuple([place for place, _ in pieces]), tuple([p for _, box in pieces for p in box]))
            for pieces in itertools.product(*cuts)
        ]

    def read(self, region: Region, out: Array) -> None:
        spans, steps = self._spans(region)
        sides = shape_of(tuple(spans))
        if math.prod(sides) > _SPARSEST_BOX * out.size:
            self.general.read(region, out)
            return
        with Scratch() as scratch:
            # A region that has the box's elements in their order needs no copy.
            units = c_steps(sides)
            flat = [units[g] * step for (g, _), step in zip(self._axes, steps, strict=True)]
            in_order = zip(out.shape, flat, c_steps(out.shape), strict=True)
            is_direct = out.size == math.prod(sides) and all(
                n == 1 or a == b for n, a, b in in_order
            )
            is_direct = is_direct and (out.flags.c_contiguous or out.shape == sides)
            around = out.reshape(sides) if is_direct else scratch.empty(sides, self.dtype)
            for place, box in self._boxes(spans):
                # Splitting axes never copies.
                self._base.read(box, around[place].reshape(shape_of(box)))
            if not is_direct:
                strides = [step * out.itemsize for step in flat]
                out[...] = np.ndarray(out.shape, self.dtype, around, 0, strides)

    def prefetch(self, region: Region) -> None:
        spans = self._spans(region)[0]
        if math.prod(shape_of(tuple(spans))) <= _SPARSEST_BOX * math.prod(shape_of(region)):
            for _, box in self._boxes(spans):
                self._base.prefetch(box)

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        self.general.write(region, values, where)


def _side(unit: int, step: int) -> int:
    """Return how many steps make whole units, if a few do, or else about one."""
    steps = unit // math.gcd(unit, step)
    return steps if steps * step <= _MOST_UNITS_IN_STEP * unit else max(1, unit // step)


def reshaped_view(general: Source, base: Source, offset: int, steps: Sequence[int]) -> Source:
    """Return a `Reshaped` for the view with these steps through the base's C order, if it helps."""
    shape, base_steps = general.shape, c_steps(base.shape)
    moving = [(n, step) for n, step in zip(shape, steps, strict=True) if n > 1]
    if max(base.block_shape, default=1) == 1 or any(step <= 0 for _, step in moving):
        return general
    # The base's axes part wherever no element of the view carries from one to the next.
    edges = [0]
    for axis, size in enumerate(base_steps[:-1], 1):
        inner = [(n - 1) * step for n, step in moving if step % size]
        if offset % size + sum(inner) < size:
            edges.append(axis)
    if len(edges) == 1 and len(base.shape) > 1:
        return general
    groups = [base.shape[a:b] for a, b in itertools.pairwise([*edges, len(base.shape)])]
    lengths = tuple(map(math.prod, groups))
    units, axes = c_steps(lengths), []
    for n, step in zip(shape, steps, strict=True):
        group = next(k for k, unit in enumerate(units) if not step % unit) if n > 1 else 0
        axes.append((group, step // units[group] if n > 1 else 1))
    return Reshaped(general, base, groups, unravel(offset, lengths), axes)
