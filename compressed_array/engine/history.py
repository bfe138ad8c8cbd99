"""What the rounding of an array's writes remembers, and its form in files and pickles."""

from typing import Any

import numpy as np

from ..codecs import Codec
from ._engine import History
from .regions import Shape

METADATA_KEY = "rounding"
_NO_FILL_BELOW = 8.0
_REQUIRED_FIELDS = 10


def new_history(
    codec: Codec, shape: Shape, dtype: np.dtype[Any], is_written: bool = True
) -> History | None:
    """Return the history of values that have had no loss but their first, if writes lose any."""
    if (rounder := codec.rounder(dtype)) is None:
        return None
    mode, amount, kept = rounder.native_rounding()
    history = History(shape, dtype.itemsize, mode, amount, is_written)
    history.kept, history.least, history.most = kept, -_NO_FILL_BELOW, _NO_FILL_BELOW
    return history


def as_record(history: History | None) -> dict[str, Any] | None:
    """Return JSON-compatible values, or None for an array that has only been created."""
    if history is None or not history.past[0]:
        return None
    past = [list(field) if isinstance(field, tuple) else field for field in history.past]
    if not any(past[_REQUIRED_FIELDS:]):
        del past[_REQUIRED_FIELDS:]  # so that a record without them stays as it is
    return {"past": past, "kept": list(history.kept)}


def from_record(record: Any, codec: Codec, shape: Shape, dtype: np.dtype[Any]) -> History | None:
    """Undo `as_record`. One that is malformed raises ValueError."""
    if record is None or (history := new_history(codec, shape, dtype)) is None:
        return None
    try:
        history.past, history.kept = tuple(record["past"]), tuple(record["kept"])
    except (TypeError, KeyError, OverflowError) as error:
        raise ValueError(f"the record of rounding is malformed: {error}") from error
    return history
