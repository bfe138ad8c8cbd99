"""Sums that decode, compute and add in one native pass."""

import numpy as np
import pytest

import compressed_array as ca
from tests.functions.computing_kit import warnings_of
from tests.kit import assert_same

EXPRESSIONS = [lambda a: a, lambda a: a * a, lambda a: abs((a - 1) ** 2 - a / 3)]


@pytest.mark.parametrize("blocks", [None, (7, 20, 33), (3, 3, 1)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sums_are_numpys(dtype, blocks, engine_only):
    shape = (12, 20, 140) if blocks == (3, 3, 1) else (37, 50, 70)
    values = np.random.default_rng(0).normal(size=shape).astype(dtype)
    values[:8, :20], values[9, 9, 9] = 2, np.nan
    a = ca.CompressedArray(values, codec=ca.Quantize(1e-2), block_shape=blocks)
    a[10, 10, 10] = 50  # still in the cache
    for expression in EXPRESSIONS[-1:] if blocks == (3, 3, 1) else EXPRESSIONS:
        for axis in (0, 1, 2, (0, 1), (1, 2), (0, 2)):
            found = expression(a).mean(axis)
            expected = expression(np.array(a)).mean(axis, "f8").astype(dtype)
            assert_same(found, expected, rtol=100 * np.finfo(dtype).eps, atol=1e-12)


def test_errors_are_numpys(engine_only):
    values = np.random.default_rng(0).integers(0, 9, (300, 300)).astype(float)
    values[:2, 0] = np.inf, -np.inf
    a = ca.CompressedArray(values, tolerance=0.5)
    for call in (lambda a: a.sum(0), lambda a: (1 / a).sum(1), lambda a: (2 / a[:]).sum()):
        assert set(warnings_of(call, a)) == set(warnings_of(call, values)) != set()
        with np.errstate(all="ignore"):
            assert_same(call(a), call(values), rtol=1e-12)
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        a.sum(0)


def test_a_long_float32_sum_of_a_resident_array_is_taken_in_double_precision():
    a = ca.CompressedArray(np.random.default_rng(0).random((2**21, 2), "f4") + 100)
    np.testing.assert_allclose(a.sum(0), np.array(a).sum(0, np.float64), rtol=1e-6)
