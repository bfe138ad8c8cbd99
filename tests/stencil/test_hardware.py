"""Finding the machine's figures, and splitting work between NUMA nodes."""

import ctypes.util
import dataclasses
import os
import threading

import numpy as np
import pytest

import compressed_array as ca
from compressed_array._threads import parallel_map
from compressed_array.functions.stencil import tuning as stencil_tuning
from compressed_array.kernels.stencil import team
from compressed_array.kernels.stencil.team import Task
from compressed_array.outofcore import limits
from compressed_array.outofcore.tune import hardware, numa, topology

from .oracle import heat, noise, sweeps

needs_hwloc = pytest.mark.skipif(not ctypes.util.find_library("hwloc"), reason="needs libhwloc")
ALLOWED = sorted(topology.allowed_processors())
needs_two = pytest.mark.skipif(
    len(ALLOWED) < 2 or not hasattr(os, "sched_setaffinity"), reason="needs two processors to pin"
)
CREST4 = (
    "package:2 [numa(memory=34359738368)] l3:1(size=20971520) l2:8(size=262144) "
    "l1d:1(size=32768) core:1 pu:2"
)


@pytest.fixture(autouse=True)
def fresh_figures():
    hardware._this_machine.cache_clear()
    yield
    hardware._this_machine.cache_clear()


@pytest.fixture
def two_sockets(monkeypatch):
    """Have hwloc itself describe the poster's server crest4."""
    monkeypatch.setenv("HWLOC_SYNTHETIC", CREST4)
    return topology.hwloc_xml()


@needs_hwloc
def test_an_lstopo_file(two_sockets, tmp_path):
    (path := tmp_path / "crest4.xml").write_bytes(two_sockets)
    assert hardware.resolve_hardware(path) == ca.Hardware(
        cores=16,
        sockets=2,
        memory="64GiB",
        l2="256KiB",
        l3="20MiB",
        nodes=[range(16), range(16, 32)],
        source=str(path),
    )
    plan = ca.tune_stencil((2048,) * 3, 500, hardware=path, preset="paper")
    assert plan.inner_shape == (128, 1, 2048)


@needs_hwloc
def test_the_affinity_mask_and_cgroups_are_respected(two_sockets, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {16, 17, 18, 20}, raising=False)
    (tmp_path / "cgroup").write_text("0::/job\n")
    (tmp_path / "job").mkdir()
    (tmp_path / "job/memory.max").write_text(f"{2**28}\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    machine = hardware.resolve_hardware(None)
    assert (machine.cores, machine.sockets, machine.memory) == (3, 1, 2**28)
    assert (machine.nodes, machine.l2, machine.source) == (((16, 17, 18, 20),), 2**18, "hwloc")
    (tmp_path / "job/cpu.max").write_text("150000 100000\n")
    hardware._this_machine.cache_clear()
    assert hardware.resolve_hardware(None).cores == 2


@needs_hwloc
def test_without_hwloc_the_system_gives_the_same_figures_and_says_so(monkeypatch):
    by_hwloc = hardware.resolve_hardware(None)
    hardware._this_machine.cache_clear()
    monkeypatch.setattr(topology, "_LIBRARY", "a-library-that-is-not-installed")
    by_system = hardware.resolve_hardware(None)
    assert "libhwloc is not installed" in str(by_system)
    assert (by_system.cores, by_system.memory) == (by_hwloc.cores, by_hwloc.memory)
    if topology._PROCESSORS.exists():
        assert dataclasses.replace(by_system, source="hwloc") == by_hwloc


@pytest.mark.parametrize("text", ["", "cores: 4", "<html/>", "<topology/>"])
def test_a_file_that_is_no_topology(tmp_path, text):
    (tmp_path / "machine.xml").write_text(text)
    with pytest.raises(ValueError, match="lstopo"):
        ca.tune_stencil((9, 9), 2, hardware=tmp_path / "machine.xml")


@pytest.mark.parametrize(
    "change", [{"cores": 0}, {"cores": 2.5}, {"memory": "lots"}, {"sockets": 9}]
)
def test_senseless_figures(change):
    with pytest.raises((TypeError, ValueError), match=next(iter(change))):
        ca.Hardware(**{"cores": 4, "memory": "8GiB"} | change)


@needs_two
def test_blocks_are_split_pinned_and_placed_by_socket(monkeypatch):
    nodes = [ALLOWED[:1], ALLOWED[1:2]]
    machine = ca.Hardware(cores=2, sockets=2, memory="8GiB", nodes=nodes)
    monkeypatch.setattr(stencil_tuning, "resolve_hardware", lambda _: machine)
    computed, touched = [], []

    def perform(task):
        (processor,) = os.sched_getaffinity(0)
        if task.run.func.__name__ == "advance_piece":
            low, _, high, _ = task.run.args[1][1, 2]
            computed.append((processor, (low + high) / 2))
        elif task.run.func.__name__ == "fill":
            part = task.run.func.__self__
            first_row = (part.ctypes.data - part.base.ctypes.data) // part.strides[0]
            touched.append((processor, first_row, len(part)))
        task.run()

    monkeypatch.setattr(team, "_perform", perform)
    field = noise((32, 128, 128))
    plan = ca.StencilPlan(block_shape=(16, 128, 128), time_block=8, inner_shape=(8, 8, 128))
    with ca.options(threads=2):
        run = ca.stencil(field.copy(), heat(3), 8, plan=plan)
    assert np.array_equal(run.result, sweeps(field, heat(3), 8))
    assert set(touched) == {(ALLOWED[0], 0, 64), (ALLOWED[1], 64, 64)}
    assert {(p, row >= 64) for p, row in computed} == {(ALLOWED[0], False), (ALLOWED[1], True)}
    assert sorted(os.sched_getaffinity(0)) == ALLOWED


@needs_two
def test_an_error_stops_every_node_and_unpins():
    started = []

    def fail(task):
        started.append(threading.get_ident())
        raise OSError("broken")

    tasks = [Task(None, k / 100) for k in range(100)]
    with pytest.raises(OSError, match="broken"):
        numa.map_by_node(parallel_map, [ALLOWED[:1], ALLOWED[1:2]], 2, fail, tasks)
    assert len(started) <= 2
    assert sorted(os.sched_getaffinity(0)) == ALLOWED
