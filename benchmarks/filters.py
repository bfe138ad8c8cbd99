"""`map_overlap` beside SciPy on the dense volume, and beside Dask's `map_overlap` over Zarr.

The Gaussian has sigma 2, and the median 3 x 3 x 3 points.
The volume has 96 MiB; `python -m benchmarks.filters --full` takes 2 GiB.
Processor times are those of one thread.
"""

import functools
import math
import time

import dask.array as da
import numpy as np
import xxhash
import zarr
from scipy import ndimage

import compressed_array as ca

from .harness import MIB, Row, cube, in_fresh_process, print_rows, with_growth

BUDGET = 128 * MIB
CHUNKS = (128, 128, 128)
FILTERS = {
    "Gaussian": (functools.partial(ndimage.gaussian_filter, sigma=2), 8),
    "median": (functools.partial(ndimage.median_filter, size=3), 1),
}


def _slabs(shape):
    """Yield a microscope's volume by slabs: the mirrored field, with noise in its counts."""
    field = cube()
    noise = np.random.default_rng(0).integers(0, 16, (CHUNKS[0], *shape[1:]), "u2")
    low, span = field.min(), np.ptp(field)
    widths = [(0, 0), *[(0, max(0, n - 256)) for n in shape[1:]]]
    for start in range(0, shape[0], CHUNKS[0]):
        planes = np.arange(start, min(shape[0], start + CHUNKS[0])) % 512
        counts = (field[np.minimum(planes, 511 - planes)] - low) * (4000 / span) + 100
        slab = np.pad(counts.astype("u2"), widths, "symmetric")[:, : shape[1], : shape[2]]
        yield slice(start, start + len(slab)), slab + noise[: len(slab)]


def _measure(contender, name, shape, threads, clock):
    """Return wall and processor seconds, memory beyond the result, its bytes and its digest."""
    function, halo = FILTERS[name]
    volume, out = (
        {
            "ours": lambda: ca.zeros(shape, "u2"),
            "SciPy": lambda: np.zeros(shape, "u2"),
            "Dask": lambda: zarr.create_array({}, shape=shape, dtype="u2", chunks=CHUNKS),
        }[contender]()
        for _ in range(2)
    )
    for planes, slab in _slabs(shape):
        volume[planes] = slab

    def ours():
        with ca.options(threads=threads, memory=BUDGET):
            ca.map_overlap(function, volume, halo=halo, out=out)

    def dask():
        tiles = da.from_zarr(volume).map_overlap(function, halo, "none", dtype="u2")
        da.store(tiles, out, lock=False, scheduler="threads", num_workers=threads)

    job = {"ours": ours, "SciPy": lambda: function(volume, output=out), "Dask": dask}[contender]
    start = time.process_time()
    _, seconds, growth = with_growth(job, clock)
    busy = time.process_time() - start
    held = {"ours": "compressed_nbytes", "SciPy": "nbytes", "Dask": "nbytes_stored"}[contender]
    stored = getattr(out, held)() if contender == "Dask" else getattr(out, held)
    digest = xxhash.xxh3_128()
    for start in range(0, shape[0], CHUNKS[0]):
        digest.update(np.ascontiguousarray(out[start : start + CHUNKS[0]]))
    return seconds, busy, max(0, growth - stored), stored, digest.digest()


def run(names=FILTERS, full=False, clock=time.perf_counter):
    shape = (1024, 1024, 1024) if full else (192, 512, 512)
    threads = 2 if clock is time.perf_counter else 1
    for name in names:
        title = f"{name}, {2 * math.prod(shape) / MIB:.0f} MiB of uint16"
        measure = functools.partial(in_fresh_process, _measure)
        seconds, our_busy, scratch, stored, digest = measure("ours", name, shape, threads, clock)
        detail = f"beyond a result of {stored / MIB:.0f} MiB"
        yield Row(f"{title}: memory", scratch / MIB, "MiB", None, BUDGET / MIB, threads, detail)
        for peer, target in (("SciPy", 1.5), ("Dask", 3)):
            theirs, busy, scratch, stored, wanted = measure(peer, name, shape, threads, clock)
            assert digest == wanted, f"{name} differs from {peer}'s"
            detail = (
                f"{seconds:.1f} s against {theirs:.1f} (of processors, {our_busy:.1f} against "
                f"{busy:.1f}), which takes {scratch / MIB:.0f} MiB beyond a result of "
                f"{stored / MIB:.0f}"
            )
            yield Row(
                f"{title}: speed", theirs / seconds, f"x {peer}", target, None, threads, detail
            )


if __name__ == "__main__":
    print_rows(run, FILTERS, __doc__)
