"""NumPy's linear algebra on compressed arrays: its results or its exceptions, and never dense."""

import functools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import compressed_array as ca
from compressed_array.functions import protocols
from tests.kit import assert_agree, assert_same, pairs, sample, tiny_units

DTYPES = ("f8", "f4", ">f8", "i2", "u1", "c16", "?")
GUFUNCS = [
    getattr(np, name) for name in ("matmul", "vecdot", "matvec", "vecmat") if hasattr(np, name)
]
sides = st.sampled_from([3, 3, 3, 3, 3, 1, 5, 0])
shapes = st.lists(sides, max_size=3).map(tuple)
axes = st.integers(-3, 2)
budgets = st.sampled_from([1, "1GiB"])


def agree(data, call, *shapes, dtypes=DTYPES, dense=False, **closeness):
    """Compare a call on arrays of which any but one may be plain, in small tiles or in one."""
    with tiny_units():
        ours, theirs = zip(*(data.draw(pairs(shape, dtypes)) for shape in shapes), strict=True)
        kept = data.draw(st.integers(0, len(ours) - 1))
        mixed = [
            x if k == kept or data.draw(st.booleans()) else np.array(x) for k, x in enumerate(ours)
        ]
        fallback = protocols.run_dense if dense else mock.Mock(side_effect=AssertionError("dense"))
        with (
            ca.options(memory=data.draw(budgets)),
            mock.patch.object(protocols, "run_dense", fallback),
            mock.patch("compressed_array.outofcore.tune.stream._SMALLEST_SIDE", 2),
        ):
            return assert_agree(call, mixed, theirs, **closeness)


@pytest.mark.parametrize(
    "function",
    [
        np.dot,
        np.vdot,
        np.inner,
        np.outer,
        np.linalg.outer,
        np.linalg.matmul,
        np.linalg.vecdot,
        *GUFUNCS,
    ],
)
@given(data=st.data())
def test_products_of_two_arrays(function, data):
    agree(data, function, shapes, shapes)


@given(st.data(), st.sampled_from(GUFUNCS), st.sampled_from(["f8", "c16", "i1"]))
def test_gufuncs_with_out_dtype_and_casting(data, ufunc, dtype):
    found = data.draw(
        hnp.mutually_broadcastable_shapes(signature=ufunc.signature, max_side=4, max_dims=2)
    )
    out = data.draw(st.sampled_from([found.result_shape, (2, *found.result_shape)]))
    keywords = data.draw(st.sampled_from([{}, {"dtype": dtype}, {"casting": "no"}, {"order": "F"}]))
    agree(data, lambda a, b, c: ufunc(a, b, out=c, **keywords), *found.input_shapes, out)


@given(st.data(), axes, axes, axes, st.booleans())
def test_gufunc_axes(data, i, j, k, keepdims):
    calls = [
        lambda a, b, c: np.vecdot(a + c, b, axis=i, keepdims=keepdims),
        lambda a, b, c: np.vecdot(a, b, axes=[i, (j,), k], keepdims=True, out=(c + 0j)[:, :1]),
        lambda a, b, c: np.vecdot(a + c, b, axes=[i, j]),
        lambda a, b, c: np.matmul(a + c, b, axes=[(i, j), (j, k), (k, i)]),
        lambda a, b, c: np.matmul(a, b[0, 0], axes=[(i, j), k, 0], out=(c + 0j)[0]),
    ]
    agree(data, data.draw(st.sampled_from(calls)), *[(3, 3, 3)] * 3, dense=True)


@given(
    st.data(),
    st.integers(0, 3) | st.tuples(axes, axes) | st.tuples(*[st.lists(axes, max_size=2)] * 2),
)
def test_tensordot(data, summed):
    agree(data, lambda a, b: np.tensordot(a, b, summed), shapes, shapes)


@given(st.data(), st.sampled_from([(3, 3), (3,), (), (3, 5)]))
def test_dot_into_out(data, out):
    vectors = st.sampled_from([(3,), (3, 3)])
    agree(
        data, lambda a, b, c: np.dot(a, b, out=c), vectors, vectors, out, dtypes=("f8", "f8", "f4")
    )


@st.composite
def einsum_calls(draw):
    lengths = {letter: draw(sides) for letter in "ijkA"}
    terms, given_shapes = [], []
    for _ in range(draw(st.sampled_from([1, 2, 2, 2, 3]))):
        letters = draw(st.lists(st.sampled_from("ijkA"), max_size=3))
        stack = draw(st.sampled_from([None, None, None, (), (2,), (1, 2)]))
        terms.append("..." * (stack is not None) + "".join(letters))
        own = [draw(st.sampled_from([lengths[letter]] * 9 + [1, 2])) for letter in letters]
        given_shapes.append((*(stack or ()), *own))
    used = sorted(set("".join(terms)) - {"."}) or ["i"]
    result = "".join(draw(st.lists(st.sampled_from(used), unique=True)))
    ending = draw(st.sampled_from(["", f"->{result}...", f" -> ...{result}", f"->{result}"]))
    return ",".join(terms) + ending, given_shapes


@given(st.data(), einsum_calls(), st.sampled_from([{}, {}, {"dtype": "c16"}]))
def test_einsum(data, call, keywords):
    agree(data, functools.partial(np.einsum, call[0], **keywords), *call[1])


@pytest.mark.parametrize(
    "subscripts",
    ["ij,jk", "ji,kj->ki", "bij,bjk->bik", "bij,jk", "bij,bij->j", "ij,jk,kl", "bij->b"],
)
def test_einsum_through_blas(subscripts):
    lengths = dict.fromkeys("ijkl", 130) | {"b": 3}
    terms = subscripts.split("->")[0].split(",")
    dense = [sample([lengths[c] for c in term], seed=k) for k, term in enumerate(terms)]
    ours = [ca.CompressedArray(x) for x in dense]
    expected = np.einsum(subscripts, *dense, optimize=True)
    with ca.options(memory="4MiB"):
        assert_same(np.einsum(subscripts, *ours, optimize=True), expected)
        out = ca.zeros(expected.shape)
        assert np.einsum(subscripts, *ours, out=out) is out
    assert_same(out, expected)


@pytest.mark.filterwarnings("error")
def test_einsum_without_a_sum_is_quiet_and_keeps_its_values(engine_only):
    x, v = np.array([[1e300, -1.0, np.inf]] * 40), np.array([1e300, 0.0, 0.0])
    a, expected = ca.CompressedArray(x), np.einsum("ij,j->ji", x, v)
    product = np.einsum("ij,j->ji", a, v)
    a[...] = v[...] = 1
    assert np.array(product).tobytes() == expected.tobytes()


def test_einsum_sublists_and_views():
    x = sample((4, 4))
    a = ca.CompressedArray(x, block_shape=(3, 2))
    assert_same(
        np.einsum(a, [0, 30], a, [30, ...], [..., 0]), np.einsum(x, [0, 30], x, [30, ...], [..., 0])
    )
    for array in (a, x):
        np.einsum("ii->i", array)[1:] = 7
        np.einsum("ji", array)[0, 1] = 8
    assert_same(a, x)


@given(st.data(), st.integers(-4, 4), axes, axes, st.sampled_from([None, "f4"]))
def test_trace(data, offset, first, second, dtype):
    shape = st.lists(sides, min_size=1, max_size=4).map(tuple)
    real = ("f8", "i2", "u1", "?")
    agree(data, lambda a: np.trace(a, offset, first, second, dtype), shape, dtypes=real, dense=True)
    agree(data, lambda a: np.linalg.trace(a, offset=offset), shape, dense=True)


orders = st.sampled_from([None, 0, 1, -1, 2, -2, 3, 0.5, np.inf, -np.inf, "fro", "nuc"])


@given(st.data(), orders, st.none() | axes | st.tuples(axes, axes), st.booleans())
def test_norms(data, order, axis, keepdims):
    calls = [
        lambda a: np.linalg.norm(a, order, axis, keepdims),
        lambda a: np.linalg.vector_norm(a, ord=order, axis=axis, keepdims=keepdims),
        lambda a: np.linalg.matrix_norm(a, ord=order, keepdims=keepdims),
    ]
    agree(data, data.draw(st.sampled_from(calls)), shapes, dense=True, rtol=1e-5)


@given(st.data(), st.booleans(), st.sampled_from([None, 0, 1]), st.booleans(), st.booleans())
def test_covariance(data, rowvar, ddof, frequencies, weights):
    shape = st.sampled_from([(4,), (4, 4), (4, 4), (1, 4), (4, 1), (3, 4), (), (2, 2, 4)])
    given_shapes = data.draw(st.lists(shape, min_size=1, max_size=2))
    keywords = {
        "ddof": ddof,
        "fweights": [1, 2, 4, 1] if frequencies else None,
        "aweights": [0.5, 1, 2, 4] if weights else None,
    }
    for call in (functools.partial(np.cov, **keywords), np.corrcoef):
        agree(data, functools.partial(call, rowvar=rowvar), *given_shapes, dense=True, atol=1e-9)


@given(st.data(), st.integers(-1, 5) | st.just(1.5))
def test_chains(data, power):
    agree(data, lambda a: np.linalg.matrix_power(a, power), shapes, dtypes=["f8", "i2"], dense=True)
    ends = st.sampled_from([(3,), (3, 3)])
    agree(
        data, lambda *chain: np.linalg.multi_dot(chain), ends, (3, 5), (5, 3), ends, dtypes=["f8"]
    )


@pytest.mark.parametrize(
    ("call", "compressed"),
    [
        (lambda a: a @ a, True),
        (lambda a: a.dot(a), True),
        (lambda a: np.outer(a[0], a[1]), True),
        (lambda a: np.tensordot(a, a, 1), True),
        (lambda a: np.einsum("ij,ij->ij", a, a), True),
        (lambda a: np.linalg.matrix_power(a, 3), True),
        (lambda a: a @ a[0], False),
        (lambda a: np.dot(a[0], a), False),
        (lambda a: np.einsum("ij,ij->i", a, a), False),
        (lambda a: np.linalg.norm(a, axis=0), False),
        (lambda a: np.linalg.norm(a, 3, axis=0), False),
        (lambda a: np.linalg.norm(a, np.inf, keepdims=True), False),
        (lambda a: a.trace(1), False),
        (np.cov, False),
        (np.corrcoef, False),
    ],
)
def test_result_types_and_no_dense_copy(call, compressed, build, tiny):
    x = sample((9, 9))
    with mock.patch.object(protocols, "run_dense", side_effect=AssertionError("dense")):
        result = call(build(x))
    assert isinstance(result, ca.CompressedArray) == compressed
    assert_same(result, call(x), rtol=1e-12)


def test_trace_decodes_only_blocks_on_the_diagonal():
    a = ca.CompressedArray(sample((2048, 2048)), tolerance=0.25, block_shape=(256, 256))
    assert np.trace(a) == np.trace(sample((2048, 2048)))
    assert a.stats.decodes == 8
