"""`np.vectorize` gives NumPy's result, a run of elements at a time."""

import tracemalloc

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.array import vectorizing
from tests import kit

X = kit.sample((7, 9))


def scaled(x, by=2, table=()):
    return x * by + len(table)


CALLS = {
    "plain": lambda a: np.vectorize(lambda x: x if x > 0 else 0.5)(a),
    "the first result's dtype": lambda a: np.vectorize(lambda x: 1 if x == X[0, 0] else x / 4)(a),
    "otypes": lambda a: np.vectorize(scaled, otypes=["f4"])(a),
    "two outputs": lambda a: np.vectorize(lambda x: (x / 2, x > 0))(a),
    "strings": lambda a: np.vectorize(lambda x: "x" * int(abs(x)))(a),
    "objects": lambda a: np.vectorize(lambda x: {x}, otypes="O")(a),
    "dates": lambda a: np.vectorize(lambda x: np.datetime64(int(x), "D"))(a),
    "types seen": lambda a: np.vectorize(lambda x: type(x).__name__, otypes="U")(a.astype("f4")),
    "keywords": lambda a: np.vectorize(scaled)(by=a[::-1], x=a),
    "excluded": lambda a: np.vectorize(scaled, excluded={"table"})(a, table=a),
    "broadcast": lambda a: np.vectorize(scaled)(a[:, :1], [X[0], X[1]] * np.ones((3, 7, 1, 1, 1))),
    "empty": lambda a: np.vectorize(scaled, otypes="d")(a, np.ones((0, 1, 1))),
    "mismatch": lambda a: np.vectorize(scaled)(a, a.T),
    "bad cast": lambda a: np.vectorize(lambda x: None if x > 8 else 1, otypes="l")(a),
    "signature": lambda a: np.vectorize(np.convolve, signature="(n),(m)->(k)")(a, [1, 2]),
    "scalar cores": lambda a: np.vectorize(divmod, signature="(),()->(),()")(a, 4),
    "one core": lambda a: np.vectorize(np.trace, signature="(m,n)->()")(a),
    "masked": lambda a: np.vectorize(scaled)(np.ma.masked_less(X, 0), a).filled(7),
    "nested": lambda a: np.vectorize(lambda x: x + np.asarray(a)[3, 4])(a),
}


@pytest.fixture(params=["blocked", "resident"])
def array(request):
    with kit.tiny_units(request.param):
        yield ca.CompressedArray(X)


@pytest.mark.parametrize("name", CALLS)
def test_numpys_result(array, name):
    kit.assert_agree(CALLS[name], [array], [X])


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("turn", [lambda a: a, np.transpose])
def test_numpys_calls_in_numpys_order(array, cache, turn):
    ours, theirs = [], []
    for values, seen in (array, ours), (X, theirs):
        result = np.vectorize(seen.append, cache=cache)(turn(values))
        seen.append(result.strides)
    assert ours == theirs


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("signature", [None, "(n)->()"])
def test_inside_the_budget(signature):
    x = kit.sample((256, 512))
    a, function = (
        ca.CompressedArray(x, tolerance=0.25, block_shape=(8, 512)),
        np.sum if signature else abs,
    )
    with ca.options(memory=x.nbytes // 2, threads=1):
        tracemalloc.start()
        result = np.vectorize(function, signature=signature)(a)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < x.nbytes * 0.75
    result += 1
    kit.assert_same(result, (x.sum(1) if signature else abs(x)) + 1)


def test_a_numpy_that_reads_the_values_itself_gets_them(array, monkeypatch):
    def changed(self, func, args):
        values = [asarray(x) for x in args]  # noqa: F821
        return vectorize._own(self, func, values)  # noqa: F821

    code = changed.__code__.replace(co_qualname="vectorize._vectorize_call")
    monkeypatch.setattr(np.vectorize, "_own", np.vectorize._vectorize_call, raising=False)
    changed = type(changed)(code, np.vectorize.__init__.__globals__)
    monkeypatch.setattr(np.vectorize, "_vectorize_call", changed)
    monkeypatch.setattr(vectorizing, "_is_understood", vectorizing._is_understood.__wrapped__)
    kit.assert_same(np.vectorize(scaled, otypes="d")(array[::-1]), scaled(X[::-1]))
