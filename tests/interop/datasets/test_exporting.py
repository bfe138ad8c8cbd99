"""The accessor's `to_netcdf` and `to_zarr` write what xarray's do."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

import compressed_array as ca
from compressed_array.tools.cli import main

from .samples import weather

pytestmark = pytest.mark.filterwarnings("ignore:.*(Zarr|zarr|Consolidated)")
WRITERS = pytest.mark.parametrize("method", ["to_netcdf", "to_zarr"])
PACKED = {"t": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}}


def raw(path):
    return xr.load_dataset(path, decode_cf=False, engine="zarr" if path.is_dir() else "netcdf4")


@WRITERS
@pytest.mark.parametrize("encoding", [None, PACKED])
def test_the_file_is_xarrays(tmp_path, method, encoding):
    ds = weather()
    getattr(ds, method)(tmp_path / "theirs", encoding=encoding)
    with ca.options(memory="64KiB"):
        small = ds.ca.compress(block_shape={"time": 7, "lat": 5})
        getattr(small.ca, method)(tmp_path / "ours", encoding=encoding)
    xr.testing.assert_identical(raw(tmp_path / "ours"), raw(tmp_path / "theirs"))


@WRITERS
def test_the_loss_is_noted(tmp_path, method):
    relative = ca.Quantize(pointwise_relative=0.01)
    small = weather().ca.compress(0.25, codec={"rain": relative})
    getattr(small.ca, method)(tmp_path / "out")
    written = raw(tmp_path / "out")
    assert written.t.compressed_array_tolerance == 0.25
    assert written.rain.compressed_array_codec == repr(relative)
    assert not any("compressed" in key for key in (*written["count"].attrs, *small.t.attrs))


def test_zarr_can_be_appended_to(tmp_path):
    ds = weather()
    ds.isel(time=slice(25)).ca.compress().ca.to_zarr(tmp_path / "out.zarr", encoding=PACKED)
    ds.isel(time=slice(25, None)).ca.compress().ca.to_zarr(tmp_path / "out.zarr", append_dim="time")
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "out.zarr"), ds, atol=0.006)


@pytest.mark.parametrize("name", [None, "lat", "t"])
def test_a_data_array_keeps_its_name(tmp_path, name):
    array = weather().t.rename(name)
    array.ca.compress().chunk(time=9).ca.to_netcdf(tmp_path / "out.nc", unlimited_dims="time")
    xr.testing.assert_identical(xr.load_dataarray(tmp_path / "out.nc"), array)


@WRITERS
def test_it_stays_inside_the_budget(tmp_path, method):
    def write(days):
        field = xr.DataArray(ca.ones((days, 256, 256), "f4") * 2, name="t")
        field.encoding = PACKED["t"] | {"chunks": (4, 256, 256)}
        getattr(field.ca, method)(tmp_path / str(days))

    write(1)
    tracemalloc.start()
    with ca.options(memory="16MiB"):
        write(192)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
    assert np.all(raw(tmp_path / "192").t[::50] == -27800)


def field():
    return xr.Dataset({"t": (("time", "x"), np.random.default_rng(0).random((8, 9000)))})


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("mode", ["w", "a"])
@pytest.mark.parametrize("method", ["to_netcdf", "to_zarr"])
def test_writing_over_the_source(tmp_path, method, mode, chunks):
    ds, path, is_zarr = field().assign(u=lambda d: -d.t), tmp_path / "own", method == "to_zarr"
    getattr(ds, method)(path, **{} if is_zarr else {"format": "NETCDF3_64BIT"})
    (tmp_path / "link").symlink_to(path)

    def changed(d):
        return d.isel(time=slice(None, None, -1)).rename(t="u", u="t")

    engine = "zarr" if is_zarr else "netcdf4"
    with xr.open_dataset(tmp_path / "link", chunks=chunks, engine=engine) as lazy:
        getattr(changed(lazy).ca, method)(path, mode=mode)
    xr.testing.assert_equal(xr.load_dataset(path, engine=engine), changed(ds))


def test_a_reversed_axis_of_zarr(tmp_path):
    field().to_zarr(tmp_path / "in.zarr")
    flip = {"x": slice(None, None, -1)}
    small = xr.open_dataset(tmp_path / "in.zarr").isel(flip).ca.compress()
    xr.testing.assert_equal(small, field().isel(flip))


@pytest.mark.parametrize(
    ("route", "bound"),
    [("append", 0.501), ("save", 0.501), ("compress", 0.501), ("zarr", 0.5), ("same", 0.5)],
)
def test_the_noted_bound_covers_an_earlier_loss(tmp_path, route, bound):
    ds, path, out = field(), tmp_path / "t.ca", tmp_path / "out.zarr"
    coarse = ds.ca.compress(0.5)
    if route == "compress":
        coarse.ca.compress(0.001).ca.to_zarr(out)
    elif route == "zarr":
        ds.ca.compress(0.001).ca.to_zarr(out)
        coarse.ca.to_zarr(out, append_dim="time")
        ds.ca.compress(0.001).ca.to_zarr(out, append_dim="time")
    else:
        (coarse if route == "save" else ds).ca.save(path, 0.5 if route == "same" else 0.001)
        if route != "save":
            coarse.ca.save(path, append_dim="time")
        with xr.open_dataset(path) as saved:
            saved.ca.to_zarr(out)
    written = xr.load_dataset(out).t
    assert written.compressed_array_tolerance == pytest.approx(bound)
    assert np.abs(written.values.reshape(-1, *ds.t.shape) - ds.t.values).max() <= bound


def test_converting_one_variable_keeps_its_labels(tmp_path):
    ds = weather()[["t"]]
    ds.to_netcdf(tmp_path / "one.nc")
    main(["convert", str(tmp_path / "one.nc"), str(tmp_path / "one.zarr")])
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "one.zarr"), ds)
