"""Run one program on ndarrays and on compressed arrays: time, peak memory and values."""

import contextlib
import dataclasses
import signal
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import compressed_array as ca

from ..harness import in_fresh_process, release_heap, reset_peak, resident_bytes
from .catalogue import PROGRAMS

RELATIVE_TOLERANCE = 1e-3
# What may differ, as shares of a result's magnitude: the order of sums, and a run's roundings.
SUM_ERRORS = {"f8": 1e-9, "f4": 1e-4}
LOSSY_ERROR = 0.05
TIMEOUTS = {"small": 10, "large": 60}
SMALL_REPEATS = 4
REPEAT_SECONDS = 1


@dataclasses.dataclass(frozen=True)
class Setting:
    size: str = "small"
    threads: int = 1
    tolerance: bool = False
    eighth: bool = False
    cpu_time: bool = False
    timeout: float | None = None


@dataclasses.dataclass
class Run:
    seconds: float
    peak: int  # resident bytes beyond the interpreter's own
    data: int  # dense bytes of the arrays that went through `make`
    allowed_error: float
    finished: bool  # if not, `seconds` and `peak` are lower bounds


class Maker:
    """A program's `make`. A constant array takes the tolerance of the array before it."""

    def __init__(self, compressed, lossy=False):
        self.compressed, self.lossy = compressed, lossy
        self.tolerance = None
        self.nbytes = 0
        self.allowed_error = LOSSY_ERROR if lossy else SUM_ERRORS["f8"]

    def __call__(self, values):
        self.nbytes += values.nbytes
        if values.dtype == "f4":
            self.allowed_error = max(self.allowed_error, SUM_ERRORS["f4"])
        if not self.compressed:
            return np.array(values)
        if not self.lossy or values.dtype.kind != "f":
            return ca.CompressedArray(values)
        spread = float(np.nanmax(values) - np.nanmin(values))
        self.tolerance = RELATIVE_TOLERANCE * spread or self.tolerance
        return ca.CompressedArray(values, tolerance=self.tolerance)


def start(name, size, make):
    """Return the program with its inputs built."""
    running = PROGRAMS[name].function(make, *PROGRAMS[name].sizes[size])
    next(running)
    return running


def finish(running):
    """Return the program's results, having read each, so that no deferred work escapes."""
    try:
        next(running)
    except StopIteration as stop:
        for result in stop.value:
            result.sum()
        return stop.value
    raise RuntimeError("a program yields only once")


def check(results, expected, allowed):
    """Raise unless the results are NumPy's: floats within `allowed` of the largest."""
    for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        ours = np.asarray(ours)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"result {index}'s type"
        if np.array_equal(ours, theirs):
            continue
        assert theirs.dtype.kind in "fc", f"result {index} differs"
        assert np.array_equal(np.isnan(ours), np.isnan(theirs)), f"result {index}'s NaNs differ"
        error = np.nanmax(np.abs(ours - theirs)) / np.nanmax(np.abs(theirs))
        assert error <= allowed, f"result {index} is off by {error:.2g} of its magnitude"


@contextlib.contextmanager
def time_limit(seconds):
    def expire(*_):
        raise TimeoutError(f"over {seconds:g} s")

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def run_once(name, setting, reference, baseline):
    """Return a `Run` and its results: NumPy's, or ours given NumPy's run as the `reference`."""
    make = Maker(compressed=reference is not None, lossy=setting.tolerance)
    budget = {"memory": reference.data // 8} if reference and setting.eighth else {}
    clock = time.process_time if setting.cpu_time else time.perf_counter
    timeout = setting.timeout or TIMEOUTS[setting.size]
    with ca.options(threads=setting.threads, **budget), warnings.catch_warnings():
        warnings.simplefilter("ignore", ca.PerformanceWarning)
        with time_limit(max(timeout, TIMEOUTS["large"])):
            running = start(name, setting.size, make)
        if setting.size == "large":
            release_heap()  # what the dense originals left behind
            np.ones(2 * make.nbytes, "u1")  # a virtual machine is slow to give pages the first time
        reset_peak()
        results, began = None, clock()
        with contextlib.suppress(TimeoutError), time_limit(timeout):
            results = finish(running)
        seconds = clock() - began
    if results is None and reference is None:
        raise TimeoutError(f"NumPy took over {timeout:g} s")
    peak = resident_bytes(peak=True) - baseline
    return Run(seconds, peak, make.nbytes, make.allowed_error, results is not None), results


def idle_bytes():
    release_heap()
    return resident_bytes()


def compare_small(name, setting):
    """Alternate the two in this process, and keep the best runs; the first round warms up."""
    theirs, ours = [], []
    with threadpool_limits(setting.threads):
        for _ in range(SMALL_REPEATS):
            run, expected = run_once(name, setting, None, idle_bytes())
            theirs.append(run)
            run, results = run_once(name, setting, run, idle_bytes())
            ours.append(run)
            if not run.finished:
                break
            check(results, expected, run.allowed_error)
            del results, expected
            if len(ours) > 1 and run.seconds > REPEAT_SECONDS:
                break
    return [min(runs, key=lambda run: (not run.finished, run.seconds)) for runs in (theirs, ours)]


def run_alone(name, setting, reference, path):
    """Run one side in a new process. NumPy's leaves its results at `path` for ours to check."""
    baseline = idle_bytes()  # before the warm-up, so that code which is loaded late counts
    with threadpool_limits(setting.threads):
        finish(start(name, "tiny", Maker(reference is not None, setting.tolerance)))
        run, results = run_once(name, setting, reference, baseline)
    if run.finished:
        files = [path / f"{index}.npy" for index in range(len(results))]
        if reference:
            check(results, [np.load(file, mmap_mode="r") for file in files], run.allowed_error)
        else:
            for file, result in zip(files, results, strict=True):
                np.save(file, result)
    return run


def compare_large(name, setting):
    with tempfile.TemporaryDirectory() as folder:
        theirs = in_fresh_process(run_alone, name, setting, None, Path(folder))
        return theirs, in_fresh_process(run_alone, name, setting, theirs, Path(folder))


def compare(name, setting):
    """Return NumPy's `Run` and ours, having checked our values."""
    return (compare_large if setting.size == "large" else compare_small)(name, setting)
