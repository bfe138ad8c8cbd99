"""How much is handed straight to NumPy, and how much may stay resident."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from .._options import Options, current_options
from .._threads import blas_keeps_to
from ..engine import cache

SMALL_BYTES = 2**20
"""Up to this size, reading values out of their blocks for NumPy costs less than deferring."""

FUSED_BYTES = 2**22
"""Beyond this, fusing and threads beat NumPy even on resident values."""

WHOLE_SHARE = 1 / 4
"""Of the budget: the most that resident operands of any other function may have."""

RESIDENT_SHARE = 4 / 5
"""Of the pool."""

_UNTHREADED_BYTES = 2**15  # BLAS takes smaller products on one thread

# glibc gives back at once, and must fault in again, what exceeds twice the largest block that it
# has seen freed. NumPy reuses its temporaries, but each of our small results is new.
np.empty(2 * FUSED_BYTES, np.uint8)


class Direct(enum.IntFlag):
    """How a function may be handed to NumPy. With none of these, its result is NumPy's own."""

    AS_IT_IS = 0
    WRAPS = 1  # its result is a compressed array
    FUSES = 2  # the engine does better above `FUSED_BYTES`
    BROADCASTS = 4  # these three say how large a result can be; otherwise, as its operands
    MULTIPLIES = 8
    OUTER = 16
    ROUNDS = 32  # it obeys the tolerance option
    UPDATES = 64  # it writes to its first argument
    VIEWS = 128  # it gives a view of its first argument, if it can
    MIMICS = 256  # its result has its argument's memory order, and the tolerance option's codec
    OF_FIRST = 512  # its result is of the kind that its first argument is
    COPIES = 1024  # what it writes is its last argument
    TRUSTED = 2048  # it only reads its first argument, but would copy a read-only one
    FOLDS = 4096  # it is one pass, which only threads can speed up: up to the size of the pool
    CHOOSES = 8192  # each of its values is one of an argument's


DIRECT: dict[Any, tuple[Callable[..., Any], int]] = {}
"""For each such function, what to call on ndarrays and its `Direct` flags.

That may decline, by returning NotImplemented.
"""


def small_bytes() -> int:
    return min(SMALL_BYTES, current_options().memory // 16)


def fused_bytes() -> int:
    return max(small_bytes(), min(FUSED_BYTES, current_options().memory // 8))


def whole_bytes() -> int:
    return max(fused_bytes(), int(current_options().memory * WHOLE_SHARE))


def resident_bytes() -> int:
    return int(cache.pool_bytes() * RESIDENT_SHARE)


def limits_in_force() -> tuple[Options, int, int, int, int, int, bool]:
    """Return the options in force, and their `Limits` of native/array.h."""
    options = current_options()
    small, fused, whole = small_bytes(), fused_bytes(), whole_bytes()
    product = whole if blas_keeps_to(options.threads) else min(whole, _UNTHREADED_BYTES)
    return options, small, fused, whole, product, resident_bytes(), options.tolerance is not None
