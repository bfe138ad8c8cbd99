"""QR, and what follows from the singular values of R. A wide matrix is factored transposed."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._options import current_options
from ..._threads import thread_count
from ...codecs.base import Array
from ...kernels.linalg.tall import TallQR, project
from ...kernels.linalg.workspace import Workspace
from ...kernels.protocol import Sliceable, block_shape_of
from ...outofcore.tune.linalg import TallPlan, plan_tall
from ..building import ABSENT
from ..table import implements
from .matrices import (
    is_for_numpy,
    operand,
    real_dtype,
    result,
    result_dtype,
    working_dtype,
    workspace,
)
from .stacks import implements_for_stacks

_QRResult: Any = type(np.linalg.qr([[1]]))
_SVDResult: Any = type(np.linalg.svd([[1]]))


def is_oblong(a: Any) -> bool:
    """Return whether this is a large matrix whose R is at most half its size."""
    return a.ndim == 2 and not is_for_numpy(a) and max(a.shape) >= 2 * min(a.shape)


def is_wide(a: Any) -> bool:
    return bool(a.shape[0] < a.shape[1])


def upright(a: Any) -> Sliceable:
    return operand(a.T if is_wide(a) else a)


@contextlib.contextmanager
def planned(
    a: Sliceable, dtype: np.dtype[Any], b: Sliceable | None = None
) -> Iterator[tuple[TallPlan, Workspace]]:
    """Yield the tiles and the means to factor `a`, with the right-hand sides `b`."""
    (unit, _), (down, across) = (
        (1, 1) if x is None else block_shape_of(x) or (1, 1) for x in (a, b)
    )
    count, itemsize = 0 if b is None else b.shape[1], working_dtype(dtype).itemsize
    blocks = down if count > a.shape[1] else unit, across
    plan = plan_tall(a.shape, count, blocks, itemsize, current_options().memory, thread_count())
    with workspace(dtype, plan.memory_bytes, plan.threads, plan.threads) as space:
        yield plan, space


@contextlib.contextmanager
def factored(a: Any, dtype: np.dtype[Any]) -> Iterator[TallQR]:
    """Yield the factors of `a`, or of its transpose if it is wide."""
    with planned(matrix := upright(a), dtype) as (plan, space):
        yield TallQR(matrix, plan.rows, space)


def _triangle(a: Any) -> Array:
    """Return R alone, in double precision. It has the singular values of `a`."""
    with planned(matrix := upright(a), result_dtype(a)) as (plan, space):
        return project(matrix, None, plan.rows, plan.width, space)[0]


@implements_for_stacks(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    modes = ("reduced", "r", "complete") if a.ndim == 2 and is_wide(a) else ("reduced", "r")
    if not is_oblong(a) or mode not in modes:
        return NotImplemented
    dtype = result_dtype(a)
    if is_wide(a):
        q, r = _wide_qr(a, dtype)
    elif mode == "r":
        r = _triangle(a)
    else:
        with factored(a, dtype) as factors:
            q, r = factors.times(np.eye(a.shape[1])), factors.r
    return result(r, dtype) if mode == "r" else _QRResult(result(q, dtype), result(r, dtype))


def _wide_qr(a: Any, dtype: np.dtype[Any]) -> tuple[Sliceable, Sliceable]:
    """Q is that of the leading square, and the rest of R is a product."""
    (m, n), matrix = a.shape, operand(a)
    rows = slice(0, m)
    with planned(upright(a), dtype) as (plan, space):
        q, corner = np.linalg.qr(np.asarray(matrix[rows, rows], space.dtype))
        inverse, r = q.conj().T, space.zeros(m, n, plan.rows)

        def multiply(start: int) -> None:
            columns = slice(start, min(n, start + plan.rows))
            band = inverse @ matrix[rows, columns]
            if not start:
                band[:, :m] = corner
            r[rows, columns] = band

        space.parallel_map(multiply, range(0, n, plan.rows))
    return q, r


@implements_for_stacks(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not is_oblong(a) or hermitian or (compute_uv and full_matrices):
        return NotImplemented
    dtype, wide = result_dtype(a), is_wide(a)
    if not compute_uv:
        return np.linalg.svdvals(_triangle(a)).astype(real_dtype(dtype))
    with factored(a, dtype) as factors:
        u, s, vh = np.linalg.svd(factors.r)
        long, short = (result(x, dtype, turned=wide) for x in (factors.times(u), vh))
    s = s.astype(real_dtype(dtype))
    return _SVDResult(short, s, long) if wide else _SVDResult(long, s, short)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return np.linalg.svd(x, compute_uv=False)


@implements_for_stacks(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ABSENT) -> Any:
    given = [x for x in (rcond, rtol) if x is not None and x is not ABSENT]
    if not is_oblong(a) or hermitian or any(map(np.ndim, given)):
        return NotImplemented
    dtype = np.linalg.pinv(np.ones((1, 1), a.dtype), rcond, rtol=rtol).dtype
    if not given:
        given = [1e-15 if rtol is ABSENT else max(a.shape) * np.finfo(a.dtype).eps]
    with factored(a, dtype) as factors:
        adjoint = factors.times(np.linalg.pinv(factors.r, given[0]).conj().T)
    return result(adjoint, dtype, turned=not is_wide(a), conjugated=True)


@implements_for_stacks(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if not is_oblong(A) or hermitian:
        return NotImplemented
    if tol is None and rtol is None:
        rtol = max(A.shape) * np.finfo(result_dtype(A)).eps
    return np.linalg.matrix_rank(_triangle(A), tol, rtol=rtol)


@implements_for_stacks(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    if not is_oblong(x) or p not in (None, 2, -2):
        return NotImplemented
    return np.linalg.cond(_triangle(x), p).astype(real_dtype(result_dtype(x)))
