"""ZFP, SZ and Multilevel on single blocks."""

import pickle
import sys

import numpy as np
import pytest

from benchmarks.edit_trials import MODES, count_violations, violations
from benchmarks.turbulence import turbulence
from compressed_array.codecs import SZ, ZFP, Multilevel, Quantize, Tag, codec_from_config

FIELD = turbulence((32, 32, 32))
TOLERANCE = 1e-2
ABSOLUTE = [ZFP(tolerance=TOLERANCE), SZ(tolerance=TOLERANCE), Multilevel(TOLERANCE)]
BOUNDED = [*ABSOLUTE, SZ(pointwise_relative=TOLERANCE)]
UNBOUNDED = [ZFP(rate=12), ZFP(precision=20)]
EVERY = [*BOUNDED, *UNBOUNDED, ZFP()]


def each(codecs):
    return pytest.mark.parametrize("codec", codecs, ids=repr)


def store(codec, block, previous=None):
    (encoded,) = codec.encode_blocks([block], [previous])
    out = np.empty(block.shape, block.dtype)
    codec.decode_blocks([encoded], [out])
    return encoded, out


@np.errstate(all="ignore")
def assert_in_bound(codec, stored, written):
    _, (mode, bound) = codec.get_config().items()
    assert violations(stored, written, mode, bound) == 0


@pytest.mark.parametrize(("kind", "mode"), MODES)
def test_generated_edits_keep_the_bound(kind, mode):
    assert count_violations(kind, mode, 2000) == 0


def test_the_trials_catch_a_codec_that_encodes_twice():
    class Drifting(ZFP):
        def encode_blocks(self, blocks, previous=None):
            return super().encode_blocks(blocks)

    assert count_violations(Drifting, "tolerance", 100) > 0


@each(BOUNDED)
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", ">f8", "g", "c8", ">c16", "G"])
def test_every_float_goes_through_the_library(codec, dtype):
    block = (FIELD[0] + 5).astype(dtype)
    if block.dtype.kind == "c":
        block.imag = FIELD[1]
    encoded, out = store(codec, block)
    assert encoded[0] == codec.tag
    assert_in_bound(codec, out, block)
    assert np.all(np.abs(out - block) <= TOLERANCE * (1 if codec.tolerance else np.abs(block)))


@each(EVERY)
@pytest.mark.parametrize("dtype", ["i4", ">i8", "u1", "?", "M8[s]", "S5", "i2,f4"])
def test_other_dtypes_are_exact(codec, dtype):
    block = np.array([2**31 - 1, -(2**31), 7, 0] * 30).astype(dtype)
    assert not codec.is_lossy(block.dtype)
    assert store(codec, block)[1].tobytes() == block.tobytes()


@each(BOUNDED)
@pytest.mark.parametrize(
    "block",
    [
        FIELD.T,
        FIELD[::-2, 3:, ::3],
        np.broadcast_to(FIELD[0, 0], (9, 32)),
        FIELD.reshape(2, 4, 1, 4, 2, 8, 64),
        FIELD.reshape(1, -1, 1),
        FIELD[:1, :1, :1],
        np.resize(FIELD, (4100, 2, 2, 2)),
    ],
    ids=lambda block: str(block.shape),
)
def test_any_rank_and_strides(codec, block):
    encoded, out = store(codec, block)
    assert_in_bound(codec, out, block)
    window = np.zeros((*block.shape[::-1], 2))[..., 0].T
    codec.decode_blocks([encoded], [window])
    np.testing.assert_array_equal(window, out)


@each(EVERY)
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 1e20, 1e36])
def test_fill_values_are_kept_and_spoil_nothing(codec, special):
    block = (FIELD[0] + 280).astype("f4")
    clean, _ = store(codec, block)
    block[5:14, 7:21] = special
    encoded, out = store(codec, block)
    if codec in BOUNDED:
        assert_in_bound(codec, out, block)
    else:
        np.testing.assert_allclose(out, block, atol=0.1, rtol=0)
    assert len(encoded[1]) < 1.3 * len(clean[1]) + 150


@pytest.mark.parametrize("kind", [ZFP, SZ, Multilevel])
@pytest.mark.parametrize(
    ("values", "dtype", "tolerance"),
    [
        ([1e8, 0.5, 0.25, 0.125], "f4", 1e-4),
        (1000 + FIELD[0, 0], "f4", 1e-9),
        (1e-30 * FIELD[0, 0], "f4", 1e-35),
        ([65504, 65000, -65504], "f2", 32),
        ([1.7e308, -1.7e308, 1e308], "f8", 1e308),
        ([5e-324, 1e-310, 0, 1], "f8", 5e-324),
        (FIELD[0, 0], "f4", 1e300),
    ],
)
def test_extreme_values_and_tolerances(kind, values, dtype, tolerance):
    codec = kind(tolerance=tolerance)
    for block in np.array(values, dtype), np.resize(np.array(values, dtype), (20, 20)):
        assert_in_bound(codec, store(codec, block)[1], block)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "c8", "g"])
def test_reversible_loses_nothing(dtype):
    block = (FIELD[0].astype("g") / 3).astype(dtype)
    block[0, :5] = [np.nan, -0.0, np.inf, 1e-7, 6e4]
    out = store(ZFP(), block)[1]
    np.testing.assert_array_equal(out, block)
    np.testing.assert_array_equal(np.signbit(out.real), np.signbit(block.real))
    assert not ZFP().is_lossy(block.dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(4096,), (64, 64), (16, 16, 16), (8, 8, 8, 8)])
def test_every_rate_and_precision_runs(shape, dtype):
    block = FIELD[:4].reshape(shape).astype(dtype)
    for rate in 1e-9, 0.01, 0.5, 2, 4, 7.3, 64:
        encoded, out = store(ZFP(rate=rate), block)
        assert np.isfinite(out).all()
        assert len(encoded[1]) <= max(rate + 0.1, 4) * block.size / 8 + 32
    errors = [np.abs(store(ZFP(precision=p), block)[1] - block).max() for p in (1, 12, 64)]
    assert errors[0] > errors[1] > errors[2]


@each(BOUNDED)
def test_editing_one_element_never_moves_the_others(codec):
    first, block = store(codec, FIELD[0])
    encoded, original = first, block.copy()
    for value in np.random.default_rng(0).normal(size=100):
        block[0, 0] = value
        encoded, block = store(codec, block, encoded)
        assert_in_bound(codec, block[0, 0], value)
    assert block.ravel()[1:].tobytes() == original.ravel()[1:].tobytes()
    assert len(encoded[1]) < len(first[1]) + 100


@each(ABSOLUTE)
@pytest.mark.parametrize("start", [np.zeros((32, 32, 32)), np.full((32, 32, 32), 0.123), -FIELD])
def test_a_block_rewritten_piece_by_piece_compresses_well(codec, start):
    first, block = store(codec, start)
    encoded, sizes = first, []
    for index, plane in enumerate(FIELD):
        block[index] = plane
        encoded, block = store(codec, block, encoded)
        sizes.append(len(encoded[1]))
    assert_in_bound(codec, block, FIELD)
    rounded = len(store(Quantize(tolerance=TOLERANCE), FIELD)[0][1])
    assert sizes[-1] < 1.05 * rounded
    assert max(sizes) < 1.2 * (len(first[1]) + rounded)


@each(ABSOLUTE)
@pytest.mark.parametrize("untouched", [0, 10])
def test_a_block_rewritten_nearly_whole_goes_through_the_library(codec, untouched):
    encoded, old = store(codec, -FIELD)
    new = FIELD.copy()
    new.flat[:untouched] = old.flat[:untouched]
    encoded, block = store(codec, new, encoded)
    assert_in_bound(codec, block, new)
    np.testing.assert_array_equal(block.flat[:untouched], old.flat[:untouched])
    spikes = 40 * untouched * isinstance(codec, Multilevel)  # they show in its far smaller stream
    assert len(encoded[1]) < 1.02 * len(store(codec, FIELD)[0][1]) + spikes


@each(BOUNDED)
def test_a_base_that_few_elements_need_is_dropped(codec):
    encoded, block = store(codec, FIELD)
    kept = block[0, 0].copy()
    block[...] = 0
    block[0, 0] = kept
    encoded, block = store(codec, block, encoded)
    np.testing.assert_array_equal(block[0, 0], kept)
    assert len(encoded[1]) < 2 * kept.nbytes


@each([codec for codec in EVERY if not isinstance(codec, Multilevel)])
def test_damage_is_refused(codec):
    block = FIELD[0].copy()
    block[0, 0] = np.nan
    (tag, stream), out = store(codec, block)
    assert tag == codec.tag
    for position in range(0, len(stream), 7):
        flipped = stream[:position] + bytes([stream[position] ^ 4]) + stream[position + 1 :]
        for damaged in stream[:position], flipped:
            with pytest.raises(ValueError, match="malformed"):
                codec.decode_blocks([(tag, damaged)], [out])
    for wrong in np.empty((16, 64)), np.empty((32, 32), "f4"), np.empty((32, 32), "i8"):
        with pytest.raises(ValueError, match="malformed"):
            codec.decode_blocks([(tag, memoryview(stream))], [wrong])
    with pytest.raises(ValueError, match="malformed"):
        codec.decode_blocks([(Tag.ZFP + Tag.SZ - tag, stream)], [out])


@each([*EVERY, SZ(relative=1e-3), SZ(psnr=40), Multilevel(psnr=40)])
def test_settings_round_trip(codec):
    assert codec_from_config(codec.get_config(), False) == codec
    assert pickle.loads(pickle.dumps(codec)) == codec
    assert ("bounds no error" in str(codec)) == (codec in UNBOUNDED)


@pytest.mark.parametrize(
    ("kind", "settings", "error", "message"),
    [
        (ZFP, {"tolerance": 0}, ValueError, "tolerance"),
        (ZFP, {"tolerance": np.nan}, ValueError, "tolerance"),
        (ZFP, {"tolerance": "1e-3"}, TypeError, "tolerance"),
        (ZFP, {"rate": 65}, ValueError, "at most 64"),
        (ZFP, {"precision": 2.5}, TypeError, "whole number"),
        (ZFP, {"tolerance": 1, "rate": 4}, ValueError, "tolerance and rate"),
        (Multilevel, {"tolerance": 1, "relative": 0.1}, ValueError, "one of"),
        (SZ, {}, ValueError, "one of"),
        (SZ, {"tolerance": 1, "psnr": 40}, ValueError, "one of"),
        (SZ, {"relative": -1}, ValueError, "relative"),
        (SZ, {"pointwise_relative": 1}, ValueError, "pointwise_relative"),
    ],
)
def test_bad_settings_are_named(kind, settings, error, message):
    with pytest.raises(error, match=message):
        kind(**settings)


def test_a_missing_pysz_gives_the_install_command(monkeypatch):
    encoded, out = store(SZ(tolerance=TOLERANCE), FIELD[0])
    monkeypatch.setitem(sys.modules, "pysz", None)
    with pytest.raises(ImportError, match=r"compressed-array\[sz\]"):
        SZ(tolerance=1)
    with pytest.raises(ImportError, match=r"compressed-array\[sz\]"):
        ZFP().decode_blocks([encoded], [out])
