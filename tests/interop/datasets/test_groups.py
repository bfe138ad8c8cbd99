"""xarray's groups of a large array are reduced together, with xarray's results."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import compressed_array as ca

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BLOCKS = {"time": 8, "y": 16, "x": 24}


@pytest.fixture(autouse=True)
def tight_budget():
    with ca.options(memory="2MiB"):
        yield


def field(dtype="f4", days=100):
    rng = np.random.default_rng(0)
    values = 100 + 9 * rng.normal(size=(days, 32, 48))
    if np.dtype(dtype).kind == "f":
        values[:, :3, :5] = values[20:70, 9] = values[rng.random(values.shape) < 0.001] = np.nan
        values[5, 20, 20] = np.inf
    coords = {
        "time": pd.date_range("2001-01-20", periods=days),
        "label": ("time", rng.integers(0, 7, days)),
    }
    values = values > 100 if dtype == "?" else values.astype(dtype)
    return xr.DataArray(values, coords, ("time", "y", "x"), "t")


def assert_same(got, expected):
    assert (got.dtype, got.dims) == (expected.dtype, expected.dims)
    xr.testing.assert_allclose(got.ca.decompress(), expected, rtol=2e-5, atol=1e-4)


GROUPS = {
    "months": lambda t: t.groupby("time.month"),
    "days": lambda t: t.groupby("time.day"),
    "scattered": lambda t: t.groupby("label"),
    "one of 90": lambda t: t.groupby(t.time.dt.month > 1),
    "weeks": lambda t: t.resample(time="W"),
    "weeks with a gap": lambda t: t.drop_isel(time=range(30, 60)).resample(time="W"),
    "a last group of one": lambda t: t.resample(time="9D"),
    "groups of one, in the middle": lambda t: t[:9].transpose("x", "time", "y").resample(time="D"),
    "a flipped part": lambda t: t[3:, ::-1, 1:].resample(time="11D"),
    "backwards": lambda t: t[::-1].groupby("time.month"),
    "time in the middle": lambda t: t.transpose("x", "time", "y").groupby("time.dayofweek"),
    "an expression": lambda t: (t - 100).resample(time="MS"),
    "along x": lambda t: t.groupby(t.x % 5),
}


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("method", ["mean", "std"])
def test_any_groups(groups, method):
    got, expected = [
        getattr(GROUPS[groups](t), method)()
        for t in (field().ca.compress(block_shape=BLOCKS), field())
    ]
    assert_same(got, expected)


@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "?"])
@pytest.mark.parametrize(
    "call",
    [
        "mean(skipna=False)", "sum()", "sum(skipna=False)", "min()", "max(skipna=False)",
        "var(ddof=12)", "std(ddof=12, skipna=False)", "count()", "mean(...)", "mean('x')",
        "reduce(np.nansum)", "map(lambda g: g - g.mean('time'))",
        "map(lambda g: g.max('time') if g.time.dt.month[0] == 2 else g.min('time'))",
    ],
)  # fmt: skip
def test_any_statistic(dtype, call):
    x = field(dtype, 200)[:, :, : 32 if dtype == ">f8" else 48]
    got, expected = [
        eval(f"t.groupby('time.month').{call}", {"t": t, "np": np})
        for t in (x.ca.compress(codec=ca.Raw, block_shape=BLOCKS), x)
    ]
    assert_same(got, expected.astype(expected.dtype.newbyteorder("=")))


@pytest.mark.parametrize("groups", ["days", "weeks"])
def test_groups_of_a_file_outlive_it_and_never_change_it(tmp_path, groups):
    def spoiling(group):
        group[:] = 0
        return group.max("time")

    field().ca.save(tmp_path / "t.ca", block_shape=BLOCKS)
    with xr.open_dataset(tmp_path / "t.ca") as ds:
        assert not GROUPS[groups](ds.t).map(spoiling).any()
        means = GROUPS[groups](ds).mean()
    assert_same(means.t, GROUPS[groups](field()).mean())


def test_writes_between_groups_and_after_them_change_no_earlier_result():
    def job(t):
        def writing(group):
            mean = group.mean("time")
            t[...] += 1
            return mean

        pairs, drifting = t.resample(time="2D").mean(), t.resample(time="MS").map(writing)
        t[...] = 0
        return pairs, pairs[::-7, 1::3, 5], drifting

    for pair in zip(job(field().ca.compress(block_shape=BLOCKS)), job(field()), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("key", ["time.month", "time.day"])
def test_plain_anomalies_never_go_dense(key):
    x = xr.concat([field(days=72)] * 24, "y")
    t = x.ca.compress(0.25, cache_bytes=0, block_shape=BLOCKS | {"y": 64, "x": 48})
    x = t.ca.decompress()
    expected = abs(x.groupby(key) - x.groupby(key).mean()).mean(["y", "x"])
    tracemalloc.start()
    got = abs(t.groupby(key) - t.groupby(key).mean()).mean(["y", "x"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert_same(got, expected)
