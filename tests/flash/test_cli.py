"""`info`, `verify`, `convert` and `matmul`."""

import json
import os
from pathlib import Path

import numcodecs
import numpy as np
import pytest

import compressed_array as ca
from compressed_array.interop.formats import open_array
from compressed_array.tools.cli import main

X = np.random.default_rng(0).standard_normal((30, 50, 60)).astype("f4")

pytestmark = pytest.mark.usefixtures("run")


@pytest.mark.parametrize(
    "x",
    [X, np.asfortranarray(X), X.astype(">f8"), X[0, 0, 0], X[:0], X[0, 0].astype("i2")],
    ids=["C", "F", "big-endian", "0-d", "empty", "small"],
)
def test_npy_there_and_back(run, x):
    np.save("in.npy", x)
    run("convert in.npy a.ca --memory 4MiB --codec lossless")
    for order in "CF":
        run(f"convert a.ca OUT.NPY --order {order} --memory 1MiB --overwrite")
        back = np.load("OUT.NPY")
        assert back.dtype == x.dtype and back.flags[order] and np.array_equal(back, x)


def test_raw_binary_there_and_back(run):
    X.astype(">f4").T.tofile("in.dat")
    run("convert in.dat a.ca", fails="give its --shape and --dtype")
    run("convert in.dat a.ca --shape 30,50 --dtype f4", fails="has 360000 bytes")
    run("convert in.dat a.ca --shape 30x50x60 --dtype >f4 --order f --block-shape 7,9,11")
    run("convert a.ca out.raw --byte-order little --memory 256KiB")
    assert np.array_equal(np.fromfile("out.raw", "<f4"), X.ravel())


@pytest.mark.parametrize(
    ("suffix", "module"), [("zarr", "zarr"), ("h5", "h5py"), ("nc", "netCDF4")]
)
@pytest.mark.parametrize("x", [X.astype(">f4"), X[0, 0, 0], X[0, :0]], ids=["3-d", "0-d", "empty"])
def test_other_libraries_there_and_back(run, suffix, module, x):
    library = pytest.importorskip(module)
    ca.save("a.ca", x)
    name = "" if suffix == "zarr" else "--variable t"
    run(f"convert a.ca out.{suffix} {name} --memory 4MiB")
    run(f"convert a.ca out.{suffix} {name}", fails="already exists")
    run(f"convert a.ca out.{suffix} {name} --overwrite")
    if suffix == "zarr":
        assert np.array_equal(library.open("out.zarr", mode="r")[...], x)
    else:
        with (library.File if suffix == "h5" else library.Dataset)(f"out.{suffix}") as file:
            assert np.array_equal(file["t"][...], x)
    run(f"convert out.{suffix} b.ca")
    assert np.array_equal(ca.load("b.ca"), x)


def test_choosing_among_variables(run):
    with pytest.importorskip("h5py").File("in.h5", "w") as file:
        file["a"], file["group/b"], file["words"] = X[0], X[1], ["x", "yz"]
    run("convert in.h5 a.ca", fails="a, group/b, words")
    run("convert in.h5 a.ca --variable c", fails="no variable 'c'")
    run("convert in.h5 a.ca --variable words", fails="varying length")
    run("convert in.h5 a.ca --variable a --shape 3", fails="for raw binary")
    run("convert in.h5 a.ca --variable /group/b")
    assert np.array_equal(ca.load("a.ca"), X[1])


@pytest.mark.parametrize("flavour", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_is_masked_and_unpacked(flavour):
    with pytest.importorskip("netCDF4").Dataset("in", "w", format=flavour) as file:
        file.createDimension("x", 3)
        values = np.ma.array([0, 1.5, 280], mask=[1, 0, 0])
        file.createVariable("plain", "f8", "x", fill_value=1e20)[:] = values
        packed = file.createVariable("packed", "i2", "x", fill_value=-1)
        packed.scale_factor, packed.add_offset = 0.5, 100.0
        packed[:] = values
    for name in "plain", "packed":
        with open_array("in", name) as array:
            np.testing.assert_array_equal(array[:], [np.nan, 1.5, 280])


def test_storage_options(run):
    np.save("in.npy", X)
    run("convert in.npy a.ca --tolerance 0.01 --block-shape 8,8,8 --transposed")
    run("convert a.ca same.ca")
    run("convert in.npy z.ca --codec ZFP --tolerance 0.01")
    run("convert z.ca reblocked.ca --block-shape 9,9,9")
    a = ca.load("same.ca")
    assert (a.tolerance, a.block_shape, a.transposed) == (0.01, (8, 8, 8), True)
    assert 0 < abs(a - X).max() <= 0.01
    assert np.array_equal(ca.load("reblocked.ca"), ca.load("z.ca"))
    run("convert in.npy b.ca --codec zfp", fails="needs a --tolerance")
    run("convert in.npy b.ca --codec raw --tolerance 1", fails="is exact")
    run("convert in.npy b.npy --tolerance 1", fails="doesn't apply")
    run("convert in.npy b.ca --tolerance -1", fails="tolerance")


def test_errors_destroy_nothing(run):
    np.save("in.npy", X)
    os.truncate("in.npy", 5000)
    ca.save("a.ca", [1])
    os.makedirs("folder.zarr/precious")
    run("convert in.npy a.ca --overwrite", fails="truncated")
    run("convert absent.npy a.ca --overwrite", fails="No such file")
    run("convert a.ca a.ca --overwrite", fails="already open")
    run("convert a.ca folder.zarr --overwrite", fails="not a Zarr")
    run("info in.npy", fails="not a compressed-array file")
    assert ca.load("a.ca").tolist() == [1] and os.listdir("folder.zarr") == ["precious"]


def test_info_and_verify_need_no_trust_in_the_codec(run):
    ca.save("a.ca", ca.CompressedArray(X, codec=numcodecs.JSON(), block_shape=(30, 50, 20)))
    assert "(30, 50, 60)" in run("info a.ca") and "3 of (30, 50, 20)" in run("info a.ca")
    facts = json.loads(run("info a.ca --json"))
    assert (facts["codec"]["id"], facts["file_bytes"]) == ("json2", os.path.getsize("a.ca"))
    assert "3 blocks checked, but not decoded" in run("verify a.ca")


def test_verify_lists_every_fault(run):
    x = np.arange(1.0, 601)
    ca.MappedFlashArray.from_array("a.ca", x, block_length=2).close()
    assert "300 blocks checked and decoded" in run("verify a.ca")
    with open("a.ca", "r+b") as file:
        data = file.read()
        for position in (40, data.index(x[4:6].tobytes()), data.index(x[256:258].tobytes()) - 1):
            file.seek(position)
            file.write(bytes([data[position] ^ 1]))
    header, block, page = run("verify a.ca", fails="and 2 more").splitlines()
    assert "header" in header and "[4:6]" in block and "blocks 128 to 255" in page


@pytest.mark.parametrize("output", ["c.ca", "c.npy"])
def test_matmul(run, output):
    a, b = np.random.default_rng(1).integers(0, 9, (2, 300, 250))
    ca.save("a.ca", a.astype("f8"))
    np.save("b.npy", b.astype(">f4").T)
    run(f"matmul a.ca a.ca {output}", fails="(300, 250) and (300, 250)")
    run(f"matmul a.ca b.npy {output} --memory 4MiB")
    run(f"matmul a.ca b.npy {output}", fails="already exists")
    with open_array(output) as product:
        assert product.dtype == "f8" and np.array_equal(product[...], a @ b.T)
    assert sorted(os.listdir()) == ["a.ca", "b.npy", output]


def test_a_mistake_in_the_arguments_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["convert", "in", "out", "--shape", "3,-4"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "is not a shape" in line


def test_a_damaged_zarr_chunk_is_one_line_and_leaves_no_output(run):
    pytest.importorskip("zarr").create_array("in.zarr", data=X, chunks=(10, 50, 60))
    os.truncate("in.zarr/c/1/0/0", 100)
    run("convert in.zarr a.ca", fails="compressed-array: ")


def test_any_error_of_another_library_is_one_line_that_names_the_file(run):
    np.save("in.npy", X)
    Path("in.npy").write_bytes(Path("in.npy").read_bytes().replace(b"}", b" ", 1))
    run("convert in.npy a.ca", fails="in.npy is truncated, damaged")
    pytest.importorskip("zarr")
    os.mkdir("in.zarr")
    Path("in.zarr/zarr.json").write_text('{"zarr_format": 3, "node_type": "array"}')
    run("convert in.zarr a.ca", fails="in.zarr")
    with pytest.importorskip("h5py").File("in.h5", "w") as file:
        file.create_dataset("vectors", (3,), dtype=("f4", (3,)))
    run("convert in.h5 a.ca", fails="themselves arrays")
    os.truncate("in.h5", 500)
    run("convert in.h5 a.ca", fails="in.h5")
    ca.save("a.ca", np.array(["words"]))
    run("convert a.ca out.h5", fails="HDF5 refuses this array of <U5")


@pytest.mark.parametrize("flavour", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("dimensions", [["x"], ["tx"], ["x", "tx", "t"], ["tx", "x"]], ids=str)
def test_classic_netcdf_that_lacks_even_one_byte_is_refused(run, flavour, dimensions):
    with pytest.importorskip("netCDF4").Dataset("in.nc", "w", format=f"NETCDF3_{flavour}") as file:
        file.title = "odd"
        file.createDimension("t", None)
        file.createDimension("x", 3)
        for number, axes in enumerate(dimensions):
            variable = file.createVariable(f"v{number}", "i2", tuple(axes))
            variable.limits = np.array([1, 2, 3], "i2")
            variable[:] = np.full([{"t": 5, "x": 3}[axis] for axis in axes], 0x0707)
    for length, fails in ((Path("in.nc").read_bytes().rindex(7) + 1, None), (-1, "truncated")):
        Path("in.nc").write_bytes(Path("in.nc").read_bytes()[:length])
        run("convert in.nc a.ca --variable v0 --overwrite", fails=fails)
    assert (ca.load("a.ca") == 0x0707).all()


def test_matmul_of_named_variables(run):
    a, b = np.random.default_rng(1).integers(0, 9, (2, 30, 30))
    with pytest.importorskip("h5py").File("in.h5", "w") as file:
        file["a"], file["b"] = a, b
    run("matmul in.h5 in.h5 c.ca", fails="choose with --variable")
    run("matmul in.h5 in.h5 c.ca --variable b a")
    assert main(["matmul", "c.ca", "in.h5", "d.npy", "--variable", "", "b"]) == 0
    assert np.array_equal(np.load("d.npy"), b @ a @ b)


def test_names_and_sizes_in_any_case(run):
    X.tofile("in.raw")
    for size in ("8mib", "8MB", "0.5G", "1e7"):
        run(f"convert in.raw a.ca --shape 30,50,60 --dtype FLOAT32 --memory {size} --overwrite")
    assert np.array_equal(ca.load("a.ca"), X)
