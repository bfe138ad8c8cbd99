"""Copies, the `*_like` family, and NumPy's constructors when they are given `like=`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..array import creation
from ..array.array import CompressedArray
from ..array.exporting import caller_needs_ndarrays
from ..array.results import option_codec
from ..array.rounding import succeed
from ..plan.layout import as_shape
from .building import any_array, compressed, pointwise, stand_in
from .fallback import run_dense
from .table import implements


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return a.copy(order or "K")


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> Any:
    np.empty(0, device=device)
    return x.astype(dtype, copy=copy)


def _filled(shape: Any, dtype: Any, axes: list[int], fill: Any, codec: Any = None) -> Any:
    """Return a new array whose axes, slowest first, are `axes`. A `fill` of None is zero bytes."""
    sides = [shape[axis] for axis in axes]
    array: Any
    if fill is None or np.ndim(fill):
        array = creation.zeros(sides, dtype, codec=codec)
    else:
        array = creation.full(sides, fill, dtype, codec=codec)
    array._owning(np.argsort(axes).tolist())
    if np.ndim(fill):
        np.copyto(array, fill, casting="unsafe")
    return array


def _like(
    a: Any,
    fill: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    device: Any = None,
) -> Any:
    model = np.empty_like(np.empty(0, a.dtype), dtype, order, subok, device=device)
    if model.dtype.hasobject or model.ndim > 1:
        return NotImplemented
    sides = a.shape if shape is None else as_shape(shape)
    letter = (order or "K").upper()
    if letter == "K" and len(sides) == a.ndim and not a.flags.c_contiguous:
        axes = sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis]))
    else:
        backwards = letter == "F" or (letter == "A" and a.flags.fnc)
        axes = list(range(len(sides)))[:: -1 if backwards else 1]
    if caller_needs_ndarrays():
        dense = np.zeros([sides[k] for k in axes], model.dtype).transpose(np.argsort(axes).tolist())
        if fill is not None:
            np.copyto(dense, fill, casting="unsafe")
        return dense
    succeed(array := _filled(sides, model.dtype, axes, fill, option_codec(model.dtype)), a)
    return array


@implements(np.empty_like)
def empty_like(prototype: Any, *args: Any, **kwargs: Any) -> Any:
    return _like(prototype, None, *args, **kwargs)


@implements(np.zeros_like)
def zeros_like(a: Any, *args: Any, **kwargs: Any) -> Any:
    return _like(a, None, *args, **kwargs)


@implements(np.ones_like)
def ones_like(a: Any, *args: Any, **kwargs: Any) -> Any:
    return _like(a, 1, *args, **kwargs)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    return _like(a, np.array(None) if fill_value is None else fill_value, *args, **kwargs)


def _new(shape: Any, fill: Any, dtype: Any = None, order: Any = "C", device: Any = None) -> Any:
    model = np.empty(0, dtype, order, device=device)
    if model.dtype.hasobject or model.ndim > 1:
        return NotImplemented
    sides = as_shape(shape)
    axes = list(range(len(sides)))
    return _filled(sides, model.dtype, axes[::-1] if order in ("F", "f") else axes, fill)


@implements(np.zeros, np.empty)
def zeros(shape: Any, *args: Any, **kwargs: Any) -> Any:
    return _new(shape, None, *args, **kwargs)


@implements(np.ones)
def ones(shape: Any, *args: Any, **kwargs: Any) -> Any:
    return _new(shape, 1, *args, **kwargs)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    dtype = any_array(fill_value).dtype if dtype is None else dtype
    return _new(shape, np.array(None) if fill_value is None else fill_value, dtype, *args, **kwargs)


def banded(compare: Callable[..., Any], rows: int, columns: int, k: Any) -> Any:
    """Return the deferred matrix of `compare(row, column - k)`."""
    rows, columns = np.broadcast_to(0, (rows, columns)).shape
    return pointwise(
        compare, compressed(np.arange(rows))[:, None], compressed(np.arange(columns) - k)
    )


@implements(np.eye)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", device: Any = None
) -> Any:
    np.empty(0, dtype, order, device=device)
    if np.dtype(dtype).kind not in "biufc":
        return NotImplemented
    return banded(np.equal, N, N if M is None else M, operator.index(k)).astype(dtype, order)


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return banded(np.greater_equal, N, N if M is None else M, k).astype(dtype)


def _compressing(function: Callable[..., Any]) -> None:
    """Register a constructor that builds its result in NumPy, which is then compressed."""

    @implements(function, kind="dense, then compressed")
    def handler(*args: Any, **kwargs: Any) -> Any:
        made = run_dense(function, f"numpy.{function.__name__}", args, kwargs)
        plain = type(made) is np.ndarray and not made.dtype.hasobject
        if plain and made.flags.fnc:
            return CompressedArray(made.T)._owning(list(range(made.ndim))[::-1])
        return CompressedArray(made) if plain else made


for _function in (
    np.arange,
    np.array,
    np.ascontiguousarray,
    np.asfortranarray,
    np.frombuffer,
    np.fromfile,
    np.fromfunction,
    np.fromiter,
    np.fromstring,
    np.genfromtxt,
    np.loadtxt,
    np.require,
):
    _compressing(_function)


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, **kwargs: Any) -> Any:
    copy = kwargs.pop("copy", None)
    if isinstance(a, CompressedArray):
        model = np.asarray(stand_in(a)[(slice(0),) * a.ndim or ...], dtype, copy=copy, **kwargs)
        return a.astype(model.dtype if dtype is None else dtype, order, copy=bool(copy))
    if copy is not None and not copy:
        raise ValueError("a compressed array can't be made from another object without a copy")
    made = np.asarray(a, dtype, order, **kwargs)
    return made if made.dtype.hasobject else CompressedArray(made)
