"""Run with SCIPY_ARRAY_API=1: each call must give, in our namespace, what it gives on ndarrays."""

import numpy as np
import sklearn
from scipy import cluster, fft, integrate, ndimage, signal, special, stats
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, preprocessing

import compressed_array as ca
import compressed_array.array_api as xp

CALLS = [
    lambda x, y: fft.rfft(x, axis=0),
    lambda x, y: fft.dct(x),
    lambda x, y: special.logsumexp(x, axis=1),
    lambda x, y: special.softmax(x, axis=1),
    lambda x, y: special.erf(x),
    lambda x, y: stats.zscore(x),
    lambda x, y: stats.skew(x),
    lambda x, y: stats.describe(x).variance,
    lambda x, y: stats.ttest_ind(x[:, 0], x[:, 1]).pvalue,
    lambda x, y: stats.pearsonr(x[:, 0], x[:, 1]).statistic,
    lambda x, y: integrate.trapezoid(x, axis=0),
    lambda x, y: ndimage.gaussian_filter(x, 1),
    lambda x, y: signal.fftconvolve(x, x[:3, :3]),
    lambda x, y: cluster.vq.whiten(x),
    lambda x, y: preprocessing.MinMaxScaler().fit_transform(x),
    lambda x, y: preprocessing.StandardScaler().fit_transform(x),
    lambda x, y: preprocessing.normalize(x),
    lambda x, y: decomposition.PCA(2, svd_solver="full").fit_transform(x),
    lambda x, y: decomposition.PCA(2, svd_solver="covariance_eigh").fit_transform(x),
    lambda x, y: linear_model.Ridge(solver="svd").fit(x, x[:, 0] + x[:, 1]).predict(x),
    lambda x, y: discriminant_analysis.LinearDiscriminantAnalysis().fit(x, y).predict(x),
    lambda x, y: metrics.pairwise.rbf_kernel(x),
    lambda x, y: metrics.r2_score(x, x + 0.5, multioutput="raw_values"),
    lambda x, y: sklearn.model_selection.train_test_split(x, random_state=0)[0],
]

if __name__ == "__main__":
    sklearn.set_config(array_api_dispatch=True)
    x = np.random.default_rng(0).normal(size=(4000, 5))
    y = (x[:, 0] > 0).astype(int)
    for call in CALLS:
        rows = slice(200 if "rbf_kernel" in call.__code__.co_names else None)
        blocked = [xp.asarray(ca.CompressedArray(v[rows], block_length=999)) for v in (x, y)]
        actual, name = call(*blocked), str(call.__code__.co_names)
        assert isinstance(actual, xp.Array), (name, type(actual))
        np.testing.assert_allclose(actual, call(x[rows], y[rows]), atol=1e-9, err_msg=name)
    coarse = xp.asarray(ca.CompressedArray(5e4 + 300 * x, tolerance=10))
    scaled = preprocessing.StandardScaler().fit_transform(coarse)
    np.testing.assert_allclose(np.std(np.asarray(scaled), 0), 1, atol=0.02)
