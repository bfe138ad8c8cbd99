"""The nodes of a statement that compute, and the cells through which it sees other arrays."""

import dataclasses
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from ..codecs.base import Array, Codec
from ..engine.regions import Region
from ..engine.source import Source

Kernel = Callable[..., object]
"""Called as a ufunc is: with tiles and scalars that broadcast together, and `out=`."""

_LONGEST_WAIT = 60  # seconds; Ctrl-C can leave a reader's mark behind


@dataclasses.dataclass(frozen=True)
class Returning:
    """The kernel for a function that has no `out`."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any, out: Array) -> None:
        out[...] = self.function(*arguments)


def copy_kernel(values: Array, out: Array) -> None:
    out[...] = values


@dataclasses.dataclass(frozen=True)
class Rounder:
    """The kernel that gives values as a codec would store them."""

    codec: Codec

    def __call__(self, values: Array, out: Array) -> None:
        out[...] = values
        self.codec.round(out)


class Cell(Source):
    """Fixed values. Their array points the cell elsewhere when it moves them, or is written."""

    owner: Callable[[], Any] = type(None)
    """Returns that array's buffer, for as long as the values are its own."""

    def __init__(self, source: Source) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self.readers: list[int] = []
        """The threads that are reading what the cell pointed to when they began."""
        self.point_to(source)

    def point_to(self, source: Source) -> None:
        self.source = source
        self.block_shape, self.phase = source.block_shape, source.phase
        self.cost, self.held = source.cost, source.held
        self.on_flash, self.may_fail = source.on_flash, source.may_fail

    def wait_for_readers(self) -> None:
        """Wait until the memory that the cell pointed to before may be changed."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while set(self.readers) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(1e-4)

    @property
    def width(self) -> int:
        return self.source.width

    def read(self, region: Region, out: Array) -> None:
        with Reading({self: self.source}):
            self.source.read(region, out)

    def prefetch(self, region: Region) -> None:
        self.source.prefetch(region)


class Reading:
    """Keeps other threads from writing to what these cells point to.

    It yields whether they still point to the sources given with them.
    """

    def __init__(self, cells: Mapping[Cell, Source]) -> None:
        self._cells, self._thread = cells, threading.get_ident()

    def __enter__(self) -> bool:
        for cell in self._cells:
            cell.readers.append(self._thread)
        return all(cell.source is source for cell, source in self._cells.items())

    def __exit__(self, *raised: object) -> None:
        for cell in self._cells:
            cell.readers.remove(self._thread)
