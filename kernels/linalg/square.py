"""Left-looking Cholesky and LU: a wide panel stays in memory while earlier strips stream past it.

So the matrix is read once, and its factors are written once. A panel has whole columns, which
makes the pivots those of LAPACK. Strips are row-major, so LAPACK sees them transposed.
"""

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from ..matmul.loops import within
from ..protocol import Sliceable, read_region
from . import lapack
from .lapack import Matrix
from .workspace import Workspace, spans

_PACKED_COLUMNS = 1024  # BLAS copies all the columns of a call, outside the budget


class _Strips:
    """A square matrix of factors, read a strip at a time into one buffer."""

    def __init__(self, n: int, width: int, space: Workspace) -> None:
        self.matrix = space.zeros(n, n, width)
        self._buffer = np.empty(n * min(n, width), space.dtype)

    def transposed(self, rows: slice, columns: slice) -> Matrix:
        if isinstance(self.matrix, np.ndarray):
            return self.matrix[rows, columns].T
        height, width = rows.stop - rows.start, columns.stop - columns.start
        strip = self._buffer[: height * width].reshape(height, width)
        read_region(self.matrix, (rows, columns), strip)
        return strip.T


def cholesky(a: Sliceable, panel: int, strip: int, space: Workspace) -> Sliceable:
    """Return the lower factor, from the lower triangle. `panel` is a multiple of `strip`."""
    n = a.shape[0]
    factor, buffer = _Strips(n, strip, space), lapack.empty(min(n, panel), n, space.dtype)
    for columns in spans(0, n, panel):
        rows, width = slice(columns.start, n), columns.stop - columns.start
        values = buffer[:width, rows]
        space.read(a, (rows, columns), values.T)
        corner, bands = values[:, :width], spans(width, n - columns.start, _PACKED_COLUMNS)
        for earlier in spans(0, columns.start, strip):
            known = factor.transposed(rows, earlier)
            lapack.subtract_gram(known[:, :width], corner)
            for band in bands:
                lapack.subtract_product("C", known[:, :width], known[:, band], values[:, band])
        if not lapack.cholesky(corner):
            raise LinAlgError("Matrix is not positive definite")
        for band in bands:
            lapack.solve_triangle("U", "C", corner, values[:, band])
        for column in range(width):
            corner[column + 1 :, column] = 0
        factor.matrix[rows, columns] = values.T
    return factor.matrix


class LU:
    """The factors of a square matrix, with partial pivoting. A singular one raises LinAlgError.

    A panel's row swaps are never made in earlier panels: they are replayed in turn instead.
    """

    def __init__(self, a: Sliceable, panel: int, strip: int, space: Workspace) -> None:
        n = self._n = a.shape[0]
        self._panel, self._strip, self._space = panel, strip, space
        self._factors = _Strips(n, strip, space)
        self._swaps: list[tuple[slice, NDArray[np.integer]]] = []
        self._diagonal = np.empty(n, space.dtype)
        buffer, rows = lapack.empty(n, min(n, panel), space.dtype), slice(0, n)
        for columns in spans(0, n, panel):
            space.read(a, (rows, columns), values := buffer[:, within(columns, columns)])
            self._eliminate(values)
            if (swaps := lapack.lu(values[columns.start :])) is None:
                raise LinAlgError("Singular matrix")
            self._swaps.append((columns, swaps))
            self._diagonal[columns] = values[columns].diagonal()
            self._factors.matrix[rows, columns] = values

    def _eliminate(self, values: Matrix) -> None:
        """Apply the swaps and the inverse of L, as far as they are known."""
        for columns, swaps in self._swaps:
            lapack.swap_rows(values[columns.start :], swaps)
            for part in spans(columns.start, columns.stop, self._strip):
                lower = self._factors.transposed(slice(part.start, self._n), part)
                width = len(lower)
                lapack.solve_triangle("U", "T", lower[:, :width], values[part], unit=True)
                lapack.subtract_product("T", lower[:, width:], values[part], values[part.stop :])

    def _substitute(self, values: Matrix) -> None:
        """Apply the inverse of U."""
        for part in reversed(spans(0, self._n, self._strip)):
            upper = self._factors.transposed(slice(0, part.stop), part)
            lapack.solve_triangle("L", "T", upper[:, part], values[part])
            lapack.subtract_product("T", upper[:, : part.start], values[part], values[: part.start])

    def solve(self, b: Sliceable | None) -> Sliceable:
        """Return the solution for the columns of `b`, or without it the inverse."""
        n, space = self._n, self._space
        count, rows = n if b is None else b.shape[1], slice(0, n)
        out = space.zeros(n, count, self._strip)
        buffer = lapack.empty(n, min(count, self._panel), space.dtype)
        for columns in spans(0, count, self._panel):
            values = buffer[:, within(columns, columns)]
            if b is None:
                values[...] = 0
                np.fill_diagonal(values[columns], 1)
            else:
                space.read(b, (rows, columns), values)
            self._eliminate(values)
            self._substitute(values)
            out[rows, columns] = values
        return out

    def slogdet(self) -> tuple[np.inexact, np.floating]:
        """Return the determinant's sign, and the logarithm of its size."""
        swapped = sum(np.count_nonzero(s != np.arange(1, len(s) + 1)) for _, s in self._swaps)
        sizes = np.abs(self._diagonal)
        is_real = self._diagonal.dtype.kind == "f"
        signs = np.where(self._diagonal < 0, -1.0, 1.0) if is_real else self._diagonal / sizes
        return signs.prod() * (-1 if swapped % 2 else 1), np.log(sizes).sum()
