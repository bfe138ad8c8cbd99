"""Householder QR of a tall matrix as a tree (TSQR), which reads the matrix once.

Each leaf, a band of rows, is factored by itself. The leaves' triangles, stacked, are a shorter
matrix with the same R, which is factored in the same way.
"""

import itertools

import numpy as np

from ..protocol import Sliceable, read_region
from . import lapack
from .lapack import Matrix
from .workspace import Workspace, spans

_GROUP = 32  # reflectors that are applied together


def _leaves(shape: tuple[int, ...], rows: int) -> list[slice]:
    """Return bands of `rows`; the last takes in a remainder that would be wider than tall."""
    starts = range(0, max(1, shape[0] - shape[1] + 1), rows)
    return [slice(*ends) for ends in itertools.pairwise([*starts, shape[0]])]


def _read(matrix: Sliceable, rows: slice, columns: slice, space: Workspace) -> Matrix:
    shape = rows.stop - rows.start, columns.stop - columns.start
    read_region(matrix, (rows, columns), values := np.empty(shape, space.dtype, order="F"))
    return values


def project(
    a: Sliceable, b: Sliceable | None, rows: int, width: int, space: Workspace
) -> tuple[Matrix, Sliceable, Matrix]:
    """Return R, `Q* b`, and the squared norms of what is left of the columns of `b`, if given.

    A leaf has `rows` rows, at least twice the columns of `a`, and meets `width` of `b` at a time.
    """
    leaves, n, count = _leaves(a.shape, rows), a.shape[1], 0 if b is None else b.shape[1]
    side, across = min(a.shape), slice(0, n)
    triangles = space.zeros(len(leaves) * side, n, n)
    tops = space.zeros(len(leaves) * side, count, width)

    def factor(number: int) -> Matrix:
        leaf, place = leaves[number], slice(number * side, (number + 1) * side)
        t = lapack.reflect(v := _read(a, leaf, across, space), _GROUP)
        triangles[place, across] = np.triu(v[:side])

        def reflect(columns: slice) -> Matrix:
            assert b is not None
            lapack.apply_reflectors(v, t, band := _read(b, leaf, columns, space))
            tops[place, columns] = band[:side]
            return np.asarray(np.vecdot(band[side:].T, band[side:].T).real)

        return np.concatenate([[], *space.parallel_map(reflect, spans(0, count, width))])

    squares = sum(space.parallel_map(factor, range(len(leaves))), np.zeros(count))
    if len(leaves) == 1:
        return triangles[slice(0, side), across], tops, squares
    r, tops, more = project(triangles, None if b is None else tops, rows, width, space)
    return r, tops, squares + more


class TallQR:
    """The `r` of a tall matrix, and its Q as reflectors, which `times` uses up."""

    def __init__(self, a: Sliceable, rows: int, space: Workspace) -> None:
        (m, n), self._space, self._leaves = a.shape, space, _leaves(a.shape, rows)
        self._reflectors = space.zeros(m, n, n)
        self._couplings, triangles = (space.zeros(len(self._leaves) * n, n, n) for _ in range(2))
        across = slice(0, n)

        def factor(number: int) -> None:
            leaf, place = self._leaves[number], slice(number * n, (number + 1) * n)
            t = lapack.reflect(v := _read(a, leaf, across, space), n)
            triangles[place, across] = np.triu(v[:n])
            v[:n] = np.tril(v[:n], -1)
            np.fill_diagonal(v[:n], 1)
            self._couplings[place, across] = np.triu(t) @ v[:n].conj().T
            self._reflectors[leaf, across] = v.T.reshape(v.shape)  # column-major, as it lies

        space.parallel_map(factor, range(len(self._leaves)))
        self._above = TallQR(triangles, rows, space) if len(self._leaves) > 1 else None
        self.r: Matrix = self._above.r if self._above else triangles[across, across]

    def times(self, small: Matrix) -> Sliceable:
        """Return `Q @ small`. If that has the shape of Q, it overwrites the reflectors."""
        (m, n), count = self._reflectors.shape, small.shape[1]
        tops = self._above.times(small) if self._above else small
        out = self._reflectors if count == n else self._space.zeros(m, count, count)
        across, columns = slice(0, n), slice(0, count)

        def expand(number: int) -> None:
            leaf, place = self._leaves[number], slice(number * n, (number + 1) * n)
            v, top = self._reflectors[leaf, across].reshape(n, -1).T, tops[place, columns]
            band = v @ -(self._couplings[place, across] @ top)
            band[:n] += top
            out[leaf, columns] = band

        self._space.parallel_map(expand, range(len(self._leaves)))
        return out
