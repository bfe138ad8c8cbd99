"""The limits that the machine, a scheduler or the user sets on threads and memory."""

import resource
import threading

import numpy as np
import psutil
import pytest
import threadpoolctl

import compressed_array as ca
from compressed_array import _threads
from compressed_array.outofcore import limits

GIB = 2**30
linux_only = pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")


def default(name):
    with ca.options(**{name: None}) as chosen:
        return getattr(chosen, name)


def test_threads_only_ever_lowers_blas(monkeypatch, engine_only):
    blas, asked = threadpoolctl.ThreadpoolController().select(user_api="blas"), []
    a = ca.CompressedArray(x := np.random.default_rng(0).random((600, 600)))
    with blas.limit(limits=1), ca.options(threads=4), monkeypatch.context() as patch:
        for library in blas.lib_controllers:
            patch.setattr(type(library), "set_num_threads", lambda _, count: asked.append(count))
        assert np.allclose(a @ a, x @ x)
    assert set(asked) <= {1} and bool(asked) == bool(blas.lib_controllers)


@pytest.mark.parametrize(("setting", "threads"), [("1", 1), ("3,2", 3), ("99", 8), ("many", 8)])
def test_omp_num_threads_lowers_the_default(monkeypatch, setting, threads):
    monkeypatch.setattr(limits, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert default("threads") == threads


def test_work_goes_on_when_no_more_threads_are_allowed(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert _threads.parallel_map(abs, range(0, -99, -1), threads=99) == list(range(99))


@linux_only
@pytest.mark.parametrize(
    ("files", "least", "most"),
    [
        ({"memory.max": "max", "memory.high": GIB}, GIB, GIB),
        ({"memory.max": 4 * GIB, "memory.current": 39 * GIB // 10}, GIB // 10, GIB // 5),
        (
            {"memory.limit_in_bytes": 4 * GIB, "memory.usage_in_bytes": 39 * GIB // 10},
            GIB // 10,
            GIB // 5,
        ),
        (
            {"memory.max": GIB, "memory.current": GIB, "memory.stat": f"inactive_file {GIB}"},
            GIB,
            GIB,
        ),
    ],
)
def test_what_is_left_of_a_cgroup_counts(tmp_path, monkeypatch, files, least, most):
    for name, text in (files | {"cgroup": "0::/job", "statm": "900 800 0 0 0 800 0"}).items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_OWN_PAGES", tmp_path / "statm")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    assert least <= 4 * default("memory") <= most
    assert limits.available_memory() < most


@linux_only
def test_a_limit_on_address_space_counts(monkeypatch):
    ceilings = {resource.RLIMIT_AS: psutil.Process().memory_info().vms + GIB // 4}
    unlimited = resource.RLIM_INFINITY
    monkeypatch.setattr(resource, "getrlimit", lambda k: (ceilings.get(k, unlimited), unlimited))
    assert limits.available_memory() == pytest.approx(GIB // 4, 0.1)
    with pytest.raises(MemoryError, match="is free"):
        np.asarray(ca.zeros(GIB // 2, "u1"))
