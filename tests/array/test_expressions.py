"""Ufuncs: NumPy's values and exceptions, deferred and fused."""

import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import compressed_array as ca
from compressed_array.plan import targets
from tests.kit import assert_agree, assert_same, pairs, sample

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature},
    key=lambda ufunc: ufunc.__name__,
)


@settings(max_examples=settings().max_examples * 8)
@given(st.data(), st.sampled_from(UFUNCS))
def test_any_ufunc_with_any_operands_and_keywords(tiny, data, ufunc):
    shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=4, max_dims=3, max_side=5))

    def operand(shape, **dtypes):
        array, dense = data.draw(pairs(shape, **dtypes))
        return (array, dense) if data.draw(st.integers(0, 2)) else (dense.copy(), dense)

    operands = [data.draw(pairs(shapes.input_shapes[0]))]
    if ufunc.nin == 2:
        scalar = data.draw(st.sampled_from([None, None, 3, -2, 300, 0.5, np.float32(2), 1j]))
        operands.insert(data.draw(st.integers(0, 1)), (scalar, scalar))
        if scalar is None:
            operands = [
                p if p[0] is not None else operand(shapes.input_shapes[1]) for p in operands
            ]
    keywords = data.draw(st.sampled_from([{}, {}, {"dtype": "f4"}, {"casting": "unsafe"}]))
    outs = [operand(shapes.result_shape) for _ in range(ufunc.nout * data.draw(st.booleans()))]
    masked = outs and data.draw(st.booleans())
    operands += [*outs, operand(shapes.input_shapes[2], dtypes="?") if masked else (True, True)]

    def call(*arguments):
        return ufunc(*arguments[:-1], where=arguments[-1], **keywords)

    # Vector and scalar loops may differ in the last bit.
    result, _ = assert_agree(call, *zip(*operands, strict=True), rtol=1e-6)
    if outs and result is not None:
        assert (result if ufunc.nout == 1 else result[0]) is outs[0][0]


@given(st.data(), pairs(hnp.array_shapes(min_dims=2, max_dims=3, min_side=4, max_side=9), ["f8"]))
def test_shifted_and_shared_operands_fuse_correctly(tiny, data, pair):
    steps = data.draw(st.tuples(*[st.sampled_from([slice(None), slice(None, None, -2)])] * 2))

    def program(u):
        w = u * u
        shared = w[1:-1, 2:] - w[2:, :-2]
        return (shared * shared + u[:-2, 1:-1] * u[0, 2:] - np.sqrt(abs(shared)) + u[2:, 2:])[steps]

    assert_agree(program, pair[:1], pair[1:])


def test_an_ndarray_out_may_overlap_an_input(tiny):
    dense, array = np.arange(100.0), ca.ones(99)
    np.add(dense[:-1], array, out=dense[1:])
    assert dense.tolist() == [0, *range(1, 100)]
    dense[1:] += array
    assert dense[-1] == 100


def test_a_sweep_decodes_each_block_about_once_and_encodes_it_once():
    dense = sample((96, 128, 256))
    u, v = ca.CompressedArray(dense, tolerance=0.25), ca.zeros(dense.shape, tolerance=2**-5)
    u.stats.reset()
    inner = slice(1, -1)
    sweep = u[:-2, inner] + u[2:, inner] + u[inner, :-2] + u[inner, 2:]
    assert u.stats.decodes == 0
    v[inner, inner] = sweep / 4
    v.flush()
    assert u.stats.decodes <= 96 * 1.1
    assert v.stats.encodes == 96
    expected = dense[:-2, inner] + dense[2:, inner] + dense[inner, :-2] + dense[inner, 2:]
    assert_same(v[inner, inner], expected / 4)


def test_an_expression_stays_inside_a_small_budget():
    a, out = ca.ones((4096, 4096), tolerance=0.01), ca.zeros((4096, 4096), tolerance=0.01)
    tracemalloc.start()
    with ca.options(memory="16MiB"):
        out[1:] = np.sqrt(2 * a[1:] + a[:-1] * a.T[1:] + 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
    assert (out[0, 0], out[-1, -1]) == (0, 2)


def test_long_loops_keep_expressions_and_their_operands_bounded():
    u, total, doubling = ca.zeros(20_000), ca.zeros(20_000), ca.ones(20_000)
    for step in range(500):
        u = u + 1
        total = total + ca.full(20_000, step)
        doubling = (doubling + doubling[::-1]) / 2
        for array in (u, total, doubling):
            source = array._buffer.readable()
            assert source.cost < 250 and len(source.held) < 15
    assert (u[5], total[5], doubling[5]) == (500, sum(range(500)), 1)


def test_errors_come_at_the_call(tiny):
    a = ca.CompressedArray([1, 0, -1] * 20)
    with pytest.raises(ValueError, match="negative integer powers"):
        a**a
    with pytest.raises(FloatingPointError), np.errstate(divide="raise"):
        1 / a
    with pytest.raises(OverflowError):
        a.astype("i1") + 1000
    with pytest.raises(ValueError, match="broadcast"):
        a + a[1:]


def test_the_error_modes_of_the_call_apply_at_evaluation(tiny):
    a = ca.zeros(50)
    with np.errstate(all="ignore"):
        quiet = 1 / a
    loud = 1 / a
    with np.errstate(all="raise"), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isinf(np.asarray(quiet + 1)).all()
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match="divide by zero"):
        np.asarray(loud + 1)


@pytest.mark.parametrize("length", [3, 100_000])
def test_loss_happens_only_where_it_was_asked_for(length):
    a = ca.full(length, 1.0, tolerance=0.25)
    small = a * 1e-9
    small[0] = 3e-9
    assert (small[0], small[1], small.tolerance, a.astype("f4").tolerance) == (
        3e-9,
        1e-9,
        None,
        None,
    )
    assert a.copy().tolerance == a[1:].copy().tolerance == a[:1].copy().tolerance == 0.25
    with ca.options(tolerance=0.5):
        rounded, integers, built = a * 1.4, a.astype(int) * 3, ca.full(2, 0.3)
    assert 0 < abs(rounded[1] - 1.4) <= rounded.tolerance == 0.5
    assert (rounded * 0.1)[1] == rounded[1] * 0.1
    assert (integers.tolerance, built[0]) == (None, 0.3)


def test_what_cannot_fit_is_refused_with_a_remedy(monkeypatch):
    with pytest.raises(MemoryError, match="slices"):
        np.asarray(ca.zeros(2**40))
    monkeypatch.setattr(targets, "available_memory", lambda: 2**30)
    noise = ca.CompressedArray(np.random.default_rng(0).random(2**15))
    with pytest.raises(MemoryError, match="out="):
        (ca.zeros((2**22, 1)) + noise).flush()


@st.composite
def formulas(draw, depth=4):
    leaves = [
        "a",
        "b",
        "b[::-1, ::-1]",
        "a[0]",
        "b[:, :1]",
        "2",
        "0.1",
        "np.float32(3)",
        "np.int64(7)",
    ]
    if not depth or not draw(st.integers(0, 5)):
        return draw(st.sampled_from(leaves))
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / (a + {}))", "(-{})", "abs({})"]
    form = draw(st.sampled_from([*forms, "np.sqrt({})", "({}) ** 2", "np.floor({})"]))
    return form.format(*[draw(formulas(depth - 1)) for _ in range(form.count("{}"))])


@settings(max_examples=settings().max_examples * 3)
@given(formulas(), st.sampled_from(["f4", "f8"]), st.sampled_from([3, 40, 700]))
def test_native_arithmetic_gives_numpys_bits_and_warnings(formula, dtype, width):
    dense = [sample((40_000 // width, width), dtype, seed) / 7 for seed in (1, 2)]
    outcomes = []
    for a, b in (map(ca.CompressedArray, dense), dense):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = np.asarray(eval(f"a * 3 + {formula}", {"np": np, "a": a, "b": b}))
        outcomes.append((result, {str(warning.message).split(" in ")[0] for warning in caught}))
    assert_same(*outcomes)
