"""ZFP, SZ and Multilevel keep their bound through edits, on both array classes."""

import pickle
from pathlib import Path

import iris_sample_data
import numpy as np
import pytest

import compressed_array as ca
from benchmarks.turbulence import turbulence
from compressed_array.interop.formats import open_array

FIELD = turbulence((40, 48))
TOLERANCE = 0.01


@pytest.fixture(params=[ca.ZFP, ca.SZ, ca.Multilevel])
def codec(request):
    return request.param(tolerance=TOLERANCE)


def assert_close(a, expected, tolerance=TOLERANCE):
    np.testing.assert_allclose(np.asarray(a), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"block_shape": (16, 32), "cache_bytes": 1},
        {"block_shape": (24, 16), "transposed": True},
        {"block_length": 500},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::compressed_array.PerformanceWarning")
def test_no_kind_of_write_moves_other_elements(build, codec, storage):
    rng = np.random.default_rng(0)
    a, written = build(FIELD, codec=codec, **storage), FIELD.copy()
    for turn in range(12):
        mask = rng.random(FIELD.shape) < 0.1
        keys = [(3, turn), turn, np.s_[1:, 2:], np.s_[::2], mask, ([1, 30], [turn, 40]), None]
        for key in keys:
            before, touched = np.array(a), mask.copy()
            new = FIELD + rng.normal()
            if key is None:
                np.add(new, 0, out=a, where=mask)
            else:
                touched[...] = False
                touched[key] = True
                a[key] = new[key]
            written[touched] = new[touched]
            a.clear_cache() if turn % 2 else a.flush()
            np.testing.assert_array_equal(np.asarray(a)[~touched], before[~touched])
            assert_close(a, written)


def test_copies_hold_the_same_values(build, codec, tmp_path):
    a = build(FIELD, codec=codec)
    a[0, :5] = 7.123
    a.flush()
    ca.save(tmp_path / "saved.ca", a)
    for copy in a.copy(), pickle.loads(pickle.dumps(a)), ca.load(tmp_path / "saved.ca"):
        assert copy.codec == codec
        copy[-1, -1] = 3
        copy.clear_cache()
        np.testing.assert_array_equal(np.asarray(copy).flat[:-1], np.asarray(a).flat[:-1])


def test_edits_across_reopenings_do_not_drift(codec, tmp_path):
    with ca.MappedFlashArray.from_array(tmp_path / "a.ca", FIELD, codec=codec) as a:
        first = np.array(a)
    for turn in range(20):
        with ca.MappedFlashArray.open(tmp_path / "a.ca", mode="r+") as a:
            np.testing.assert_array_equal(np.asarray(a)[1:], first[1:])
            a[0, turn] = 50 * turn


def test_filling_row_by_row_compresses_as_quantize_does(codec):
    x = turbulence((128, 256))
    a = ca.zeros(x.shape, codec=codec)
    for index, row in enumerate(x):
        a[index] = row
        a.clear_cache()
    assert_close(a, x)
    assert a.compression_ratio > 0.9 * ca.CompressedArray(x, tolerance=TOLERANCE).compression_ratio


@pytest.mark.parametrize(
    ("setting", "fraction"), [({"relative": 1e-3}, 1e-3), ({"psnr": 40}, 0.01)]
)
@pytest.mark.parametrize("kind", [ca.SZ, ca.Multilevel])
def test_relative_bounds_take_the_finite_range_of_the_whole_array(build, kind, setting, fraction):
    x = FIELD * np.logspace(-3, 0, 40)[:, None]
    tolerance = fraction * np.ptp(x)
    x[0, :2] = np.nan, -np.inf
    a = build(x, codec=kind(**setting), block_shape=(8, 48))
    assert a.codec.tolerance == pytest.approx(tolerance)
    assert_close(a, x, tolerance)
    assert build(np.ones(5), codec=kind(**setting)).codec == ca.Lossless()
    with pytest.raises(ValueError, match="no data to take a range from"):
        ca.zeros(5, codec=kind(**setting))


def test_pointwise_relative_keeps_signs_and_zeros(build):
    x = FIELD * np.logspace(-200, 200, 40)[:, None]
    x[5] = 0
    a = build(x, codec=ca.SZ(pointwise_relative=1e-3))
    np.testing.assert_allclose(np.asarray(a), x, rtol=1e-3, atol=0)
    assert a.compression_ratio > 2


def test_a_real_field_with_fill_values(build, codec):
    with open_array(Path(iris_sample_data.path, "ostia_monthly.nc"), "surface_temperature") as file:
        x = np.nan_to_num(file[:12], nan=1e20)
    assert x.max() > 1e19
    a = build(x, codec=codec)
    assert_close(a, x)
    assert a.compression_ratio > 2


@pytest.mark.parametrize("shape", [(128, 128), (8192,), (16, 33, 32), (2, 2, 3, 32, 32)])
@pytest.mark.parametrize("dtype", ["f4", ">f8", "c16"])
def test_smooth_sz_blocks_of_round_sides_keep_the_bound_through_edits(build, shape, dtype):
    x = (np.indices(shape).sum(0) * np.pi / 1000).astype(dtype)
    a = build(x, codec=ca.SZ(tolerance=0.01), block_shape=shape)
    a.flat[77] = x.flat[77] = 9
    a.clear_cache()
    assert np.abs(np.asarray(a) - x).max() <= 0.01


def test_the_product_of_the_stored_pi_matrices_is_as_small_as_they_are():
    """Errors in A and B, summed over a long axis, would be noise to C's codec."""
    i, j = np.indices((128, 4096), sparse=True)
    storage = {"codec": ca.SZ(tolerance=0.01), "block_shape": (128, 128)}
    a = ca.CompressedArray(np.pi * (i + 2 * j) / 4096, **storage)
    b = ca.CompressedArray((np.pi * (2 * j - i) / 4096).T, **storage)
    c = ca.matmul(a, b, ca.zeros((128, 128), **storage))
    assert c.stats.bytes_written < 300
    assert min(a.compression_ratio, b.compression_ratio) > 450


@pytest.mark.parametrize("codec", [ca.ZFP(tolerance=0.01), ca.SZ(tolerance=0.01)], ids=repr)
def test_resizing_moves_no_value_and_keeps_the_storage_options(codec):
    x = np.random.default_rng(0).standard_normal((200, 200)).cumsum(0)
    a = ca.CompressedArray(x, codec=codec, transposed=True, cache_bytes=2**20)
    expected = np.array(a)
    for array in (a, expected):
        array.resize((161, 250), refcheck=False)
    a.clear_cache()
    np.testing.assert_array_equal(a, expected)
    assert (a.codec, a.transposed, a._buffer.storage.cache_bytes) == (codec, True, 2**20)
