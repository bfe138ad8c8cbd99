"""Every function of SciPy and scikit-image that takes one image gives the ndarray's result."""

import importlib
import inspect

import numba
import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import linalg
from skimage import filters, morphology, segmentation, util

import compressed_array as ca
from compressed_array.array import lending
from tests.functions.computing_kit import never_dense

pytestmark = pytest.mark.filterwarnings("ignore")

GREY = np.random.default_rng(0).random((16, 16))
IMAGES = [GREY, (GREY * 4).astype("u1"), GREY > 0.5, np.dstack([GREY, GREY.T, GREY**2]), GREY[0]]
MODULES = ["scipy.ndimage", "scipy.signal"] + [
    f"skimage.{name}"
    for name in [
        "color",
        "exposure",
        "feature",
        "filters",
        "measure",
        "morphology",
        "restoration",
        "segmentation",
        "transform",
        "util",
    ]
]
FIRST_PARAMETERS = {"input", "image", "img", "x", "im", "ar", "arr", "data", "rgb", "label_image"}
FURTHER = {"size": 3, "sigma": 1, "angle": 30, "zoom": 2, "shift": 1, "scale": 2, "rank": 1}
SKIPPED = {
    "try_all_threshold": "draws a figure",
}
REFUSING = {
    "hough_ellipse": "compiled for ndarrays alone",
    "hough_line": "compiled for ndarrays alone",
    "probabilistic_hough_line": "compiled for ndarrays alone",
}


def functions(name):
    """Yield the public functions that need only an image and `FURTHER`, with those arguments."""
    module = importlib.import_module(name)
    for function in [getattr(module, public) for public in module.__all__]:
        if not inspect.isfunction(function) or function.__name__ in SKIPPED:
            continue
        first, *others = [*inspect.signature(function).parameters.values()] or [None]
        needed = [p.name for p in others if p.default is p.empty and "VAR" not in p.kind.name]
        if first and first.name in FIRST_PARAMETERS and set(needed) <= set(FURTHER):
            names = {p.name for p in others}
            keywords = {name: FURTHER[name] for name in {*needed, *names & {"size"}}}
            yield function, keywords | dict.fromkeys(names & {"rng"}, 0), "output" in names


def plain(result):
    if inspect.isgenerator(result) or isinstance(result, tuple | list):
        return [plain(part) for part in result]
    if isinstance(result, dict):
        return plain(list(result.items()))
    if hasattr(result, "coords"):  # a region's properties
        return plain([result.coords, result.area])
    return np.array(result)


def assert_close(actual, expected, name):
    """Only the order of floating-point sums may differ."""
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, name)
    elif expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, 1e-12, 1e-15, err_msg=name, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, name, strict=True)


def compare(function, keywords, has_output):
    """Compare on the first image that the function takes. Return whether there is one."""
    for image in IMAGES:
        try:
            expected = plain(function(dense := image.copy(), **keywords))
        except Exception:
            continue
        array = ca.CompressedArray(image, codec=ca.Lossless)
        assert_close(plain(function(array, **keywords)), expected, function.__name__)
        np.testing.assert_array_equal(array, dense)
        if has_output and isinstance(expected, np.ndarray):
            dense = np.zeros_like(expected)
            out = ca.CompressedArray(dense, codec=ca.Lossless)
            function(image, output=dense, **keywords)
            function(array, output=out, **keywords)
            np.testing.assert_array_equal(out, dense, function.__name__)
        return True
    return False


@pytest.mark.parametrize("module", MODULES)
def test_every_function_of_one_image(module):
    compared = 0
    for function, keywords, has_output in functions(module):
        try:
            compared += compare(function, keywords, has_output)
        except (TypeError, ValueError):
            if function.__name__ not in REFUSING:
                raise
    assert compared >= 5


@pytest.mark.parametrize("side", [16, 1100])
@pytest.mark.parametrize("name", ["remove_small_objects", "remove_small_holes"])
def test_cleaning_a_mask(name, side):
    clean = getattr(importlib.import_module("skimage.morphology"), name)
    mask = np.resize(GREY > 0.5, (side, side))
    np.testing.assert_array_equal(clean(ca.CompressedArray(mask)), clean(mask), strict=True)


def test_a_filter_in_place_with_a_tolerance():
    a = ca.CompressedArray(GREY, tolerance=1e-3)
    expected = ndimage.gaussian_filter(np.array(a), 1)
    ndimage.gaussian_filter(a, 1, output=a)
    assert 0 < np.abs(a - expected).max() <= 1e-3


def test_numba_writes_through_an_alias():
    @numba.njit
    def mark(x):
        x[3, 3] = 7

    a = ca.zeros((5, 5), codec=ca.Lossless)
    mark(np.asarray(a))
    assert a[3, 3] == a.sum() == 7


@pytest.mark.parametrize(
    "solve",
    [
        lambda m: linalg.svds(m, 2, rng=0)[1],
        lambda m: linalg.eigsh(m, 2, v0=np.ones(16))[0],
        lambda m: linalg.cg(m, np.ones(16))[0],
    ],
)
def test_iterative_solvers_make_no_dense_copy(solve, engine_only, monkeypatch):
    matrix = GREY @ GREY.T + np.eye(16)
    a = ca.CompressedArray(matrix)
    monkeypatch.setattr(lending, "_begin", None)
    with never_dense():
        np.testing.assert_allclose(solve(a), solve(matrix), rtol=1e-4, atol=1e-5)


def test_a_watershed_fills_its_output():
    image = (np.indices((9, 9)).sum(0) % 5).astype("u1")
    markers, output = np.zeros((9, 9), "i4"), ca.zeros((9, 9), "i4")
    markers[1, 1], markers[7, 7] = 1, 2
    ndimage.watershed_ift(image, markers, output=output)
    np.testing.assert_array_equal(output, ndimage.watershed_ift(image, markers))


@pytest.mark.parametrize(
    ("call", "key"),
    [
        (lambda x: segmentation.relabel_sequential(x)[0], 1),
        (lambda x: segmentation.relabel_sequential(x)[0], ...),
        (lambda x: morphology.area_opening(x, 9), np.s_[1, :30]),
        (filters.rank.median, 1),
    ],
)
def test_compiled_code_reads_a_frame_or_an_array_over_the_budget(call, key):
    stack = np.resize((GREY * 9).astype("u1") * 3, (3, 150, 150))
    a = ca.CompressedArray(stack)
    with ca.options(memory="64KiB"):
        np.testing.assert_array_equal(call(a[key]), call(stack[key]), strict=True)
    np.testing.assert_array_equal(a, stack)


def test_a_frame_as_compiled_codes_output_is_refused():
    a = ca.zeros((2, 4, 4), int)
    with pytest.raises((BufferError, ValueError, TypeError)):
        util.map_array(np.ones((4, 4), int), np.array([1]), np.array([2]), out=a[0])
