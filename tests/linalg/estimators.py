"""Run with SCIPY_ARRAY_API=1: fits of a matrix of eight budgets stay small, and are NumPy's."""

import tracemalloc
import warnings

import numpy as np
import sklearn
from sklearn import decomposition, linear_model, preprocessing

import compressed_array as ca
import compressed_array.array_api as xp

BUDGET = 2**22
RANDOMIZED = {"power_iteration_normalizer": "QR", "iterated_power": 1, "random_state": 0}
FITS = [
    (decomposition.PCA(3), "components_"),
    (decomposition.PCA(3, svd_solver="full"), "components_"),
    (decomposition.PCA(3, svd_solver="randomized", **RANDOMIZED), "components_"),
    (linear_model.Ridge(solver="svd"), "coef_"),
    (preprocessing.StandardScaler(), "var_"),
    (preprocessing.MinMaxScaler(), "scale_"),
    (preprocessing.MaxAbsScaler(), "scale_"),
]

if __name__ == "__main__":
    warnings.simplefilter("error", ca.PerformanceWarning)
    sklearn.set_config(array_api_dispatch=True)
    x = np.random.default_rng(0).integers(-9, 10, (BUDGET // 64, 64)) * np.arange(1.0, 65)
    y = x[:, 0] + x[:, 1]
    ours = [xp.asarray(ca.CompressedArray(values, tolerance=0.25)) for values in (x, y)]
    for estimator, attribute in FITS:
        expected = getattr(sklearn.clone(estimator).fit(x, y), attribute)
        tracemalloc.start()
        with ca.options(memory=BUDGET, threads=1):
            getattr(estimator, "fit_transform", estimator.fit)(*ours)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak <= BUDGET, (estimator, peak / BUDGET)
        np.testing.assert_allclose(getattr(estimator, attribute), expected, atol=1e-8)
