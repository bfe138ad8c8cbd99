"""Finding NumPy's own inner loop for an operation, and the dtypes that it takes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codecs import Quantize
from ..codecs.streams import NATIVE_DTYPES
from ..engine.program import Op
from ..engine.source import Source
from .graph import Kernel, Returning, Rounder, copy_kernel

_WEAK = (int, float, complex)
_QUICK_NAMES = """add subtract multiply divide negative positive absolute square sqrt reciprocal
conjugate maximum minimum clip less less_equal greater greater_equal equal not_equal isnan isfinite
logical_and logical_or logical_not bitwise_and bitwise_or bitwise_xor invert"""
_QUICK = frozenset(_QUICK_NAMES.split())
_SLOW_COST = 6


class Lowered(NamedTuple):
    """An operation as one step, which takes its operands in these dtypes. No `op` is a cast."""

    op: Op | None
    details: Any
    inputs: tuple[np.dtype[Any], ...]
    output: np.dtype[Any]


def cost_of(kernel: Kernel, lowered: Lowered | None) -> int:
    """Return about how many additions the kernel is worth."""
    is_slow = type(kernel) is np.ufunc and kernel.__name__ not in _QUICK
    return _SLOW_COST if is_slow or lowered is None else 1


def is_numpys(ufunc: np.ufunc) -> bool:
    """Return False for SciPy's and users' ufuncs, which have error modes of their own."""
    return getattr(np, ufunc.__name__, None) is ufunc or ufunc.__name__ == "clip"


def can_cast(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Return whether the engine converts between these as NumPy does."""
    if source == target:
        return not source.hasobject and source.itemsize > 0
    are_plain = all(
        dtype.char in "?bBhHiIlLqQfdFD" and dtype.isnative for dtype in (source, target)
    )
    return are_plain and (source.kind != "c" or target.kind == "c")


@functools.lru_cache(maxsize=1024)
def find_loop(ufunc: np.ufunc, dtypes: tuple[Any, ...]) -> Lowered | None:
    """Return the loop that the ufunc would choose. `dtypes` has the types of Python's scalars."""
    if ufunc.nout != 1 or ufunc.signature is not None or not is_numpys(ufunc):
        return None
    try:
        *inputs, output = ufunc.resolve_dtypes((*dtypes, None))
    except TypeError:
        return None
    signature = "".join([dtype.char for dtype in inputs]) + "->" + output.char
    if signature not in ufunc.types or not all(d.kind in "biufcmM" for d in (*inputs, output)):
        return None
    return Lowered(Op.LOOP, (ufunc, ufunc.types.index(signature)), tuple(inputs), output)


def _kind_of(operand: Any, integers: np.dtype[Any] | None) -> Any:
    if type(operand) is int and integers is not None and _holds(integers, operand):
        return integers  # which NumPy's comparisons would take as an object
    if type(operand) in _WEAK:
        return type(operand)
    return operand.dtype if isinstance(operand, Source) else np.asarray(operand).dtype


def _holds(dtype: np.dtype[Any], number: int) -> bool:
    bits = 8 * dtype.itemsize - (dtype.kind == "i")
    return (-(1 << bits) if dtype.kind == "i" else 0) <= number < 1 << bits


def _ufunc_loop(ufunc: np.ufunc, operands: Sequence[Any]) -> Lowered | None:
    dtypes = [operand.dtype for operand in operands if isinstance(operand, Source)]
    is_lone = len(dtypes) == 1 and len(operands) == 2 and dtypes[0].kind in "iu"
    integers = dtypes[0] if is_lone and dtypes[0].isnative else None
    loop = find_loop(ufunc, tuple([_kind_of(operand, integers) for operand in operands]))
    if loop is None:
        return None
    for operand, dtype in zip(operands, loop.inputs, strict=True):
        if type(operand) is int and dtype.kind in "iu" and not _holds(dtype, operand):
            return None
    # This loop raises by itself, for a negative exponent.
    may_raise = ufunc is np.power and loop.output.kind == "i"
    return None if may_raise and (isinstance(operands[1], Source) or operands[1] < 0) else loop


def lower(kernel: Kernel, operands: Sequence[Any], dtype: np.dtype[Any]) -> Lowered | None:
    """Return the step for a kernel, or None if only Python can run it."""
    function = kernel.function if type(kernel) is Returning else None
    lowered = None
    if type(kernel) is np.ufunc:
        lowered = _ufunc_loop(kernel, operands)
    elif kernel is copy_kernel:
        lowered = Lowered(None, None, (dtype,), dtype)
    elif function is np.where and dtype.kind in "biufc":
        lowered = Lowered(Op.SELECT, None, (np.dtype(bool), dtype, dtype), dtype)
    elif type(kernel) is Rounder and isinstance(kernel.codec, Quantize) and dtype in NATIVE_DTYPES:
        lowered = Lowered(Op.ROUND, kernel.codec.native_rounding(), (dtype,), dtype)
    if lowered is None or not can_cast(lowered.output, dtype):
        return None
    pairs = zip(operands, lowered.inputs, strict=True)
    fits = all(can_cast(v.dtype, wanted) for v, wanted in pairs if isinstance(v, Source))
    return lowered if fits else None
