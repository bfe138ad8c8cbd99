"""On worker processes of our own, on loopback."""

import os
import pickle
import signal
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import compressed_array as ca
from benchmarks.cluster import spilled
from compressed_array._options import current_options
from compressed_array.interop.dask.tasks import carried
from tests.kit import assert_same
from tests.stencil.oracle import heat, noise, sweeps

LIMIT = 2**31
FIELD = np.sin(np.indices((1024, 1024)).sum(axis=0) / 90)
STORED = np.asarray(ca.CompressedArray(FIELD, tolerance=1e-3))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=LIMIT,
            local_directory=str(tmp_path_factory.mktemp("workers")),
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster, in_this_thread):
    cluster.wait_for_workers(2)
    with dask.config.set(scheduler=cluster):
        yield cluster


def persisted(client, x):
    """Return `x` computed, with its chunks dealt to the workers in turn."""
    workers = sorted(client.nthreads())
    futures = [
        client.compute(chunk, workers=workers[k % 2])
        for k, chunk in enumerate(x.to_delayed().ravel())
    ]
    client.gather(futures)
    keys = [(name := "dealt-" + x.name, *index) for index in np.ndindex(x.numblocks)]
    return da.Array(dict(zip(keys, futures, strict=True)), name, x.chunks, meta=x._meta), futures


def field():
    return ca.compress_chunks(da.from_array(FIELD, 512), tolerance=1e-3)


def counted(client, futures):
    sizes = client.nbytes([future.key for future in futures], summary=False)
    return sum(sizes.values())


def test_chunks_are_small_in_memory_on_the_wire_and_spilled(client):
    d, futures = persisted(client, field())
    true = sum(len(pickle.dumps(chunk)) for chunk in client.gather(futures))
    assert true < FIELD.nbytes / 10
    assert counted(client, futures) == pytest.approx(true, rel=0.1)

    def received(dask_worker):
        return sum(entry["total"] for entry in dask_worker.transfer_incoming_log)

    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()
        return spilled(dask_worker)

    before = sum(client.run(received).values())
    assert (d * d.T[::-1]).sum().compute() == pytest.approx((STORED * STORED.T[::-1]).sum())
    assert 0 < sum(client.run(received).values()) - before < 1.2 * true
    assert 0.9 * true < sum(client.run(spill).values()) < 2.2 * true
    assert_same(d.compute(), STORED)


def test_results_are_evaluated_where_they_are_computed(client):
    d = (field() * 3 + 1).persist()
    futures = client.futures_of(d)
    facts = client.gather(
        client.map(lambda c: (c._buffer.is_deferred, c.compressed_nbytes), futures)
    )
    assert not any(deferred for deferred, _ in facts)
    assert counted(client, futures) == pytest.approx(
        sum(size for _, size in facts), rel=0.1, abs=2048 * len(facts)
    )
    assert_same(d.compute(), STORED * 3 + 1)


def test_options_travel_in_the_graph(client):
    with ca.options(threads=77, memory="33MiB", tolerance=0.5):
        chosen = carried(current_options)
        product = ca.matmul(field(), field())
    there = client.submit(chosen).result()
    assert (there.threads, there.memory, there.tolerance) == (77, 33 * 2**20, 0.5)
    there = client.submit(carried(current_options)).result()
    assert (there.threads, there.tolerance) == (1, None) and there.memory <= LIMIT // 4
    result = ca.asarray(product)
    assert result.tolerance == 0.5
    assert_same(result, STORED @ STORED, atol=0.5 + 1e-9)


def test_workers_read_one_file(client, tmp_path):
    path = tmp_path / "field.ca"
    ca.MappedFlashArray.from_array(path, field(), tolerance=1e-3).close()
    with ca.MappedFlashArray.open(path) as f:
        d = ca.to_dask(f, 256)
        assert len(pickle.dumps(d)) < f.compressed_nbytes / 10
        dealt, futures = persisted(client, d)
        assert len({w for ws in client.who_has(futures).values() for w in ws}) == 2
        assert_same(ca.asarray(dealt), STORED)
        assert f.stats.decodes == 0
        assert da.from_array(f, 512).max().compute() == STORED.max()
    with ca.MappedFlashArray.open(path, "r+") as f:  # no worker still holds it
        f[...] = ca.to_dask(f, 512) * 2
        assert_same(f, STORED * 2)


@pytest.mark.parametrize("method", ["tasks", "p2p"])
def test_rechunking(client, method):
    result = field().rechunk((300, -1), method=method).compute()
    assert result.tolerance == 1e-3
    assert_same(result, STORED)


def test_errors_reach_the_caller(client):
    with pytest.raises(ValueError, match="filled"):
        ca.CompressedArray(da.ma.masked_less(da.ones(10, chunks=5), 2))


def test_a_worker_is_killed_in_the_middle_of_a_stencil(client, tmp_path):
    x, held, go = noise((128, 96)), tmp_path / "held", tmp_path / "go"
    plan = ca.StencilPlan(block_shape=(1, 1), time_block=3, inner_shape=(1, 1))

    def hold(chunk, block_id=None):
        if block_id == (1, 1) and not go.exists():
            Path(f"{held}.new").write_text(str(os.getpid()))
            os.rename(f"{held}.new", held)
            while not go.exists():
                time.sleep(0.01)
        return chunk

    def six_steps(u):
        return ca.stencil(u, heat(2), 6, boundary="periodic", plan=plan).result

    half = six_steps(ca.to_dask(ca.CompressedArray(x), 32))
    future = client.compute(six_steps(half.map_blocks(hold, meta=half._meta)))
    ours = set(client.run(os.getpid).values())
    while not held.exists():
        assert not future.done()
        time.sleep(0.01)
    victim = int(held.read_text())
    assert victim in ours
    os.kill(victim, signal.SIGKILL)
    go.touch()
    assert_same(future.result(), sweeps(x, heat(2), 12, boundary="periodic"))
    assert victim not in client.run(os.getpid).values()
