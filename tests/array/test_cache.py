import concurrent.futures
import os

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.engine import cache
from tests.kit import assert_same, sample

DENSE = sample((10, 100))


def rows(build, **options):
    array = build(DENSE, block_shape=(1, 100), **options)
    array.stats.reset()
    return array


def test_the_least_recently_used_block_leaves_first(build):
    array = rows(build, cache_bytes=1600)
    for row in (0, 1, 0, 2, 0, 1):
        array[row, 5]
    stats = array.stats
    assert (stats.hits, stats.misses, stats.evictions, stats.decodes) == (2, 4, 2, 4)
    assert (stats.encodes, stats.peak_decoded_bytes) == (0, 1600)


def test_a_dirty_block_is_encoded_once_when_it_leaves(build):
    array = rows(build, cache_bytes="800 B")
    for column in range(100):
        array[0, column] = column
    assert array.stats.encodes == 0
    array[1, 0]
    array.flush()
    assert array.stats.encodes == 1
    assert array[0].tolist() == list(range(100))


def test_whole_blocks_bypass_the_cache_and_are_not_decoded_to_be_replaced(build):
    array = rows(build, cache_bytes=800)
    array[0, 0]
    array[1:] = 3
    assert (array.stats.decodes, array.stats.encodes) == (1, 9)
    np.asarray(array)
    array[0, 1]
    assert (array.stats.misses, array.stats.evictions) == (1, 0)


def test_ratios_count_every_byte():
    array = rows(ca.CompressedArray, codec=ca.Raw, cache_bytes=2400)
    assert DENSE.nbytes < array.compressed_nbytes < DENSE.nbytes + 2000
    assert array.compression_ratio == DENSE.nbytes / array.compressed_nbytes
    [array[row, 0] for row in range(10)]
    assert array.inline_compression_ratio == DENSE.nbytes / (array.compressed_nbytes + 2400)


def test_arrays_share_one_budget_and_give_it_back():
    dense = sample((64, 1000))
    with ca.options(memory=200_000):
        arrays = [
            ca.CompressedArray(dense, block_shape=(1, 1000), codec=ca.Lossless) for _ in range(5)
        ]
        for array in arrays:
            for row in range(64):
                array[row, 0] = 50
        assert 0 < sum(array._buffer.storage.cache.nbytes for array in arrays) <= 100_000
        assert all((array[:, 0] == 50).all() for array in arrays)
        del arrays, array
        survivor = ca.ones(10)
        survivor[0]
        assert cache._pool.nbytes <= 100_000


def test_a_shared_cache_grows_for_thin_reuse_but_not_for_sweeps():
    array = ca.zeros((2**13, 2**10), block_shape=(32, 2**10))
    for _ in range(3):
        array[1:, 1:].sum()
        for row in array[::2]:
            np.asarray(row)
    assert array.stats.peak_decoded_bytes <= 2**24
    for column in range(8):
        array.stats.reset()
        np.asarray(array[:, column])
    assert array.stats.misses == 0


@pytest.mark.parametrize("cache_bytes", [None, 0, 1000])
def test_eight_threads_of_mixed_work_match_the_oracle(build, tiny, cache_bytes):
    """Each thread owns every eighth row, so all of them share every block."""
    dense = np.zeros((32, 24))
    array = build(dense, tolerance=0.25, block_shape=(12, 7), cache_bytes=cache_bytes)

    def work(thread):
        generator = np.random.default_rng(thread)
        ours, theirs = array[thread::8], dense[thread::8]
        for _ in range(int(os.environ.get("SOAK_STEPS", 25))):
            choice, number = generator.integers(7), int(generator.integers(24))
            for a in (ours, theirs):
                match choice:
                    case 0:
                        a[number % 4, number] = number
                    case 1:
                        a[:, number:] = number
                    case 2:
                        a[:, 1:] = (a[:, :-1] + a[::-1, 1:]) % 64
                    case 3:
                        a[a > number] -= 3
                    case 4:
                        a[[0, 2], [number, 1]] = 5
                    case 5:
                        a += 1
            if choice == 6:
                array.clear_cache()
            assert_same(ours * 2, theirs * 2)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert_same(array, dense)


@pytest.mark.parametrize("layout", [{}, {"transposed": True}, {"block_length": 33_000}], ids=str)
@pytest.mark.parametrize(
    "dtype, codec",
    [
        *((dtype, ca.Lossless) for dtype in ("f4", "f8", ">f8", "c8", "i4", "S8")),
        ("f8", ca.Quantize(1e-3)),
        ("f4", ca.Quantize(pointwise_relative=1e-3)),
        ("f2", ca.Quantize(0.1)),
    ],
    ids=str,
)
def test_scattered_reads_cache_only_the_blocks_that_they_return_to(dtype, codec, layout, build):
    rng = np.random.default_rng(0)
    x = 99 * rng.standard_normal((40, 33_000))
    x[5::7, 77::1000], x[20] = 1e4, 3
    layout = layout if "block_length" in layout else {"block_shape": (1, 33_000), **layout}
    expected = np.asarray(ca.CompressedArray(x.astype(dtype), codec=codec))
    points = [(i, 77 + 500 * (i % 3)) for i in range(39)] + [(39, -1)]
    array = build(expected, codec=codec, **layout)
    array.clear_cache()
    for hits, cached in (0, 4), (4, 40), (40, 40):
        before = array.stats.hits
        found = [array[point] for point in points]
        assert_same(np.array(found, dtype), np.array([expected[p] for p in points], dtype))
        assert array.stats.hits - before == hits
        assert len(array._buffer.storage.cache.entries) == cached


@pytest.mark.parametrize("layout", [{}, {"transposed": True}, {"block_length": 999}], ids=str)
def test_an_array_of_one_block_is_read_with_its_latest_writes(layout):
    x = np.random.default_rng(0).standard_normal((20, 30))
    array = ca.CompressedArray(x, **layout)
    for _ in range(2):
        np.array(array[...])[:] = 0
        assert_same(np.asarray(array[...]), x)
        assert_same(np.asarray(array.T), x.T)
        array[3, 4] = x[3, 4] = x[3, 4] + 1
