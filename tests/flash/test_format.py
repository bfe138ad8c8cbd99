"""Golden files, and a second reader written from docs/reference/format.md alone."""

import json
import pickle
import shutil
import struct

import numpy as np
import pytest
import xarray as xr
from xxhash import xxh3_64_intdigest

import compressed_array as ca

from .golden_cases import (
    ATTRIBUTES,
    CASES,
    FIELD,
    FOLDER,
    GAPPY,
    WAVE,
    WITH_FILLS,
    dataset,
    decayed,
    opened_wave,
    wave,
)


@pytest.mark.parametrize("name", CASES)
def test_golden_files_open(name):
    values, _, bound = CASES[name]
    with ca.MappedFlashArray.open(FOLDER / f"{name}.ca") as f:
        assert (f.shape, f.dtype) == (values.shape, values.dtype)
        if bound:
            np.testing.assert_allclose(np.asarray(f), values, rtol=0, atol=bound)
        else:
            assert np.asarray(f).tobytes() == values.tobytes()


def test_the_golden_sz_file_opens():
    pytest.importorskip("pysz")
    np.testing.assert_allclose(np.asarray(ca.load(FOLDER / "sz.ca")), GAPPY, rtol=0, atol=1e-2)


def test_the_golden_file_and_pickle_go_on_keeping_their_fill():
    for a in (ca.load(FOLDER / "kept.ca"), pickle.loads((FOLDER / "kept.pickle").read_bytes())):
        np.testing.assert_allclose(a, WITH_FILLS, rtol=0, atol=0.25)
        np.testing.assert_array_equal(a == -999.9, WITH_FILLS == -999.9)
        assert a.codec.get_config()["kept"] == [-999.9]


def test_the_golden_grown_file_has_its_attributes_and_whole_blocks():
    a = ca.load(FOLDER / "grown.ca")
    assert repr(a.attrs) == repr(ATTRIBUTES)
    a.append(FIELD)
    np.testing.assert_array_equal(a, [*FIELD, *FIELD])


def test_the_golden_dataset_opens():
    got, expected = xr.load_dataset(FOLDER / "dataset.ca"), dataset()
    xr.testing.assert_identical(got.drop_vars("t"), expected.drop_vars("t"))
    xr.testing.assert_allclose(got.t, expected.t, rtol=0, atol=1e-3)
    assert (repr(got.t.attrs), got.t.encoding["dtype"]) == (repr(ATTRIBUTES), "f4")


def test_the_golden_rewritten_array_remembers_its_roundings():
    pickled = pickle.loads((FOLDER / "rewritten.pickle").read_bytes())
    for a in ca.load(FOLDER / "rewritten.ca"), pickled:
        np.testing.assert_allclose(a, decayed(FIELD.copy(), 40), rtol=0, atol=0.25)
        expected = decayed(np.array(a), 1)
        assert 0 < np.abs(decayed(a, 1) - expected).max() <= 0.125 / 40


def test_the_golden_uneven_array_keeps_its_small_column():
    for a in ca.load(FOLDER / "uneven.ca"), pickle.loads((FOLDER / "uneven.pickle").read_bytes()):
        a *= 0.5
        a[:, 7] *= 1e6
        np.testing.assert_allclose(a, FIELD / 2, rtol=0, atol=0.25)


def test_the_golden_crashed_run_takes_back_a_commit_and_has_its_traces(tmp_path):
    for name in WAVE:
        shutil.copy(FOLDER / name, tmp_path)
    expected = FIELD.copy(), FIELD / 2
    whole = wave(*expected)
    with opened_wave(tmp_path, "r+") as fields:
        assert fields[0]._store.file.previous and fields[1]._store.file.attachments()
        rest = wave(*fields)
        np.testing.assert_array_equal(fields, expected)
    assert rest.steps == 4
    np.testing.assert_array_equal(rest.traces, whole.traces)


def test_the_golden_sparse_file_opens_and_can_be_written(tmp_path):
    path = tmp_path / "sparse.ca"
    path.write_bytes((FOLDER / "sparse.ca").read_bytes())
    with ca.MappedFlashArray.open(path, "r+") as f:
        f[5, 5] = 5
    a = ca.load(path)
    assert a[-1, :5].tolist() == [-7, 1, 2, 3, -7]
    assert a[5, 4:6].tolist() == [-7, 5]


def read_by_the_manual(data):
    assert data[:8] == bytes.fromhex("89 43 41 52 52 0D 0A 1A") and data[:512] == data[4096:4608]
    assert struct.unpack_from("<I", data, 8) == (1,)
    assert struct.unpack_from("<Q", data, 504) == (xxh3_64_intdigest(data[:504]),)
    end, count, stored = struct.unpack_from("<3Q", data, 48)
    assert end == len(data)
    streams, pages = {}, []

    def follow(at, level, number):
        _, _, _, offset, _, checksum = struct.unpack_from("<HHIQQQ", data, at)
        inline = offset + 4 + 32 * struct.unpack_from("<I", data, offset)[0]
        assert xxh3_64_intdigest(data[offset:inline]) == checksum
        pages.append(offset)
        for at in range(offset + 4, inline, 32):
            slot, tag, length, start, _, checksum = struct.unpack_from("<HHIQQQ", data, at)
            if level > 1:
                follow(at, level - 1, number * 128 + slot)
                continue
            if not start:
                start, inline = inline, inline + length
            assert xxh3_64_intdigest(data[start : start + length]) == checksum
            streams[number * 128 + slot] = tag, data[start : start + length]

    follow(72, next(depth for depth in range(1, 9) if 128**depth >= count), 0)
    assert stored == sum(len(stream) + 32 for _, stream in streams.values()) + 32 * len(pages)
    _, _, length, offset, _, checksum = struct.unpack_from("<HHIQQQ", data, 104)
    assert xxh3_64_intdigest(data[offset : offset + length]) == checksum
    return json.loads(data[offset : offset + length]), streams


def test_the_manual_describes_what_is_written(tmp_path):
    x = np.arange(50 * 303, dtype=">f8").reshape(50, 303)
    x[:8, :5] = 1
    path = tmp_path / "a.ca"
    ca.MappedFlashArray.from_array(path, x, block_shape=(8, 5), transposed=True).close()
    description, streams = read_by_the_manual(path.read_bytes())
    assert description["array"] == {
        "shape": [50, 303],
        "dtype": ">f8",
        "block_shape": [8, 5],
        "block_length": None,
        "transposed": True,
        "codec": {"id": "compressed_array.raw"},
        "fill": None,
    }
    assert streams.pop(0) == (1, x[:1, :1].tobytes())
    assert len(streams) == 61 * 7 - 1
    for number, block in streams.items():
        i, j = divmod(number, 7)
        assert block == (2, x.T[5 * i : 5 * i + 5, 8 * j : 8 * j + 8].tobytes())
