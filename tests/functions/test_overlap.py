"""`map_overlap` gives what the function gives on the whole array; so do the convolutions."""

import functools
import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import compressed_array as ca
from tests import kit
from tests.functions import computing_kit

X = kit.sample((23, 17))
MODES = {"periodic": "wrap", None: "reflect", 3: "constant"}


def blur(tile):
    return ndimage.correlate(tile, np.ones((3, 3)))


@given(st.data())
def test_a_filter_of_any_reach_and_boundary(data):
    array, dense = data.draw(
        computing_kit.arrays(computing_kit.full_shapes, ("f8", "i8", ">i4"), holes=False)
    )
    margins = [data.draw(st.tuples(st.integers(0, 4), st.integers(0, 4))) for _ in dense.shape]
    boundary = data.draw(st.sampled_from([None, "reflect", "mirror", "nearest", "periodic", 3]))
    if boundary is None:
        margins = [(max(pair),) * 2 for pair in margins]
    weights = kit.sample([sum(pair) + 1 for pair in margins])
    origin = [before - (before + after + 1) // 2 for before, after in margins]
    function = functools.partial(ndimage.correlate, weights=weights, origin=origin, output="f8")
    state = data.draw(st.sampled_from(["blocked", "resident"]))
    with kit.tiny_units(state), ca.options(memory=data.draw(st.sampled_from([None, 3000]))):
        result = ca.map_overlap(function, array, halo=margins, boundary=boundary)
    kit.assert_same(result, function(dense, mode=MODES.get(boundary, boundary), cval=3))


@pytest.fixture
def small_tiles():
    with kit.tiny_units(), ca.options(memory=8000):
        yield


@pytest.mark.usefixtures("small_tiles")
class TestManyTiles:
    def test_in_place(self, make):
        array = make(X, block_shape=(4, 4))
        earlier, expected = array + 0, blur(np.array(array))
        assert ca.map_overlap(blur, array, halo=1, out=array) is array
        kit.assert_same(array, expected, atol=make.atol)
        kit.assert_same(earlier, X, atol=make.atol)

    @pytest.mark.parametrize("kind", [np.array, ca.CompressedArray])
    def test_into_a_shifted_view_of_the_input(self, kind):
        array, expected = kind(X), X.copy()
        expected[1:] = blur(X[:-1])
        ca.map_overlap(blur, array[:-1], halo=1, out=array[1:])
        kit.assert_same(array, expected)

    @pytest.mark.parametrize("kind", ["ndarray", "resident", "stored"])
    def test_a_late_wrong_shape_leaves_out_as_it_was(self, kind, build, monkeypatch):
        monkeypatch.setattr("compressed_array.array.statements._is_cheap_to_undo", lambda _: False)
        marked = X.copy()
        marked[-1, -1] = 99
        with (
            kit.tiny_units("resident" if kind == "resident" else "blocked"),
            ca.options(memory=2**15),
        ):
            out = {"ndarray": np.array, "resident": ca.CompressedArray, "stored": build}[kind](X)
            with pytest.raises(ValueError, match="returned shape"):
                ca.map_overlap(lambda t: t[1:] if 99 in t else t + 1, marked, halo=1, out=out)
        kit.assert_same(out, X)

    def test_arrays_broadcast_and_tiles_are_copies(self):
        def function(x, row):
            x *= row
            return blur(x)

        array, row = ca.CompressedArray(X), X[0].copy()
        kit.assert_same(ca.map_overlap(function, array, row, halo=1), blur(X * X[0]))
        kit.assert_same([array, row], [X, X[0]])

    def test_whole_lanes(self):
        result = ca.map_overlap(lambda t: t.cumsum(0), ca.CompressedArray(X), halo={-2: len(X)})
        kit.assert_same(result, X.cumsum(0))

    def test_dtypes(self):
        kit.assert_same(ca.map_overlap(lambda t: t > 0, X), X > 0)
        kit.assert_same(ca.map_overlap(lambda t: t / 2, X, dtype="i2"), (X / 2).astype("i2"))
        with pytest.raises(TypeError, match="dtype="):
            ca.map_overlap(lambda t: t / 2, X, out=ca.zeros(X.shape, int))

    @pytest.mark.parametrize("first", [100, 201])
    def test_tiles_that_infer_other_dtypes(self, first):
        halves = np.vectorize(lambda x: 0 if x < 200 else x / 2)
        x = np.resize([100, 100, 201], 5000)
        x[0], x[1:2500] = first, 301 - first
        out = ca.ones(x.shape)
        with ca.options(memory="64KiB"):
            kit.assert_same(ca.map_overlap(halves, x), halves(x))
            for keywords in ({}, {"dtype": float}, {"out": out}):
                with pytest.raises(TypeError, match="one dtype"):
                    ca.map_overlap(lambda tile: halves(tile), x, **keywords)
        assert np.all(out == 1) and halves.otypes is None


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
def test_trivial_shapes(shape):
    x = kit.sample(shape)
    kit.assert_same(ca.map_overlap(np.negative, ca.CompressedArray(x), halo=1, boundary=0), -x)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"halo": -1}, "negative"),
        ({"halo": 1.5}, "integer"),
        ({"halo": (1, 1, 1)}, "3 items"),
        ({"halo": {2: 1}}, "out of bounds"),
        ({"boundary": "fixed"}, "boundary must be"),
        ({"out": np.zeros(3)}, "out has shape"),
        ({"out": np.broadcast_to(0.0, X.shape)}, "read-only"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ca.map_overlap(blur, X, **keywords)


def test_memory_stays_inside_the_budget():
    with ca.options(memory="8MiB"):
        array = ca.fromfunction(lambda i, j: i + j, (2000, 2000), "f4")
        tracemalloc.start()
        result = ca.map_overlap(lambda t: np.roll(t, 2, 0) - t, array, halo=2, boundary="periodic")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**23 and (result[2:] == -2).all() and (result[:2] == 1998).all()


@pytest.mark.parametrize("order", [1, -1])
def test_a_full_convolution_on_flash(tmp_path, order, small_tiles):
    x, kernel = kit.sample((200,)), kit.sample((20,))
    with ca.MappedFlashArray.from_array(tmp_path / "x.ca", x) as f:
        kit.assert_same(
            np.correlate(*[f, kernel][::order], "full"), np.correlate(*[x, kernel][::order], "full")
        )


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", [(), ("full",), ("same",), ("valid",), ("other",)])
def test_convolutions(function, mode, tiny):
    for length, dtype, order in itertools.product([1, 4, 19, 40], ["c16", "i2"], [1, -1]):
        long, short = kit.sample((41,), dtype), kit.sample((length,), dtype, 1)
        if dtype == "c16":
            short[0] = np.nan if length == 4 else 1
        ours, theirs = [ca.CompressedArray(long), short][::order], [long, short][::order]
        with computing_kit.never_dense():
            kit.assert_agree(lambda a, v: function(a, v, *mode), ours, theirs)
