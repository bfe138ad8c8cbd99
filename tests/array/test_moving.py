"""Values on their way into a new array: from our own arrays, and from other libraries'."""

import collections
import concurrent.futures
import time

import netCDF4
import numpy as np
import pytest
import xarray as xr

import compressed_array as ca
import compressed_array.array_api as xp

X = np.sin(np.arange(90)[:, None] / 9 + np.arange(120) / 7)
CODECS = [ca.Quantize(1e-3), ca.ZFP(tolerance=1e-3), ca.SZ(tolerance=1e-3), ca.Lossless()]


def on_flash(path, values, **storage):
    ca.MappedFlashArray.from_array(path, values, overwrite=True, **storage).close()
    return ca.load(path)


def saved(path, values):
    ca.save(path, values)
    return ca.load(path)


@pytest.mark.parametrize("codec", CODECS, ids=repr)
def test_moving_values_keeps_their_codec(build, tmp_path, codec):
    a, path = build(X, codec=codec, block_shape=(45, 60)), tmp_path / "a.ca"
    labelled = xr.DataArray(a)
    whole = [ca.asarray(a, cache_bytes=10**6), on_flash(path, a), on_flash(path, labelled)]
    whole += [saved(path, labelled), saved(path, xp.asarray(a))]
    for b in whole:
        assert b.block_shape == a.block_shape
        assert b.compressed_nbytes == pytest.approx(saved(path, a).compressed_nbytes, rel=0.05)
    cut = [ca.asarray(a, block_shape=(64, 64)), ca.asarray(a, transposed=True)]
    cut += [on_flash(path, a, block_length=5000), saved(path, a[::-1])[::-1]]
    chunked = ca.to_dask(a, (50, 60))
    cut += [on_flash(path, chunked), ca.asarray(chunked, cache_bytes=10**6)]
    cut += [ca.asarray(ca.compress_chunks(chunked, transposed=True))]
    for b in whole + cut:
        assert b.codec == codec and np.array_equal(b, a)
        assert b.compression_ratio > 3 or not isinstance(codec, ca.Quantize)


def test_another_codec_is_used_when_given(tmp_path):
    a, path = ca.CompressedArray(X, tolerance=1e-3), tmp_path / "a.ca"
    assert ca.asarray(a, codec=ca.Lossless).tolerance is None
    assert on_flash(path, a, tolerance=0.5).tolerance == 0.5
    assert ca.CompressedArray(a).tolerance is None
    assert np.array_equal(on_flash(path, a, dtype="f4"), np.asarray(a, "f4"))
    assert on_flash(path, X).codec == ca.Raw()
    with ca.MappedFlashArray.open(path) as f:
        assert ca.CompressedArray(f, cache_bytes=0).codec == ca.Lossless()


def test_values_computed_from_dask_chunks_get_no_new_loss():
    chunked = ca.to_dask(ca.CompressedArray(X, tolerance=0.25), 50)
    thirds = chunked.map_blocks(lambda chunk: chunk / 3, meta=chunked._meta)
    assert np.array_equal(ca.asarray(thirds, cache_bytes=10**6), np.round(X * 2) / 2 / 3)


class Chunked:
    """A library that decodes whole chunks, and breaks if two threads are in it."""

    inside = 0

    def __init__(self, values, chunks):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks, self.decodes = chunks, collections.Counter()

    def __getitem__(self, region):
        Chunked.inside += 1
        time.sleep(1e-4)
        alone, Chunked.inside = Chunked.inside == 1, Chunked.inside - 1
        assert alone
        pairs = zip(region, self.chunks, strict=True)
        spans = [range(p.start // side, -(-p.stop // side)) for p, side in pairs]
        self.decodes.update((i, j, k) for i in spans[0] for j in spans[1] for k in spans[2])
        return self.values[region]


@pytest.mark.parametrize("chunks", [(60, 91, 180), (7, 91, 180), (60, 10, 11), (13, 40, 50)])
@pytest.mark.parametrize("tolerance", [None, 0.5])
def test_each_chunk_is_decoded_once(build, chunks, tolerance):
    x = np.arange(60 * 91 * 180.0).reshape(60, 91, 180)
    u, v = Chunked(x, chunks), Chunked(x, chunks)
    a = build(u, tolerance=tolerance)
    assert np.array_equal(a, x) and set(u.decodes.values()) == {1}
    u.decodes.clear()
    with ca.options(threads=3):
        np.add(u, v, out=a)
    assert np.array_equal(a, 2 * x) and {*u.decodes.values(), *v.decodes.values()} == {1}


def test_netcdf_variables_as_operands_beside_xarray(build, tmp_path):
    u, v = np.random.default_rng(0).random((2, 700, 700))
    xr.Dataset({"u": (("y", "x"), u), "v": (("y", "x"), v)}).to_netcdf(tmp_path / "a.nc")
    a = build(u - 0.5)
    with (
        xr.open_dataset(tmp_path / "a.nc", cache=False) as theirs,
        netCDF4.Dataset(tmp_path / "a.nc") as file,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
        ca.options(threads=4),
    ):
        operands, lazy = (file["u"], file["v"]), theirs.v.variable
        beside = pool.submit(lambda: [lazy[k::7].values for k in range(7)])
        assert np.array_equal(np.where(a > 0, *operands), np.where(u > 0.5, u, v))
        np.hypot(*operands, out=a)
        assert all(np.array_equal(rows, v[k::7]) for k, rows in enumerate(beside.result()))
    assert np.array_equal(a, np.hypot(u, v))
