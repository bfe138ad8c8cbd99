"""The linear algebra extension. All but the eigenvalue problems and full SVDs are blockwise."""

from typing import Any

import numpy as np

from ._lifting import as_numpy, standard

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


def _as_complex(values: Any) -> Any:
    return values.astype(np.result_type(values.dtype, np.complex64), copy=False)


@standard("x + 1j", "linalg.")
def eig(x: Any, /) -> Any:
    """Return the eigenvalues and eigenvectors, which are complex whatever their values."""
    result: Any = np.linalg.eig(x)
    return result._make(map(_as_complex, result))


@standard("x + 1j", "linalg.")
def eigvals(x: Any, /) -> Any:
    """Return the eigenvalues, which are complex whatever their values."""
    return _as_complex(np.linalg.eigvals(x))


cholesky = as_numpy("linalg.cholesky")
cross = as_numpy("linalg.cross", "v, v")
det = as_numpy("linalg.det")
diagonal = as_numpy("linalg.diagonal")
eigh = as_numpy("linalg.eigh")
eigvalsh = as_numpy("linalg.eigvalsh")
inv = as_numpy("linalg.inv")
matmul = as_numpy("linalg.matmul", "x, x")
matrix_norm = as_numpy("linalg.matrix_norm")
matrix_power = as_numpy("linalg.matrix_power", "x, 2")
matrix_rank = as_numpy("linalg.matrix_rank")
matrix_transpose = as_numpy("linalg.matrix_transpose")
outer = as_numpy("linalg.outer", "v, v")
pinv = as_numpy("linalg.pinv")
qr = as_numpy("linalg.qr")
slogdet = as_numpy("linalg.slogdet")
solve = as_numpy("linalg.solve", "x, x")
svd = as_numpy("linalg.svd")
svdvals = as_numpy("linalg.svdvals")
tensordot = as_numpy("linalg.tensordot", "x, x")
trace = as_numpy("linalg.trace")
vecdot = as_numpy("linalg.vecdot", "x, x")
vector_norm = as_numpy("linalg.vector_norm")
