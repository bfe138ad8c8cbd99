"""Whatever a loop's pattern, each block is soon decoded about once, and no temporary is stored."""

import operator
import platform
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from tests import kit

FIELD = np.rint(40 * np.sin(sum(np.indices((192, 128, 128), sparse=True)) / 17))


def passes(array):
    """Return how many times over the values have been decoded, since the last call."""
    decoded = array.stats.decodes * np.prod(array.block_shape) / array.size
    array.stats.reset()
    return decoded


@pytest.fixture
def small_budget():
    with ca.options(memory="8MiB", threads=1):
        yield


def test_planes_of_two_arrays_that_crowd_the_pool(small_budget):
    a, out = ca.CompressedArray(FIELD, tolerance=0.5), ca.zeros(FIELD.shape, tolerance=0.5)
    for _ in range(2):
        passes(a)
        for i in range(1, len(a)):
            out[i] = a[i] - a[i - 1]
    assert passes(a) < 1.3
    kit.assert_same(out[1:], np.diff(FIELD, axis=0))


def test_every_twelfth_plane(small_budget):
    a = ca.CompressedArray(FIELD, tolerance=0.5)
    for _ in range(2):
        passes(a)
        sums = [a[month::12].sum(0) for month in range(12)]
    assert passes(a) < 1.3
    kit.assert_same(np.array(sums), FIELD.reshape(-1, 12, 128, 128).sum(0))


def test_random_rows(small_budget):
    table = FIELD.reshape(-1, 512)
    a = ca.CompressedArray(table, tolerance=0.5)
    for rows in np.random.default_rng(0).integers(len(table), size=(12, 64)):
        passes(a)
        kit.assert_same(a[rows], table[rows])
    assert passes(a) < 0.1


def test_boundaries_between_sweeps_leave_the_blocks_alone(small_budget):
    a = ca.CompressedArray(FIELD, tolerance=0.5)
    blocks = a.block_shape
    for _ in range(4):
        for face in (a, a.transpose(1, 0, 2), a.T):
            face[0], face[-1] = face[1], 0
        a[1:-1] = np.maximum(a[:-2], a[2:])
    assert a.block_shape == blocks


def test_blocks_follow_one_pattern_after_another(small_budget):
    a = ca.CompressedArray(FIELD, tolerance=0.5)
    blocks = a.block_shape
    for axis in (1, 0, 2):
        for _ in range(2):
            passes(a)
            peaks = [plane.max() for plane in np.moveaxis(a, axis, 0)]
        assert passes(a) < 1.5
        assert peaks == [plane.max() for plane in np.moveaxis(FIELD, axis, 0)]
    assert [a.sum() for _ in range(10)] == [FIELD.sum()] * 10
    assert np.prod(a.block_shape) >= np.prod(blocks) / 8


@pytest.mark.parametrize("memory", ["256KiB", "2MiB", "1GiB"])
@pytest.mark.parametrize("dtype", ["u1", "f4", "c16", "S3"])
@pytest.mark.parametrize("share", [0, 0.02, 0.7, 1])
def test_masks_of_any_density_in_any_budget(memory, dtype, share):
    x = np.abs(FIELD[:40, :50, 3:]).astype("u1").astype(dtype)
    marks = (np.random.default_rng(0).random(x.shape) < share) * np.uint8(130)
    with ca.options(memory=memory):
        a = ca.CompressedArray(x, codec=ca.Lossless(), block_shape=(8, 16, 32))[1:, ::-1]
        x, mask = x[1:, ::-1], marks.view(bool)[1:]
        kit.assert_same(a[mask], x[mask])
        a[mask], x[mask] = a[mask][::-1], x[mask][::-1]
        kit.assert_same(a, x)
        stored = ca.CompressedArray(mask, codec=ca.Lossless(), block_shape=(8, 16, 32))
        kit.assert_same(np.argwhere(stored), np.argwhere(mask))


@pytest.mark.parametrize("dtype", ["f4", "c16", "i2"])
@pytest.mark.parametrize("steps", [(None, None), (1, 1), (1, 8), (8, 1), (None, 8), (1, None)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.filterwarnings("ignore:tolerance doesn't apply")
def test_whole_blocks_are_copied_in_any_orientation(dtype, steps, transposed, small_budget):
    x = (FIELD[:64, :64, :64] * np.arange(64) * 1.3).astype(dtype)
    codecs = [ca.Quantize(tolerance=step) if step else ca.Lossless() for step in steps]
    a = ca.CompressedArray(x, codec=codecs[0], block_shape=(16,) * 3)
    for pick in (
        lambda a: a,
        lambda a: a.T,
        lambda a: a[::-1],
        lambda a: a.transpose(0, 2, 1),
        lambda a: np.roll(a, 16, 1),
        lambda a: np.roll(a, 5, 2),
    ):
        out = ca.zeros(
            x.shape, dtype, codec=codecs[1], block_shape=(16,) * 3, transposed=transposed
        )
        with ca.options(memory="1MiB"):
            out[...] = pick(a)
        kit.assert_same(out, np.array(ca.CompressedArray(pick(np.array(a)), codec=codecs[1])))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("share", [0.3, 1, 1.5])
def test_a_shuffle_along_any_axis(axis, share):
    places = np.random.default_rng(0).integers(-128, 128, int(128 * share))
    key = (*[slice(None)] * axis, places)
    with ca.options(memory="32MiB", threads=1):
        a = ca.CompressedArray(FIELD, tolerance=0.5, block_shape=(16, 16, 16))
        passes(a)
        shuffled = a[key]
        kit.assert_same(shuffled.max(0), FIELD[key].max(0))
        assert passes(a) < 2.1
        a[...] = 0
        kit.assert_same(shuffled, FIELD[key])


def test_frames_that_are_each_read_in_many_tiles(small_budget):
    frames = FIELD.reshape(48, 256, 256)
    a = ca.CompressedArray(frames, tolerance=0.5)
    with ca.options(memory="4MiB"):
        counts = [np.histogram(frame, 4, (-40, 40))[0] for frame in a]
    assert passes(a) < 6
    kit.assert_same(np.array(counts[-1]), np.histogram(frames[-1], 4, (-40, 40))[0])


def test_blocks_that_the_user_chose_stay(small_budget):
    a = ca.CompressedArray(FIELD, tolerance=0.5, block_shape=(32, 32, 32))
    for month in range(12):
        a[month::12].sum(0)
    assert a.block_shape == (32, 32, 32)


def test_an_expression_of_large_plain_arrays_needs_no_temporary():
    a, b = [ca.CompressedArray(np.random.default_rng(k).random(2**23)) for k in range(2)]
    tracemalloc.start()
    try:
        assert 0.99 < np.abs(a - b).max() < 1
        assert tracemalloc.get_traced_memory()[1] < a.nbytes / 8
    finally:
        tracemalloc.stop()


SHAPES = [(12, 10, 6), (720,), (120, 6), (12, 60), (3, 4, 10, 6), (6, 2, 5, 12), (24, 30), (9, 80)]


@given(st.lists(st.sampled_from(SHAPES), min_size=5, max_size=5), st.sampled_from([1, -1, 2]))
def test_statements_through_reshapes(tiny, shapes, step):
    def program(make):
        a, b, out = [make(kit.sample(shape, "i8", k)) for k, shape in enumerate(shapes[:3])]
        lanes = np.arange(shapes[3][-1])
        total = a.reshape(shapes[3]) * lanes + np.roll(b, 1, 0).reshape(shapes[3])[::-1]
        out.reshape(shapes[4])[...] = total.reshape(shapes[4])
        view = out.reshape(shapes[3])
        view[a.reshape(shapes[3]) > 0] = 1
        view[::step] += total[::step]
        return out, total.reshape(shapes[4])[::step].sum(0), np.array(total.reshape(shapes[4]).T)

    for got, expected in zip(program(ca.CompressedArray), program(np.array), strict=True):
        kit.assert_same(got, expected)


@pytest.mark.parametrize(
    ("ufunc", "others"), [(np.divide, [1]), (np.log, []), (np.arctanh, []), (np.power, [0.0])]
)
def test_elements_that_where_leaves_out_never_warn(ufunc, others, tiny):
    x = np.resize([0.5, 0, -1, 0.25], (9, 11))
    results = []
    for make in (ca.CompressedArray, np.array):
        a, out = make(x), make(np.full(x.shape, 7.0))
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            results.append(np.array(ufunc(*others, a, out=out, where=a > 0)))
    kit.assert_same(*results)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it takes glibc's backtrace")
def test_a_temporary_ndarray_operand_is_the_only_dense_array():
    a = ca.CompressedArray(FIELD, tolerance=0.5)
    tracemalloc.start()
    try:
        with ca.options(threads=1):
            largest = (a - np.random.default_rng(0).random(a.shape)).max()
        assert tracemalloc.get_traced_memory()[1] < 1.3 * a.nbytes
    finally:
        tracemalloc.stop()
    assert 39 < largest <= 40


def test_an_ndarray_operand_that_anything_holds_may_change_afterwards():
    a = ca.CompressedArray(FIELD, tolerance=0.5)
    named, listed, viewed = np.ones(a.shape), (a, np.ones(a.shape)), np.ones(a.shape)
    left, right = np.empty((2, 1), object)
    left[0], right[0] = a, np.ones(a.shape)
    sums = [a + named, a + listed[1], operator.add(*listed), a + viewed[...], (left + right)[0]]
    for held in (named, listed[1], viewed, right[0]):
        held[...] = 9
    for total in sums:
        kit.assert_same(total, FIELD + 1)


def test_planes_of_a_file_whose_usual_layer_would_not_fit(tmp_path):
    with ca.options(memory="2MiB", threads=1):
        created = ca.MappedFlashArray.create(tmp_path / "a.ca", FIELD.shape, tolerance=0.5)
        copied = ca.MappedFlashArray.from_array(tmp_path / "b.ca", FIELD, tolerance=0.5)
        with created, copied:
            for i in range(len(FIELD)):
                created[i] = copied[i]
            created.flush()
            assert passes(copied) < 1.3
            assert created.stats.encodes * np.prod(created.block_shape) < 1.3 * FIELD.size
            assert np.array_equal(created, FIELD)


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2), 2])
def test_sums_of_products_wherever_their_factors_lie(axis, tiny):
    x, y = [kit.sample((9, 21, 40), "i8", seed) % 9.0 for seed in range(2)]
    a, b = ca.CompressedArray(x), ca.CompressedArray(y)
    for factors in (
        lambda a, b: (a, b),
        lambda a, b: (a[1:, :, 1:], b[:-1, ::-1, :-1]),
        lambda a, b: (a[0, 0], b),
        lambda a, b: (a, y[:, :, :1]),
        lambda a, b: (a.T, 2.0),
    ):
        kit.assert_same(
            np.multiply(*factors(a, b)).sum(axis), np.multiply(*factors(x, y)).sum(axis)
        )


def test_an_overflow_in_a_sum_of_products_names_its_cause(tiny):
    a = ca.CompressedArray(np.full((30, 30), 1e154))
    with pytest.warns(RuntimeWarning, match="overflow encountered in reduce"):
        assert (a * a).sum() == np.inf
    with pytest.warns(RuntimeWarning, match="overflow encountered in multiply"):
        assert (a * 1e200).sum() == np.inf


@pytest.mark.filterwarnings("ignore::compressed_array.PerformanceWarning")
def test_one_function_in_a_small_budget_leaves_the_array_as_it_was():
    i, j, k = np.ogrid[:128, :128, :128]
    a = ca.CompressedArray(np.sin(i / 9) * np.cos(j / 7) * 5 + k / 50, tolerance=1e-2)
    before = a.block_shape, a.compressed_nbytes
    with ca.options(memory="4MiB", threads=2):
        np.add.reduceat(a, [0, 9, 50])
        np.histogram(a, 50, weights=a)
    assert (a.block_shape, a.compressed_nbytes) == before


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(300, 700), (20, 40, 300)])
def test_blocks_cached_for_a_column_serve_every_other_access(shape, transposed):
    x = np.rint(40 * np.sin(sum(np.indices(shape, sparse=True)) / 17))
    blocks = (128, 256) if len(shape) == 2 else (16, 16, 128)
    a = ca.CompressedArray(x, codec=ca.Lossless(), block_shape=blocks, transposed=transposed)
    column = (5, ...) if transposed else (..., 5)
    points = tuple(np.random.default_rng(0).integers(0, shape, (500, len(shape))).T)
    keys = [column, (7,) * x.ndim, np.s_[3], np.s_[2:, ::-3], points, x > 30, ...]
    for key in keys:
        for array in a, x:
            array[column] += 1
        kit.assert_same(a[key], x[key])
        for array in a, x:
            array[key] -= 2
        assert a.sum() == x.sum()
    a[column] = x[column] = 3
    a.append(x[:2])
    kit.assert_same(a, np.concatenate([x, x[:2]]))


@pytest.mark.parametrize("tolerance", [None, 1e-3])
@pytest.mark.parametrize("view", [np.s_[...], np.s_[::-1, 3:]], ids=str)
def test_wavefronts_decode_each_block_about_once(tolerance, view, build):
    x = np.sin(np.add.outer(np.arange(400), np.arange(600)) / 40)
    storage = {"codec": ca.Quantize(tolerance) if tolerance else ca.Lossless()}
    blocked = build(x, block_shape=(100, 100), **storage)
    resident = ca.CompressedArray(x, tolerance=tolerance) if tolerance else x
    blocked.stats.reset()
    for a in blocked[view], resident[view]:
        for k in range(2, 400):
            i = np.arange(1, k)
            a[i, k - i] += 0.3 * a[i - 1, k - i]
            a[-i, 7] = a[k, i.astype("u2")]
            np.add.at(a, (i // 2, -1 - i // 2), 1e-5)
    assert blocked.stats.decodes < 48
    kit.assert_same(blocked, np.array(resident))


@pytest.mark.parametrize("codec", [ca.Lossless(), ca.Quantize(0.25)], ids=str)
def test_cached_points_keep_to_numpys_rules(codec):
    x = np.arange(2.0**19).reshape(1024, 512) % 97
    a = ca.CompressedArray(x, codec=codec, block_shape=(256, 256))
    rows, columns = np.array([[3, -1], [3, 300]]), np.array([[5, 400], [5, -512]])
    statements = [
        "a[rows, columns] = [[1, 2], [3, 4]]",
        "a[rows, 9] = [7, 8]",
        "a[rows, columns[0]] += 1",
        "a[rows, columns] = [1, 2, 3]",
        "a[rows + 724, columns] = 0",
        "a[rows, -513] = 0",
        "a[rows, 2**70] = 0",
        "a[rows, True] = 2",
        "a[rows, columns] = 1j",
        "a[rows, columns] = np.ones((1, 2, 2), 'f4')",
        "a[rows, columns] = a[rows[::-1], columns]",
        "a[np.array([2**64 - 1], 'u8'), 4] = 6",
    ]
    for statement in statements:
        before, old = a + 0, x.copy()
        outcomes = []
        for array in a, x:
            array[rows, columns].sum()
            try:
                exec(statement, {"a": array, "rows": rows, "columns": columns, "np": np})
                outcomes.append(None)
            except Exception as error:
                outcomes.append(type(error))
        assert outcomes[0] is outcomes[1], statement
        kit.assert_same(a[rows, columns], x[rows, columns])
        kit.assert_same(before, old)
        del before
        for array in a, x:
            array[rows, columns] -= 1
        kit.assert_same(a.copy(), x)


@pytest.mark.parametrize("tolerance", [None, 0.5])
@pytest.mark.parametrize("mebibytes", [40, 96])
def test_scattered_use_of_a_whole_array_soon_costs_no_codec_calls(mebibytes, tolerance):
    x = np.resize(FIELD, (mebibytes * 64, 2048))
    a = ca.CompressedArray(x, tolerance=tolerance, block_shape=(128, 256))
    for points in np.random.default_rng(0).integers(0, x.shape, (40, 2000, 2)):
        passes(a)
        for array in a, x:
            array[tuple(points.T)] += 1
    assert not passes(a)
    assert np.array_equal(a, x)
    for array in a, x:
        array[1:] += 1
    assert mebibytes < 64 or a.stats.encodes * np.prod(a.block_shape) >= a.size
    assert a.compression_ratio > 4 and np.array_equal(a, x)


def test_a_statement_on_one_component_leaves_the_others_encoded():
    x = np.resize(FIELD, (3, 1536, 1024))
    a = ca.CompressedArray(x, tolerance=0.5)
    a.stats.reset()
    a[1] *= 2
    a.flush()
    assert a.stats.encodes * np.prod(a.block_shape) == a[1].size
    assert np.array_equal(a, x * [[[1]], [[2]], [[1]]])
