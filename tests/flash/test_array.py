"""What MappedFlashArray adds to the array suite: files, their lifetime, copies and pickles."""

import gc
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.array.lifetime import roll_back
from compressed_array.engine import flash_store
from compressed_array.outofcore.file.device import Device

Flash = ca.MappedFlashArray
X = np.random.default_rng(0).standard_normal((140, 180))
BLOCKS = {"block_shape": (16, 32)}


@pytest.fixture
def path(tmp_path):
    Flash.from_array(tmp_path / "a.ca", X, **BLOCKS).close()
    return tmp_path / "a.ca"


@pytest.mark.parametrize("io", ["direct", "mmap"])
@pytest.mark.parametrize(
    "storage",
    [{}, {"codec": ca.Lossless, "transposed": True}, {"tolerance": 0.01, "block_length": 500}],
)
def test_settings_and_values_survive_reopening(tmp_path, io, storage):
    expected = ca.CompressedArray(X, **{"codec": None if storage else ca.Raw} | storage)
    Flash.from_array(tmp_path / "a", X, io=io, **storage).close()
    with Flash.open(str(tmp_path / "a"), io=io) as f:
        assert (f.codec, f.block_shape) == (expected.codec, expected.block_shape)
        assert np.array_equal(f, expected)


@pytest.mark.parametrize(
    "dtype",
    [
        *["?", ">f4", ">c16", "g", "M8[25ms]", ">m8[D]", "S3", ">U2", "V5"],
        [("a", ">i2", (2, 3)), (("title", "b"), [("c", "M8[s]")])],
        np.dtype([("a", "u1"), ("b", "f8")], align=True),
        {"names": ["b", "a"], "formats": ["u2", "u4"], "offsets": [4, 0], "itemsize": 6},
    ],
    ids=str,
)
def test_every_dtype_survives_reopening(tmp_path, dtype):
    x = np.zeros(9, dtype)
    x[::2] = np.ones((), dtype)
    Flash.from_array(tmp_path / "a", x, block_length=4).close()
    a = ca.load(tmp_path / "a")
    assert (a.dtype, a.dtype.isalignedstruct) == (x.dtype, x.dtype.isalignedstruct)
    assert np.array_equal(np.asarray(a), x)


def test_unaligned_sizes(tmp_path):
    with Flash.from_array(tmp_path / "a", x := np.arange(1001).astype("u1")) as f:
        f[513] = x[513] = 7
    assert np.array_equal(ca.load(tmp_path / "a"), x)


def test_a_huge_array_costs_only_what_is_written(tmp_path):
    with Flash.create(tmp_path / "a", (10**7, 10**7), "f8") as f:
        f[-1, -1] = 9
    with Flash.open(tmp_path / "a", "r+") as f:
        assert f[-1, -2:].tolist() == [0, 9]
    assert (tmp_path / "a").stat().st_size < 2**19


def test_io_is_direct_and_counted(path):
    with Flash.open(path, "r+") as f:
        descriptor = next(p for p in Path("/proc/self/fd").iterdir() if p.resolve() == path)
        flags = Path("/proc/self/fdinfo", descriptor.name).read_text().split()[3]
        assert int(flags, 8) & os.O_DIRECT
        f.stats.reset()
        np.asarray(f)
        assert X.nbytes <= f.stats.bytes_read < 1.5 * X.nbytes
        f[...] = -X
        f.flush()
        assert X.nbytes <= f.stats.bytes_written < 1.6 * X.nbytes


def test_creating_never_destroys(path, tmp_path):
    for make in (
        lambda **k: Flash.create(path, 3, "f8", **k),
        lambda **k: Flash.from_array(path, [1], **k),
    ):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            make()
        with pytest.raises(ValueError, match="block_shape"):
            make(overwrite=True, block_shape=(1, 1))
        with pytest.raises(ValueError, match="io must be"):
            make(overwrite=True, io="fast")
        with Flash.open(path), pytest.raises(BlockingIOError):
            make(overwrite=True)
    with pytest.raises(FileNotFoundError):
        Flash.create(tmp_path / "no" / "a", 3, "f8")
    with pytest.raises(IsADirectoryError):
        ca.save(tmp_path, X)
    with pytest.raises(ValueError, match="mode must be"):
        Flash.open(path, "w")
    assert np.array_equal(ca.load(path), X)
    assert os.listdir(tmp_path) == ["a.ca"]


def test_overwriting_follows_a_link_and_keeps_permissions(path, tmp_path):
    path.chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    ca.save(link, [1, 2])
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert ca.load(path).tolist() == [1, 2]


def test_one_writer_or_many_readers(path):
    with Flash.open(path), Flash.open(path), pytest.raises(OSError, match="one writer or many"):
        Flash.open(path, "r+")
    with Flash.open(path, "r+"):
        for mode in ("r", "r+"):
            with pytest.raises(OSError, match="already open"):
                Flash.open(path, mode)


def test_read_only_means_it(path):
    before = path.read_bytes()
    with Flash.open(path) as f:
        assert f[0, 0] == X[0, 0] and not f.flags.writeable
        for write in (
            lambda: f.__setitem__((0, 0), 1.0),
            lambda: f[1:].fill(0),
            lambda: f.__iadd__(1),
        ):
            with pytest.raises(ValueError, match="read-only"):
                write()
        twin = f.copy()
        twin[:20] = 5
        f.flush()
        assert twin[19:21, 0].tolist() == [5, X[20, 0]]
    assert path.read_bytes() == before


def test_use_after_close(path):
    f = Flash.open(path, "r+")
    view = f[1:]
    view[0, 0] = f[0, 0]
    f.close()
    f.close()
    for use in (lambda: view[0], lambda: f[0, 0], f.sum, f.flush, f.copy, lambda: f + 1):
        with pytest.raises(ValueError, match="closed"):
            use()
    assert "closed" in repr(f)


@pytest.mark.parametrize("cycle", [False, True])
def test_a_dropped_array_is_flushed_when_its_last_view_goes(path, cycle):
    holder = [Flash.open(path, "r+")[2:]]
    holder[0][0, 0] = 8
    if cycle:
        holder.append(holder)
    del holder
    if cycle:
        gc.collect()
    assert ca.load(path)[2, 0] == 8


def test_results_outlive_a_dropped_array_without_blocking_its_file(path):
    f = Flash.open(path, "r+")
    f[0, 0] = X[0, 0]
    doubled, stats = f * 2, f.stats
    stats.reset()
    del f
    assert stats.bytes_read < X.nbytes / 2
    with Flash.open(path, "r+") as f:
        f[...] = 0
    assert np.array_equal(doubled, 2 * X)


def test_copies_keep_their_values_through_rewrites_and_close(path, engine_only):
    with Flash.open(path, "r+") as f:
        f.stats.reset()
        twin, doubled = f.copy(), f * 2
        assert f.stats.bytes_read == 0
        twin[0] = 1
        for number in range(5):
            f[...] = X + number
            f.flush()
        later = f[::-1] + 0
        assert np.array_equal(doubled[:9], 2 * X[:9])
    path.unlink()
    assert np.array_equal(twin[1:], X[1:]) and (twin[0] == 1).all()
    assert np.array_equal(doubled, 2 * X) and np.array_equal(later, X[::-1] + 4)


def test_a_copy_that_does_not_fit_raises_when_used(path, monkeypatch, engine_only):
    monkeypatch.setattr(flash_store, "available_memory", lambda: X.nbytes)
    with Flash.open(path) as f:
        doubled = f * 2
    with pytest.raises(MemoryError, match="didn't fit in RAM"):
        doubled.sum()


def test_space_is_reused_and_given_back(tmp_path):
    x = np.tile(X, (4, 2))
    with Flash.from_array(path := tmp_path / "a", x) as f:
        for _ in range(10):
            f += 1
            f.flush()
            assert path.stat().st_size < 2.1 * x.nbytes
        committed, twin = path.stat().st_size, f.copy()
        f += 1
        f.flush()
        f += 1
        roll_back(f._buffer.stored())
        del twin
        assert path.stat().st_size > committed + 0.9 * x.nbytes
    assert path.stat().st_size < committed + 0.1 * x.nbytes


def test_updating_in_place_without_flushing_needs_three_times_the_stored_size(tmp_path):
    x = np.tile(X, (8, 4))
    with ca.options(threads=2), Flash.from_array(path := tmp_path / "a", x, **BLOCKS) as f:
        for _ in range(4):
            f += f
        assert path.stat().st_size < 3.4 * x.nbytes  # committed, to undo, and new
        assert np.array_equal(f, 16 * x)


@pytest.mark.parametrize(("flush", "most"), [(True, 2.3), (False, 3.4)])
def test_assigning_an_expression_of_itself_does_not_grow_the_file(tmp_path, flush, most):
    x = np.tile(X, (8, 4))
    with Flash.from_array(path := tmp_path / "a", x) as f:
        for _ in range(16):
            f[...] = 2 * f
            if flush:
                f.flush()
            assert path.stat().st_size < most * x.nbytes
        assert np.array_equal(f, 2**16 * x)


def test_stores_list_their_blocks_without_reading_them(tmp_path):
    with Flash.create(tmp_path / "a", 1000, "f8", block_length=100) as f:
        f[100:300] = X[:2, :100].ravel()
        twin = f.copy()
        twin[200:400] = 1
        twin.flush()
        f.flush()
        copied = twin._buffer.storage.store
        assert list(f._store.sizes()) == [(1, 800), (2, 800)]
        assert list(copied.sizes()) == [(1, 800), (2, 8), (3, 8)]
        assert f._store.lengths([3, 2]) == [None, 800]
        assert copied.lengths([0, 1, 2]) == [None, 800, 8]
        assert f.stats.bytes_read == 0


def test_pickles_carry_data_or_else_path_and_commit(path, monkeypatch):
    with Flash.open(path, "r+") as f:
        f[0, 0] = 3
        carried = pickle.dumps(f)
    monkeypatch.chdir(path.parent)
    with Flash.open(path.name) as f:
        monkeypatch.chdir("/")
        named, view = pickle.dumps(f), pickle.dumps(f[::-2, 5].T)
    assert len(named) < 1000 and len(view) < 2000
    with pickle.loads(named) as again:
        assert again[0, 0] == 3
    assert np.array_equal(pickle.loads(view), X[::-2, 5])
    with Flash.open(path, "r+") as f:
        f[0, 0] = 4
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(named)
    path.unlink()
    assert pickle.loads(carried)[0, 0] == 3


def test_save_and_load_move_streams_as_they_are(tmp_path):
    a = ca.CompressedArray(X, codec=ca.ZFP(tolerance=0.1), **BLOCKS)
    a.stats.reset()
    ca.save(tmp_path / "a", a)
    b = ca.load(tmp_path / "a", cache_bytes="1MiB")
    assert a.stats.encodes == a.stats.decodes == b.stats.encodes == b.stats.decodes == 0
    (tmp_path / "a").unlink()
    assert type(b) is ca.CompressedArray and b.codec == a.codec and np.array_equal(b, a)


@pytest.mark.parametrize("derive", [lambda a: a[::-3].T, lambda a: a * 1e-9, np.asarray])
def test_saving_views_results_and_ndarrays_loses_nothing(tmp_path, derive):
    for storage in ({"tolerance": 0.1}, {"codec": ca.ZFP(tolerance=0.1)}):
        values = derive(ca.CompressedArray(X, **storage))
        ca.save(tmp_path / "a", values)
        assert np.array_equal(ca.load(tmp_path / "a"), values)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Device, "sync", interrupt)
        ca.save(path, ca.ones(5))
    assert np.array_equal(ca.load(path), X)
    assert os.listdir(path.parent) == [path.name]


def test_metadata_is_committed_and_rolled_back_with_the_blocks(path):
    with Flash.open(path, "r+") as f:
        store = f._store
        store.set_metadata("progress", {"steps": 1})
        f[:30] = 1
        f.flush()
        store.set_metadata("progress", {"steps": 2})
        f[...] = 2
        with pytest.raises(TypeError):
            store.set_metadata("other", object())
        roll_back(f._buffer.stored())
        assert np.array_equal(f[29:31, 0], [1, X[30, 0]])
    with Flash.open(path) as f:
        assert f._store.metadata == {"progress": {"steps": 1}}


def test_many_times_the_budget_mixed_with_ram(tmp_path):
    x = np.random.default_rng(1).integers(0, 9, (1024, 1024)).astype("f8")
    a = ca.CompressedArray(x[0])
    with (
        ca.options(memory="1MiB"),
        Flash.from_array(tmp_path / "f", x, block_shape=(64, 64)) as f,
        Flash.create(tmp_path / "g", x.shape, "f8", block_shape=(64, 64)) as g,
    ):
        np.add(f * a, f.T, out=g)
        assert np.array_equal(g.sum(0), (x * x[0] + x.T).sum(0))
        ca.matmul(f, f[:, :128], out=g[:, :128])
        assert np.array_equal(g[::7, :128], x[::7] @ x[:, :128])


def test_closing_while_another_thread_reads_a_copy(path):
    f = Flash.open(path)
    twin, totals = f.copy(), []
    reader = threading.Thread(target=lambda: totals.extend(twin.max() for _ in range(30)))
    reader.start()
    f.close()
    reader.join()
    assert totals == [X.max()] * 30


@pytest.mark.parametrize(("memory", "most"), [("256MiB", 1), ("16MiB", 4)])
def test_from_array_reads_planar_chunks_as_seldom_as_the_budget_allows(tmp_path, memory, most):
    x, reads = np.random.default_rng(0).random((40, 200, 300)), np.zeros(40, int)

    class Planes:
        shape, dtype, chunks = x.shape, x.dtype, (1, 200, 300)

        def __getitem__(self, region):
            reads[region[0]] += x[region].size > 1
            return x[region]

    with ca.options(memory=memory), ca.MappedFlashArray.from_array(tmp_path / "a", Planes()) as f:
        assert np.array_equal(f, x)
    assert reads.max() <= 2 * most - 1


@pytest.mark.parametrize(
    "name, write",
    [
        ("kept.npy", np.save),
        ("kept.npz", np.savez),
        ("kept.npz", lambda path, a: np.savez_compressed(path, np.ones(3), last=a)),
        ("kept.txt", np.savetxt),
        ("kept.bin", lambda path, a: a.tofile(path)),
        ("kept.pickle", lambda path, a: a.dump(path)),
        ("kept.ca", ca.save),
    ],
)
def test_writing_out_a_closed_array_leaves_the_destination_alone(name, write, tmp_path):
    with ca.MappedFlashArray.from_array(tmp_path / "a.ca", np.arange(10.0**5)) as f:
        array = f[1:]
    ca.save(path := tmp_path / name, ca.ones(3))
    before = path.read_bytes()
    with pytest.raises(ValueError, match="closed"):
        write(path, array)
    assert path.read_bytes() == before
