"""The computing families at their real tile sizes: right, never dense, and inside the budget."""

import tracemalloc

import numpy as np
import pytest

import compressed_array as ca
from tests.functions.computing_kit import never_dense
from tests.kit import assert_same

BUDGET = 4 * 2**20
CALLS = {
    "std": np.std,
    "expression": lambda a: ((a - 1) ** 2).mean(axis=0),
    "nanvar": lambda a: np.nanvar(a, axis=(0, 2), where=a > 0),
    "prod": lambda a: np.prod(1 + a / 1e6),
    "subtract": lambda a: np.subtract.reduce(a, 1),
    "argmax": np.argmax,
    "average": lambda a: np.average(a, 0, np.arange(len(a))),
    "trapezoid": np.trapezoid,
    "cumsum": lambda a: np.cumsum(a, 0),
    "flat cumsum": np.cumsum,
    "reduceat": lambda a: np.add.reduceat(a, [0, 9, 50]),
    "histogram": lambda a: np.histogram(a, 50, weights=a),
    "bin rule": lambda a: np.histogram_bin_edges(a, "auto"),
    "histogram2d": lambda a: np.histogram2d(a.ravel(), -a.ravel()),
    "bincount": lambda a: np.bincount((a.ravel() > 0) * 7),
    "unique": lambda a: np.unique(a, True, True, True),
    "isin": lambda a: np.isin(a, np.arange(-50, 50)),
    "digitize": lambda a: np.digitize(a, [-1, 0, 2]).sum(),
    "sort": lambda a: np.sort(a, 0),
    "flat sort": lambda a: np.searchsorted(np.sort(a, None), [0, 1]),
    "flat argsort": lambda a: np.argsort(a, None, stable=True),
    "median": lambda a: np.median(a, 1),
    "flat percentile": lambda a: np.nanpercentile(a, [1, 50, 99.9]),
    "rfft": lambda a: np.fft.rfft(a, axis=0),
}


@pytest.fixture(scope="module")
def pair():
    i, j, k = np.ogrid[:128, :128, :128]
    a = ca.CompressedArray(np.sin(i / 9) * np.cos(j / 7) * 5 + k / 50, tolerance=1e-2)
    return a, np.array(a)


@pytest.mark.filterwarnings("ignore::compressed_array.PerformanceWarning")
@pytest.mark.parametrize("name", CALLS)
def test_the_working_memory_fits_the_budget(pair, name):
    a, x = pair
    a.clear_cache()
    tracemalloc.start()
    try:
        with ca.options(memory=BUDGET, threads=2), never_dense():
            result = CALLS[name](a)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    parts = result if isinstance(result, tuple) else [result]
    stored = sum(part.compressed_nbytes for part in parts if isinstance(part, ca.CompressedArray))
    # A merge sort's runs wait compressed, as its result does: the indices, and their keys.
    runs = 2 * stored if name == "flat argsort" else 0
    assert peak - stored - runs <= BUDGET <= x.nbytes / 4
    assert_same(result, CALLS[name](x), rtol=1e-9, atol=1e-9)
