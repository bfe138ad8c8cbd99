"""Reading and writing through integer arrays."""

import math
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import thread_count
from ..codecs.base import Array
from ..engine.regions import Region, part_of, run_shape, shape_of
from ..engine.source import Source
from ..plan.execute import fill_storage
from ..plan.gathering import BYTES_FOR_A_POINT, gather, scatter
from ..plan.sources import Dense, Derived, broadcast, fetch
from ..plan.taken import lanes_fit, stays_near, taken
from ..plan.tiles import Tiles, tiles_of
from ..plan.view import rearranged, view_of
from .base import ArrayBase
from .buffer import Buffer
from .inputs import assignable
from .keys import Fancy
from .limits import fused_bytes
from .results import result_buffer
from .rounding import Lineage
from .statements import writing
from .storage_options import check_dtype, plan_storage

_SHORTEST_SLICE_DEFERRED = 64


def batch_size(itemsize: int) -> int:
    """Return how many elements to place at once: each batch may visit every block."""
    return max(1, min(2**21, current_options().memory // (BYTES_FOR_A_POINT + itemsize)))


def _in_bounds(index: Array, length: int, axis: int) -> Array:
    """Return the indices counted from the start."""
    index = index.astype(np.intp, copy=False)
    if index.size:
        low, high = int(index.min()), int(index.max())
        if low < -length or high >= length:
            bad = high if high >= length else low
            raise IndexError(f"index {bad} is out of bounds for axis {axis} with size {length}")
        if low < 0:
            return np.where(index < 0, index + length, index)
    return index


def check_bounds(key: Fancy) -> None:
    for index, length, axis in zip(key.indices, key.layout.shape, key.axes, strict=False):
        # NumPy takes a 0-d index for an integer, which it checks even if nothing is selected.
        if 0 not in key.points or not index.shape:
            for region in tiles_of(index):
                _in_bounds(fetch(index, region), length, axis)


def points_in(key: Fancy, region: Region) -> list[Array]:
    """Return flat indices along each indexed axis, for a region of `key.points`."""
    return [
        _in_bounds(fetch(broadcast(index, key.points), region).ravel(), length, axis)
        for index, length, axis in zip(key.indices, key.layout.shape, key.axes, strict=False)
    ]


def result_order(key: Fancy) -> list[int]:
    """Return the result's axes among those of the points followed by the rest."""
    rank = len(key.points)
    rest = list(range(rank, len(key.shape)))
    return [*rest[: key.position], *range(rank), *rest[key.position :]]


class _Gathered(Derived):
    """The selected values, with the points' axes first."""

    def __init__(self, base: Source, key: Fancy) -> None:
        count = len(key.indices)
        super().__init__(key.points + base.shape[count:], base.dtype, [base])
        self._base, self._key, self.may_fail = base, key, True
        self.block_shape = (1,) * len(key.points) + base.block_shape[count:]

    def read(self, region: Region, out: Array) -> None:
        rank = len(self._key.points)
        points, rest = points_in(self._key, region[:rank]), region[rank:]
        shape = (points[0].size, *shape_of(rest))
        if out.flags.c_contiguous:
            gather(self._base, points, rest, out.reshape(shape))
        else:
            gather(self._base, points, rest, values := np.empty(shape, self.dtype))
            out[...] = values.reshape(out.shape)


def _selected_slices(array: ArrayBase, key: Fancy) -> Source | None:
    """Return a selection of long slices along one axis, if it is cheap enough to read later."""
    if len(key.indices) != 1 or len(key.points) != 1 or 0 in key.shape:
        return None
    size = math.prod(key.shape)
    if size < _SHORTEST_SLICE_DEFERRED * key.points[0] or size * array.itemsize <= fused_bytes():
        return None
    [places] = points_in(key, (slice(0, key.points[0]),))
    view = array._view(key.layout.transpose(result_order(key)))
    values, axis = view_of(array._buffer.readable(), view._layout), key.position
    if (is_shuffled := not stays_near(values, axis, places)) and not lanes_fit(
        values, axis, places
    ):
        return None
    return taken(view._snapshot(), axis, places.copy(), is_shuffled)


def take_fancy(array: ArrayBase, key: Fancy) -> Buffer:
    if 0 in key.shape or 0 in key.layout.shape:
        check_bounds(key)
    if (slices := _selected_slices(array, key)) is not None:
        return result_buffer(slices)
    values = rearranged(_Gathered(array._view(key.layout)._source(), key), result_order(key))
    check_dtype(values.dtype)
    batch = batch_size(array.itemsize) * values.width
    if 2 * values.nbytes <= current_options().memory:
        result = Dense(np.empty(values.shape, values.dtype))
        for region in tiles_of(values, nbytes=batch):
            values.read(region, part_of(result.array, region))
        return Buffer.resident(result.array)
    blocks = plan_storage(values.shape, values.dtype, {}).in_ram()
    fill_storage(blocks, values, tiles_of(blocks, values, nbytes=batch // (2 * thread_count())))
    return Buffer(blocks)


def put_fancy(array: ArrayBase, key: Fancy, value: Any) -> None:
    values = assignable(value, array, key.shape)
    check_bounds(key)
    values = rearranged(values, np.argsort(result_order(key)).tolist())
    view, rank = array._view(key.layout), len(key.points)
    array._buffer.use(values.nbytes)

    def replaced() -> Source:
        return _Gathered(view._source(), key)

    with writing(view, values, Lineage.of(value), key.indices[0], replaced=replaced) as target:
        # In C order, one batch after another, so that the last of equal points wins.
        for region in Tiles(values.shape, run_shape(values.shape, batch_size(array.itemsize))):
            tile, rest = fetch(values, region), region[rank:]
            flat = tile.reshape(math.prod(tile.shape[:rank]), *tile.shape[rank:])
            scatter(target, points_in(key, region[:rank]), rest, flat)
