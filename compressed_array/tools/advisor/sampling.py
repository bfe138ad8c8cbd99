"""Reading blocks from all over any sliceable array, against the clock."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...array.foreign import Reader
from ...codecs.base import Array
from .candidates import Shape

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


def block_counts(shape: Shape, block_shape: Shape) -> Shape:
    """Return the number of blocks along each axis."""
    return tuple(-(-n // side) for n, side in zip(shape, block_shape, strict=True))


def sample_blocks(source: Any, block_shape: Shape, deadline: float) -> Iterator[Array]:
    """Yield blocks until the deadline, at least one, so that any first few are spread evenly.

    Where a whole block is too slow to read, as across many compressed chunks, yield its corner.
    """
    shape = tuple(map(int, source.shape))
    counts = block_counts(shape, block_shape)
    corner: Shape | None = None
    for place in _spread(counts):
        began = time.perf_counter()
        start = [index * side for index, side in zip(place, block_shape, strict=True)]
        sides = corner or block_shape
        extent = tuple(min(side, n - at) for side, n, at in zip(sides, shape, start, strict=True))
        if corner:
            block = _read(source, start, extent)
        else:
            block = _read_gradually(source, start, extent, deadline)
            corner = block_shape if block.shape == extent else block.shape
        reading = time.perf_counter() - began
        yield block
        if time.perf_counter() + reading > deadline:
            return


def _spread(counts: Shape) -> Iterator[list[int]]:
    """Yield each place in a grid once, by golden-section steps through their numbers."""
    total = math.prod(counts)
    step = round(total * _GOLDEN_SECTION)
    while math.gcd(step, total) > 1:
        step += 1
    for turn in range(total):
        number, place = turn * step % total, []
        for count in reversed(counts):
            number, index = divmod(number, count)
            place.append(index)
        yield place[::-1]


def _read_gradually(source: Any, start: list[int], extent: Shape, deadline: float) -> Array:
    """Read one of the source's chunks, then double what is held while there is time to."""
    began = time.perf_counter()
    block = _read(source, start, tuple(map(min, _chunk_shape(source), extent)))
    while block.shape != extent and 2 * time.perf_counter() - began < deadline:
        axis = max(range(len(extent)), key=lambda axis: extent[axis] / block.shape[axis])
        next_start, more = list(start), list(block.shape)
        next_start[axis] += block.shape[axis]
        more[axis] = min(more[axis], extent[axis] - more[axis])
        block = np.concatenate(
            [block, _read(source, next_start, tuple(more))], axis, dtype=block.dtype
        )
    return block


def _chunk_shape(source: Any) -> Shape:
    """Return the unit that the source reads in: that of h5py, zarr, Dask or ours, else a row."""
    if isinstance(source, Reader):
        chunks: Any = source.chunks
    else:
        chunks = getattr(source, "chunks", None) or getattr(source, "block_shape", None)
    if isinstance(chunks, tuple | list) and len(chunks) == len(source.shape):
        return tuple(int(np.max(side)) for side in chunks)
    return (*(1 for _ in source.shape[1:]), int(source.shape[-1]))


def _read(source: Any, start: list[int], extent: Shape) -> Array:
    region = tuple(slice(at, at + n) for at, n in zip(start, extent, strict=True))
    part = source.take(region) if isinstance(source, Reader) else source[region]
    if np.ma.is_masked(part):
        raise TypeError("masked values can't be stored: choose what stands for them with .filled()")
    # A copy, so that a memory map's page faults are not timed as the codec's work.
    return np.array(part, order="C")
