"""`ufunc.reduce` and the functions built on it, and the positions of extremes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine.source import Source
from ..plan.elementwise import Elementwise, applied, cast, chosen
from ..plan.errors import ErrorsOnce
from ..plan.folds import Term, has_loop
from ..plan.graph import Returning
from ..plan.present import summing
from ..plan.reducers import Position, Reducer, Reorderable, Several, Sum, Together
from ..plan.scans import reduce_in_order
from .building import ABSENT
from .computing import computes, only, warn
from .reducing import Reduction, write
from .windows import Windows

_EXTREMES = (np.minimum, np.maximum, np.fmin, np.fmax)
_REORDERABLE = (
    *_EXTREMES,
    *(np.multiply, np.gcd, np.hypot, np.logaddexp, np.logaddexp2),
    *(np.logical_and, np.logical_or, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)


def loop_dtype(ufunc: Any, source: Source, dtype: Any, out: Any) -> np.dtype[Any]:
    """Return the dtype that a ufunc's reduction works in, which `out` can widen."""
    if dtype is None and out is not None and source.dtype.kind in "biufc":
        found: Sequence[np.dtype[Any]] = ufunc.resolve_dtypes(
            (out.dtype, source.dtype, None), reduction=True, casting="unsafe"
        )
        return found[0]
    given = source.dtype if dtype is None or source.dtype.kind != "c" else bool
    sample: Array = ufunc.reduce(np.ones(1, given), dtype=dtype, keepdims=True)
    return sample.dtype


def without_nan(source: Source, value: float) -> Source:
    """Return `source` with `value` in place of each NaN."""
    if source.dtype.kind not in "fc":
        return source
    return chosen(applied(np.equal, source, source), source, value)


def _replace_nan(tile: Array, value: float) -> Array:
    return np.where(missing, value, tile) if (missing := np.isnan(tile)).any() else tile


def _reduce(
    ufunc: np.ufunc,
    function: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    """Reduce by `ufunc`, as NumPy's `function` does."""
    call = Reduction(a, axis, out, keepdims, where)
    options = {} if initial is ABSENT else {"initial": initial}
    if not call.check(function, **options, **({} if dtype is None else {"dtype": dtype})):
        return NotImplemented
    loop = loop_dtype(ufunc, call.source, dtype, out)
    start = None
    if initial is not ABSENT and initial is not None:
        start = ufunc.reduce(np.empty(0, loop), dtype=loop.type, initial=initial)
    # A product that overflows or underflows depends on its order far beyond rounding.
    rounds = ufunc is np.multiply and loop.kind in "fc"
    if rounds or (ufunc is not np.add and ufunc not in _REORDERABLE) or not has_loop(ufunc, loop):
        values = without_nan(call.source, 1) if function is np.nanprod else call.source
        if start is None and initial is ABSENT:
            start = ufunc.identity
        return _reduce_in_order(call, ufunc, cast(values, loop), start)
    if start is None and (windows := Windows.of(call)):
        skip_nan = function is np.nansum and call.source.dtype.kind == "f"
        is_sum = ufunc is np.add
        return windows.result(
            windows.total(loop, skip_nan) if is_sum else windows.folded(ufunc, loop)
        )
    call.ignore_order()
    if function is np.nanprod:
        call.sources[0] = without_nan(call.sources[0], 1)
    if dtype is not None and call.source.dtype.kind == "c" and function is not np.nansum:
        call.sources[0] = cast(call.sources[0], loop)
    reducer: Reducer
    if ufunc is np.add:
        skip_nan = function is np.nansum and call.source.dtype.kind in "fc"
        reducer = summing(call.axes, loop, skip_nan, counting=False)
    else:
        reducer = Reorderable(call.axes, ufunc, loop)
    all_nan = set()

    def finish(state: Any) -> Any:
        values = state[0] if ufunc is np.add else state
        values = values if start is None else ufunc(start, values)
        if function in (np.nanmin, np.nanmax):
            all_nan.add(np.isnan(values).any())
        return values.astype(loop)

    result = call.run(reducer, finish)
    if any(all_nan):
        warn("All-NaN slice encountered")
    return result


def _reduce_in_order(call: Reduction, ufunc: np.ufunc, values: Source, start: Any) -> Any:
    output = call.open()
    finish = functools.partial(write, output.target)
    with ErrorsOnce():
        reduce_in_order(ufunc, [values, *call.sources[1:]], call.axes, start, finish)
    return output.result


@computes("reduce")
def reduce(ufunc: np.ufunc, array: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    return _reduce(ufunc, ufunc.reduce, array, axis, out=only(out), **options)


def _extreme(
    ufunc: np.ufunc, function: Any, a: Any, axis: Any = None, *rest: Any, **kw: Any
) -> Any:
    return _reduce(ufunc, function, a, axis, *([None, *rest] if rest else []), **kw)


def _truth(
    ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, **kw: Any
) -> Any:
    return _reduce(ufunc, ufunc.reduce, a, axis, bool, out, keepdims, **kw)


def _nonzero(source: Source) -> Source:
    if source.dtype.kind in "biufc":
        return cast(source, np.dtype(bool))
    marks = Returning(lambda tile: np.count_nonzero(tile[..., None], axis=-1))
    return Elementwise(marks, [source], source.shape, np.dtype(bool))


def _count_nonzero_as_array(*args: Any, **kwargs: Any) -> Array:
    return np.asarray(np.count_nonzero(*args, **kwargs))


@computes(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    call = Reduction(a, axis, None, keepdims)
    if not call.check(_count_nonzero_as_array):
        return NotImplemented
    call.ignore_order()
    call.sources[0] = _nonzero(call.sources[0])
    counts = call.run(Sum(call.axes, np.dtype(np.intp)), lambda state: state[0])
    # Whether the plain count is a Python integer depends on NumPy's version.
    return type(np.count_nonzero(0))(counts) if axis is None and not keepdims else counts


@computes(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    call = Reduction(a, axis, out, keepdims)
    if not call.check(np.ptp):
        return NotImplemented
    call.ignore_order()
    native = call.source.dtype.newbyteorder("=")
    ends = Several(
        call.axes, lambda a: [Term(u, cast(a, native)) for u in (np.maximum, np.minimum)]
    )
    if out is None:
        return call.run(ends, lambda state: state[0] - state[1])
    return call.run(ends, lambda state: state[0].astype(out.dtype) - state[1])


def _position(
    function: Any, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    call = Reduction(a, axis, out, keepdims)
    if not call.check(function):
        return NotImplemented
    least = function in (np.argmin, np.nanargmin)
    position = Position(call.axes, call.source.shape, np.argmin if least else np.argmax)
    if function in (np.argmin, np.argmax) or call.source.dtype.kind not in "fc":
        return call.run(position, lambda state: state[1])

    def finish(state: Any) -> Any:
        if state[1].any():
            raise ValueError("All-NaN slice encountered")
        return state[0][1]

    fill: Callable[..., Array] = functools.partial(_replace_nan, value=np.inf if least else -np.inf)
    all_nan = Reorderable(call.axes, np.logical_and, np.dtype(bool))
    return call.run(Together((position, fill), (all_nan, np.isnan)), finish)


def _register() -> None:
    table: list[tuple[Any, Any, list[Any]]] = [
        (_reduce, np.add, [np.sum, np.nansum]),
        (_reduce, np.multiply, [np.prod, np.nanprod]),
        (_extreme, np.minimum, [np.min, np.amin]),
        (_extreme, np.maximum, [np.max, np.amax]),
        (_extreme, np.fmin, [np.nanmin]),
        (_extreme, np.fmax, [np.nanmax]),
    ]
    for handler, ufunc, functions in table:
        for function in functions:
            computes(function)(functools.partial(handler, ufunc, function))
    computes(np.all)(functools.partial(_truth, np.logical_and))
    computes(np.any)(functools.partial(_truth, np.logical_or))
    for function in (np.argmin, np.argmax, np.nanargmin, np.nanargmax):
        computes(function)(functools.partial(_position, function))


_register()
