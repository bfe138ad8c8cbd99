"""Making NumPy's shuffles right.

On anything but an ndarray they run `x[i], x[j] = x[j], x[i]`, which loses rows that are views.
The same line in Python must lose them, as it does on an ndarray. What tells the two apart is that
compiled code reads row `i` and assigns to it within one instruction of its Python caller.
"""

import sys
import weakref
from typing import Any

LentRow = tuple[weakref.ref[Any], tuple[int, int, int]]


def _occasion(row: int) -> tuple[int, int, int]:
    """Return the row with the frame and instruction that called the array's method."""
    caller = sys._getframe(2).f_back
    return row, id(caller), caller.f_lasti if caller else 0


def lend(view: Any, row: int) -> LentRow:
    """Return the note that `__getitem__` keeps of its latest row."""
    return weakref.ref(view), _occasion(row)


def rescue(lent: LentRow, row: int) -> None:
    """Turn the latest row into a copy, if a swap is about to overwrite it."""
    if lent[1] == _occasion(row) and (view := lent[0]()) is not None:
        view._attach(view.copy()._buffer)
