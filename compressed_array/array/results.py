"""Making the buffer of a result: exact, unless the tolerance option is set."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._options import current_options
from ..codecs import Codec, Quantize
from ..engine.source import Source
from ..engine.storage import Storage
from ..plan.elementwise import Cell, Elementwise, Kernel, Rounder, returning
from ..plan.execute import to_dense
from ..plan.sources import Dense
from ..plan.tiles import Tiles
from . import buffer as buffers
from .buffer import Buffer, store
from .inputs import Operands, errors_can_wait
from .storage_options import check_dtype


def is_small(shape: tuple[int, ...], itemsize: int) -> bool:
    return math.prod(shape) * itemsize <= buffers.SMALL_BYTES


def option_codec(dtype: np.dtype[Any]) -> Codec | None:
    """Return the codec that the tolerance option gives a result of `dtype`, if any."""
    tolerance = current_options().tolerance
    return None if tolerance is None or dtype.kind not in "fc" else Quantize(tolerance=tolerance)


def rounded(values: Source, codec: Codec) -> Source:
    """Return `values` as the codec would store them."""
    return Elementwise(Rounder(codec), [values], values.shape, values.dtype)


def result_buffer(
    values: Source, now: bool = False, codec: Codec | None = None, tiles: Tiles | None = None
) -> Buffer:
    """Return a buffer of values that won't change, or with `now` of any: it is evaluated here.

    They must already be as `codec` would round them.
    """
    check_dtype(values.dtype)
    if is_small(values.shape, values.width):
        return Buffer(Dense(to_dense(values)), codec)
    if now or type(values) is Dense:
        return Buffer(store(values, codec, tiles))
    if isinstance(values, Storage | Cell):
        # These are shared, and may have another codec.
        values = Elementwise(returning(np.asarray), [values], values.shape, values.dtype)
    return Buffer(values, codec)


def operation_buffer(values: Source, now: bool = False) -> Buffer:
    """Return `result_buffer` for an operator or a ufunc, which obey the tolerance option."""
    if (codec := option_codec(values.dtype)) is not None:
        values = rounded(values, codec)
    return result_buffer(values, now or not errors_can_wait(), codec)


def expression(
    function: Callable[..., Any], operands: Operands, kernel: Kernel | None = None
) -> Elementwise:
    """Return `function` of the operands, applied tile by tile; it raises now what it would."""
    shape, dtype = operands.shape, np.asarray(function(*operands.samples)).dtype
    return Elementwise(kernel or returning(function), operands.values, shape, dtype)
