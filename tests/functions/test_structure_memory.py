"""Structural functions stay within a small budget, and many decode nothing at all."""

import tracemalloc
import warnings

import numpy as np
import pytest

import compressed_array as ca
from tests.functions.computing_kit import never_dense

SHAPE = (64, 192, 256)  # 24 MiB
BUDGET = 4 * 2**20


@pytest.fixture(scope="module")
def field():
    i, j, k = np.ogrid[tuple(map(slice, SHAPE))]
    return ca.CompressedArray(i // 16 + j // 32 + k // 64, float, tolerance=0.25)


class Sink:
    def write(self, data):
        return len(data)


CALLS = {
    "where": lambda a: np.where(a > 3, a, 0),
    "clip": lambda a: np.clip(a, 1, 4),
    "isclose": lambda a: np.isclose(a, a[::-1]),
    "allclose": lambda a: np.allclose(a, a) and np.array_equal(a, a),
    "select": lambda a: np.select([a < 2, a > 5], [a, -a]),
    "triu": np.triu,
    "concatenate": lambda a: np.concatenate([a, a[:5]]),
    "stack": lambda a: np.stack([a, a], -1),
    "append": lambda a: np.append(a, 1),
    "roll": lambda a: np.roll(a, 1, 0) + np.roll(a, (-1, 100), (1, 2)) - a,
    "flat roll": lambda a: np.roll(a, 1000),
    "pad": lambda a: np.pad(a, 2),
    "reflect": lambda a: np.pad(a, 2, "reflect"),
    "tile": lambda a: np.tile(a[:8], (9, 1, 1)),
    "repeat": lambda a: np.repeat(a, 2, 1),
    "flat repeat": lambda a: np.repeat(a[:32], 2),
    "delete": lambda a: np.delete(a, [3, 50], 0),
    "insert": lambda a: np.insert(a, [3, 50], 0, 2),
    "diff": lambda a: np.diff(a, 2, 0),
    "gradient": lambda a: np.gradient(a, axis=1),
    "nonzero": lambda a: np.nonzero(a == 0),
    "argwhere": lambda a: np.argwhere(a == 0),
    "take": lambda a: np.take(a, [5, 0, 60] * 9, 0),
    "extract": lambda a: np.extract(a > 0, a),
    "copyto": lambda a: np.copyto(a.copy(), 0, where=a > 3),
    "putmask": lambda a: np.putmask(a.copy(), a > 3, [1, 2]),
    "place": lambda a: np.place(a.copy(), a > 3, [1, 2]),
    "save": lambda a: np.save(Sink(), a),
}


# These must go in C order, and `BUDGET` is less than one layer of blocks.
IN_C_ORDER = ("append", "flat repeat", "save")


@pytest.mark.parametrize("name", IN_C_ORDER)
def test_a_pass_in_c_order_decodes_each_block_once_if_a_layer_fits(name, field):
    field.clear_cache()
    field.stats.reset()
    with ca.options(memory=4 * BUDGET, threads=1):
        if (result := CALLS[name](field)) is not None:
            result.max()
    assert 0 < field.stats.decodes <= field.nbytes / 2**18


@pytest.mark.parametrize("name", CALLS)
def test_peak_memory(name, field):
    field.clear_cache()
    action = "ignore" if name in IN_C_ORDER else "error"
    thrashing = warnings.catch_warnings(action=action, category=ca.PerformanceWarning)
    with ca.options(memory=BUDGET), never_dense(), thrashing:
        tracemalloc.start()
        try:
            result = CALLS[name](field)
            if isinstance(result, ca.CompressedArray):
                result.max()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2 * BUDGET


def test_masks_read_whole_blocks_when_no_layer_fits(build):
    dense = np.random.default_rng(0).integers(0, 9, (20, 30, 70)).astype(float)
    a, mask = build(dense, block_shape=(8, 8, 16)), dense > 4
    a.stats.reset()
    with ca.options(memory="256KiB"):
        np.testing.assert_array_equal(np.extract(mask, a), dense[mask])
        assert a.stats.decodes == 3 * 4 * 5
        for find in (np.nonzero, np.flatnonzero, np.argwhere):
            np.testing.assert_array_equal(find(a[1:, ::-1].T), find(dense[1:, ::-1].T))
        a[mask] = dense[mask] = np.arange(mask.sum())
    np.testing.assert_array_equal(a, dense)


def test_huge_arrays_are_described_viewed_and_combined_at_once():
    a = ca.zeros((10**6, 10**6), tolerance=0.5)
    a[-1, -1] = 3
    a.clear_cache()
    a.stats.reset()
    assert (np.shape(a), np.ndim(a), np.size(a, 0)) == (a.shape, 2, 10**6)
    assert np.result_type(a, 1j) == np.complex128 and np.isrealobj(a)
    assert np.shares_memory(a, a.T) and not np.shares_memory(a[::2], a[1::2])
    results = [np.rot90(a, 2), np.roll(a, (1, 1), (0, 1)), np.pad(a, (1, 0), "wrap")]
    results += [np.vstack([np.flip(a), a]), np.tile(a[::-1, ::-1], 2), np.full_like(a, 3)]
    assert not a.stats.decodes
    assert [result[0, 0] for result in results] == [3] * 6
    assert "3." in np.array_str(a) and not np.array_equal(a, a + 1)


def test_like_takes_the_tolerance_option_and_not_the_arrays(build):
    a = build(np.zeros(4), tolerance=0.5)
    assert np.zeros_like(a).tolerance is None and np.full_like(a, 0.1)[0] == 0.1
    with ca.options(tolerance=0.125):
        assert np.full_like(a, 0.3)[0] == 0.25 and np.empty_like(a).tolerance == 0.125
        assert np.ones(2, like=a).tolerance is None
    assert np.copy(a).tolerance == 0.5


def test_indices_over_the_budget_are_compressed():
    mask = np.arange(10**5).reshape(100, -1) % 3 > 0
    with ca.options(memory="512KiB"):
        found = np.nonzero(ca.CompressedArray(mask))
    assert all(isinstance(part, ca.CompressedArray) for part in found)
    np.testing.assert_array_equal(found, np.nonzero(mask))


def test_results_do_not_follow_a_large_ndarray():
    dense = np.zeros(2**18)
    a = ca.ones(2**18)
    results = [np.concatenate([dense, a]), np.where(a, dense, 1), np.insert(a, 0, dense)]
    dense[:] = 7
    assert [result[0] for result in results] == [0, 0, 0]


def test_short_rolls_decode_each_block_about_once(field):
    field.clear_cache()
    field.stats.reset()
    sum(np.roll(field, shift, axis) for axis in range(3) for shift in (1, -1)).max()
    assert field.stats.decodes * np.prod(field.block_shape) <= 2 * field.size


@pytest.mark.parametrize("dtype", ["f4", ">i2", "M8[s]", [("é→", "u1"), ("b", "f8", 2)]])
@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_saved_files_are_numpys(dtype, build, tmp_path, tiny):
    dense = np.arange(60).reshape(3, 4, 5).astype(dtype)
    for view in (lambda x: x, lambda x: x.T, lambda x: x[:, ::-2], lambda x: x[:0]):
        np.save(tmp_path / "ours", view(build(dense)))
        np.save(tmp_path / "theirs", view(dense))
        assert (tmp_path / "ours.npy").read_bytes() == (tmp_path / "theirs.npy").read_bytes()
    np.savez_compressed(tmp_path / "both", build(dense), extra=[1])
    with np.load(tmp_path / "both.npz") as archive:
        assert archive.files == ["extra", "arr_0"] and (archive["arr_0"] == dense).all()
