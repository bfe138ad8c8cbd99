"""Raw memory and calls for code that Numba compiles, and the caching of that code."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Table = NDArray[np.int64]
_INDEX = ir.IntType(64)


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_INDEX] * len(arguments))
        unpacked = [builder.extract_value(values[1], k) for k in range(len(arguments))]
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return numba.void(address, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def at(_: Any, address: Any, kind: Any) -> Any:
    """Return a pointer, which can be indexed, to values of a NumPy type."""
    pointer = numba.types.CPointer(kind.instance_type)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(numba.int64, kind), generate


def compiled(function: Callable[..., None], signature: str) -> Any:
    """Compile a function, which takes seconds, or load it from Numba's cache."""
    try:
        native = numba.njit(nogil=True, cache=True)(function)
        try:
            native.compile(signature)
        except Exception:  # unpickling a damaged cache can raise anything
            native.recompile()  # which empties it
            native.compile(signature)
    except (RuntimeError, OSError):  # there is nowhere to write the cache
        return numba.njit(signature, nogil=True)(function)
    native.disable_compile()
    return native
