"""Aligned buffers that each thread reuses, since the first touch of fresh memory is slow."""

import math
import threading
from typing import Any

import numpy as np

from ..codecs.base import Array
from .regions import Shape

_SMALLEST = 2**14
_KEPT_BYTES = 12 * 2**20
_ALIGNMENT = 64


class _Spare(threading.local):
    def __init__(self) -> None:
        self.buffers: list[Array] = []
        self.nbytes = 0


_spare = _Spare()


class Scratch:
    """Lends arrays until its `with` block ends; no view of one may outlive that."""

    __slots__ = ("_lent",)

    def __enter__(self) -> "Scratch":
        self._lent: list[Array] = []
        return self

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if not _SMALLEST <= nbytes <= _KEPT_BYTES:
            return np.empty(shape, dtype)
        buffers = _spare.buffers
        for position in range(len(buffers) - 1, -1, -1):
            if nbytes <= buffers[position].size <= 2 * nbytes:
                buffer = buffers.pop(position)
                _spare.nbytes -= buffer.size
                break
        else:
            # The slack lets tiles that are trimmed at an edge share buffers with whole ones.
            size = nbytes + nbytes // 4
            padded = np.empty(size + _ALIGNMENT, np.uint8)
            buffer = padded[-padded.ctypes.data % _ALIGNMENT :][:size]
        self._lent.append(buffer)
        return np.ndarray(shape, dtype, buffer)

    def __exit__(self, *exception: object) -> None:
        for buffer in reversed(self._lent):
            _spare.buffers.append(buffer)
            _spare.nbytes += buffer.size
        while self._lent and _spare.nbytes > _KEPT_BYTES:
            _spare.nbytes -= _spare.buffers.pop(0).size
