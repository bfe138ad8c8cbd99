"""Other formats on the command line: xarray's values in, and missing values marked out."""

import gzip
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

import compressed_array as ca
from compressed_array.tools.cli import main

pytestmark = [
    pytest.mark.usefixtures("run"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning"),
]

X = np.random.default_rng(0).uniform(270, 290, (6, 20, 30))
GAPPY = np.where(np.arange(X.size).reshape(X.shape) % 7, X, np.nan)
PACKED = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 280.0, "_FillValue": -32767}


def labelled(values=GAPPY, **attributes):
    return xr.Dataset({"t": (("z", "y", "x"), values, attributes)}, {"x": np.arange(30.0)})


def converted(run, arguments):
    run(f"convert {arguments} out.ca --overwrite")
    return np.asarray(ca.load("out.ca"))


@pytest.mark.parametrize(
    "encoding",
    [
        PACKED,
        {"_FillValue": 1e20},
        {"dtype": "i2", "_FillValue": -1},
        {"_FillValue": -999.9, "dtype": "f4"},
    ],
    ids=["packed", "1e20", "whole", "float32"],
)
@pytest.mark.parametrize("container", ["NETCDF4", "NETCDF3_CLASSIC", 2, 3, "hdf5"])
def test_cf_attributes_are_decoded_whatever_the_container(run, container, encoding):
    original, engine = labelled(valid_range=[150.0, 350.0]), "netcdf4"
    if container in (2, 3):
        original.to_zarr("download", zarr_format=container, encoding={"t": encoding})
        engine = "zarr"
    else:
        flavour = "NETCDF4" if container == "hdf5" else container
        original.to_netcdf("download", format=flavour, encoding={"t": encoding})
    expected = xr.load_dataset("download", engine=engine).t.values
    if container == "hdf5":
        raw = xr.load_dataset("download", engine=engine, mask_and_scale=False).t
        with h5py.File("download", "w") as file:
            file["t"] = raw.values
            file["t"].attrs.update({name: np.ravel(value) for name, value in raw.attrs.items()})
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(converted(run, "download"), expected, strict=True)


def test_several_missing_values_and_unsigned_bytes(run):
    with netCDF4.Dataset("in.nc", "w", format="NETCDF3_CLASSIC") as file:
        variable = file.createVariable("t", "i1", file.createDimension("x", 4), fill_value=-1)
        variable[:] = [-1, -2, 7, 5]
        variable.setncatts({"_Unsigned": "true", "missing_value": np.int8(7)})
    np.testing.assert_array_equal(converted(run, "in.nc"), [np.nan, 254, np.nan, 5])
    run("convert in.nc whole.ca")
    run("convert whole.ca back.nc")
    np.testing.assert_array_equal(xr.load_dataarray("back.nc"), [np.nan, 254, np.nan, 5])


def test_a_datasets_long_integers_stay_exact(run):
    ids = xr.DataArray([2**60 + 1, -1], name="ids", attrs={"_FillValue": -1})
    ids.to_netcdf("in.nc")
    run("convert in.nc whole.ca")
    run("convert whole.ca back.nc")
    xr.testing.assert_identical(xr.load_dataarray("back.nc", mask_and_scale=False), ids)


def test_integers_that_floats_would_change_are_refused(run):
    with h5py.File("in.h5", "w") as file:
        file["ids"] = [2**60 + 1, -1]
        file["ids"].attrs["_FillValue"] = -1
    run("convert in.h5 out.ca", fails="too large for floats")


@pytest.mark.parametrize("version", [2, 3])
def test_zeros_of_a_plain_zarr_array_are_data(run, version):
    zarr.create_array("in.zarr", data=np.arange(5), zarr_format=version)
    np.testing.assert_array_equal(converted(run, "in.zarr"), np.arange(5), strict=True)


@pytest.mark.parametrize("options", ["", "--tolerance 0.01"])
def test_missing_values_go_there_and_back(run, options):
    labelled().to_netcdf("in.nc", encoding={"t": {"_FillValue": 1e20}})
    run(f"convert in.nc a.ca {options}")
    run("convert a.ca out.nc")
    np.testing.assert_allclose(xr.load_dataarray("out.nc"), GAPPY, rtol=0, atol=0.01)
    with netCDF4.Dataset("out.nc") as file:
        assert file["t"][:].mean() == pytest.approx(np.nanmean(GAPPY), abs=0.01)


@pytest.mark.parametrize("output", ["out.nc", "out.h5", "group.zarr/data --to zarr"])
def test_fill_values_are_marked_for_xarray(run, output):
    ca.save("a.ca", ca.CompressedArray(np.nan_to_num(GAPPY, nan=-999.9), tolerance=0.01))
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("t", data=np.nan_to_num(GAPPY, nan=-1).astype("i2"), fillvalue=-1)
    zarr.create_group("group.zarr")
    for source in "a.ca", "a.h5":
        run(f"convert {source} {output} --overwrite")
        if "zarr" in output:
            back = xr.open_zarr("group.zarr", consolidated=False, chunks=None)["data"]
        else:
            back = xr.load_dataarray(output, engine="netcdf4")
        np.testing.assert_allclose(back, GAPPY, rtol=0, atol=1)


def test_netcdf_to_netcdf_on_many_threads():
    u = np.random.default_rng(0).random((1500, 1500), "f4")
    xr.Dataset({"u": (("y", "x"), u)}).to_netcdf("in.nc", encoding={"u": {"chunksizes": (50, 50)}})
    command = "-m compressed_array convert in.nc out.nc --variable u --threads 4".split()  # noqa: SIM905
    subprocess.run([sys.executable, *command], check=True)
    assert np.array_equal(xr.load_dataarray("out.nc"), u)


def test_records_of_mixed_byte_order_go_to_zarr(run):
    np.save("in.npy", np.array([(1, 1.0), (2, 2.5)], "i4,>f8"))
    run("convert in.npy out.zarr")
    assert zarr.open("out.zarr")[...].tolist() == [(1, 1.0), (2, 2.5)]


@pytest.mark.parametrize("output", ["out.npy", "out.ca"])
def test_the_byte_order_of_raw_input_is_never_mistaken(run, output):
    X.astype(">f4").tofile("in.raw")
    run(f"convert in.raw {output} --shape 3600 --dtype f4 --byte-order big", fails="'>f4'")
    run("convert in.raw out.npy --shape 3600 --dtype >f4 --byte-order big")
    assert np.array_equal(np.load("out.npy"), X.astype("f4").ravel())


def test_archives_stores_and_filters(run):
    np.savez("two.npz", u=-X, v=X)
    np.savez_compressed("deflated.npz", np.asfortranarray(X.astype(">f8")))
    labelled(X).to_zarr("in.zarr")
    shutil.make_archive("store", "zip", "in.zarr")
    shutil.make_archive("folder", "zip", base_dir="in.zarr")
    labelled(X).to_netcdf("in.nc")
    shutil.make_archive("download", "zip", base_dir="in.nc")
    Path("in.gz").write_bytes(gzip.compress(X.tobytes()))
    tifffile.imwrite("stack.tif", X, compression="zlib")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("t", data=X, **hdf5plugin.LZ4())
    sources = ["two.npz --variable v", "deflated.npz", "store.zip", "folder.zip", "download.zip"]
    sources += ["in.zarr/t", "in.gz --shape 6,20,30 --dtype f8", "stack.tif"]
    for source in sources:
        assert np.array_equal(converted(run, source), X), source
    assert "(6, 20, 30) float64" in run("advise store.zip")
    run("convert two.npz out.npy", fails="choose with --variable from u, v")
    # Only a new process has yet to load the filters.
    environment = {k: v for k, v in os.environ.items() if k != "HDF5_PLUGIN_PATH"}
    command = [sys.executable, "-m", "compressed_array", "convert", "in.h5", "out.npy"]
    subprocess.run(command, check=True, env=environment)
    assert np.array_equal(np.load("out.npy"), X)


def test_raw_numbers_may_begin_like_an_archive(run):
    Path("in.raw").write_bytes(b"\x1f\x8b\x08\x00")
    assert converted(run, "in.raw --shape 4 --dtype u1").tolist() == [31, 139, 8, 0]


@pytest.mark.parametrize("name", ["out.npz", "out.csv", "OUT.TIF", "out.npy.gz"])
def test_a_name_that_promises_another_format_is_not_ignored(run, name):
    np.save("in.npy", X)
    run(f"convert in.npy {name}", fails=f"promises a {Path(name).suffix.lower()} file")
    run(f"convert in.npy {name} --to ca")
    with pytest.warns(UserWarning, match="own format, not"):
        ca.save(name, X)


def test_overwriting_never_deletes_other_arrays(run):
    with h5py.File("two.h5", "w") as file:
        file["a"], file["b"] = X, -X
    labelled(X).to_zarr("group.zarr")
    np.save("in.npy", X)
    run("convert two.h5 two.h5 --variable a --overwrite", fails="holds b,")
    run("convert in.npy two.h5 --variable a --overwrite", fails="holds b,")
    run("convert two.h5 two.h5 --variable a --to ca --overwrite", fails="holds a, b,")
    run("convert group.zarr group.zarr --variable t --overwrite", fails="holds t, x,")
    assert np.array_equal(converted(run, "two.h5 --variable b"), -X)


def test_options_that_cannot_apply_are_named(run, capsys):
    np.save("counts.npy", np.arange(9, dtype="u2"))
    for line in "convert counts.npy out.ca", "advise counts.npy", "demo counts.npy":
        assert main([*line.split(), "--tolerance", "2"]) == 0
        assert "tolerance doesn't apply to uint16" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="tolerance doesn't apply to int64"):
        assert ca.CompressedArray([1, 3], tolerance=2).tolist() == [1, 3]
    run("demo --variable t", fails="no file is given")
    run("advise counts.npy --order F", fails="for raw binary")


def test_the_advisor_reads_what_a_constructor_reads():
    labelled().to_netcdf("in.nc", encoding={"t": PACKED})
    with netCDF4.Dataset("in.nc") as file:
        assert "float64" in repr(ca.advise(file["t"], tolerance=0.01))


def test_the_zarr_floor_is_one_that_the_manual_works_with():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert "zarr>=3.1.2" in project["optional-dependencies"]["zarr"]
