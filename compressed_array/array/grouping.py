"""The groups that xarray takes from an array, which remember where they came from.

xarray reduces its groups one by one and stacks the results, and has no protocol for doing them
together. While it is at work, selections and reductions are therefore deferred until the stacking.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Shape
from ..plan.graph import Cell
from ..plan.layout import Layout
from ..plan.parts import Seen
from ..plan.taken import taken
from ..plan.view import Aligned, rearranged, view_of
from .base import ArrayBase
from .buffer import Buffer
from .fancy import points_in
from .keys import Fancy
from .limits import fused_bytes
from .snapshots import Snapshot

_GROUPING = "xarray.core.groupby"
_DEEPEST_CALL = 24
_SHORTEST_SLICE = 1024


def is_grouping() -> bool:
    """Return whether the call under way comes from xarray's `groupby` or `resample`."""
    frame = sys._getframe().f_back if _GROUPING in sys.modules else None
    for _ in range(_DEEPEST_CALL):
        if frame is None or frame.f_globals.get("__name__") == _GROUPING:
            return frame is not None
        frame = frame.f_back
    return False


class Group(NamedTuple):
    """Some places along the first axis of `values`."""

    values: Snapshot
    places: Array

    def origin(self) -> tuple[object, Layout]:
        """Return what is equal for groups of the same values."""
        # A snapshot loses its owner as soon as that is written, or at once if it is on flash.
        held = self.values.owner() or Seen.whole(self.values).beneath_views({}).source
        return held, self.values.layout


class _Selection(Cell):
    """A group with its places along `axis`. Most are never read, so that is planned late."""

    def __init__(self, group: Group, axis: int) -> None:
        values, self.group, self.axis = group.values, group, axis
        self._order = first_moved(axis, len(values.shape))
        self.shape = (*values.shape[1 : axis + 1], len(group.places), *values.shape[axis + 1 :])
        self.dtype, self.cost, self.held = values.dtype, values.cost + 1, values.held
        self.on_flash, self.may_fail, self.readers = values.on_flash, values.may_fail, []

    def __getattr__(self, name: str) -> Any:
        if name not in ("source", "block_shape", "phase"):
            raise AttributeError(name)
        self.point_to(rearranged(taken(self.group[0], 0, self.group[1]), self._order))
        return getattr(self, name)


def _group(array: ArrayBase, layout: Layout, places: Array) -> Group | None:
    size = math.prod(layout.shape[1:])
    if size < _SHORTEST_SLICE or size * layout.shape[0] * array.itemsize <= fused_bytes():
        return None
    values = array._buffer.snapshot(layout, size * len(places) * array.itemsize)
    assert isinstance(values, Snapshot)
    return Group(values, places)


def take_group(array: ArrayBase, key: Fancy) -> Buffer | None:
    """Return the deferred selection, if it is one of xarray's groups."""
    if len(key.indices) != 1 or len(key.points) != 1 or 0 in key.shape or not is_grouping():
        return None
    [places] = points_in(key, (slice(0, key.points[0]),))
    if (places[1:] <= places[:-1]).any() or not (group := _group(array, key.layout, places.copy())):
        return None
    return Buffer(_Selection(group, key.position))


def group_of_view(view: ArrayBase, whole: Shape) -> Buffer | None:
    """Do as `take_group` for a slice along one axis of an array of this shape."""
    cut = [k for k, (n, full) in enumerate(zip(view.shape, whole, strict=False)) if n != full]
    if len(cut) != 1 or not (view.size and is_grouping() and (group := group_in(view, cut[0]))):
        return None
    return Buffer(_Selection(group, cut[0]))


def first_moved(axis: int, rank: int) -> list[int]:
    """Return the order of axes that puts the first at `axis`."""
    return [*range(1, axis + 1), 0, *range(axis + 1, rank)]


def _cut_to_one(view: Aligned, stride: int) -> tuple[int, int]:
    """Return the base's axis and the step of a slice of one place, which only its stride tells."""
    base, used = view.base, {along[0] for along in view.axes if along}
    for k, own in enumerate(Layout.contiguous(base.shape, base.dtype).strides):
        if own == stride and base.shape[k] > 1 and k not in used:
            return k, 1
    return 0, 0


def group_in(array: ArrayBase, axis: int) -> Group | None:
    """Return the group that an array is along this axis, by `take_group` or as a slice."""
    buffer, layout = array._buffer, array._layout
    if isinstance(selection := buffer.expression, _Selection):
        return selection.group if selection.axis == axis and array._is_whole() else None
    view = view_of(values := buffer.readable(), layout)
    if type(view) is not Aligned or view.base is not values:
        return None
    along, step = view.axes[axis] or _cut_to_one(view, layout.strides[axis])
    if step != 1:
        return None
    start = view.start[along]
    moved = layout.transpose([axis, *[k for k in range(array.ndim) if k != axis]])
    whole = moved._replace(
        offset=moved.offset - start * moved.strides[0],
        shape=(values.shape[along], *moved.shape[1:]),
    )
    return _group(array, whole, np.arange(start, start + array.shape[axis]))
