"""Aligned, padded buffers for planes of a system's slots."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .native import address_of
from .schedule import LINE_BYTES, round_up
from .system import Slot

Array = NDArray[Any]
_STAGGER = 331  # cache lines: odd, and far from 0 and from half of the sets of an L1 or L2


def pitch(cells: int, lanes: int) -> int:
    """Pad by a sixteenth at most, so that neighbouring rows or planes use other cache sets."""
    lines = -(-cells // lanes)
    sets = 1024 if lines >= 16384 else 64 if lines >= 1024 else 2
    return (lines + (_STAGGER - lines) % sets) * lanes


def allocate(slot: Slot, shape: tuple[int, int, int], ghosts: int, lanes: int) -> Array:
    """Return planes whose rows have `ghosts` more cells at each end.

    Along an axis that the slot doesn't span, all cells share one place.
    """
    (planes, rows, cells), (z, y, x) = shape, slot.spans
    row = pitch(cells + 2 * ghosts, lanes) if x else 1
    plane = pitch(row * rows, lanes) if y else row
    # Whole lines are loaded, so there is a margin before the first row and after the last.
    margin, size = round_up(ghosts, lanes), slot.dtype.itemsize
    count = (planes - 1) * plane * z + (rows * row if y else row) + 2 * margin
    memory = np.zeros(count * size + LINE_BYTES, np.uint8)
    start = -address_of(memory) % LINE_BYTES + (margin - ghosts) * size
    strides = plane * z * size, row * y * size, x * size
    return np.ndarray((planes, rows, cells + 2 * ghosts), slot.dtype, memory, start, strides)


def distinct(view: Array) -> Array:
    """Return `view` with a length of 1 along the axes whose cells share one place."""
    return view[tuple(slice(None if stride else 1) for stride in view.strides)]
