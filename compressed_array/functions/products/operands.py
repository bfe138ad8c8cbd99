"""Operands and results of products, as the kernels and the tuner see them."""

import math
from typing import Any

import numpy as np

from ..._options import current_options
from ...array.array import CompressedArray
from ...array.buffer import Buffer
from ...array.inputs import as_source
from ...array.storage_options import plan_storage
from ...codecs import Codec
from ...codecs.base import Array
from ...engine.grid import Grid, automatic_block_shape
from ...engine.regions import Region, Shape
from ...engine.source import Source
from ...engine.storage import Storage
from ...engine.survey import Uncached
from ...kernels.linalg.workspace import FileMatrix
from ...kernels.protocol import Sliceable
from ...plan.program import Recomputed
from ...plan.sources import Dense, Supplied, fetch
from ...plan.targets import Target, check_fits
from ...plan.view import view_of


class _Sliced:
    """A source that a kernel may read from one thread at a time."""

    def __init__(self, source: Source, block_shape: Shape) -> None:
        self.source, self.block_shape = source, block_shape
        self.shape, self.dtype = source.shape, source.dtype

    def __getitem__(self, region: Region) -> Array:
        return fetch(self.source, region)

    def __setitem__(self, region: Any, values: Array) -> None:
        self.source.write(region if self.shape else (), values)


class _Shared(_Sliced):
    """One that any thread may read and write."""

    def read_into(self, region: Region, out: Array) -> None:
        if out.dtype == self.dtype:
            self.source.read(region, out)
        else:
            out[...] = fetch(self.source, region)


class _OnFlash(_Shared):
    def prefetch(self, region: Region) -> None:
        self.source.prefetch(region)


class Filed(Source):
    """A finished matrix in its temporary file, which lasts as long as anything reads it."""

    on_flash = True

    def __init__(self, matrix: FileMatrix) -> None:
        self._matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype
        across = matrix.block_shape[1]
        down = automatic_block_shape(self.shape[:1], across * self.dtype.itemsize)[0]
        self.block_shape, self.phase = (down, across), (0, 0)

    def read(self, region: Region, out: Array) -> None:
        rows, columns = region
        down, across = rows.step or 1, columns.step or 1
        if down == across == 1:
            self._matrix.read_into(region, out)
            return
        count = max(1, self.block_shape[0] // down)
        for first in range(0, len(out), count):
            top, band = rows.start + first * down, out[first : first + count]
            covered = slice(top, top + (len(band) - 1) * down + 1)
            right = columns.start + (out.shape[1] - 1) * across + 1
            band[...] = self._matrix[covered, slice(columns.start, right)][::down, ::across]


def sliceable(source: Source, block_shape: Shape) -> Sliceable:
    """Return `source` as the kernels take it."""
    if type(source) is Dense:
        return source.array
    if isinstance(source, Supplied):
        return _Sliced(source, block_shape)
    return (_OnFlash if source.on_flash else _Shared)(source, block_shape)


def whole_block_shape(grid: Grid) -> Shape:
    """Return the smallest box that tiles an array without cutting any block."""
    if (length := grid.block_length) is None:
        return grid.block_shape
    sides = []
    for n in grid.shape if grid.transposed else grid.shape[::-1]:
        sides.append(length if n % length == 0 else n)
        length //= math.gcd(n, length)
    return tuple([max(1, n) for n in map(min, sides[:: 1 if grid.transposed else -1], grid.shape)])


def unit_of(source: Source) -> Shape:
    """Return the shape that tiles of `source` had better be multiples of."""
    source = source.base if isinstance(source, Target) else source
    unit = source.block_shape
    if isinstance(source, Storage):
        box = whole_block_shape(source.grid)
        unit = box if math.prod(box) * source.width <= current_options().memory // 16 else unit
    return tuple([max(1, n) for n in map(min, unit, source.shape)])


class Operand:
    """Any array-like that is multiplied."""

    def __init__(self, values: Any) -> None:
        self.values, self.source = values, as_source(values)
        self.shape, self.dtype = self.source.shape, self.source.dtype
        self.unit = unit_of(self.source)
        self.is_compressed = isinstance(values, CompressedArray)

    def for_kernel(self, in_one_tile: bool, out: Any = None) -> Sliceable:
        """Return values that writing the result won't change, unless all are read before that."""
        source = self.source
        is_written = isinstance(out, CompressedArray) and out._buffer is getattr(
            self.values, "_buffer", None
        )
        if self.is_compressed and self.shape and 0 not in self.shape and not in_one_tile:
            buffer = self.values._buffer
            if (storage := buffer.storage) is not None and storage.shape:
                source = view_of(Uncached(storage.snapshot()), self.values._layout)
            elif is_written:
                source = self.values._snapshot()
            elif source.cost:
                source = Recomputed(source)
        return sliceable(source, self.unit)


def check_out(out: Any) -> None:
    """Raise unless `out` is an array that can be written."""
    if isinstance(out, CompressedArray):
        out._check_writeable("output array")
    elif isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("output array is read-only")
    elif isinstance(out, np.ma.MaskedArray):
        raise TypeError("out is a masked array, whose mask would be ignored; pass its .data")
    elif not all(hasattr(out, name) for name in ("shape", "dtype", "__setitem__")):
        raise TypeError(f"out must be an array, not {type(out).__name__}")


def new_dense(shape: Shape, dtype: np.dtype[Any]) -> Array:
    remedy = "pass a compressed array as out="
    check_fits(math.prod(shape) * dtype.itemsize, "the result of this product", remedy)
    return np.empty(shape, dtype)


def new_compressed(
    shape: Shape, dtype: np.dtype[Any], tile: Shape, codec: Codec | None
) -> CompressedArray:
    """Return a result whose blocks are near the usual size, and divide `tile`."""
    tile = tuple([max(1, n) for n in map(min, tile, shape)])
    sides = []
    for usual, side, length in zip(
        automatic_block_shape(tile, dtype.itemsize), tile, shape, strict=True
    ):
        divisors = (n for n in range(usual, usual // 4, -1) if side % n == 0)
        sides.append(usual if side >= length else next(divisors, side))
    plan = plan_storage(shape, dtype, {"codec": codec, "block_shape": tuple(sides)})
    return CompressedArray._from_buffer(Buffer(plan.in_ram()))
