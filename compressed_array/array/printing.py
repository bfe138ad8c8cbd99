"""Printing an array, which reads only the values that are shown."""

import itertools
from typing import Any

import numpy as np

from ..engine.source import Source
from ..engine.storage import Storage
from ..engine.survey import Peek
from ..plan.execute import to_dense
from ..plan.view import sliced, view_of
from .base import ArrayBase


def peek(array: ArrayBase) -> Source:
    """Return the values, such that reading them neither flushes a block nor stores a result."""
    values = array._buffer.readable()
    return view_of(Peek(values) if isinstance(values, Storage) else values, array._layout)


def format_values(array: ArrayBase, **options: Any) -> str:
    """Return what `np.array2string` gives for the dense array."""
    given = {name: value for name, value in options.items() if value is not None}
    settings: dict[str, Any] = {**np.get_printoptions(), **given}
    values = peek(array)
    if array.size <= settings["threshold"] or not array.size or not array.shape:
        return np.array2string(to_dense(values), **options)
    # One spare element between the edges is enough for NumPy to print its ellipsis.
    edge = settings["edgeitems"]
    shown = np.zeros([min(n, 2 * edge + 1) for n in array.shape], array.dtype)
    ends = [
        [slice(edge), slice(-(edge or 1), None)] if n > 2 * edge else [slice(None)]
        for n in array.shape
    ]
    for corner in itertools.product(*ends):
        shown[corner] = to_dense(sliced(values, corner))
    options["threshold"] = 0
    return np.array2string(shown, **options)


def format_ratio(ratio: float) -> str:
    return f"{ratio:.0f}" if 100 <= ratio < 1e5 else f"{ratio:.3g}"
