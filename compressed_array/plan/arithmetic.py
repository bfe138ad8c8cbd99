"""Chains of float arithmetic, run as one native call with their temporaries in the L1 cache.

IEEE 754 fixes the result of each of these operations, so the bits are NumPy's.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine._loops import ffi, lib
from ..engine.scratch import Scratch
from ..engine.source import Source

_OPERATIONS: dict[Any, int] = {
    np.add: lib.ADD,
    np.subtract: lib.SUBTRACT,
    np.multiply: lib.MULTIPLY,
    np.square: lib.MULTIPLY,
    np.divide: lib.DIVIDE,
    np.negative: lib.NEGATE,
    np.absolute: lib.ABSOLUTE,
    np.sqrt: lib.SQRT,
}
_ERRORS = {
    "divide": lib.DIVIDE_BY_ZERO,
    "over": lib.OVERFLOWED,
    "under": lib.UNDERFLOWED,
    "invalid": lib.INVALID,
}
_DTYPES = np.dtype("f4"), np.dtype("f8")

Link = tuple[np.ufunc, list[int]]
"""A ufunc and its arguments, numbered: the arrays, the constants, then the links' results."""


def is_arithmetic(kernel: Any, operands: Sequence[Any], dtype: np.dtype[Any]) -> bool:
    """Return whether NumPy would compute this wholly in `dtype`, by an operation known here."""
    if type(kernel) is not np.ufunc or kernel not in _OPERATIONS or dtype not in _DTYPES:
        return False
    return all(
        operand.dtype == dtype
        if isinstance(operand, Source)
        else isinstance(operand, int | float | np.floating | np.integer)
        and -(2**53) < operand < 2**53
        and np.result_type(dtype, operand) == dtype
        for operand in operands
    )


class Chain:
    """The kernel for a list of links."""

    def __init__(
        self,
        links: Sequence[Link],
        array_count: int,
        constants: Sequence[Any],
        dtype: np.dtype[Any],
        errors: Mapping[str, Any],
    ) -> None:
        self._constants, given = constants, array_count + len(constants)
        last_use = {n: at for at, (_, arguments) in enumerate(links) for n in arguments}
        slots, free = list(range(1, given + 1)), list[int]()
        self._slot_count = given + 1
        self._steps = []
        for at, (ufunc, arguments) in enumerate(links):
            if at == len(links) - 1:
                free = [0]
            elif not free:
                free, self._slot_count = [self._slot_count], self._slot_count + 1
            slots.append(free.pop())
            self._steps.append((ufunc, slots[-1], [slots[n] for n in arguments]))
            free += [slots[n] for n in set(arguments) if n >= given and last_use[n] == at]
        self.fits = self._slot_count <= lib.MAX_SLOTS
        if self.fits:
            code = [(_OPERATIONS[f], result, read[0], read[-1]) for f, result, read in self._steps]
            # The program only points to these.
            self._tables = (
                ffi.new("Instruction[]", code),
                ffi.new("double[]", list(map(float, constants))),
            )
            self.program = ffi.new(
                "Program *", (*self._tables, len(code), len(constants), dtype.itemsize)
            )
        heeded = sum(flag for name, flag in _ERRORS.items() if errors[name] != "ignore")
        self.needs_numpy = heeded | lib.UNSUITED

    def __call__(self, *tiles: Array, out: Array) -> None:
        arrays = (out, *tiles)
        if lib.run_program(self.program, id(arrays)) & self.needs_numpy:
            # NumPy gives the warnings, and takes the layouts that the native loop doesn't.
            with Scratch() as scratch:
                slots = [*arrays, *self._constants]
                slots += [
                    scratch.empty(out.shape, out.dtype) for _ in range(len(slots), self._slot_count)
                ]
                for ufunc, result, read in self._steps:
                    ufunc(*[slots[n] for n in read], out=slots[result])
