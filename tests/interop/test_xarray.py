"""xarray on compressed arrays: NumPy's values, with no dense copy of the whole."""

import contextlib
import subprocess
import sys
import tracemalloc
from unittest import mock

import dask
import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import compressed_array as ca
from compressed_array.functions import fallback
from tests.kit import sample

SHAPE = (24, 6, 8)
CLIMATE = f"{iris_sample_data.path}/A1B_north_america.nc"
OCEAN = f"{iris_sample_data.path}/ostia_monthly.nc"

COMPRESSED = """
d[3:9, ::-2]; d.isel(time=2); d.sel(y=[10, 30]); d.sel(time="2000-03"); d.T; d.loc[:, 10:30]
d.isel(y=[0, 2], x=[1, 5, 7]); d.isel(y=points, x=points); d.isel(time=points, x=points)
d.isel(time=d.time.dt.month > 6); d.sel(y=12, method="nearest"); d.drop_sel(y=10); d.head(3)
d * 2 + 1; d - d.mean("time"); d / d.y; d + d.T; d[:9] + d[4:]; np.exp(d); -d; abs(d); d > 0
d.round(1); d.clip(0, 3); d.astype("f4"); d.isnull(); d.notnull(); d.isin([1, 2]); d.copy()
d.where(d > 0); d.where(d > 0, 0); d.where(d.y > 10, drop=True); xr.where(d > 0, d, -d); d.fillna(0)
d.groupby("time.month") - d.groupby("time.month").mean(); d.diff("time"); d.cumsum("time")
d.groupby("time.month").map(lambda g: g - g.mean("time")); d.rolling(time=3).construct("window")
xr.concat([d, d], "time"); xr.concat([d, d * 2], "member"); d.expand_dims(z=2); d.pad(x=1)
d.shift(time=2); d.roll(x=3); d.reindex(y=[0, 5, 10]); d.sortby("y", False); d.cumprod("y")
d.stack(cell=("y", "x")); d.stack(cell=("y", "x")).unstack(); xr.zeros_like(d); d.dropna("time")
d.broadcast_like(d.expand_dims(z=2)); d.compute(); d.combine_first(d * 2)
"""

REDUCED = """
d.sum("time"); d.sum("time", min_count=2); d.mean(["y", "x"]); d.std("x"); d.var("time", ddof=1)
d.min("y"); d.max("time"); d.prod("y"); d.count("time"); (d > 0).any("x"); (d > 0).all("x")
d.mean("time", skipna=False); d.argmax("time"); d.idxmin("time"); d.median("time"); d.integrate("y")
d.quantile(0.3, "time"); d.weighted(d.y).mean("y"); d.sum(); d.mean(); d.max()
d.groupby("time.month").mean(); d.groupby("time.season").max(); d.groupby("time.year").std()
d.resample(time="QS").sum(); d.groupby_bins("y", 2).mean(); d.coarsen(time=4).mean()
d.rolling(time=3).mean(); d.rolling(time=3, center=True, min_periods=1).max(); d.rolling(x=2).sum()
d.rolling(time=3).std(); d.rolling(y=2, x=2).mean(); d.to_dataset(name="v").mean("time").v
d.fillna(0).dot(d.fillna(0), dim="time")
"""


def split(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


def labelled(data):
    times = pd.date_range("2000-01-01", periods=SHAPE[0], freq="MS")
    return xr.DataArray(data, {"time": times, "y": 10 * np.arange(SHAPE[1])}, ("time", "y", "x"))


@contextlib.contextmanager
def never_dense(limit):
    """Fail on the dense fallback, and on any dense copy of `limit` elements."""
    convert = ca.CompressedArray.__array__

    def checked(array, *args, **kwargs):
        assert array.size < limit, f"a dense copy of shape {array.shape}"
        return convert(array, *args, **kwargs)

    with (
        mock.patch.object(fallback, "dense_like", side_effect=AssertionError("dense fallback")),
        mock.patch.object(ca.CompressedArray, "__array__", checked),
    ):
        yield


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("text", split(COMPRESSED) + split(REDUCED))
def test_data_stay_compressed(text, tiny):
    dense = sample(SHAPE)
    dense[2, 1:3, 4] = np.nan
    names = {"np": np, "xr": xr, "points": xr.DataArray([0, 5, 3], dims="point")}
    expected = eval(text, names | {"d": labelled(dense)})
    with never_dense(dense.size // 2):
        actual = eval(
            text, names | {"d": labelled(ca.CompressedArray(dense, block_shape=(5, 4, 8)))}
        )
    assert isinstance(actual.data, ca.CompressedArray) or text in split(REDUCED)
    assert actual.dtype == expected.dtype
    xr.testing.assert_allclose(actual.ca.decompress(), expected, rtol=1e-12, atol=1e-12)


def test_assignments_reach_the_array(build):
    dense = sample(SHAPE)
    array = build(dense, block_shape=(5, 4, 3))
    points = xr.DataArray([0, 5, 3], dims="point")
    for d in (labelled(array), labelled(dense)):
        d[0] = 1
        d.loc[{"y": 20}] += 2
        d[{"y": points, "x": points}] = -4
        d *= 2
    np.testing.assert_array_equal(array, dense)


def test_reprs_of_a_terabyte_decode_only_edges():
    array = ca.zeros((2**12, 2**12, 2**13), tolerance=0.5)
    array[100:132, 128:192, 128:256] = sample((32, 64, 128))
    array.clear_cache()
    array.stats.reset()
    dataset = xr.Dataset({"t": (("z", "y", "x"), array)})
    dataset["u"] = dataset.t * 2
    assert "CompressedArray<" in repr(dataset) and "<deferred>" in repr(dataset)
    assert "<svg" in dataset._repr_html_() and "tolerance=0.5" in repr(dataset.t)
    assert array.stats.decodes == 0 and dataset.u.data._buffer.is_deferred


def test_real_model_output():
    with xr.open_dataset(CLIMATE) as original:
        small = original.ca.compress(tolerance={"air_temperature": 0.05})
        assert not original.air_temperature.variable._in_memory
        original.load()
    air = small.air_temperature
    assert air.data.tolerance == 0.05 and small.ca.compression_ratio > 3
    assert (air.attrs, air.encoding) == (
        original.air_temperature.attrs,
        original.air_temperature.encoding,
    )
    assert abs(air - original.air_temperature).max() <= 0.05
    xr.testing.assert_identical(*(d.drop_vars("air_temperature") for d in (small, original)))


def test_one_tolerance_spares_coordinates_bounds_and_land():
    with xr.open_dataset(OCEAN, decode_times=False) as original:
        small = original.ca.compress(0.5)
        xr.testing.assert_identical(
            *(d.drop_vars("surface_temperature") for d in (small, original))
        )
        np.testing.assert_allclose(
            small.surface_temperature, original.surface_temperature, atol=0.5
        )
    assert small.surface_temperature.isnull().any()


@pytest.mark.parametrize("name", [None, "t", "y"])
def test_a_data_array(name):
    original = labelled(sample(SHAPE) / 10).rename(name).assign_attrs(units="K")
    small = original.ca.compress(0.25, block_shape={"time": 2})
    assert (small.name, small.attrs, small.data.block_shape) == (name, original.attrs, (2, 6, 8))
    xr.testing.assert_identical(small.ca.decompress(), (original * 2).round() / 2)
    assert original.ca.compress({name: 0.25}).data.tolerance == 0.25
    assert isinstance(original.data, np.ndarray) and np.isnan(original.ca.compression_ratio)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tolerance": {"T": 1}}, "names 'T'"),
        ({"tolerance": {"y": 1}}, "'y' is an index"),
        ({"tolerance": {"t": -1}}, "tolerance of 't'"),
        ({"block_shape": {"z": 1}}, "names 'z'"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        labelled(sample(SHAPE)).to_dataset(name="t").ca.compress(**arguments)


def peak_bytes(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("engine", ["netcdf4", "zarr"])
def test_files_are_streamed_both_ways(engine, tmp_path):
    array = ca.fromfunction(lambda i, j, k: i + j // 8 - k // 4, (128, 256, 256), tolerance=0.25)
    dataset = xr.Dataset({"t": (("z", "y", "x"), array)})

    def write(dataset, name):
        if engine == "zarr":
            dataset.to_zarr(tmp_path / name)
        else:
            with dask.config.set(scheduler="synchronous"):
                dataset.chunk(z=16).to_netcdf(tmp_path / name)

    write(dataset.isel(z=[0]), "imports")
    with ca.options(threads=2):
        _, writing = peak_bytes(lambda: write(dataset, "data"))
        with xr.open_dataset(tmp_path / "data", engine=engine) as opened:
            small, reading = peak_bytes(lambda: opened.ca.compress(tolerance=0.25))
    assert max(writing, reading) < array.nbytes / 2
    assert np.array_equal(small.t.data, array)


def test_importing_the_package_imports_no_extra():
    extras = {"xarray", "matplotlib", "tqdm", "IPython", "dask", "pandas", "scipy", "numba"}
    code = f"import sys, compressed_array.array_api; assert not {extras} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def climate(shape=(6, 40, 50)):
    values = np.random.default_rng(0).uniform(270, 290, shape)
    values[:, :10, :10] = np.nan
    return xr.Dataset({"t": (("time", "y", "x"), values)})


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("fill", [-999.9, 269.9])
def test_missing_values_survive_our_codec_in_zarr(tmp_path, version, fill):
    original = climate()
    original.t[5, 39, 49] = np.nan
    serializer = {"name": "compressed_array.quantize", "configuration": {"tolerance": 0.01}}
    codec = {"serializer": serializer} if version == 3 else {"compressors": [ca.Quantize(0.01)]}
    encoding = {"t": {"_FillValue": fill, "chunks": (6, 10, 20), **codec}}
    original.to_zarr(tmp_path, zarr_format=version, encoding=encoding)
    back = xr.open_zarr(tmp_path, chunks=None).t
    np.testing.assert_allclose(back, original.t, rtol=0, atol=0.01)
    assert not np.array_equal(back, original.t, equal_nan=True)


@pytest.mark.parametrize("fill", [-999.9, 269.9])
def test_undecoded_fill_values_decode_after_compression(tmp_path, fill):
    climate().to_netcdf(tmp_path / "a.nc", encoding={"t": {"_FillValue": fill, "dtype": "f4"}})
    with xr.open_dataset(tmp_path / "a.nc", mask_and_scale=False) as raw:
        decoded = xr.decode_cf(raw.ca.compress(0.01))
    np.testing.assert_allclose(decoded.t, climate().t, rtol=0, atol=0.01)


@pytest.mark.filterwarnings("error")
def test_one_tolerance_erases_no_variable():
    original = climate()
    rain = np.random.default_rng(1).gamma(0.5, 6e-5, original.t.shape)
    original = original.assign(
        rain=original.t.copy(data=rain), trace=original.t * 0 + 3e-5, land=original.t.isnull()
    )
    small = original.ca.compress(0.01)
    assert small.t.data.tolerance == 0.01 and small.rain.data.compression_ratio > 4
    assert abs(small.rain - rain).max() <= 1e-3 * rain.max()
    xr.testing.assert_identical(small[["trace", "land"]], original[["trace", "land"]])
    assert not original.ca.compress({"rain": 0.01}).rain.any()
    with pytest.warns(UserWarning, match="doesn't apply to bool"):
        original[["land"]].ca.compress(0.01)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("engine", ["netcdf4", "zarr"])
@pytest.mark.parametrize("codes", [65532, 30000])
def test_packed_variables_are_written_back_without_wrapping(tmp_path, engine, codes):
    original, step = climate() + 0.04, 20 / codes
    packing = {"dtype": "i2", "scale_factor": step, "add_offset": 280.04, "_FillValue": -32768}
    original.to_netcdf(tmp_path / "a.nc", encoding={"t": packing})
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        small = opened.ca.compress(0.05)
        (small.to_zarr if engine == "zarr" else small.to_netcdf)(tmp_path / "b")
        with xr.open_dataset(tmp_path / "b", engine=engine) as back:
            np.testing.assert_allclose(back.t, opened.t, rtol=0, atol=0.05 + step / 2)
            assert (back.t.encoding["dtype"] == "i2") == (codes == 30000)
        assert opened.t.encoding["dtype"] == "i2"


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("chunks", [(30, 91, 180), (60, 91, 180), (60, 20, 20)])
def test_each_chunk_of_a_file_is_decoded_once(tmp_path, chunks):
    original = climate((60, 91, 180))
    original.to_zarr(tmp_path, encoding={"t": {"chunks": chunks, "compressors": None}})
    store = zarr.storage.LocalStore
    with mock.patch.object(store, "get", autospec=True, side_effect=store.get) as get:
        small = xr.open_zarr(tmp_path, chunks=None).ca.compress(0.01)
    keys = [call.args[1] for call in get.call_args_list if call.args[1].startswith("t/c/")]
    assert 0 < len(keys) == len(set(keys))
    np.testing.assert_allclose(small.t, original.t, rtol=0, atol=0.01)
