"""`matmul` on Dask arrays. Operands travel compressed; partial sums, which can't, rarely travel."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._extras import require
from ..._options import current_options, options
from ...array.array import CompressedArray
from ...array.buffer import Buffer
from ...array.inputs import is_dask_array
from ...array.results import option_codec
from ...functions.products.matmul import matmul
from ...kernels.matmul.loops import matmul_nest
from ...kernels.matmul.product import product_dtype
from ...kernels.matmul.tiles import accumulator_dtype
from ...plan.sources import unmasked
from .arrays import to_dask
from .chunks import concatenate, meta_of
from .gather import check_sizes_known
from .tasks import carried

# A task takes operands of about this many times the size of its result, uncompressed.
_LOSSY_PANELS, _OTHER_PANELS = 32, 8
_FAN_IN = 8


def dask_matmul(a: Any, b: Any) -> Any:
    """Return the lazy product of two arrays, at least one of which is a Dask array."""
    da, dask = require("dask.array", "dask"), require("dask", "dask")
    a, b = (x if hasattr(x, "shape") else np.asarray(x) for x in (a, b))
    check_sizes_known(a)
    check_sizes_known(b)
    nest, dtype = matmul_nest(a.shape, b.shape), product_dtype(a.dtype, b.dtype)
    inner = len(nest.lengths) - 1
    a = _chunked(a, nest.operands[0], b, nest.operands[1])
    b = _chunked(b, nest.operands[1], a, nest.operands[0])
    # An axis that is broadcast belongs to no loop.
    left, right = (
        tuple([(side, k) if loop is None else loop for k, loop in enumerate(axes)])
        for side, axes in enumerate(nest.operands)
    )
    chunks, (a, b) = da.core.unify_chunks(a, left, b, right, warn=False)
    sides = tuple([chunks.get(loop, (1,)) for loop in nest.result])
    compressed = min(a.ndim, b.ndim) > 1 and any(
        isinstance(x._meta, CompressedArray) for x in (a, b)
    )
    name = "matmul-" + dask.base.tokenize(a, b, current_options().tolerance)
    count, run = len(chunks[inner]), _chunks_a_task(a, b, math.prod(map(max, sides)))
    finish = functools.partial(carried(_finished_sum), dtype, compressed)
    whole, part = carried(_product), carried(_partial_product)
    graph: dict[Any, Any] = {}
    for index in np.ndindex(*map(len, sides)):
        at: dict[Any, int] = dict(zip(nest.result, index, strict=True))
        rows, columns = (
            [
                (x.name, *[k if loop == inner else at.get(loop, 0) for loop in axes])
                for k in range(count)
            ]
            for x, axes in ((a, left), (b, right))
        )
        if count <= run:
            graph[name, *index] = (whole, rows, columns)
            continue
        terms = []
        for k in range(0, count, run):
            terms.append(("part-" + name, k, *index))
            graph[terms[-1]] = (part, rows[k : k + run], columns[k : k + run])
        while len(terms) > _FAN_IN:
            terms.append(("sum-" + name, len(graph), *index))
            graph[terms[-1]] = (_sum, terms[:_FAN_IN])
            del terms[:_FAN_IN]
        graph[name, *index] = (finish, terms)
    ndim = len(sides)
    meta = meta_of(ndim, dtype, option_codec(dtype)) if compressed else np.empty((0,) * ndim, dtype)
    layers = dask.highlevelgraph.HighLevelGraph.from_collections(name, graph, [a, b])
    return da.Array(layers, name, sides, meta=meta)


def _chunked(x: Any, axes: Sequence[Any], other: Any, other_axes: Sequence[Any]) -> Any:
    """Return `x` as a Dask array, cut as the other operand is along the axes that they share."""
    if is_dask_array(x):
        return x
    shared = dict(zip(other_axes, other.chunks, strict=True))
    chunks = tuple([-1 if loop is None else shared.get(loop, "auto") for loop in axes])
    if isinstance(x, CompressedArray):
        return to_dask(x, chunks)
    values = unmasked(x) if isinstance(x, np.ndarray) else x
    return require("dask.array", "dask").from_array(values, chunks)


def _chunks_a_task(a: Any, b: Any, result_size: int) -> int:
    """Return how many chunks along the inner axis one task multiplies and sums."""
    lossy = all(getattr(x._meta, "tolerance", None) for x in (a, b))
    room = (_LOSSY_PANELS if lossy else _OTHER_PANELS) * result_size
    return max(1, room // max(1, math.prod(a.chunksize) + math.prod(b.chunksize)))


def _panels(rows: Sequence[Any], columns: Sequence[Any]) -> tuple[Any, Any]:
    if len(rows) == 1:
        return rows[0], columns[0]
    return concatenate(rows, -1), concatenate(columns, -min(2, columns[0].ndim))


def _product(rows: Sequence[Any], columns: Sequence[Any]) -> Any:
    return matmul(*_panels(rows, columns))


def _partial_product(rows: Sequence[Any], columns: Sequence[Any]) -> Any:
    """Return a term of the sum as an exact ndarray, in the dtype that NumPy would sum it in."""
    a, b = _panels(rows, columns)
    dtype = product_dtype(a.dtype, b.dtype)
    if (wider := accumulator_dtype(dtype)) != dtype:
        a, b = a.astype(wider), b.astype(wider)
    nest = matmul_nest(a.shape, b.shape)
    with options(tolerance=None):
        return matmul(a, b, np.empty([nest.lengths[loop] for loop in nest.result], wider))


def _sum(terms: Sequence[Any]) -> Any:
    return functools.reduce(np.add, terms)


def _finished_sum(dtype: np.dtype[Any], compressed: bool, terms: Sequence[Any]) -> Any:
    total = _sum(terms).astype(dtype, copy=False)
    return (
        CompressedArray._from_buffer(Buffer.resident(total))._with_tolerance()
        if compressed
        else total
    )
