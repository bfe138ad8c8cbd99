"""Reductions of the field beside NumPy's: their speed, their memory, and how they scale."""

import functools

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

PLAIN = {"a.sum()": np.sum, "a.min()": np.min, "a.max()": np.max}
COMPOUND = {
    "np.std(a)": np.std,
    "((a - 1) ** 2).mean(axis=0)": lambda a: ((a - 1) ** 2).mean(axis=0),
}
OTHERS = {
    **{f"a.sum(axis={axis})": functools.partial(np.sum, axis=axis) for axis in range(3)},
    "np.cumsum(a, axis=0)": functools.partial(np.cumsum, axis=0),
    "np.histogram(a, 100)": lambda a: np.histogram(a, 100)[0],
    "np.median(a, axis=2)": functools.partial(np.median, axis=2),
}


def compressed(shape):
    return ca.CompressedArray(Mirrored(shape), tolerance=tolerance_of(cube()))


def speed_rows(shape):
    a, x = compressed(shape), field(shape)
    stored = np.array(a)
    # The least speed on each number of threads.
    groups = [(PLAIN, 7, {2: 1.7, 1: 1}), (COMPOUND, 5, {2: 3, 1: None}), (OTHERS, 3, {2: None})]
    for jobs, repeats, targets in groups:
        for name, job in jobs.items():
            np.testing.assert_allclose(np.asarray(job(a)), job(stored), rtol=1e-9, atol=1e-9)
            ours, numpy = functools.partial(job, a), functools.partial(job, x)
            for threads, target in targets.items():
                with ca.options(threads=threads):
                    mine, theirs = race(repeats, ours=ours, numpy=numpy).values()
                detail = f"{mine * 1e3:.0f} ms against {theirs * 1e3:.0f}"
                yield Row(name, theirs / mine, "x NumPy", target, threads=threads, detail=detail)


def scaling_rows(shape):
    # Ten times the first axis repeats the mirrored field, which leaves both results the same.
    small, large = compressed(shape), compressed((10 * shape[0], *shape[1:]))
    for name, job in COMPOUND.items():
        np.testing.assert_allclose(job(large), job(small), rtol=1e-9)
        with ca.options(threads=2):
            seconds = race(
                7, small=functools.partial(job, small), large=functools.partial(job, large)
            )
        ratio = seconds["large"] / seconds["small"]
        yield Row(f"{name}, ten times the size", ratio, "x the time", at_most=11, threads=2)


def peak_of(name, shape, build):
    """Return the peak resident bytes of a job and its array, beyond the interpreter's own."""
    cube().sum()  # its pages belong to neither side
    before = resident_bytes()
    a = build(shape)
    reset_peak()
    with ca.options(threads=2):
        COMPOUND[name](a)
    return resident_bytes(peak=True) - before


def memory_rows(shape):
    for name in COMPOUND:
        ours, theirs = (in_fresh_process(peak_of, name, shape, b) for b in (compressed, field))
        detail = f"{ours / MIB:.0f} MiB against {theirs / MIB:.0f}"
        yield Row(f"{name}, peak memory", ours / theirs, "of NumPy's", None, 1 / 8, 2, detail)


def run(shape=(512, 512, 256)):
    for rows in (speed_rows, scaling_rows, memory_rows):
        yield from rows(shape)
