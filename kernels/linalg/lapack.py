"""The routines of NumPy's own LAPACK that it has no call for, in place on column-major matrices.

SciPy's copy would add a dependency and a second thread pool, and its wrappers copy submatrices.
"""

import ctypes
import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[Any]

# NumPy's OpenBLAS wheels, its Accelerate wheels, and builds on a system LAPACK.
_SYMBOLS = {"scipy_{}_64_": "i8", "{}$NEWLAPACK$ILP64": "i8", "{}_64_": "i8", "{}_": "i4"}


@functools.cache
def _library() -> tuple[ctypes.CDLL, str | None]:
    # Looking a symbol up in an extension module also searches the libraries that it links to.
    library = ctypes.CDLL(importlib.import_module("numpy.linalg._umath_linalg").__file__)
    return library, next((s for s in _SYMBOLS if hasattr(library, s.format("dgeqrt"))), None)


def is_available() -> bool:
    """Return whether NumPy was built with a whole LAPACK."""
    return _library()[1] is not None


def _integers(count: int) -> NDArray[Any]:
    return np.zeros(count, _SYMBOLS[str(_library()[1])])


def _call(name: str, dtype: np.dtype[Any], *arguments: str | int | float | NDArray[Any]) -> None:
    """Call a routine of float64 or complex128. A matrix brings its leading dimension along."""
    library, symbol = _library()
    integer = _integers(0).dtype
    values: list[NDArray[Any]] = []
    for argument in arguments:
        if not isinstance(argument, np.ndarray):
            kinds: dict[type, Any] = {str: "S1", float: dtype, int: integer}
            values.append(np.array(argument, kinds[type(argument)]))
            continue
        values.append(argument)
        if argument.ndim == 2:
            down, across = argument.strides
            assert argument.dtype == dtype and (down == dtype.itemsize or len(argument) == 1)
            values.append(np.array(max(across // dtype.itemsize, len(argument), 1), integer))
    lengths = [ctypes.c_size_t(1) for argument in arguments if isinstance(argument, str)]
    routine = getattr(library, str(symbol).format(("z" if dtype.kind == "c" else "d") + name))
    routine(*[ctypes.c_void_p(value.ctypes.data) for value in values], *lengths)


def empty(rows: int, columns: int, dtype: np.dtype[Any]) -> Matrix:
    """Return a column-major matrix whose columns don't share cache sets."""
    return np.empty((columns, rows + 8 * (rows % 64 == 0)), dtype).T[:rows]


def subtract_product(turn: str, a: Matrix, b: Matrix, c: Matrix) -> None:
    """Do `c -= a.T @ b`, with `a` conjugated too if `turn` is "C" and not "T"."""
    if c.size:
        _call("gemm", c.dtype, turn, "N", *c.shape, len(b), -1.0, a, b, 1.0, c)


def subtract_gram(a: Matrix, c: Matrix) -> None:
    """Do `c -= a.conj().T @ a`, in the upper triangle alone."""
    name = "herk" if c.dtype.kind == "c" else "syrk"
    _call(name, c.dtype, "U", "C", len(c), len(a), -1.0, a, 1.0, c)


def solve_triangle(half: str, turn: str, a: Matrix, b: Matrix, unit: bool = False) -> None:
    """Divide `b` from the left by the "U" or "L" half of `a`, turned as in `subtract_product`."""
    if b.size:
        _call("trsm", b.dtype, "L", half, turn, "U" if unit else "N", *b.shape, 1.0, a, b)


def cholesky(a: Matrix) -> bool:
    """Replace the upper triangle by its factor, and return whether it was positive definite."""
    _call("potrf", a.dtype, "U", len(a), a, info := _integers(1))
    return not info[0]


def lu(a: Matrix) -> NDArray[Any] | None:
    """Replace a tall matrix by its factors. Return the row swaps, from 1, or None if singular."""
    _call("getrf", a.dtype, *a.shape, a, swaps := _integers(a.shape[1]), info := _integers(1))
    return None if info[0] else swaps


def swap_rows(a: Matrix, swaps: NDArray[Any]) -> None:
    """Make the swaps that `lu` returned."""
    _call("laswp", a.dtype, a.shape[1], a, 1, len(swaps), swaps, 1)


def reflect(a: Matrix, group: int) -> Matrix:
    """Replace `a` by R and the reflectors V. Return T, where each `group` is `I - V T V*`."""
    group = min(group, *a.shape)
    t, work = np.zeros((min(a.shape), group), a.dtype).T, np.empty(group * a.shape[1], a.dtype)
    _call("geqrt", a.dtype, *a.shape, group, a, t, work, _integers(1))
    return t


def apply_reflectors(v: Matrix, t: Matrix, b: Matrix) -> None:
    """Multiply `b` from the left by the inverse of the Q that `reflect` found."""
    turn, work = "C" if b.dtype.kind == "c" else "T", np.empty(len(t) * b.shape[1], b.dtype)
    _call("gemqrt", b.dtype, "L", turn, *b.shape, t.shape[1], len(t), v, t, b, work, _integers(1))
