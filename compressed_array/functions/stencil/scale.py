"""Following the size of a lossy field through a pass, so that one that decays keeps its digits."""

import collections
import math
import threading
from collections.abc import Sequence
from typing import Any

from ...array.array import CompressedArray
from ...array.rounding import as_floats
from ...codecs.base import Array
from ...engine._engine import History

_SPARE_BITS = 2  # that a pass may lose without being taken again


class Scale:
    """The greatest magnitudes that a pass reads and writes, as far as the rounding needs them."""

    def __init__(self, history: History) -> None:
        self._history, self._turn, self._old, self._new = history, threading.Lock(), 0.0, 0.0
        is_plain = history.peak and not history.shift
        self._enough = history.peak / 2**_SPARE_BITS if is_plain else math.inf

    def see_old(self, values: Array) -> None:
        if not self._history.peak:
            size = self._history.magnitude(as_floats(values))
            with self._turn:
                self._old = max(self._old, size)

    def see_new(self, values: Array) -> None:
        if self._new < self._enough:
            size = self._history.magnitude(as_floats(values))
            with self._turn:
                self._new = max(self._new, size)

    def settle(self) -> bool:
        """Tell the history, and return whether the pass was rounded too coarsely."""
        shift = self._history.shift
        if self._new < self._enough:
            self._history.follow_scale(self._old, self._new)
        return self._history.shift > shift + _SPARE_BITS


def scales_of(fields: Sequence[Any]) -> dict[int, Scale]:
    """Return by their numbers those of the fields that make up most of a lossy array."""
    sharing = collections.defaultdict(list)
    for number, field in enumerate(fields):
        if isinstance(field, CompressedArray) and field._buffer.history:
            sharing[field._buffer.history].append(number)
    scales: dict[int, Scale] = {}
    for history, numbers in sharing.items():
        field = fields[numbers[0]]
        if 2 * len(numbers) * field.size >= math.prod(field._buffer.shape):
            scales |= dict.fromkeys(numbers, Scale(history))
    return scales
