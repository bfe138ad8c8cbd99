"""Deferred results read an array itself, until it is about to be written."""

import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..engine.storage import Storage
from ..plan.execute import Destination, to_dense
from ..plan.graph import Cell
from ..plan.layout import Layout
from ..plan.sources import Dense
from ..plan.view import view_of

if TYPE_CHECKING:
    from .buffer import Buffer


class Snapshot(Cell):
    """A view's values, which the buffer moves along with itself and freezes before a write."""

    is_in_step = False
    """Whether only the statement under way reads it, each element just before writing it."""

    def __init__(self, buffer: "Buffer", layout: Layout) -> None:
        self.layout, self.owner = layout, weakref.ref(buffer)
        if (watching := buffer.snapshots) is None:
            watching = buffer.snapshots = set()
        super().__init__(view_of(buffer.readable(), layout))
        watching.add(weakref.ref(self, watching.discard))


def _span(layout: Layout) -> tuple[int, int]:
    """Return the first byte of a view, and the one after its last."""
    reaches = [(n - 1) * stride for n, stride in zip(layout.shape, layout.strides, strict=True)]
    low = layout.offset + sum([reach for reach in reaches if reach < 0])
    return low, low + sum(map(abs, reaches)) + layout.dtype.itemsize


def _distinct(layout: Layout) -> Layout:
    sides = [
        n if stride else min(n, 1) for n, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    return layout._replace(shape=tuple(sides))


def bytes_to_freeze(snapshots: Sequence[Snapshot]) -> tuple[int, int, int]:
    """Return the bytes that copies of the views take, and the ends of one that has them all."""
    layouts = [_distinct(snapshot.layout) for snapshot in snapshots]
    spans = [_span(layout) for layout in layouts if 0 not in layout.shape] or [(0, 0)]
    apart = sum([math.prod(layout.shape) * layout.dtype.itemsize for layout in layouts])
    return apart, min(low for low, _ in spans) // 64 * 64, max(high for _, high in spans)


def freeze(buffer: "Buffer", snapshots: Sequence[Snapshot]) -> None:
    """Give snapshots values of their own, in the cheapest way."""
    values = buffer.readable()
    apart, low, high = bytes_to_freeze(snapshots)
    shared = None
    if type(values) is Dense and high - low < apart:
        shared = to_dense(Dense(values.array.reshape(-1).view(np.uint8)[low:high]))
    for snapshot in snapshots:
        layout = snapshot.layout
        if shared is not None and 0 not in layout.shape:
            view = np.ndarray(
                layout.shape, layout.dtype, shared, layout.offset - low, layout.strides
            )
            snapshot.point_to(Dense(view))
        elif isinstance(values, Storage) and not Destination(snapshot.source).is_cached:
            snapshot.point_to(view_of(values.snapshot(), layout))
        else:
            # For a thin view, sharing blocks would encode and decode far more than it holds.
            own = to_dense(view_of(values, _distinct(layout)))
            snapshot.point_to(Dense(np.broadcast_to(own, layout.shape)))
        snapshot.owner = type(None)
        if buffer.snapshots:
            buffer.snapshots.discard(weakref.ref(snapshot))
    for snapshot in snapshots:
        snapshot.wait_for_readers()
