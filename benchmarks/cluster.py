"""Compressed chunks on two Dask worker processes, against plain Dask on the same ones."""

import contextlib
import functools
import tempfile
import time

import dask
import dask.array as da
import dask.graph_manipulation
import numba
import numpy as np
from distributed import Client, LocalCluster, wait

import compressed_array as ca

from .harness import MIB, Row, cube, race, resident_bytes, tolerance_of

SLAB = 64  # planes of the cube in a chunk
STEPS = 32


@contextlib.contextmanager
def two_workers(limit):
    with (
        tempfile.TemporaryDirectory() as spill,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=spill,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def read_slab(path, offset, block_id=None):
    """Return a chunk of the mirrored field. A memmap's pages would count against the worker."""
    turn, slab = divmod(block_id[0], 256 // SLAB)
    flips = [1 - 2 * (k % 2) for k in (turn, *block_id[1:])]
    first = SLAB * slab if flips[0] > 0 else 256 - SLAB * (slab + 1)
    values = np.fromfile(path, count=SLAB * 256**2, offset=offset + first * 8 * 256**2)
    return values.reshape(SLAB, 256, 256)[:: flips[0], :: flips[1], :: flips[2]]


def mirrored(shape):
    chunks = da.core.normalize_chunks((SLAB, 256, 256), shape)
    read = functools.partial(read_slab, str(cube().filename), cube().offset)
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0, 0)), name=f"field-{shape}")


def held(x):
    wait(x := x.persist())
    return x


def spilled(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


def sent(dask_worker):
    return dask_worker.transfer_outgoing_bytes_total


def holding():
    tolerance = tolerance_of(cube())
    stored = np.asarray(ca.CompressedArray(cube(), tolerance=tolerance))
    with two_workers("1GiB") as client:
        d = held(ca.compress_chunks(mirrored((1280, 1024, 1024)), tolerance=tolerance))
        start = time.perf_counter()
        total = d.sum().compute()
        seconds = time.perf_counter() - start
        found = dask.compute(d.max(), d.std(), (d * d).mean())
        expected = stored.max(), stored.std(), (stored * stored).mean()
        np.testing.assert_allclose((total, *found), (80 * stored.sum(), *expected), 1e-9, 1e-6)
        counted = sum(client.nbytes(summary=False).values())
        peak = max(client.run(resident_bytes, peak=True).values())
        yield Row(
            "spilled by two workers of 1 GiB that hold and reduce 10 GiB",
            sum(client.run(spilled).values()) / MIB,
            "MiB",
            at_most=0,
            threads=2,
            detail=f"{counted / MIB:.0f} MiB of chunks; the larger worker peaks at "
            f"{peak / MIB:.0f} MiB; a sum takes {seconds:.2f} s",
        )


def matmul_traffic(client):
    x = cube().reshape(4096, 4096)
    tolerance = tolerance_of(x)
    stored = np.asarray(ca.CompressedArray(x, tolerance=tolerance))
    expected = stored[::511] @ stored.T

    def traffic(multiply, a):
        b = held(a.T.map_blocks(lambda chunk: chunk.copy()))
        before = sum(client.run(sent).values())
        product = held(multiply(a, b))
        moved = sum(client.run(sent).values()) - before
        np.testing.assert_allclose(product[::511].compute(), expected, atol=1e-8)
        return moved

    tiles = client.scatter(
        [stored[region] for region in da.core.slices_from_chunks([[1024] * 4] * 2)]
    )
    tiles = [da.from_delayed(tile, (1024, 1024), float) for tile in tiles]
    plain = held(da.block([tiles[k : k + 4] for k in range(0, 16, 4)]))
    compressed = held(ca.compress_chunks(plain, tolerance=tolerance))
    runs = [(traffic(ca.matmul, compressed), traffic(da.matmul, plain)) for _ in range(3)]
    ours, theirs = np.median(runs, axis=0)
    yield Row(
        "bytes between workers in a product of 4096 x 4096 matrices",
        ours / theirs,
        "x Dask",
        at_most=0.2,
        threads=2,
        detail=f"{ours / MIB:.1f} MiB against {theirs / MIB:.0f} MiB",
    )


def heat(u):
    return 0.4 * u[0, 0, 0] + 0.1 * (
        u[-1, 0, 0] + u[1, 0, 0] + u[0, -1, 0] + u[0, 1, 0] + u[0, 0, -1] + u[0, 0, 1]
    )


def numpy_step(u):
    new, i = u.copy(), slice(1, -1)
    new[i, i, i] = 0.4 * u[i, i, i] + 0.1 * (
        u[:-2, i, i] + u[2:, i, i] + u[i, :-2, i] + u[i, 2:, i] + u[i, i, :-2] + u[i, i, 2:]
    )
    return new


@numba.njit(nogil=True)
def _compiled_step(u):
    new, (depth, height, width) = np.empty_like(u), u.shape
    for z in range(depth):
        for y in range(height):
            if z in (0, depth - 1) or y in (0, height - 1):
                for x in range(width):
                    new[z, y, x] = u[z, y, x]
                continue
            new[z, y, 0], new[z, y, -1] = u[z, y, 0], u[z, y, -1]
            for x in range(1, width - 1):
                across = u[z - 1, y, x] + u[z + 1, y, x] + u[z, y - 1, x] + u[z, y + 1, x]
                new[z, y, x] = 0.4 * u[z, y, x] + 0.1 * (across + u[z, y, x - 1] + u[z, y, x + 1])
    return new


def numba_step(u):
    """This is pickled by name, so each worker compiles once."""
    return _compiled_step(np.ascontiguousarray(u))


def stencil_speed():
    plain = held(mirrored((512, 256, 256))[:, :128].rechunk({0: 128}))
    lossless = held(ca.compress_chunks(plain))
    lossy = held(ca.compress_chunks(plain, tolerance=tolerance_of(cube())))

    def overlapped(step):
        u = plain
        for _ in range(STEPS):
            u = u.map_overlap(step, depth={0: 1}, boundary="none", meta=u._meta)
        return u

    def blocked(u):
        return ca.stencil(u, heat, STEPS).result

    def timed(build, argument):
        def contender():
            # A new name each time, or the workers would hand back the last result.
            held(dask.graph_manipulation.clone(build(argument), omit=[plain, lossless, lossy]))

        return contender

    exact = held(overlapped(numba_step))
    for result in (overlapped(numpy_step), blocked(lossless)):
        assert (result == exact).all().compute()
    passes = -(-STEPS // ca.stencil(lossy, heat, STEPS).plan.time_block)
    assert abs(blocked(lossy) - exact).max().compute() <= (passes + 1) * tolerance_of(cube())
    del exact, result
    seconds = race(
        3,
        NumPy=timed(overlapped, numpy_step),
        Numba=timed(overlapped, numba_step),
        lossless=timed(blocked, lossless),
        lossy=timed(blocked, lossy),
    )
    for chunks, peer in (("lossless", "NumPy"), ("lossless", "Numba"), ("lossy", "Numba")):
        yield Row(
            f"{STEPS} steps on {chunks} chunks, against a `map_overlap` of {peer} for each",
            seconds[peer] / seconds[chunks],
            "x Dask",
            at_least=3,
            threads=2,
            detail=f"512 x 128 x 256: {seconds[chunks]:.2f} s against {seconds[peer]:.2f} s",
        )


def run():
    yield from holding()
    with two_workers("4GiB") as client:
        yield from matmul_traffic(client)
        yield from stencil_speed()
