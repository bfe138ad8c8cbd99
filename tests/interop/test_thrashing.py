"""A cache that thrashes warns once, and each remedy that it names works."""

import ast
import re
import warnings

import numpy as np
import pytest

import compressed_array as ca

SHAPE, BLOCK = (256, 384), (16, 16)
VALUES = np.add.outer(np.arange(SHAPE[0]), np.arange(SHAPE[1])) % 17.0
POINTS = np.random.default_rng(0).integers(SHAPE, size=(1500, 2)).tolist()
PATTERNS = {
    "rows": lambda a: [a[i].sum() for i in range(128)],
    "columns": lambda a: [a[:, j].sum() for j in range(128)],
    "written columns": lambda a: [a.__setitem__((..., j), j) for j in range(128)],
    "elements of columns": lambda a: [a[i, j] for j in range(80) for i in range(SHAPE[0])],
    "sliding windows": lambda a: [a[i : i + 3].sum() for i in range(128)],
    "scattered elements": lambda a: [a[i, j] for i, j in POINTS],
}


def run(pattern, **storage):
    """Return the warnings, and the elements decoded for each one in the array."""
    array = ca.CompressedArray(VALUES, tolerance=0.25, **storage)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        PATTERNS[pattern](array)
    return caught, array.stats.decodes * np.prod(array.block_shape) / array.size


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    "blocks", [{"block_shape": BLOCK}, {"block_shape": BLOCK, "transposed": True}]
)
def test_one_warning_whose_remedies_work(pattern, blocks):
    storage = blocks | {"cache_bytes": 4096}
    [warning], decoded = run(pattern, **storage)
    assert (warning.category, warning.filename) == (ca.PerformanceWarning, __file__)
    assert decoded > 3
    for remedy in str(warning.message).split("Store the array with ")[1].split(", or with "):
        named = re.findall(r"(\w+)=(\(.*?\)|\d+)", remedy)
        caught, decoded = run(pattern, **storage | {k: ast.literal_eval(v) for k, v in named})
        assert not caught and decoded <= 1, remedy


def test_runs_that_cross_the_accesses():
    [warning], _ = run("rows", block_length=8 * SHAPE[0], transposed=True, cache_bytes=4096)
    assert "block_shape=(1, 384)" in str(warning.message)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_shared_cache_grows_instead(pattern):
    caught, decoded = run(pattern, block_shape=BLOCK)
    assert not caught and decoded <= 1


@pytest.mark.filterwarnings("error")
def test_sweeps_through_a_small_cache_are_no_thrashing():
    array = ca.CompressedArray(VALUES, block_shape=BLOCK, cache_bytes=0)
    for _ in range(5):
        assert array[1:, 1:].sum() == VALUES[1:, 1:].sum()
