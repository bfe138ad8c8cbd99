"""Planes that wait on a device between two sweeps over them, instead of in memory."""

import contextlib
import errno
import functools
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..sizes import round_up
from .background import Job
from .buffers import borrow
from .device import MAX_SECTOR, Device, capacity, open_device
from .traffic import Counters


def scratch_room(path: str, reserved: int) -> int:
    """Return the bytes that may be put beside a file, or in a folder, leaving those `reserved`.

    It is a power of two, so that plans seldom vary with the free space. A raw device has none.
    """
    place = Path(path).expanduser().resolve()
    folder = place.parent if place.is_file() or not place.exists() else place
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        return 0
    return 1 << max(capacity(folder) - reserved, 0).bit_length() >> 1


class PlaneFile:
    """An array in a nameless file `beside` another, for one thread at a time.

    A sweep takes runs of up to `depth` planes in order. The next run is read ahead, and the last
    is written behind, so it must not rewrite planes before it has read them.
    """

    def __init__(
        self,
        beside: Device,
        counters: Counters,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        depth: int,
    ) -> None:
        folder = os.path.dirname(beside.path)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=".partial") as file:
            self._device = open_device(file.name, True, beside.io, f"scratch beside {beside.name}")
        self._counters, self._length, self._depth = counters, shape[0], depth
        self._plane_shape, self._dtype = tuple(shape[1:]), dtype
        self._pitch = round_up(math.prod(shape[1:]) * dtype.itemsize, MAX_SECTOR)
        self._incoming, self._outgoing = borrow(depth * self._pitch), borrow(depth * self._pitch)
        self._expected = range(0)
        self._read, self._written = Job(type(None)), Job(type(None))

    def _planes(self, buffer: memoryview, count: int) -> NDArray[Any]:
        padded = np.frombuffer(buffer, self._dtype).reshape(self._depth, -1)
        return padded[:count, : math.prod(self._plane_shape)].reshape(count, *self._plane_shape)

    def _expect(self, start: int, count: int) -> None:
        self._expected = planes = range(start, min(start + count, self._length))
        buffer = self._incoming[: len(planes) * self._pitch]
        self._counters.bytes_read += len(buffer)
        self._read = Job(functools.partial(_fill, self._device, buffer, start * self._pitch))
        self._read.start()

    @contextlib.contextmanager
    def reading(self, planes: range) -> Iterator[NDArray[Any]]:
        """Lend the values of `planes`."""
        if planes[0] != self._expected.start or planes[-1] not in self._expected:
            self._read.result()
            self._written.result()
            self._expect(planes.start, len(planes))
        self._read.result()
        yield self._planes(self._incoming, len(planes))
        self._expect(planes.stop, self._depth)

    @contextlib.contextmanager
    def writing(self, planes: range) -> Iterator[NDArray[Any]]:
        """Lend the array in which to put the new values of `planes`."""
        self._written.result()
        yield self._planes(self._outgoing, len(planes))
        buffer = self._outgoing[: len(planes) * self._pitch]
        self._counters.bytes_written += len(buffer)
        write = functools.partial(self._device.write, buffer, planes.start * self._pitch)
        self._written = Job(write)
        self._written.start()


def _fill(device: Device, buffer: memoryview, offset: int) -> None:
    if device.read_into(buffer, offset) < len(buffer):
        raise OSError(errno.EIO, "the file has lost what was written to it", device.name)
