"""The steps of a native `Program`, as Python describes them. native/program.h has their meaning."""

import enum
from typing import Any, NamedTuple

import numpy as np

from ..codecs.streams import block_codec_address, path_address
from ._engine import use_codec
from .regions import Shape

Axes = tuple[tuple[int, int] | None, ...]
"""For each axis of a view, the base's axis and the step along it; None where it repeats."""

STRIP_BYTES = 2**13
"""Long enough to hide the call of a loop, and short enough that a few stay in the L1 cache."""

use_codec(block_codec_address(), path_address())


class Op(enum.IntEnum):
    LOAD = 0
    SCALAR = 1
    LOOP = 2
    CAST = 3
    SELECT = 4
    ROUND = 5
    FOLD = 6
    SCAN = 7
    STORE = 8


class Summary(enum.IntEnum):
    """What a fold can take from a codec's summary of a whole block, in place of its values."""

    NONE = 0
    TOTAL = 1
    LEAST = 2
    GREATEST = 3
    DEVIATIONS = 4
    SQUARES = 5


class Part(NamedTuple):
    """A view of an array, which serves the box from `corner` of a program's axes."""

    array: Any
    """An ndarray, a tiled `Storage`, or the number of an array that each run is given."""
    start: Shape
    axes: Axes
    corner: Shape
    shape: Shape


class Step(NamedTuple):
    op: Op
    operands: tuple[int, ...]
    dtype: np.dtype[Any]
    details: Any
    strip: int = 0


def argument(number: int, shape: Shape) -> list[Part]:
    return [Part(number, (), (), (0,) * len(shape), shape)]
