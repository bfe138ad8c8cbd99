"""Functions that need no values."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..array.array import CompressedArray
from ..array.lending import lent_view
from .building import stand_in
from .table import implements


def _on_stand_ins(function: Callable[..., Any]) -> None:
    @implements(function, kind="metadata")
    def handler(*args: Any, **kwargs: Any) -> Any:
        return function(*map(stand_in, args), **{k: stand_in(v) for k, v in kwargs.items()})


for _function in (
    np.shape,
    np.ndim,
    np.size,
    np.result_type,
    np.can_cast,
    np.common_type,
    np.iscomplexobj,
    np.isrealobj,
    np.diag_indices_from,
    np.tril_indices_from,
    np.triu_indices_from,
    np.einsum_path,
):
    _on_stand_ins(_function)


@implements(np.min_scalar_type, kind="metadata")
def min_scalar_type(a: Any) -> Any:
    return np.min_scalar_type(stand_in(a) if a.shape else a[()])


def _addresses(array: CompressedArray) -> Any:
    """Return what NumPy sees as an array at this layout's addresses. Nothing may read it."""
    offset, shape, strides, dtype = array._layout
    # Bytes, because NumPy 2.1 can crash on a void type with no "descr".
    interface = {"shape": shape, "strides": strides, "typestr": f"|S{dtype.itemsize}"}
    return types.SimpleNamespace(
        __array_interface__=interface | {"version": 3, "data": (4096 + offset, True)}
    )


def _overlap(function: Callable[..., Any], a: Any, b: Any, *args: Any, **kwargs: Any) -> bool:
    if isinstance(a, CompressedArray) and isinstance(b, CompressedArray):
        return a._buffer is b._buffer and function(_addresses(a), _addresses(b), *args, **kwargs)
    a, b = lent_view(a), lent_view(b)
    is_apart = isinstance(a, CompressedArray) or isinstance(b, CompressedArray)
    return not is_apart and function(a, b, *args, **kwargs)


@implements(np.shares_memory, kind="metadata")
def shares_memory(a: Any, b: Any, *args: Any, **kwargs: Any) -> bool:
    return _overlap(np.shares_memory, a, b, *args, **kwargs)


@implements(np.may_share_memory, kind="metadata")
def may_share_memory(a: Any, b: Any, *args: Any, **kwargs: Any) -> bool:
    # Code such as `Generator.permutation` asks this of `np.asarray(x)` and `x`, and copies the
    # former before writing only if the answer is yes.
    for dense, other in ((a, b), (b, a)):
        if isinstance(dense, np.ndarray) and dense.flags.owndata and not dense.flags.writeable:
            return (dense.shape, dense.dtype) == (other.shape, other.dtype)
    return _overlap(np.may_share_memory, a, b, *args, **kwargs)
