import math
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from compressed_array.codecs import Lossless, Quantize, Tag, streams
from tests.codecs.cases import (
    assert_same,
    nearest,
    random_block,
    random_window,
    round_trip,
    rounded,
    smooth,
    specials,
)

FLOATS = ["f2", "f4", "f8", "g", ">f2", ">f4", ">f8"]
COMPLEX = ["c8", "c16", "G", ">c8"]
TOLERANCES = [5e-324, 1e-310, 1e-44, 1e-9, 1e-3, 0.125, 0.5, 32, 1e30, 1e38, 1e300, 1.7e308]
SETTINGS = [{"tolerance": bound} for bound in TOLERANCES]
SETTINGS += [{"pointwise_relative": bound} for bound in (0.9, 0.25, 1e-3, 2**-23, 2**-52, 1e-30)]


def ratio(codec, block):
    return block.nbytes / len(codec.encode_blocks([block])[0][1])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("setting", SETTINGS, ids=str)
def test_rounding_matches_exact_arithmetic(dtype, setting, each_path):
    rng, codec = np.random.default_rng(0), Quantize(**setting)
    with np.errstate(all="ignore"):
        ties = (np.arange(-6, 6) + 0.5) * (
            np.ldexp(1.0, codec.native_rounding()[1]) if codec.tolerance else 1
        )
        sizes = rng.standard_normal(30) * 10.0 ** rng.integers(-9, 18, 30)
        values = np.concatenate([specials(dtype), ties.astype(dtype), sizes.astype(dtype)])
    values = values.astype(dtype)
    expected = np.array([nearest(value, **setting) for value in values], dtype)
    for _ in each_path():
        assert_same(rounded(codec, values), expected)
        assert_same(rounded(codec, expected), expected)
        assert_same(round_trip(codec, values), expected)
    for value, result in zip(values, expected, strict=True):
        # Among zeros, so that the value is packed rather than left to Blosc.
        block = np.zeros(200, dtype)
        block[77] = value
        assert_same(round_trip(codec, block)[77:78], np.array([result], dtype))


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX)
def test_any_block_and_layout_gives_rounded_values_and_one_stream(dtype, each_path):
    rng = np.random.default_rng(1)
    for _ in range(500 if dtype in ("f4", "f8") else 60):
        values = random_block(rng, dtype)
        name = "pointwise_relative" if rng.random() < 0.15 else "tolerance"
        codec = Quantize(**{name: 10 ** rng.uniform(-8, 0)})
        expected, found = rounded(codec, values), set()
        for _ in each_path():
            source, _ = random_window(rng, values.shape, dtype)
            source[...] = values
            [(tag, stream)] = codec.encode_blocks([source])
            assert_same(source, values)
            assert len(stream) <= values.nbytes
            found.add((tag, bytes(stream) if tag == Tag.QUANTIZE else None))
            out, whole = random_window(rng, values.shape, dtype)
            codec.decode_blocks([(tag, stream)], [out])
            assert_same(out, expected)
            out.view(f"V{out.itemsize}")[...] = bytes(out.itemsize)
            assert not whole.any()
        assert len(found) == 1 or dtype in "gG"  # padding may hide that a block is constant


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("length", [255, 256, 257, 287, 288, 1000])
def test_a_row_decodes_at_any_address_and_spares_its_neighbours(dtype, length, each_path):
    codec, values = Quantize(1e-3), np.sin(np.arange(length) / 9).astype(dtype)
    encoded, expected = codec.encode_blocks([values]), rounded(codec, values).tobytes()
    assert encoded[0][0] == Tag.QUANTIZE
    for _ in each_path():
        for start in range(64, 128):
            memory = bytearray(b"\xaa" * (values.nbytes + 256))
            codec.decode_blocks(encoded, [np.frombuffer(memory, dtype, length, start)])
            assert memory == b"\xaa" * start + expected + b"\xaa" * (256 - start)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_parts_are_rounded_separately(dtype):
    values = np.array([0.3 + 0.6j, complex(np.nan, 0.3), complex(-0.1, np.inf)], dtype)
    expected = np.array([0.25 + 0.5j, complex(np.nan, 0.25), complex(0, np.inf)], dtype)
    assert_same(
        round_trip(Quantize(0.125), np.tile(values, 50)), np.tile(expected, 50).astype(dtype)
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nan_payloads_are_kept(dtype):
    values = smooth((40, 40), np.random.default_rng(2), dtype)
    bits = values.view(f"u{values.itemsize}")
    payloads = np.array([np.inf, -np.inf, np.nan], dtype).view(bits.dtype) + 5
    bits[3, :3] = payloads
    for codec in Quantize(0.01), Quantize(pointwise_relative=0.01):
        for result in round_trip(codec, values), rounded(codec, values):
            assert (result.view(bits.dtype)[3, :3] == payloads).all()


def test_other_dtypes_stay_exact():
    values = np.array([2**31 - 1, -(2**31), 7, 0], "i4")
    assert_same(round_trip(Quantize(0.5), values), values)
    assert_same(rounded(Quantize(100), values), values)


def test_round_takes_any_rank_and_strides():
    values = np.full((4, 6), 0.3)
    for part in values[::-2, 1::3], values[0, 0, ...], values[:0]:
        Quantize(0.125).round(part)
    assert np.argwhere(values == 0.25).tolist() == [[0, 0], [1, 1], [1, 4], [3, 1], [3, 4]]
    with pytest.raises(ValueError, match="read-only"):
        Quantize(0.125).round(np.broadcast_to(0.3, 4))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "c16"])
@pytest.mark.parametrize("value", [0, 1, np.nan, 60000])
def test_a_block_that_rounds_to_one_value_is_constant(dtype, value):
    values = (value + 1e-3 * np.random.default_rng(3).standard_normal((9, 40))).astype(dtype)
    expected = np.array(value, dtype).tobytes()
    assert Quantize(0.1).encode_blocks([values]) == [(Tag.CONSTANT, expected)]


@pytest.mark.parametrize("fill", [np.nan, 1e20, 1e36, -999.9, -9999, np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fill_values_do_not_ruin_the_ratio(fill, dtype):
    rng, codec = np.random.default_rng(4), Quantize(0.01)
    values = 20 + smooth((16, 32, 64), rng, dtype)
    land = smooth((32, 64), rng)
    masked = np.where(land > np.quantile(land, 0.7), fill, values).astype(dtype)
    assert ratio(codec, masked) > 0.85 * ratio(codec, values)


@pytest.mark.parametrize("shape", [(16, 32, 64), (18, 37, 49), (100, 100, 3), (128, 256), (30000,)])
def test_every_shape_compresses(shape):
    assert ratio(Quantize(0.01), smooth(shape, np.random.default_rng(5))) > 16


def test_tight_tolerances_and_pointwise_bounds_still_pack():
    values = smooth((16, 32, 64), np.random.default_rng(6))
    assert Quantize(1e-12).encode_blocks([values])[0][0] == Tag.QUANTIZE
    assert ratio(Quantize(1e-12), values) > 1.6
    assert ratio(Quantize(pointwise_relative=1e-3), 1e200 * np.exp(values)) > 10


def test_a_step_finer_than_the_values_costs_nothing():
    values = np.rint(100 * smooth((64, 64), np.random.default_rng(7)))
    assert Quantize(1e-6).encode_blocks([values]) == Quantize(0.5).encode_blocks([values])


def test_batches_larger_than_the_workspace_on_many_threads():
    rng, codec = np.random.default_rng(8), Quantize(1e-9)
    blocks = [rng.standard_normal(size) for size in [30_000] * 30 + [400_000, 5]]

    def check(_):
        outs = [np.empty_like(block) for block in blocks]
        codec.decode_blocks(codec.encode_blocks(blocks), outs)
        assert_same(np.concatenate(outs), rounded(codec, np.concatenate(blocks)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(4)))


@pytest.mark.parametrize("name", ["tolerance", "relative", "pointwise_relative", "psnr"])
@pytest.mark.parametrize("value", [0, -1, math.inf, math.nan, "0.1", True])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must"):
        Quantize(**{name: value})


def test_exactly_one_setting():
    with pytest.raises(ValueError, match="given none"):
        Quantize()
    with pytest.raises(ValueError, match="given tolerance and psnr"):
        Quantize(tolerance=1, psnr=60)
    with pytest.raises(ValueError, match="pointwise_relative must be below 1"):
        Quantize(pointwise_relative=1)


def test_bounds_relative_to_the_range():
    assert Quantize(relative=0.25).resolve(lambda: (-2, 6)) == Quantize(2)
    assert Quantize(psnr=40).resolve(lambda: (0, 100)) == Quantize(1)
    assert Quantize(relative=0.5).resolve(lambda: (-1e308, 1e308)) == Quantize(1e308)
    assert Quantize(relative=0.1).resolve(lambda: (3, 3)) == Lossless()
    for name in "relative", "psnr":
        with pytest.raises(ValueError, match=f"{name}.*no data"):
            Quantize(**{name: 0.1}).resolve(None)
        with pytest.raises(ValueError, match=f"{name}.*no data"):
            Quantize(**{name: 0.1}).encode_blocks([np.ones(3)])


@pytest.mark.parametrize("codec", [Quantize(1), Quantize(pointwise_relative=0.1), Lossless()])
def test_limit_and_pickling(codec):
    assert pickle.loads(pickle.dumps(codec)) == codec
    codec.check_block((2**27,), np.dtype("f8"))
    with pytest.raises(ValueError, match="block_shape"):
        codec.check_block((2**27 + 1,), np.dtype("f8"))


def test_the_environment_forces_a_path():
    script = "from compressed_array.codecs import streams; print(streams.PATH)"
    environment = {**os.environ, "COMPRESSED_ARRAY_SIMD": " Portable"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == "portable"


def test_an_unusable_path_is_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"COMPRESSED_ARRAY_SIMD.*'sse9'.*portable"):
        streams.use_path("sse9")
    monkeypatch.setattr(streams, "supported_paths", lambda: ["portable"])
    with pytest.raises(ValueError, match="can't run 'AVX-512'"):
        streams.use_path("AVX-512")


@pytest.mark.parametrize("shape", [(8192,), (64, 128), (16, 16, 32)])
def test_complex_values_take_no_more_than_their_parts_apart(shape, each_path):
    phases = sum(np.indices(shape)[axis] / (20 + 7 * axis) for axis in range(len(shape)))
    values, codec = np.exp(1j * phases**1.1), Quantize(1e-4)
    parts = [len(codec.encode_blocks([part])[0][1]) for part in (values.real, values.imag)]
    for _ in each_path():
        assert len(codec.encode_blocks([values])[0][1]) < 1.03 * sum(parts)
        assert np.abs((round_trip(codec, values) - values).view("f8")).max() <= 1e-4
