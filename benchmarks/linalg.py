"""Factorizations of matrices eight times the budget, against NumPy's and Dask's of dense ones.

Each has the elements of a square of 4096, or of 8192 with `python -m benchmarks.linalg --full`.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import threadpoolctl

import compressed_array as ca

from .harness import MIB, Row, print_rows, with_growth

SAMPLE = 64  # rows and columns of each result that are compared


def _polyfit(a):
    return np.polyfit(np.linspace(0, 1, len(a)), a, 3)


# Each job's kind of matrix, its call, Dask's if it has one, and the target beside NumPy.
JOBS = {
    "qr": ("tall", np.linalg.qr, da.linalg.qr, 1),
    "svd": ("tall", partial(np.linalg.svd, full_matrices=False), da.linalg.svd, 1),
    "svd, wide": ("wide", partial(np.linalg.svd, full_matrices=False), da.linalg.svd, 1),
    "lstsq": (
        "tall",
        lambda a: np.linalg.lstsq(a, np.ones(len(a)))[0],
        lambda a: da.linalg.lstsq(a, da.ones(len(a), chunks=a.chunks[:1]))[0],
        1,
    ),
    "pinv": ("tall", np.linalg.pinv, None, 1),
    "polyfit": ("tall", _polyfit, None, 1),
    "cov": ("tall", partial(np.cov, rowvar=False), None, 1),
    "corrcoef": ("wide", np.corrcoef, None, 1),
    "cholesky": ("square", np.linalg.cholesky, None, 0.7),
    "solve": ("square", lambda a: np.linalg.solve(a, np.ones(len(a))), None, 0.7),
    "inv": ("square", np.linalg.inv, None, 0.7),
    "slogdet": ("square", np.linalg.slogdet, None, 0.7),
}


def run(jobs=JOBS, full=False, clock=time.perf_counter):
    """Each run has a process to itself. Processor times are those of one thread."""
    n, columns, threads = 8192 if full else 4096, 128, 2 if clock is time.perf_counter else 1
    budget = n * n
    with tempfile.TemporaryDirectory() as folder:
        for name in jobs:
            kind, _, dask_call, target = JOBS[name]
            if not (path := Path(folder, f"{kind}.ca")).exists():
                ca.save(path, _matrix(kind, n, columns))
            measure = partial(_forked, _measure, name, path, budget, threads, clock)
            theirs, their_peak, expected = measure("NumPy")
            for place in ("RAM", "flash") if kind == "square" else ("RAM",):
                ours, peak, sample = measure(place)
                np.testing.assert_allclose(sample, expected, rtol=1e-6, atol=1e-9)
                title = f"{name}, {n * n * 8 // MIB} MiB in {place}, memory={budget // MIB}MiB"
                detail = f"{ours:.2f} s against {theirs:.2f}; {_peaks(peak, their_peak)}"
                yield Row(title, theirs / ours, "x NumPy", target, None, threads, detail)
            if dask_call:
                theirs, their_peak, _ = measure("Dask")
                detail = f"{ours:.2f} s against {theirs:.2f}; {_peaks(peak, their_peak)}"
                yield Row(title, theirs / ours, "x Dask", 2, None, threads, detail)


def _forked(function, *arguments):
    """A new interpreter for each of so many runs would spend longer on imports than on them."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def _peaks(ours, theirs):
    return f"adds {ours / MIB:.0f} MiB against {theirs / MIB:.0f}"


def _matrix(kind, n, columns):
    """Return noise at a tolerance of 1e-3 of its range; if square, positive definite."""
    shape = {"tall": (n * n // columns, columns), "wide": (columns, n * n // columns)}
    x = np.random.default_rng(0).random(shape.get(kind, (n, n))) - 0.5
    if kind == "square":
        x = (x + x.T) / 2
        np.fill_diagonal(x, np.sqrt(n))
    return ca.CompressedArray(x, tolerance=1e-3)


def _measure(name, path, budget, threads, clock, contender):
    """Return the seconds, what the call adds to the resident peak, and a sample of its result."""
    kind, call, dask_call, _ = JOBS[name]
    a = ca.MappedFlashArray.open(path) if contender == "flash" else ca.load(path)
    if contender in ("NumPy", "Dask"):
        a = np.array(a)
    if contender == "Dask":
        a = da.from_array(a, chunks=(-1, 8192) if kind == "wide" else (8192, -1), name=False)

        def call(a):
            return da.compute(dask_call(a), num_workers=threads)[0]

    blas = 1 if contender == "Dask" else threads
    with ca.options(memory=budget, threads=threads), threadpoolctl.threadpool_limits(blas):
        result, seconds, peak = with_growth(partial(call, a), clock)
    parts = result if isinstance(result, tuple) else [result]
    corners = [np.asarray(part[(slice(SAMPLE),) * part.ndim]).ravel() for part in parts]
    return seconds, peak, np.abs(np.concatenate(corners))


if __name__ == "__main__":
    print_rows(run, JOBS, __doc__)
