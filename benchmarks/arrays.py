"""Sweeps of a whole array beside NumPy's: their speed, how it scales, and their memory."""

import functools
import warnings

import numpy as np

import compressed_array as ca

from .harness import (
    MIB,
    Mirrored,
    Row,
    cube,
    field,
    in_fresh_process,
    race,
    reset_peak,
    resident_bytes,
    tolerance_of,
)

INNER = slice(1, -1)


def expression(a, out):
    out[...] = 2 * a + a * a


def jacobi(u, v):
    v[INNER, INNER, INNER] = (
        u[:-2, INNER, INNER]
        + u[2:, INNER, INNER]
        + u[INNER, :-2, INNER]
        + u[INNER, 2:, INNER]
        + u[INNER, INNER, :-2]
        + u[INNER, INNER, 2:]
        + u[INNER, INNER, INNER]
    ) / 7


# Each job of an array and an output, and its least speed on two threads and on one.
JOBS = {
    "a.sum()": (lambda a, out: a.sum(), 1.7, 1),
    "a.max()": (lambda a, out: a.max(), 1.7, 1),
    "a.std()": (lambda a, out: a.std(), 3, None),
    "((a - 1) ** 2).mean(axis=0)": (lambda a, out: ((a - 1) ** 2).mean(axis=0), 3, None),
    "out[...] = 2 * a + a * a": (expression, 2, None),
    "7-point Jacobi sweep with slices": (jacobi, 2, None),
}


def operands(job, shape):
    sample = np.zeros(cube().shape)
    job(np.array(cube()), sample)
    a = ca.CompressedArray(Mirrored(shape), tolerance=tolerance_of(cube()))
    return a, ca.zeros(shape, tolerance=tolerance_of(sample) or None)


def run_ours(job, a, out):
    result = job(a, out)
    out.flush()
    return result


def check(job, a, out):
    """The result is NumPy's on the stored values, or its rounding."""
    expected = np.zeros(a.shape)
    theirs, ours = job(np.array(a), expected), run_ours(job, a, out)
    if theirs is not None:
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)
    assert np.abs(np.asarray(out) - expected).max() <= (out.tolerance or 0)


def speed_rows(shape):
    x, y = field(shape), np.zeros(shape)
    for name, (job, *targets) in JOBS.items():
        a, out = operands(job, shape)
        ours, numpy = functools.partial(run_ours, job, a, out), functools.partial(job, x, y)
        for threads, target in zip((2, 1), targets, strict=True):
            with ca.options(threads=threads):
                mine, theirs = race(ours=ours, numpy=numpy).values()
            detail = f"{mine * 1e3:.0f} ms against {theirs * 1e3:.0f}"
            yield Row(name, theirs / mine, "x NumPy", target, threads=threads, detail=detail)
        check(job, a, out)


def scaling_rows(shape):
    shapes = {"small": shape, "large": (10 * shape[0], *shape[1:])}
    for name, (job, *_) in list(JOBS.items())[2:]:
        runs = {k: functools.partial(run_ours, job, *operands(job, v)) for k, v in shapes.items()}
        with ca.options(threads=2):
            seconds = race(3, **runs)
        ratio = seconds["large"] / seconds["small"]
        yield Row(f"{name}, ten times the size", ratio, "x the time", at_most=11, threads=2)


def footprint(shape, budget):
    """Return peak resident bytes over the compressed size plus the budget, under mixed use."""
    tolerance = tolerance_of(cube())
    before = resident_bytes()
    reset_peak()
    warnings.simplefilter("ignore", ca.PerformanceWarning)  # the scattered writes thrash on purpose
    with ca.options(memory=budget, threads=2):
        a = ca.CompressedArray(Mirrored(shape), tolerance=tolerance)
        for point in np.random.default_rng(0).integers(0, shape, (3000, 3)).tolist():
            a[tuple(point)] += 1
        a.std()
        a[1:, 1:].max(axis=1)
    return (resident_bytes(peak=True) - before) / (a.compressed_nbytes + budget)


def after_rewrites(rewrites):
    """Return the growth of resident memory from the first tenth of the rewrites to the last."""
    x = np.array(cube()[:32, :64, :64])
    a = ca.CompressedArray(x, tolerance=tolerance_of(x))
    for step in range(rewrites):
        if step == rewrites // 10:
            before = resident_bytes()
        a[...] = a[::-1] if step % 2 else -a
        a[step % 32, 1, 1] = 0
    return (resident_bytes() - before) / MIB


def memory_rows(shape):
    for scale, label in ((1, ""), (10, ", ten times the size")):
        ratio = in_fresh_process(footprint, (scale * shape[0], *shape[1:]), 64 * MIB)
        yield Row(f"resident memory{label}", ratio, "x (compressed + 64 MiB budget)", None, 1.1, 2)
    growth = in_fresh_process(after_rewrites, 10_000)
    yield Row("resident memory over 10,000 rewrites", growth, "MiB of growth", at_most=1)


def run(shape=(512, 512, 256)):
    for rows in (speed_rows, scaling_rows, memory_rows):
        yield from rows(shape)
