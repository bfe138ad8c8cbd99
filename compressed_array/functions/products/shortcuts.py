"""Products that need no plan: of resident operands, with a vector, or of a matrix with itself."""

import math
from typing import Any

import numpy as np

from ..._options import current_options
from ..._threads import blas_threads, thread_count
from ...array.array import CompressedArray
from ...array.buffer import Buffer
from ...codecs.base import Array
from ...engine.regions import Region
from ...engine.source import Source
from ...kernels.matmul.blas import has_blas, is_row_major
from ...plan.elementwise import applied, cast
from ...plan.execute import read_all
from ...plan.reduce import reduce_sources
from ...plan.reducers import Sum
from ...plan.sources import Dense, broadcast
from ...plan.view import rearranged, sliced
from ..reducing import write
from .contracting import Product
from .operands import new_dense

_FEWEST_ROWS = 256


def _needs_no_copy(source: Source, dtype: np.dtype[Any]) -> bool:
    if type(source) is not Dense or source.dtype != dtype or not source.shape:
        return False
    array = source.array
    return array.ndim == 1 or is_row_major(array) or is_row_major(array.mT)


def of_residents(product: Product) -> Array | None:
    """Return `a @ b` by BLAS alone, if the operands and the result can be plain."""
    sources, dtype = [operand.source for operand in product.operands], product.dtype
    if not (has_blas(dtype) and all(_needs_no_copy(source, dtype) for source in sources)):
        return None
    nbytes = math.prod(product.nest.result_shape) * dtype.itemsize
    if nbytes > max(current_options().memory // 4, *[source.nbytes for source in sources]):
        return None
    with blas_threads(thread_count()):
        return np.asarray(np.matmul(*[source.array for source in sources]))  # type: ignore[attr-defined]


def symmetric(product: Product) -> Array | None:
    """Return `x.T @ x` in half the operations, from bands of rows that are each decoded once."""
    left, right = (operand.values for operand in product.operands)
    if not (isinstance(left, CompressedArray) and isinstance(right, CompressedArray)):
        return None
    if left._buffer is not right._buffer or left._layout.transpose() != right._layout:
        return None
    dtype, source = product.dtype, product.operands[1].source
    if right.ndim != 2 or not has_blas(dtype) or not right.size:
        return None
    (length, side), unit = right.shape, source.block_shape[0]
    room = current_options().memory * 3 // 4 // (side * dtype.itemsize) - 2 * side
    if room < max(min(length, _FEWEST_ROWS), unit):
        return None
    rows = max(1, min(room, max(4 * side, 2**20 // side)) // unit) * unit
    band, total = np.empty((min(rows, length), side), dtype), np.zeros((side, side), dtype)
    term = np.empty_like(total)
    with blas_threads(thread_count()):
        for start in range(-source.phase[0], length, rows):
            part = sliced(source, [slice(max(0, start), start + rows)])
            read_all(cast(part, dtype), values := band[: part.shape[0]])
            total += np.matmul(values.T, values, out=term)
    return total


def folded(product: Product, conjugate: bool = False) -> Array | None:
    """Return a product that uses each value of one operand once, as a fused sum."""
    nest, dtype = product.nest, product.dtype
    along = [[loop for loop in loops if loop is not None] for loops in nest.operands]
    order = longest = max(along, key=len)
    if len(along) != 2 or not nest.summed or 0 in nest.lengths or dtype.char not in "fdFD":
        return None
    used = {loop for loops in (*along, nest.result) for loop in loops}  # a vector leaves one out
    if any(len(set(loops)) < len(loops) for loops in along) or used != set(order):
        return None
    # The larger operand is read in the order that it is stored in.
    number = along.index(longest)
    given = getattr(product.operands[number].values, "strides", ())
    strides = dict(zip(nest.operands[number], given, strict=False))
    order = sorted(longest, key=lambda loop: -abs(strides.get(loop, 0)))
    shape, factors = tuple([nest.lengths[loop] for loop in order]), []
    for operand, loops, own in zip(product.operands, nest.operands, along, strict=True):
        source = sliced(operand.source, [0 if loop is None else slice(None) for loop in loops])
        source = rearranged(source, sorted(range(len(own)), key=lambda k: order.index(own[k])))
        source = sliced(source, [slice(None) if loop in own else None for loop in order])
        factors.append(broadcast(cast(source, dtype), shape))
    if conjugate and dtype.kind == "c":
        factors[0] = applied(np.conjugate, factors[0])
    result = new_dense(nest.result_shape, dtype)
    kept = [loop for loop in order if loop in nest.result]
    target = Dense(result.transpose([nest.result.index(loop) for loop in kept]))

    def finish(region: Region, state: Any) -> None:
        write(target, region, state[0])

    axes = tuple([axis for axis, loop in enumerate(order) if loop not in nest.result])
    terms = applied(np.multiply, *factors)
    lead = factors[number]
    terms.block_shape, terms.phase = lead.block_shape, lead.phase
    reduce_sources([terms], Sum(axes, dtype), finish)
    return result


def as_result(product: Product, values: Array, compressed: bool) -> Any:
    """Return a new ndarray as the product's result."""
    if not compressed or not values.shape:
        return values if values.shape else values[()]
    array = CompressedArray._from_buffer(Buffer.resident(values))
    return array._made_of(*[operand.values for operand in product.operands])._with_tolerance()
