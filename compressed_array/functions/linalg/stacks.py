"""A large stack of matrices, taken a few at a time."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...array.creation import zeros
from ..building import any_array
from ..table import Handler, implements
from .matrices import double_bytes, is_for_numpy, is_small, small_bytes


def implements_for_stacks(function: Any) -> Callable[[Handler], Handler]:
    """Register a handler of single matrices, and with it one of their stacks."""

    def register(handler: Handler) -> Handler:
        signature = inspect.signature(handler)

        @implements(function)
        @functools.wraps(handler)
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            count = 2 if function is np.linalg.solve else 1
            arrays, settings = [any_array(x) for x in bound.args[:count]], bound.args[count:]
            if all(x.ndim <= 2 for x in arrays):
                return handler(*arrays, *settings, **bound.kwargs)
            if is_for_numpy(*arrays) or any(map(np.ndim, [*settings, *bound.kwargs.values()])):
                return NotImplemented
            return _by_parts(lambda *parts: function(*parts, *settings, **bound.kwargs), arrays)

        return handler

    return register


def _by_parts(function: Callable[..., Any], arrays: list[Any]) -> Any:
    """Cut the first axis of the stack. Arrays that are broadcast along it go whole each time."""
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in arrays])
    length, rank = stack[0], len(stack) + 2
    arrays = [np.broadcast_to(x, (length, *x.shape[1:])) if x.ndim == rank else x for x in arrays]
    each = sum(double_bytes(x) // length for x in arrays if x.ndim == rank)
    step = small_bytes() // (2 * each)
    outs: list[Any] = []
    for start in range(0, length, max(1, step)):
        place = slice(start, start + step) if step else start
        parts = [x[place] if x.ndim == rank else x for x in arrays]
        found = function(*[np.array(x) if is_small(x) else x for x in parts])
        results = found if isinstance(found, tuple) else (found,)
        outs = outs or [_empty((length, *x.shape[bool(step) :]), x.dtype) for x in results]
        for out, values in zip(outs, results, strict=True):
            out[place] = values
    return getattr(found, "_make", tuple)(outs) if isinstance(found, tuple) else outs[0]


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    fits = math.prod(shape) * dtype.itemsize <= small_bytes()
    return np.empty(shape, dtype) if fits else zeros(shape, dtype)
