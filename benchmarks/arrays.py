"""Single elements, fused expressions, a Jacobi sweep, and the memory that they take."""

import warnings

import blosc2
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


JOBS = {"out[...] = 2 * a + a * a": expression, "7-point Jacobi sweep with slices": jacobi}


def output_tolerance(job):
    sample, out = np.array(cube()), np.zeros(cube().shape)
    job(sample, out)
    return tolerance_of(out)


def operands(job, shape):
    a = ca.CompressedArray(Mirrored(shape), tolerance=tolerance_of(cube()))
    return a, ca.zeros(shape, tolerance=output_tolerance(job))


def run_ours(job, a, out):
    job(a, out)
    out.flush()


def check(job, a, out):
    """The result is the rounding of NumPy's on the stored values."""
    expected = np.zeros((42, *a.shape[1:]))
    job(np.asarray(a[:42]), expected)
    assert np.abs(np.asarray(out[:41]) - expected[:41]).max() <= out.tolerance


def speed_rows(shape):
    x = field(shape)
    y = np.zeros(shape)
    for name, job in JOBS.items():
        a, out = operands(job, shape)
        contenders = {
            "ours": lambda job=job, a=a, out=out: run_ours(job, a, out),
            "numpy": lambda job=job: job(x, y),
        }
        if job is expression:
            packed = blosc2.asarray(x)
            contenders["blosc2"] = lambda packed=packed: (2 * packed + packed * packed).compute()
        for threads in (2, 1):
            blosc2.set_nthreads(threads)
            with ca.options(threads=threads):
                seconds = race(5 if threads == 2 else 3, **contenders)
            check(job, a, out)
            ours = seconds.pop("ours")
            for peer, theirs in seconds.items():
                unit, target = ("x NumPy", 2) if peer == "numpy" else ("x Blosc2", 4)
                detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f}"
                target = target if threads == 2 else None
                yield Row(name, theirs / ours, unit, target, threads=threads, detail=detail)


def scaling_rows(shape):
    for name, job in JOBS.items():
        small, large = operands(job, shape), operands(job, (10 * shape[0], *shape[1:]))
        with ca.options(threads=2):
            seconds = race(
                3,
                small=lambda job=job, small=small: run_ours(job, *small),
                large=lambda job=job, large=large: run_ours(job, *large),
            )
        check(job, *large)
        ratio = seconds["large"] / seconds["small"]
        yield Row(f"{name}, ten times the size", ratio, "x the time", at_most=11, threads=2)


def peak_of(name, shape, compressed, tolerances):
    """Return the peak resident bytes of a job and its arrays, beyond the interpreter's own."""
    cube().sum()  # its pages belong to neither side
    before = resident_bytes()
    if compressed:
        a = ca.CompressedArray(Mirrored(shape), tolerance=tolerances[0])
        out = ca.zeros(shape, tolerance=tolerances[1])
    else:
        a, out = field(shape), np.zeros(shape)
    reset_peak()
    with ca.options(threads=2):
        JOBS[name](a, out)
    return resident_bytes(peak=True) - before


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
    for name, job in JOBS.items():
        tolerances = tolerance_of(cube()), output_tolerance(job)
        ours, theirs = (
            in_fresh_process(peak_of, name, shape, c, tolerances) for c in (True, False)
        )
        detail = f"{ours / MIB:.0f} MiB against {theirs / MIB:.0f}"
        yield Row(f"{name}, peak memory", ours / theirs, "of NumPy's", None, 1 / 8, 2, detail)
    for scale, label in ((1, ""), (10, ", ten times the size")):
        ratio = in_fresh_process(footprint, (scale * shape[0], *shape[1:]), 64 * MIB)
        yield Row(f"resident memory{label}", ratio, "x (compressed + 64 MiB budget)", None, 1.1, 2)
    growth = in_fresh_process(after_rewrites, 10_000)
    yield Row("resident memory over 10,000 rewrites", growth, "MiB of growth", at_most=1)


def element_rows(shape):
    x = field(shape)
    a = ca.CompressedArray(x, tolerance=tolerance_of(x))
    points = np.random.default_rng(0).integers(0, 64, (20_000, 3)).tolist()

    def read(array):
        for i, j, k in points:
            array[i, j, k]

    def write(array):
        for i, j, k in points:
            array[i, j, k] = 0.3

    for name, job in {"read": read, "write": write}.items():
        seconds = race(9, ours=lambda job=job: job(a), numpy=lambda job=job: job(x))
        assert np.abs(np.asarray(a[:64, :64, :64]) - x[:64, :64, :64]).max() <= a.tolerance
        ours, theirs = (seconds[who] / len(points) * 1e9 for who in ("ours", "numpy"))
        detail = f"{ours:.0f} ns against {theirs:.0f}"
        yield Row(
            f"a[i, j, k] {name}, cached", ours / theirs, "x NumPy's time", None, 15, 1, detail
        )


def run(shape=(512, 512, 256)):
    for rows in (element_rows, speed_rows, scaling_rows, memory_rows):
        yield from rows(shape)
