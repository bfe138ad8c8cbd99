"""A dataset's file gives back what was saved, through `xr.open_dataset`."""

import gc
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_identical

import compressed_array as ca
from compressed_array.tools.cli import main

from .samples import weather


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weather.ca"


def unusual():
    days = xr.date_range("0001-02-27", periods=3, calendar="360_day", use_cftime=True)
    attrs = {"nan": np.nan, "f4": np.float32(2), "b": b"\xff", "nested": {"a": [1, (2, None)]}}
    return xr.Dataset(
        {
            "names": ("time", np.array(["a\nb", None, "\0"], object), attrs),
            "lead": ("time", np.array([1, "NaT", 3], "m8[s]")),
            "z": (("time", "bin"), np.ones((3, 2), "c8")),
            "empty": (("none", "bin"), np.zeros((0, 2))),
            "when": ((), days[0]),
        },
        {
            "time": days,
            "bin": pd.interval_range(0.0, 2.0),
            "local": pd.date_range("2020", periods=2, tz="Europe/Paris"),
        },
    )


@pytest.mark.parametrize(
    "make",
    [
        weather,
        unusual,
        xr.Dataset,
        lambda: weather().ca.compress(0.01),
        lambda: weather().chunk(time=7),
        lambda: weather().stack(cell=["lat", "lon"]),
        lambda: weather().ca.compress().isel(time=slice(None, None, -3)).transpose(),
    ],
)
def test_what_is_saved_comes_back(path, make):
    ds = make()
    ds.ca.save(path)
    with xr.open_dataset(path) as opened:
        assert_identical(opened, ds)
        assert {k: v.dtype for k, v in opened.items()} == {k: v.dtype for k, v in ds.items()}
    assert main(["verify", str(path)]) == main(["info", str(path)]) == 0


def test_blocks_are_saved_as_they_are_and_stay_compressed(path):
    small = weather().ca.compress(codec={"t": ca.ZFP(tolerance=0.1)}, block_shape={"time": 8})
    small.ca.save(path)
    for name in ("again.ca", "named.nc.bak"):
        with xr.open_dataset(path) as opened:
            assert opened.ca.compression_ratio > 1
            opened.ca.save(path := path.with_name(name))
    with xr.open_dataset(path) as opened:
        t = opened.t.data
        assert isinstance(t, ca.MappedFlashArray)
        assert (t.codec, t.block_shape) == (ca.ZFP(tolerance=0.1), (8, 12, 18))
        assert_identical(opened, small)


@pytest.mark.parametrize("name", [None, "lat", "t"])
def test_ca_save_keeps_labels_and_ca_load_the_values(path, name):
    array = weather().t.rename(name).ca.compress(0.25)
    ca.save(path, array)
    assert_identical(xr.load_dataarray(path), array)
    loaded = ca.load(path)
    np.testing.assert_array_equal(loaded, array)
    assert (loaded.tolerance, loaded.attrs["units"]) == (0.25, "K")
    with ca.MappedFlashArray.open(path, "r+") as f:
        f += 1
        f.attrs["units"] = "degC"
        with pytest.raises(ValueError, match="append_dim"):
            f.append(f[:1])
    assert_identical(xr.load_dataarray(path), (array + 1).assign_attrs(array.attrs, units="degC"))


def test_one_variable_of_several_is_opened_by_name(path):
    weather().ca.save(path)
    np.testing.assert_array_equal(ca.load(path, variable="rain"), weather().rain)
    with pytest.raises(ValueError, match=r"variable=.*'t', 'rain'"):
        ca.load(path)
    assert list(xr.load_dataset(path, drop_variables=["t", "crs"])) == ["rain", "count", "land"]


def test_a_bare_array_opens_too(path):
    a = ca.ones((2, 3))
    a.attrs["spacing"] = [1, 2]
    ca.save(path, a)
    assert_identical(xr.load_dataarray(path), xr.DataArray(np.ones((2, 3)), attrs=a.attrs))


def test_it_opens_at_once_at_any_size(path):
    xr.Dataset({"t": (("time", "y", "x"), ca.zeros((10**5, 10**4, 10**4), "f4"))}).ca.save(path)
    with xr.open_dataset(path) as ds:
        assert "40TB" in repr(ds)
        assert float(ds.t.transpose()[5:9, 3, [1, 70_000]].sum()) == 0


@pytest.mark.parametrize(
    "key",
    [
        {"time": 3},
        {"time": 3, "lat": 4, "lon": -1},
        {"time": slice(30, 2, -4), "lon": [5, 1, 5]},
        {"lat": [0, 7], "lon": [2, 3, 9]},
        {"lat": xr.DataArray([0, 7], dims="p"), "lon": xr.DataArray([2, 9], dims="p")},
        {"lat": slice(0)},
    ],
)
def test_lazy_indexing(path, key):
    weather().ca.save(path)
    with xr.open_dataset(path) as ds:
        assert_identical(ds.isel(key), weather().isel(key))


def test_packed_values_are_decoded_as_by_other_engines(path):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    weather().to_netcdf(theirs := path.with_name("packed.nc"), encoding={"t": packing})
    with xr.open_dataset(theirs, decode_cf=False) as raw:
        raw.ca.save(path)
        assert_identical(raw.ca.compress().ca.decode_cf(), xr.load_dataset(theirs))
        assert_identical(xr.load_dataset(path, decode_cf=False), raw)
    with xr.open_dataset(path) as ds:
        assert isinstance(ds.t.data, ca.CompressedArray)
        assert ds.t.encoding["scale_factor"] == 0.01
        assert_identical(ds, xr.load_dataset(theirs))


def test_chunks_pickles_and_many_files(tmp_path):
    ds = weather()[["t", "rain"]]
    for number, part in enumerate([slice(25), slice(25, None)]):
        ds.isel(time=part).ca.save(tmp_path / f"{number}.ca")
    with xr.open_mfdataset(
        str(tmp_path / "*.ca"), chunks={"lon": 18}, compat="equals", coords="minimal"
    ) as both:
        assert both.t.chunks[0] == (25, 15)
        assert_identical(pickle.loads(pickle.dumps(both)).compute(), ds)


def test_loaded_values_outlive_the_file_and_writes_stay_in_memory(path):
    weather().ca.save(path)
    with xr.open_dataset(path) as lazy, xr.open_dataset(path) as changed:
        changed["rain"] += 1
    assert_identical(lazy, weather())
    loaded = xr.load_dataset(path)
    weather(3).ca.save(path)
    path.unlink()
    loaded.t[0] = 5
    assert_identical(loaded.rain.variable + 1, changed.rain.variable)
    assert (loaded.t[0] == 5).all()


def test_a_closed_dataset_notices_another_file(path):
    weather().ca.save(path)
    with xr.open_dataset(path) as lazy:
        pass
    weather(seed=1).ca.save(path)
    with pytest.raises(ValueError, match="has changed since"):
        lazy.load()


def test_saving_streams_from_a_lazy_file(tmp_path):
    field = xr.DataArray(ca.ones((192, 256, 256), "f4"), name="t")
    field.ca.to_netcdf(tmp_path / "large.nc")
    with xr.open_dataset(tmp_path / "large.nc") as ds, ca.options(memory="32MiB"):
        tracemalloc.start()
        ds.ca.save(tmp_path / "large.ca", tolerance=0.1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < field.nbytes / 2
    assert ca.load(tmp_path / "large.ca").min() == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ds: ds.assign_attrs(f=print), "attribute 'f'"),
        (lambda ds: ds.assign(f=("x", np.array([print]))), "values of 'f'"),
        (lambda ds: ds.rename(t=5), "must be strings"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_and_nothing_is_lost(path, spoil, message):
    weather().ca.save(path)
    with pytest.raises(TypeError, match=message):
        spoil(weather(3)).ca.save(path)
    assert_identical(xr.load_dataset(path), weather())
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("make", [weather, unusual])
@pytest.mark.parametrize("storage", [{}, {"block_shape": {"time": 2}}, {"transposed": True}])
def test_appending_gives_the_whole(path, make, storage):
    ds = make()
    length = ds.sizes["time"]
    for part in (slice(1), slice(1, 2), slice(2, 2), slice(2, length - 1), length - 1):
        ds.isel(time=part).ca.save(path, append_dim="time", **storage)
    assert_identical(xr.load_dataset(path), ds)


def test_appended_labels_may_be_longer_and_finer(path):
    def step(name, moment, unit):
        return xr.Dataset({"name": ("time", [name])}, {"time": np.array([moment], f"M8[{unit}]")})

    steps = [step("a", "2001", "s"), step("longer", "2002-01-01T00:00:00.5", "ms")]
    for each in steps:
        each.ca.save(path, append_dim="time")
    assert_identical(xr.load_dataset(path), xr.concat(steps, "time"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ds: ds.drop_vars("count"), "has 'count' along 'time'"),
        (lambda ds: ds.assign(extra=ds.t), "no variable 'extra'"),
        (lambda ds: ds.isel(lon=slice(3)), "'lon' has length 3"),
        (lambda ds: ds.isel(lat=slice(None, None, -1)), "differs from"),
        (lambda ds: ds.assign(t=ds.t.assign_attrs(units="degC")), "units of 't'"),
        (lambda ds: ds.assign(count=ds["count"] + np.int64(10**6)), "int16"),
        (lambda ds: ds.assign(count=ds["count"] / 2), "int16"),
    ],
)
def test_what_does_not_continue_the_file_is_refused_whole(path, spoil, message):
    weather().ca.save(path)
    with pytest.raises((TypeError, ValueError), match=message):
        spoil(weather(5, "2001-02-10")).ca.save(path, append_dim="time")
    assert_identical(xr.load_dataset(path), weather())


def test_a_bound_that_the_file_would_not_keep_is_refused(path):
    old, new = weather(), weather(5, "2001-02-10")
    old.ca.save(path, {"t": 0.01})
    for finer in {"tolerance": {"t": 0.001}}, {"codec": ca.Lossless}:
        with pytest.raises(ValueError, match="'t' has Quantize"):
            new.ca.save(path, append_dim="time", **finer)
    with pytest.warns(UserWarning, match="'rain' has Lossless"):
        new.ca.save(path, 0.01, append_dim="time")
    assert_identical(xr.load_dataset(path).rain[40:], new.rain)


def test_dates_of_another_calendar_are_refused(path):
    weather().convert_calendar("noleap").ca.save(path)
    later = weather(5, "2001-02-10")
    for other in later, later.convert_calendar("all_leap"):
        with pytest.raises(ValueError, match="calendar of 'time'"):
            other.ca.save(path, append_dim="time")
    later.convert_calendar("noleap").ca.save(path, append_dim="time")
    assert xr.load_dataset(path).indexes["time"].is_monotonic_increasing


@pytest.mark.parametrize("order", ["compressed_array, xarray", "xarray, compressed_array"])
def test_importing_the_package_gives_the_accessor(path, order):
    code = f"import {order}; xarray.DataArray([1.5]).ca.save({str(path)!r})"
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
    assert xr.load_dataarray(path).values == [1.5]


def test_a_file_opens_as_a_tree(path):
    weather().ca.save(path)
    with xr.open_datatree(path) as tree:
        assert isinstance(tree["t"].data, ca.MappedFlashArray)
        assert_identical(tree.to_dataset(), weather())
    assert_identical(xr.open_groups(path)["/"], weather())


def test_convert_keeps_the_labels_of_an_old_netcdf_4_file(path):
    given = f"{pytest.importorskip('iris_sample_data').path}/SOI_Darwin.nc"
    assert main(["convert", given, str(path)]) == 0
    assert_identical(xr.load_dataset(path), xr.load_dataset(given))


def test_an_open_dataset_keeps_its_values_while_the_file_grows(path):
    ds = weather(60)
    ds.isel(time=slice(50)).ca.save(path)
    with xr.open_dataset(path) as before:
        for day in range(50, 60):
            ds.isel(time=[day]).ca.save(path, append_dim="time")
        assert_identical(before, ds.isel(time=slice(50)))
    assert_identical(xr.load_dataset(path), ds)


def test_a_crash_amid_an_append_leaves_the_last_commit(path):
    weather().ca.save(path)
    gc.collect()
    script = f"""
import os, compressed_array
from compressed_array.outofcore.file.blockfile import BlockFile
from tests.interop.datasets.samples import weather
BlockFile._write_headers = lambda file: os._exit(9)
weather(5, "2001-02-10").ca.save({str(path)!r}, append_dim="time")
"""
    root = __file__.rpartition("/tests/")[0]
    assert subprocess.run([sys.executable, "-c", script], cwd=root).returncode == 9
    assert_identical(xr.load_dataset(path), weather())


@pytest.mark.filterwarnings("ignore:.*Zarr")
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_convert_takes_a_dataset_there_and_back(tmp_path, path, suffix, capsys):
    ds, given, back = weather(), tmp_path / f"in{suffix}", tmp_path / f"back{suffix}"
    ds.to_netcdf(given) if suffix == ".nc" else ds.to_zarr(given)
    bounds = ["--tolerance", "t=0.25", "--tolerance", "rain=1%"]
    assert main(["convert", str(given), str(path), *bounds]) == 0
    assert main(["convert", str(path), str(back)]) == 0
    got = xr.load_dataset(back)
    assert got.t.attrs.pop("compressed_array_tolerance") == 0.25
    assert 0.2 < abs(got.t - ds.t).max() <= 0.25
    assert 0.001 < abs(got.rain / ds.rain - 1).max() <= 0.01
    assert_identical(got.drop_vars(["t", "rain"]), ds.drop_vars(["t", "rain"]))
    assert main(["info", str(path)]) == main(["advise", str(path), "--lossy"]) == 0
    printed = capsys.readouterr().out
    assert "(time: 40, lat: 12, lon: 18)" in printed and "tolerance=0.25" in printed
    assert main(["convert", str(given), str(path), "--overwrite", "--tolerance", "t=auto"]) == 0
    assert 0 < ca.load(path, variable="t").tolerance < 0.5
    assert main(["convert", str(given), str(path), "--overwrite", "--tolerance", "auto,t=2"]) == 0
    assert ca.load(path, variable="t").tolerance == 2
    assert 0 < abs(ca.load(path, variable="rain") / ds.rain.values - 1).max() < 0.01
    assert main(["convert", str(given), str(path), "--overwrite", "--tolerance", "T=1"]) == 1
    assert "names 'T'" in capsys.readouterr().err
