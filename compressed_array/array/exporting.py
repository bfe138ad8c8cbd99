"""What other code gets when it asks for an ndarray or a buffer: a loan, or else a copy."""

import types
from typing import Any

import numpy as np

from .._options import current_options
from .._warnings import PerformanceWarning, outer_frame, warn
from ..codecs.base import Array
from ..engine._engine import use_loans
from ..outofcore.sizes import format_size
from ..plan.targets import check_fits
from .lending import NATIVE_LOAN, can_lend, lend
from .vectorizing import stand_in, takes_stand_in

Caller = types.FrameType | None

_LARGEST_VIEWED = 2**26
_ALWAYS_AFFORDABLE = 2**16

_GIVEN_COPIES = ("compressed_array", "pandas")
"""Our own operands must be safe from the call's writes. pandas would copy a true ndarray itself."""

_COMPILED = ("skimage",)
"""It makes arrays like its input, and has code fill them that is compiled for ndarrays alone."""

_ONLY_READING = (
    "skimage.filters.rank.generic",
    "skimage.morphology.max_tree",
    "skimage.util._map_array",
)
"""Their compiled code demands writable memory, but writes only to `out` or `output`."""

use_loans(NATIVE_LOAN, _GIVEN_COPIES, _COMPILED)


def caller_needs_ndarrays() -> bool:
    """Return whether `np.zeros_like` and its kin must give the caller ndarrays."""
    return _package_of(outer_frame()[0]) in _COMPILED


def as_ndarray(
    array: Any, dtype: Any = None, copy: bool | None = None, caller: Caller = None
) -> Array:
    """Return what `__array__` does."""
    array._note_leaving()
    if takes_stand_in(array, caller):
        return stand_in(array, caller)
    is_cast, package = dtype is not None and np.dtype(dtype) != array.dtype, _package_of(caller)
    if not (copy or is_cast or package in _GIVEN_COPIES) and can_lend(array):
        if array._buffer.loan is None:
            _check_budget(array.nbytes, is_new=array._buffer.plain is None)
        if (alias := lend(array)) is not None:
            return alias
    if copy is not None and not copy:
        raise ValueError(
            "only a whole array, in RAM or in a writable file, can become an ndarray without a copy"
        )
    if package != "compressed_array":
        _check_budget(array.nbytes, is_new=True)
    dense: Array = array._dense()
    if is_cast:
        return dense.astype(dtype)
    if not (copy or _only_reads(caller, array)):
        # A write that could never reach the array must not seem to succeed.
        dense.flags.writeable = False
    return dense


def exported(array: Any, is_general: bool, caller: Caller) -> Array:
    """Return the ndarray whose buffer is an array's.

    NumPy makes the same general request as `memoryview` before it tries `__array__`. That is
    refused wherever NumPy would lose by it: a dtype's details, or a large copy too many.
    """
    is_number = array.dtype.kind in "biufc" and array.dtype.metadata is None
    is_compiled = is_number and _package_of(caller) in _COMPILED
    if is_compiled and (can_lend(array) or _only_reads(caller, array)):
        return as_ndarray(array, caller=caller)  # it has no other way to the values
    if is_general:
        largest = min(_LARGEST_VIEWED, _budget())
        is_lent = can_lend(array) and _package_of(caller) not in _GIVEN_COPIES
        if not (is_number and is_lent and array.nbytes <= largest) or takes_stand_in(array, caller):
            raise BufferError(
                f"only a whole array of numbers, of up to {format_size(largest)}, has a "
                "memoryview, unless its file is read-only; take that of np.asarray(a)"
            )
    return as_ndarray(array)


def _only_reads(caller: Caller, array: Any) -> bool:
    """Return whether a writable copy is as good to the caller as the array itself."""
    if caller is None or caller.f_globals.get("__name__") not in _ONLY_READING:
        return False
    results = [caller.f_locals.get(name) for name in ("out", "output")]
    return all(getattr(result, "_buffer", None) is not array._buffer for result in results)


def _package_of(caller: Caller) -> str:
    """Return the package that asks for itself, and not for whoever called its own `__array__`."""
    if caller is None or caller.f_code.co_name == "__array__":
        return ""
    return str(caller.f_globals.get("__name__", "")).partition(".")[0]


def _budget() -> int:
    return max(current_options().memory, _ALWAYS_AFFORDABLE)


def _check_budget(nbytes: int, is_new: bool) -> None:
    """Raise if dense values can't fit, and warn if they exceed the budget."""
    if nbytes > _budget():
        remedy = "work on slices of the array, or use ca.map_overlap"
        check_fits(nbytes * is_new, "a dense copy", remedy)
        warn(
            f"a compressed array becomes an ndarray of {format_size(nbytes)}, over the memory "
            f"budget of {format_size(current_options().memory)}; {remedy}",
            PerformanceWarning,
        )
