"""A Quantize matrix times a vector, which the codec multiplies itself."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from compressed_array.codecs import streams
from tests.kit import assert_same, sample, tiny_units
from tests.matmul.test_matmul import ANY_PLAN


@pytest.fixture
def calls(monkeypatch):
    """The batches that reach the codec's own product."""
    seen, run = [], streams.run_batch

    def watched(function, items, *arguments, **keywords):
        seen.extend([items] * (function == streams.lib.batch_multiply))
        return run(function, items, *arguments, **keywords)

    monkeypatch.setattr(streams, "run_batch", watched)
    return seen


def tiles(side, depth):
    return dataclasses.replace(ANY_PLAN, block_shape=(side, side), time_block=depth)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bound", [{"tolerance": 0.5}, {"tolerance": 1e-4}, {"psnr": 300}])
def test_every_side_and_kind_of_block(build, calls, transposed, dtype, bound):
    x = sample((150, 131), dtype) + 100
    x[:35, :70], x[40, 80], x[149, 3], x[80, 130] = 7, np.nan, np.inf, 2.0**15
    a = build(x, codec=ca.Quantize(**bound), block_shape=(35, 70), transposed=transposed)
    a[100, 100] = x[100, 100] = -3
    for ours, dense in (a, x), (a.T, x.T):
        left, right = (np.abs(sample((n,), dtype)) + 1 for n in dense.shape)
        for pair, expected in ((ours, right), dense @ right), ((left, ours), left @ dense):
            calls.clear()
            with tiny_units():
                assert_same(ca.matmul(*pair), expected)
            assert calls


@given(st.data(), st.integers(1, 80), st.integers(1, 80), st.booleans())
def test_any_blocks_match_numpy_and_the_model(data, rows, columns, transposed):
    sides = tuple(data.draw(st.integers(1, n)) for n in (rows, columns))
    x, v = sample((rows, columns)), sample((columns,))
    a = ca.zeros(x.shape, tolerance=0.25, block_shape=sides, transposed=transposed)
    x[: (unwritten := data.draw(st.integers(0, rows - 1)))] = 0
    a[unwritten:] = x[unwritten:]
    plan = tiles(*(side * data.draw(st.integers(1, 3)) for side in sides))
    b = ca.CompressedArray(v)
    predicted = ca.predict_matmul(a, b, plan=plan)
    profile = ca.profile_matmul(a, b, plan=plan)
    assert profile.counts == predicted
    assert_same(profile.result, x @ v)
    with tiny_units():
        assert_same([a @ b, np.matmul(v, a.T, out=np.empty(rows))], [x @ v] * 2)


def test_every_instruction_set_gives_the_same_bits(calls, engine_only):
    x = np.random.default_rng(0).standard_normal((2100, 2000))
    a, results = ca.CompressedArray(x, tolerance=1e-3), []
    try:
        for path in streams.supported_paths():
            streams.use_path(path)
            results.append(np.concatenate([a @ x[0], x[:, 0] @ a]))
    finally:
        streams.use_path(streams.PATH)
    assert calls
    assert all(np.array_equal(result, results[0]) for result in results)
    stored = np.array(a)
    assert_same(results[0], np.concatenate([stored @ x[0], x[:, 0] @ stored]), atol=1e-9)


def test_the_result_may_be_a_part_of_the_matrix():
    x = sample((90, 90))
    a = ca.CompressedArray(x, tolerance=0.25, block_shape=(30, 45))
    ca.matmul(a, a[0], out=a[:, 1], plan=tiles(30, 45))
    x[:, 1] = x @ x[0]
    assert_same(a, x)
