"""Joining arrays. Results are deferred, and share their parts' encoded blocks."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.inputs import Operands, converted
from ..plan.joined import join
from .building import any_array, deliver, flattened, holds_objects, with_side
from .groups import joined_groups
from .table import implements, reuses

# NumPy's code for these only calls `atleast_*d` and `concatenate`.
reuses(np.hstack, np.vstack, np.dstack)


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("The first input argument needs to be a sequence")
    if out is None and dtype is None and (groups := joined_groups(arrays, axis)) is not None:
        return groups
    operands = Operands(arrays)
    parts = operands.sources
    if not parts or holds_objects(operands) or (axis is not None and not parts[0].shape):
        return NotImplemented
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, not both")
    if axis is None:
        parts, models = list(map(flattened, parts)), operands.samples
    else:
        k = normalize_axis_index(axis, len(parts[0].shape))
        rank = len(parts[0].shape)
        shapes = [
            with_side(p.shape, k, 0) if len(p.shape) == rank else (0,) * len(p.shape) for p in parts
        ]
        models = [np.empty(shape, p.dtype) for shape, p in zip(shapes, parts, strict=True)]
    wanted = getattr(out, "dtype", dtype)
    common = np.concatenate(models, axis, dtype=wanted, casting=casting).dtype
    if common.hasobject:
        return NotImplemented
    values = join([converted(part, common) for part in parts], 0 if axis is None else k)
    return deliver(values, out, operands.borrowed)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    parts = list(map(any_array, arrays))
    if len({part.shape for part in parts}) != 1:
        raise ValueError("all input arrays must have the same shape, and there must be one")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    key = (*[slice(None)] * axis, None)
    return np.concatenate([part[key] for part in parts], axis, out, **options)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    parts = map(any_array, tup)
    return np.concatenate([part.reshape(-1, 1) if part.ndim < 2 else part for part in parts], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([any_array(arr), any_array(values)], axis)


@implements(np.block)
def block(arrays: Any) -> Any:
    leaves = []

    def hollow(nest: Any) -> Any:
        if isinstance(nest, list | tuple):
            return type(nest)(map(hollow, nest))
        leaves.append(nest)
        return np.empty(0)

    np.block(hollow(arrays))  # checks the nesting
    depth, inner = 0, arrays
    while isinstance(inner, list):
        depth, inner = depth + 1, inner[0]
    rank = max(depth, *map(np.ndim, leaves))

    def build(nest: Any, levels: int) -> Any:
        if levels:
            return np.concatenate([build(part, levels - 1) for part in nest], -levels)
        leaf = any_array(nest)
        return leaf[(*[None] * (rank - leaf.ndim), ...)]

    return build(arrays, depth) if depth else arrays._exact_copy()
