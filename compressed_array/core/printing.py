"""Printing an array, which reads only the values that are shown."""

import itertools
from typing import Any

import numpy as np


def format_values(array: Any, **options: Any) -> str:
    """Return what `np.array2string` gives for the dense array."""
    settings = np.get_printoptions() | {k: v for k, v in options.items() if v is not None}
    if array.size <= settings["threshold"] or not array.shape:
        return np.array2string(np.asarray(array), **options)
    # One spare element between the edges is enough for NumPy to print its ellipsis.
    edge = settings["edgeitems"]
    shown = np.zeros([min(n, 2 * edge + 1) for n in array.shape], array.dtype)
    ends = [
        [slice(edge), slice(-(edge or 1), None)] if n > 2 * edge else [slice(None)]
        for n in array.shape
    ]
    for corner in itertools.product(*ends):
        shown[corner] = array[corner]
    return np.array2string(shown, **options | {"threshold": 0})
