"""`map_overlap` beside SciPy on the dense volume, and beside Dask's `map_overlap` over Zarr."""

import functools
import hashlib
import math

import dask.array as da
import numpy as np
import zarr
from scipy import ndimage

import compressed_array as ca

from .harness import (
    MIB,
    Row,
    cube,
    in_fresh_process,
    release_heap,
    reset_peak,
    resident_bytes,
    timed,
)

THREADS = 2
BUDGET = 128 * MIB
CHUNKS = (128, 128, 128)
FILTERS = {
    "Gaussian, sigma 2": (functools.partial(ndimage.gaussian_filter, sigma=2), 8),
    "median of 3 x 3 x 3": (functools.partial(ndimage.median_filter, size=3), 1),
}


def _slabs(shape):
    """Yield a microscope's volume by slabs: the mirrored field, with noise in its counts."""
    field, generator = cube(), np.random.default_rng(0)
    low, span = field.min(), np.ptp(field)
    widths = [(0, 0), *[(0, max(0, n - 256)) for n in shape[1:]]]
    for start in range(0, shape[0], CHUNKS[0]):
        planes = np.arange(start, min(shape[0], start + CHUNKS[0])) % 512
        counts = (field[np.minimum(planes, 511 - planes)] - low) * (4000 / span) + 100
        slab = np.pad(counts.astype("u2"), widths, "symmetric")[:, : shape[1], : shape[2]]
        yield slice(start, start + len(slab)), slab + generator.integers(0, 16, slab.shape, "u2")


def _measure(contender, name, shape):
    """Return the seconds, the growth of memory beyond the result, its bytes and its digest."""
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
        with ca.options(threads=THREADS, memory=BUDGET):
            ca.map_overlap(function, volume, halo=halo, out=out)

    def dask():
        tiles = da.from_zarr(volume).map_overlap(function, halo, "none", dtype="u2")
        da.store(tiles, out, lock=False, scheduler="threads", num_workers=THREADS)

    job = {"ours": ours, "SciPy": lambda: function(volume, output=out), "Dask": dask}[contender]
    release_heap()
    before = resident_bytes()
    reset_peak()
    seconds = timed(job)
    growth = resident_bytes(peak=True) - before
    held = {"ours": "compressed_nbytes", "SciPy": "nbytes", "Dask": "nbytes_stored"}[contender]
    stored = getattr(out, held)() if contender == "Dask" else getattr(out, held)
    digest = hashlib.sha256()
    for start in range(0, shape[0], CHUNKS[0]):
        digest.update(np.ascontiguousarray(out[start : start + CHUNKS[0]]))
    return seconds, max(0, growth - stored), stored, digest.digest()


def run(shape=(1024, 1024, 1024), names=tuple(FILTERS)):
    for name in names:
        title = f"{name}, {2 * math.prod(shape) / MIB:.0f} MiB of uint16"
        seconds, scratch, stored, digest = in_fresh_process(_measure, "ours", name, shape)
        detail = f"beyond a result of {stored / MIB:.0f} MiB"
        yield Row(f"{title}: memory", scratch / MIB, "MiB", None, BUDGET / MIB, THREADS, detail)
        for peer, target in (("SciPy", 1.5), ("Dask", 3)):
            theirs, scratch, stored, wanted = in_fresh_process(_measure, peer, name, shape)
            assert digest == wanted, f"{name} differs from {peer}'s"
            detail = (
                f"{seconds:.1f} s against {theirs:.1f}, which takes {scratch / MIB:.0f} MiB "
                f"beyond a result of {stored / MIB:.0f}"
            )
            yield Row(
                f"{title}: speed", theirs / seconds, f"x {peer}", target, None, THREADS, detail
            )
