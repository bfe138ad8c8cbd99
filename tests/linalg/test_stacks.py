import numpy as np
import pytest

import compressed_array as ca
from tests.kit import assert_agree
from tests.linalg.matrices import noise, small_budget  # noqa: F401

CALLS = [
    np.linalg.inv,
    np.linalg.slogdet,
    np.linalg.cholesky,
    lambda a: np.linalg.cholesky(a + 500 * np.eye(a.shape[-1]), upper=True),
    lambda a: np.linalg.solve(a, np.ones(a.shape[-1])),
    lambda a: np.linalg.solve(a, b=noise((1, a.shape[-1], 2))),
    lambda a: np.linalg.solve(noise(a.shape[-2:]), a),
    lambda a: np.linalg.solve(a, a[:-1]),
]
OF_SMALL_MATRICES = [
    np.linalg.qr,
    np.linalg.svd,
    np.linalg.svdvals,
    np.linalg.matrix_rank,
    lambda a: np.linalg.pinv(a=a, rtol=0.3),
    lambda a: np.linalg.cond(a, 1),
    lambda a: np.linalg.norm(a, 2, axis=(-1, -2)),
]


@pytest.mark.parametrize("shape", [(1501, 3, 3), (2, 700, 3, 3), (2, 90, 90)])
def test_stacks(shape):
    a = ca.CompressedArray(x := noise(shape), block_shape=[min(n, 50) for n in shape])
    for call in CALLS + OF_SMALL_MATRICES * (shape[-1] == 3):
        assert_agree(call, [a], [x], rtol=1e-8, atol=1e-10)
