import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compressed_array as ca
from tests.array.strategies import keys
from tests.kit import assert_agree, assert_same, pairs, sample

more = settings(max_examples=settings().max_examples * 4)


def compressed(key):
    if isinstance(key, tuple):
        return tuple(map(compressed, key))
    return ca.CompressedArray(key) if isinstance(key, np.ndarray) else key


@more
@given(st.data(), pairs(), st.booleans())
def test_any_key_reads_and_writes_as_numpy_does(tiny, data, pair, compress_key):
    array, dense = pair
    key = data.draw(keys(dense.shape))
    ours = compressed(key) if compress_key else key
    _, selected = assert_agree(lambda a, k: a[k], [array, ours], [dense, key])
    shape = np.shape(selected)[data.draw(st.integers(0, 2)) :]
    value = sample(shape, dense.dtype, 5)
    assert_agree(lambda a, k: a.__setitem__(k, value), [array, ours], [dense, key])
    assert_same(array, dense)


def test_every_slice_of_a_short_axis():
    dense = np.arange(7)
    bounds = [None, *range(-8, 9, 2)]
    for options in ({"block_shape": (3,)}, {"block_length": 2}):
        array = ca.CompressedArray(dense, **options)
        for parts in itertools.product(bounds, bounds, [None, 2, 4, -1, -3]):
            assert_same(array[slice(*parts)], dense[slice(*parts)])


@pytest.mark.parametrize(
    "key",
    [
        *(1.5, "x", [0.5], (0, 0, 0), (..., ...), 3, -4, [3], 2**70, slice(0.5), slice(0, 1, 0)),
        *(np.ones(4, bool), np.ones((3, 3), bool), ([0, 1], [0, 1, 2]), np.array([]), [], ()),
        *((True, 1), np.True_, (np.array(1), np.array(2)), np.uint8(2), range(2), [[0], [1, 2]]),
    ],
    ids=repr,
)
def test_unusual_keys(key):
    dense = sample((3, 4))
    array = ca.CompressedArray(dense)
    assert_agree(lambda a: a[key], [array], [dense])
    assert_agree(lambda a: a.__setitem__(key, 50), [array], [dense])
    assert_same(array, dense)


VALUES = [
    300,
    -1,
    2.7,
    float("nan"),
    1e300,
    1j,
    "5",
    "x",
    None,
    True,
    [1, 2],
    [7],
    [[1] * 4],
    2**70,
]
VALUES += [np.float64("nan"), np.int64(300), np.array([1.5] * 4), np.array(["1", "2", "x", "4"])]


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4", "f8", "c8", "?", "U2"])
@pytest.mark.parametrize("key", [(1, 2), 1, (1, [0, 1, 2, 3])], ids=repr)
def test_assignment_casts_or_refuses_as_numpy_does(dtype, key):
    for value in VALUES:
        dense = sample((3, 4), dtype)
        array, before = ca.CompressedArray(dense, block_shape=(2, 2)), dense.copy()
        array[1, 2]  # the shortcut for single elements starts with the second access
        done = assert_agree(lambda a, v=value: a.__setitem__(key, v) or True, [array], [dense])
        assert_same(array, dense if done[0] else before)


def test_a_refused_assignment_changes_nothing(make, tiny):
    array = make(np.zeros(50), block_shape=(4,))
    with pytest.raises(IndexError):
        array[[*range(49), 50]] = 1
    with pytest.raises(ValueError, match="could not convert"):
        array[:] = ca.CompressedArray(["1"] * 49 + ["x"])
    with pytest.raises(FloatingPointError), np.errstate(divide="raise"):
        np.divide(1, ca.CompressedArray([1] * 49 + [0]), out=array)
    assert not np.asarray(array).any()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8"])
@pytest.mark.parametrize("tolerance", [1e-3, 0.25, 32, 1e-30, 1e300])
def test_single_elements_round_as_whole_arrays_do(dtype, tolerance):
    values = [
        0.25,
        0.75,
        -0.25,
        -1e-9,
        3,
        0.2500000001,
        1e20,
        -np.inf,
        np.nan,
        2.0**51 + 0.5,
    ]
    array = ca.zeros((1, len(values)), dtype, tolerance=tolerance)
    with np.errstate(over="ignore"):
        for position, value in enumerate(values):
            array[0, position] = value
        expected = ca.CompressedArray(np.array([values]).astype(dtype), tolerance=tolerance)
    assert array.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16", "?"])
@pytest.mark.parametrize(
    "listed",
    [[1, 2, 3], (1.5, 2, True), [[1, 2, 3]], [1, 2, 300], [1, 2, 1j], [1, [2], 3], [], [1, 2, "3"]],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_lists_are_read_as_numpy_reads_them(dtype, listed):
    def outcome(make, statement):
        a = make(np.ones((2, 3), dtype))
        try:
            result = np.array(statement(a) or a)
        except (TypeError, ValueError, OverflowError) as error:
            return type(error)
        return result.dtype, result.tolist()

    for statement in (
        lambda a: a.__setitem__(0, listed),
        lambda a: a.__setitem__([1], listed),
        lambda a: [a + listed],
        lambda a: [a.__imul__(listed)],
        lambda a: [a @ listed],
    ):
        assert outcome(ca.CompressedArray, statement) == outcome(np.array, statement)
