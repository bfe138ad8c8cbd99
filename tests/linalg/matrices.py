"""Matrices of known condition and rank, and a budget that they far exceed."""

import warnings

import numpy as np
import pytest
import threadpoolctl

import compressed_array as ca

EPS = np.finfo(float).eps
_BLAS = threadpoolctl.ThreadpoolController()  # whose threads crawl on tiny tiles and busy cores


@pytest.fixture(autouse=True)
def small_budget():
    """A dense copy of any matrix here would warn, and so fail."""
    with ca.options(memory="96KiB", threads=2), _BLAS.limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("error", ca.PerformanceWarning)
        # The tests themselves compare results as ndarrays.
        warnings.filterwarnings("ignore", ".*(cache|becomes an ndarray)", ca.PerformanceWarning)
        yield


def noise(shape, dtype="f8", seed=0):
    real, imaginary = 9 * np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def conditioned(shape, condition, rank=None, dtype="f8"):
    """Return a matrix whose singular values fall evenly from 1 to 1 / `condition`."""
    rank = rank or min(shape)
    u, v = (np.linalg.qr(noise((n, rank), dtype, seed)).Q for seed, n in enumerate(shape))
    return u * np.geomspace(1, 1 / condition, rank) @ v.conj().T


def size(x):
    return np.linalg.norm(np.asarray(x))


def assert_as_small(ours, lapacks, scale=1):
    """Assert that an error is within a few times LAPACK's, or a few roundings of `scale`."""
    assert size(ours) <= 4 * size(lapacks) + 8 * EPS * scale
