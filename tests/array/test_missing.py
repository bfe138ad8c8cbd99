"""Missing stays missing: fill values and masks never become data."""

import pickle

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import zarr

import compressed_array as ca


def temperatures(shape=(300, 400), dtype="f8"):
    return np.random.default_rng(0).uniform(280, 300, shape).astype(dtype)


class Streamed:
    """Counts the elements read."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.read = values, values.shape, values.dtype, 0

    def __getitem__(self, region):
        self.read += self.values[region].size
        return self.values[region]


def assert_kept(a, x, missing, tolerance):
    back = np.array(a)
    assert np.array_equal(back[missing], x[missing])
    assert 0 < np.abs(back - x)[~missing].max() <= tolerance


@pytest.mark.parametrize("fill", [1e20, -9999])
@pytest.mark.parametrize("setting", [{"relative": 1e-3}, {"psnr": 60}])
@pytest.mark.parametrize("kind", [ca.Quantize, ca.SZ])
def test_a_lone_fill_is_no_part_of_the_range(build, kind, setting, fill):
    x = temperatures((60, 70))
    x[31, 7] = fill
    a = build(x, codec=kind(**setting))
    assert a.tolerance == pytest.approx(0.02, rel=0.01)
    assert_kept(a, x, x == fill, 0.02)


@pytest.mark.parametrize(("fill", "tolerance"), [(-999.9, 0.01), (-9999, 1), (-123.4, 0.5)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", [ca.Quantize, ca.ZFP, ca.SZ])
def test_a_sentinel_stays_exact_through_writes_copies_and_files(
    build, tmp_path, kind, dtype, fill, tolerance
):
    x = temperatures((60, 70), dtype)
    x[np.random.default_rng(1).random(x.shape) < 0.1] = x[:20, :40] = fill
    a = build(x, codec=kind(tolerance=tolerance), block_shape=(20, 20))
    a[25:45, 30:50] = x[25:45, 30:50] = x[:20, 30:50].copy()
    a.clear_cache()
    ca.save(tmp_path / "a.ca", a)
    for b in a, a.copy(), pickle.loads(pickle.dumps(a)), ca.load(tmp_path / "a.ca"):
        b[55] = x[55]
        b.clear_cache()
        assert_kept(b, x, x == fill, tolerance)


@pytest.mark.parametrize("missing", [np.s_[:150], np.s_[200:], np.s_[299, 399]], ids=str)
@pytest.mark.parametrize("fill", [-999.9, -123.4])
def test_a_stream_is_read_once_wherever_its_fills_lie(tmp_path, fill, missing):
    x = temperatures()
    x[missing] = fill
    with ca.options(memory="4MiB"):
        a = ca.CompressedArray(source := Streamed(x), tolerance=0.5, block_shape=(10, 100))
        assert source.read <= x.size + 1
        ca.MappedFlashArray.from_array(
            tmp_path / "a.ca", source, tolerance=0.5, block_shape=(10, 100)
        ).close()
    for b in a, ca.load(tmp_path / "a.ca"):
        b[299, 398:] = x[299, 398:]
        assert_kept(b, x, x == fill, 0.5)


@pytest.mark.parametrize("chunks", [(100, 200), (77, 150)])
@pytest.mark.parametrize("codec", [ca.Quantize(0.5), ca.ZFP(tolerance=0.5)], ids=repr)
def test_sentinels_in_dask_chunks(build, codec, chunks):
    x = temperatures()
    x[250::7, ::3] = -999.9
    chunked = da.from_array(x, chunks)
    gathered = ca.asarray(ca.compress_chunks(chunked, codec=codec))
    for a in build(chunked, codec=codec, block_shape=(50, 100)), gathered:
        a[250:252] = x[250:252]
        a.clear_cache()
        assert_kept(a, x, x == -999.9, 0.5)


@pytest.mark.parametrize("codec", [ca.Quantize(tolerance=0.5), ca.ZFP(tolerance=0.5)])
@pytest.mark.parametrize("blocks", [(50, 100), (32, 32)])
def test_an_unusual_sentinel_that_fills_whole_dask_chunks(build, codec, blocks):
    x = temperatures()
    x[:100] = x[200:, 200:] = -123.4
    x[210:220, 300:] = np.nan
    chunked = da.from_array(x, (100, 200))
    gathered = ca.asarray(ca.compress_chunks(chunked, codec=codec))
    for a in build(chunked, codec=codec, block_shape=blocks), gathered:
        a[90:110] = x[90:110]
        assert np.array_equal(a == -123.4, x == -123.4)
        np.testing.assert_allclose(a, x, rtol=0, atol=0.5)


def test_constant_dask_chunks_leave_room_for_a_sentinel(build):
    x = temperatures()
    x[:240] = np.repeat([281.1, 282.2, 283.3, 284.4, 285.6, 286.7], 40)[:, None]
    x[290::3, ::5] = -999.9
    chunked = da.from_array(x, (40, 400))
    gathered = ca.asarray(ca.compress_chunks(chunked, tolerance=0.5))
    for a in build(chunked, tolerance=0.5, block_shape=(32, 32)), gathered:
        a[290] = x[290]
        assert_kept(a, x, x == -999.9, 0.5)


@pytest.mark.parametrize("product", [ca.matmul, np.matmul])
def test_a_product_enters_netcdf_in_its_turn(tmp_path, product):
    lock = pytest.importorskip("xarray.backends.netCDF4_").NETCDF4_PYTHON_LOCK
    held = []

    class Variable:
        __module__ = "netCDF4"
        ndim, shape, dtype, values = 2, (300, 300), np.dtype("f8"), np.empty((300, 300))

        def __setitem__(self, region, values):
            held.append(all(part.locked() for part in lock.locks))
            self.values[region] = values

    x, out = temperatures(), Variable()
    assert product(ca.CompressedArray(x), x.T, out=out) is out
    assert held and all(held)
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 300)
        product(ca.CompressedArray(x), x.T, out=file.createVariable("p", "f8", ("n", "n")))
        np.testing.assert_allclose([file["p"][:], out.values], [x @ x.T] * 2)


def test_functions_and_constants_keep_sentinels():
    a = ca.fromfunction(lambda i: np.where(i % 9, 280 + i / 50, -999.9), 999, tolerance=1)
    assert (a == -999.9).sum() == 111
    assert (ca.full((9, 9), -999.9, tolerance=1) == -999.9).all()
    assert (ca.full((9, 9), 280.9, tolerance=1) == 280).all()


def test_heavy_tails_are_data(build):
    x = np.random.default_rng(0).standard_cauchy(10**5)
    assert np.array_equal(build(x, tolerance=0.5), np.rint(x))
    assert build(x, codec=ca.Quantize(relative=1e-3)).tolerance == 1e-3 * np.ptp(x)


@pytest.mark.parametrize("fill", [279.9, 290.1])
@pytest.mark.parametrize("codec", [ca.Quantize(0.5), ca.SZ(relative=0.025)], ids=repr)
def test_declared_fills_are_kept_however_near(build, tmp_path, codec, fill):
    x = temperatures((30, 40), "f4")
    x[::4, ::5] = fill
    with h5py.File(tmp_path / "a.h5", "w") as file:
        marked = file.create_dataset("marked", data=x)
        marked.attrs["missing_value"] = np.float32(fill)
        sources = [marked, file.create_dataset("filled", data=x, fillvalue=fill)]
        for source in *sources, zarr.create_array({}, data=x, fill_value=fill):
            assert_kept(build(source, codec=codec), x, x == x[0, 0], 0.5)


@pytest.mark.parametrize("shape", [(3, 4), (300, 400)])
@pytest.mark.parametrize("chunks", [None, (2, 4)])
def test_what_a_reader_masks_is_nan_or_the_fill_value(build, tmp_path, shape, chunks):
    x = np.ma.array(np.round(temperatures(shape)))
    x[0, 0] = x[2, 1:] = np.ma.masked
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        axes = [file.createDimension(*axis) for axis in zip("yx", shape, strict=True)]
        chunks = chunks and (shape[0] // 2, shape[1])
        for name, dtype in ("sst", "f4"), ("count", "i2"), ("packed", "i2"):
            variable = file.createVariable(name, dtype, axes, fill_value=-77, chunksizes=chunks)
            if name == "packed":
                variable.scale_factor = 0.5
            variable[:] = x
        for name, fill in ("sst", np.nan), ("count", -77), ("packed", np.nan):
            a = build(file[name])
            assert a.dtype == file[name][:].dtype
            np.testing.assert_array_equal(a, x.filled(fill))


@pytest.mark.parametrize(
    "statement",
    [
        "out[...] = a",
        "out[::-1] = a[::-1]",
        "out[...] = np.roll(np.roll(a, 3, 0), -3, 0)",
        "out[...] = np.minimum(a, 400)",
        "out[...] = np.where(a < 290, a, clean)",
        "out[...] = np.where(a < 0, -999.9, clean)",
        "out[...] = np.nan_to_num(np.where(a < 0, np.nan, clean), nan=-999.9)",
        "out[...] = np.concatenate([a[:9], a[9:]])",
        "out[a < 500] = a[a < 500]",
        "out[np.arange(len(a))] = a",
        "np.copyto(out, a)",
        "np.copyto(out, a, where=a < 500)",
        "np.minimum(a, 400, out=out)",
        "np.concatenate([a[:9], a[9:]], out=out)",
        "np.take(a, np.arange(len(a)), 0, out=out)",
        "out = ca.CompressedArray(np.where(a < 290, a, clean), tolerance=0.1)",
    ],
)
@pytest.mark.parametrize("side", [100, 1100])
@pytest.mark.parametrize(
    "storage",
    [{}, {"codec": ca.Lossless}, {"tolerance": 1e-3}, {"codec": ca.Quantize(1e-3)}],
    ids=str,
)
def test_fills_reach_another_array_at_any_size(statement, side, storage):
    x = temperatures((side, side))
    clean = ca.CompressedArray(x, tolerance=1e-3)
    x[3:5, 5:20] = -999.9
    out = ca.zeros(x.shape, tolerance=0.1)
    names = {"np": np, "ca": ca, "a": ca.CompressedArray(x, **storage), "clean": clean, "out": out}
    exec(statement, names)
    assert np.array_equal(names["out"] == -999.9, x == -999.9)


@pytest.mark.parametrize("fill", [-9999, -999.9, 1e20])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_few_fills_that_a_large_expression_chooses(fill, dtype):
    x = temperatures((1100, 1100), dtype)
    missing = np.zeros(x.shape, bool)
    missing[3, 5:9] = True
    out = ca.zeros(x.shape, dtype, tolerance=3)
    out[...] = np.where(ca.CompressedArray(missing), fill, ca.CompressedArray(x, tolerance=0.1))
    assert np.array_equal(out == fill, missing)
