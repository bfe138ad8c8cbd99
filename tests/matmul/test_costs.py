"""The paper's schedule, and the model of both schedules' compressor calls."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from compressed_array.functions.products import contracting as products
from tests.kit import assert_same, pairs, sample
from tests.matmul.test_matmul import plans

sides = st.integers(1, 7)


def test_the_papers_counts():
    x, y = sample((100, 100)), sample((100, 100), seed=1)
    rows = {"block_length": 100, "cache_bytes": 800, "codec": ca.Raw}
    a, b, turned = (
        ca.CompressedArray(v, transposed=t, **rows) for v, t in [(x, False), (y, False), (y, True)]
    )
    assert ca.predict_matmul(a, b, schedule="rowwise") == ((0, 0, 100), (100, 1_000_000, 0))
    c = ca.matmul(a, turned, schedule="rowwise")
    assert (c.stats.encodes, a.stats.decodes, turned.stats.decodes) == (100, 100, 10_000)
    assert_same(c, x @ y)


def test_a_column_of_row_blocks_decodes_every_one():
    rows = {"block_shape": (1, 30), "cache_bytes": 240, "tolerance": 0.25}
    a, b = (ca.CompressedArray(sample((30, 30), seed=seed), **rows) for seed in (0, 1))
    c = ca.matmul(a, b, ca.zeros((30, 30), **rows), schedule="rowwise")
    assert (c.stats.encodes, a.stats.decodes, b.stats.decodes) == (30, 30, 30**3)
    assert b.stats.peak_decoded_bytes == 240


@given(st.data(), sides, sides, sides, st.sampled_from(["rowwise", "tiled"]))
def test_the_model_is_exact(data, m, k, n, schedule):
    (a, x), (b, y), (out, _) = (data.draw(pairs(s, ["f8"])) for s in [(m, k), (k, n), (m, n)])
    if data.draw(st.booleans()):
        a[0, 0] = x[0, 0] = 5
        assert b[-1, 0] == y[-1, 0]
    out = data.draw(
        st.sampled_from([None, out, ca.zeros((m, n), block_shape=(2, 2), cache_bytes=0)])
    )
    plan = data.draw(st.none() | plans) if schedule == "tiled" else None
    if plan and m == k == n and data.draw(st.booleans()):
        b, y = a, x
    predicted = ca.predict_matmul(a, b, out, schedule=schedule, plan=plan)
    profile = ca.profile_matmul(a, b, out, schedule=schedule, plan=plan)
    assert profile.counts == predicted
    assert_same(profile.result, x @ y)


@pytest.mark.parametrize("layout", [{"block_shape": (100, 70)}, {"block_length": 1000}, {}])
@pytest.mark.parametrize("b_shape", [(600, 500), (600,)])
@pytest.mark.parametrize(("threads", "cache"), [(1, 2**16), (2, 2**20), (7, 2**24)])
def test_the_model_is_exact_for_tuned_plans_and_decodes_nothing(
    layout, b_shape, threads, cache, monkeypatch
):
    monkeypatch.setattr(products, "_cache_bytes", lambda: cache)
    a = ca.CompressedArray(sample((400, 600)), tolerance=0.25, **layout)
    b = ca.CompressedArray(sample(b_shape), tolerance=0.25)
    a.stats.reset()
    with ca.options(threads=threads):
        predicted = ca.predict_matmul(a, b, memory="4MiB")
        assert a.stats.decodes == b.stats.decodes == 0
        assert predicted == ca.profile_matmul(a, b, memory="4MiB").counts


def test_the_ratio_and_the_time_split_come_from_the_arrays():
    rows = {"block_shape": (1, 20), "cache_bytes": 160, "tolerance": 0.01}
    arrays = [ca.CompressedArray(sample((20, 20), seed=seed), **rows) for seed in range(3)]
    profile = ca.profile_matmul(*arrays, schedule="rowwise")
    stored = sum(x.compressed_nbytes for x in arrays)
    assert profile.inline_compression_ratio == 3 * 3200 / (stored + 3 * 160)
    in_codecs = sum(x.stats.codec_seconds for x in arrays)
    assert 0 < in_codecs == pytest.approx(profile.seconds - profile.kernel_seconds)


def test_rowwise_in_place():
    x = sample((6, 6))
    a = ca.CompressedArray(x, block_shape=(2, 4), cache_bytes=0)
    assert_same(ca.matmul(a, a, out=a, schedule="rowwise"), x @ x)


def test_rowwise_products_are_not_taken_for_thrashing():
    x = np.arange(400.0).reshape(20, 20)
    a, b = (ca.CompressedArray(x, block_shape=(1, 20), cache_bytes=160) for _ in range(2))
    np.testing.assert_array_equal(ca.matmul(a, b, schedule="rowwise"), x @ x)
    assert b.stats.evictions > 1000
    assert b._buffer.storage.cache.reloads == 0


def test_a_result_whose_runs_cross_rows_is_encoded_once_a_block():
    runs = {"block_length": 834, "cache_bytes": 0, "tolerance": 0.01}
    a, b, c = (ca.CompressedArray(sample((50, 50), seed=seed), **runs) for seed in range(3))
    predicted = ca.predict_matmul(a, b, c)
    assert predicted.encodes.c == 3 and predicted == ca.profile_matmul(a, b, c).counts
