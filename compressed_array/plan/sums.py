"""Sums of natively packed floats, or of arithmetic on them, that never leave the L2 cache.

One native call decodes, computes and adds up many blocks in turn, without the GIL.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._threads import parallel_map
from ..codecs.base import Array
from ..codecs.streams import DECODE_ADDRESS, NATIVE_TAGS, run_batch
from ..engine._loops import ffi, lib
from ..engine.grid import TileGrid
from ..engine.regions import Region, Shape, shape_of
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..engine.storage import Storage
from .arithmetic import Chain
from .elementwise import Cell, Elementwise, as_chain
from .reduce import combining
from .reducers import Reducer, Sum
from .sources import fetch
from .tiles import Tiles, tile_bytes

_BLOCKS_IN_A_CALL = 64


def sum_blocks(source: Source, reducer: Reducer, finish: Callable[[Region, Any], object]) -> bool:
    """Do as `reduce_tiles` does and return True, or return False if this isn't such a sum."""
    axes = reducer.axes
    if not (isinstance(reducer, Sum) and reducer.in_doubles and axes):
        return False
    storage, chain = source.source if type(source) is Cell else source, None
    if type(storage) is Elementwise:
        kernel, operands = as_chain(storage, shortest=1)
        if not isinstance(kernel, Chain) or len(operands) != 1:
            return False
        storage, chain = operands[0], kernel
    if not (
        isinstance(storage, Storage)
        and isinstance(storage.grid, TileGrid)
        and storage.shape == source.shape
        and not (storage.on_flash or storage.grid.transposed)
        and storage.grid.block_size * storage.width <= tile_bytes()
        and axes[-1] - axes[0] == len(axes) - 1
        and storage.coder.is_native()
    ):
        return False
    storage.write_back()
    summer = _Summer(source, storage, storage.grid, chain, reducer)
    tiles = _groups_of_blocks(storage, axes)
    parallel_map(combining(tiles, axes, summer.state_of, reducer.combine, finish), tiles)
    return True


def _groups_of_blocks(storage: Storage, axes: tuple[int, ...]) -> Tiles:
    """Return tiles that are long along `axes`, so that their sums are few."""
    shape, sides, room = storage.shape, list(storage.block_shape), _BLOCKS_IN_A_CALL
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    for group in (axes, kept):
        for axis in reversed(group):
            factor = max(1, min(room, -(-shape[axis] // sides[axis])))
            sides[axis], room = sides[axis] * factor, room // factor
        room = min(room, tile_bytes() // (8 * math.prod(sides[axis] for axis in kept)))
    return Tiles(shape, tuple(sides), None, [*kept, *axes])


class _Summer:
    def __init__(
        self, source: Source, storage: Storage, grid: TileGrid, chain: Chain | None, reducer: Sum
    ) -> None:
        self._source, self._storage, self._grid = source, storage, grid
        self._chain, self._reducer = chain, reducer
        self._summed = slice(reducer.axes[0], reducer.axes[-1] + 1)

    def state_of(self, region: Region) -> tuple[Array, int]:
        """Return the state of a tile of whole blocks, as `Sum.partial` does."""
        shape, summed = list(shape_of(region)), self._summed
        count = math.prod(shape[summed])
        shape[summed] = [1] * len(shape[summed])
        # A column is the blocks that add to one part of the sums.
        pieces = [self._pieces(axis, part) for axis, part in enumerate(region)]
        along = [sum(numbers) for numbers in itertools.product(*pieces[summed])]
        pieces[summed] = [{0: slice(0, 1)}] * len(shape[summed])
        windows = list(itertools.product(*[piece.values() for piece in pieces]))
        columns = [[sum(first) + step for step in along] for first in itertools.product(*pieces)]
        parts = [np.zeros(shape_of(window)) for window in windows]
        if (skipped := self._add_natively(columns, parts)) is None:
            parts = [np.zeros_like(part) for part in parts]
            skipped = columns
        sums = np.empty(shape)
        for window, part, indices in zip(windows, parts, skipped, strict=True):
            for block in map(self._grid.bounds, indices):
                with Scratch() as scratch:
                    part += self._reducer.partial(block, fetch(self._source, block, scratch))[0]
            sums[window] = part
        return sums, count

    def _pieces(self, axis: int, part: slice) -> dict[int, slice]:
        """Return each block's term of its number, and its place in `part`."""
        _, side, step = self._grid.axes[axis]
        return {
            at // side * step: slice(at - part.start, min(at + side, part.stop) - part.start)
            for at in range(part.start, part.stop, side)
        }

    def _add_natively(self, columns: list[list[int]], parts: list[Array]) -> list[list[int]] | None:
        """Return each column's blocks that weren't added, or None if NumPy must add them all."""
        storage, chain = self._storage, self._chain
        jobs, skipped = [], [list[int]() for _ in columns]
        views: dict[Shape, tuple[Any, Any]] = {}
        with Scratch() as scratch:
            buffers = scratch.empty((2 if chain else 1, self._grid.block_size), storage.dtype)
            for indices, part, others in zip(columns, parts, skipped, strict=True):
                for index, encoded in zip(indices, storage.store.get(indices), strict=True):
                    if not encoded or encoded[0] not in NATIVE_TAGS:
                        others.append(index)
                        continue
                    if (shape := self._grid.stored_shape(index)) not in views:
                        views[shape] = self._views(buffers, shape)
                    jobs.append(((encoded[1],), *views[shape], part))
            errors, program = ffi.new("int *"), chain.program if chain else ffi.NULL
            with storage.coder.decoding([job[0][0] for job in jobs]):
                run_batch(lib.sum_blocks, tuple(jobs), DECODE_ADDRESS, program, errors)
        return None if errors[0] & (chain.needs_numpy if chain else lib.UNSUITED) else skipped

    def _views(self, buffers: Array, shape: Shape) -> tuple[Any, Any]:
        """Return a job's block to decode, and its values and block with the summed axes as one."""
        flat, summed = buffers[:, : math.prod(shape)], self._summed
        folded = math.prod(shape[: summed.start]), math.prod(shape[summed]), -1
        return (flat[0].reshape(shape),), (flat[-1].reshape(folded), flat[0].reshape(folded))
