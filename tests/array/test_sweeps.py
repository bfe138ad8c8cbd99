"""Statements on blocked arrays, which the engine decodes, computes and encodes in one pass."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compressed_array as ca
from tests.kit import assert_same

STEP = 2.0**-6


def rounded(values):
    return np.rint(values / STEP) * values.dtype.type(STEP)


def smooth(shape, dtype="f8", phase=0):
    return np.sin(phase + sum(np.indices(shape, sparse=True)) / 9).astype(dtype)


@settings(max_examples=4 * settings.default.max_examples)
@given(st.data(), st.integers(1, 3), st.sampled_from(["f4", "f8"]), st.integers(1, 3))
def test_slices_and_rolls_give_numpys_values(tiny, data, rank, dtype, threads):
    sides = data.draw(st.tuples(*[st.integers(3, (900, 30, 10)[rank - 1])] * rank))
    shape = tuple(data.draw(st.integers(side, 6 * side)) for side in sides)
    window = [data.draw(st.integers(max(1, n - 4), n) | st.integers(1, n)) for n in shape]
    dense = [rounded(smooth(shape, dtype, phase)) for phase in range(3)]
    dense[0].flat[data.draw(st.integers(0, dense[0].size - 1))] = np.nan
    dense[1][: sides[0]] = 0.5
    arrays = [ca.CompressedArray(x, tolerance=STEP / 2, block_shape=sides) for x in dense]
    for group in (arrays, dense):
        for array in group:
            array[(1,) * rank] = 3  # dirty in the cache

    def part():
        starts = [data.draw(st.integers(0, n - w)) for n, w in zip(shape, window, strict=True)]
        return tuple(slice(at, at + w) for at, w in zip(starts, window, strict=True))

    if data.draw(st.booleans()):
        where, keys = part(), [part() for _ in range(4)]
        views = [lambda x, key=key: x[key] for key in keys]
    else:
        where, rolls = ..., st.tuples(st.integers(-3, 3), st.integers(0, rank - 1))
        views = [lambda x, by=by: np.roll(x, *by) for by in [data.draw(rolls) for _ in range(4)]]
    read = [data.draw(st.sampled_from([0, 0, 1])) for _ in views]
    written = data.draw(st.sampled_from([0, 2]))
    with ca.options(threads=threads):
        for group in (arrays, dense):
            a, b, c, d = (view(group[n]) for view, n in zip(views, read, strict=True))
            group[written][where] = (a - b) / 3 + abs(c) * d
    assert_same(arrays[written], dense[written], atol=STEP / 2)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(2**20,), (1024, 1024), (128, 128, 128)])
def test_each_block_is_decoded_about_once_and_encoded_once(shape, threads):
    x = rounded(smooth(shape))
    u, v = ca.CompressedArray(x, tolerance=STEP / 2), ca.zeros(shape, tolerance=STEP / 2)
    blocks, expected = u.stats.encodes, np.zeros(shape)
    with ca.options(threads=threads):
        for old, new in ((u, v), (x, expected)):
            new[1:-1] = 0.5 * (old[:-2] + old[2:])
    assert v.stats.encodes == blocks
    assert blocks <= u.stats.decodes <= (1 if threads == 1 else 1.25) * blocks
    assert u.stats.decode_seconds > 0 < v.stats.encode_seconds
    assert_same(v, rounded(expected))
    plain = ca.CompressedArray(expected, tolerance=STEP / 2)
    assert v.stats.bytes_written == pytest.approx(plain.stats.bytes_written, rel=0.01)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_lossless_arrays_are_computed_bit_for_bit(dtype):
    x = np.random.default_rng(0).standard_normal((1024, 1024)).astype(dtype)
    x[128:256, 256:384:2] = np.nan
    expected = np.zeros_like(x)
    u, v = (ca.CompressedArray(values, block_shape=(128, 128)) for values in (x, expected))
    for old, new in ((u, v), (x, expected)):
        new[1:] = old[1:] / 3 - old[:-1] * old[1:]
    assert np.asarray(v).tobytes() == expected.tobytes()


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("odd, text", [(1e308, "overflow"), (np.inf, "invalid")])
def test_native_sums_of_lossless_arrays_warn_as_numpy_does(odd, text, axis):
    x = np.random.default_rng(0).standard_normal((1024, 1024))
    np.testing.assert_allclose(ca.CompressedArray(x).sum(axis), x.sum(axis), 0, 1e-10)
    x[5:7, 9] = odd, -odd if text == "invalid" else odd
    with pytest.warns(RuntimeWarning, match=text):
        total = np.asarray(ca.CompressedArray(x).sum(axis))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(total, x.sum(axis), 0, 1e-10)


def test_results_under_the_tolerance_option_stay_small():
    x = rounded(smooth((1024, 1024)))
    u = ca.CompressedArray(x, tolerance=STEP / 2)
    with ca.options(tolerance=STEP / 2):
        result = u * np.roll(u, 1, 1)
        result.flush()
    assert_same(result, x * np.roll(x, 1, 1), atol=STEP / 2)
    assert result.compression_ratio > 5


def test_warnings_are_numpys_and_margins_cause_none():
    x = rounded(np.add.outer(np.arange(1024.0), np.arange(1024.0) ** 1.5))
    u, v = ca.CompressedArray(x, tolerance=STEP / 2), ca.zeros(x.shape, tolerance=STEP / 2)
    v[:, 1:] = np.sqrt(u[:, 1:] - u[:, :-1])
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        v[...] = 1000 / u
    with np.errstate(divide="ignore"):
        assert_same(v, 1000 / x, atol=STEP / 2)


def test_blocks_that_the_native_loop_cannot_read_or_shrink_are_still_written():
    x = rounded(smooth((1024, 1024)))
    x[130:250] = np.random.default_rng(0).standard_normal((120, 1024)) * 1e30
    u, v = ca.CompressedArray(x, tolerance=STEP / 2), ca.zeros(x.shape, tolerance=STEP / 2)
    v[1:] = u[1:] + u[:-1]
    assert_same(v[1:], x[1:] + x[:-1])


def test_in_place_updates_round_once():
    x = rounded(smooth((1024, 1024)))
    u = ca.CompressedArray(x, tolerance=STEP / 2)
    u += 0.3 * u
    assert_same(u, rounded(x + 0.3 * x))


@pytest.mark.parametrize("target", ["f4", "f8", ">f8", "f2", "c16", "i8"])
@pytest.mark.parametrize("source", ["f4", "f8", ">f8", "c8", "i8"])
def test_other_dtypes_are_converted(source, target):
    x = np.rint(9 * smooth((600, 600))).astype(source)
    u = ca.CompressedArray(x, tolerance=STEP / 2, block_shape=(60, 100))
    v = ca.full(x.shape, 5, target, tolerance=STEP / 2, block_shape=(60, 100))
    expected = np.full(x.shape, 5, target)
    for old, new in ((u, v), (x, expected)):
        new.real[1:] = old.real[1:] * old.real[:-1]
        new[:, 1:] -= new[:, :-1] * 2
    assert_same(v, expected)


@pytest.mark.parametrize("bound", [{"pointwise_relative": 1e-3}, {"relative": 1e-3}])
def test_relative_bounds_round_as_they_do_elsewhere(bound):
    u = ca.CompressedArray(2 + smooth((1024, 1024)), codec=ca.Quantize(**bound))
    v, plain, x = u.copy(), u.copy(), np.array(u)
    v[1:] = u[1:] / u[:-1]
    plain[1:] = x[1:] / x[:-1]
    for array in (v, plain):
        assert_same(array[1:], x[1:] / x[:-1], rtol=1e-3, atol=u.tolerance or 0)
