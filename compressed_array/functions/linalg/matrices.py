"""What the factorizations share: which calls they take, their operands, and their results."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._options import current_options
from ..._warnings import PerformanceWarning, warn
from ...array.array import wrap
from ...engine.regions import whole
from ...engine.source import Source
from ...kernels.linalg import lapack
from ...kernels.linalg.workspace import FileMatrix, Workspace
from ...kernels.protocol import Sliceable
from ...outofcore.sizes import format_size
from ...plan.elementwise import applied, cast
from ...plan.sources import Dense, fetch
from ...plan.view import rearranged, sliced
from ..products.contracting import team
from ..products.operands import Filed, Operand

SMALL_BYTES = 2**24
"""NumPy's copies of a matrix this small don't matter."""


def small_bytes() -> int:
    return min(SMALL_BYTES, current_options().memory // 8)


def double_bytes(x: Any) -> int:
    return int(math.prod(x.shape)) * (16 if x.dtype.kind == "c" else 8)


def is_small(*arrays: Any) -> bool:
    """Return whether these, in double precision, are a small share of the budget."""
    return sum(map(double_bytes, arrays)) <= small_bytes()


def is_for_numpy(*arrays: Any) -> bool:
    """Return whether NumPy had better take a call on these arrays."""
    unusual = any(x.dtype.kind not in "biufc" or not x.size or not x.ndim for x in arrays)
    return unusual or is_small(*arrays) or not lapack.is_available()


def result_dtype(*arrays: Any) -> np.dtype[Any]:
    """Return the dtype of NumPy's factors, or raise its TypeError."""
    return np.result_type(*[np.linalg.inv(np.ones((1, 1), x.dtype)) for x in arrays])


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy factors in double precision, whatever it returns."""
    return np.promote_types(dtype, float)


def operand(matrix: Any) -> Sliceable:
    """Return a matrix, or a vector as one column, as the kernels take it."""
    return Operand(matrix[:, None] if matrix.ndim == 1 else matrix).for_kernel(in_one_tile=False)


@contextlib.contextmanager
def workspace(dtype: np.dtype[Any], needed: int, factoring: int, pool: int) -> Iterator[Workspace]:
    """Yield the means for a plan of `needed` bytes: `factoring` of `pool` threads in LAPACK."""
    if needed > (memory := current_options().memory):
        warn(
            f"this factorization needs {format_size(needed)} at least, over the memory budget of "
            f"{format_size(memory)}",
            PerformanceWarning,
        )
    # NumPy's own factorizations report no floating-point errors.
    with team(factoring, pool) as mapper, np.errstate(all="ignore"):
        yield Workspace(working_dtype(dtype), memory // 8, pool, mapper)


def result(
    matrix: Sliceable,
    dtype: np.dtype[Any],
    *,
    turned: bool = False,
    conjugated: bool = False,
    vector: bool = False,
) -> Any:
    """Return a kernel's matrix as an ndarray if it is small, or else as a compressed array.

    One in a file is deferred: it takes no memory until it is stored.
    """
    values: Source
    values = Filed(matrix) if isinstance(matrix, FileMatrix) else Dense(np.asarray(matrix))
    if conjugated and dtype.kind == "c":
        values = applied(np.conjugate, values)
    if turned:
        values = rearranged(values, [1, 0])
    values = cast(sliced(values, [slice(None), 0]) if vector else values, dtype)
    if is_small(values):
        return np.ascontiguousarray(fetch(values, whole(values.shape)))
    return wrap(values, now=not isinstance(matrix, FileMatrix))
