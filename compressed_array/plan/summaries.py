"""Reducing all of a stored array block by block, without expanding what needn't be."""

import functools
import math
from typing import Any

import numpy as np

from .._threads import parallel_map, thread_count
from ..codecs import Raw
from ..codecs.base import Array
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..engine.storage import Storage
from .elementwise import Cell
from .reduce import Tree
from .reducers import Reducer
from .tiles import tile_bytes

_BATCH_TILES = 16
_IN_PLACE_TILES = 2
_LARGEST_BATCH = 1024
_BLOCKS_AHEAD = 512  # only hints: the file decides how many bytes it reads ahead


def reduce_stored(source: Source, reducer: Reducer) -> Any:
    """Return the state of all the values, or None where reading tiles would do as well.

    The codec's own statistics are used if it has them, and blocks never written cost nothing.
    """
    storage = source.source if type(source) is Cell else source
    if not isinstance(storage, Storage) or reducer.positional or not storage.shape:
        return None
    storage.write_back()
    written = np.fromiter((index for index, _ in storage.store.sizes()), np.int64)
    statistic = reducer.statistic if storage.coder.is_native() else None
    in_place = storage.on_flash and isinstance(storage.codec, Raw)  # in the I/O buffers
    if statistic is None and not in_place and 2 * written.size > storage.grid.count:
        return None
    block_bytes = storage.grid.block_size * storage.width
    tiles = _IN_PLACE_TILES if in_place else _BATCH_TILES
    length = max(1, min(_LARGEST_BATCH, tiles * tile_bytes() // block_bytes))
    starts = range(0, written.size, length)
    tree: Tree[Any] = Tree(len(starts), reducer.combine)
    ahead = thread_count() * length + _BLOCKS_AHEAD

    def reduce_batch(start: int) -> int:
        indices = written[start : start + length].tolist()
        if storage.on_flash:
            coming = written[start and start + ahead : start + ahead + length]
            storage.store.prefetch(coming.tolist())
        if in_place:
            blocks = storage.coder.peek(indices)
            parts = [_flat_state(block, reducer) for block in blocks]
            tree.add(start // length, functools.reduce(reducer.combine, parts))
            return sum(block.size for block in blocks)
        sizes = np.array([math.prod(storage.grid.stored_shape(index)) for index in indices])
        summary = storage.coder.summarize(indices, statistic) if statistic else None
        state = None if summary is None else reducer.from_summary(summary, sizes)
        if state is None:
            states = (_decode_and_reduce(storage, index, reducer) for index in indices)
            state = functools.reduce(reducer.combine, states)
        tree.add(start // length, state)
        return int(sizes.sum())

    unwritten = math.prod(storage.shape) - sum(parallel_map(reduce_batch, starts))
    states = [tree.total] if written.size else []
    if unwritten:
        states.append(_repeated(np.frombuffer(storage.fill, storage.dtype), unwritten, reducer))
    return functools.reduce(reducer.combine, states)


def _flat_state(values: Array, reducer: Reducer) -> Any:
    return reducer.partial((), values.reshape((1,) * (len(reducer.axes) - 1) + (-1,)))


def _decode_and_reduce(storage: Storage, index: int, reducer: Reducer) -> Any:
    with Scratch() as scratch:
        block = scratch.empty(storage.grid.stored_shape(index), storage.dtype)
        storage.coder.load([index], [block])
        return _flat_state(block, reducer)


def _repeated(value: Array, count: int, reducer: Reducer) -> Any:
    """Return the state of `count` copies of one value, by doubling."""
    state = single = _flat_state(value, reducer)
    for bit in f"{count:b}"[1:]:
        state = reducer.combine(state, state)
        if bit == "1":
            state = reducer.combine(state, single)
    return state
