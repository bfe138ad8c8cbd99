"""The array API namespace: against NumPy's, and under SciPy and scikit-learn."""

import copy
import doctest
import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import compressed_array as ca
import compressed_array.array_api as xp
from tests.kit import assert_same, sample

FUNCTIONS = {
    f"{module.__name__}.{name}".removeprefix(f"{xp.__name__}."): getattr(module, name)
    for module in (xp, xp.linalg, xp.fft)
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
}
UNLIKE_NUMPY = {
    "sort": np.array([3.0, 2.0, 1.0]),
    "argsort": np.array([0, 2, 1]),
    "count_nonzero": np.intp(2),
    "take_along_axis": np.array([1.0, 3.0, 1.0]),
}


def check(actual, expected):
    if isinstance(expected, list | tuple):
        assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(actual, expected, strict=True):
            check(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(actual.compressed, ca.CompressedArray)
        assert_same(actual.compressed, np.asarray(expected), rtol=1e-12, atol=1e-12)
    elif isinstance(expected, np.finfo | np.iinfo):
        assert (actual.bits, actual.min, actual.max) == (expected.bits, expected.min, expected.max)
    elif hasattr(expected, "capabilities"):
        assert actual.dtypes(kind="integral") == expected.dtypes(kind="integral")
        assert ca.zeros((1,) * actual.capabilities()["max dimensions"]).size == 1
    else:
        assert actual == expected


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_example_gives_numpys_result(name, tiny):
    importing, *lines = (
        e.source for e in doctest.DocTestParser().get_examples(FUNCTIONS[name].__doc__)
    )
    ours, theirs = {}, {"xp": np, "result": UNLIKE_NUMPY.get(name)}
    exec(importing + "".join(lines), ours)
    if name not in UNLIKE_NUMPY:
        exec("".join(lines), theirs)
    check(ours["result"], theirs["result"])


@pytest.mark.parametrize(
    "text",
    [
        "x + y", "2 - x", "x @ y.T", "x ** 2", "-x", "x < y", "x.mT", "x[1, 2]", "x[x > 0]",
        "np.float64(2) * x", "np.ones(4) / x", "x[None, 1:, ...]", "x[xp.asarray([2, 0]), 1]",
        "xp.asarray([x[0, 0], y[1, 1]])", "list(x)", "pickle.loads(pickle.dumps(x))",
        "xp.arange(0.1, 9, 0.3)", "xp.arange(9, -30, -2, dtype=xp.int8)", "xp.arange(7.5)",
        "xp.arange(0.1, 9, 0.3, dtype=xp.float32)", "xp.arange(3, 3)", "xp.arange(5, 2)",
        "xp.arange(2**63, 2**63 + 9, dtype=xp.uint64)", "xp.arange(9, 0, -2, dtype=xp.uint8)",
        "xp.linspace(0.1, 7, 50)", "xp.linspace(1j, 2, 9, endpoint=False)",
        "xp.linspace(-5, 9, 33, dtype=xp.int32)", "xp.from_dlpack(np.arange(3))",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_expressions(text, tiny):
    x, y = sample((3, 4)), sample((3, 4), seed=1)
    names = {"np": np, "pickle": pickle}
    actual = eval(text, names | {"xp": xp, "x": xp.asarray(x), "y": xp.asarray(y)})
    check(actual, eval(text, names | {"xp": np, "x": x, "y": y}))


def test_the_wrapper_shares_the_blocks(build):
    array = build(sample((6, 8)), tolerance=0.25, block_shape=(2, 3))
    array.stats.reset()
    x = alias = xp.asarray(array, copy=False)
    assert x.compressed is array and array.stats.decodes == 0
    apart = [xp.asarray(x, copy=True), copy.copy(x), copy.deepcopy(x)]
    x[...] = 1
    x[1:, 0] += 0.5
    x *= 2
    assert x is alias and array[:2, 0].tolist() == [2, 3]
    for other in apart:
        np.testing.assert_array_equal(other, sample((6, 8)))
    assert x.__array_namespace__() is xp and not hasattr(array, "__array_namespace__")


def test_what_needs_a_copy_says_so():
    x = xp.ones(3)
    assert not np.from_dlpack(x).flags.writeable
    ours, numpys = (np.from_dlpack(source, copy=True) for source in (x, np.ones(3)))
    assert ours.flags.writeable == numpys.flags.writeable  # which is never, in NumPy 2.1
    with pytest.raises(BufferError):
        np.from_dlpack(x, copy=False)
    for call in (
        lambda: xp.asarray(np.ones(3), copy=False),
        lambda: xp.asarray(x, dtype=xp.int8, copy=False),
        lambda: xp.asarray(np.ma.masked_less([1, 2], 2)),
        lambda: xp.zeros(1, device="gpu"),
        lambda: x.__array_namespace__(api_version="2019.01"),
    ):
        with pytest.raises(ValueError):
            call()


def test_eigenvalues_are_complex_even_where_numpys_are_real():
    x = xp.asarray([[2, 0], [0, 3]], dtype=xp.float32)
    check(xp.linalg.eigvals(x), np.array([2, 3], "c8"))
    check(xp.linalg.eig(x).eigenvectors, np.eye(2, dtype="c8"))


def test_distinct_values_are_sorted(tiny):
    x = xp.asarray(sample((200,), "i8"))
    others = [f(x).values for f in (xp.unique_all, xp.unique_counts, xp.unique_inverse)]
    for values in (xp.unique_values(x), *others):
        check(values, np.arange(-9, 10))


def test_a_terabyte_is_never_dense():
    x = xp.where(xp.eye(2**18, 2**19) > 0, xp.ones((2**18, 2**19)) * 3, 0.0)
    assert float(xp.sum(x[-100:, 2**18 - 100 : 2**18])) == 300


def test_scipy_and_scikit_learn_in_their_array_api_modes():
    # SciPy reads the variable once, when it is imported.
    script = Path(__file__).with_name("array_api_clients.py")
    subprocess.run([sys.executable, script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)
