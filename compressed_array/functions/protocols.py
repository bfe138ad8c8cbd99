"""NEP-13 and NEP-18: the way in from NumPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._options import current_options, options
from ..array.array import CompressedArray
from ..array.lending import any_are_lent, is_alias, lent_view
from ..array.statements import Scope
from ..plan.sources import unmasked
from .fallback import run_dense, substitute
from .table import FUNCTIONS, GUFUNCS, UFUNC_METHODS

_PLAIN = (np.ndarray, np.memmap)
_LIKE = np.empty_like, np.zeros_like, np.ones_like, np.full_like
_READING_NO_VALUES = {np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj}
_OBEYING_TOLERANCE = {*_LIKE, np.linalg.matmul, np.linalg.vecdot}  # the last two are ufuncs renamed


def _needs_numpy(value: Any) -> bool:
    """Return whether the result would be another kind of array, or hold Python objects."""
    if isinstance(value, np.ndarray):
        return type(value) not in _PLAIN or value.dtype.hasobject
    if type(value) in (list, tuple):
        return any(_needs_numpy(part) for part in value if isinstance(part, np.ndarray))
    return hasattr(value, "__pandas_priority__")


def _on_aliases(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Where a lent array meets an ndarray that aliases it, let NumPy see that they overlap."""
    leaves = list(_leaves([*args, *kwargs.values()]))
    arrays = [leaf for leaf in leaves if isinstance(leaf, CompressedArray)]
    views = {id(a): (a, lent_view(a)) for a in arrays if any(is_alias(x, a) for x in leaves)}
    if not any(view is not array for array, view in views.values()):
        return NotImplemented
    args, kwargs = substitute([list(args), kwargs], lambda a: views.get(id(a), (a, a))[1])
    result = function(*args, **kwargs)
    originals = {id(view): array for array, view in views.values()}
    if type(result) is tuple:
        return tuple([originals.get(id(part), part) for part in result])
    return originals.get(id(result), result)


def _leaves(values: Any) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value) if type(value) in (list, tuple) else [value]


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    if any_are_lent() and ("out" in kwargs or method == "at"):
        result = _on_aliases(getattr(ufunc, method), inputs, kwargs)
        if result is not NotImplemented:
            return result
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
    if function in _READING_NO_VALUES:
        return FUNCTIONS[function].call(*args, **kwargs)
    if any_are_lent() and (result := _on_aliases(function, args, kwargs)) is not NotImplemented:
        return result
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
