"""A `Quantize` matrix times a vector, inside the codec: decoded blocks never reach memory."""

import operator

from ..._options import current_options
from ..._threads import parallel_map, thread_count
from ...array.limits import fused_bytes
from ...codecs import Quantize
from ...codecs.base import Array
from ...codecs.streams import NATIVE_FLOATS
from ...engine.grid import TileGrid
from ...engine.regions import Region, shape_of
from ...engine.storage import Storage
from ...engine.survey import Uncached
from ...kernels.matmul.loops import inside
from ...plan.reduce import combining
from ...plan.sources import fetch
from ...plan.tiles import map_tiles, tiles_of
from .contracting import Product
from .operands import new_dense

_TILE_BYTES = 2**25  # enough to hide Python's work for a tile
_FEWEST_TILES = 8


def of_streams(product: Product) -> Array | None:
    """Return the product, if it is of a large `Quantize` matrix in its blocks and a vector."""
    ranks = [len(operand.shape) for operand in product.operands]
    if sorted(ranks) != [1, 2] or product.dtype not in NATIVE_FLOATS:
        return None
    matrix, vector = product.operands[:: 1 if ranks[0] == 2 else -1]
    if not matrix.is_compressed or matrix.dtype not in NATIVE_FLOATS:
        return None
    array = matrix.values
    storage, is_whole = array._buffer.storage, array._is_whole()
    if storage is None or not (is_whole or array.T._is_whole()) or matrix.dtype > product.dtype:
        return None
    is_native = isinstance(storage.codec, Quantize) and isinstance(storage.grid, TileGrid)
    if not is_native or array.nbytes <= fused_bytes():
        return None
    storage, axis = storage.snapshot(), int((ranks[0] == 2) == is_whole)
    result, threads = new_dense(product.nest.result_shape, product.dtype), thread_count()
    room = current_options().memory // (4 * threads)
    nbytes = min(_TILE_BYTES, array.nbytes // max(_FEWEST_TILES, 4 * threads), room)
    tiles = tiles_of(storage, nbytes=nbytes, order=[1 - axis, axis])

    def sums_of(region: Region) -> Array:
        part = fetch(vector.source, (region[axis],)).astype(product.dtype, copy=False)
        return _times(storage, region, part, axis)

    task = combining(tiles, [axis], sums_of, operator.add, result.__setitem__)
    if storage.on_flash:
        map_tiles(task, tiles, storage)
    else:
        parallel_map(task, tiles)
    return result


def _times(storage: Storage, region: Region, vector: Array, axis: int) -> Array:
    """Return the product of a region of whole blocks and the vector that runs along `axis`."""
    grid = storage.grid
    assert isinstance(grid, TileGrid)
    storage.store.check_usable(False)
    stored = -1 if grid.transposed else 1
    down, across = [
        range(part.start // side * step, -(-part.stop // side) * step, step)
        for part, (_, side, step) in zip(region, grid.axes, strict=True)
    ][::stored]
    indices = [row + column for row in down for column in across]
    shape = shape_of(region)[::stored]
    sums, others = storage.coder.multiply(indices, shape, vector, axis ^ grid.transposed)
    for bounds in map(grid.bounds, others):
        block = fetch(Uncached(storage), bounds)
        places = inside(bounds, region)
        sums[places[1 - axis]] += (block if axis else block.T) @ vector[places[axis]]
    return sums
