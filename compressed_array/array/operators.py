"""Python's operators, as ufunc calls."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .base import ArrayBase
from .hooks import HOOKS
from .indexing import in_ram
from .inputs import Operands
from .results import expression, result_buffer

_Binary = Callable[[Any, Any], Any]


def _yields_to(other: Any) -> bool:
    """Return whether an ndarray would let `other` handle the operator: sparse, masked, matrix."""
    override = getattr(type(other), "__array_ufunc__", np.ndarray.__array_ufunc__)
    if override is np.ndarray.__array_ufunc__:
        return bool(getattr(other, "__array_priority__", 0) > 0)
    return override is None


def _forward(function: _Binary) -> _Binary:
    return lambda self, other: NotImplemented if _yields_to(other) else function(self, other)


def _reflected(ufunc: np.ufunc) -> _Binary:
    return lambda self, other: ufunc(other, self)


def _in_place(ufunc: np.ufunc) -> _Binary:
    return lambda self, other: ufunc(self, other, out=(self,))


def _numeric(ufunc: np.ufunc) -> tuple[_Binary, _Binary, _Binary]:
    return _forward(ufunc), _reflected(ufunc), _in_place(ufunc)


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: ufunc(self)


def _equality(ufunc: np.ufunc, compare: _Binary) -> _Binary:
    def method(self: Any, other: Any) -> Any:
        try:
            return ufunc(self, other)
        except TypeError:
            # The operator also compares records, and dtypes that have no common loop.
            operands = Operands([self, other])
            result = in_ram(result_buffer(expression(compare, operands), operands.borrowed))
            return result if result.shape else result[()]

    return _forward(method)


def _power(base: Any, exponent: Any, **out: Any) -> Any:
    """Take the shortcuts that `ndarray.__pow__` takes: their dtypes and last bits differ."""
    inexact = base.dtype.kind in "fc"
    if type(exponent) is int and exponent == 2:
        return np.square(base, **out)
    if type(exponent) is int and exponent == -1 and inexact:
        return np.reciprocal(base, **out)
    if type(exponent) is float and exponent == 0.5 and inexact:
        return np.sqrt(base, **out)
    return np.power(base, exponent, **out)


class Operators(ArrayBase):
    """Operators, and the two protocols through which NumPy hands its calls over."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return HOOKS["__array_ufunc__"](ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return HOOKS["__array_function__"](function, types, args, kwargs)

    __lt__, __le__ = _forward(np.less), _forward(np.less_equal)
    __gt__, __ge__ = _forward(np.greater), _forward(np.greater_equal)
    __eq__ = _equality(np.equal, operator.eq)
    __ne__ = _equality(np.not_equal, operator.ne)

    __add__, __radd__, __iadd__ = _numeric(np.add)
    __sub__, __rsub__, __isub__ = _numeric(np.subtract)
    __mul__, __imul__ = _forward(np.multiply), _in_place(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _numeric(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _numeric(np.floor_divide)
    __mod__, __rmod__, __imod__ = _numeric(np.remainder)
    __lshift__, __rlshift__, __ilshift__ = _numeric(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _numeric(np.right_shift)
    __and__, __rand__, __iand__ = _numeric(np.bitwise_and)
    __xor__, __rxor__, __ixor__ = _numeric(np.bitwise_xor)
    __or__, __ror__, __ior__ = _numeric(np.bitwise_or)
    __matmul__, __rmatmul__ = _forward(np.matmul), _reflected(np.matmul)
    __divmod__, __rdivmod__ = _forward(np.divmod), _reflected(np.divmod)
    __pow__, __rpow__ = _forward(_power), _reflected(np.power)

    def __rmul__(self: Any, other: Any) -> Any:
        # A matrix hands its product over to anything that isn't an ndarray.
        if isinstance(other, np.matrix):
            return other * np.asarray(self)
        return np.multiply(other, self)

    def __ipow__(self, other: Any) -> Any:
        return _power(self, other, out=(self,))

    def __imatmul__(self, other: Any) -> Any:
        if np.ndim(other) < 2 or not self.shape:
            raise ValueError(
                "inplace matrix multiplication requires the first operand to have at least one and "
                "the second at least two dimensions."
            )
        return np.matmul(self, other, out=(self,))  # type: ignore[call-overload]

    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))
