"""Nothing that a program can see depends on whether its arrays are resident or blocked."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import compressed_array as ca
from tests import kit

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None},
    key=lambda f: f.__name__,
)
DTYPES = [*"?bBhHiIlLefdgFDG", ">f8", ">i2", "m8[s]", "M8[s]"]


def operands(codes):
    dense = [kit.sample((5, 7), code, seed) for seed, code in enumerate(codes)]
    return [ca.CompressedArray(x) for x in dense], dense


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
def test_every_loop_of_every_ufunc_has_numpys_bits(ufunc, tiny):
    for types in ufunc.types:
        if "O" not in types:
            codes = [{"m": "m8[s]", "M": "M8[s]"}.get(c, c) for c in types[: ufunc.nin]]
            kit.assert_agree(ufunc, *operands(codes))


@pytest.mark.parametrize("source", DTYPES)
def test_every_cast_is_numpys(source, tiny):
    dense = np.abs(kit.sample((5, 7), "i8")).astype(source)
    array = ca.CompressedArray(dense)
    for target in DTYPES:
        kit.assert_agree(lambda a, to=target: a.astype(to), [array], [dense])


CALLS = [
    lambda a: a + 1,
    lambda a: a.sum(0),
    lambda a: a.max(),
    lambda a: a @ a.T,
    lambda a: a @ a[0],
    lambda a: a[0] @ a[1],
    lambda a: a[[0, 2]],
    lambda a: a[a > 0],
    lambda a: np.where(a > 0, a, 0),
    lambda a: np.outer(a[0], a[1]),
    lambda a: np.concatenate([a, a]),
    lambda a: np.sort(a),
    lambda a: a.cumsum(0),
    lambda a: np.fft.rfft(a),
    lambda a: np.roll(a, 1),
    lambda a: np.argmax(a, 0),
    lambda a: a.astype("f4"),
    lambda a: np.einsum("ij,ij->i", a, a),
    lambda a: np.einsum("ij,kj", a, a),
    lambda a: np.einsum("ij,j->ij", a, a[0]),
    lambda a: np.einsum("ij,kj,j->ik", a, a, a[0]),
    lambda a: np.einsum("ij,i,j->j", a, a[:, 0], a[0]),
    lambda a: np.tensordot(a, a.T, 1),
    lambda a: np.tensordot(a, a[0], 1),
    lambda a: np.inner(a, a),
    lambda a: np.vecdot(a, a),
    lambda a: np.repeat(a, 2, 1),
    lambda a: np.tile(a, 2),
    lambda a: np.diag(a[0]),
    lambda a: np.meshgrid(a[0], a[1])[0],
    lambda a: np.gradient(a)[1],
    lambda a: np.modf(a)[0],
    lambda a: np.interp(a, [0, 1], [0, 2]),
    lambda a: np.interp([0.5], np.arange(8), a[0]),
    lambda a: np.polyval([1, 2], a),
    lambda a: np.select([a > 0], [a]),
    lambda a: np.delete(a, 1, 0),
    lambda a: np.add(a, a, dtype="f4"),
    lambda a: np.add.reduce(a),
    lambda a: np.maximum.accumulate(a),
    lambda a: np.ones_like(a.T).strides == a.T.strides,
    lambda a: a.T.flatten(),
    lambda a: np.flip(a.reshape(4, -1), 1),
]


@pytest.mark.parametrize("call", CALLS)
def test_a_results_type_does_not_depend_on_size_or_state(call):
    x = kit.sample((6, 8))
    usual = call(ca.CompressedArray(x))
    for state in ("blocked", "resident", "moving"):
        with kit.tiny_units(state):
            result = call(ca.CompressedArray(x))
            assert type(result) is type(usual)
            kit.assert_same(result, call(x), atol=1e-12)


WRITES = [
    lambda a: np.copyto(a, a[::-1], where=a > 0),
    lambda a: np.maximum(a, 0, out=a),
    lambda a: np.putmask(a, a > 0, 3),
    lambda a: np.put(a, [1, 9], [4, 5]),
    lambda a: np.fill_diagonal(a, 2),
    lambda a: np.add.at(a, [1, 1], 1),
    lambda a: np.add(a[::-1], 1, out=a, where=a > 0),
    lambda a: np.sum(a[1:], 0, out=a[0]),
    lambda a: np.dot(a[:, :6], a.copy(), out=a),
    lambda a: np.flip(a.reshape(4, -1), 1)[0].fill(7),
]


@pytest.mark.parametrize("state", ["blocked", "resident", "moving"])
@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("write", WRITES)
def test_a_function_that_writes_spares_earlier_results_and_read_only_arrays(write, state):
    x = kit.sample((6, 8))
    with kit.tiny_units(state):
        a = ca.CompressedArray(x)
        for _ in range(3):
            earlier, copy, before = np.tile(a, 99) + 1, a.copy(), x.copy()
            write(a), write(x)
            kit.assert_same(a, x, rtol=1e-9, atol=1e-9)
            kit.assert_same(copy, before, rtol=1e-9, atol=1e-9)
            kit.assert_same(earlier, np.tile(before, 99) + 1, rtol=1e-9, atol=1e-9)
        a.flags.writeable = False
        with pytest.raises(ValueError, match=r"read-only|not acceptable"):
            write(a)


def test_more_busy_arrays_than_the_pool_holds_keep_their_values_and_its_limit():
    ramp = np.arange(2.0**15)
    with ca.options(memory="8MiB", threads=1):
        ca.CompressedArray(ramp, tolerance=0.25).sum()
        tracemalloc.start()
        arrays = [ca.CompressedArray(ramp, tolerance=0.25) for _ in range(64)]
        for array in arrays * 2:
            for _ in range(4):
                array += 1
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert held < 64 * ramp.nbytes * 0.75
    assert all(np.array_equal(array, ramp + 8) for array in arrays)


def test_the_size_of_many_tiny_blocks_is_told_truly():
    values = np.random.default_rng(0).random(2**16)
    ca.CompressedArray(values[:64], block_shape=(4,)).flush()
    tracemalloc.start()
    array = ca.CompressedArray(values, block_shape=(4,))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert array.compressed_nbytes == pytest.approx(held, rel=0.25)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="NumPy reads `dtype`")
def test_no_library_takes_an_array_for_a_dtype():
    with pytest.raises((TypeError, ValueError)):
        np.dtype(ca.zeros(3))


def test_the_second_pickle_format_still_loads_with_its_history():
    total, exact = pickle.loads(Path(__file__).with_name("format2.pickle").read_bytes())
    kit.assert_same(exact, np.arange(600.0).reshape(20, 30) / 4)
    assert total.tolerance == 0.125 and abs(total[0] - 1) < 0.125
    before = total[0]
    total += 0.01
    assert total[0] == pytest.approx(before + 0.01, abs=0.125 / 100)
