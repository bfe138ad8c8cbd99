"""What the handlers that build one array from others have in common."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..array.array import CompressedArray, wrap
from ..array.buffer import store
from ..array.inputs import Operands, as_source, converted
from ..array.results import expression
from ..array.statements import assign, present_scope
from ..engine.regions import Shape
from ..engine.source import Source
from ..plan.errors import errors_can_wait
from ..plan.execute import copy_into
from ..plan.sources import Dense
from ..plan.view import reshaped, sliced

ABSENT: Any = vars(np)["_NoValue"]
"""NumPy's own mark of an argument that wasn't given."""


def any_array(value: Any) -> Any:
    """Return a compressed array as it is, and anything else as an ndarray."""
    return value if isinstance(value, CompressedArray) else np.asanyarray(value)


def compressed(value: Any) -> Any:
    """Return a compressed array as it is, and an exact compressed copy of anything else."""
    return value if isinstance(value, CompressedArray) else wrap(as_source(value), now=True)


def stand_in(value: Any) -> Any:
    """Return an ndarray that takes no memory in place of a compressed array, to check arguments."""
    return value._layout.stand_in() if isinstance(value, CompressedArray) else value


def flattened(source: Source) -> Source:
    return reshaped(source, (math.prod(source.shape),))


def along(source: Source, axis: int, part: slice) -> Source:
    """Return a slice along one axis."""
    return sliced(source, [*[slice(None)] * axis, part])


def with_side(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def check_output(out: Any, shape: Shape) -> None:
    """Raise unless `out` is an array of `shape` that can be written."""
    if not isinstance(out, CompressedArray | np.ndarray):
        raise TypeError("output must be an array")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise ValueError("output array is read-only")


def deliver(values: Source, out: Any = None, now: bool = False, casting: Any = "same_kind") -> Any:
    """Return a result array, or fill `out`. `now` says that the values could change, or raise."""
    if out is None:
        return wrap(values, now)
    check_output(out, values.shape)
    if not np.can_cast(values.dtype, out.dtype, casting):
        raise TypeError(f"cannot cast {values.dtype} to {out.dtype} under the rule {casting!r}")
    values = converted(store(values) if now else values, out.dtype)
    if isinstance(out, np.ndarray):
        copy_into(Dense(out), values)
    else:
        assign(out, values, present_scope().lineage)
    return out


def holds_objects(operands: Operands) -> bool:
    return any(source.dtype.hasobject for source in operands.sources)


def pointwise(
    function: Callable[..., Any],
    *inputs: Any,
    out: Any = None,
    now: bool = False,
    casting: Any = "same_kind",
) -> Any:
    """Return the deferred result of a NumPy function that works element by element."""
    operands = Operands(inputs)
    if not operands.shape or holds_objects(operands):
        return NotImplemented
    values = expression(function, operands, function if isinstance(function, np.ufunc) else None)
    if values.dtype.hasobject:
        return NotImplemented
    return deliver(values, out, now or operands.borrowed or not errors_can_wait(), casting)
