"""Making the buffer of a result: exact, unless the tolerance option is set."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from ..codecs import Codec, Quantize
from ..engine.source import Source
from ..engine.storage import Storage
from ..plan.elementwise import Elementwise
from ..plan.errors import errors_can_wait
from ..plan.graph import Cell, Kernel, Returning, Rounder
from ..plan.sources import Dense
from ..plan.tiles import Tiles
from .buffer import Buffer
from .deferral import is_resident
from .inputs import Operands
from .limits import fused_bytes, small_bytes
from .rounding import Lineage, result_rounding
from .storage_options import check_dtype


def is_small(shape: tuple[int, ...], itemsize: int) -> bool:
    return math.prod(shape) * itemsize <= small_bytes()


def _is_slight(values: Source) -> bool:
    """Return whether deferring would save less than it costs."""
    nbytes = math.prod(values.shape) * values.width
    return nbytes <= small_bytes() or (nbytes <= fused_bytes() and is_resident(values))


def option_codec(dtype: np.dtype[Any]) -> Quantize | None:
    """Return the codec that the tolerance option gives a result of `dtype`, if any."""
    tolerance = current_options().tolerance
    return None if tolerance is None or dtype.kind not in "fc" else Quantize(tolerance=tolerance)


def result_buffer(
    values: Source, now: bool = False, codec: Codec | None = None, tiles: Tiles | None = None
) -> Buffer:
    """Return a buffer of values that won't change, or with `now` of any: it is evaluated here.

    They must already be as `codec` would round them.
    """
    check_dtype(values.dtype)
    if isinstance(values, Storage):
        values = Cell(values)  # which are shared, and may have another codec
    buffer = Buffer(values, codec)
    if now or type(values) is Dense or _is_slight(values):
        buffer.evaluate(tiles)
    return buffer


def operation_buffer(
    values: Source, lineage: Lineage, operands: Sequence[Any], now: bool
) -> Buffer:
    """Return `result_buffer` for an operator or a ufunc, which obey the tolerance option."""
    now = now or not errors_can_wait()
    if (codec := option_codec(values.dtype)) is None:
        return result_buffer(values, now)
    rounder, history = result_rounding(codec, values, lineage, operands)
    buffer = Buffer(Elementwise(Rounder(rounder), [values], values.shape, values.dtype))
    buffer.use_codec(codec, history)
    if now or _is_slight(values):
        buffer.evaluate()
    return buffer


def expression(
    function: Callable[..., Any], operands: Operands, kernel: Kernel | None = None
) -> Elementwise:
    """Return `function` of the operands, applied tile by tile; it raises now what it would."""
    shape, dtype = operands.shape, np.asarray(function(*operands.samples)).dtype
    return Elementwise(kernel or Returning(function), operands.values, shape, dtype)
