"""To Dask and back, names and sizes."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize
from dask.sizeof import sizeof
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from compressed_array.engine.coder import Coder
from tests import kit
from tests.kit import assert_same, sample


def smooth(shape=(256, 512)):
    return np.sin(np.indices(shape).sum(axis=0) / 40)


def chunks_of(x):
    return dask.compute(*x.to_delayed().ravel())


@pytest.fixture
def encodes(monkeypatch):
    """The blocks that any array encodes."""
    counted, save = [], Coder.put

    def counting(self, indices, *rest):
        counted.extend(indices if self.grid.shape and self.grid.count else [])
        return save(self, indices, *rest)

    monkeypatch.setattr(Coder, "put", counting)
    return counted


@pytest.mark.parametrize("chunks", [(8, 12), (5, 7), -1, ((0, 20), (1, 23))])
def test_round_trips_change_no_value(make, chunks, tiny):
    a = make(smooth((20, 24)) * 9, block_shape=(4, 6))
    a.clear_cache()
    x, d = np.array(a), ca.to_dask(a, chunks)
    assert {(type(c), repr(c.codec)) for c in chunks_of(d)} == {(ca.CompressedArray, repr(a.codec))}
    for back in (d.compute(), ca.asarray(d)):
        back.clear_cache()
        assert_same(back, x)
        assert back.codec == a.codec
    exact = ca.CompressedArray(d)
    exact.clear_cache()
    assert_same(exact, x)
    assert exact.tolerance is None


@given(kit.pairs(), st.data())
def test_any_layout_and_view(pair, data):
    key = tuple(data.draw(st.slices(n)) for n in pair[1].shape)
    turn = data.draw(st.sampled_from([np.transpose, np.real, np.negative, lambda v: v]))
    if turn is np.negative and pair[1].dtype == bool:
        turn = np.logical_not
    with kit.tiny_units():
        a, x = (turn(v[(*key, ...)]) for v in pair)
        if not isinstance(a, ca.CompressedArray):
            return
        d = ca.to_dask(a, data.draw(st.integers(2, 4)))
        for back in (d.compute(), ca.asarray(d), ca.CompressedArray(d)):
            assert_same(np.asarray(back), np.asarray(x))


def test_whole_blocks_are_never_encoded_again(build, encodes, tmp_path):
    a = build(smooth(), tolerance=1e-3)
    a.flush()
    encodes.clear()
    d = ca.to_dask(a, (128, 256))
    results = [d.compute(), ca.asarray(d), ca.CompressedArray(d), da.from_array(a, 256).compute()]
    results.append(ca.CompressedArray(d, tolerance=1e-3))
    results.append(ca.MappedFlashArray.from_array(tmp_path / "back.ca", d, tolerance=1e-3))
    results.append(d.rechunk((256, 256)).compute())
    for back in results:
        back.flush()
        assert back.compression_ratio > 10
        assert_same(back, np.asarray(a))
    assert not encodes


@pytest.mark.parametrize("chunks", ["auto", "3MiB", ("3MiB", 70, -1), {0: "3MiB", 1: 70}])
def test_automatic_chunks_are_whole_blocks(chunks):
    d = ca.to_dask(ca.zeros((700, 300, 100), block_shape=(30, 35, 50)), chunks)
    assert d.npartitions > 1
    for sides, block in zip(d.chunks, (30, 35, 50), strict=True):
        assert all(side % block == 0 for side in sides[:-1])


def test_a_dask_array_keeps_the_values_of_its_day(build):
    a = build(np.zeros((6, 6)), block_shape=(3, 3))
    a[0, 0] = 1
    arrays = ca.to_dask(a, 3), da.from_array(a, 3), ca.to_dask(a, -1)
    a[...] = 7
    for d in arrays:
        d.compute()[...] = 5
        ca.asarray(d)[...] = 5
        assert d.sum().compute() == 1


def test_a_file_is_read_only_when_computed(tmp_path, engine_only):
    x = smooth()
    ca.save(tmp_path / "x.ca", x)
    with ca.MappedFlashArray.open(tmp_path / "x.ca") as f:
        plain, deferred, ours = da.from_array(f, 128), ca.to_dask(f * 2, 128), ca.to_dask(f.T, 128)
        assert f.stats.decodes == 0 and f.stats.bytes_read < x.nbytes / 20
        assert_same(plain.compute(), x)
        assert_same(deferred.compute(), x * 2)
    assert_same(ours.compute(), x.T)
    ca.save(tmp_path / "x.ca", x + 1)
    with pytest.raises(ValueError, match="has changed"):
        ours.compute()


def test_compress_chunks():
    x = smooth()
    d = ca.compress_chunks(da.from_array(x, 100), tolerance=1e-3, block_shape=(50, 50))
    assert {(c.tolerance, c.block_shape[0]) for c in chunks_of(d)} == {(1e-3, 50)}
    assert_same(d.compute(), np.asarray(ca.CompressedArray(x, tolerance=1e-3)))
    assert ca.compress_chunks(d).compute().tolerance == 1e-3
    assert_same(ca.compress_chunks(da.from_array(x, 100)).compute(), x)
    assert d.name != ca.compress_chunks(da.from_array(x, 100), tolerance=1e-2).name
    chosen = da.from_array(x, 100)[da.from_array(x, 100) > 0]
    assert ca.asarray(chosen).size == (x > 0).sum()
    assert ca.asarray(da.ones(5).sum()).item() == 5


@pytest.mark.parametrize("chunks", [(8, 12), (5, 7)])
@pytest.mark.parametrize("compressed", [False, True])
def test_constructors_and_assignment_compute_once(make, chunks, compressed, tiny):
    x, calls = smooth((20, 24)) * 9, []
    d = da.from_array(x, chunks).map_blocks(lambda c: calls.append(1) or c, meta=x)
    d = ca.compress_chunks(d - d.min() + d.min()) if compressed else d
    x, _ = np.asarray(d), calls.clear()
    a = make(d, block_shape=(4, 6))
    assert len(calls) == d.npartitions
    a.clear_cache()
    assert_same(a, x, atol=0.25)
    a[3, 3] = 50  # a dirty block, which the assignment must replace
    a[...] = -d
    assert_same(a, -x, atol=0.25)
    a[::-1] = d
    a.clear_cache()
    assert_same(a, x[::-1], atol=0.25)
    assert len(calls) == 3 * d.npartitions


def test_casts_broadcasts_masks_and_relative_bounds(tmp_path):
    x = smooth((400, 400))
    d = da.from_array(x, 150)
    assert_same(ca.CompressedArray(d, "f4"), x.astype("f4"))
    assert_same(ca.CompressedArray(d, codec=ca.SZ(relative=1e-3)), x, atol=2e-3)
    a = ca.zeros((2, 400, 400))
    a[...] = d
    assert_same(a, np.stack([x, x]))
    ca.save(tmp_path / "d.ca", d)
    assert_same(ca.load(tmp_path / "d.ca"), x)
    for convert in (ca.asarray, ca.CompressedArray):
        with pytest.raises(ValueError, match="filled"):
            convert(da.ma.masked_greater(d, 0))


def test_bad_input():
    d = da.ones((4, 4), chunks=2)
    with pytest.raises(TypeError, match="compress_chunks takes a Dask array"):
        ca.to_dask(d)
    with pytest.raises(TypeError, match="to_dask takes a compressed one"):
        ca.compress_chunks(ca.ones(3))
    with pytest.raises(ValueError, match="tolerance"):
        ca.compress_chunks(d, tolerance=-1)
    with pytest.raises(TypeError, match="'tolerence'"):
        ca.compress_chunks(d, tolerence=1)
    with pytest.raises(TypeError, match="references"):
        ca.compress_chunks(d.astype(object))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ca.CompressedArray(d[d > 0])
    with pytest.raises(ValueError, match="has shape"):
        ca.CompressedArray(d.map_blocks(lambda c: c[:1], meta=d._meta))


def test_tokens_follow_the_values(build):
    x = sample((200, 200))
    a = build(x, block_shape=(50, 50))
    before = tokenize(a, ensure_deterministic=True)
    assert before == tokenize(build(x, block_shape=(50, 50))) == tokenize(a.copy())
    doubled = a * 2
    assert tokenize(doubled) == tokenize(doubled.copy())
    others = [a.T, a[1:], a[:-1], a[0], a[1], a.view("i8"), doubled, a * 3, build(x, tolerance=0.1)]
    others += [ca.zeros((200, 200)), ca.ones((200, 200)), copy := a.copy()]
    copy[0, 0] = 77
    tokens = {before, *map(tokenize, others)}
    a[199, 199] = 99
    assert len(tokens | {tokenize(a)}) == len(others) + 2


def test_sizeof_is_what_a_chunk_holds():
    a = ca.CompressedArray(smooth((1024, 1024)), tolerance=1e-3)
    assert sizeof(a) == pytest.approx(len(pickle.dumps(a)), rel=0.05)
    assert sizeof(a[:512]) == pytest.approx(sizeof(a) / 2, rel=0.05)
    assert sizeof(deferred := a * 2) == sizeof(a)
    assert deferred._buffer.is_deferred  # only a worker evaluates


@pytest.mark.parametrize("order", ["dask.array, compressed_array", "compressed_array, dask.array"])
def test_either_is_imported_first(order):
    program = f"""
import {order}
a = compressed_array.zeros(10**7)
assert 1000 < dask.sizeof.sizeof(a) < 10000
assert type((dask.array.ones(3) + a[:3]).compute()) is type(a)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
