"""Sorts, partitions, and searches among sorted values."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._options import current_options
from ..array.array import CompressedArray
from ..array.inputs import as_source
from ..codecs.base import Array
from ..engine.source import Source
from ..plan.execute import copy_into, to_dense
from ..plan.lanes import Lanes
from ..plan.merging import Columns, merge_sort, regrouped
from ..plan.sources import Dense, fetch
from ..plan.tiles import runs_of, tile_bytes, tiles_of
from ..plan.view import sliced
from .building import along, any_array, compressed, pointwise
from .computing import Output, computes, is_trivial, ones_for, unordered

_LARGEST_HELD = 2**20
_SHORTEST_WRITE = 2**14


def _sort(function: Any, a: Any, axis: Any = -1, *args: Any, **options: Any) -> Any:
    return _arrange(function, a, (), axis, args, options)


def _partition(function: Any, a: Any, kth: Any, axis: Any = -1, *args: Any, **options: Any) -> Any:
    return _arrange(function, a, (np.asarray(kth),), axis, args, options)


def _arrange(function: Any, a: Any, kth: Any, axis: Any, args: Any, options: Any) -> Any:
    source = as_source(a)
    if is_trivial(source):
        return NotImplemented
    dtype = function(ones_for(source), *map(np.zeros_like, kth), axis, *args, **options).dtype
    shape: tuple[int, ...]
    if axis is None:
        axes, shape = list(range(len(source.shape))), (math.prod(source.shape),)
    else:
        axes, shape = [normalize_axis_index(axis, len(source.shape))], source.shape
    length = math.prod(source.shape[k] for k in axes)
    for ranks in kth:
        if (outside := ranks[(ranks < -length) | (ranks >= length)]).size:
            raise ValueError(f"kth(={outside[0]}) out of bounds ({length})")
    lanes = Lanes(source, axes, length * max(source.width, dtype.itemsize))
    blocks = lanes.block_shape(shape, dtype.itemsize) if axis is not None else None
    output = Output(function.__name__, shape, dtype, None, True, blocks)

    def arrange(tile: Array) -> Any:
        return function(tile, *kth, axis, *args, **options)

    if lanes.fit and axis is None:
        copy_into(output.target, Dense(arrange(to_dense(source))))
    elif lanes.fit:
        lanes.map(arrange, source, output.target)
    elif options.get("order", args[1] if len(args) > 1 else None) is not None:
        return NotImplemented
    else:
        indirect = function in (np.argsort, np.argpartition)
        if axis is None and not indirect:
            _sort_lane(unordered(a), output.target, indirect)
            return output.result
        for key in lane_keys(source.shape, axes):
            target = output.target if axis is None else sliced(output.target, key)
            _sort_lane(sliced(source, key), target, indirect)
    return output.result


def lane_keys(shape: tuple[int, ...], axes: Iterable[int]) -> Iterator[list[Any]]:
    """Yield the index of each lane along `axes`, in C order."""
    whole = set(axes)
    for point in np.ndindex(*[1 if axis in whole else n for axis, n in enumerate(shape)]):
        yield [slice(None) if axis in whole else at for axis, at in enumerate(point)]


def _sort_lane(lane: Source, target: Source, indirect: bool) -> None:
    """Sort a lane that is too long for memory; a sorted lane is also partitioned everywhere."""

    def parts() -> Iterator[Columns]:
        done = 0
        for region in runs_of(lane) if indirect else tiles_of(lane):
            values = fetch(lane, region).reshape(-1)
            yield [values, np.arange(done, done + values.size)] if indirect else [values]
            done += values.size

    row_bytes = lane.dtype.itemsize + 16 * indirect
    write_runs(target, (part[-1] for part in merge_sort(parts(), row_bytes)))


def write_runs(target: Source, runs: Iterable[Array]) -> None:
    """Fill a target of one axis from its consecutive parts."""
    done, side = 0, target.block_shape[0]
    # Whole blocks bypass the cache.
    for [run] in regrouped(([run] for run in runs), side * -(-_SHORTEST_WRITE // side)):
        part = along(target, 0, slice(done, done := done + run.size))
        copy_into(part, Dense(run.astype(target.dtype, copy=False)))


for _function in (np.sort, np.argsort):
    computes(_function, compressed=True)(functools.partial(_sort, _function))
for _partial in (np.partition, np.argpartition):
    computes(_partial, compressed=True)(functools.partial(_partition, _partial))


@computes(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a, v = any_array(a), any_array(v)
    np.searchsorted(ones_for(a), ones_for(v), side)
    if sorter is not None:
        sorter = any_array(sorter)
        np.searchsorted(ones_for(a), ones_for(v), side, np.zeros_like(ones_for(sorter)))
        if sorter.size != a.size:
            raise ValueError("sorter.size must equal a.size")
        if sorter.size and not 0 <= sorter.min() <= sorter.max() < a.size:
            raise ValueError("Sorter index out of range.")
        a = compressed(a)[sorter]
    streamed = isinstance(v, CompressedArray) and v.ndim > 0
    small = a.nbytes <= min(_LARGEST_HELD, tile_bytes())
    if small or isinstance(a, np.ndarray) or (streamed and _fits(a.nbytes)):
        haystack = np.array(a) if small else np.asarray(a)
        search = functools.partial(np.searchsorted, haystack, side=side)
    else:
        search = functools.partial(_search_blocks, a._source(), side=side)
    return pointwise(search, v, now=not small) if streamed else search(np.asarray(v))


def _fits(nbytes: int) -> bool:
    return nbytes <= current_options().memory // 8


def _search_blocks(source: Source, needles: Array, side: Any) -> Any:
    """Bisect for all the needles together, reading only the blocks that they lead to."""
    order = np.argsort(needles, axis=None)
    ordered = needles.reshape(-1)[order]
    found = np.empty(ordered.size, np.intp)
    unit = max(source.block_shape[0], tile_bytes() // (8 * source.width), 1)
    pending = [(0, source.shape[0], 0, ordered.size)]
    while pending:
        low, high, first, end = pending.pop()
        if first == end:
            continue
        if high - low <= unit:
            places = fetch(source, (slice(low, high),)).searchsorted(ordered[first:end], side)
            found[order[first:end]] = low + places
            continue
        middle = low + max(1, (high - low) // (2 * unit)) * unit
        pivot = fetch(source, (slice(middle, middle + 1),))
        [split] = first + ordered[first:end].searchsorted(
            pivot, "right" if side == "left" else "left"
        )
        pending += [(middle, high, split, end), (low, middle, first, split)]
    return found.reshape(needles.shape)[()]


@computes(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges = np.array(bins)
    np.digitize(ones_for(x), edges, right)
    return pointwise(functools.partial(np.digitize, bins=edges, right=right), x)
