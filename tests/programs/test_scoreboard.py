"""The scoreboard's jobs agree with NumPy, and a run publishes what it has."""

import contextlib
import json
import math
import shutil
import time

import numpy as np
import pytest

from benchmarks.programs.inputs import exposures, waves
from benchmarks.scoreboard import jobs, measuring, report, running
from benchmarks.scoreboard.contenders import NumPy, Ours

MIB = 2**20
INPUTS = {
    jobs.turbulence: waves(12, 14, 16),
    jobs.matrix: waves(32, 32),
    jobs.samples: waves(100, 8),
    jobs.frames: exposures(10, 12),
    jobs.temperatures: np.float32(280 + 10 * waves(70, 4, 5)),
}


@pytest.mark.parametrize("title", jobs.JOBS)
def test_a_job_gives_numpys_result(title):
    job, results = jobs.JOBS[title], []
    for contender in Ours, NumPy:
        with contextlib.closing(job.function(contender(1), INPUTS[job.make_input])) as works:
            results.append(np.array(next(works)()))
    measuring.check(*results, job.error)
    with pytest.raises(AssertionError):
        measuring.check(results[0] * 2 + 1, results[1], job.error)


def entry(seconds, mib, **more):
    return {"seconds": seconds, "peak": mib * MIB, "finished": True, "data": 64 * MIB} | more


def test_the_pages_get_the_means_the_worst_the_best_peer_and_the_gaps(tmp_path):
    for page in "README.md", report.PAGE:
        (tmp_path / page).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(running.ROOT / page, tmp_path / page)
    (tmp_path / report.PICTURE).parent.mkdir()
    peers = {"Zarr": entry(0.9, 1), "Blosc2": entry(0.3, 20), "Dask": {"missing": "failed"}}
    results = {
        **dict.fromkeys(["machine", "versions", "commit"], "?"),
        "large": {
            "quick": {"NumPy": entry(2.5, 400), "ours": entry(1, 40)},
            "slow": {"NumPy": entry(1, 200), "ours": entry(10, 300, finished=False)},
            "late": {"NumPy": entry(1, 200), "ours": {"missing": "no time"}},
        },
        "jobs": {"sum": {"NumPy": entry(0.1, 64), "ours": entry(0.2, 5), **peers}},
    }
    (tmp_path / running.RESULTS).write_text(json.dumps(results))
    for _ in range(2):
        gaps = running.publish(tmp_path)
    assert "no time: late (large, ours); failed: sum (jobs, Dask)" in gaps
    readme, page = ((tmp_path / name).read_text() for name in ("README.md", report.PAGE))
    row = "| 2 large, lossless | **under 0.50x** | 2.5x | under 0.10x | **170 MiB** against 300 "
    for text in readme, page:
        assert text.count(row + "| 0.10x | 1.5x |") == text.count(gaps) == 1
    assert "| sum | 64 | 200 | **100** | 300 | **5.0** | 64 | 20 | Blosc2 |" in page
    assert "1 of 2 are slower than NumPy (`slow` 0.10)" in page
    assert (tmp_path / report.PICTURE).stat().st_size


def test_a_failure_and_the_deadline_cost_only_their_own_figures(tmp_path, capsys):
    session = measuring.Session({}, tmp_path, 1, deadline=math.inf)
    session.small_program("no such program")
    with session.recording("small", "fine", "ours") as figures:
        figures |= entry(1, 1)
    session.deadline = time.monotonic()
    session.small_program("cholesky")
    assert {name: found["ours"] for name, found in session.results["small"].items()} == {
        "no such program": {"missing": "failed"},
        "fine": entry(1, 1),
        "cholesky": {"missing": "no time"},
    }
    assert "KeyError" in capsys.readouterr().err
