"""Lossless, Raw and numcodecs codecs."""

import subprocess
import sys

import numcodecs
import numpy as np
import pytest

from compressed_array.codecs import Lossless, Raw, Tag, as_codec, codec_from_config
from compressed_array.codecs.blosc import encode_blosc
from compressed_array.codecs.streams import decode_tagged, encode_streams
from tests.codecs.cases import assert_same, random_block, random_window, round_trip, smooth

CODECS = [Lossless(), Raw(), as_codec(numcodecs.Zstd()), as_codec(numcodecs.Blosc())]
DTYPES = [
    "?",
    "i1",
    ">i2",
    "u8",
    "f2",
    "f4",
    ">f8",
    "g",
    "c8",
    "c16",
    "M8[s]",
    "m8[D]",
    "S3",
    "U70",
]
DTYPES += ["V5", [("a", "u1"), ("b", ">f4", 2)]]


@pytest.mark.parametrize("codec", CODECS, ids=repr)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_bytes_of_any_dtype_come_back(codec, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    for shape, variety in [((1,), 256), ((9, 50), 1), ((9, 50), 2), ((4, 5, 6), 256)] * 3:
        data = rng.integers(variety, size=(*shape, dtype.itemsize), dtype="u1")
        source, out = (random_window(rng, shape, f"V{dtype.itemsize}")[0] for _ in range(2))
        source[...] = data.view(source.dtype)[..., 0]
        encoded = codec.encode_blocks([source.view(dtype)])
        source[...] = np.zeros((), source.dtype)  # the stream must not be a view of the block
        codec.decode_blocks(encoded, [out.view(dtype)])
        assert out.tobytes() == data.tobytes()


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_floats_come_back_bit_for_bit(dtype, each_path):
    rng, tags = np.random.default_rng(1), set()
    for _ in range(400):
        values = random_block(rng, dtype)
        encoded = [Lossless().encode_blocks([values]) for _ in each_path()]
        assert all(other == encoded[0] for other in encoded)
        tags.add(encoded[0][0][0])
        assert_same(round_trip(Lossless(), values), values)
    assert tags == {Tag.CONSTANT, Tag.RAW, Tag.QUANTIZE, Tag.SPLIT, Tag.LAYERED}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("odd", [0, -0.0, np.nan, -np.inf, 1e20, 2**-9, 0.1, 1e-40, 5e-324])
def test_one_odd_value_among_whole_numbers(dtype, odd):
    values = np.rint(100 * smooth((64, 100), np.random.default_rng(2), dtype))
    values[41, 67] = odd
    assert_same(round_trip(Lossless(), values), values)
    assert len(Lossless().encode_blocks([values])[0][1]) < values.size


NOISE = np.random.default_rng(3).standard_normal((16, 32, 64))
WAVE = np.sin(np.arange(NOISE.size) / 20_000)


@pytest.mark.parametrize("values", [NOISE, NOISE.astype("f4"), NOISE.cumsum(0) + 300, WAVE])
def test_measurements_take_about_what_zstandard_does_or_less(values):
    [(_, stream)] = Lossless().encode_blocks([values])
    assert 0.98 * len(stream) < len(encode_blosc(values)[1])


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_odd_values_among_measurements(dtype):
    values = (NOISE + 1j * NOISE[::-1] / 3 if dtype == "c16" else NOISE).astype(dtype)
    bits = values.reshape(-1).view(f"u{values.real.itemsize}")
    sign = 1 << (8 * bits.itemsize - 1)
    bits[1001:7001:1000] = 0, 1, sign, sign - 1, sign + 1, 2 * sign - 1
    values[3, 4, 5:7] = np.inf, -np.inf
    assert len(Lossless().encode_blocks([values])[0][1]) < 0.92 * values.nbytes
    assert round_trip(Lossless(), values).tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", ["S3", "U3"])
def test_a_block_of_several_blosc_frames(dtype):
    values = (np.arange(700_001) % 251).astype(dtype)
    assert Lossless().encode_blocks([values])[0][0] == Tag.BLOSC
    assert_same(round_trip(Lossless(), values), values)


def test_broadcast_input():
    values = np.broadcast_to(np.arange(40.0), (3, 40))
    for codec in CODECS:
        assert_same(round_trip(codec, values), values.copy())


def test_process_wide_settings_are_left_alone():
    script = """
import multiprocessing, numpy, numcodecs.blosc
from compressed_array.codecs import Lossless
Lossless().encode_blocks([numpy.arange(10**5).astype("S5")])
assert numcodecs.blosc.use_threads is None
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_numcodecs_codec_that_changes_values_is_replaced_with_one_warning():
    codec, values = as_codec(numcodecs.Quantize(1, "f8")), np.linspace(0, 1, 99)
    with pytest.warns(RuntimeWarning, match="changes the values") as caught:
        for _ in range(2):
            assert_same(round_trip(codec, values), values)
    assert len(caught) == 1


def test_a_file_may_not_name_a_codec_that_runs_code():
    with pytest.raises(ValueError, match="'pickle'"):
        codec_from_config({"id": "pickle"}, trusted=False)
    assert codec_from_config({"id": "zlib", "level": 1}, False) == as_codec(numcodecs.Zlib(1))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_c_code_reads_and_writes_what_raw_does(dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    for shape, variety in [((1,), 256), ((9, 700), 1), ((4, 5, 6), 256)] * 6:
        data = rng.integers(variety, size=(*shape, dtype.itemsize), dtype="u1")
        data += rng.integers(256, size=dtype.itemsize, dtype="u1")
        source, out = (random_window(rng, shape, f"V{dtype.itemsize}")[0] for _ in range(2))
        source[...] = data.view(source.dtype)[..., 0]
        [(tag, stream)] = encode_streams([source.view(dtype)], Raw().native_encoding(dtype))
        assert [(tag, stream)] == Raw().encode_blocks([source.view(dtype)])
        decode_tagged(tag, [stream], [out.view(dtype)])
        assert out.tobytes() == data.tobytes()
