"""Single statements beside NumPy: on small arrays, on elements, on rows, and beyond the budget."""

import argparse
import functools
import math
import random
import resource
import statistics
import sys
import threading
import time
import timeit
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

import compressed_array as ca

from .harness import (
    MIB,
    Comparison,
    Row,
    cube,
    race,
    release_heap,
    reset_peak,
    resident_bytes,
    speed_rows,
    tolerance_of,
)

BUDGET = 32 * MIB
TICK_SECONDS = 5e-4
# Each is one operation on whole arrays, which threads can share.
WHOLE = {
    "polynomial": "out[...] = (u * u - 3) * u + v / 2",
    "transcendental": "out[...] = np.log1p(u * u) * np.cos(v)",
    "select": "out[...] = np.where(u * v > 0, u, -v)",
    "in_place": "out -= 0.25 * v",
    "broadcast": "out[...] = u * profile[:, None, None] + surface",
    "mixed_dtypes": "out[...] = (narrow - classes) * u",
    "ndarray_operand": "out[...] = np.maximum(u, plain)",
    "unlike_blocks": "out[...] = u - columns",
    "transposed": "out[...] = u + v.transpose(2, 0, 1)",
    "shifted": "out[3:-3, :, 1:] = u[6:, :, 1:] - u[:-6, :, :-1] + v[3:-3, :, 1:]",
    "strided": "out[:, 1::3] = u[:, :-1:3] * v[::-1, 2::3]",
    "masked_write": "out[v < -0.5] = 2",
    "bit_operations": "result = np.count_nonzero((classes >> 1) & 3 == 1)",
    "variance_middle_axis": "result = u.var(axis=1)",
    "weighted_sum": "result = (u * v**2).sum(axis=(0, 2))",
    "argmin_first_axis": "result = u.argmin(axis=0)",
    "nan_reduction": "result = np.nanmean(narrow, axis=2)",
    "histogram": "result = np.histogram(v, 80, (-4, 4))[0]",
    "scan": "out[...] = np.maximum.accumulate(u, axis=0)",
}
PIECEWISE = {
    "masked_read": "result = u[v > 1].mean()",
    "plane_loop": "for j in range(u.shape[1] - 1): out[:, j] = u[:, j + 1] + u[:, j]",
    "line_loop": "result = [u[i, :, 5] @ v[i, 3] for i in range(len(u))]",
    "gather": "result = v[points]",
    "scatter": "out[points] = 0",
}
LARGE = WHOLE | PIECEWISE


def held_bytes(array):
    return array.compressed_nbytes if isinstance(array, ca.CompressedArray) else array.nbytes


def short_row(name, statement, theirs, ours, target, clock):
    """Race a statement of about a microsecond, in two namespaces."""
    jobs, loops = {}, {}
    for who, names in {"ours": ours, "numpy": theirs}.items():
        timer = timeit.Timer(statement, globals=names)
        timer.timeit(10)
        loops[who] = math.ceil(0.01 / (timer.timeit(50) / 50))
        jobs[who] = functools.partial(timer.timeit, loops[who])
    with ca.options(threads=1), threadpool_limits(1):
        seconds = race(5, clock=clock, **jobs)
    if " = " not in statement:
        np.testing.assert_allclose(eval(statement, ours), eval(statement, theirs), rtol=1e-12)
    for key, values in theirs.items():
        if isinstance(values, np.ndarray):
            np.testing.assert_array_equal(np.asarray(ours[key]), values)
    our_time, their_time = (seconds[who] / loops[who] * 1e9 for who in ("ours", "numpy"))
    detail = f"{our_time:,.0f} ns against {their_time:,.0f}"
    return Row(name, their_time / our_time, "x NumPy", target, threads=1, detail=detail)


def small_rows(clock):
    x, y = np.array(cube()[0, :60, :60]), np.array(cube()[9, 0, :60])
    for statement, target in {"a[3, 1:-1] = a[4, :-2] + a[4, 2:]": 0.6, "a[7, :] @ b": 0.5}.items():
        theirs, ours = ({"a": make(x), "b": make(y)} for make in (np.array, ca.CompressedArray))
        yield short_row(f"{statement} on 60 x 60", statement, theirs, ours, target, clock)


def element_rows(clock):
    """One element of 128 MiB, so that it is its block that is cached and not the whole array."""
    shapes = [(2**24,), (4096, 4096), (256,) * 3, (64,) * 4, (16, 32, 32, 32, 32)]
    for shape in shapes:
        x = np.array(cube()).reshape(shape)
        a = ca.CompressedArray(x)
        cases = {f"rank {x.ndim}": (x, a)}
        if x.ndim == 3:
            cases["through a view"] = tuple(whole[10:, ::2, 5].T for whole in (x, a))
        for label, (theirs, ours) in cases.items():
            element = f"a[{', '.join('35724'[: theirs.ndim])}]"
            for verb, statement in {"read": element, "write": f"{element} = 0.5"}.items():
                name = f"{verb} one cached element, {label}"
                yield short_row(name, statement, {"a": theirs}, {"a": ours}, 0.4, clock)


def batch_rows(clock, samples=1_000_000):
    """Fresh rows each time, as in training: a repeated batch would sit in the cache."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((samples, 128), "f4")
    a = ca.CompressedArray(x, block_shape=(8, 128))
    batches = np.empty((20, 256), int)

    def draw():
        batches[...] = rng.integers(0, samples, batches.shape)

    def read(table):
        for batch in batches:
            np.asarray(table[batch])

    release_heap()
    before = resident_bytes()
    with ca.options(threads=1):
        seconds = race(5, draw, clock, ours=lambda: read(a), numpy=lambda: read(x))
    held = held_bytes(a) + resident_bytes() - before
    np.testing.assert_array_equal(np.asarray(a[batches[0]]), x[batches[0]])
    ours, theirs = (seconds[who] / len(batches) * 1e6 for who in ("ours", "numpy"))
    detail = f"{ours:,.0f} µs against {theirs:.0f}; {held / MIB:.0f} MiB against {x.nbytes // MIB}"
    name = f"256 random rows of {samples:,} x 128 float32, in blocks of 8 rows"
    yield Row(name, theirs / ours, "x NumPy", 0.25, threads=1, detail=detail)


class Operands:
    """The names in the large statements: `ours`, and `theirs` with the same stored values."""

    def __init__(self, lossy):
        u = np.array(cube())
        v = np.roll(u, (90, 40), (0, 1)).transpose(1, 2, 0).copy()
        self.tolerance = tolerance_of(u) if lossy else None
        store = functools.partial(ca.CompressedArray, tolerance=self.tolerance)
        stored = {
            "u": store(u),
            "v": store(v),
            "out": store(u),
            "narrow": store(v, "f4"),
            "columns": store(v, block_shape=(len(v), 16, 8)),
            "classes": ca.CompressedArray(np.floor(3 * v), "i2"),
        }
        shared = {
            "np": np,
            "plain": v,
            "surface": v[7].copy(),
            "profile": u[:, 0, 0].copy(),
            "points": tuple(np.random.default_rng(0).integers(0, len(u), (3, u.size // 16))),
        }
        self.ours = stored | shared
        self.theirs = {name: np.array(array) for name, array in stored.items()} | shared

    def reset(self):
        self.ours["out"] = self.ours["u"].copy()
        self.theirs["out"][...] = self.theirs["u"]

    def check(self, name):
        ours, theirs = self.ours["result"], self.theirs["result"]
        slack = 1e-5 if theirs.dtype == "f4" else 1e-10
        np.testing.assert_allclose(ours, theirs, slack, slack, err_msg=name, strict=True)
        error = np.abs(np.asarray(self.ours["out"]) - self.theirs["out"]).max()
        assert error <= (self.tolerance or 0), f"{name} is off by {error}"


def execute(statement, names):
    """Run a statement to its end: the result dense, and what it wrote encoded."""
    names["result"] = 0
    exec(statement, names)
    names["result"] = np.asarray(names["result"])
    if isinstance(names["out"], ca.CompressedArray):
        names["out"].flush()


def peak_of(statement, names):
    """Return the bytes that the statement's arrays hold, and the most that running it adds."""
    names.pop("result", None)
    arrays = [names.get(name) for name in compile(statement, "", "exec").co_names]
    arrays = [array for array in arrays if isinstance(array, np.ndarray | ca.CompressedArray)]
    for array in names.values():
        if isinstance(array, ca.CompressedArray):
            array.clear_cache()
    held = sum(map(held_bytes, arrays))
    release_heap()
    before = resident_bytes()
    reset_peak()
    execute(statement, names)
    return held + resident_bytes(peak=True) - before


def compare(name, operands, threads, clock):
    sides = {"ours": operands.ours, "numpy": operands.theirs}
    jobs = {who: functools.partial(execute, LARGE[name], names) for who, names in sides.items()}
    with ca.options(threads=threads, memory=BUDGET), threadpool_limits(threads):
        operands.reset()
        peaks = [peak_of(LARGE[name], names) for names in sides.values()]
        operands.check(name)
        seconds = race(1, operands.reset, clock, **jobs)
    return Comparison(name, seconds["ours"], seconds["numpy"], *peaks)


def large_rows(clock, lossy, names=LARGE, threads=(1, 2)):
    kind = "with a tolerance" if lossy else "lossless"
    runs = {}
    for count in threads:
        operands = Operands(lossy)  # the loops leave them in other blocks
        runs[count] = []
        for name in names:
            runs[count].append(compare(name, operands, count, clock))
            print(runs[count][-1], flush=True)
        targets = (None, None) if count > 1 else (1.3, 0.3) if lossy else (0.8, 0.2)
        yield from speed_rows(f"large statements, {kind}", runs[count], *targets, count)
    if {1, 2} <= runs.keys():
        pairs = zip(runs[1], runs[2], strict=True)
        gains = [one.our_seconds / two.our_seconds for one, two in pairs if one.name in WHOLE]
        if gains:
            gain = statistics.geometric_mean(gains)
            yield Row(f"whole-array statements, {kind}", gain, "x one thread", 1.8, threads=2)


def gil_share(job):
    """Return the share of `job`'s time during which another thread finds the GIL taken.

    That thread naps for a tick at a time. A nap is one voluntary context switch, and each tick of
    waiting for the GIL is one more. A busy machine moves counts less than it does times.
    """
    done, waits = threading.Event(), []

    def switches():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    def probe():
        while not done.is_set():
            before = switches()
            time.sleep(TICK_SECONDS * random.uniform(0.5, 1.5))
            waits.append(max(switches() - before - 1, 0))

    interval, thread = sys.getswitchinterval(), threading.Thread(target=probe)
    sys.setswitchinterval(TICK_SECONDS)
    thread.start()
    try:
        job()
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    held = sum(max(ticks - 1, 1) for ticks in waits if ticks)  # the handover is a switch too
    return held / (held + waits.count(0))


def gil_rows(names=WHOLE):
    operands, shares = Operands(lossy=True), {}
    with ca.options(threads=1, memory=BUDGET):
        for name in names:
            job = functools.partial(execute, LARGE[name], operands.ours)
            job()
            operands.reset()
            shares[name] = 100 * gil_share(job)
            print(f"{name:24}{shares[name]:7.1f} % with the GIL held", flush=True)
    title, worst = "share of a whole-array statement with the GIL held", max(shares, key=shares.get)
    yield Row(f"{title}: mean", statistics.fmean(shares.values()), "%", None, 3, 1)
    yield Row(f"{title}: worst", shares[worst], "%", None, 3, 1, worst)


def parts(clock=time.perf_counter, names=None, threads=(1, 2)):
    """Return each part's rows, not yet measured."""
    return {
        "small": small_rows(clock),
        "elements": element_rows(clock),
        "rows": batch_rows(clock),
        "tolerance": large_rows(clock, True, names or LARGE, threads),
        "lossless": large_rows(clock, False, names or LARGE, threads),
        "gil": gil_rows(names or WHOLE),
    }


def run(chosen=None, **settings):
    warnings.simplefilter("ignore", ca.PerformanceWarning)
    for part, rows in parts(**settings).items():
        if not chosen or part in chosen:
            yield from rows


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.statements", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=", ".join(parts()))
    add("--only", nargs="+", choices=LARGE, metavar="NAME", help=", ".join(LARGE))
    add("--threads", nargs="+", type=int, help="for the large statements; by default 1 and 2")
    add("--cpu-time", action="store_true", help="for a busy machine; one thread by default")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts()):
        parser.error(f"no part {unknown.pop()!r}; choose from {', '.join(parts())}")
    clock = time.process_time if options.cpu_time else time.perf_counter
    threads = options.threads or ((1,) if options.cpu_time else (1, 2))
    for row in run(options.parts, clock=clock, names=options.only, threads=threads):
        print(row, flush=True)


if __name__ == "__main__":
    main()
