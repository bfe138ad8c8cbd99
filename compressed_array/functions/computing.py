"""What the computing families share: small inputs, stand-ins for checking arguments, results."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _warnings
from ..array.array import CompressedArray
from ..array.buffer import Buffer
from ..array.inputs import as_source
from ..array.limits import DIRECT, Direct, fused_bytes, whole_bytes
from ..array.statements import assign, present_scope
from ..array.storage_options import plan_storage
from ..codecs.base import Array
from ..engine.regions import Shape
from ..engine.source import Source
from ..plan.sources import Dense
from ..plan.targets import check_fits, guarded
from .building import ABSENT, check_output
from .fallback import dense_like, substitute
from .table import UFUNC_METHODS, Handler, implements


def computes(function: Any, compressed: bool = False) -> Callable[[Handler], Handler]:
    """Register a handler for large arrays; NumPy's own function takes those at hand.

    `function` is a NumPy function, or the name of a ufunc method. `compressed` says that its
    result is a compressed array.
    """

    def register(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def call(*args: Any, **kwargs: Any) -> Any:
            arrays: list[CompressedArray] = []
            substitute([list(args), kwargs], arrays.append)
            limit = fused_bytes() if _is_fused(function) else whole_bytes()
            if not all(array._is_at_hand(limit) or array.size <= 1 for array in arrays):
                return handler(*args, **{k: v for k, v in kwargs.items() if v is not ABSENT})
            if isinstance(function, str):
                return _run_small(getattr(args[0], function), args[1:], kwargs, compressed)
            return _run_small(function._implementation, args, kwargs, compressed)

        if isinstance(function, str):
            UFUNC_METHODS[function] = call
        else:
            implements(function)(call)
        return handler

    return register


def _is_fused(function: Any) -> bool:
    flags = DIRECT.get(function, (None, 0))[1]
    return function == "reduce" or bool(flags & (Direct.FUSES | Direct.FOLDS))


def _run_small(function: Any, args: Any, kwargs: dict[str, Any], compressed: bool) -> Any:
    originals = {}

    def copy_of(array: CompressedArray) -> Array:
        is_lent = kwargs.get("out") is None and len(args) < 3 and not kwargs.get("overwrite_input")
        dense = array._values() if is_lent else dense_like(array)
        dense.flags.writeable &= not is_lent
        originals[id(dense)] = array
        return dense

    args, kwargs = substitute([list(args), kwargs], copy_of)
    result = function(*args, **kwargs)
    if (out := originals.get(id(result))) is not None:
        if result.flags.writeable:
            assign(out, Dense(result), present_scope().lineage)
        return out
    given = [*args, only(kwargs.get("out"))]
    if compressed and is_plain(result) and not any(result is value for value in given):
        return CompressedArray._from_buffer(Buffer.resident(np.require(result, requirements="O")))
    return result


def is_plain(value: Any) -> bool:
    """Return whether this is an ndarray with axes that could be compressed."""
    return type(value) is np.ndarray and value.ndim > 0 and not value.dtype.hasobject


def only(out: Any) -> Any:
    """Return the output array, which a ufunc's arguments hold in a tuple."""
    return out[0] if isinstance(out, tuple) and len(out) == 1 else out


def source_of(value: Any, out: Any = None) -> Source:
    """Return an argument's values, safe from writes to `out`."""
    if isinstance(value, Source):
        return value
    if isinstance(value, CompressedArray):
        shared = isinstance(out, CompressedArray) and out._buffer is value._buffer
        return value._snapshot() if shared else value._source()
    if isinstance(out, np.ndarray) and isinstance(value, np.ndarray):
        value = value.copy() if np.may_share_memory(value, out) else value
    return as_source(value)


def unordered(value: Any, out: Any = None) -> Source:
    """Return an argument's values in any arrangement: as stored, if it is a view of them all."""
    if isinstance(value, CompressedArray) and out is None:
        layout, buffer = value._layout, value._buffer
        order = sorted(range(value.ndim), key=lambda axis: -layout.strides[axis])
        complete = value.size == math.prod(buffer.shape) > 1 and value.dtype == buffer.dtype
        if complete and layout.transpose(order).is_contiguous():
            return buffer.readable()
    return source_of(value, out)


def is_trivial(source: Source) -> bool:
    """Return whether there is nothing to cut into tiles."""
    return not source.shape or 0 in source.shape or source.dtype.hasobject


def ones_for(value: Any, longest: int = 1) -> Any:
    """Return a few ones of an array's rank and dtype, on which NumPy checks a call's arguments."""
    if not isinstance(value, Source | CompressedArray | np.ndarray):
        return value
    return np.ones([min(n, longest) for n in value.shape], value.dtype)


class Output:
    """Where a result goes: `out`, or else a new array, dense or `compressed`."""

    def __init__(
        self,
        name: str,
        shape: Shape,
        dtype: np.dtype[Any],
        out: Any = None,
        compressed: bool = False,
        block_shape: Shape | None = None,
    ) -> None:
        self._given = out is not None
        self.target: Source
        if out is not None:
            check_output(out, shape)
        elif compressed:
            storage = plan_storage(shape, dtype, {"block_shape": block_shape}).in_ram()
            self._array: Any = CompressedArray._from_buffer(Buffer(storage))
            self.target = guarded(storage)
            return
        else:
            remedy = "pass a CompressedArray or a MappedFlashArray as out="
            check_fits(math.prod(shape) * dtype.itemsize, f"the result of {name}", remedy)
            out = np.empty(shape, dtype)
        self._array = out
        self.target = Dense(out) if isinstance(out, np.ndarray) else out._target()

    @property
    def result(self) -> Any:
        return self._array if self._given or self._array.shape else self._array[()]


def warn(message: str) -> None:
    """Give one of NumPy's own warnings, at the user's line."""
    _warnings.warn(message, RuntimeWarning)
