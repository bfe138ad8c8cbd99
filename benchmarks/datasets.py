"""xarray's commonest analyses on a compressed field and an ndarray; appending beside Blosc2.

`python -m benchmarks.datasets WORD...` runs only the jobs whose names have one of the words.
"""

import functools
import gc
import sys
import tempfile
import time
import warnings

import blosc2
import numpy as np
import pandas as pd
import xarray as xr

import compressed_array as ca

from .harness import MIB, Row, race, release_heap, reset_peak, resident_bytes

SHAPE = (730, 181, 360)
TOLERANCE = 0.01
PLANES, PLANE = 96, (512, 512)


def temperatures():
    """Return two years of a daily 1-degree field: seasons, travelling waves and noise."""
    rng, values = np.random.default_rng(0), np.empty(SHAPE, "f4")
    lat, lon = np.linspace(-90, 90, SHAPE[1]), np.arange(float(SHAPE[2]))
    y, x = np.radians(lat)[:, None], np.radians(lon)
    for day, plane in enumerate(values):
        plane[...] = 250 + 45 * np.cos(y) + 12 * np.sin(y) * np.cos(day / 58.1)
        plane += 4 * np.sin(5 * x - day / 3) * np.sin(4 * y + day / 11)
        plane += 0.05 * rng.standard_normal(SHAPE[1:], "f4")
    coords = {"time": pd.date_range("2001", periods=SHAPE[0]), "lat": lat, "lon": lon}
    return xr.DataArray(values, coords, name="t")


def own(labelled):
    """Return what has the methods that xarray runs only on ndarrays."""
    return labelled.ca if labelled.ca.compressed_nbytes else labelled


def rolling(method, window):
    return lambda t: getattr(t.rolling(time=window), method)()


def anomaly(key):
    def job(t):
        groups = t.groupby(key)
        return groups - groups.mean()

    return job


def detrended(t):
    fit = t.polyfit("time", 1).polyfit_coefficients
    return t - (xr.polyval(t.time, fit) if own(t) is t else fit.ca.polyval(t.time))


def at_stations(t):
    lat, lon = np.random.default_rng(1).uniform((-80, 1), (80, 350), (100, 2)).T
    return own(t).interp(lat=xr.DataArray(lat, dims="at"), lon=xr.DataArray(lon, dims="at"))


def packed(t):
    codes = ((t - 270) / 0.01).round().astype("i2")
    return codes.assign_attrs(scale_factor=0.01, add_offset=270.0, _FillValue=np.int16(-32768))


def decoded(t):
    return xr.decode_cf(t.to_dataset()).t if own(t) is t else t.ca.decode_cf()


def with_land(t):
    return t.where(np.sin(t.lon / 30) * np.cos(t.lat / 20) < 0.3)


# xarray's own time grows with the window, and so does the memory of its std.
WINDOWS = {"mean": (5, 365), "sum": (30,), "std": (5,), "min": (30,), "max": (5, 90)}
JOBS = {
    **{
        f"rolling {method}, {window} days": rolling(method, window)
        for method, windows in WINDOWS.items()
        for window in windows
    },
    "groupby month": lambda t: t.groupby("time.month").mean(),
    "groupby day of year": lambda t: t.groupby("time.dayofyear").mean(),
    "anomaly by month": anomaly("time.month"),
    "anomaly by day of year": anomaly("time.dayofyear"),
    "resample by month": lambda t: t.resample(time="MS").mean(),
    "resample by month, with land": lambda t: t.resample(time="MS").mean(),
    "resample by month, a sum": lambda t: t.resample(time="MS").sum(),
    "coarsen 2 x 2": lambda t: t.coarsen(lat=2, lon=2, boundary="trim").mean(),
    "coarsen 10 days": lambda t: t.coarsen(time=10).mean(),
    "polyfit": lambda t: t.polyfit("time", 1).polyfit_coefficients,
    "polyfit, with land": lambda t: t.polyfit("time", 1).polyfit_coefficients,
    "detrend": detrended,
    "interp to a grid": lambda t: own(t).interp(
        lat=np.arange(-89, 90, 1.5), lon=np.arange(0.5, 359, 1.5)
    ),
    "interp to stations": at_stations,
    "decode_cf": decoded,
    "stack and dropna": lambda t: t.stack(cell=["lat", "lon"]).dropna("cell"),
    "dot over time": lambda t: xr.dot(t, xr.ones_like(t.time, "f4").cumsum(), dim="time"),
}
INPUTS = {
    "decode_cf": packed,
    **{name: with_land for name in JOBS if "land" in name or "dropna" in name},
}


def measured(job, t):
    """Return the seconds, the peak bytes, and a summary that needs every value of the result."""
    gc.collect()
    release_heap()
    reset_peak()
    before, start = resident_bytes(), time.process_time()
    result = job(t)
    summary = np.asarray(np.fmax.reduce(result.data, axis=None))
    seconds, peak = time.process_time() - start, resident_bytes(peak=True) - before
    return seconds, peak, (summary, result[..., :: result.shape[-1] // 3 + 1][-9:].values)


def analyses(words):
    field = temperatures()

    @functools.cache
    def stored(prepare):
        given = prepare(field) if prepare else field
        return given.ca.compress(TOLERANCE if given.dtype.kind == "f" else None)

    for name, job in JOBS.items():
        if words and not any(word in name for word in words):
            continue
        small = stored(INPUTS.get(name)).copy()  # with a cache of its own
        dense = small.ca.decompress()
        for warming in (small[:400, :9].copy(), dense[:400, :9]):  # imports, and xarray's caches
            job(warming)
        small.data.clear_cache()
        ours, peak, got = measured(job, small)
        theirs, their_peak, expected = measured(job, dense)
        for pair in zip(got, expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-3)
        detail = f"{ours:.2f} s against {theirs:.2f}"
        yield Row(f"{name}: time", ours / theirs, "x xarray's", None, 1, 1, detail)
        detail = f"{peak / MIB:.0f} MiB against {their_peak / MIB:.0f}"
        yield Row(f"{name}: peak", peak / field.nbytes, "x the field", None, 0.5, 1, detail)
    for method in ("mean", "std", "max") if not words or "window" in words else ():
        short, long = (measured(rolling(method, n), stored(None))[0] for n in (5, 365))
        detail = f"{long:.2f} s against {short:.2f}; xarray pads the axis to 1.5 times its length"
        yield Row(f"rolling {method}, 365 days", long / short, "x 5 days'", None, 1.5, 1, detail)


def appends():
    y, x = np.ogrid[: PLANE[0], : PLANE[1]]
    light = 200 + 150 * np.sin(y / 40) * np.cos(x / 55)
    planes = np.random.default_rng(0).poisson(light, (PLANES, *PLANE)).astype("u2")
    blosc2.set_nthreads(1)

    def ours(path):
        empty = planes[:0]
        if path is None:
            a = ca.CompressedArray(empty)
        else:
            a = ca.MappedFlashArray.from_array(path, empty, codec=ca.Lossless, overwrite=True)
        for plane in planes:
            a.append(plane)
        a.flush()
        return a

    def theirs(path):
        a = blosc2.empty((0, *PLANE), planes.dtype, chunks=(1, *PLANE), urlpath=path, mode="w")
        for number, plane in enumerate(planes):
            a.resize((number + 1, *PLANE))
            a[number] = plane
        return a

    with tempfile.TemporaryDirectory() as folder:
        for place, paths in {
            "RAM": (None, None),
            "a file": (f"{folder}/a.ca", f"{folder}/a.b2nd"),
        }.items():
            assert np.array_equal(ours(paths[0]), theirs(paths[1])[:])
            seconds = race(
                3,
                clock=time.process_time,
                ours=lambda paths=paths: ours(paths[0]),
                theirs=lambda paths=paths: theirs(paths[1]),
            )
            detail = f"{seconds['ours']:.2f} s against {seconds['theirs']:.2f}"
            ratio = seconds["ours"] / seconds["theirs"]
            yield Row(
                f"append {PLANES} planes in {place}", ratio, "x Blosc2's time", None, 1, 1, detail
            )


def run(words=()):
    with ca.options(threads=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        if not words or "append" in words:
            yield from appends()
        yield from analyses(words)


if __name__ == "__main__":
    for row in run(sys.argv[1:]):
        print(row, flush=True)
