import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

import compressed_array as ca
from tests.kit import assert_same, sample


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        *[({"tolerance": bad}, ValueError, "tolerance") for bad in (-1, 0, np.inf, np.nan)],
        ({"tolerance": "1e-3"}, TypeError, "tolerance"),
        ({"tolerance": 1, "codec": ca.Raw}, ValueError, "tolerance or codec"),
        ({"codec": "zfp"}, TypeError, "codec"),
        ({"dtype": object}, TypeError, "dtype"),
        ({"block_shape": (4,)}, ValueError, "block_shape"),
        ({"block_shape": (4, 0)}, ValueError, "block_shape"),
        ({"block_shape": (4, 2.5)}, TypeError, "block_shape"),
        ({"block_shape": (10**5, 10**5)}, ValueError, "block_shape"),
        ({"block_shape": (1, 1)}, ValueError, "block_shape.*limit"),
        ({"block_length": -1}, ValueError, "block_length"),
        ({"block_shape": (1, 1), "block_length": 3}, ValueError, "block_shape or block_length"),
        ({"transposed": "no"}, TypeError, "transposed"),
        ({"cache_bytes": "lots"}, ValueError, "cache_bytes"),
        ({"chunks": 3}, TypeError, "chunks"),
    ],
    ids=str,
)
def test_bad_options_are_named(options, error, named):
    with pytest.raises(error, match=named):
        ca.zeros((10**7, 10**7), **options)


@pytest.mark.parametrize("shape", [(-1,), (1,) * 33, (2**40, 2**40)])
def test_shapes_past_the_limits_are_refused(shape):
    with pytest.raises(ValueError, match="shape"):
        ca.zeros(shape)


def test_creation_functions_match_numpy(tiny):
    assert_same(ca.zeros(3, "U2"), np.zeros(3, "U2"))
    assert_same(ca.ones((2, 0), "(3,)i2"), np.ones((2, 0), "(3,)i2"))
    assert_same(ca.ones(2, "i2, f4"), np.ones(2, "i2, f4"))
    assert_same(ca.full((2, 3), "word"), np.full((2, 3), "word"))
    assert_same(ca.full((9, 3), [1, 2, 3], "f4"), np.full((9, 3), [1, 2, 3], "f4"))
    assert_same(ca.full(3, 2.7, int), np.full(3, 2.7, int))
    assert_same(ca.asarray([[1, 2]], "c8"), np.asarray([[1, 2]], "c8"))
    assert_same(ca.asarray(np.array([1, 2], object), float), np.array([1.0, 2.0]))
    assert_same(ca.asarray(ca.ones(2, int), str), np.ones(2, int).astype(str))

    def formula(i, j, scale):
        return scale * i > j

    assert_same(
        ca.fromfunction(formula, (19, 17), scale=2, block_shape=(4, 3)),
        np.fromfunction(formula, (19, 17), scale=2),
    )


def test_other_libraries_arrays_are_streamed(tmp_path):
    dense = sample((64, 128, 256))
    np.save(tmp_path / "a.npy", np.asfortranarray(dense))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for source in (
            np.load(tmp_path / "a.npy", mmap_mode="r"),
            file.create_dataset("a", data=dense, chunks=(8, 32, 64)),
            zarr.create_array({}, data=dense, chunks=(16, 32, 64)),
        ):
            tracemalloc.start()
            with ca.options(threads=1):  # each has room for a codec, of which it touches little
                array = ca.CompressedArray(source, tolerance=0.5)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < dense.nbytes * 0.6
            assert_same(array, dense)


def test_a_packed_netcdf_variable_gives_its_unpacked_values(tmp_path):
    dense = sample((300, 300)) / 4
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        variable = file.createVariable("a", "i2", [file.createDimension(n, 300) for n in "yx"])
        variable.scale_factor = 0.25
        variable[:] = dense
        assert_same(ca.CompressedArray(variable), dense)


def test_importing_loads_no_slow_dependency_and_no_extra():
    extras = {"numba", "dask", "xarray", "matplotlib", "zarr", "h5py", "pysz", "tqdm", "scipy"}
    extras.add("numcodecs")
    program = f"import compressed_array, sys; sys.exit(str(sys.modules.keys() & {extras} or 0))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr == b"0\n"


def test_the_first_pickle_format_still_loads():
    arrays = pickle.loads(Path(__file__).with_name("format1.pickle").read_bytes())
    expected = np.arange(600.0).reshape(20, 30) / 4
    expected[10:] = 7
    for array in arrays:
        assert_same(array, expected)
    assert [array.tolerance for array in arrays] == [None, None, None, 0.125]
