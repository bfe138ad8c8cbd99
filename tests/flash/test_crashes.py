"""Writers that are killed, that exit, or that run out of room. KILLS=500 makes a longer hunt."""

import contextlib
import errno
import os
import random
import resource
import signal
import subprocess
import sys
import time
import traceback

import numpy as np
import pytest

import compressed_array as ca

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

BASE = np.random.default_rng(0).integers(0, 1000, (96, 512)).astype("f8")


def fork(work):
    """Run `work` in a child, whose exit status is 0 only if that returns."""
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def passes_in_child(work):
    return os.waitpid(fork(work), 0)[1] == 0


def rows_of(commit):
    """Return the rows that a commit rewrites: all of them, or a band across blocks."""
    start = commit * 37 % 80
    return slice(None) if commit % 3 == 0 else slice(start, start + 13)


def state_after(commit):
    state = BASE.copy()
    for number in range(max(0, commit - 3), commit + 1):
        state[rows_of(number)] = BASE[rows_of(number)] + number
    state[0, 0] = commit
    return state


@pytest.mark.parametrize("storage", [{}, {"tolerance": 0.5}], ids=["raw", "quantize"])
def test_a_writer_killed_at_random_instants_leaves_a_whole_commit(tmp_path, storage):
    path, rng = tmp_path / "a.ca", random.Random(0)
    ca.MappedFlashArray.from_array(path, state_after(0), block_shape=(8, 256), **storage).close()

    def write_for_ever():
        f = ca.MappedFlashArray.open(path, "r+", cache_bytes="32KiB")
        commit = int(f[0, 0])
        with ca.options(memory="4MiB"):
            while True:
                os.write(report, commit.to_bytes(8))
                commit += 1
                f[rows_of(commit)] = BASE[rows_of(commit)] + commit
                f[0, 0] = commit
                f.flush()

    for _ in range(int(os.environ.get("KILLS", 24)) // 2):
        progress, report = os.pipe()
        child = fork(write_for_ever)
        os.close(report)
        with open(progress, "rb") as pipe:
            reports = pipe.read(16)
            time.sleep(rng.uniform(0, 0.02))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            finished = int.from_bytes((reports + pipe.read())[-8:])
        with ca.MappedFlashArray.open(path) as f:
            assert f[0, 0] in (finished, finished + 1)
            assert np.array_equal(f, state_after(int(f[0, 0])))
    assert path.stat().st_size < 2.5 * BASE.nbytes


def test_arrays_open_at_exit_are_flushed(tmp_path):
    script = (
        "import compressed_array as ca, numpy as np\n"
        "f = ca.MappedFlashArray.create('a.ca', (10**6,), 'f8'); f[:500_000] = np.arange(500_000)\n"
        "view = ca.MappedFlashArray.create('b.ca', (9,), 'i4')[2:]; view[0] = 7"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert np.array_equal(ca.load(tmp_path / "a.ca")[:500_000], np.arange(500_000))
    assert ca.load(tmp_path / "b.ca")[2] == 7


def test_the_first_use_of_blosc_may_be_the_flush_at_exit(tmp_path):
    script = (
        "import compressed_array as ca\n"
        "f = ca.MappedFlashArray.create('a.ca', (9999,), 'i4', codec=ca.Lossless); f[5] = 7"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert ca.load(tmp_path / "a.ca")[:7].tolist() == [0, 0, 0, 0, 0, 7, 0]


def test_a_full_disk_keeps_the_last_commit_and_the_old_file(tmp_path):
    path = tmp_path / "a.ca"
    ca.MappedFlashArray.from_array(path, BASE).close()

    def run_out_of_room():
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 2**16, most))
        with pytest.raises(OSError) as caught:
            ca.save(path, ca.CompressedArray(np.tile(BASE, 3), codec=ca.Raw))
        assert caught.value.errno == errno.EFBIG
        f = ca.MappedFlashArray.open(path, "r+")
        with pytest.raises(OSError, match=r"a\.ca"):
            f += 1
            f.flush()
        with contextlib.suppress(OSError):  # unless the failure came in time to be undone
            f.close()
        assert np.array_equal(ca.load(path), BASE)

    assert passes_in_child(run_out_of_room)
    assert os.listdir(tmp_path) == ["a.ca"]


def test_a_forked_child_may_read_a_readers_file_but_not_use_a_writers(tmp_path):
    path = tmp_path / "a.ca"

    def refused():
        for use in (f.sum, f.flush, lambda: f[0, 0], lambda: f.__setitem__(0, 1)):
            with pytest.raises(OSError, match="parent process"):
                use()
        f.close()
        with pytest.raises(BlockingIOError):
            ca.MappedFlashArray.open(path)

    def reads():
        assert f.sum() == BASE.sum()

    with ca.MappedFlashArray.from_array(path, BASE + 1, block_shape=(8, 64)) as f:
        f -= 1
        assert f[0, 0] == BASE[0, 0]
        assert passes_in_child(refused)
    with ca.MappedFlashArray.open(path) as f:
        reads()
        children = [fork(reads) for _ in range(3)]
        assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
