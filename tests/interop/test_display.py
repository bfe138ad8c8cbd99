"""Text, HTML, `info` and plots: true to the array, and leaving it as it was."""

import re
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given

import compressed_array as ca
from tests.kit import pairs, sample

TERABYTE = (2**12, 2**12, 2**13)
MARKUP = "<img src=x onerror=\"alert('&amp;')\">"


@pytest.fixture(autouse=True)
def no_windows():
    matplotlib.use("agg")
    yield
    plt.close("all")


def parsed(shown):
    return ElementTree.fromstring(shown._repr_html_())


def text_of(shown):
    return " ".join(parsed(shown).itertext())


def cells(array):
    """Return the drawing's squares, but the legend's one, in the order drawn."""
    boxes = parsed(array).iter("rect")
    return [box for box in boxes if box.get("width") == box.get("height")][:-1]


def marked_cells(array, tag):
    """Return the position of each cell that is followed by this mark."""
    shapes, marked, position = list(parsed(array).find(".//svg")), [], -1
    for shape in shapes:
        position += shape.tag == "rect"
        if shape.tag == tag:
            marked.append(position)
    return marked[:-1]


@given(pairs())
def test_any_array_prints_numpys_values(pair):
    array, dense = pair
    with np.printoptions(threshold=10, edgeitems=2):
        assert str(array) == str(dense)
        assert str(array.T) == str(dense.T)
        values = np.array2string(dense, separator=",")
        assert "".join(values.split()) in "".join(repr(array).split())
        assert parsed(array).find("pre").text == np.array2string(dense, 110)


def test_repr_names_the_storage(build):
    array = build(sample((40, 50)), "f4", tolerance=0.25)
    notes = "shape=(40, 50), dtype=float32, codec=Quantize(tolerance=0.25), ratio="
    assert f"{notes}{array.compression_ratio:.3g})" in " ".join(repr(array).split())


@pytest.mark.parametrize("show", [repr, str, text_of])
def test_only_the_corner_blocks_are_decoded(show, build):
    array = build(sample((40, 50, 60)), block_shape=(10, 10, 10), tolerance=0.25)
    array.clear_cache()
    array.stats.reset()
    show(array)
    assert array.stats.decodes == 8 and array.stats.misses == 0


def test_a_terabyte_shows_its_edges_in_a_small_page():
    array = ca.zeros(TERABYTE)
    array[-1, -1, -1] = 7
    for shown in (array, array * 1):
        assert "7.]]]" in repr(shown) and "1 TiB" in text_of(shown)
        assert len(shown._repr_html_()) < 100_000


@pytest.mark.parametrize("show", [repr, text_of, lambda a: a.info, lambda a: a.plot()])
def test_looking_neither_flushes_nor_evaluates(show, build, engine_only):
    array = build(sample((200, 200)), block_shape=(50, 50))
    deferred = array * 2
    array.clear_cache()
    array[0, 0] = 99
    array.stats.reset()
    show(array), show(deferred)
    assert array.info["Cached"].startswith("1 block, 1 dirty") and "Deferred" in deferred.info
    assert array.stats.bytes_written == 0 and "99." in repr(array)


def test_paths_field_names_and_values_stay_text(tmp_path):
    records = np.array([(MARKUP,)], [(MARKUP, "U50")])
    with ca.MappedFlashArray.from_array(tmp_path / MARKUP, records) as array:
        for shown in (array, array.info):
            assert parsed(shown).find(".//img") is None
            assert array.path in text_of(shown) and str(records.dtype) in text_of(shown)
        assert str(records) in text_of(array)
    assert parsed(array).find(".//img") is None and "closed" in text_of(array)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_drawing_has_each_blocks_ratio_and_state(transposed, build):
    values = np.ones((100, 150))
    values[:50, 50:100] = np.random.default_rng(0).normal(size=(50, 50))
    array = build(values, block_shape=(50, 50), tolerance=1e-3, transposed=transposed)
    array.clear_cache()
    array[0, 100], array[50, 0] = 2, array[50, 50] * 3
    ratios = [float(box.findtext("title").split()[1]) for box in cells(array)]
    assert len(ratios) == 6 and 3 < ratios[1] < 6 and min(np.delete(ratios, 1)) > 100
    assert len({box.get("fill") for box in cells(array)}) == 2
    assert (marked_cells(array, "circle"), marked_cells(array, "path")) == ([4], [2, 3])


@pytest.mark.parametrize("shape", [(25000,), (5000, 5), (70, 450), (3, 40, 250), (9, 9, 9, 45)])
def test_many_blocks_share_cells(shape):
    array = ca.CompressedArray(sample(shape), block_shape=(1,) * (len(shape) - 1) + (5,))
    array[(-1,) * len(shape)] = 1
    assert "A cell is about" in text_of(array) and len(cells(array)) <= 768
    [dirty] = marked_cells(array, "path")
    assert cells(array)[dirty].get("y") == cells(array)[-1].get("y")


def test_info_agrees_with_the_attributes(build):
    array = build(sample((64, 128)), tolerance=0.25, block_shape=(32, 32), cache_bytes="16KiB")
    array.clear_cache()
    array.stats.reset()
    for column in (0, 0, 32, 64):
        array[0, column]
    info = array.info
    assert (info["Uncompressed"], info["Blocks"]) == ("64 KiB", "8 of shape (32, 32)")
    assert (info["Cached"], info["Cache limit"]) == ("2 blocks, 0 dirty, 16 KiB", "16 KiB")
    assert info["Cache traffic"] == "1 hit, 3 misses, 1 eviction"
    assert float(info["Ratio"]) == pytest.approx(array.compression_ratio, 0.01)
    assert float(info["In-line ratio"]) == pytest.approx(array.inline_compression_ratio, 0.01)
    assert re.search(r"^Decodes +3 in ", str(info), re.M)
    assert array[1].info["Shape"] == "(128,), a view of (64, 128)"


def test_plot_shows_the_middle_slice_and_its_blocks(build):
    dense = np.ones((3, 40, 60))
    dense[1, :20, 40:] = sample((20, 20))
    array = build(dense, block_shape=(1, 20, 20), tolerance=0.25)
    array.clear_cache()
    array[1, 30, 0] = dense[1, 30, 0] = 5
    values, blocks = array.plot(pixels=30, cmap="gray")
    np.testing.assert_array_equal(values.images[0].get_array(), dense[1, ::2, ::2])
    assert (values.get_title(), values.images[0].cmap.name) == ("[1, ::2, ::2]", "gray")
    ratios = blocks.images[0].get_array()
    np.testing.assert_array_equal(np.argwhere(ratios < 50)[[0, -1]], [[0, 20], [9, 29]])
    [dirty] = blocks.collections
    assert (dirty.get_label(), dirty.get_offsets().tolist()) == ("dirty", [[9, 29]])


@pytest.mark.parametrize("dtype", ["?", "i2", "f2", "c8"])
@pytest.mark.parametrize("storage", [{}, {"block_length": 7}, {"transposed": True}])
def test_plots_of_views(dtype, storage):
    dense = sample((9, 12), dtype)
    array, shown = ca.CompressedArray(dense, **storage), abs(dense) if dtype == "c8" else dense
    np.testing.assert_array_equal(array.T[::-1].plot()[0].images[0].get_array(), shown.T[::-1])
    np.testing.assert_array_equal(array[:, 3].plot()[0].lines[0].get_ydata(), shown[:, 3])


def test_a_plot_of_a_terabyte_reads_few_blocks():
    values, _ = ca.ones((2**18, 2**19)).plot()
    assert values.images[0].get_array().size <= 4096


@pytest.mark.parametrize(
    ("array", "pixels", "error", "message"),
    [
        (ca.zeros(3, "U1"), 9, TypeError, "takes numbers"),
        (ca.zeros((0, 3)), 9, ValueError, "nothing to plot"),
        (ca.zeros(()), 9, ValueError, "nothing to plot"),
        (ca.zeros(3), 0, ValueError, "pixels must"),
    ],
)
def test_what_cannot_be_plotted(array, pixels, error, message):
    with pytest.raises(error, match=message):
        array.plot(pixels=pixels)
