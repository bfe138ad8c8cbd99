"""Python's operators, as ufunc calls."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..codecs.base import Array
from .base import ArrayBase
from .buffer import Buffer
from .hooks import HOOKS
from .indexing import in_ram
from .inputs import Operands
from .results import expression, operation_buffer, option_codec, result_buffer
from .rounding import Lineage, result_rounding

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


def _matrix_aware_multiply(self: Any, other: Any) -> Any:
    # A matrix hands its product over to anything that isn't an ndarray.
    return other * np.asarray(self) if isinstance(other, np.matrix) else np.multiply(other, self)


_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "xor": np.bitwise_xor,
    "or": np.bitwise_or,
    "matmul": np.matmul,
    "pow": np.power,
}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _forward(ufunc) for name, ufunc in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"r{name}": _reflected(ufunc) for name, ufunc in _ARITHMETIC.items()},
    **{f"i{name}": _in_place(ufunc) for name, ufunc in _ARITHMETIC.items()},
    "eq": _equality(np.equal, operator.eq),
    "ne": _equality(np.not_equal, operator.ne),
    "rmul": _matrix_aware_multiply,
    "pow": _forward(_power),
    "ipow": lambda self, other: _power(self, other, out=(self,)),
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


class Operators(ArrayBase):
    """Operators and NumPy's two protocols, for operands that native code can't hand to NumPy."""

    def _operate(self, name: str, *other: Any) -> Any:
        return _OPERATORS[name](self, *other)

    def _ufunc(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return HOOKS["__array_ufunc__"](ufunc, method, inputs, kwargs)

    def _function(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return HOOKS["__array_function__"](function, types, args, kwargs)

    def _adopt(self, temporary: Array) -> Any:
        """Return an array over an ndarray that nothing else has, so that a result can wait."""
        return in_ram(Buffer.of_values(temporary))

    def _with_tolerance(self, *operands: Any) -> Any:
        """Round a new, resident result as the tolerance option says."""
        buffer = self._buffer
        if (codec := option_codec(self.dtype)) is None:
            return self
        values = buffer.readable()
        if buffer.plain is None or buffer.is_plain:
            return in_ram(operation_buffer(values, Lineage(*buffer.lineage), operands, True))
        rounder, history = result_rounding(codec, values, Lineage(*buffer.lineage), operands)
        rounder.round(buffer.plain)
        buffer.use_codec(codec, history)
        buffer.streams = None
        vars(buffer).pop("_template", None)
        return self

    __divmod__, __rdivmod__ = _forward(np.divmod), _reflected(np.divmod)

    def __imatmul__(self, other: Any) -> Any:
        if np.ndim(other) < 2 or not self.shape:
            raise ValueError(
                "inplace matrix multiplication requires the first operand to have at least one and "
                "the second at least two dimensions."
            )
        return np.matmul(self, other, out=(self,))  # type: ignore[call-overload]

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))
