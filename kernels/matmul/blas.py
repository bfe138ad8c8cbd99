"""`c += a @ b` in place, which BLAS can do and NumPy has no call for.

The routine comes from the BLAS that NumPy itself is linked to. SciPy's copy would add a second
thread pool, and more resident memory than a small budget holds.
"""

import ctypes
import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PREFIXES = {np.dtype("f4"): "s", np.dtype("f8"): "d", np.dtype("c8"): "c", np.dtype("c16"): "z"}
# NumPy's OpenBLAS wheels, its Accelerate wheels, and builds on a system BLAS.
_SYMBOLS = ("scipy_cblas_{}gemm64_", "cblas_{}gemm$NEWLAPACK$ILP64", "cblas_{}gemm")
_ROW_MAJOR, _AS_IT_IS = 101, 111
_LARGEST_STRIDE = 2**31 - 1


def has_blas(dtype: np.dtype[Any]) -> bool:
    """Return whether BLAS multiplies matrices of `dtype`."""
    return dtype in _PREFIXES


@functools.cache
def _gemm(dtype: np.dtype[Any]) -> Any:
    """Return gemm with alpha and beta fixed at one, or None if it can't be reached."""
    if not has_blas(dtype):
        return None
    # Looking a symbol up in an extension module also searches the libraries that it links to.
    library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    names = [symbol.format(_PREFIXES[dtype]) for symbol in _SYMBOLS]
    if (name := next((name for name in names if hasattr(library, name)), None)) is None:
        return None
    real = ctypes.c_float if dtype.char in "fF" else ctypes.c_double
    one = (real * 2)(1, 0) if dtype.kind == "c" else real(1)
    routine = library[name]
    routine.restype = None

    def gemm(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]) -> None:
        # Sizes go in whole registers and stack slots, which suits 32-bit and 64-bit BLAS alike.
        sizes = map(ctypes.c_ssize_t, (*c.shape, len(b)))
        left, right, total = (
            (ctypes.c_void_p(x.ctypes.data), ctypes.c_ssize_t(x.strides[0] // x.itemsize))
            for x in (a, b, c)
        )
        routine(_ROW_MAJOR, _AS_IT_IS, _AS_IT_IS, *sizes, one, *left, *right, one, *total)

    return gemm


def is_row_major(matrices: NDArray[Any]) -> bool:
    """Return whether BLAS can use the last two axes where they lie."""
    between_rows, between_columns = matrices.strides[-2:]
    pitch, remainder = divmod(between_rows, matrices.itemsize)
    contiguous_rows = between_columns == matrices.itemsize and matrices.flags.aligned
    return contiguous_rows and not remainder and matrices.shape[-1] <= pitch <= _LARGEST_STRIDE


def add_product(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]) -> None:
    """Add `a @ b` to `c`, all non-empty matrices of one dtype, in scratch no larger than `a`."""
    gemm = _gemm(c.dtype)
    # Only NumPy's own loops act on np.errstate.
    unwatched = set(np.geterr().values()) <= {"ignore", "warn"}
    if gemm and unwatched and all(map(is_row_major, (a, b, c))):
        gemm(a, b, c)
        return
    rows = max(1, a.size // c.shape[1])
    for start in range(0, len(c), rows):
        c[start : start + rows] += a[start : start + rows] @ b
