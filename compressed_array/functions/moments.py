"""Means, variances, weighted averages and integrals."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from ..array.inputs import as_source
from ..codecs.base import Array
from ..engine.regions import Region
from ..engine.source import Source
from ..plan.elementwise import Elementwise, applied, cast
from ..plan.folds import Term
from ..plan.graph import Returning
from ..plan.present import summing
from ..plan.reducers import Moments, Several, Sum, squared_size, widened
from ..plan.sources import broadcast
from ..plan.view import rearranged, sliced
from .building import ABSENT, along
from .computing import computes, is_trivial, ones_for, warn
from .reducing import Reduction, write
from .reductions import loop_dtype
from .windows import Windows


def _sum_dtype(source: Source, dtype: Any, out: Any = None) -> np.dtype[Any]:
    default = np.float64 if source.dtype.kind in "biu" else None
    return loop_dtype(np.add, source, default if dtype is None else dtype, out)


def _quietly(skip_nan: bool) -> Any:
    return np.errstate(invalid="ignore", divide="ignore") if skip_nan else contextlib.nullcontext()


def _mean(
    function: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    call = Reduction(a, axis, out, keepdims, where)
    if not call.check(function, dtype=dtype):
        return NotImplemented
    skip_nan = function is np.nanmean and call.source.dtype.kind in "fc"
    if call.dtype.kind == "f" and (windows := Windows.of(call)):
        return windows.result(windows.mean(call.dtype, skip_nan))
    call.ignore_order()
    empty = set()

    def finish(state: Any) -> Any:
        total, count = state
        empty.add(not np.all(count))
        with _quietly(skip_nan):
            return (total.astype(call.dtype) if call.dtype.kind in "biu" else total) / count

    result = call.run(summing(call.axes, _sum_dtype(call.source, dtype, out), skip_nan), finish)
    if any(empty):
        warn("Mean of empty slice")
    return result


def _variance(
    function: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = ABSENT,
) -> Any:
    if correction is not ABSENT:
        if ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    call = Reduction(a, axis, out, keepdims, where)
    centre = {} if mean is None else {"mean": ones_for(mean)}
    if not call.check(function, dtype=dtype, **centre):
        return NotImplemented
    source, loop = call.source, _sum_dtype(call.source, dtype)
    skip_nan = function in (np.nanvar, np.nanstd) and source.dtype.kind in "fc"
    is_plain = mean is None and call.dtype.kind == "f" and len(call.axes) == 1
    is_double = max(call.dtype.itemsize, source.dtype.itemsize) <= 8 and np.ndim(ddof) == 0
    if is_plain and is_double and (windows := Windows.of(call)):
        return windows.result(windows.variance(ddof, skip_nan, function in (np.std, np.nanstd)))
    starved = set()

    def finish(squares: Any, count: Any) -> Any:
        freedom = np.maximum(count - ddof, 0)
        starved.add(not np.all(freedom))
        with _quietly(skip_nan):
            variance = (
                squares.astype(call.dtype) if call.dtype.kind in "biu" else squares
            ) / freedom
        if skip_nan:
            variance = np.where(freedom, variance, np.nan)
        if call.dtype.kind in "biu":
            variance = variance.astype(call.dtype)
        return np.sqrt(variance) if function in (np.std, np.nanstd) else variance

    if mean is None and loop.kind in ("c" if source.dtype.kind == "c" else "fc"):
        call.ignore_order()
        moments = Moments(call.axes, np.promote_types(source.dtype, loop), skip_nan)
        result = call.run(moments, lambda spread: finish(spread.squares, spread.size))
    else:
        if mean is None:
            mean = _mean(np.mean, a, axis, dtype, keepdims=True, where=where)
        _measure_from(call, mean, skip_nan)
        summed = loop if loop.kind != "c" else np.dtype(loop.type(0).real.dtype)
        result = call.run(Sum(call.axes, summed), lambda state: finish(*state))
    if any(starved):
        warn("Degrees of freedom <= 0 for slice" + "." * skip_nan)
    return result


def _measure_from(call: Reduction, mean: Any, skip_nan: bool) -> None:
    """Replace the call's values by their squared distances from a given mean."""
    source, marks = call.source, call.sources[1:]
    if not isinstance(mean, int | float | complex):
        call.add(mean)
        mean = call.sources.pop()
    if skip_nan:
        present = Returning(lambda tile, marked=True: marked & ~np.isnan(tile))
        marks = [Elementwise(present, [source, *marks], source.shape, np.dtype(bool))]

    def distance(tile: Array, centre: Any) -> Any:
        return squared_size(tile - centre)

    dtype = distance(ones_for(source), ones_for(mean)).dtype
    call.sources = [Elementwise(Returning(distance), [source, mean], source.shape, dtype), *marks]


for _function in (np.mean, np.nanmean):
    computes(_function)(functools.partial(_mean, _function))
for _spread in (np.var, np.std, np.nanvar, np.nanstd):
    computes(_spread)(functools.partial(_variance, _spread))


def aligned_weights(weights: Source, shape: tuple[int, ...], axis: Any) -> Source:
    """Return weights for all of an array or for its `axis`, so that they broadcast to it."""
    if weights.shape == shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = np.lib.array_utils.normalize_axis_tuple(axis, len(shape), "axis")
    if weights.shape != tuple([shape[k] for k in axes]):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    key = [slice(None) if k in axes else None for k in range(len(shape))]
    return sliced(rearranged(weights, np.argsort(axes).tolist()), key)


@computes(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    call = Reduction(a, axis, None, keepdims)
    if weights is None:
        axes = axis if axis is None or np.ndim(axis) == 0 else tuple(axis)
        means = _mean(np.mean, a, axes, keepdims=keepdims)
        if not returned or means is NotImplemented:
            return means
        count = math.prod(call.source.shape) / means.size
        return means, np.full(means.shape, count, means.dtype)[()]
    weights = aligned_weights(as_source(weights), call.source.shape, axis)
    if not call.check(np.average, weights=ones_for(weights)):
        return NotImplemented
    call.add(weights)
    summed = widened(call.dtype)

    def terms(values: Source, scales: Source) -> list[Term]:
        products = applied(np.multiply, cast(values, call.dtype), cast(scales, call.dtype))
        return [Term(np.add, cast(products, summed)), Term(np.add, cast(scales, summed))]

    outputs = [call.open() for _ in range(2 if returned else 1)]

    def finish(region: Region, state: Any) -> None:
        weighted, scale = state
        if not scale.all():
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        for output, values in zip(outputs, [weighted / scale, scale], strict=False):
            write(output.target, region, values)

    call.reduce(Several(call.axes, terms), finish)
    return tuple([output.result for output in outputs]) if returned else outputs[0].result


@computes(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = as_source(y)
    if is_trivial(heights):
        return NotImplemented
    rank = len(heights.shape)
    line = range(rank)[axis]
    if x is None:
        widths = [dx if isinstance(dx, int | float | complex | np.generic) else as_source(dx)]
    elif len((places := as_source(x)).shape) == 1:
        key = [slice(None) if k == line else None for k in range(rank)]
        widths = [*_neighbours(sliced(places, key), line)]
    else:
        widths = [*_neighbours(places, range(len(places.shape))[axis])]

    def areas(left: Array, right: Array, *ends: Any) -> Any:
        width = ends[0] if x is None else np.diff(np.stack(ends), axis=0)[0]
        return width * (right + left) / 2.0

    operands: list[Any] = [*_neighbours(heights, line), *widths]
    shape = np.broadcast_shapes(*[getattr(operand, "shape", ()) for operand in operands])
    dtype = areas(*[ones_for(operand) for operand in operands]).dtype
    if 0 in shape or dtype.hasobject:
        return NotImplemented
    left, right, *ends = operands
    width = ends[0]
    if x is not None:
        width = applied(np.not_equal if width.dtype.kind == "b" else np.subtract, ends[1], width)
    doubled = applied(np.multiply, applied(np.add, broadcast(right, shape), left), width)
    call = Reduction(applied(np.true_divide, doubled, 2.0), axis, None)
    call.check(np.sum)
    return call.run(Sum(call.axes, call.dtype), lambda state: state[0])


def _neighbours(source: Source, axis: int) -> list[Source]:
    return [along(source, axis, slice(-1)), along(source, axis, slice(1, None))]
