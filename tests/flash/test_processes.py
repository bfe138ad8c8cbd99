"""Files shared with workers, and files left open when a process ends."""

import multiprocessing
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest

import compressed_array as ca

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

Flash, FORK = ca.MappedFlashArray, multiprocessing.get_context("fork")
X = np.random.default_rng(0).random((200, 300))
INHERITED = {}


def assign(array, key):
    array[key] = 1


def add(array, key):
    array += 1


def multiply_into(array, key):
    np.multiply(array, 2, out=array)


def changed_copy(array):
    twin = array.copy()
    twin[0] = 1
    return twin, array[1:]


def assign_inherited(key):
    INHERITED["f"][key] = 1


def sum_inherited(rows):
    return INHERITED["f"][rows].sum()


def test_a_write_in_a_pool_raises_and_names_a_way_that_works(tmp_path, monkeypatch):
    with Flash.from_array(tmp_path / "a", X) as f:
        f[0, 0] = f[0, 0]
        monkeypatch.setitem(INHERITED, "f", f)
        with FORK.Pool(1) as pool:
            for write in (assign, add, multiply_into):
                for array, key in ((f, (0, 0)), (f[3:9], 2), (f.T, ...)):
                    with pytest.raises(ValueError, match="assign them in that process"):
                        pool.apply(write, (array, key))
            for key in ((0, 0), 5):
                with pytest.raises(OSError, match="assign them in the parent"):
                    pool.apply(assign_inherited, (key,))
            twin, rest = pool.apply(changed_copy, (f,))
        assert (twin[0] == 1).all() and np.array_equal(rest, X[1:])
        pickle.loads(pickle.dumps(f))[0] = 5
        assert np.array_equal(f, X)


def test_joblib_refuses_in_processes_and_writes_in_threads(tmp_path):
    with Flash.from_array(tmp_path / "a", X) as f:
        jobs = [joblib.delayed(assign)(f[k : k + 100], ...) for k in (0, 100)]
        with pytest.raises(ValueError, match="prefer='threads'"):
            joblib.Parallel(2, backend="multiprocessing")(jobs)
        joblib.Parallel(2, prefer="threads")(jobs)
    assert (ca.load(tmp_path / "a") == 1).all()


def test_workers_do_not_keep_a_closed_file_locked(tmp_path, monkeypatch):
    Flash.from_array(path := tmp_path / "a", X, block_shape=(50, 300)).close()
    monkeypatch.setitem(INHERITED, "f", Flash.open(path))
    with FORK.Pool(1) as pool:
        assert pool.apply(sum_inherited, (0,)) == pytest.approx(X[0].sum())
        INHERITED["f"].close()
        with Flash.open(path, "r+") as f:
            for _ in range(2):
                f += 1
                f.flush()
        with pytest.raises(ca.FileFormatError, match="rewritten since it was opened"):
            pool.apply(sum_inherited, (...,))
        ca.save(path, -X)
    assert np.array_equal(ca.load(path), -X)


SCRIPT = """
import atexit, multiprocessing, os, resource, sys
log = open("log", "a")
atexit.register(print, "other handlers ran", file=log, flush=True)
import compressed_array as ca

def write(keep=True):
    f = ca.MappedFlashArray.open("a.ca", "r+")
    f[0, 0] = 7
    if keep:
        globals()["kept"] = f
    if sys.argv[2] == "full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("a.ca"),) * 2)

if __name__ == "__main__":
    if sys.argv[1] in ("kept", "dropped"):
        write(sys.argv[1] == "kept")
    else:
        worker = multiprocessing.get_context(sys.argv[1]).Process(target=write)
        worker.start()
        worker.join()
        sys.exit(worker.exitcode)
"""


@pytest.mark.parametrize(
    ("how", "disk"),
    [(method, "roomy") for method in ("fork", "forkserver")]
    + [(how, "full") for how in ("fork", "kept", "dropped")],
)
def test_the_end_of_a_process_flushes_or_fails(tmp_path, how, disk):
    Flash.from_array(tmp_path / "a.ca", X).close()
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", how, disk]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    failed = disk == "full"
    assert (done.returncode != 0, "a.ca" in done.stderr) == (failed, failed), done.stderr
    assert ca.load(tmp_path / "a.ca")[0, 0] == (X[0, 0] if failed else 7)
    assert "other handlers ran" in (tmp_path / "log").read_text()
