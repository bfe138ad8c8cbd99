"""Sources and probes, as the tables by which native code adds to cells and reads them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .schedule import AXES_OF_RANK, Axis
from .system import System

ORDER, Y, X, POINT_ROLE, SAMPLE, ACTION, POINT = range(7)
"""A point's entries: its number in C order and its place, both within the column, and its use."""

READ, ADD_FLOAT, ADD_INTEGER = range(3)


class Points(NamedTuple):
    """Cells of one field, and for each step what is added to them or what was read there."""

    field: int
    cells: NDArray[np.int64]  # a row of indices for each point
    values: NDArray[Any]  # a row for each step

    def during(self, steps: range) -> "Points":
        return self._replace(values=self.values[steps.start : steps.stop])

    def among(self, chosen: NDArray[Any]) -> "Points":
        return Points(self.field, self.cells[chosen], self.values[:, chosen])


class Samples:
    """The points of one pass. Each real part of each has 8 bytes in each row of `values`."""

    def __init__(
        self, system: System, steps: int, sources: Sequence[Points], probes: Sequence[Points]
    ) -> None:
        listed = [(False, points) for points in sources] + [(True, points) for points in probes]
        count = sum(len(points.cells) * len(system.parts[points.field]) for _, points in listed)
        self.values = np.zeros((steps, count), np.int64)
        self._cells, self._uses = np.zeros((count, 3), np.int64), np.zeros((count, 3), np.int64)
        self._read: list[tuple[NDArray[Any], NDArray[Any]]] = []
        own = slice(0, 0)
        for is_probe, (field, cells, values) in listed:
            for role, part in zip(system.parts[field], (np.real, np.imag), strict=False):
                own, dtype = slice(own.stop, own.stop + len(cells)), system.slots[role].dtype
                if is_probe:
                    stride, action = 8 // dtype.itemsize, READ
                    self._read.append((part(values), self.values.view(dtype)[:, ::stride][:, own]))
                else:
                    action = ADD_FLOAT if dtype.kind == "f" else ADD_INTEGER
                    self.values.view("f8" if dtype.kind == "f" else "i8")[:, own] = part(values)
                self._cells[own, AXES_OF_RANK[cells.shape[1]]] = cells
                self._uses[own] = role, 0, action
        self._uses[:, 1] = np.arange(count)

    def table(self, axes: Sequence[Axis], held: Sequence[range]) -> NDArray[np.int64]:
        """Return the points among the `held` cells in order, each cell's sources first."""
        sides, found = [len(cells) for cells in held], [np.empty((0, POINT), np.int64)]
        if not len(self._cells):
            return found[0]
        periods = [
            range(cells.start // axis.length * axis.length, cells.stop, axis.length)
            for axis, cells in zip(axes, held, strict=True)
        ]
        for period in itertools.product(*periods):
            places = self._cells + period - [cells.start for cells in held]
            inside = ((places >= 0) & (places < sides)).all(axis=1)
            order = np.ravel_multi_index(tuple(places[inside].T), sides)
            found.append(np.column_stack([order, places[inside, 1:], self._uses[inside]]))
        points = np.concatenate(found)
        return points[np.argsort(points[:, ORDER], kind="stable")]

    def deliver(self) -> None:
        """Copy what the probes have read to their own values."""
        for target, values in self._read:
            target[...] = values
