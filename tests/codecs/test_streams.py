"""The stored formats: golden streams, the documented layout, and damage."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest

from compressed_array.codecs import Lossless, Quantize, Raw, Tag
from tests.codecs.cases import assert_same, random_block, rounded

# Each was written once. Never write it again: every later release must read it.
GOLDEN = json.loads(Path(__file__).with_name("golden_streams.json").read_text())

ROW, COLUMN = np.ogrid[:6, :35]
BOWL = ((ROW - 2) ** 2 + ROW * COLUMN + (COLUMN - 9) ** 2 // 4 + COLUMN * ROW**2 % 3) / 8 + 270
HOLES = np.where((COLUMN + ROW) % 17 < 3, np.where(ROW < 3, np.nan, 1e20), BOWL)
NOISE = (BOWL * 8 * 2654435761 + COLUMN) ** 2 % 99991 / 99991
STEADY = (2**29 + 0x80015 * np.arange(900, dtype="u4")).view("f4")
BLOCKS = {
    "constant": (Lossless(), np.full((2, 3), 7, ">i2")),
    "raw": (Raw(), np.arange(6, dtype="u1").reshape(2, 3)),
    "blosc": (Lossless(), np.arange(300, dtype="<i8") // 10),
    "16-bit lanes": (Quantize(0.1), BOWL),
    "16-bit lanes, float32": (Quantize(0.1), BOWL.astype("f4")),
    "32-bit lanes": (Quantize(1e-4), BOWL / 3),
    "64-bit lanes": (Quantize(1e-9), BOWL**2 / 7),
    "palette": (Quantize(0.1), HOLES),
    "mantissas": (Quantize(pointwise_relative=1e-2), (BOWL - 280).astype("f4")),
    "complex": (Quantize(0.1), BOWL - 2j * BOWL),
    "float16": (Quantize(0.5), BOWL.astype("f2")),
    "exact": (Lossless(), -(BOWL - 280)),
    "split, 16-bit lanes": (Lossless(), (BOWL - 280 + NOISE) / 3),
    "split, 16-bit lanes, float32": (Lossless(), ((BOWL - 280 + NOISE) / 3).astype("f4")),
    "split, 32-bit lanes": (Lossless(), 1 + (BOWL + NOISE) / 30_000),
    "split, 32-bit lanes, float32": (Lossless(), STEADY),
    "split, 64-bit lanes": (Lossless(), 1 + (BOWL + NOISE) / 3e9 + NOISE / 999e6),
}


def decoded(name, stream=None):
    (codec, values), (tag, text) = BLOCKS[name], GOLDEN[name]
    out = np.empty_like(values)
    codec.decode_blocks([(tag, bytes.fromhex(text) if stream is None else stream)], [out])
    return out


@pytest.mark.parametrize("name", BLOCKS)
def test_golden_streams_decode(name, each_path):
    for _ in each_path():
        assert_same(decoded(name), rounded(*BLOCKS[name]))


def test_golden_numcodecs_chunk_decodes():
    assert_same(Quantize(0.1).decode(bytes.fromhex(GOLDEN["chunk"])), BOWL.T)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_stream_of_the_wrong_length_is_refused(name):
    stream = bytes.fromhex(GOLDEN[name][1])
    for damaged in [stream[:length] for length in range(len(stream))] + [
        stream + b"\0",
        2 * stream,
    ]:
        with pytest.raises(ValueError, match="malformed"):
            decoded(name, damaged)


def test_a_stream_is_refused_by_another_block():
    encoded = Quantize(0.1).encode_blocks([BOWL])
    for out in np.empty(209), np.empty(211), np.empty(210, "f4"), np.empty(210, "i8"):
        with pytest.raises(ValueError, match="malformed"):
            Quantize(0.1).decode_blocks(encoded, [out])
    with pytest.raises(ValueError, match="writable"):
        Quantize(0.1).decode_blocks(encoded, [np.broadcast_to(0.0, 210)])
    with pytest.raises(ValueError, match="tag 99"):
        Quantize(0.1).decode_blocks([(99, b"")], [np.empty(1)])


class Reader:
    """A decoder that follows docs/reference/streams.md, and shares nothing with the C one."""

    def __init__(self, stream):
        self.unread = bytearray(stream)

    def number(self):
        byte = self.unread.pop(0)
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def signed(self):
        return unzigzag(self.number())

    def lags(self):
        return [self.number() for _ in range(self.number())]

    def last(self, count):
        return np.array([self.unread.pop() for _ in range(count)][::-1], "u1")

    def groups(self, widths):
        planes, ends = self.last(sum(widths.tolist())), np.cumsum(widths, dtype=int)
        bits = np.zeros((len(widths), 8, 8), "u1")
        for group, (width, end) in enumerate(zip(widths.tolist(), ends, strict=True)):
            bits[group, 8 - width :] = np.unpackbits(planes[end - width : end, None], axis=1)
        return np.packbits(bits, axis=1).ravel()

    def packed(self, count):
        return self.last(count) if count <= 8 else self.groups(self.packed(-(-count // 8)))[:count]

    def integers(self, count, size, lags):
        chunks = -(-count // 64)
        widths = self.packed(size * chunks * 8).reshape(size, chunks, 8)
        data = self.groups(widths.transpose(1, 0, 2).ravel()).reshape(chunks, size, 64)
        codes = data.transpose(0, 2, 1).copy().view(f"<u{size}").ravel()[:count]
        lanes = unzigzag(codes)
        for lag in lags:
            for start in range(lag):
                lanes[start::lag] = np.cumsum(lanes[start::lag], dtype=lanes.dtype)
        return lanes.view(f"i{size}")

    def joined(self, count, itemsize, size, lags):
        parts = [part for part in (4, 2) if (itemsize - size) & part]
        runs = [[self.unread.pop(0) for _ in range(count * part)] for part in parts]
        runs.append(self.integers(count, size, lags).view("u1"))
        bits = np.hstack([np.array(run, "u1").reshape(count, -1) for run in runs])
        bits = bits.view(f"<u{itemsize}").ravel()
        return bits >> 1 | bits << (8 * itemsize - 1)

    def values(self):
        itemsize, size = divmod(self.unread.pop(0), 16)
        count, lags, dtype = self.number(), self.lags(), f"<f{itemsize}"
        if size & 1:
            return self.joined(count, itemsize, size - 1, lags).view(dtype)
        if not size:
            dropped, lanes = self.number(), self.integers(count, itemsize, lags)
            sizes = (np.where(lanes < 0, ~lanes, lanes) << dropped).view(dtype)
            bits = sizes.view(lanes.dtype) | np.where(lanes < 0, np.iinfo(lanes.dtype).min, 0)
            return bits.astype(lanes.dtype).view(dtype)
        exponent, centre, entries = self.signed(), self.signed(), self.number()
        label_lags = self.lags() if entries else []
        palette = np.frombuffer(bytes(self.unread.pop(0) for _ in range(entries * itemsize)), dtype)
        multiples = self.integers(count, size, lags).astype("i8") + centre
        values = (multiples * math.ldexp(1, exponent)).astype(dtype)
        if entries:
            labels = self.integers(count, 2, label_lags).view("u2")
            values[labels > 0] = palette[labels[labels > 0] - 1]
        return values


def unzigzag(code):
    return (code >> 1) ^ -(code & 1)


def test_the_documented_layout_is_the_real_one():
    rng, kinds = np.random.default_rng(0), set()
    for _ in range(300):
        values = random_block(rng, rng.choice(["f4", "f8"]))
        name = "pointwise_relative" if rng.random() < 0.2 else "tolerance"
        codec = Quantize(**{name: 10 ** rng.uniform(-7, -1)})
        [(tag, stream)] = codec.encode_blocks([values])
        if tag == Tag.QUANTIZE:
            reader = Reader(stream)
            assert_same(reader.values(), rounded(codec, values).ravel())
            assert not reader.unread
            kinds.add(stream[0])
    assert kinds >= {0x40, 0x42, 0x44, 0x80, 0x82, 0x84, 0x88}


def test_the_documented_layout_of_split_streams_is_the_real_one():
    rng, kinds = np.random.default_rng(0), set()
    blocks = [random_block(rng, rng.choice(["f4", "f8"])) for _ in range(100)]
    cases = [(Lossless().encode_blocks([values])[0], values) for values in blocks]
    cases += [
        ((GOLDEN[name][0], bytes.fromhex(GOLDEN[name][1])), BLOCKS[name][1]) for name in BLOCKS
    ]
    for (tag, stream), values in cases:
        if tag == Tag.SPLIT:
            reader = Reader(stream)
            assert reader.values().tobytes() == values.tobytes()
            assert not reader.unread
            kinds.add(stream[0])
    assert kinds == {0x43, 0x45, 0x83, 0x85, 0x89}


@pytest.mark.parametrize("size", [50_000, 1_000_000])
def test_a_batch_of_long_streams_equals_its_blocks_encoded_alone(size):
    rng = np.random.default_rng(0)
    kinds = [
        rng.standard_normal(size),
        np.full(size, 0.1),
        rng.integers(0, 2**64, size, "u8").view("f8"),
        np.arange(100.0),
        rng.standard_normal(size + 1),
    ]
    blocks, codec = 3 * kinds, Lossless()
    encoded = codec.encode_blocks(blocks)
    assert encoded == [codec.encode_blocks([block])[0] for block in blocks]
    outs = [np.empty_like(block) for block in blocks]
    codec.decode_blocks(encoded, outs)
    assert [out.tobytes() for out in outs] == [block.tobytes() for block in blocks]

    stream, unshared = encoded[0][1], bytes(size)
    del encoded
    assert sys.getrefcount(stream) == sys.getrefcount(unshared)
