"""Quantize as a numcodecs codec, and in zarr."""

import subprocess
import sys

import numcodecs
import numpy as np
import pytest

from compressed_array.codecs import Quantize
from tests.codecs.cases import assert_same, rounded, smooth

CODEC = Quantize(tolerance=1e-2)
SERIALIZER = {"name": "compressed_array.quantize", "configuration": {"tolerance": 1e-2}}
FIELD = smooth((50, 70), np.random.default_rng(0))
ARRAYS = [FIELD, FIELD.T, FIELD[::2, ::-3], FIELD.astype(">f4"), FIELD[:0], np.array(0.3)]
ARRAYS += [np.arange(9), np.arange(9).astype("M8[s]"), np.array(["ab", "c"])]


@pytest.mark.parametrize("values", ARRAYS, ids=lambda a: f"{a.dtype}{a.shape}")
def test_numcodecs_round_trip(values):
    codec = numcodecs.get_codec(CODEC.get_config())
    assert_same(codec.decode(codec.encode(values)), rounded(CODEC, values))


def test_bytes_and_out():
    assert CODEC.decode(CODEC.encode(b"hello")).tobytes() == b"hello"
    out = np.empty_like(FIELD)
    CODEC.decode(np.frombuffer(CODEC.encode(FIELD), "u1"), out)
    assert_same(out, rounded(CODEC, FIELD))


def test_bad_input_is_refused():
    frame = CODEC.encode(FIELD)
    damaged = [frame[:length] for length in range(40)] + [b"\x02" + frame[1:]]
    damaged += [frame.replace(b"<f8", name, 1) for name in (b"|O8", b"<i8", b"(((", b"\xff\xff8")]
    damaged += [frame[:8] + b"\xff" * 8 + frame[16:]]
    for chunk in damaged:
        with pytest.raises(ValueError, match=r"malformed|can't decode"):
            CODEC.decode(chunk)
    with pytest.raises(TypeError, match="object"):
        CODEC.encode(np.array([None]))
    with pytest.raises(TypeError, match="filled"):
        CODEC.encode(np.ma.array([1.0], mask=True))
    with pytest.raises(ValueError, match="no data to take a range"):
        Quantize(relative=0.1).encode(FIELD)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "compressors": CODEC},
        {"zarr_format": 2, "filters": [CODEC]},
        {"serializer": SERIALIZER, "compressors": None},
        {"serializer": SERIALIZER, "shards": (64, 64)},
    ],
    ids=["compressor", "filter", "serializer", "sharded"],
)
def test_zarr_stores_rounded_values(tmp_path, options, order):
    zarr = pytest.importorskip("zarr")
    layout = {"order": order} if "zarr_format" in options else {"config": {"order": order}}
    stored = zarr.create_array(
        tmp_path, shape=FIELD.shape, chunks=(32, 32), dtype="f8", **options, **layout
    )
    stored[:20], stored[20:] = FIELD[:20], FIELD[20:]
    assert_same(np.ascontiguousarray(zarr.open_array(tmp_path)[:]), rounded(CODEC, FIELD))
    assert stored.nbytes_stored() < FIELD.nbytes / 4


def test_entry_points_need_no_import():
    pytest.importorskip("zarr")
    script = f"""
import numcodecs, zarr
assert numcodecs.get_codec({CODEC.get_config()}).tolerance == 0.01
zarr.create_array({{}}, shape=(4,), dtype="f8", serializer={SERIALIZER})
"""
    subprocess.run([sys.executable, "-c", script], check=True)
