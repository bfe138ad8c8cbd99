"""How much I/O one file may have under way, and the count of what it has done."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

from .buffers import HUGE_PAGE

_LEAST_REQUEST = 2**16
_MOST_WINDOW = 16 * HUGE_PAGE


class Counters(Protocol):
    """Where the bytes moved to and from the device are added up."""

    bytes_read: int
    bytes_written: int


@dataclasses.dataclass
class Traffic:
    """The counters, and a call that returns the memory budget now in force."""

    counters: Counters
    budget: Callable[[], int]

    def window(self) -> int:
        """Return the most bytes to read ahead, to write behind, or to keep of the table."""
        return min(max(self.budget() // 64, 2 * _LEAST_REQUEST), _MOST_WINDOW)

    def request_size(self, most: int = HUGE_PAGE) -> int:
        """Return the power of two up to which neighbouring blocks are merged into one request."""
        size = max(_LEAST_REQUEST, min(self.window() // 2, most, HUGE_PAGE))
        return 1 << size.bit_length() - 1
