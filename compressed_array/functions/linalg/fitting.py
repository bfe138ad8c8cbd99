"""Least squares, by QR and then the singular values of R."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ..._options import current_options
from ..._warnings import warn
from ...codecs.base import Array
from ...engine.regions import Region
from ...kernels.linalg.tall import project
from ...kernels.linalg.workspace import Workspace, spans
from ...kernels.protocol import Sliceable, block_shape_of
from ...outofcore.tune.linalg import TallPlan
from ..building import any_array
from ..table import implements
from .matrices import is_for_numpy, is_small, operand, real_dtype, result, result_dtype
from .tall import factored, is_oblong, is_wide, planned


class _Solver:
    """The shortest best solutions for a small matrix, with the rank that LAPACK's gelsd takes."""

    def __init__(self, r: Array, rcond: float) -> None:
        u, self.values, vh = np.linalg.svd(r, full_matrices=False)
        cutoff = self.values[0] * (rcond if 0 < rcond < 1 else np.finfo(float).epsneg)
        self.rank = np.int32(np.count_nonzero(self.values > cutoff))
        # Kept apart: their product, the pseudoinverse, would leave larger residuals.
        self._left = u[:, : self.rank].conj().T
        self._right = vh[: self.rank].conj().T / self.values[: self.rank]

    def solve(self, b: Array) -> Array:
        return np.asarray(self._right @ (self._left @ b))

    def solve_all(self, b: Sliceable, width: int, space: Workspace, scale: Any = 1) -> Sliceable:
        n = len(self._right)
        x = space.zeros(n, b.shape[1], width)
        for columns in spans(0, b.shape[1], width):
            x[slice(0, n), columns] = self.solve(b[slice(0, b.shape[0]), columns]) / scale
        return x

    def residuals(self, squares: Array, shape: tuple[int, ...]) -> Array:
        """NumPy gives them only for a tall matrix of full rank."""
        return squares if shape[0] > shape[1] == self.rank else squares[:0]


def _rows(plan: TallPlan, a: Sliceable, b: Sliceable) -> int:
    """Return the rows of a leaf. Each leaves n rows of all of `b`, so a wide `b` wants few."""
    (m, n), width = a.shape, min(plan.width, b.shape[1]) or 1
    balanced = math.isqrt(m * n * b.shape[1] // (width * plan.threads)) // plan.rows
    return plan.rows * max(1, min(balanced, current_options().memory // (2 * plan.memory_bytes)))


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = any_array(a), any_array(b)
    if is_for_numpy(a, b) or a.ndim != 2 or b.ndim > 2:
        return NotImplemented
    if len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    dtype, sides = result_dtype(a, b), operand(b)
    rcond = np.finfo(float).eps * max(a.shape) if rcond is None else float(rcond)
    count, is_long = sides.shape[1], is_oblong(a)
    if is_underdetermined := is_long and is_wide(a) and count <= max(len(a), 8):
        with factored(a, dtype) as factors:
            solver, squares = _Solver(factors.r.T, rcond), np.empty(0)
            x = factors.times(solver.solve(sides[slice(0, len(a)), slice(0, count)]).conj())
    elif (is_long and not is_wide(a)) or is_small(a) or b.size > a.size:
        with planned(matrix := operand(a), dtype, sides) as (plan, space):
            r, tops, squares = project(matrix, sides, _rows(plan, matrix, sides), plan.width, space)
            x = (solver := _Solver(r, rcond)).solve_all(tops, plan.width, space)
    else:
        return NotImplemented
    return (
        result(x, dtype, conjugated=is_underdetermined, vector=b.ndim == 1),
        solver.residuals(squares, a.shape).astype(real_dtype(dtype)),
        solver.rank,
        solver.values.astype(real_dtype(dtype)),
    )


class _Weighted:
    """A matrix that is computed as it is read, with each row times its weight."""

    def __init__(
        self,
        supply: Callable[[Region], Array],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        weights: Sliceable | None,
        block_shape: tuple[int, ...] | None,
    ) -> None:
        self._supply, self._weights = supply, weights
        self.shape, self.dtype, self.block_shape = shape, dtype, block_shape

    def __getitem__(self, region: Region) -> Array:
        values = self._supply(region)
        return values if self._weights is None else values * self._weights[region[0], slice(0, 1)]

    def __setitem__(self, region: Region, values: Array) -> None:
        raise ValueError("assignment destination is read-only")


def _powers(x: Sliceable, order: int, rows: slice) -> Array:
    """Return rows of `np.vander`, column-major."""
    places = x[rows, slice(0, 1)][:, 0]
    powers = np.ones((order, len(places)))
    for k in range(order - 1, 0, -1):
        np.multiply(powers[k], places, out=powers[k - 1])
    return powers.T


@implements(np.polyfit)
def polyfit(
    x: Any,
    y: Any,
    deg: Any,
    rcond: Any = None,
    full: bool = False,
    w: Any = None,
    cov: Any = False,
) -> Any:
    x, y, order = any_array(x), any_array(y), int(deg) + 1
    vectors = [x] if w is None else [x, w := any_array(w)]
    fits = y.ndim in (1, 2) and all(v.shape == y.shape[:1] and v.dtype.kind != "c" for v in vectors)
    if not fits or is_for_numpy(y, *vectors, *[x] * min(order - 1, 64)):
        return NotImplemented
    np.polyfit(np.ones(1, x.dtype), np.ones(1, y.dtype), min(deg, 0))
    dtype = np.result_type(result_dtype(y), float)
    if rcond is None:
        rcond = len(x) * np.finfo((np.empty(0, x.dtype) + 0.0).dtype).eps
    places, values, weights = operand(x), operand(y), None if w is None else operand(w)
    shape, blocks = (len(x), order), block_shape_of(values)
    powers = _Weighted(lambda at: _powers(places, order, at[0]), shape, dtype, weights, blocks)
    if weights is not None:
        values = _Weighted(values.__getitem__, values.shape, dtype, weights, blocks)
    with planned(powers, dtype, values) as (plan, space):
        r, tops, squares = project(powers, values, _rows(plan, powers, values), plan.width, space)
        # Scaling the columns of R is scaling those of the matrix, which NumPy does first.
        r = r.real / (scale := np.linalg.norm(r, axis=0))
        solver = _Solver(r, float(rcond))
        fit = solver.solve_all(tops, plan.width, space, scale[:, None])
    fit, residuals = result(fit, dtype, vector=y.ndim == 1), solver.residuals(squares, shape)
    if full:
        return fit, residuals, solver.rank, solver.values, rcond
    if solver.rank != order:
        warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning)
    if not cov:
        return fit
    spread = np.linalg.inv(r.T @ r) / np.outer(scale, scale)
    if cov != "unscaled" and len(x) <= order:
        raise ValueError(
            "the number of data points must exceed order to scale the covariance matrix"
        )
    variance = 1 if cov == "unscaled" else residuals / (len(x) - order)
    return fit, (spread if y.ndim == 1 else spread[:, :, None]) * variance
