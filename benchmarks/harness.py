"""What every topic shares: the field, timing, memory and the scoreboard's row.

A topic is a module here whose `run()` yields rows, having checked each result's values.
"""

import argparse
import ctypes
import dataclasses
import functools
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from .turbulence import turbulence

MIB = 2**20
SHORT_SECONDS = 4
SCRATCH = Path(tempfile.gettempdir(), "compressed-array-benchmarks")


@dataclasses.dataclass
class Row:
    """One measured figure, usually a ratio to a peer, and its target if it has one."""

    name: str
    value: float
    unit: str  # such as "x NumPy"
    at_least: float | None = None
    at_most: float | None = None
    threads: int | None = None
    detail: str = ""  # the absolute figures behind the ratio

    @property
    def met(self):
        too_low = self.at_least is not None and self.value < self.at_least
        too_high = self.at_most is not None and self.value > self.at_most
        return not (too_low or too_high)

    @property
    def result(self):
        figure = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        return f"{figure} {self.unit}"

    @property
    def target(self):
        bounds = {"≥": self.at_least, "≤": self.at_most}
        return ", ".join(f"{sign} {at:.4g}" for sign, at in bounds.items() if at is not None)

    def __str__(self):
        verdict = self.target and f" [{'met' if self.met else 'MISSED'}: {self.target}]"
        return f"{self.name}: {self.result}{verdict}  {self.detail}"


@dataclasses.dataclass
class Comparison:
    """One job's seconds and peak resident bytes, ours and NumPy's."""

    name: str
    our_seconds: float
    their_seconds: float
    our_peak: int
    their_peak: int
    finished: bool = True  # if not, we ran out of time, and `speed` is an upper bound

    @property
    def speed(self):
        return self.their_seconds / self.our_seconds

    @property
    def peaks(self):
        return f"{self.our_peak / MIB:.0f} MiB against {self.their_peak / MIB:.0f}"

    def __str__(self):
        times = f"{self.our_seconds * 1e3:.1f} ms against {self.their_seconds * 1e3:.1f}"
        note = "" if self.finished else "  TIMED OUT, values unchecked"
        return f"{self.name:24}{self.speed:7.3f} x NumPy{times:>30}{self.peaks:>24}{note}"


def speed_rows(title, comparisons, mean, worst, threads):
    """Yield the geometric mean of the speeds and the worst, with their memory and targets."""
    ours = statistics.fmean(each.our_peak for each in comparisons) / MIB
    theirs = statistics.fmean(each.their_peak for each in comparisons) / MIB
    detail = f"of {len(comparisons)}; mean peak {ours:.0f} MiB against {theirs:.0f}"
    if unfinished := sum(not each.finished for each in comparisons):
        detail += f"; an upper bound, since {unfinished} timed out"
    speed = statistics.geometric_mean(each.speed for each in comparisons)
    yield Row(f"{title}: geometric mean", speed, "x NumPy", mean, None, threads, detail)
    slowest = min(comparisons, key=lambda each: each.speed)
    detail = f"{slowest.name}, {slowest.peaks}{'' if slowest.finished else ', timed out'}"
    yield Row(f"{title}: worst", slowest.speed, "x NumPy", worst, None, threads, detail)


@functools.cache
def cube():
    """Return the 256**3 float64 field, kept on disk between runs."""
    path = SCRATCH / "turbulence.npy"
    if not path.exists():
        SCRATCH.mkdir(exist_ok=True)
        np.save(path, turbulence())
    return np.load(path, mmap_mode="r")


class Mirrored:
    """The cube mirrored along its axes to any 3-D shape; sliceable, and never dense."""

    dtype = np.dtype("f8")

    def __init__(self, shape):
        self.shape = shape

    def __getitem__(self, region):
        places = [np.arange(n)[part] % 512 for n, part in zip(self.shape, region, strict=True)]
        return np.asarray(cube()[np.ix_(*(np.minimum(p, 511 - p) for p in places))])


def field(shape=(512, 512, 256)):
    """Return the mirrored field as an ndarray; by default 512 MiB."""
    whole = np.pad(cube(), [(0, max(0, n - 256)) for n in shape], mode="symmetric")
    return np.ascontiguousarray(whole[tuple(slice(n) for n in shape)])


def tolerance_of(values):
    """Return the standard tolerance: 1e-3 of the range."""
    return 1e-3 * float(values.max() - values.min())


def race(repeats=5, prepare=lambda: None, clock=time.perf_counter, **contenders):
    """Warm up each callable, then alternate them; return each one's shortest time by name.

    A short job runs twice in a row. A virtual machine may hand memory that was freed during a
    rival's turn back to its host, and NumPy's temporaries would then cost several times as much.
    `prepare` is called, untimed, before every run.
    """

    def once(contender):
        prepare()
        return timed(contender, clock)

    seconds = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, contender in contenders.items():
            taken = once(contender)
            seconds[name].append(min(taken, once(contender)) if taken < SHORT_SECONDS else taken)
    return {name: min(times[1:]) for name, times in seconds.items()}


def timed(job, clock=time.perf_counter):
    """Return the seconds that one call takes."""
    start = clock()
    job()
    return clock() - start


def release_heap():
    """Return the allocator's free memory to the system, so that nobody starts with spare pages."""
    ctypes.CDLL(None).malloc_trim(0)


def resident_bytes(peak=False):
    """Return this process's resident memory, now or at its peak since `reset_peak`."""
    label = "VmHWM:" if peak else "VmRSS:"
    return int(Path("/proc/self/status").read_text().split(label)[1].split()[0]) * 1024


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")


def with_growth(job, clock=time.perf_counter):
    """Return one call's result, its seconds, and the bytes that it adds to the resident peak."""
    release_heap()
    before = resident_bytes()
    reset_peak()
    start = clock()
    result = job()
    return result, clock() - start, resident_bytes(peak=True) - before


def print_rows(run, parts, description):
    """Be the command of a topic whose `run` takes `parts`, `full` and `clock`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help="; ".join(parts))
    parser.add_argument("--full", action="store_true", help="take the targets' own sizes")
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine")
    chosen = parser.parse_args()
    if unknown := set(chosen.parts) - set(parts):
        parser.error(f"no part {unknown.pop()!r}; choose from {'; '.join(parts)}")
    clock = time.process_time if chosen.processor_time else time.perf_counter
    for row in run(chosen.parts or parts, chosen.full, clock):
        print(row, flush=True)


def in_fresh_process(function, *arguments):
    """Return `function(*arguments)` from a new interpreter, whose memory has no history."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
