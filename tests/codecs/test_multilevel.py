"""Multilevel on single blocks, and in zarr. tests/bounded has what it shares with ZFP and SZ."""

import hashlib
import importlib
import json
import os
import shutil
import struct
import subprocess
import tomllib
from pathlib import Path

import iris_sample_data
import netCDF4
import numcodecs
import numpy as np
import pysz
import pytest

import compressed_array as ca
from benchmarks.edit_trials import violations
from compressed_array.codecs import Multilevel, Quantize, Tag
from compressed_array.codecs.streams import encode_streams
from tests.codecs import multilevel_reader
from tests.codecs.cases import assert_same, random_block, random_window, round_trip, smooth
from tests.codecs.test_builds import NATIVE, SANITIZERS, has_libfuzzer

HERE = Path(__file__).parent
SOURCES = [f"-I{NATIVE}", *NATIVE.glob("multilevel/*.c"), "-ffp-contract=off", "-Wno-psabi", "-lm"]

# Each was written once. Never write it again: every later release must read it.
GOLDEN = json.loads((HERE / "golden_multilevel.json").read_text())

# Made by exactly rounded arithmetic, so that they are the same everywhere.
Z, Y, X = np.ogrid[:5, :18, :34]
NOISE = (Z * 7919 + Y * 104729 + X * 2654435761) ** 2 % 99991 / 99991
HILL = 280 + ((X - 9) ** 2 + X * Y - (Y - Z) ** 3 / 9) / 70 + (X * Y % 7) / 50 + NOISE / 30
COAST = (X - 20) ** 2 + (Y - 6) ** 2 < 40 + Z
BLOCKS = {
    "planes": (0.02, HILL.astype("f4")),
    "calm": (0.3, HILL),
    "low bits": (6e-3, NOISE[:2] * 9 + HILL[:2]),
    "32 bits": (1e-7, HILL[0]),
    "32 bits, float32": (1e-4, HILL[1].astype("f4")),
    "row": (0.01, HILL[2].ravel()),
    "lattice": (0.01, np.rint(HILL[:2] * 4) / 4),
    "coast": (0.1, np.where(COAST, np.where(Y < 8, np.nan, 1e20), HILL).astype("f4")),
    "only exceptions": (0.1, np.where(COAST, np.inf, 2.5)[0]),
    "complex": (0.1, (HILL[0] - 1j * HILL[4]).astype("c8")),
    "float16": (0.3, HILL[0].astype("f2")),
    "halves": (2, np.add.outer(np.arange(515), np.arange(513) ** 2 / 900).astype("f4")),
    "edited": (0.05, np.where(X == 3, 1.5, HILL)[0]),
}


def encode(codec, block, previous=None):
    return codec.encode_blocks([block], [previous])[0]


def decode(encoded, like):
    out = np.empty(like.shape, like.dtype)
    ca.Raw().decode_blocks([encoded], [out])
    return out


@np.errstate(all="ignore")
def assert_in_bound(stored, written, tolerance):
    assert violations(stored, written, "tolerance", tolerance) == 0


def random_cases(count, dtypes=("f4", "f8")):
    rng = np.random.default_rng(0)
    for _ in range(count):
        block = random_block(rng, rng.choice(dtypes))
        ordinary = block.real[np.abs(block.real) < 1e19].astype("f8")
        scale = np.ptp(ordinary) if ordinary.size else 0
        yield Multilevel((scale or 1) * 10 ** rng.uniform(-8, 0)), block, rng


@pytest.mark.parametrize("name", BLOCKS)
def test_golden_streams_decode(name, each_path):
    (tolerance, block), (text, digest) = BLOCKS[name], GOLDEN[name]
    for _ in each_path():
        out = decode((16, bytes.fromhex(text)), block)
        assert_in_bound(out, block, tolerance)
        assert hashlib.sha256(out).hexdigest()[:16] == digest


def test_the_documented_layout_is_the_real_one():
    cases = [(Multilevel(tolerance), block) for tolerance, block in list(BLOCKS.values())[:9]]
    read = 0
    for codec, block, *_ in [*cases, *random_cases(60)]:
        tag, stream = encoded = encode(codec, block)
        if tag == Tag.MULTILEVEL:
            read += 1
            documented = multilevel_reader.read(stream, block.shape, block.dtype)
            assert_same(documented, decode(encoded, block))
    assert read > 30


def test_any_block_keeps_its_bound_and_has_the_same_bytes_on_every_path(each_path):
    tags = []
    for codec, block, rng in random_cases(1500, ("f4", "f8", "c8", "c16")):
        results = []
        for _ in each_path():
            window, _ = random_window(rng, block.shape, block.dtype)
            window[...] = block
            tag, stream = encode(codec, window)
            out, whole = random_window(rng, block.shape, block.dtype)
            codec.decode_blocks([(tag, stream)], [out])
            results.append((tag, bytes(stream), out.tobytes()))
        assert len(set(results)) == 1
        assert_in_bound(out, block, codec.tolerance)
        with np.errstate(all="ignore"):
            assert not (np.abs(out.astype("G") - block) > codec.tolerance).any()
        out[...] = 0
        assert not whole.any()
        tags.append(tag)
    assert tags.count(Tag.MULTILEVEL) > 700


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("offset", [0, 1, 300, -1e4])
def test_the_bound_holds_where_rounding_is_a_large_part_of_it(dtype, offset):
    rng = np.random.default_rng(1)
    for steps in 2.0 ** np.arange(4, 29, 0.5):
        span = steps * np.spacing(np.array(abs(offset), dtype)) * rng.uniform(1, 9) if offset else 1
        block = (offset + span * rng.random((40, 50))).astype(dtype)
        codec = Multilevel(float(span / steps))
        assert_in_bound(round_trip(codec, block), block, codec.tolerance)


@pytest.mark.parametrize("shape", [(600_001,), (3, 100_000), (70, 70, 70), (90_000, 3)])
def test_large_blocks(shape):
    block = smooth(shape, np.random.default_rng(0), "f4")
    encoded = encode(Multilevel(0.01), block)
    assert_in_bound(decode(encoded, block), block, 0.01)
    assert len(encoded[1]) < len(encode(Quantize(0.01), block)[1])


def test_values_stay_within_the_range():
    rain = np.maximum(smooth((60, 60), np.random.default_rng(0)), 0)
    out = round_trip(Multilevel(0.05), rain)
    assert 0 <= out.min() < out.max() <= rain.max()


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "c8"])
@pytest.mark.parametrize("fill", [-999.9, 281.5, 0.0])
def test_a_fill_is_neither_lost_nor_made(dtype, fill):
    block = np.where(COAST, fill, HILL - (fill == 0) * 282).astype(dtype)
    out = round_trip(Multilevel(0.2).keeping([fill]), block)
    assert_in_bound(out, block, 0.2)
    assert (out[COAST] == block[COAST]).all()
    if block.itemsize > 2:
        np.testing.assert_array_equal(out == block[COAST][0], block == block[COAST][0])


def test_native_callers_get_the_same_stream():
    codec, block = Multilevel(0.1).keeping([281.5]), np.where(COAST, 281.5, HILL)
    assert encode_streams([block], codec.native_encoding(block.dtype)) == [encode(codec, block)]


def test_no_value_comes_back_as_a_fill():
    block = HILL.astype("f4")
    fill = float(round_trip(Multilevel(0.2), block)[2, 9, 9])
    assert fill not in block
    assert fill not in round_trip(Multilevel(0.2).keeping([fill]), block)


@pytest.mark.parametrize("fill", [np.nan, -np.inf, 1e20, -9999, 0])
def test_missing_values_cost_little(fill):
    block = 50 + smooth((16, 32, 64), np.random.default_rng(0), "f4")
    gappy = np.where(smooth((32, 64), np.random.default_rng(1)) > 0.5, np.float32(fill), block)
    clean, encoded = (encode(Multilevel(1e-3), values) for values in (block, gappy))
    assert_same(decode(encoded, block)[gappy != block], gappy[gappy != block])
    assert len(encoded[1]) < 1.15 * len(clean[1])


def test_values_that_were_integers_cost_no_more_with_a_finer_tolerance():
    block = (np.rint(HILL * 10) / 10).astype("f4")
    coarse, fine = (len(encode(Multilevel(tolerance), block)[1]) for tolerance in (0.04, 1e-3))
    assert fine < 1.02 * coarse


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_steps_and_sparse_values_take_no_more_than_with_quantize(dtype):
    rng = np.random.default_rng(0)
    steps = np.kron(rng.normal(size=(8, 8)), np.ones((25, 25)))
    for block in steps, np.where(rng.random(steps.shape) < 0.01, steps, 0):
        block = (block * (1 + 1j if dtype == "c16" else 1)).astype(dtype)
        encoded = encode(Multilevel(0.008), block)
        assert np.abs(decode(encoded, block) - block).max() <= 0.008
        assert len(encoded[1]) <= len(encode(Quantize(0.005), block)[1])


def test_noise_times_a_mask_pays_only_for_what_is_left():
    rng = np.random.default_rng(0)
    block = rng.normal(size=(128, 256)) * (rng.random((128, 256)) < 0.05)  # zeros of both signs
    encoded = encode(Multilevel(0.004), block)
    assert np.abs(decode(encoded, block) - block).max() <= 0.004
    assert 8 * len(encoded[1]) < 20 * np.count_nonzero(block)


def test_the_byte_order_changes_nothing():
    for _, block in BLOCKS["coast"], BLOCKS["complex"]:
        swapped = block.astype(block.dtype.newbyteorder())
        encoded = encode(Multilevel(0.1), block)
        assert encode(Multilevel(0.1), swapped) == encoded
        assert_same(decode(encoded, swapped).astype(block.dtype), decode(encoded, block))


@pytest.mark.parametrize("name", ["coast", "complex"])
def test_a_block_that_is_rewritten_whole_or_not_at_all_is_as_good_as_new(name):
    codec, block = Multilevel(0.1), BLOCKS[name][1]
    first = encode(codec, block)
    assert encode(codec, decode(first, block), first) == first
    assert encode(codec, block + 50, first) == encode(codec, block + 50)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_stream_of_the_wrong_length_is_refused(name):
    stream, block = bytes.fromhex(GOLDEN[name][0]), BLOCKS[name][1]
    lengths = {*range(min(40, len(stream))), *range(0, len(stream), 37), len(stream) - 1}
    for damaged in *(stream[:length] for length in lengths), stream + b"\0", b"\2" + stream[1:]:
        with pytest.raises(ValueError, match="malformed"):
            decode((16, damaged), block)


@pytest.mark.parametrize("dtype", ["i4", "f2", "f8", "S4"])
def test_a_stream_of_another_dtype_is_refused(dtype):
    with pytest.raises(ValueError, match="malformed"):
        decode((16, bytes.fromhex(GOLDEN["planes"][0])), np.empty(HILL.shape, dtype))


@pytest.mark.parametrize(
    ("file", "variable"),
    [
        ("E1_north_america.nc", "air_temperature"),
        ("hybrid_height.nc", "air_potential_temperature"),
        ("space_weather.nc", "Ne"),
    ],
)
@pytest.mark.parametrize("relative", [1e-4, 1e-2])
def test_real_fields_take_less_room_than_with_sz3(file, variable, relative):
    with netCDF4.Dataset(Path(iris_sample_data.path, file)) as dataset:
        values = np.asarray(dataset[variable][...])
    a = ca.CompressedArray(values, codec=ca.Multilevel(relative=relative))
    assert a.tolerance == pytest.approx(relative * np.ptp(values))
    assert_in_bound(np.asarray(a), values, a.tolerance)
    config = pysz.szConfig()
    config.errorBoundMode, config.absErrorBound = pysz.szErrorBoundMode.ABS, a.tolerance
    assert 1.2 * a.compressed_nbytes < len(pysz.sz.compress(values, config)[0])


@pytest.fixture
def zarr():
    """Zarr, with the entry points that an installation of this source tree would give it."""
    zarr = pytest.importorskip("zarr")
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]

    def named(group):
        module, name = project["entry-points"][group][Multilevel.codec_id].split(":")
        return getattr(importlib.import_module(module), name)

    numcodecs.register_codec(named("numcodecs.codecs"))
    zarr.registry.register_codec(Multilevel.codec_id, named("zarr.codecs"))
    return zarr


SERIALIZER = {"name": Multilevel.codec_id, "configuration": {"tolerance": 0.01}}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "compressors": Multilevel(0.01)},
        {"zarr_format": 2, "filters": [Multilevel(0.01)]},
        {"serializer": SERIALIZER},
        {"serializer": SERIALIZER, "compressors": None, "shards": (64, 128)},
    ],
    ids=["compressor", "filter", "serializer", "sharded"],
)
def test_zarr_keeps_the_bound_through_edits(zarr, options, order):
    field, store = smooth((100, 128), np.random.default_rng(0)), {}
    layout = {"order": order} if "zarr_format" in options else {"config": {"order": order}}
    z = zarr.create_array(
        store, shape=field.shape, chunks=(64, 64), dtype="f8", **options, **layout
    )
    z[...] = field
    assert z.nbytes_stored() < field.nbytes / 20
    first = z[...]
    for column in range(0, 24, 3):
        z[:, column] = field[:, column] = 3 * np.sin(np.arange(100) + column)
    last = zarr.open_array(store)[...]
    assert_in_bound(last, field, 0.01)
    np.testing.assert_array_equal(last[:, 24:], first[:, 24:])


def test_numcodecs_round_trip():
    codec = Multilevel.from_config(Multilevel(0.01).get_config())
    for values in HILL, HILL.T, HILL[:0], np.array(0.3), np.arange(9), np.where(COAST, -9.5, HILL):
        frame = codec.encode(values)
        out = codec.decode(frame)
        assert (out.shape, out.dtype) == (values.shape, values.dtype)
        assert_in_bound(out, values, 0.01)
        assert codec.encode(values) == frame
        assert_same(codec.decode(codec.encode(out)), out)
    with pytest.raises(ValueError, match="give tolerance instead"):
        Multilevel(relative=0.1).encode(np.arange(9))


def test_the_command_and_the_advisor_offer_it(run):
    np.save("hill.npy", HILL)
    run("convert hill.npy hill.ca --codec multilevel --tolerance 0.1")
    assert ca.load("hill.ca").codec == Multilevel(0.1)
    assert Multilevel(0.1) in [row.options["codec"] for row in ca.advise(HILL, tolerance=0.1)]


def fuzz_inputs():
    """Yield the harness's settings, each followed by a sound stream."""
    for number, (codec, block, _) in enumerate(random_cases(150, ("f4", "f8", "f4", "c8"))):
        tag, stream = encode(codec, block)
        shape = (1, 1, *block.shape)
        sides = block.size // shape[-1] // shape[-2], *shape[-2:]
        flags = (block.real.itemsize == 4) | 2 * (block.dtype.kind == "c") | 4 * (number % 3 > 0)
        if tag == Tag.MULTILEVEL:
            yield struct.pack("<3BHB", flags, *(side - 1 for side in sides), number) + stream


@pytest.mark.skipif(not has_libfuzzer(), reason="needs clang with libFuzzer")
def test_fuzz_under_sanitizers(tmp_path):
    """To fuzz for ten minutes, set FUZZ_SECONDS=600."""
    program, corpus = tmp_path / "fuzz", tmp_path / "corpus"
    build = ["clang", "-O0", *SANITIZERS, HERE / "multilevel_fuzz.c", *SOURCES]
    subprocess.run([*build, "-o", program], check=True)
    corpus.mkdir()
    for number, data in enumerate(fuzz_inputs()):
        (corpus / str(number)).write_bytes(data)
    seconds = os.environ.get("FUZZ_SECONDS")
    limit = f"-max_total_time={seconds}" if seconds else "-runs=500"
    subprocess.run([program, limit, "-seed=1", "-max_len=6000", corpus], check=True, cwd=tmp_path)


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs a cross compiler for aarch64, and qemu-user",
)
def test_aarch64_gives_the_same_bytes(tmp_path):
    program, requests, expected = tmp_path / "transcode", [], []
    build = ["aarch64-linux-gnu-gcc", "-O1", "-static", HERE / "multilevel_transcode.c", *SOURCES]
    subprocess.run([*build, "-o", program], check=True)
    for codec, block, _ in random_cases(300):
        tag, stream = encoded = encode(codec, block)
        if tag == Tag.MULTILEVEL:
            head = np.array([codec.tolerance, block.itemsize, block.ndim, *block.shape])
            requests.append(head.tobytes() + block.tobytes())
            expected.append(stream + decode(encoded, block).tobytes())
    assert len(requests) > 100
    replies = subprocess.check_output(["qemu-aarch64", program], input=b"".join(requests))
    assert replies == b"".join(expected)
