"""Complex arithmetic on pairs of traced real values, rounded as NumPy's array loops round it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Pair = tuple[Any, Any]


@functools.cache
def _numpy_fuses() -> bool:
    """Return whether NumPy's complex loops use fused multiply-adds on this processor."""
    z = np.full(64, complex(1 + 2**-30, 1 + 2**-30))
    return bool((z * z).real[0])


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    if not _numpy_fuses():
        return a * b + c
    return a.recording.emit("fma", a.dtype, a.number, b.number, a.recording.cast(c, a.dtype).number)


def _multiply(a: Pair, b: Pair) -> Pair:
    return _multiply_add(a[0], b[0], -(a[1] * b[1])), _multiply_add(a[0], b[1], a[1] * b[0])


def power(a: Pair, exponent: int) -> Pair:
    """By repeated squaring. NumPy's loop for this is scalar, and fuses nothing."""

    def times(a: Pair, b: Pair) -> Pair:
        return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]

    squares = [a]
    while exponent >> len(squares):
        squares.append(times(squares[-1], squares[-1]))
    return functools.reduce(times, [s for bit, s in enumerate(squares) if exponent >> bit & 1])


def _divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which scales by the larger part of the divisor."""
    flat, zero = abs(b[0]) >= abs(b[1]), (b[0] == 0) & (b[1] == 0)
    larger: Any = np.where(flat, b[0], b[1])
    smaller: Any = np.where(flat, b[1], b[0])
    ratio = smaller / larger
    scale = 1 / (larger + smaller * ratio)
    real = np.where(flat, a[0] + a[1] * ratio, a[0] * ratio + a[1]) * scale
    imaginary = np.where(flat, a[1] - a[0] * ratio, a[1] * ratio - a[0]) * scale
    return np.where(zero, a[0] / 0, real), np.where(zero, a[1] / 0, imaginary)


def _absolute(a: Pair) -> Any:
    x, y = abs(a[0]), abs(a[1])
    larger = np.maximum(x, y)
    ratio = np.where(larger == 0, 0, np.minimum(x, y) / larger)
    length = np.sqrt(_multiply_add(ratio, ratio, 1)) * larger
    return np.where((x == np.inf) | (y == np.inf), np.inf, length)


def _exp(a: Pair) -> Pair:
    length = np.exp(a[0])
    return length * np.cos(a[1]), length * np.sin(a[1])


UFUNCS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[0], a[1] - b[1]),
    "multiply": _multiply,
    "divide": _divide,
    "square": lambda a: _multiply(a, a),
    "positive": lambda a: a,
    "negative": lambda a: (-a[0], -a[1]),
    "conjugate": lambda a: (a[0], -a[1]),
    "absolute": _absolute,
    "exp": _exp,
    "equal": lambda a, b: (a[0] == b[0]) & (a[1] == b[1]),
    "not_equal": lambda a, b: (a[0] != b[0]) | (a[1] != b[1]),
    "isnan": lambda a: np.isnan(a[0]) | np.isnan(a[1]),
    "isfinite": lambda a: np.isfinite(a[0]) & np.isfinite(a[1]),
}
"""Each takes a pair for each operand, and returns a pair or one real value."""
