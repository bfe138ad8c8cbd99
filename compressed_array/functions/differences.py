"""Finite differences, as deferred expressions of shifted slices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..array.array import CompressedArray
from .building import ABSENT, any_array, pointwise, with_side
from .table import implements


def _part(array: Any, axis: int, start: int, stop: int | None) -> Any:
    return array[(*[slice(None)] * axis, slice(start, stop or None))]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = ABSENT, append: Any = ABSENT) -> Any:
    if n == 0:
        return a
    a = any_array(a)
    if n < 0 or not a.ndim:
        raise ValueError("diff needs a non-negative order, and at least one dimension")
    axis = normalize_axis_index(axis, a.ndim)
    parts = [any_array(part) for part in (prepend, a, append) if part is not ABSENT]
    if len(parts) > 1:
        edge = with_side(a.shape, axis, 1)
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    if a.dtype.hasobject:
        return NotImplemented
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = pointwise(difference, _part(a, axis, 1, None), _part(a, axis, 0, -1))
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    if not isinstance(ary, CompressedArray):
        return NotImplemented
    flat = ary.ravel()
    steps = pointwise(np.subtract, flat[1:], flat[:-1])
    parts = [any_array(part) for part in (to_begin, steps, to_end) if part is not None]
    return steps if len(parts) == 1 else np.concatenate(parts, axis=None, dtype=ary.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    if not isinstance(f, CompressedArray) or f.dtype.kind not in "iufcm":
        return NotImplemented
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    steps = [_steps(given, f.shape[k]) for given, k in zip(spacings, axes, strict=True)]
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    if any(f.shape[k] <= edge_order for k in axes):
        raise ValueError("a numerical gradient needs at least (edge_order + 1) elements")
    values = f.astype(float) if f.dtype.kind in "iu" else f
    slopes = [_slope(values, k, h, edge_order) for k, h in zip(axes, steps, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _steps(spacing: Any, length: int) -> Any:
    """Return one step if the spacing is even, or else the step between each pair of points."""
    if not np.ndim(spacing):
        return spacing[()] if isinstance(spacing, CompressedArray | np.ndarray) else spacing
    points = np.asarray(spacing)
    if points.shape != (length,):
        raise ValueError("distances must be scalars, or 1-d and as long as their dimension")
    steps = np.diff(points.astype(float) if points.dtype.kind in "iu" else points)
    return steps[0] if (steps == steps[0]).all() else steps


def _slope(f: Any, axis: int, h: Any, edge_order: int) -> Any:
    """Return the derivative along an axis, in the order of operations that NumPy's rounding has."""
    even = not np.ndim(h)

    def rule(function: Callable[..., Any], starts: range, count: int, *weights: Any) -> Any:
        slices = [_part(f, axis, start, start + count) for start in starts]
        return function(*slices, *weights)

    def quotient(before: Any, after: Any, distance: Any) -> Any:
        return pointwise(np.divide, pointwise(np.subtract, after, before), distance)

    def weighted(f0: Any, f1: Any, f2: Any, w0: Any, w1: Any, w2: Any) -> Any:
        t0, t1, t2 = [pointwise(np.multiply, *pair) for pair in ((w0, f0), (w1, f1), (w2, f2))]
        return pointwise(np.add, pointwise(np.add, t0, t1), t2)

    inner = f.shape[axis] - 2
    if even:
        middle = rule(quotient, range(0, 3, 2), inner, 2.0 * h) if inner else _part(f, axis, 1, 1)
    else:
        lanes = h.reshape(-1, *[1] * (f.ndim - axis - 1))
        left, right = lanes[:-1], lanes[1:]
        middle = rule(
            weighted,
            range(3),
            inner,
            -right / (left * (left + right)),
            (right - left) / (left * right),
            left / (right * (left + right)),
        )
    if edge_order == 1:
        first = rule(quotient, range(2), 1, h if even else h[0])
        last = rule(quotient, range(-2, 0), 1, h if even else h[-1])
    elif even:
        first = rule(weighted, range(3), 1, -1.5 / h, 2.0 / h, -0.5 / h)
        last = rule(weighted, range(-3, 0), 1, 0.5 / h, -2.0 / h, 1.5 / h)
    else:
        first = rule(weighted, range(3), 1, *_one_sided(h[0], h[1]))
        last = rule(weighted, range(-3, 0), 1, *[-w for w in _one_sided(h[-1], h[-2])[::-1]])
    return np.concatenate([first, middle, last], axis, dtype=f.dtype, casting="unsafe")


def _one_sided(near: Any, far: Any) -> tuple[Any, Any, Any]:
    """Return the second-order weights of the first three points, given the steps between them."""
    both = near + far
    return -(2.0 * near + far) / (near * both), both / (near * far), -near / (far * both)
