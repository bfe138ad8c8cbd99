"""Products of compressed matrices in RAM against NumPy's. The flash topic has those on flash."""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import threadpoolctl

import compressed_array as ca

from .harness import (
    MIB,
    Row,
    cube,
    field,
    in_fresh_process,
    race,
    reset_peak,
    resident_bytes,
    tolerance_of,
)

BUDGET = 96 * MIB


def run(n=4096, vector_order=8192):
    yield from _product(n)
    yield from _vector_products(vector_order)


def _matrices(n):
    """Return two different n x n matrices of the field's values."""
    a = np.resize(cube(), (n, n))
    return a, np.ascontiguousarray(a[::-1].T)


def _compress(x):
    return ca.CompressedArray(x, tolerance=tolerance_of(x))


def _multiply(a, b, tolerance, threads):
    with ca.options(memory=BUDGET, tolerance=tolerance, threads=threads):
        return a @ b


def _working_memory(paths, tolerance, threads):
    """Return what a first product adds to the resident peak, besides its compressed result."""
    a, b = map(ca.load, paths)
    before = resident_bytes()
    reset_peak()
    c = _multiply(a, b, tolerance, threads)
    return resident_bytes(peak=True) - before - c.compressed_nbytes


def _product(n):
    a, b = map(_compress, _matrices(n))
    x, y = np.array(a), np.array(b)
    expected = x @ y
    tolerance, name = tolerance_of(expected), f"a @ b, n = {n}, memory=96MiB"
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "a.ca"), Path(folder, "b.ca")]
        for path, array in zip(paths, (a, b), strict=True):
            ca.save(path, array)
        peaks = {t: in_fresh_process(_working_memory, paths, tolerance, t) for t in (2, 1)}
    for threads, peak in peaks.items():
        results = []

        def ours(threads=threads, results=results):
            results[:] = [_multiply(a, b, tolerance, threads)]

        with threadpoolctl.threadpool_limits(threads):
            seconds = race(7 if threads > 1 else 3, ours=ours, numpy=lambda: x @ y)
        assert np.abs(np.asarray(results[0]) - expected).max() <= tolerance
        yield _speed_row(name, seconds, 0.9, threads)
        detail = f"{peak / MIB:.0f} MiB resident, besides the compressed arrays"
        yield Row(f"{name}, peak", peak / BUDGET, "x budget", None, 1, threads, detail)


def _vector_products(n):
    a = _compress(field((n * n // 2**17, 512, 256)).reshape(n, n))
    x, v = np.array(a), np.random.default_rng(0).standard_normal(n)
    products = {"a @ v": lambda m: m @ v, "v @ a": lambda m: v @ m}
    for (name, product), threads in itertools.product(products.items(), (2, 1)):
        with ca.options(threads=threads), threadpoolctl.threadpool_limits(threads):
            seconds = _in_stints(ours=partial(product, a), numpy=partial(product, x))
            np.testing.assert_allclose(product(a), product(x), atol=1e-9)
        yield _speed_row(f"{name}, n = {n}", seconds, 1, threads)


def _in_stints(**contenders):
    """Alternate runs of 30 calls, as a solver makes: BLAS's threads spin on after its own."""
    stints = [
        {name: race(15, job=job)["job"] for name, job in contenders.items()} for _ in range(3)
    ]
    return {name: min(stint[name] for stint in stints) for name in contenders}


def _speed_row(name, seconds, target, threads):
    detail = f"{seconds['ours'] * 1e3:.0f} ms against {seconds['numpy'] * 1e3:.0f}"
    ratio = seconds["numpy"] / seconds["ours"]
    return Row(name, ratio, "x NumPy", target, threads=threads, detail=detail)
