"""ZFP and SZ, the guarantee, the advisor, and the in-line compression paper's targets."""

import functools
import itertools
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import iris_sample_data
import numpy as np
import threadpoolctl
import zfpy

import compressed_array as ca
from compressed_array._options import current_options
from compressed_array.interop.formats import open_array

from .bounded_peers import bare_sz
from .codecs import REAL_FIELDS, _windows
from .edit_trials import MODES, count_violations
from .harness import (
    MIB,
    Mirrored,
    Row,
    cube,
    in_fresh_process,
    race,
    reset_peak,
    resident_bytes,
    timed,
    tolerance_of,
)
from .paper.experiments import SETTINGS, TILE, TOLERANCE, check, compressed, pi_matrices, profile


def run(order=4096, blocks=100_000):
    yield from _inline_ratio(order)
    yield from _runtime()
    fields = _fields()
    yield from _cost_of_the_guarantee(fields)
    yield from _advisor(fields)
    yield from _violations(blocks)


def _large_product(n):
    """Multiply the pi matrices, which are never dense until the memory has been measured."""
    before = resident_bytes()
    reset_peak()
    storage = {"codec": SETTINGS["SZ-ABS"], "block_shape": (TILE, TILE), "cache_bytes": 0}
    a = ca.fromfunction(lambda i, j: np.pi * (i + 2 * j) / n, (n, n), **storage)
    b = ca.fromfunction(lambda i, j: np.pi * (2 * i - j) / n, (n, n), **storage)
    run = ca.profile_matmul(a, b, ca.zeros((n, n), **storage), memory="16MiB")
    resident = resident_bytes(peak=True) - before
    check(a, b, run.result)
    assert np.abs(np.asarray(a) - pi_matrices(n)[0]).max() <= TOLERANCE
    return run.inline_compression_ratio, run.scratch_bytes, resident, run.seconds


def _inline_ratio(n):
    ratio, scratch, resident, seconds = in_fresh_process(_large_product, n)
    dense = 3 * 8 * n * n
    yield Row(
        f"in-line ratio, pi matrices, n = {n}, SZ",
        ratio,
        "x",
        at_least=300,
        detail=f"{dense / ratio / MIB:.2f} MiB of {dense / MIB:.0f}; beside it, with memory=16MiB, "
        f"scratch {scratch / MIB:.1f} MiB, resident +{resident / MIB:.1f} MiB; {seconds:.1f} s",
    )
    ratio, name, blocks = max(
        (profile(100, codec, blocks=blocks).inline_compression_ratio, name, blocks)
        for name, codec in SETTINGS.items()
        for blocks in (5, 10, 20, 50, 100, 200)
    )
    detail = f"{name}, {blocks} 1-D blocks a matrix; the paper reports over 300"
    yield Row("best in-line ratio, pi matrices, n = 100", ratio, "x", detail=detail)


def _runtime(n=1000):
    dense_a, dense_b, _ = pi_matrices(n)
    dense_c = np.empty((n, n))
    for name, threads in itertools.product(("Quantize", "SZ-ABS"), {1, current_options().threads}):
        a, b, c = compressed(n, SETTINGS[name], transposed=False)
        with ca.options(threads=threads), threadpoolctl.threadpool_limits(threads):
            run = ca.profile_matmul(a, b, c)
            seconds = race(
                9,
                ours=lambda a=a, b=b, c=c: ca.matmul(a, b, out=c),
                blas=lambda: np.matmul(dense_a, dense_b, out=dense_c),
            )
        check(a, b, c)
        assert run.inline_compression_ratio > 3
        yield Row(
            f"product of the pi matrices, n = {n}, {name}",
            seconds["ours"] / seconds["blas"],
            "x BLAS's time",
            at_most=2 if name == "Quantize" else None,
            threads=threads,
            detail=f"{seconds['ours'] * 1e3:.0f} ms against {seconds['blas'] * 1e3:.0f}; in-line "
            f"ratio {run.inline_compression_ratio:.1f}, scratch {run.scratch_bytes / MIB:.1f} MiB",
        )


def _fields():
    """Return the turbulence field, and the real ones that have no fill values."""
    fields = {"turbulence": np.array(cube())}
    for file, variable in REAL_FIELDS.items():
        with open_array(Path(iris_sample_data.path, file), variable) as source:
            if (values := source[...]).max() < 1e19:
                fields[variable] = values
    return fields


def _cost_of_the_guarantee(fields):
    for kind, bare in (ca.ZFP, zfpy.compress_numpy), (ca.SZ, bare_sz):
        costs = {}
        for name, values in fields.items():
            tolerance = tolerance_of(values)
            a = ca.CompressedArray(values, codec=kind(tolerance=tolerance))
            assert np.abs(np.asarray(a) - values).max() <= tolerance
            blocks = (np.ascontiguousarray(b) for b in _windows(values))
            costs[name] = a.compressed_nbytes / sum(len(bare(b, tolerance)) for b in blocks) - 1
        yield Row(
            f"cost of the guarantee, {kind.__name__}, worst field",
            100 * max(costs.values()),
            "% more bytes",
            at_most=10,
            detail="block table included, against the library on the same blocks: "
            + ", ".join(f"{name} {100 * cost:.2f}" for name, cost in costs.items()),
        )


def _advisor(fields):
    errors, seconds = [], []
    for values, access in itertools.product(fields.values(), ("rows", "stencil")):
        start = time.perf_counter()
        advice = ca.advise(values, tolerance=tolerance_of(values), access=access)
        seconds.append(time.perf_counter() - start)
        for row in advice.best, max(advice, key=lambda row: row.ratio):
            actual = ca.CompressedArray(values, **row.options).compression_ratio
            errors.append(abs(row.ratio / actual - 1))
    huge = Mirrored((10_000,) * 3)
    seconds.append(timed(lambda: ca.advise(huge, tolerance=tolerance_of(cube()))))
    detail = f"the best and the smallest row, on {', '.join(fields)}"
    yield Row(
        "advisor's worst error in the ratio", 100 * max(errors), "%", at_most=15, detail=detail
    )
    yield Row("advisor's longest time", max(seconds), "s", at_most=3, detail="up to 7.3 TiB")


def _violations(blocks, seeds=200):
    with ProcessPoolExecutor(current_options().threads, get_context("spawn")) as pool:
        for kind, mode in MODES:
            piece = functools.partial(count_violations, kind, mode, blocks // seeds)
            yield _violation_row(kind, mode, blocks, sum(pool.map(piece, range(seeds))))


def _violation_row(kind, mode, blocks, count):
    detail = f"{blocks:,} generated blocks, in sequences of up to 6 edits"
    return Row(f"bound violations, {kind.__name__}({mode})", count, "", at_most=0, detail=detail)
