"""Cholesky factors, solutions, inverses and determinants."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ..._options import current_options
from ..._threads import thread_count
from ...kernels.linalg import square as kernel
from ...kernels.linalg.workspace import Workspace
from ...outofcore.tune.linalg import plan_square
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

_SlogdetResult: Any = type(np.linalg.slogdet([[1]]))


def _takes(a: Any, *sides: Any) -> bool:
    if a.ndim != 2 or is_for_numpy(a, *sides):
        return False
    if a.shape[0] != a.shape[1]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return True


@contextlib.contextmanager
def _planned(a: Any, dtype: np.dtype[Any]) -> Iterator[tuple[int, int, Workspace]]:
    plan = plan_square(len(a), working_dtype(dtype).itemsize, current_options().memory)
    with workspace(dtype, plan.memory_bytes, 1, thread_count()) as space:
        yield plan.panel, plan.strip, space


@implements_for_stacks(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    if not _takes(a):
        return NotImplemented
    with _planned(a, dtype := result_dtype(a)) as plan:
        lower = kernel.cholesky(operand(a.T if upper else a), *plan)
    return result(lower, dtype, turned=upper)


@implements_for_stacks(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    if not _takes(a, b):
        return NotImplemented
    dtype = result_dtype(a, b)
    if len(b) != len(a):
        raise ValueError(f"solve: a has shape {a.shape}, so b needs {len(a)} rows, not {len(b)}")
    with _planned(a, dtype) as plan:
        x = kernel.LU(operand(a), *plan).solve(operand(b))
    return result(x, dtype, vector=b.ndim == 1)


@implements_for_stacks(np.linalg.inv)
def inv(a: Any) -> Any:
    if not _takes(a):
        return NotImplemented
    with _planned(a, dtype := result_dtype(a)) as plan:
        inverse = kernel.LU(operand(a), *plan).solve(None)
    return result(inverse, dtype)


def _slogdet(a: Any, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    with _planned(a, dtype) as plan:
        try:
            return kernel.LU(operand(a), *plan).slogdet()
        except LinAlgError:
            return 0.0, -np.inf


@implements_for_stacks(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    if not _takes(a):
        return NotImplemented
    sign, logarithm = _slogdet(a, dtype := result_dtype(a))
    return _SlogdetResult(dtype.type(sign), real_dtype(dtype).type(logarithm))


@implements_for_stacks(np.linalg.det)
def det(a: Any) -> Any:
    if not _takes(a):
        return NotImplemented
    sign, logarithm = _slogdet(a, dtype := result_dtype(a))
    return dtype.type(sign * np.exp(logarithm))
