"""Damage is reported, never decoded."""

import random
import struct

import numcodecs
import numpy as np
import pytest

import compressed_array as ca
from compressed_array.outofcore.file.layout import checksum

X = np.random.default_rng(0).standard_normal((12, 40))


@pytest.fixture
def path(tmp_path):
    """A file in its third commit, so that it has older blocks to fall back on by mistake."""
    with ca.MappedFlashArray.from_array(tmp_path / "a.ca", -X, block_shape=(5, 16)) as f:
        f[...] = X
    return tmp_path / "a.ca"


def flip(path, position, bit=0):
    with path.open("r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 1 << bit]))


def edit_headers(path, offset, packed):
    data = bytearray(path.read_bytes())
    for slot in (0, 4096):
        data[slot + offset : slot + offset + len(packed)] = packed
        data[slot + 504 : slot + 512] = struct.pack("<Q", checksum(data[slot : slot + 504]))
    path.write_bytes(data)


def test_bit_flips_across_the_file_give_an_error_or_the_right_values(path):
    rng, data, causes = random.Random(0), path.read_bytes(), set()
    used = [position for position, byte in enumerate(data) if byte]
    for position in used[:: len(used) // 500]:
        flip(path, position, bit := rng.randrange(8))
        try:
            with ca.MappedFlashArray.open(path, io="mmap") as f:
                assert np.array_equal(np.asarray(f), X)
        except ca.FileFormatError as error:
            causes.add(str(error).rpartition(": ")[2])
        flip(path, position, bit)
    assert causes == {
        "it fails its checksum",
        "its description fails its checksum",
        "a page of the block table fails its checksum",
    }


def test_truncation_anywhere_is_named(path):
    data = path.read_bytes()
    for size in [0, 1, 8, 512, 4096, 8191, 8192, *range(8200, len(data), 997), len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(ca.FileFormatError, match="truncated"):
            ca.MappedFlashArray.open(path)


@pytest.mark.parametrize("io", ["direct", "mmap"])
def test_truncation_under_a_reader_is_named(tmp_path, io):
    ca.save(path := tmp_path / "a.ca", ca.CompressedArray(X, codec=ca.Raw, block_shape=(5, 16)))
    with ca.MappedFlashArray.open(path, io=io) as f:
        assert f[0, 0] == X[0, 0]
        path.write_bytes(path.read_bytes()[:8200])
        with pytest.raises(ca.FileFormatError, match="truncated"):
            f[5, 16]


@pytest.mark.parametrize(
    ("region", "words"), [(np.s_[5:10, 16:32], "5:10, 16:32"), (np.s_[10:, 32:], "10:12, 32:40")]
)
def test_a_damaged_block_names_its_region_spares_the_rest_and_can_be_replaced(path, region, words):
    flip(path, path.read_bytes().index(X[region].tobytes()) + 9)
    with pytest.raises(ca.FileFormatError, match=words):
        ca.load(path)
    with ca.MappedFlashArray.open(path, "r+") as f:
        with pytest.raises(ca.FileFormatError, match=rf"region \[{words}\]"):
            f.sum()
        assert np.array_equal(f[:5], X[:5]) and np.array_equal(f[:, :16], X[:, :16])
        f[region] = X[region]
    assert np.array_equal(ca.load(path), X)


def test_a_damaged_table_page_spares_the_blocks_of_other_pages(tmp_path):
    x = np.arange(600.0)
    ca.MappedFlashArray.from_array(path := tmp_path / "a.ca", x, block_length=2).close()
    flip(path, path.read_bytes().index(x[256:258].tobytes()) - 1)
    with ca.MappedFlashArray.open(path) as f:
        assert np.array_equal(f[:256], x[:256]) and np.array_equal(f[512:], x[512:])
        with pytest.raises(ca.FileFormatError, match=r"\[300:302\].*block table"):
            f[300]
    with pytest.raises(ca.FileFormatError, match="block table"):
        ca.MappedFlashArray.open(path, "r+")


@pytest.mark.parametrize("slot", [0, 4096])
def test_one_damaged_header_costs_nothing_and_a_writer_mends_it(path, slot):
    flip(path, slot + 33)
    assert np.array_equal(ca.load(path), X)
    ca.MappedFlashArray.open(path, "r+").close()
    flip(path, 4096 - slot + 33)
    assert np.array_equal(ca.load(path), X)
    flip(path, slot + 33)
    with pytest.raises(ca.FileFormatError, match="both headers"):
        ca.load(path)


@pytest.mark.parametrize(
    ("offset", "packed", "cause"),
    [
        (8, struct.pack("<I", 3), "version 3, newer"),
        (48, struct.pack("<Q", 2**60), "truncated"),
        (56, struct.pack("<Q", 2**60), "count of blocks"),
        (76, struct.pack("<I", 2**32 - 1), "impossible sizes"),
        (108, struct.pack("<I", 2**32 - 1), "impossible sizes"),
        (112, struct.pack("<Q", 2**62), "impossible sizes"),
    ],
)
def test_headers_with_good_checksums_are_still_checked(path, offset, packed, cause):
    edit_headers(path, offset, packed)
    with pytest.raises(ca.FileFormatError, match=cause):
        ca.MappedFlashArray.open(path)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_foreign_file_is_named_and_left_alone(tmp_path, mode):
    (path := tmp_path / "notes.txt").write_text(text := "some words\n" * 1000)
    with pytest.raises(ca.FileFormatError, match="not a compressed-array file"):
        ca.MappedFlashArray.open(path, mode)
    assert path.read_text() == text


def test_a_codec_outside_the_allow_list_runs_only_if_the_caller_passes_it(tmp_path):
    codec, path = numcodecs.JSON(), tmp_path / "a.ca"
    ca.MappedFlashArray.from_array(path, X, codec=codec).close()
    for opener in (ca.load, ca.MappedFlashArray.open):
        with pytest.raises(ValueError, match=r"json2.*codec="):
            opener(path)
        with pytest.raises(ValueError, match="was written with"):
            opener(path, codec=numcodecs.Zlib())
        assert np.array_equal(opener(path, codec=codec), X)
