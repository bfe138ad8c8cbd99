"""One run of the scoreboard: each measurement in a new process, and all before a deadline."""

import contextlib
import dataclasses
import faulthandler
import functools
import importlib
import statistics
import sys
import time
import traceback
import warnings
from pathlib import Path

import numpy as np

import compressed_array as ca

from ..harness import in_fresh_process, release_heap, reset_peak, resident_bytes, timed
from ..programs import PROGRAMS
from ..programs import measuring as programs
from .contenders import NumPy, Ours
from .jobs import JOBS

PROCESS_SECONDS = 90
PROGRAM_SECONDS = 30
REPEATS, REPEAT_SECONDS = 5, 0.7
WARM_UP_SIDE = 40
SAMPLE_SIDE = 48


def _or_exit(seconds, function, *arguments):
    """Call the function, but end this process if it takes too long, even inside native code."""
    faulthandler.dump_traceback_later(seconds, exit=True)
    return function(*arguments)


def _sample(result):
    """Return the corner of a result, which is what is checked."""
    return np.array(result[(slice(SAMPLE_SIDE),) * result.ndim] if result.ndim else result)


def time_job(title, contender, path, threads):
    """Return the seconds, the peak bytes, and a sample of the first result."""
    job, library, x = JOBS[title], contender(threads), np.load(path)
    for module in job.imports:
        importlib.import_module(module)
    warnings.simplefilter("ignore", ca.PerformanceWarning)
    baseline = programs.idle_bytes()  # the dense input is nobody's
    with contextlib.closing(job.function(library, x[(slice(WARM_UP_SIDE),) * x.ndim].copy())) as w:
        next(w)()
    seconds, peaks, results, sample = [], [], [], None
    with contextlib.closing(job.function(library, x)) as works:
        while len(seconds) < REPEATS and sum(seconds) < REPEAT_SECONDS:
            work = next(works)
            np.ones(2 * x.nbytes, "u1")  # a virtual machine is slow to give pages the first time
            release_heap()
            reset_peak()
            seconds.append(timed(lambda work=work: results.append(work())))
            peaks.append(resident_bytes(peak=True) - baseline)
            sample = _sample(results[0]) if sample is None else sample
            results.clear()
    return statistics.median(seconds), max(peaks), sample


def _entry(run):
    return {"seconds": run.seconds, "peak": run.peak, "finished": run.finished}


@dataclasses.dataclass
class Session:
    """Fills `results[section][name][contender]` with the figures, or with why there are none."""

    results: dict
    folder: Path
    threads: int
    deadline: float
    shrink: int = 1

    @contextlib.contextmanager
    def recording(self, section, name, contender):
        entry = self.results.setdefault(section, {}).setdefault(name, {})[contender] = {}
        began = time.monotonic()
        try:
            yield entry
        except Exception:
            is_late = time.monotonic() >= self.deadline
            entry.clear()
            entry["missing"] = "no time" if is_late else "failed"
            if not is_late:
                traceback.print_exc()
        shown = entry.get("missing") or f"{entry['seconds']:8.3f} s {entry['peak'] >> 20:6} MiB"
        spent = time.monotonic() - began
        print(f"{section:6}{name:42}{contender:10}{shown}   ({spent:.0f} s)", file=sys.stderr)

    def apart(self, function, *arguments):
        seconds = min(PROCESS_SECONDS, self.deadline - time.monotonic())
        if seconds <= 0:
            raise TimeoutError
        return in_fresh_process(_or_exit, seconds, function, *arguments)

    def large_program(self, name):
        size = "large" if self.shrink == 1 else "small"
        exact = programs.Setting(size, self.threads, timeout=PROGRAM_SECONDS)
        settings = {"NumPy": exact, "ours": exact}
        if PROGRAMS[name].smooth:
            settings["lossy"] = dataclasses.replace(exact, tolerance=True)
        reference = None
        for contender, setting in settings.items():
            with self.recording("large", name, contender) as entry:
                if contender != "NumPy" and reference is None:
                    raise RuntimeError("there is no result of NumPy's to check against")
                run = self.apart(programs.run_alone, name, setting, reference, self.folder)
                reference = reference or run
                entry |= _entry(run)

    def small_program(self, name):
        setting = programs.Setting("small", self.threads)
        with self.recording("small", name, "ours") as entry:
            theirs, ours = self.apart(programs.compare_small, name, setting)
            self.results["small"][name]["NumPy"] = _entry(theirs)
            entry |= _entry(ours)

    def job(self, title):
        job, expected = JOBS[title], None
        path = self.folder / f"{job.make_input.__name__}.npy"
        for contender in (NumPy, Ours, *job.peers):
            with self.recording("jobs", title, contender.name) as entry:
                if not path.exists():
                    self.apart(_save_input, job.make_input, self.shrink, path)
                seconds, peak, sample = self.apart(time_job, title, contender, path, self.threads)
                expected = sample if contender is NumPy else expected
                check(sample, expected, job.error)
                data = np.load(path, mmap_mode="r").nbytes
                entry |= {"seconds": seconds, "peak": peak, "finished": True, "data": data}

    def steps(self, program_names):
        """Return the measurements, the most telling first."""
        kinds = {self.large_program: program_names, self.small_program: program_names}
        kinds[self.job] = JOBS
        return [functools.partial(step, name) for step, names in kinds.items() for name in names]


def _save_input(make_input, shrink, path):
    np.save(path, make_input(shrink))


def check(sample, expected, error):
    allowed = error * max(1, np.abs(expected).max())
    np.testing.assert_allclose(sample, expected, rtol=0, atol=allowed, strict=True)
