"""`np.matmul` in tiles, on any sliceable arrays."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..protocol import ParallelMap, Region, Sliceable, block_shape_of, serial_map
from .contraction import apart_from, contract, is_held
from .loops import Nest, Shape, matmul_nest, region_of, shape_of
from .panels import multiply_by_panels, parts_of
from .tiles import accumulator_dtype

Method = Literal["panels", "stream"]


def product_dtype(
    a: np.dtype[Any], b: np.dtype[Any], out: np.dtype[Any] | None = None, **keywords: Any
) -> np.dtype[Any]:
    """Return the dtype that NumPy multiplies in, or raise its error. `keywords` are a ufunc's."""
    left, right = np.empty((0, 0), a), np.empty((0, 0), b)
    if out is not None:
        np.matmul(left, right, out=np.empty((0, 0), out), **keywords)
    dtype: np.dtype[Any] = np.matmul(left, right, **keywords).dtype
    return dtype


def multiply_tiles(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """Return `a @ b`, letting other threads run meanwhile."""
    # np.matmul keeps the GIL when its result is small, however long the sum. np.dot doesn't, but
    # it copies what isn't contiguous and takes 0 * NaN for 0 if there is nothing to sum.
    if max(a.ndim, b.ndim) <= 2 and a.shape[-1] > 1 and a.flags.forc and b.flags.forc:
        return np.dot(a, b)
    return np.matmul(a, b)


def uses_panels(nest: Nest, method: Method) -> bool:
    """Return whether `matmul` streams panels: vectors and empty arrays have none."""
    return method == "panels" and len(nest.result) == len(nest.lengths) - 1 and all(nest.lengths)


def matmul(
    a: Sliceable,
    b: Sliceable,
    out: Sliceable | None = None,
    *,
    tile: Shape = (1024, 1024, 256),
    method: Method = "panels",
    dtype: np.dtype[Any] | None = None,
    read_ahead: bool = True,
    held_bytes: int = 0,
    threads: int = 1,
    multiplying: int | None = None,
    parallel_map: ParallelMap = serial_map,
) -> Sliceable:
    """Return `out`, or else a new ndarray, filled with `a @ b` by NumPy's rules.

    `tile` is (stack..., rows, columns, depth), and grows to whole blocks of `out`, each of which
    is written once. With "panels" the threads share one tile, and `read_ahead` doubles the panel
    buffers; with "stream" each has its own, and operands of up to `held_bytes` are read once.
    BLAS is called from `threads` tasks at once, or with panels from `multiplying` if that is
    given: limit its own threads to match.
    """
    if dtype is None:
        dtype = product_dtype(a.dtype, b.dtype, None if out is None else out.dtype)
    nest = matmul_nest(a.shape, b.shape, None if out is None else out.shape)
    if out is None:
        out = np.empty(nest.result_shape, dtype)
    tile = fitted_tile(nest, tile, block_shape_of(out))
    shared: dict[str, Any] = {"tile": tile, "threads": threads, "parallel_map": parallel_map}
    if uses_panels(nest, method):
        a, b = apart_from(out, (a, b), tile)
        shared |= {"read_ahead": read_ahead, "multiplying": multiplying or threads}
        multiply_by_panels(nest, a, b, out, dtype, **shared)
    else:
        contract(nest, (a, b), out, multiply_tiles, dtype, held_bytes=held_bytes, **shared)
    return out


def fitted_tile(nest: Nest, tile: Shape, result_blocks: Shape | None) -> Shape:
    """Return the tile that `matmul` uses when asked for `tile`, which may be of another rank."""
    rank = len(nest.lengths)
    return nest.aligned(((1,) * rank + tile)[-rank:], result_blocks)


def regions_read(
    nest: Nest,
    operand: int,
    blocks: Shape,
    dtype: np.dtype[Any],
    tile: Shape,
    method: Method,
    held_bytes: int,
    threads: int,
) -> Iterator[Region]:
    """Yield each region that `matmul` reads of a stored operand, given a fitted `tile`."""
    axes = nest.operands[operand]
    regions = (region_of(axes, box) for box in nest.boxes(tile))
    everything = region_of(axes, tuple(slice(0, length) for length in nest.lengths))
    if uses_panels(nest, method):
        for region, _ in itertools.groupby(regions):
            yield from parts_of(region, blocks, threads)
    elif all(nest.lengths) and is_held(shape_of(everything), accumulator_dtype(dtype), held_bytes):
        yield everything
    else:
        yield from regions
