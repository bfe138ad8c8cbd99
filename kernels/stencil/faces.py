"""Where the cells wait that one column of skewed blocks hands on to the next."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from .buffers import Array


class Face(Protocol):
    """Planes that each column reads in order, and then overwrites in order."""

    def reading(self, planes: range) -> contextlib.AbstractContextManager[Array]: ...

    def writing(self, planes: range) -> contextlib.AbstractContextManager[Array]: ...


NewFace = Callable[[Sequence[int], np.dtype[Any], int], Face]
"""Takes a shape, a dtype, and the most planes that are used at once."""


class FaceInMemory:
    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], depth: int) -> None:
        self._values = np.empty(shape, dtype)

    def reading(self, planes: range) -> contextlib.AbstractContextManager[Array]:
        return contextlib.nullcontext(self._values[planes.start : planes.stop])

    writing = reading
