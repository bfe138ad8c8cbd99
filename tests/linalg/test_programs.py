import os
import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import compressed_array as ca
from examples import eofs

BUDGET = 2**21


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((2**16, 32), np.linalg.qr),
        ((32, 2**16), np.linalg.pinv),
        ((2**16, 32), lambda a: np.linalg.lstsq(a, a[:, 0])),
        ((32, 2**16), np.corrcoef),
        ((1024, 1024), np.linalg.cholesky),
        ((1024, 1024), lambda a: np.linalg.solve(a, a[0])),
    ],
)
def test_scratch_and_factors_stay_inside_the_budget(shape, call):
    x = np.random.default_rng(0).random(shape) + 99 * np.eye(*shape)
    a = ca.CompressedArray(x, codec=ca.Quantize(tolerance=1e-3), block_shape=(64, 64))
    with ca.options(memory=BUDGET, threads=1):
        tracemalloc.start()
        call(a)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= BUDGET


def test_scikit_learns_fits():
    script = Path(__file__).with_name("estimators.py")
    subprocess.run([sys.executable, script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)


@pytest.mark.filterwarnings("error::compressed_array.PerformanceWarning")
def test_the_example(capsys):
    runpy.run_path(eofs.__file__, run_name="__main__")
    assert "EOF 3" in capsys.readouterr().out


@pytest.mark.parametrize(
    "part", [np.s_[:, :3], np.s_[:, 2:5], np.s_[100:-7], np.s_[::2], np.s_[5:, 1:], np.s_[3]]
)
def test_a_tall_product_beyond_the_budget_and_updates_of_it(part):
    generator = np.random.default_rng(0)
    x, y = generator.integers(-9, 9, (20_000, 12)) * 1.0, generator.integers(-9, 9, (12, 8)) / 4
    expected = x @ y
    with ca.options(memory="1MiB"):
        product = ca.CompressedArray(x, tolerance=0.25) @ y
        before, view = product + 0, product.T
        for values in product, expected:
            values[part] *= np.arange(values[part].shape[-1])
            values[part] += values[part][::-1]
        np.testing.assert_array_equal(view[...].copy().tolist(), expected.T)
        assert np.array_equal(before, x @ y)
