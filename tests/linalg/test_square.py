import pickle

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.functions.linalg import matrices
from tests.kit import assert_agree, assert_same
from tests.linalg.matrices import (
    assert_as_small,
    conditioned,
    noise,
    size,
    small_budget,  # noqa: F401
)

N = 161


def blocked(x):
    return ca.CompressedArray(x, block_shape=(30, 20), codec=ca.Lossless())


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("condition", [10, 1e8, 1e14])
def test_residuals_are_as_small_as_lapacks(condition, dtype, build):
    x = conditioned((N, N), condition, dtype=dtype)
    x[:60, :60] *= 1e-12  # pivots must come from other panels
    a, b = build(x, block_shape=(30, 20)), noise((N, 70), dtype)
    ours, theirs = np.asarray(np.linalg.solve(a, b)), np.linalg.solve(x, b)
    assert_as_small((x @ ours - b) / size(ours), (x @ theirs - b) / size(theirs), 0)
    ours, theirs = np.asarray(np.linalg.inv(a)), np.linalg.inv(x)
    assert_as_small(x @ ours - np.eye(N), x @ theirs - np.eye(N), 0)
    half = conditioned((N, N), condition**0.5, dtype=dtype)
    x = half @ half.conj().T
    ours, theirs = np.asarray(np.linalg.cholesky(build(x))), np.linalg.cholesky(x)
    assert_as_small(ours @ ours.conj().T - x, theirs @ theirs.conj().T - x, 0)


CALLS = {
    "inv": np.linalg.inv,
    "inv of a view": lambda a: np.linalg.inv(a.T[::-1]),
    "slogdet": np.linalg.slogdet,
    "det": lambda a: np.linalg.det(a[1:, 1:] / 45),
    "cholesky": np.linalg.cholesky,
    "vector": lambda a: np.linalg.solve(a, list(range(N))),
    "column": lambda a: np.linalg.solve(a, noise((N, 1), "c8")),
    "own columns": lambda a: np.linalg.solve(a, a[:, :90]),
    "small matrix": lambda a: np.linalg.solve(noise((7, 7)), a.reshape(7, -1)),
    "mismatch": lambda a: np.linalg.solve(a, np.ones(N + 1)),
    "oblong": lambda a: np.linalg.inv(a[1:]),
}


@pytest.mark.parametrize("dtype", ["f8", "f4", ">i2", "c8", "f2"])
def test_results_and_errors_are_numpys(dtype):
    a = blocked(x := noise((N, N), dtype))
    close = 1e-9 if dtype in ("f8", ">i2") else 1e-5
    for name, call in CALLS.items():
        print(name)
        assert_agree(call, [a], [x], rtol=close, atol=1e-10)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_reads_one_triangle(upper, dtype):
    x = noise((N, N), dtype)
    np.fill_diagonal(x, 2000)
    x[(3, 150) if not upper else (150, 3)] = np.nan
    factor = np.linalg.cholesky(blocked(x), upper=upper)
    assert_same(factor, np.linalg.cholesky(x, upper=upper), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("place", [0, 100, N - 1])
def test_singular_matrices(place):
    x = noise((N, N))
    x[:, place] = 0
    for call in (np.linalg.inv, np.linalg.slogdet, np.linalg.det, CALLS["vector"]):
        assert_agree(call, [blocked(x)], [x])
    x = np.eye(N)
    x[place, place] = -1
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        np.linalg.cholesky(blocked(x))


def test_the_sign_of_a_permutation():
    for seed in range(4):
        x = np.random.default_rng(seed).permutation(np.eye(N))
        assert_same(np.linalg.det(blocked(x)), np.linalg.det(x))


def test_an_inverse_is_exact_and_an_array_like_any_other(tmp_path):
    a = ca.CompressedArray(noise((N, N)), tolerance=0.25)
    with ca.options(tolerance=0.5):
        inverse = np.linalg.inv(a)
    assert type(inverse) is ca.CompressedArray and inverse.tolerance is None
    expected = np.linalg.inv(np.array(a))
    with ca.MappedFlashArray.create(tmp_path / "inverse.ca", a.shape) as f:
        f[...] = inverse
        assert_same(f, expected, atol=1e-12)
    assert_same(pickle.loads(pickle.dumps(inverse)), expected, atol=1e-12)


def test_small_matrices_give_numpys_own_results():
    x = noise((9, 9))
    inverse = np.linalg.inv(ca.CompressedArray(x))
    assert type(inverse) is np.ndarray
    assert_same(inverse, np.linalg.inv(x))


def test_factors_that_fit_stay_in_memory(monkeypatch):
    monkeypatch.setattr(matrices, "SMALL_BYTES", 2**12)
    monkeypatch.setattr("tempfile.tempdir", "/no/such/folder")
    x = noise((1025, 1025)) + 2000 * np.eye(1025)
    a = ca.CompressedArray(x)
    with ca.options(memory="128MiB"):
        for call in (np.linalg.cholesky, lambda a: np.linalg.solve(a, a[0])):
            assert_agree(call, [a], [x], atol=1e-12)
        assert_agree(lambda a: np.linalg.pinv(a[:9]), [a], [x], atol=1e-12)


def test_extreme_scales_raise_no_floating_point_errors():
    x = noise((N, N)) * 1e-300
    with np.errstate(all="raise"):
        assert_agree(np.linalg.slogdet, [blocked(x)], [x], rtol=1e-12)
        assert_agree(lambda a: np.linalg.lstsq(a[:, :9], a[:, 9:]), [blocked(x)], [x], rtol=1e-7)
