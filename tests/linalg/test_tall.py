import numpy as np
import pytest

import compressed_array as ca
from tests.kit import assert_agree, assert_same
from tests.linalg.matrices import (
    assert_as_small,
    conditioned,
    noise,
    size,
    small_budget,  # noqa: F401
)

TALL, WIDE = (1501, 13), (13, 1501)
HARD = pytest.mark.parametrize(
    ("condition", "rank", "dtype"),
    [(10, None, "f8"), (1e11, None, "f8"), (1e18, None, "f8"), (1e3, 5, "f8"), (1e8, 9, "c16")],
)
SHAPES = pytest.mark.parametrize("shape", [TALL, WIDE])


def blocked(x):
    return ca.CompressedArray(x, block_shape=(50, 7)[: x.ndim], codec=ca.Lossless())


def departure(q):
    q = np.asarray(q)
    return q.conj().T @ q - np.eye(q.shape[1])


@HARD
@SHAPES
def test_qr_and_svd_are_as_accurate_as_lapacks(shape, condition, rank, dtype):
    x = conditioned(shape, condition, rank, dtype)
    (q, r), (q0, r0) = map(np.asarray, np.linalg.qr(blocked(x))), np.linalg.qr(x)
    assert_as_small(q @ r - x, q0 @ r0 - x)
    assert_as_small(departure(q), departure(q0))
    assert not np.tril(r, -1).any()
    u, s, vh = map(np.asarray, np.linalg.svd(blocked(x), full_matrices=False))
    u0, s0, vh0 = np.linalg.svd(x, full_matrices=False)
    assert_as_small(u * s @ vh - x, u0 * s0 @ vh0 - x)
    assert_as_small(departure(u), departure(u0))
    assert_as_small(departure(vh.T), departure(vh0.T))
    assert_same(s, s0, atol=1e-14)
    assert_same(np.linalg.svdvals(blocked(x)), s0, atol=1e-14)
    assert_same(np.linalg.matrix_rank(blocked(x)), np.linalg.matrix_rank(x))


@HARD
@SHAPES
def test_least_squares_are_as_accurate_as_lapacks(shape, condition, rank, dtype):
    x = conditioned(shape, condition, rank, dtype)
    b = x @ noise((shape[1], 3), dtype)
    (fit, *ours), (fit0, *theirs) = np.linalg.lstsq(blocked(x), b), np.linalg.lstsq(x, b)
    assert_as_small(x @ np.asarray(fit) - b, x @ fit0 - b, size(fit0))
    assert size(fit) == pytest.approx(size(fit0), rel=1e-3)
    assert_same(ours, theirs, atol=1e-14)
    inverse, inverse0 = np.asarray(np.linalg.pinv(blocked(x), 1e-13)), np.linalg.pinv(x, 1e-13)
    assert size(inverse - inverse0) <= 1e-14 * size(inverse0) ** 2


CALLS = {
    "qr": lambda a: [abs(factor) for factor in np.linalg.qr(a)],
    "r": lambda a: abs(np.linalg.qr(a, "r")),
    "svd": lambda a: [abs(factor) for factor in np.linalg.svd(a, False)],
    "svdvals": np.linalg.svdvals,
    "pinv": np.linalg.pinv,
    "pinv rtol": lambda a: np.linalg.pinv(a, rtol=None),
    "pinv cut": lambda a: np.linalg.pinv(a, rtol=0.95),
    "pinv both": lambda a: np.linalg.pinv(a, 0.1, rtol=0.1),
    "cond": lambda a: (np.linalg.cond(a), np.linalg.cond(a, -2)),
    "norms": lambda a: [np.linalg.norm(a, p, keepdims=p == 2) for p in (2, -2, "nuc")],
    "rank": lambda a: np.linalg.matrix_rank(a, rtol=0.95),
    "lstsq": lambda a: np.linalg.lstsq(a, noise(a.shape[:1], "f4", 1)),
    "lstsq complex": lambda a: np.linalg.lstsq(a, noise((len(a), 2), "c8", 1), rcond=-1),
    "lstsq cut": lambda a: np.linalg.lstsq(a, a[:, 0], rcond=0.95),
    "lstsq many": lambda a: np.linalg.lstsq(noise((len(a), 3), seed=1), a),
    "lstsq many, wide": lambda a: np.linalg.lstsq(noise((13, 15), seed=1), a.reshape(13, -1)),
    "lstsq mismatch": lambda a: np.linalg.lstsq(a, np.ones(5)),
}


@pytest.mark.parametrize("dtype", ["f8", "f4", ">i2", "c8", "f2"])
@SHAPES
def test_results_and_errors_are_numpys(shape, dtype):
    a = blocked(x := noise(shape, dtype))
    close = 1e-9 if dtype in ("f8", ">i2") else 1e-4
    for name, call in CALLS.items():
        print(name)
        assert_agree(call, [a], [x], rtol=close, atol=close / 100)


def test_large_factors_are_exact_compressed_arrays(build):
    a = build(noise(TALL), tolerance=0.25)
    x = np.array(a)
    with ca.options(tolerance=0.5):
        factors = np.linalg.svd(a, full_matrices=False)
    a[...] = 0
    u = factors.U
    assert type(u) is ca.CompressedArray and u.tolerance is None and u.flags.c_contiguous
    assert type(factors.S) is type(factors.Vh) is np.ndarray
    assert_same(u * factors.S @ factors.Vh, x, atol=1e-11)
    expected = np.array(u)
    assert_same(u[3:900:7, 2:5], expected[3:900:7, 2:5])
    u[5] = expected[5] = 1
    assert_same(u, expected)


@pytest.mark.parametrize("shape", [(20000, 1), (1, 20000), (1200, 17), (1213, 17)])
def test_single_columns_and_short_last_leaves(shape):
    x = noise(shape)
    for name in ("qr", "svd", "pinv", "lstsq"):
        assert_agree(CALLS[name], [ca.CompressedArray(x)], [x], rtol=1e-12, atol=1e-10)


def test_nan_and_zero_matrices():
    x = np.zeros(TALL)
    for call in (np.linalg.pinv, np.linalg.cond, CALLS["lstsq"]):
        assert_agree(call, [blocked(x)], [x])
    x[700, 3] = np.nan
    for call in (np.linalg.svdvals, np.linalg.pinv, CALLS["svd"], CALLS["lstsq"]):
        with pytest.raises(np.linalg.LinAlgError):
            call(blocked(x))


def test_a_short_side_too_long_for_the_budget_warns():
    x = noise((400, 90))
    with pytest.warns(ca.PerformanceWarning, match="factorization needs"):
        assert_same(np.linalg.svdvals(blocked(x)), np.linalg.svdvals(x), rtol=1e-12)


@pytest.mark.parametrize("shape", [(45, 40), (20, 90)])
def test_a_model_of_any_shape_meets_many_columns_a_few_at_a_time(shape):
    model, b = noise(shape), noise((shape[0], 900), seed=1)
    with pytest.warns(ca.PerformanceWarning, match="factorization needs"):
        ours = np.linalg.lstsq(model, blocked(b))
    assert_same(ours, np.linalg.lstsq(model, b), atol=1e-8)


@pytest.mark.parametrize("keywords", [{}, {"full": True}, {"cov": True}, {"cov": "unscaled"}])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((9000,), "f8"), ((3000, 5), "c16"), ((40, 700), "i2")]
)
def test_polyfit(shape, dtype, keywords):
    x, y = np.linspace(0, 50, shape[0]), noise(shape, dtype)
    for w in (None, 1 + x):

        def fit(x, y, w=w):
            return np.polyfit(x, y, 3, w=w, **keywords)

        assert_agree(fit, [blocked(x), blocked(y)], [x, y], rtol=1e-8, atol=1e-12)


def test_polyfit_warns_and_raises_as_numpy_does():
    x = np.linspace(1000, 1001, 9000)
    with pytest.warns(np.exceptions.RankWarning):
        fit = np.polyfit(blocked(x), np.sin(x), 7)
    assert np.abs(np.polyval(fit, x) - np.sin(x)).max() < 1e-2
    with pytest.raises(ValueError, match="deg"):
        np.polyfit(blocked(x), x, -1)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "c16"])
@SHAPES
def test_cov_and_corrcoef(shape, dtype):
    x = noise(shape, dtype)
    if dtype == "f8":
        x += 1e10 + np.linspace(0, 100, x.size).reshape(shape)  # one naive pass would lose it all
        x[3, 3] = np.nan
    exact = x - 1e10 * (dtype == "f8")
    for call in (np.cov, np.corrcoef):
        ours = call(blocked(x), rowvar=shape == WIDE)
        assert_same(ours, call(exact, rowvar=shape == WIDE), rtol=1e-11, atol=1e-13)
        assert_same(ours.real, ours.real.T, rtol=1e-15)
