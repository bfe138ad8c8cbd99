"""Libraries that know nothing of compressed arrays take them as they are."""

import contextlib

import h5py
import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy import (
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    spatial,
    special,
    stats,
)
from sklearn import (
    cluster,
    decomposition,
    ensemble,
    linear_model,
    metrics,
    model_selection,
    preprocessing,
)

import compressed_array as ca

X = np.random.default_rng(0).normal(size=(40, 6))

CALLS = [
    lambda x: fft.fft2(x),
    lambda x: integrate.simpson(x, axis=0),
    lambda x: integrate.solve_ivp(lambda t, y: -y, (0, 1), x[0]).y,
    lambda x: interpolate.CubicSpline(np.arange(40), x)(2.5),
    lambda x: linalg.svd(x)[1],
    lambda x: linalg.solve(x[:6], x[6]),
    lambda x: linalg.lu_factor(x[:6], overwrite_a=True)[0],
    lambda x: ndimage.gaussian_filter(x, 2),
    lambda x: ndimage.label(x > 0)[0],
    lambda x: optimize.minimize(lambda v: (v**2).sum(), x[0]).x,
    lambda x: signal.convolve2d(x, x[:3, :3]),
    lambda x: signal.welch(x[:, 0], nperseg=8)[1],
    lambda x: sparse.csr_array(x).toarray(),
    lambda x: sparse.eye_array(40) @ x,
    lambda x: spatial.distance.cdist(x, x),
    lambda x: spatial.KDTree(x).query(x[:3] + 1)[0],
    lambda x: special.erf(x),
    lambda x: special.logsumexp(x, axis=0),
    lambda x: stats.zscore(x),
    lambda x: stats.norm.pdf(x),
    lambda x: stats.ttest_ind(x[:, 0], x[:, 1]).pvalue,
    lambda x: cluster.KMeans(3, random_state=0).fit(x).cluster_centers_,
    lambda x: decomposition.PCA(2).fit_transform(x),
    lambda x: ensemble.RandomForestRegressor(3, random_state=0).fit(x, x[:, 0]).predict(x),
    lambda x: linear_model.LogisticRegression().fit(x, x[:, 0] > 0).predict_proba(x),
    lambda x: metrics.mean_squared_error(x[:, 0], x[:, 1]),
    lambda x: model_selection.cross_val_score(linear_model.Ridge(), x, x[:, 0], cv=2),
    lambda x: model_selection.train_test_split(x, random_state=0)[0],
    lambda x: preprocessing.StandardScaler().fit_transform(x),
    lambda x: pd.DataFrame(x).describe(),
    lambda x: pd.DataFrame({"a": x[:, 0], "b": x[:, 1] > 0}).groupby("b").mean(),
    lambda x: pd.Series(x[:, 0]).rolling(3).mean(),
    lambda x: pd.Series(X[:, 0]) + x[:, 1],
    lambda x: x[:, 1] * pd.Series(X[:, 0]),
    lambda x: pd.DataFrame(X).assign(extra=x[:, 0]),
    lambda x: pd.DataFrame(X).where(x > 0),
    lambda x: pd.DataFrame(X).iloc[np.argsort(x[:, 0])],
    lambda x: pd.RangeIndex(40)[x[:, 0] > 0],
    lambda x: x[pd.Series(X[:, 0]) > 0],
    lambda x: pd.cut(x[:, 0], 3).codes,
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: ".".join(call.__code__.co_names))
def test_scipy_scikit_learn_and_pandas(call, build, tiny):
    array = build(X, block_shape=(16, 4))
    np.testing.assert_allclose(np.asarray(call(array)), np.asarray(call(X.copy())), atol=1e-9)
    np.testing.assert_array_equal(array, X)


def test_a_data_frame_can_be_edited(build):
    array = build(X)
    frame, series = pd.DataFrame(array), pd.Series(array[:, 0], copy=True)
    frame.iloc[0, 0] = series.iloc[0] = 7
    assert (frame.iloc[0, 0], series.iloc[0], array[0, 0]) == (7, 7, X[0, 0])


@pytest.mark.parametrize(
    "text",
    [
        "out = frame[mask]", "out = frame.loc[mask]", "out = frame.iloc[mask]",
        "out = frame.iloc[mask, 0]", "out = frame.loc[mask, True]", "out = frame.index[mask]",
        "out = frame.T.iloc[:, mask]", "out = frame.T.loc[:, mask]", "out = series[mask]",
        "out = series.iloc[mask]", "out = series.loc[mask]", "out = series.array[mask]",
        "out = series.where(mask)", "out = pd.unique(mask)", "out = frame.assign(m=mask)",
        "out = frame; out.loc[mask] = 0",
        "out = frame; out.iloc[mask] = 0", "out = frame; out.loc[mask, True] = x[mask, 0]",
        "out = series; out[mask] = 0", "out = series; out.iloc[mask] = x[mask, 1]",
    ],
)  # fmt: skip
def test_pandas_takes_a_mask_for_one_even_among_boolean_labels(build, text):
    def outcome(x):
        frame = pd.DataFrame(X[:, :2].copy(), np.arange(len(X)) % 3 == 0, [True, False])
        names = {"frame": frame, "series": frame[True].copy(), "x": x, "mask": x[:, 0] > 0}
        exec(text, {"pd": pd}, names)
        return names["out"]

    got, expected = outcome(build(X)), outcome(X)
    assert repr(got) == repr(expected)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "text", ["frame + x", "frame.groupby(mask).sum()", "frame.set_index(mask)"]
)
@pytest.mark.filterwarnings("ignore:Treating an array-like")
def test_pandas_refuses_what_it_knows_only_as_an_ndarray(text):
    def outcome(x):
        return np.asarray(
            eval(text, {"pd": pd, "frame": pd.DataFrame(X), "x": x, "mask": x[:, 0] > 0})
        )

    expected = outcome(X)
    # A later pandas may learn to take it; none may give other values.
    with contextlib.suppress(KeyError, TypeError, ValueError):
        np.testing.assert_array_equal(outcome(ca.CompressedArray(X)), expected)


def test_a_write_that_pandas_would_lose_raises():
    series = pd.Series(ca.CompressedArray(X[0]), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        series.iloc[0] = 7


def test_matplotlib_draws_the_same_picture(build):
    def picture(x):
        figure = matplotlib.figure.Figure(dpi=30)
        axes = figure.subplots(2, 3).ravel()
        axes[0].imshow(x)
        axes[1].plot(x[:, 0], x[:, 1:3])
        axes[2].contourf(x)
        axes[3].hist(x[:, 0])
        axes[4].scatter(x[:, 0], x[:, 1], c=x[:, 2])
        axes[5].pcolormesh(x)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return np.array(canvas.buffer_rgba())

    np.testing.assert_array_equal(picture(build(X, block_shape=(16, 4))), picture(X))


def test_h5py(build, tmp_path):
    array = build(X, block_shape=(16, 4))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["whole"] = array
        file.create_dataset("parts", X.shape, X.dtype, chunks=(8, 6))[5:] = array[5:]
        file.attrs["row"] = array[0]
        np.testing.assert_array_equal(file["whole"], X)
        np.testing.assert_array_equal(file["parts"][5:], X[5:])
        np.testing.assert_array_equal(file.attrs["row"], X[0])
