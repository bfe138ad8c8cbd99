"""The single jobs, each written once for all contenders.

A job is a generator function of a contender and its dense input. It stores the input, and then
yields the work to be timed, again and again.
"""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..flash import drop_from_page_cache
from ..harness import field, tolerance_of
from ..programs.inputs import exposures
from .contenders import Blosc2, Dask, Devito, Zarr

STEPS = 20
JOBS = {}


class Tolerance(float):
    """A thousandth of the range. Blosc2, which drops bits of the mantissa, needs `largest` too."""

    def __new__(cls, values):
        self = super().__new__(cls, tolerance_of(values))
        self.largest = float(max(values.max(), -values.min()))
        return self


def turbulence(shrink):
    return field((512 // shrink, 256, 256))


def matrix(shrink):
    n = round(4096 / shrink**0.5)
    return field((256, 256, 256)).ravel()[: n * n].reshape(n, n)


def samples(shrink):
    return field((256 // shrink, 256, 256)).reshape(-1, 128)


def frames(shrink):
    return exposures(256 // shrink, 512)


def temperatures(shrink):
    from .. import datasets

    return datasets.temperatures().values[:, ::shrink]


@dataclasses.dataclass(frozen=True)
class Job:
    function: Callable
    make_input: Callable
    peers: tuple
    error: float  # allowed in a result, as a share of the largest, or of 1 if that is more
    imports: tuple  # modules that every contender needs, whose memory doesn't count


def job(title, make_input, peers=(Blosc2, Zarr), error=0.01, imports=()):
    def register(function):
        JOBS[title] = Job(function, make_input, peers, error, imports)
        return function

    return register


@job("Compress a field (NumPy: copy)", turbulence)
def compress(library, x):
    tolerance = Tolerance(x)
    while True:
        yield lambda: library.store(x, tolerance)


def _repeated(work):
    """Return the job of calling `work(library, a)` on the stored input, with nothing cached."""

    def function(library, x):
        a = library.store(x, Tolerance(x) if x.dtype.kind == "f" else None)
        while True:
            library.forget(a)
            yield functools.partial(work, library, a)

    return function


@job("`a.mean()`", turbulence)
@_repeated
def mean(library, a):
    return np.asarray(library.operand(a).mean())


@job("`a.std()`", turbulence)
@_repeated
def std(library, a):
    return np.asarray(library.operand(a).std())


@job("`2 * a + a * a`, stored", turbulence)
def expression(library, x):
    a = library.operand(library.store(x, Tolerance(x)))
    tolerance = Tolerance(2 * x[:256] + x[:256] ** 2)  # the rest is its mirror image
    while True:
        yield lambda: library.keep(2 * a + a * a, tolerance)


@job("A plane across the blocks", turbulence)
@_repeated
def plane(library, a):
    return np.array(a[:, :, a.shape[2] // 3])


@job("100,000 scattered points", turbulence)
def points(library, x):
    a, generator = library.store(x, Tolerance(x)), np.random.default_rng(0)
    while True:
        library.forget(a)
        chosen = tuple(generator.integers(0, x.shape, (100_000, 3)).T)
        yield lambda chosen=chosen: np.asarray(library.gather(a, chosen))


@job("The mean of a file, cold", turbulence)
def file_mean(library, x):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "field")
        library.write(path, x, Tolerance(x))
        while True:
            drop_from_page_cache(*filter(Path.is_file, Path(folder).rglob("*")))
            yield lambda: np.asarray(library.operand(library.open(path)).mean())


@job(f"{STEPS} steps of a 7-point stencil", turbulence, [Devito])
def diffusion(library, x):
    from ..stencil import WEIGHTS

    u = library.store(x, Tolerance(x))
    while True:
        yield lambda: library.diffuse(u, WEIGHTS, STEPS)


@job("`a @ a`, stored", matrix)
def product(library, x):
    a, tolerance = library.store(x, Tolerance(x)), Tolerance(x[::16] @ x)
    while True:
        yield lambda: library.matmul(a, a, tolerance)


@job("`a @ vector`", matrix)
def matvec(library, x):
    a = library.store(x, Tolerance(x))
    vector = np.random.default_rng(0).standard_normal(len(x))
    while True:
        yield lambda: np.asarray(library.matvec(a, vector))


@job("SVD of a tall matrix", samples, [Dask])
@_repeated
def svd(library, a):
    return library.svd(a)[1]


@job("Compress frames, lossless (NumPy: copy)", frames, error=0)
def compress_frames(library, x):
    while True:
        yield lambda: library.store(x, None)


@job("Their maximum projection", frames, error=0)
@_repeated
def projection(library, a):
    return np.asarray(library.operand(a).max(axis=0))


@job("SciPy's Gaussian filter of them", frames, [Zarr, Dask], 0, ["scipy.ndimage"])
@_repeated
def gaussian(library, a):
    from scipy import ndimage

    return library.filter(functools.partial(ndimage.gaussian_filter, sigma=2), a, 8)


def _labelled(library, x):
    import pandas as pd
    import xarray as xr

    a = library.operand(library.store(x, 0.01))
    return xr.DataArray(a, {"time": pd.date_range("2001", periods=len(x))}, ["time", "y", "x"])


@job("xarray: monthly means of daily maps", temperatures, [Zarr, Dask], 1e-4, ["xarray"])
def monthly(library, x):
    t = _labelled(library, x)
    while True:
        yield lambda: t.resample(time="MS").mean().values


@job("xarray: their warmest 30 days", temperatures, [Zarr, Dask], 1e-4, ["xarray"])
def rolling(library, x):
    t = _labelled(library, x)
    while True:
        yield lambda: t.rolling(time=30).mean().max("time").values
