"""`np.linalg.lstsq` of a small model against many compressed columns, as for trends."""

from typing import Any

import numpy as np

from ..array.array import CompressedArray
from ..codecs.base import Array
from ..engine.regions import Region
from ..engine.source import Source
from ..plan.reduce import reduce_tiles, tile_room
from ..plan.targets import check_fits
from .computing import computes


@computes(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    is_wide = isinstance(b, CompressedArray) and b.ndim == np.ndim(a) == 2
    if not is_wide or not 0 < np.shape(a)[1] < b.shape[1] or not b.size:
        return NotImplemented
    model = np.asarray(a)
    # NumPy checks the arguments, and says what the rank and the types are.
    sample, residuals, rank, singular = np.linalg.lstsq(
        model, np.zeros((len(b), 1), b.dtype), rcond
    )
    dtype, columns = np.promote_types(sample.dtype, float), b._source()
    model = model.astype(dtype)
    left, sizes, right = np.linalg.svd(model, full_matrices=False)
    basis = left[:, :rank].conj().T
    check_fits(len(sample) * b.shape[1] * dtype.itemsize, "the solution", "fit slices of b instead")

    def projected(region: Region, tile: Array) -> Any:
        return basis[:, region[0]] @ tile.astype(dtype)

    def misfit(region: Region, tile: Array) -> Any:
        errors = model[region[0]] @ solution[:, region[1]]
        errors -= tile
        return np.einsum("ij,ij->j", errors.conj() if dtype.kind == "c" else errors, errors).real

    with np.errstate(all="ignore"):
        weights = _summed(columns, projected, np.empty((rank, b.shape[1]), dtype))
        solution = (right[:rank].conj().T / sizes[:rank]) @ weights
        if residuals.size:
            residuals = _summed(columns, misfit, np.empty(b.shape[1])).astype(residuals.dtype)
    return solution.astype(sample.dtype, copy=False), residuals, rank, singular


def _summed(columns: Source, partial: Any, out: Array) -> Array:
    """Fill `out`, whose last axis is the columns', with the sum of `partial` down the rows."""

    def finish(region: Region, total: Array) -> None:
        out[..., region[0]] = total

    reduce_tiles([columns], [0], partial, np.add, finish, tile_room(columns, 2 * out.itemsize))
    return out
