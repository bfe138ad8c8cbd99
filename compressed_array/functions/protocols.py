"""NEP-13 and NEP-18: the way in from NumPy."""

from typing import Any

import numpy as np

from .._options import current_options, options
from ..array.array import CompressedArray
from ..array.statements import Scope
from ..plan.sources import unmasked
from .fallback import run_dense
from .table import FUNCTIONS, GUFUNCS, UFUNC_METHODS

_PLAIN = (np.ndarray, np.memmap)
_LIKE = np.empty_like, np.zeros_like, np.ones_like, np.full_like
_OBEYING_TOLERANCE = {*_LIKE, np.linalg.matmul, np.linalg.vecdot}  # the last two are ufuncs renamed


def _needs_numpy(value: Any) -> bool:
    """Return whether the result would be another kind of array, or hold Python objects."""
    if isinstance(value, np.ndarray):
        return type(value) not in _PLAIN or value.dtype.hasobject
    if type(value) in (list, tuple):
        return any(_needs_numpy(part) for part in value if isinstance(part, np.ndarray))
    return hasattr(value, "__pandas_priority__")


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    blockwise = ufunc.__name__ != "_slice"  # which takes no `out`
    for value in (*inputs, *kwargs.get("out", ()), kwargs.get("where")):
        if isinstance(value, CompressedArray | float | int) or value is None:
            continue
        if _needs_numpy(value):
            blockwise = False
            if any(isinstance(target, CompressedArray) for target in kwargs.get("out", ())):
                unmasked(value)
        elif hasattr(type(value), "__array_ufunc__") and not isinstance(value, np.ndarray):
            return NotImplemented
    result = NotImplemented
    if blockwise and ufunc.signature is None and method == "__call__":
        result = UFUNC_METHODS[method](ufunc, *inputs, **kwargs)
    elif blockwise and ufunc.signature is None and method in UFUNC_METHODS:
        with Scope(*inputs):
            result = UFUNC_METHODS[method](ufunc, *inputs, **kwargs)
    elif blockwise and method == "__call__" and ufunc in GUFUNCS:
        with Scope(*inputs):
            result = GUFUNCS[ufunc](*inputs, **kwargs)
    if result is NotImplemented:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return run_dense(getattr(ufunc, method), f"numpy.{name}", inputs, kwargs)
    return result


def array_function(function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(kind, CompressedArray | np.ndarray) for kind in types):
        return NotImplemented
    if current_options().tolerance is not None and function not in _OBEYING_TOLERANCE:
        # The option would otherwise round each operator and ufunc among the function's steps.
        with options(tolerance=None):
            return array_function(function, types, args, kwargs)
    if function in FUNCTIONS and not any(map(_needs_numpy, (*args, *kwargs.values()))):
        with Scope(*args):
            result = FUNCTIONS[function].call(*args, **kwargs)
        if result is not NotImplemented:
            return result
    # NumPy's own code, not its dispatcher, in case an array hides in some other container.
    implementation = getattr(function, "_implementation", function)
    return run_dense(implementation, f"{function.__module__}.{function.__name__}", args, kwargs)
