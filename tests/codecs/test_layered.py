"""The LAYERED stream: exactness, its documented layout, damage, and how small it gets."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from compressed_array.codecs import Lossless, Tag
from compressed_array.codecs.base import Method
from compressed_array.codecs.streams import encode_streams
from tests.codecs.cases import random_window, smooth
from tests.codecs.layered_cases import FLOATS, INTEGERS, random_layered_block
from tests.codecs.layered_reader import LAYERS, LayeredReader

# The dtype, shape, checksum and stream of blocks that were written once. Never write them again.
GOLDEN = json.loads(Path(__file__).with_name("golden_layered.json").read_text())


def decoded(stream, dtype, shape, tag=Tag.LAYERED):
    out = np.empty(shape, dtype)
    Lossless().decode_blocks([(tag, stream)], [out])
    return out


def bits_a_value(values, method=Method.LOSSLESS):
    [encoded] = encode_streams([values], (method, -30, 0.0))
    tag, stream = encoded or Lossless().encode_blocks([values])[0]
    assert decoded(stream, values.dtype, values.shape, tag).tobytes() == values.tobytes()
    return 8 * len(stream) / values.size


@pytest.mark.parametrize("dtype", sorted({*INTEGERS, *FLOATS}))
def test_blocks_come_back_from_the_same_bytes_on_every_path(dtype, each_path):
    rng = np.random.default_rng(list(dtype.encode()))
    for turn in range(100 if dtype in ("f4", "f8") else 40):
        values = random_layered_block(rng, [dtype])
        source, out = (random_window(rng, values.shape, dtype)[0] for _ in range(2))
        source[...] = values
        encoding = (Method.LOSSLESS if turn % 4 else Method.MULTIPLES), -6, 0.0
        [expected] = encode_streams([values], encoding)
        assert len(expected[1]) <= values.nbytes
        for _ in each_path():
            assert encode_streams([source], encoding) == [expected]
            out[...] = np.zeros((), dtype)
            Lossless().decode_blocks([expected], [out])
            assert out.tobytes() == values.tobytes()


def test_the_documented_layout_is_the_real_one():
    rng, met = np.random.default_rng(0), set()
    for _ in range(400):
        values = random_layered_block(rng)
        [(tag, stream)] = Lossless().encode_blocks([values])
        if tag == Tag.LAYERED:
            reader = LayeredReader(stream)
            with np.errstate(over="ignore"):
                assert reader.block().tobytes() == values.tobytes()
            met |= reader.layers_met
    assert met == set(LAYERS)


def test_golden_streams_decode(each_path):
    met = set()
    for dtype, shape, checksum, text in GOLDEN:
        for _ in each_path():
            assert zlib.crc32(decoded(bytes.fromhex(text), dtype, shape).tobytes()) == checksum
        reader = LayeredReader(bytes.fromhex(text))
        assert zlib.crc32(reader.block()) == checksum
        met |= reader.layers_met
    assert met == set(LAYERS)


def test_a_stream_of_the_wrong_length_or_block_is_refused():
    for dtype, shape, _, text in GOLDEN:
        stream = bytes.fromhex(text)
        for damaged in [stream[:length] for length in range(len(stream))] + [stream + b"\0"]:
            with pytest.raises(ValueError, match="malformed"):
                decoded(damaged, dtype, shape)
        for other in (dtype, [2, *shape]), ("S3", shape):
            with pytest.raises(ValueError, match="malformed"):
                decoded(stream, *other)


def test_a_changed_stream_is_refused_or_decodes_alike_on_every_path(each_path):
    def outcome(*arguments):
        try:
            return decoded(*arguments).tobytes()
        except ValueError:
            return None

    rng, refused = np.random.default_rng(0), 0
    for dtype, shape, _, text in 60 * GOLDEN:
        stream = bytearray.fromhex(text)
        stream[int(len(stream) * rng.random() ** 3)] = rng.integers(2 ** rng.integers(1, 9))
        [result] = {outcome(bytes(stream), dtype, shape) for _ in each_path()}
        refused += result is None
    assert refused > 10 * len(GOLDEN)


def test_layers_that_nest_without_end_are_refused():
    with pytest.raises(ValueError, match="malformed"):
        decoded(bytes([4 * 16 + 2]) + bytes([LAYERS.index("swapped")]) * 100_000, "u2", 4)


RNG = np.random.default_rng(1)
FIELD = smooth((8, 64, 64), RNG)
LEVELS = np.rint(300 * FIELD + RNG.standard_normal(FIELD.shape)).astype("i2")
PLANES = RNG.random((8, 1, 1))
ONCE_INTEGERS = {
    "int64": LEVELS.astype("i8") - 2**62,
    "uint32 with unused bits": (LEVELS + 5000).astype("u4") << 12,
    "big-endian": LEVELS.astype(">i4"),
    "seconds in nanoseconds": (np.datetime64("2020", "s") + LEVELS).astype("M8[ns]"),
    "decimals": np.round(LEVELS / 100 + 0.001, 2) + 0.0,
    "decimals in float32": (LEVELS / 10).astype("f4"),
    "float32 decimals in float64": (LEVELS / 10).astype("f4").astype("f8"),
    "big-endian decimals": (LEVELS / 10).astype(">f4"),
    "over 255": LEVELS / 255,
    "packed": LEVELS * 0.00157270493 + 26.96875,
    "packed, cast": (LEVELS * 0.0031 + 281.3).astype("f4"),
    "packed, in float32": LEVELS * np.float32(0.0031) + np.float32(281.3),
    "packed, in Celsius": (LEVELS * 0.0031 + 281.3).astype("f4") - np.float32(273.15),
    "packed, in knots": (LEVELS * 0.0031 + 1.3) * 1.94384,
    "rounded, in Celsius": (LEVELS / 64 + 280) - 273.15,
    "GRIB": (LEVELS / 32 + 250 + PLANES).astype("f4"),
    "GRIB with a decimal scale": (LEVELS / 4 + 2500 + PLANES) / 10,
    "any function": np.exp(LEVELS / 500),
}


@pytest.mark.parametrize("name", ONCE_INTEGERS)
def test_what_was_once_integers_takes_little_more_than_they_do(name):
    allowance = 3 if name == "any function" else 1.2
    assert bits_a_value(ONCE_INTEGERS[name]) < bits_a_value(LEVELS) + allowance < 9


@pytest.mark.parametrize("name", ONCE_INTEGERS)
def test_gaps_and_outliers_cost_little(name):
    values = ONCE_INTEGERS[name].copy()
    gap = {"f": np.nan, "M": "NaT"}.get(values.dtype.kind, 2**31 - 1)
    values[:, 10:30, 5:40] = gap
    values[3, 40, ::9] = (np.arange(8) * 1234.5678).astype(values.dtype)
    assert bits_a_value(values) < bits_a_value(ONCE_INTEGERS[name]) + 1


@pytest.mark.parametrize("method", [Method.LOSSLESS, Method.MULTIPLES])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_finer_cells_cost_only_their_own_bits(dtype, method):
    coarse = (LEVELS / 256 + 0.0).astype(dtype)
    assert encode_streams([coarse], (method, -30, 0.0))[0][0] == Tag.QUANTIZE
    rng, usual = np.random.default_rng(2), bits_a_value(coarse)
    for bits in 1, 4, 12 if dtype == "f4" else 20:
        fine = coarse + (rng.integers(2**bits, size=coarse.shape) | 1) * 2.0 ** (-8 - bits)
        for cells in np.s_[5, 6, 7], np.s_[2, 9], rng.random(coarse.shape) < 0.1:
            values = coarse.copy()
            values[cells] = fine[cells]
            share = (values != coarse).mean()
            assert bits_a_value(values, method) < usual + 0.05 + share * (bits + 9)


@pytest.mark.parametrize("method", [Method.LOSSLESS, Method.MULTIPLES])
@pytest.mark.parametrize("share", [0.0002, 0.01, 0.3, 0.9])
def test_sentinels_among_rounded_values(share, method):
    rng, values = np.random.default_rng(3), LEVELS / 256 + 0.0
    usual, order = bits_a_value(values), FIELD.argsort(None)[: int(share * FIELD.size)]
    parts = np.array_split(order, 5)
    for part, sentinel in zip(parts, [np.nan, -999.9, 1e20, 9999.9, 0.123], strict=True):
        values.flat[part] = sentinel
    assert bits_a_value(values, method) < usual + 1.5
    values = np.where(rng.random(values.shape) < share, -999.9, LEVELS / 256 + 0.0)
    assert bits_a_value(values, method) < usual + 2.5


def test_a_smooth_field_on_a_fine_grid_takes_few_bits():
    y, x = np.ogrid[:128, :256]
    field = np.sin(x / 60 + y / 90) * np.exp(-((y / 70) ** 2))
    assert bits_a_value(np.rint(field * 2**24) / 2**24 + 0.0) < 6


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "f4"])
def test_regions_cost_a_few_bits_an_edge(dtype):
    y, x = np.ogrid[:200, :300]
    labels = np.digitize(np.hypot(x - 100, y - 80), [30, 60, 90, 150]) * 37 % 74
    edges = np.count_nonzero(np.diff(labels.ravel()))
    assert bits_a_value(labels.astype(dtype)) * labels.size < 5 * edges


@pytest.mark.parametrize("share", [0.002, 0.1, 0.5, 0.9])
def test_a_random_mask_takes_about_its_entropy(share):
    mask = np.random.default_rng(4).random(2**16) < share
    entropy = -share * np.log2(share) - (1 - share) * np.log2(1 - share)
    assert bits_a_value(mask) < 1.05 * entropy + 0.01


def test_each_column_of_a_table_has_its_own_decimals():
    rng = np.random.default_rng(5)
    table = rng.integers(16, size=(2000, 4)) / [1, 10, 1000, 100_000]
    assert bits_a_value(table) < 4.5


NOISE = np.random.default_rng(3).standard_normal((16, 32, 64))
REPEATS = {
    "tiled": (np.resize(NOISE.ravel()[:1001], NOISE.shape), 0.04),
    "short period": (np.resize([1.5, 0.1, 7], NOISE.shape), 0.001),
    "twice": (np.stack([NOISE[0], NOISE[0]]), 0.5),
    "broadcast": (np.broadcast_to(NOISE[:, :1], NOISE.shape), 0.04),
    "zoomed": (NOISE[0].repeat(2, 0).repeat(2, 1), 0.25),
    "resampled rows": (NOISE[0][RNG.integers(32, size=400)], 0.1),
    "held": (NOISE.ravel()[np.sort(RNG.integers(8000, size=30_000))], 0.3),
    "masked": (np.where(NOISE.cumsum(0)[-1] > 0, NOISE, np.nan), 0.52),
    "sparse": (np.where(NOISE > 2, NOISE, 0), 0.03),
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", REPEATS)
def test_noise_that_repeats_is_stored_once(name, dtype):
    values, share = REPEATS[name]
    assert bits_a_value(values.astype(dtype)) < share * 8 * np.dtype(dtype).itemsize


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8"])
def test_random_bits_are_left_as_they_are(dtype):
    values = np.frombuffer(np.random.default_rng(6).bytes(2**15), dtype)
    assert Lossless().encode_blocks([values]) == [(Tag.RAW, values.tobytes())]


def _hard_arrays():
    rng, steps = np.random.default_rng(7), np.arange(2**15)
    y, x = np.ogrid[:192, :256]
    regions = np.digitize(np.hypot(x - 100, y - 80) + 9 * np.sin(x / 9), np.arange(0, 200, 25))
    words = [rng.integers(97, 123, n, "u1").tobytes() for n in rng.integers(2, 9, 400)]
    text = b" ".join(words[n] for n in rng.zipf(1.3, 20_000) % 400)
    normal = rng.standard_normal(2**15)
    return {
        "chessboard": ndimage.gaussian_filter((x // 25 + y // 25) % 2 * 255.0, 0.5).astype("u1"),
        "coloured regions": rng.integers(256, size=(9, 3), dtype="u1")[regions],
        "text": np.frombuffer(text, "u1"),
        "words": np.array(text.decode().split()[:8000]),
        "periodic sine": np.sin(2 * np.pi * steps / 1000),
        "sine": np.sin(steps / 10),
        "sine, float32": np.sin(steps, dtype="f4"),
        "uniform noise": rng.random(2**15),
        "normal noise, float32": normal.astype("f4"),
        "skewed noise, float32": np.exp(2 * normal).astype("f4"),
        "noise times a mask": normal * (rng.random(2**15) < 0.05),
        "complex grid": x / 77 + 1j * y / 91,
    }


HARD = _hard_arrays()


@pytest.mark.parametrize("name", HARD)
def test_a_general_compressor_does_hardly_better(name, each_path):
    blosc2, values = pytest.importorskip("blosc2"), HARD[name]
    [bits] = {bits_a_value(values) for _ in each_path()}
    assert 0.95 * bits * values.size / 8 < blosc2.asarray(values).schunk.cbytes


def test_columns_of_whole_numbers_are_kept_apart_from_decimals():
    rng = np.random.default_rng(8)
    columns = np.arange(2000.0), rng.integers(1, 400, 2000) / 100, rng.integers(5, size=2000) * 1.0
    assert bits_a_value(np.column_stack(columns)) < sum(map(bits_a_value, columns)) / 3 + 0.1


@pytest.mark.parametrize("divisor", [3, 7, 10, 255, 1000, 65_535, 100_000, 2**17 - 1, 10**6])
def test_a_lattice_divides_as_numpy_does(divisor, each_path):
    def number(n):
        return bytes([n & 127 | 128 * (n > 127)]) + (number(n >> 7) if n > 127 else b"")

    indices = np.random.default_rng(divisor).integers(-(2**30), 2**30, 2**16, "i4")
    indices[:2048] = np.arange(-1024, 1024)
    for dtype, shift in ("f8", 0), ("f8", 2**30 - 1), ("f4", -12345):
        formula = [number(int(np.array(x, ">f8").view("<u8"))) for x in (shift, divisor)]
        head = number(16 * indices.size + int(dtype[1])) + bytes([LAYERS.index("lattice"), 1, 0])
        stream = b"".join([head, indices.tobytes(), b"\1", *formula])
        expected = ((indices + float(shift)) / divisor).astype(dtype)
        for _ in each_path():
            assert decoded(stream, dtype, indices.shape).tobytes() == expected.tobytes()


def test_a_block_of_more_lanes_than_the_layers_take():
    values = np.zeros(2**24 + 1, "u1")
    values[::1000] = 1
    assert bits_a_value(values[1:]) < 0.01
    [(tag, stream)] = Lossless().encode_blocks([values])
    assert np.array_equal(decoded(stream, "u1", values.shape, tag), values)
