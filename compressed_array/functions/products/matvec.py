"""A `Quantize` matrix times a vector, inside the codec: decoded blocks never reach memory."""

import dataclasses
from typing import Any

import numpy as np

from ...codecs import Quantize
from ...codecs.base import Array
from ...codecs.streams import NATIVE_FLOATS
from ...engine.grid import TileGrid
from ...engine.regions import Region, shape_of
from ...engine.storage import Storage
from ...engine.survey import Uncached
from ...outofcore.tune.matmul import MatmulPlan
from .contracting import Product

_TILE_ELEMENTS = 2**22  # enough to hide Python's work for a tile
_TILES_FOR_A_THREAD = 4
_LONGEST_RESULT_SIDE = 2**12
_LEAST_HELD_BYTES = 2**20  # a plan that holds less has a budget too tight for larger tiles


@dataclasses.dataclass
class EncodedMatrix:
    """Stored blocks that never change, as a kernel's operand. The vector runs along `axis`."""

    storage: Storage
    axis: int
    flipped: bool  # whether the operand is the stored array's transpose

    def __post_init__(self) -> None:
        self.order = -1 if self.flipped else 1
        self.shape, self.dtype = self.storage.shape[:: self.order], self.storage.dtype

    def prefetch(self, region: Region) -> None:
        self.storage.prefetch(region[:: self.order])

    def times_vector(self, region: Region, vector: Array) -> Array:
        """Return the product of a region of whole blocks and that part of the vector."""
        storage, grid, region = self.storage, self.storage.grid, region[:: self.order]
        assert isinstance(grid, TileGrid)
        storage.store.check_usable(False)
        stored = -1 if grid.transposed else 1
        down, across = [
            range(part.start // side * step, -(-part.stop // side) * step, step)
            for part, (_, side, step) in zip(region, grid.axes, strict=True)
        ][::stored]
        indices = [row + column for row in down for column in across]
        shape = shape_of(region)[::stored]
        sums, others = storage.coder.multiply(indices, shape, vector, self.axis ^ grid.transposed)
        for index in others:
            bounds = grid.bounds(index)
            block = np.empty(shape_of(bounds), self.dtype)
            Uncached(storage).read(bounds, block)
            inside = [
                slice(own.start - part.start, own.stop - part.start)
                for own, part in zip(bounds, region, strict=True)
            ]
            rows = block if self.axis else block.T
            sums[inside[1 - self.axis]] += rows @ vector[inside[self.axis]]
        return sums


def has_encoded_matrix(product: Product) -> bool:
    """Return whether this is a large `Quantize` matrix in its blocks, times a vector."""
    matrices = [operand for operand in product.operands if len(operand.shape) == 2]
    if len(matrices) != 1 or not matrices[0].is_compressed:
        return False
    array = matrices[0].values
    storage = array._buffer.storage
    is_whole = array.size >= _TILE_ELEMENTS and (array._is_whole() or array.T._is_whole())
    return is_whole and storage is not None and isinstance(storage.codec, Quantize)


def _matrix_number(product: Product, plan: MatmulPlan) -> int | None:
    """Return which operand the codec can multiply, in several tiles of whole blocks."""
    nest, tile = product.nest, (*plan.block_shape, plan.time_block)
    ranks = [len(operand.shape) for operand in product.operands]
    if sorted(ranks) != [1, 2] or len(tile) != 3 or nest.count(range(3), tile) < 2:
        return None
    number = ranks.index(2)
    matrix = product.operands[number]
    if (
        not matrix.is_compressed
        or matrix.dtype not in NATIVE_FLOATS
        or product.dtype not in NATIVE_FLOATS
    ):
        return None
    array = matrix.values
    if not (array._is_whole() or array.T._is_whole()) or matrix.dtype > product.dtype:
        return None
    storage = array._buffer.readable()
    if not isinstance(storage, Storage) or not isinstance(storage.codec, Quantize):
        return None
    sides = storage.block_shape[:: 1 if array._is_whole() else -1]
    cuts_blocks = any(
        loop is not None and tile[loop] % side and tile[loop] < nest.lengths[loop]
        for loop, side in zip(nest.operands[number], sides, strict=True)
    )
    return None if cuts_blocks or not isinstance(storage.grid, TileGrid) else number


def with_encoded_matrix(product: Product, plan: MatmulPlan) -> dict[int, Any]:
    """Return the operand, by its number, that the kernel had better not decode; or none."""
    if (number := _matrix_number(product, plan)) is None:
        return {}
    array = product.operands[number].values
    flipped = not array._is_whole()
    frozen = array._buffer.frozen()
    return {number: EncodedMatrix(frozen, (1 - number) ^ flipped, flipped)}


def widened(product: Product, plan: MatmulPlan) -> MatmulPlan:
    """Return `plan` with larger tiles, if they stay encoded and so take no room."""
    number, lengths = _matrix_number(product, plan), product.nest.lengths
    held = max(lengths[-1] * product.dtype.itemsize, _LEAST_HELD_BYTES) <= plan.held_bytes
    if number is None or product.on_flash or not held:
        return plan
    tile = [*plan.block_shape, plan.time_block]
    for loop, longest in (2, lengths[2]), (number, min(lengths[number], _LONGEST_RESULT_SIDE)):
        while (
            tile[loop] < longest
            and tile[number] * tile[2] < _TILE_ELEMENTS
            and product.nest.count(range(3), tuple(tile)) >= 2 * _TILES_FOR_A_THREAD * plan.threads
        ):
            tile[loop] = min(2 * tile[loop], lengths[loop])
    sides = tuple(tile[:2])
    return dataclasses.replace(plan, block_shape=sides, inner_shape=sides, time_block=tile[2])
