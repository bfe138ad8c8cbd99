"""Functions on whole arrays and axes: manipulation, searching, sorting, sets and statistics."""

from typing import Any

import numpy as np

from ._lifting import as_numpy, standard


@standard("v, descending=True")
def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """Return the values sorted along an axis."""
    if not descending:
        return np.sort(x, axis, stable=stable)
    # Reversing before and after keeps equal values in their order.
    return np.flip(np.sort(np.flip(x, axis), axis, stable=stable), axis)


@standard("k, descending=True")
def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """Return the indices that sort along an axis."""
    if not descending:
        return np.argsort(x, axis, stable=stable)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)


@standard("k")
def count_nonzero(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """Return the number of elements that aren't zero."""
    count = np.count_nonzero(x, axis, keepdims=keepdims)
    return np.intp(count) if isinstance(count, int) else count


@standard("v, axis=0")
def expand_dims(x: Any, /, axis: Any = 0) -> Any:
    """Return a view with a new axis of length 1."""
    return np.expand_dims(x, axis)


@standard("v, k")
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Any:
    """Return the elements that `indices` picks from each lane along an axis."""
    return np.take_along_axis(x, indices, axis)


@standard("k[:1]")
def unique_values(x: Any, /) -> Any:
    """Return the distinct values in ascending order."""
    # The standard allows any order, and NumPy's is none, but scikit-learn mislabels classes then.
    return np.unique(x, equal_nan=False)


all = as_numpy("all")
any = as_numpy("any")
argmax = as_numpy("argmax")
argmin = as_numpy("argmin")
broadcast_arrays = as_numpy("broadcast_arrays", "x, x[0, :]")
broadcast_shapes = as_numpy("broadcast_shapes", "(2, 1), (3,)")
broadcast_to = as_numpy("broadcast_to", "v, (2, 3)")
concat = as_numpy("concat", "[v, v]")
cumulative_prod = as_numpy("cumulative_prod", "v")
cumulative_sum = as_numpy("cumulative_sum", "v")
diff = as_numpy("diff")
flip = as_numpy("flip")
isin = as_numpy("isin", "k, 1")
matmul = as_numpy("matmul", "x, x")
matrix_transpose = as_numpy("matrix_transpose")
max = as_numpy("max")
mean = as_numpy("mean")
min = as_numpy("min")
moveaxis = as_numpy("moveaxis", "x, 0, 1")
nonzero = as_numpy("nonzero", "k")
permute_dims = as_numpy("permute_dims", "x, (1, 0)")
prod = as_numpy("prod")
repeat = as_numpy("repeat", "v, 2")
reshape = as_numpy("reshape", "x, (4,)")
roll = as_numpy("roll", "v, 2")
searchsorted = as_numpy("searchsorted", "v[1:], v")
squeeze = as_numpy("squeeze", "x[:1, :], 0")
stack = as_numpy("stack", "[v, v]")
std = as_numpy("std")
sum = as_numpy("sum")
take = as_numpy("take", "v, k")
tensordot = as_numpy("tensordot", "x, x")
tile = as_numpy("tile", "v, (2,)")
unique_all = as_numpy("unique_all", "k")
unique_counts = as_numpy("unique_counts", "k")
unique_inverse = as_numpy("unique_inverse", "k")
unstack = as_numpy("unstack")
var = as_numpy("var")
vecdot = as_numpy("vecdot", "x, x")
where = as_numpy("where", "k > 0, v, 0.0")
