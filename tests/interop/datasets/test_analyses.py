"""Each analysis gives what xarray gives for ndarrays."""

import numpy as np
import pytest
import xarray as xr

import compressed_array as ca

from .samples import weather

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
STATIONS = {
    "lat": xr.DataArray([3.3, -20, 70], dims="at"),
    "lon": xr.DataArray([9, 99, 5], dims="at"),
}


def own(labelled):
    return labelled.ca if labelled.ca.compressed_nbytes else labelled


def outline(labelled):
    described = labelled.to_dict(data=False)
    groups = described.keys() & {"coords", "data_vars"}
    return described | {key: sorted(described[key].items()) for key in groups}


def anomaly(labelled, key):
    groups = own(labelled).groupby(key)
    return groups - groups.mean()


def detrended(t):
    fit = t.polyfit("time", 2).polyfit_coefficients
    return t - (xr.polyval(t.time, fit) if own(t) is t else fit.ca.polyval(t.time))


JOBS = {
    "rolling mean": lambda ds: ds.t.rolling(time=9, center=True, min_periods=3).mean(),
    "rolling std": lambda ds: ds.t.rolling(time=30, min_periods=2).std(),
    "rolling max in two": lambda ds: ds[["t", "rain"]].rolling(time=4, lon=7).max(),
    "rolling count": lambda ds: ds.t.rolling(lat=5).count(),
    "groups": lambda ds: ds.t.groupby("time.month").mean(),
    "own groups": lambda ds: own(ds[["t", "count"]]).groupby("time.dayofweek").std(),
    "plain anomaly": lambda ds: (groups := ds.t.groupby("time.month")) - groups.mean(),
    "anomaly": lambda ds: anomaly(ds.t, "time.month"),
    "anomalies": lambda ds: anomaly(ds[["t", "rain"]], "time.day"),
    "resample": lambda ds: ds.t.resample(time="10D").max(),
    "coarsen": lambda ds: (
        ds.t.drop_vars("zone").coarsen(time=7, lat=2, lon=4, boundary="pad").mean()
    ),
    "polyfit": lambda ds: ds.rain.polyfit("time", 1, full=True),
    "detrend": lambda ds: detrended(ds.t),
    "grid": lambda ds: own(ds).interp(lat=np.arange(-60, 60, 7), lon=np.arange(0, 300, 11)),
    "nearest": lambda ds: own(ds.t).interp({"lat": [1, 30]}, method="nearest"),
    "a level": lambda ds: own(ds.rain.assign_coords(z=ds.land * 2.0)).interp(
        lon=33, method="cubic"
    ),
    "stations": lambda ds: own(ds.t).interp(STATIONS),
    "times": lambda ds: own(ds.t).interp(time=ds.time[:-1] + np.timedelta64(5, "h")),
    "stack": lambda ds: ds.t.stack(cell=["lat", "lon"]).dropna("cell", how="all"),
    "dot": lambda ds: xr.dot(ds.rain, ds["count"][0], dim="time"),
}


NEAR_ZERO = ("plain anomaly", "anomaly", "anomalies", "detrend")


@pytest.mark.parametrize("job", JOBS)
def test_the_result_is_xarrays(job):
    ds = weather(70)
    expected = JOBS[job](ds)
    with ca.options(memory="256KiB"):
        got = JOBS[job](ds.ca.compress(block_shape={"time": 8, "lat": 5}))
    xr.testing.assert_allclose(
        got := got.as_numpy(), expected, rtol=1e-4, atol=1e-4 if job in NEAR_ZERO else 0
    )
    assert repr(outline(got)) == repr(outline(expected))


@pytest.mark.parametrize("dtype", ["i1", ">i2", "i4"])
def test_decoding_is_xarrays(dtype):
    codes = np.random.default_rng(0).integers(-128, 128, (1100, 1000)).astype(dtype)
    coding = {
        "scale_factor": np.float32(0.1),
        "add_offset": np.float32(3),
        "_FillValue": codes[0, 0],
    }
    ds = xr.Dataset(
        {"t": (("y", "x"), codes, coding), "u": (("y", "x"), codes, {"_Unsigned": "true"})}
    )
    got = ds.ca.compress().ca.decode_cf()
    assert isinstance(got.t.data, ca.CompressedArray)
    xr.testing.assert_identical(got.as_numpy(), xr.decode_cf(ds))
