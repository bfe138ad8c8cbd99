"""MappedFlashArray against the disk itself, zarr with ZFP, and NumPy's matmul in RAM."""

import math
import os
import shutil
import subprocess
import time

import numpy as np

import compressed_array as ca

from .harness import (
    MIB,
    SCRATCH,
    Row,
    cube,
    in_fresh_process,
    race,
    reset_peak,
    resident_bytes,
    timed,
    tolerance_of,
)

BUDGET = 256 * MIB
FOLDER = SCRATCH / "flash"


def slab():
    """Return 128 MiB of the field. An array is this, mirrored again and again along axis 0."""
    return np.array(cube())


def fill(array, values):
    side = len(values)
    for number, start in enumerate(range(0, array.shape[0], side)):
        array[start : start + side] = values[:: -1 if number % 2 else 1]


def write(path, shape, values, **storage):
    with ca.MappedFlashArray.create(path, shape, "f8", **storage) as f:
        fill(f, values)


def check_sum(path, expected, **opening):
    with ca.MappedFlashArray.open(path, **opening) as f:
        assert math.isclose(f.sum(), expected, rel_tol=1e-9)


def dd(*operands):
    subprocess.run(["dd", "bs=4M", "status=none", *operands], check=True)


def dd_write(path, nbytes):
    dd("if=/dev/zero", f"of={path}", f"count={nbytes // (4 * MIB)}", "oflag=direct", "conv=fsync")


def drop_from_page_cache(*files):
    for file in files:
        descriptor = os.open(file, os.O_RDONLY)
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def zarr_seconds(values, tolerance):
    """Return the time of a sum over one slab's worth of a cold Zarr store, on Dask's threads."""
    import dask.array
    import zarr
    from numcodecs import ZFPY

    path = FOLDER / "zfp.zarr"
    compressor = ZFPY(tolerance=tolerance)
    settings = {"chunks": (64, 128, 128), "compressors": compressor, "zarr_format": 2}
    fill(zarr.create_array(path, shape=(512, 256, 256), dtype="f8", **settings), values)

    def total():
        drop_from_page_cache(*path.iterdir())
        found = dask.array.from_zarr(str(path)).sum().compute()
        assert abs(found - 2 * values.sum()) <= 2 * values.size * tolerance

    return race(2, total=total)["total"] / 2


def sweeps(gib):
    values = slab() + 10
    repeats = round(gib * 2**30 / values.nbytes)
    shape, nbytes = (256 * repeats, 256, 256), repeats * values.nbytes
    raw, lossy = FOLDER / "raw.ca", FOLDER / "quantize.ca"
    tolerance, total = tolerance_of(values), repeats * values.sum()
    rounded = repeats * np.asarray(ca.CompressedArray(values, tolerance=tolerance)).sum()

    def delete_raw():
        raw.unlink(missing_ok=True)
        os.sync()

    def cold_mmap():
        drop_from_page_cache(raw)
        check_sum(raw, total, io="mmap")

    def ours(work, *arguments, threads):
        def run():
            with ca.options(memory=BUDGET, threads=threads):
                work(*arguments)

        return run

    with ca.options() as options:
        counts = sorted({options.threads, 1}, reverse=True)
    writers = {f"write{n}": ours(write, raw, shape, values, threads=n) for n in counts}
    # The last writer's file stays, for the readers.
    seconds = race(3, delete_raw, dd_write=lambda: dd_write(raw, nbytes), **writers)
    write(lossy, shape, values, tolerance=tolerance)
    seconds |= race(
        3,
        dd_read=lambda: dd(f"if={raw}", "of=/dev/null", "iflag=direct"),
        **{f"read{n}": ours(check_sum, raw, total, threads=n) for n in counts},
        **{f"quantize{n}": ours(check_sum, lossy, rounded, threads=n) for n in counts},
    )
    seconds |= race(1, **{f"mmap{counts[0]}": ours(cold_mmap, threads=counts[0])})
    drop_from_page_cache(raw)
    seconds["zarr"] = repeats * zarr_seconds(values, tolerance)

    def rows(name, work, peer, unit, at_least=None, counts=counts):
        for n in counts:
            rates = [f"{nbytes / seconds[key] / 1e9:.2f}" for key in (f"{work}{n}", peer)]
            detail = f"{gib:g} GiB, {' against '.join(rates)} GB/s"
            detail += " (zarr on 256 MiB)" * (peer == "zarr")
            ratio = seconds[peer] / seconds[f"{work}{n}"]
            target = at_least if n == counts[0] else None
            yield Row(name, ratio, unit, at_least=target, threads=n, detail=detail)

    yield from rows("flash write, Raw", "write", "dd_write", "x dd", 0.85)
    yield from rows("flash sum, Raw", "read", "dd_read", "x dd", 0.85)
    yield from rows("flash sum, Raw, io='mmap', cold", "mmap", "dd_read", "x dd", None, counts[:1])
    yield from rows("flash sum, Quantize", "quantize", "dd_read", "x dd", 5)
    yield from rows("flash sum, Quantize", "quantize", "zarr", "x zarr with ZFP", 8, counts[:1])
    yield memory_row("flash sum and update, resident", in_fresh_process(sweep_memory, raw), BUDGET)
    raw.unlink()


def memory_row(name, nbytes, budget):
    detail = f"{nbytes / MIB:.0f} of {budget / MIB:.0f} MiB"
    return Row(name, nbytes / budget, "x budget", at_most=1.1, detail=detail)


def peak_growth(work):
    before = resident_bytes()
    reset_peak()
    work()
    return resident_bytes(peak=True) - before


def sweep_memory(path):
    def work():
        with ca.options(memory=BUDGET), ca.MappedFlashArray.open(path, "r+") as f:
            before = f.sum()
            f *= 2
            assert math.isclose(f.sum(), 2 * before)

    return peak_growth(work)


def multiply(n, budget):
    """Multiply the two files into a third, and return the bytes read."""
    with (
        ca.options(memory=budget),
        ca.MappedFlashArray.open(FOLDER / "a.ca") as a,
        ca.MappedFlashArray.open(FOLDER / "b.ca") as b,
        ca.MappedFlashArray.create(FOLDER / "c.ca", (n, n), "f8", overwrite=True) as c,
    ):
        ca.matmul(a, b, out=c)
        return sum(f.stats.bytes_read for f in (a, b, c))


def multiply_and_measure(n, budget):
    found = []
    nbytes = peak_growth(lambda: found.extend([time.perf_counter(), multiply(n, budget)]))
    return time.perf_counter() - found[0], found[1], nbytes


def product(n):
    budget = BUDGET * n**2 // 8192**2
    a, b = np.random.default_rng(0).standard_normal((2, n, n))
    for name, values in (("a.ca", a), ("b.ca", b)):
        ca.MappedFlashArray.from_array(FOLDER / name, values).close()
    expected = np.ones((n, n))
    ours, numpy = [], []
    for _ in range(2):
        numpy.append(timed(lambda: np.matmul(a, b, out=expected)))
        seconds, read, resident = in_fresh_process(multiply_and_measure, n, budget)
        ours.append(seconds)
    with ca.MappedFlashArray.open(FOLDER / "c.ca") as c:
        assert np.allclose(np.asarray(c), expected, atol=1e-8)
    detail = f"n = {n}, {np.mean(ours):.1f} against {np.mean(numpy):.1f} s"
    with ca.options() as options:
        ratio = sum(numpy) / sum(ours)
        yield Row("flash matmul", ratio, "x NumPy", 0.85, threads=options.threads, detail=detail)
    bound = 8 * 2 * n**3 / math.sqrt(budget / 8)
    detail = f"{read / MIB:.0f} MiB"
    yield Row("flash matmul, bytes read", read / bound, "x 2n^3/sqrt(M)", None, 1.5, detail=detail)
    yield memory_row("flash matmul, resident", resident, budget)


def run(gib=4, n=8192):
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    try:
        if gib:
            yield from sweeps(gib)
        if n:
            yield from product(n)
    finally:
        shutil.rmtree(FOLDER)
