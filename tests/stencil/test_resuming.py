"""Fields in separate files resume from one common step, with their traces, after any crash."""

import contextlib
import itertools
import shutil

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.outofcore.file.device import Device

from .oracle import assert_bits, naming, noise, system_steps

Flash, NAMES, STEPS = ca.MappedFlashArray, ["u", "before", "total"], 7
START = [noise((24, 40), seed=seed) for seed in range(3)]
PLAN = ca.StencilPlan(block_shape=(8, 40), time_block=3, inner_shape=(8, 40))
HOW = {
    "sources": [(0, [(9, 9)], np.sin(np.arange(STEPS)))],
    "probes": [(0, [(5, x) for x in range(40)]), (2, [(9, 9)])],
}


def rule(u, before, total):
    return (u[-1, 0] + u[0, 1]) / 2 - before[0, 0], u[0, 0], total[0, 0] + u[0, 0]


WANTED, TRACES = system_steps(START, rule, STEPS, **HOW)


@contextlib.contextmanager
def opened(folder):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Flash.open(folder / name, "r+")) for name in NAMES]


def advance(fields, **changes):
    how = naming(fields, **HOW | changes)
    return ca.stencil(fields, rule, STEPS, plan=PLAN, resume=True, **how)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    for name, values in zip(NAMES, START, strict=True):
        Flash.from_array(tmp_path / "run" / name, values, block_shape=(8, 40)).close()
    return tmp_path / "run"


def test_a_crash_at_any_sync_resumes_to_the_same_bits(folder, monkeypatch):
    crashes, called = [], []

    def crash(device):
        crashes.append((shutil.copytree(folder, folder.parent / str(len(crashes))), len(called)))

    monkeypatch.setattr(Device, "sync", crash)
    with opened(folder) as fields:
        advance(fields, every=6, callback=called.append)
    monkeypatch.setattr(Device, "sync", lambda device: None)
    left = set()
    for crashed, calls in crashes:
        with opened(crashed):  # a look at the files, or a call that is refused, loses nothing
            pass
        with opened(crashed) as fields:
            again = []
            run = advance(fields, every=6, callback=again.append)
            assert_bits([*fields, *run.traces], [*WANTED, *TRACES])
        assert again == [6] or (calls and not again)
        left.add(run.steps)
    assert left == {7, 4, 1, 0}


def test_ctrl_c_at_any_sync_leaves_one_common_step(folder, monkeypatch):
    for moment in range(0, 45, 2):
        calls = itertools.count()

        def sync(device, calls=calls, moment=moment):
            if next(calls) == moment:
                raise KeyboardInterrupt

        monkeypatch.setattr(Device, "sync", sync)
        with opened(shutil.copytree(folder, folder.parent / str(moment))) as fields:
            with pytest.raises(KeyboardInterrupt) as interrupt:
                advance(fields)
            done = int(interrupt.value.__notes__[0].split("after ")[1].split()[0])
            assert_bits(fields, system_steps(START, rule, done, **HOW)[0])
            assert_bits([*fields, *advance(fields).traces], [*WANTED, *TRACES])


def test_a_run_that_the_callback_ended_stays_ended(folder):
    with opened(folder) as fields:
        assert advance(fields, every=2, callback=lambda done: done == 4).steps == 4
    with opened(folder) as fields:
        run = advance(fields)
    assert run.steps == 0
    assert_bits(run.traces, [trace[:4] for trace in TRACES])


def test_files_and_inputs_of_another_run_are_refused(folder):
    def fail_at_4(done):
        if done == 2:
            shutil.copy(folder / "before", folder / "stale")
        return 1 / (4 - done) < 0

    with opened(folder) as fields:
        with pytest.raises(ZeroDivisionError):
            advance(fields, every=2, callback=fail_at_4)
        for change in ({"probes": [(0, [(1, 1)])]}, {"sources": [(0, [(9, 9)], np.ones(7))]}):
            with pytest.raises(ValueError, match=r"4 of 7 steps.*sources or probes"):
                advance(fields, **change)
        with (
            Flash.open(folder / "stale", "r+") as stale,
            pytest.raises(ValueError, match="stale is not at the same step"),
        ):
            advance([fields[0], stale, fields[2]])
        with pytest.raises(ValueError, match="another place"):
            advance(fields[::-1])
        with pytest.raises(ValueError, match="MappedFlashArray for each"):
            advance([*fields[:2], START[2].copy()])
        assert_bits([*advance(fields).traces, *fields], [*TRACES, *WANTED])


def test_long_runs_leave_files_of_twice_their_data(folder, monkeypatch):
    monkeypatch.setattr(Device, "sync", lambda device: None)
    how = {"probes": HOW["probes"][1:]}
    with opened(folder) as fields:
        ca.stencil(fields, rule, 100, every=1, **naming(fields, **how))
    with opened(folder) as fields:
        run = ca.stencil(fields, rule, 100, resume=True, **naming(fields, **how))
    assert_bits(run.traces, system_steps(START, rule, 100, **how)[1])
    assert max(path.stat().st_size for path in folder.iterdir()) < 2 * START[0].nbytes + 2**16


@pytest.mark.parametrize("changed", ["coefficient", "list", "source", "constant"])
def test_what_a_callback_changes_holds_and_is_needed_to_resume(changed, tmp_path):
    def inputs(rate):
        kinds = {
            "coefficient": np.ones(8),
            "list": [1.0] * 8,
            "source": [1.0] * 30,
            "constant": [1.0],
        }
        kinds[changed][:] = [rate] * len(kinds[changed])
        return kinds

    def run(u, given, stop=None):
        def callback(done):
            given[changed][:] = [0.0] * len(given[changed])
            if done == stop:
                raise KeyboardInterrupt

        return ca.stencil(
            u,
            lambda u, c, listed: u[0] + c[0] + listed[0] + given["constant"][0],
            30,
            coefficients=[given["coefficient"], given["list"]],
            sources=[(u, iter([(3,)]), given["source"])],
            every=10,
            callback=callback,
            resume=True,
        )

    with ca.MappedFlashArray.create(tmp_path / "u.ca", (8,), "f8") as u:
        with pytest.raises(KeyboardInterrupt):
            run(u, inputs(1.0), stop=20)
        with pytest.raises(ValueError, match="has had 20 of 30 steps"):
            run(u, inputs(1.0))
        assert run(u, inputs(0.0)).steps == 10
        assert run(u, inputs(1.0)).steps == run(u, inputs(0.0)).steps == 0
        assert u[3] == 4 * 10 + 3 * 20


def test_a_callback_that_widens_the_rule_is_refused():
    reach, u = [1], np.zeros(9)
    with pytest.raises(ValueError, match="changed which cells the rule reads"):
        ca.stencil(u, lambda u: u[reach[0]] + 1, 4, every=2, callback=lambda _: reach.insert(0, 2))
    assert u[3] == 2
