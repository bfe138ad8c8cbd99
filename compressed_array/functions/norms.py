"""Norms, covariances and correlations."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._warnings import warn
from .linalg.covariance import scatter_of
from .products.numpy_names import are_numbers, as_array, probe, sum_over_labels
from .products.operands import new_dense
from .table import implements


def _inexact(x: Any) -> Any:
    return x if x.dtype.kind in "fc" else np.multiply(x, 1, dtype=float)


def _euclidean(x: Any, axes: tuple[int, ...]) -> Any:
    labels, dtype = range(x.ndim), x.dtype.newbyteorder("=")
    kept = [axis for axis in labels if axis not in axes]
    squares = sum_over_labels([x, x], [labels] * 2, kept, dtype, conjugate=True, compressed=False)
    return np.sqrt(squares.real)


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order is None or order == 2:
        return _euclidean(x, axes)
    if order == 0:
        return np.sum(x != 0, axes, x.real.dtype.newbyteorder("="))
    if abs(order) == np.inf:
        return np.max(abs(x), axes, initial=0) if order > 0 else np.min(abs(x), axes)
    if order == 1:
        return np.sum(abs(x), axes)
    magnitudes = abs(x)
    total = np.sum(np.power(magnitudes, order, dtype=magnitudes.dtype), axes)
    return total ** np.reciprocal(order, dtype=total.dtype)


def _matrix_norm(x: Any, order: Any, rows: int, columns: int) -> Any:
    if order in (None, "fro", "f"):
        return _euclidean(x, (rows, columns))
    if order in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, (rows, columns), (-2, -1)))
        return values.sum(-1) if order == "nuc" else values[..., 0 if order == 2 else -1][()]
    summed, compared = (rows, columns) if abs(order) == 1 else (columns, rows)
    sums, axis = np.sum(abs(x), summed), compared - (compared > summed)
    return np.max(sums, axis, initial=0) if order > 0 else np.min(sums, axis)


def _keeping(result: Any, shape: tuple[int, ...], axes: tuple[int, ...], keepdims: bool) -> Any:
    if result is NotImplemented or not keepdims:
        return result
    return result.reshape([1 if axis in axes else n for axis, n in enumerate(shape)])


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if not are_numbers(x) or not x.size:
        return NotImplemented
    np.linalg.norm(probe(x), ord, axis, keepdims)
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else int(axis)
    x, axes = _inexact(x), normalize_axis_tuple(tuple(np.ravel(given).tolist()), x.ndim)
    result = _matrix_norm(x, ord, *axes) if len(axes) == 2 else _vector_norm(x, ord, axes)
    return _keeping(result, x.shape, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if not are_numbers(x) or not x.size:
        return NotImplemented
    np.linalg.vector_norm(probe(x), axis=axis, keepdims=keepdims, ord=ord)
    axes = normalize_axis_tuple(tuple(range(x.ndim)) if axis is None else axis, x.ndim)
    return _keeping(_vector_norm(_inexact(x), ord, axes), x.shape, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def _variables(m: Any, rowvar: bool, is_first: bool) -> Any:
    """Return a matrix with a row for each variable, by NumPy's rule for single rows."""
    rows = m[(None,) * (2 - m.ndim)]
    turns_one_row = is_first and np.lib.NumpyVersion(np.__version__) >= "2.2.0"
    turned = m.ndim != 1 if turns_one_row else rows.shape[0] != 1
    return rows.T if turned and not rowvar else rows


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    arrays = [as_array(x) for x in ([m] if y is None else [m, y])]
    if not are_numbers(*arrays) or not all(x.size and x.ndim <= 2 for x in arrays):
        return NotImplemented
    dtype = np.dtype(np.result_type(*(x.dtype for x in arrays), float) if dtype is None else dtype)
    if dtype.kind not in "fc" or (ddof is not None and ddof != int(ddof)):
        return NotImplemented
    groups = [_variables(x, rowvar, k == 0) for k, x in enumerate(arrays)]
    samples = groups[0].shape[1]
    if groups[-1].shape[1] != samples:
        raise ValueError(f"m has {samples} observations, but y has {groups[-1].shape[1]}")
    ddof = int(not bias) if ddof is None else ddof
    weights, freedom = None, float(samples - ddof)
    if fweights is not None or aweights is not None:
        given: list[Any] = [
            None if w is None else np.asarray(w, float) for w in (fweights, aweights)
        ]
        with warnings.catch_warnings(action="ignore"):
            np.cov(np.zeros(samples), fweights=given[0], aweights=given[1])
        weights = math.prod(w for w in given if w is not None)
        total = np.sum(weights)
        freedom = total - ddof * (1 if aweights is None else np.dot(weights, given[1]) / total)
    if freedom <= 0:
        warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
    is_simple = weights is None and y is None
    result = scatter_of(groups[0], dtype) if is_simple else None
    if result is None:
        result = _scatter_by_products(groups, weights, dtype)
    result *= np.true_divide(1, max(freedom, 0.0))
    return result.squeeze()


def _scatter_by_products(groups: list[Any], weights: Any, dtype: np.dtype[Any]) -> Any:
    centred = []
    for x in groups:
        mean = np.mean(x, 1, dtype) if weights is None else x @ weights / np.sum(weights)
        centred.append(np.subtract(x, mean[:, None], dtype=dtype, casting="unsafe"))
    edges = np.cumsum([0, *map(len, groups)]).tolist()
    result = new_dense((edges[-1],) * 2, dtype if weights is None else np.result_type(dtype, float))
    for j, x in enumerate(centred):
        weighted = x if weights is None else x * weights
        right = weighted.T.conj() if dtype.kind == "c" else weighted.T
        for i, left in enumerate(centred):
            np.matmul(left, right, out=result[edges[i] : edges[i + 1], edges[j] : edges[j + 1]])
    return result


@implements(np.corrcoef)
def corrcoef(
    x: Any, y: Any = None, rowvar: bool = True, *removed: Any, dtype: Any = None, **deprecated: Any
) -> Any:
    c = NotImplemented if removed or deprecated else cov(x, y, rowvar, dtype=dtype)
    if c is NotImplemented:
        return c
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diag(c).real)
    c /= deviations[:, None]
    c /= deviations
    for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
        np.clip(part, -1, 1, out=part)
    return c
