"""`np.asarray` of a whole array aliases it, in every state, and no write through it is lost."""

import gc
import io
import pickle
import shutil
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from tests import kit
from tests.conftest import CODECS

X = kit.sample((12, 10))


def in_state(name):
    return kit.limited(SMALL_BYTES=2**20) if name == "small" else kit.tiny_units(name)


@pytest.fixture(params=["blocked", "resident", "moving", "small"])
def state(request):
    with in_state(request.param):
        yield


STEPS = [
    "x = np.asarray(a)",
    "x = np.asarray(a.T).T",
    "x = np.asarray(memoryview(a))",
    "x = np.asarray(a.reshape(-1), copy=False).reshape(12, 10)",
    "x = np.zeros((12, 10))",
    "x = np.zeros((12, 10))",
    "x[3, 4] += 1",
    "x[::2] = 5",
    "x *= -1",
    "a[2] = 7",
    "a += 1",
    "a[a > 3] = -2",
    "a[1:] = x[:-1]",
    "x[1:] = a[:-1]",
    "a -= x[::-1]",
    "np.negative(a[::-1], out=x)",
    "np.copyto(a, x[::-1])",
    "np.cumsum(a[::-1] > 0, 0, out=x)",
    "kept.append(a * 2)",
    "kept.append(a[1:] + a[:-1])",
    "kept.append(a.copy())",
    "kept.append(a[2:].copy())",
    "kept.append(np.array(a))",
    "kept.append(a.sum(0))",
    "kept.append(pickle.loads(pickle.dumps(a)))",
    "kept.append(np.shares_memory(a[3], x[3]))",
    "a = a + 0",
    "flush(a)",
    "clear(a)",
]


@pytest.mark.parametrize("state", ["blocked", "resident", "moving", "small", "flash"])
@given(
    steps=st.lists(st.sampled_from(STEPS), min_size=8, max_size=16),
    storage=st.sampled_from([{}, {"tolerance": 0.25}, {"codec": ca.Raw}, {"block_length": 7}]),
)
def test_programs_agree_with_numpy(state, steps, storage, tmp_path_factory):
    with in_state("small" if state == "flash" else state):
        ours = {"a": ca.CompressedArray(X, **storage)}
        if state == "flash":
            path = tmp_path_factory.mktemp("lent") / "a.ca"
            ours["a"] = ca.MappedFlashArray.from_array(path, X, **storage)
        ours |= {"flush": ca.CompressedArray.flush, "clear": ca.CompressedArray.clear_cache}
        theirs = {"a": X.copy(), "flush": id, "clear": id}
        for names in (ours, theirs):
            names |= {"np": np, "pickle": pickle, "kept": []}
            exec("\n".join(["x = np.asarray(a)", *steps, "kept.append(x.copy()); del x"]), names)
        kit.assert_same([ours["a"], *ours["kept"]], [theirs["a"], *theirs["kept"]])


@pytest.mark.parametrize("name", CODECS)
@pytest.mark.parametrize("ending", ["release", "flush"])
def test_only_what_changed_is_rounded_and_encoded(name, ending):
    noise = np.random.default_rng(0).random((2, 16, 16)) * 9
    a = ca.CompressedArray(noise[0], codec=CODECS[name], block_shape=(4, 4))
    before, bound = np.array(a), a.tolerance or 0
    a.flush()
    a.stats.reset()
    x = np.asarray(a)
    x[:4, :3], a[9, 9] = noise[1, :4, :3], noise[1, 9, 9]
    written = x.copy()
    kit.assert_same([a, a.copy(), pickle.loads(pickle.dumps(a))], [written] * 3)
    if ending == "flush":
        a.flush()
        kit.assert_same(a.copy(), x)
    del x
    a.flush()
    assert a.stats.encodes == 2
    after = np.array(a)
    assert np.abs(after - written).max() <= bound and (after != written).any() == bool(bound)
    np.testing.assert_array_equal(after[4:8], before[4:8])
    assert np.abs(after - noise[0])[:4, 3].max() <= bound


def test_an_alias_that_only_reads_encodes_nothing(state):
    a = ca.CompressedArray(X)
    a.flush()
    a.stats.reset()
    assert np.asarray(a).sum() == X.sum()
    a.flush()
    assert a.stats.encodes == 0
    np.asarray(a)[0] = 9
    assert (pickle.loads(pickle.dumps(a))[0] == 9).all()


def test_rounding_does_not_add_up(state):
    a = ca.CompressedArray(np.ones((8, 8)), tolerance=1e-2)
    for _ in range(100):
        x = np.asarray(a)
        x += 1e-3
        del x
    assert np.abs(a - 1.1).max() < 0.05


def test_the_dense_values_go_with_the_last_alias():
    a = ca.zeros((50, 50), codec=ca.Lossless)
    row = np.asarray(a)[3]
    dense = weakref.ref(a._buffer.plain)
    row[:] = 1
    del row
    assert dense() is None and a.sum() == 50


def test_an_alias_in_a_cycle_or_outliving_its_array(state):
    a = ca.zeros(40, tolerance=0.25)
    cycle = [np.asarray(a)]
    cycle.append(cycle)
    cycle[0][:] = 1.1
    del cycle
    gc.collect()
    a.flush()
    x = np.asarray(a)
    del a
    assert x.tolist() == [1] * 40


@pytest.mark.parametrize("dtype", ["?", ">i2", "f2", "c8", "M8[s]", "U2", "i2,f4"])
@pytest.mark.parametrize("shape", [(), (5, 4)])
def test_every_dtype(dtype, shape, state):
    values = kit.sample(shape, dtype, 1)
    a = ca.zeros(shape, dtype)
    x = np.asarray(a)
    x[...] = values
    assert x.dtype == dtype
    del x
    kit.assert_same(a, values)


def test_a_read_only_array_lends_a_read_only_alias(state):
    a = ca.CompressedArray(X)
    view = a[...]
    view.flags.writeable = False
    x = np.asarray(view)
    a[0] = 50
    assert (x[0] == 50).all() and not x.flags.writeable and memoryview(view).readonly


def test_parts_and_read_only_files_give_read_only_copies(tmp_path, state):
    a = ca.CompressedArray(X)
    ca.save(tmp_path / "x.ca", X)
    with ca.MappedFlashArray.open(tmp_path / "x.ca") as f, memoryview(a):
        assert not np.asarray(f).flags.writeable and not np.asarray(a[1:]).flags.writeable
        copy = f.copy()
        x = np.asarray(copy)
    x[0] = 3
    del x
    assert (copy[0] == 3).all()
    kit.assert_same(ca.load(tmp_path / "x.ca"), X)


class TestOnFlash:
    @pytest.fixture(params=[{}, {"tolerance": 0.25}])
    def path(self, request, tmp_path):
        ca.MappedFlashArray.from_array(tmp_path / "x.ca", X, **request.param).close()
        return tmp_path / "x.ca"

    def test_writes_show_on_both_sides_and_are_committed(self, path):
        with ca.MappedFlashArray.open(path, "r+") as f:
            doubled, x, expected = f * 2, np.asarray(f), X.copy()
            for first, second in (x, f), (expected, expected):
                first[0] = 3
                second[1] += first[0]
            f.attrs["note"] = 1
            copy = f.copy()
            kit.assert_same([x, np.array(f), pickle.loads(pickle.dumps(f))], [expected] * 3)
            assert f.path == str(path) and "flash" in f.info["Compressed"]
            f.flush()
            shutil.copy(path, committed := path.with_name("committed.ca"))
            x[2] = 5
        kit.assert_same([ca.load(committed), copy, doubled], [expected, expected, X * 2])
        expected[2] = 5
        kit.assert_same([ca.load(path), x], [expected] * 2)
        assert ca.load(path).attrs == copy.attrs == {"note": 1}
        with pytest.raises(ValueError, match="closed"):
            f[0] = 1

    def test_an_alias_outlives_its_array(self, path):
        x = np.asarray(ca.MappedFlashArray.open(path, "r+"))
        x += 1
        del x
        kit.assert_same(ca.load(path), X + 1)

    def test_it_grows_once_the_alias_has_gone(self, path):
        with ca.MappedFlashArray.open(path, "r+") as f:
            x = np.asarray(f)
            x[0] = 1
            with pytest.raises(ValueError, match="aliases"):
                f.append(X[0])
            del x
            f.append(X[0])
        kit.assert_same(ca.load(path), np.vstack([X[0] * 0 + 1, X[1:], X[0]]))

    def test_a_fork_cannot_write_and_exit_commits(self, tmp_path):
        program = f"""if True:
            import os, numpy as np, compressed_array as ca
            f = ca.MappedFlashArray.create({str(tmp_path / "y.ca")!r}, 3)
            x = np.asarray(f)
            x[0] = 7
            if not os.fork():
                for write in lambda: f.__setitem__(1, 1), lambda: f.__iadd__(1), lambda: f.fill(1):
                    try:
                        write()
                    except Exception:
                        continue
                    os._exit(1)
                del x
                os._exit(int(f.sum() != 7))
            assert os.wait()[1] == 0
        """
        subprocess.run([sys.executable, "-c", program], check=True)
        assert ca.load(tmp_path / "y.ca").tolist() == [7, 0, 0]


def test_files_and_random_numbers(state):
    a, file = ca.zeros(X.shape), io.BytesIO()
    assert io.BytesIO(X.tobytes()).readinto(a) == file.write(a) == X.nbytes
    file.write(a[2:])
    assert file.getvalue() == X.tobytes() + X[2:].tobytes()
    with pytest.raises(TypeError):
        io.BytesIO(bytes(99)).readinto(a[1:])
    np.random.default_rng(0).random(out=np.asarray(a))
    kit.assert_same(a, np.random.default_rng(0).random(X.shape))


def test_kernels_see_that_an_alias_overlaps(state):
    a, dense = ca.CompressedArray(X[:10]), X[:10].copy()
    x = np.asarray(a)
    for first, out in ((x, a), (a, x)):
        assert ca.matmul(first, first.T, out) is out
        assert (
            ca.map_overlap(lambda t: np.roll(t, 1, 0) % 5, first, halo=1, boundary="wrap", out=out)
            is out
        )
        dense = np.roll(dense @ dense.T, 1, 0) % 5
        kit.assert_same(x, dense)


def test_a_stencil_advances_a_lent_array():
    a, dense = ca.CompressedArray(X[0], codec=ca.Lossless), X[0].copy()
    x = np.asarray(a)
    assert ca.stencil(a, [0.25, 0.5, 0.25], 2).result is a
    ca.stencil(dense, [0.25, 0.5, 0.25], 2)
    kit.assert_same(x, dense)


def test_a_lent_array_keeps_its_length():
    a = ca.zeros(3)
    x = np.asarray(a)
    for grow in (lambda: a.append(1), lambda: a.resize(9)):
        with pytest.raises(ValueError, match="aliases"):
            grow()
    del x
    a.append(1)
    assert a.tolist() == [0, 0, 0, 1]


def test_an_array_as_its_own_index(state):
    order = np.random.default_rng(0).permutation(60)
    a = ca.CompressedArray(order)
    a[a] = np.arange(60)
    kit.assert_same(a, np.argsort(order))


@pytest.mark.parametrize("tolerance", [None, 0.25])
def test_threads_lose_no_write(state, tolerance):
    a = ca.zeros((4, 30), tolerance=tolerance)

    def count(row):
        for _ in range(10):
            if row % 2:
                a[row] += 1
            else:
                np.asarray(a)[row] += 1

    threads = [threading.Thread(target=count, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (a == 10).all()


def test_the_budget_and_the_machine():
    with ca.options(memory="128KiB"), pytest.warns(ca.PerformanceWarning, match="budget") as seen:
        np.asarray(ca.zeros((200, 200)))
    assert [warning.filename for warning in seen] == [__file__]
    with pytest.raises(MemoryError):
        np.asarray(ca.zeros((10**6, 10**6)))


@pytest.mark.parametrize("codec", [None, ca.Lossless, ca.Quantize(tolerance=0.5)])
@pytest.mark.parametrize("size", [100, 300_000])
@pytest.mark.parametrize(
    "view", [np.frombuffer, lambda a: np.ndarray(a.shape, a.dtype, buffer=a)], ids=["from", "new"]
)
def test_an_ndarray_over_the_buffer_keeps_its_memory(codec, size, view):
    values = np.arange(size) % 1000.0
    a = ca.CompressedArray(values, codec=codec)
    alias = view(a)
    others = [np.full(size, 7.0) for _ in range(4)]
    assert not any(np.shares_memory(alias, other) for other in others)
    alias[3], a[4], values[3], values[4] = 40, 50, 40, 50
    np.testing.assert_array_equal(alias, values)
    np.testing.assert_array_equal(a, values)


def test_an_ndarray_over_the_buffer_of_a_part_keeps_its_memory():
    a = ca.CompressedArray(np.arange(6e5).reshape(2, -1))
    alias = np.ndarray(a.shape[1], a.dtype, buffer=a[1])
    others = [np.full(alias.size, 7.0) for _ in range(4)]
    np.testing.assert_array_equal(alias, np.arange(3e5, 6e5))
    assert not alias.flags.writeable and others
