"""`matmul` and `stencil` on Dask arrays."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compressed_array as ca
from tests.kit import assert_same, sample
from tests.stencil.oracle import PAD_MODES, assert_bits, heat, naming, noise, sweeps, system_steps
from tests.stencil.systems import SYSTEMS, setups


def chunked(x, chunks, **storage):
    return ca.to_dask(ca.CompressedArray(x, **storage), chunks)


def passes_of(steps, ndim):
    return ca.StencilPlan(block_shape=(1,) * ndim, time_block=steps, inner_shape=(1,) * ndim)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9, 11), (11, 7)),
        ((2, 70), (70, 2)),
        ((11,), (11, 7)),
        ((9, 11), (11,)),
        ((70,), (70,)),
        ((5, 1, 4, 6), (5, 6, 2)),
        ((6,), (5, 6, 2)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
    ],
)
@pytest.mark.parametrize("dtype", ["f8", "f2", "i1", "c8", "?"])
def test_products(left, right, dtype):
    x, y = sample(left, dtype), sample(right, dtype, seed=1)
    product = ca.matmul(chunked(x, 4), chunked(y, 3))
    assert (product.shape, product.dtype) == (np.shape(x @ y), (x @ y).dtype)
    result = product.compute()
    assert isinstance(result, ca.CompressedArray) == (min(x.ndim, y.ndim) > 1)
    assert_same(np.asarray(result), np.asarray(x @ y))


@pytest.mark.parametrize("other", [np.array, np.ndarray.tolist, ca.asarray, da.from_array])
def test_products_with_other_arrays(other, tiny):
    x, y = sample((9, 11)), sample((11, 9), seed=1)
    assert_same(ca.matmul(chunked(x, 4, tolerance=0.1), other(y)).compute(), x @ y)
    assert_same(ca.matmul(other(y), chunked(x, 4)).compute(), y @ x)
    assert_same(ca.matmul(other(y), da.from_array(x, 4)).compute(), y @ x)


@pytest.mark.parametrize("inner", [8, 200])
def test_a_product_is_rounded_once_and_only_if_asked(inner):
    x = sample((8, inner)) / 8 + 4
    a = chunked(x, 4, tolerance=1 / 16)
    with ca.options(tolerance=0.5):
        rounded = ca.matmul(a, a.T)
    exact = ca.matmul(a, a.T)
    assert rounded.name != exact.name
    with ca.options(tolerance=4):  # those of the call count, not those of the computation
        results = rounded.blocks[0, 0].compute(), exact.blocks[0, 0].compute()
    assert [result.tolerance for result in results] == [0.5, None]
    assert_same(rounded.compute(), np.round(x @ x.T))
    assert_same(exact.compute(), x @ x.T)


@pytest.mark.parametrize("inner", [8, 200])
def test_a_product_far_under_the_tolerance_keeps_its_bits(inner):
    x = (sample((8, inner)) + 32) / 4096
    with ca.options(tolerance=0.5):
        product = ca.matmul(chunked(x, 4), chunked(x.T, 4))
    assert_same(product.compute(), x @ x.T, atol=(x @ x.T).max() / 2**12)


def test_bad_products():
    a = chunked(sample((4, 6)), 2)
    with pytest.raises(ValueError, match="mismatch"):
        ca.matmul(a, a)
    with pytest.raises(ValueError, match="enough dimensions"):
        ca.matmul(a, 2)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ca.matmul(a[a[:, 0] > 0], a.T)
    with pytest.raises(ValueError, match="filled"):
        ca.matmul(a, np.ma.masked_less(sample((6, 2)), 0))


def lopsided(ndim):
    weights = noise((5, 3, 3)[:ndim], seed=5)
    return weights / weights.sum()


@pytest.mark.parametrize("ndim", [1, 2, 3])
@settings(max_examples=25)
@given(data=st.data())
def test_stencils_have_the_same_bits_however_they_are_cut(ndim, data):
    sides = st.lists(st.integers(0, 7), min_size=1, max_size=5 - ndim).filter(any)
    chunks = tuple(tuple(data.draw(sides)) for _ in range(ndim))
    boundary = [data.draw(st.sampled_from(list(PAD_MODES))) for _ in range(ndim)]
    steps, length = data.draw(st.integers(0, 5)), data.draw(st.sampled_from([None, 1, 2, 3]))
    x, how = noise(tuple(map(sum, chunks))), {"boundary": boundary, "cval": 0.5}
    u = data.draw(st.sampled_from([chunked, da.from_array]))(x, chunks)
    run = ca.stencil(u, lopsided(ndim), steps, plan=length and passes_of(length, ndim), **how)
    assert_same(run.result.compute(), sweeps(x, lopsided(ndim), steps, **how))
    assert_same(u.compute(), x)


@pytest.mark.parametrize("boundary", PAD_MODES)
@pytest.mark.parametrize("field", [np.array, ca.asarray, lambda k: chunked(k, 9)])
def test_coefficient_fields(boundary, field):
    def rule(u, k):
        return u[0, 0] + k[0, 1] * (u[0, 1] - u[0, 0]) + k[-1, 0] * (u[-1, 0] - u[0, 0])

    x, k = noise((24, 20), "f4"), noise((24, 20), seed=1) / 4
    run = ca.stencil(chunked(x, 12), rule, 7, boundary=boundary, coefficients=[field(k)])
    expected = sweeps(x, rule, 7, radius=(1, 1), boundary=boundary, coefficients=[k])
    assert_same(run.result.compute(), expected)


def test_halos_are_exchanged_once_a_time_block():
    u = chunked(noise((200, 64)), (100, 64))
    run = ca.stencil(u, heat(2), 32)
    assert run.plan.time_block > 8 and run.plan.block_shape == (100, 64)
    pinned = ca.stencil(u, heat(2), 32, plan=passes_of(8, 2)).result
    assert sum(key[0].startswith("halo") for key in pinned.dask) == 4 * 2
    assert ca.stencil(u, heat(2), 32, plan=run.plan).result.name == run.result.name != pinned.name


def test_the_roundings_of_lossy_chunks_do_not_add_up():
    u = chunked(np.sin(np.indices((40, 40)).sum(axis=0) / 30), 20, tolerance=1e-3)
    result = ca.stencil(u, heat(2), 60, plan=passes_of(1, 2)).result
    assert result.blocks[0, 0].compute().tolerance == 1e-3
    assert_same(result.compute(), sweeps(u.compute(), heat(2), 60), atol=2e-3)


def test_zfp_chunks_keep_their_bound():
    u = chunked(noise((40, 40)), 20, codec=ca.ZFP(tolerance=1e-3))
    result = ca.stencil(u, heat(2), 8, plan=passes_of(4, 2)).result.compute()
    assert result.codec == ca.ZFP(tolerance=1e-3)
    assert_same(result, sweeps(u.compute(), heat(2), 8), atol=2e-3)


def test_a_chunk_over_the_budget_stays_compressed():
    x = noise((1400, 1000))
    run = ca.stencil(chunked(x, (700, 1000)), heat(2), 3, memory="4MiB")
    assert run.plan.memory_bytes <= 4 * 2**20
    assert_same(run.result.compute(), sweeps(x, heat(2), 3))


def test_bad_stencils():
    u = chunked(noise((8, 8)), 4)
    with pytest.raises(ValueError, match="callback"):
        ca.stencil(u, heat(2), 1, callback=print)
    with pytest.raises(ValueError, match="resume"):
        ca.stencil(u, heat(2), 1, resume=True)
    with pytest.raises(ValueError, match="memory"):
        ca.stencil(u, heat(2), 1, memory=10)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ca.stencil(u[u[:, 0] > 0], heat(2), 1)
    with pytest.raises(ValueError, match="filled"):
        ca.stencil(da.ma.masked_less(da.ones((8, 8)), 2), heat(2), 1).result.compute()


@pytest.mark.parametrize("name", ["layered wave", "third order", "fdtd", "dtypes"])
@settings(max_examples=settings.default.max_examples // 4)
@given(data=st.data(), steps=st.integers(0, 5))
def test_systems_have_the_same_bits_however_they_are_cut(name, data, steps):
    case = SYSTEMS[name]
    sides = st.lists(st.integers(2, 7), min_size=1, max_size=5 - case.ndim)
    chunks = tuple(tuple(data.draw(sides)) for _ in range(case.ndim))
    start, how = data.draw(setups(case, tuple(map(sum, chunks)), steps))
    fields = [start[0].copy(), chunked(start[1], chunks), *map(da.from_array, start[2:])]
    plan = passes_of(data.draw(st.integers(1, 3)), case.ndim)
    run = ca.stencil(fields, case.rule, steps, plan=plan, **naming(fields, **how))
    wanted, traces = system_steps(start, case.rule, steps, **how)
    assert_bits(da.compute(*run.result, *run.traces), [*wanted, *traces])
