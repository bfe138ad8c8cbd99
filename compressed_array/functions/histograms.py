"""Histograms and counts."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..array.inputs import as_source
from ..codecs.base import Array
from ..engine._engine import count_in_bins
from ..engine.regions import Region
from ..engine.source import Source
from ..plan.reduce import Tree, reduce_all, tile_room
from ..plan.sources import fetch
from ..plan.targets import check_fits
from ..plan.tiles import Tiles, map_tiles, tile_bytes, tiles_of
from .building import any_array, compressed
from .computing import computes, is_trivial, ones_for, unordered, warn
from .fallback import substitute

_WIDTH = 16
"""The bytes for each element that sizes tiles, since NumPy's counting makes many temporaries."""


def _edges(a: Any, bins: Any, limits: Any, weights: Any) -> tuple[Any, Array, Any]:
    """Return the values to count, the edges, and the `range` that gives the same ones again."""
    if a.dtype.kind == "b":
        warn(f"Converting input from {a.dtype} to {np.uint8} for compatibility.")
        a = a.astype(np.uint8)
    if weights is not None and np.shape(weights) != a.shape:
        raise ValueError("weights should have the same shape as a.")
    sample = np.ones(1, a.dtype)
    if limits is None and np.ndim(bins) == 0:
        sample = np.array([a.min(), a.max()])
    if isinstance(bins, str):
        np.histogram_bin_edges(sample[:0], bins, limits, None if weights is None else sample[:0])
        first, last = np.histogram_bin_edges(sample, 1, limits).astype(float)
        inside = a if limits is None else compressed(a)[(a >= limits[0]) & (a <= limits[1])]
        width = _bin_width(inside, bins, limits) if inside.size else 0
        if width and a.dtype.kind in "iu":
            width = max(width, 1)
        span = last - first if limits is not None or a.dtype.kind != "f" else np.ptp(sample)
        bins = math.ceil(span / width) if width else 1
    edges = np.histogram_bin_edges(sample, bins, limits)
    if np.ndim(bins):
        return a, edges, None
    return a, edges, tuple(sample) if limits is None else limits


def _bin_width(x: Any, rule: str, limits: Any) -> Any:
    n = x.size
    low, high = x.min(), x.max()
    span = high - low if x.dtype.kind == "f" else int(high) - int(low)
    if rule == "sqrt":
        return span / np.sqrt(n)
    if rule == "sturges":
        return span / (np.log2(n) + 1.0)
    if rule == "rice":
        return span / (2.0 * n ** (1 / 3))
    if rule == "scott":
        return (24.0 * np.pi**0.5 / n) ** (1 / 3) * np.std(x)
    if rule == "fd":
        return 2.0 * np.subtract(*np.percentile(x, [75, 25])) * n ** (-1 / 3)
    if rule == "auto":
        width, sturges = _bin_width(x, "fd", limits), span / (np.log2(n) + 1.0)
        if np.lib.NumpyVersion(np.__version__) >= "2.3.0":
            width = max(width, span / np.sqrt(n) / 2)
        return min(width, sturges) if width else sturges
    if not span or (rule == "doane" and n <= 2):
        return 0
    if rule == "doane":
        skew = np.mean(((x - np.mean(x)) / np.std(x)) ** 3)
        error = np.sqrt(6.0 * (n - 2) / ((n + 1.0) * (n + 3)))
        return span / (1.0 + np.log2(n) + np.log2(1.0 + abs(skew) / error))

    def risk(count: int) -> Any:  # Stone's rule
        shares = np.histogram(x, count, limits or (low, high))[0] / n
        return (2 - (n + 1) * shares.dot(shares)) / (span / count)

    most = max(100, math.isqrt(n))
    if (best := min(range(1, most + 1), key=risk)) == most:
        warn("The number of bins estimated may be suboptimal.")
    return span / best


def _dense(value: Any) -> Any:
    return substitute(value, np.asarray)


@computes(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if is_trivial(as_source(a := any_array(a))):
        return NotImplemented
    return _edges(a, _dense(bins), _dense(range), weights)[1]


@computes(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if is_trivial(as_source(a := any_array(a))):
        return NotImplemented
    a, edges, limits = _edges(a, _dense(bins), _dense(range), weights)
    sources = [unordered(a)] if weights is None else [as_source(a), as_source(weights)]
    # With edges NumPy sorts, which is quicker, but it sums weights less accurately that way.
    uniform = limits is not None and weights is not None
    binning = {"bins": edges.size - 1, "range": limits} if uniform else {"bins": edges}

    is_real = all(x.dtype.char in "bBhHiIefd" for x in (a, edges))
    is_native = limits is not None and weights is None and is_real

    def count(region: Region, tile: Array, masses: Array | None = None) -> Array:
        if is_native:
            return count_in_bins(*[np.require(x, "=f8", ["C", "A"]) for x in (tile, edges)])
        return np.histogram(tile, weights=masses, **binning)[0]

    counts = reduce_all(sources, count, operator.add, tile_room(sources[0], _WIDTH))
    if density:
        return counts / np.diff(edges).astype(float) / counts.sum(), edges
    return counts, edges


def _histogram_of_columns(
    columns: Sequence[Source], find_edges: Callable[[Array], Any], density: Any, weights: Any
) -> Any:
    """Count points whose coordinates are the columns of sources of one length."""
    masses = [] if weights is None else [as_source(weights)]
    length = columns[0].shape[0]
    if any(source.shape != (length,) for source in masses):
        raise ValueError("The weights and list don't have the same length.")
    rank = sum(math.prod(column.shape[1:]) for column in columns)
    rows, side = max(1, tile_bytes() // (_WIDTH * rank)), columns[0].block_shape[0]
    tiles = Tiles((length,), (rows // side * side or rows,))

    def points(region: Region) -> Array:
        parts = [fetch(c, (*region, *[slice(0, n) for n in c.shape[1:]])) for c in columns]
        return np.vstack([part.T for part in parts]).T  # NumPy is quicker along columns

    def total(partial: Callable[[Region], Array], combine: Callable[..., Array]) -> Array:
        tree: Tree[Array] = Tree(len(tiles), combine)
        map_tiles(lambda at: tree.add(at[0].start // tiles.sides[0], partial(at)), tiles)
        return tree.total

    def extremes(*parts: Array) -> Array:
        joined = np.concatenate(parts)
        return np.stack([joined.min(axis=0), joined.max(axis=0)])

    edges = find_edges(total(lambda region: extremes(points(region)), extremes))

    def count(region: Region) -> Array:
        tile = fetch(masses[0], region) if masses else None
        return np.histogramdd(points(region), edges, weights=tile)[0]

    counts = total(count, operator.add)
    if density:
        volumes = functools.reduce(np.multiply.outer, map(np.diff, edges))
        counts = counts / volumes / counts.sum()
    return counts, edges


@computes(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = [as_source(part) for part in ([sample] if hasattr(sample, "shape") else sample)]
    ranks = (1, 2) if hasattr(sample, "shape") else (1,)
    if any(
        is_trivial(c) or len(c.shape) not in ranks or c.shape != columns[0].shape for c in columns
    ):
        return NotImplemented

    def find_edges(extremes: Array) -> Any:
        return np.histogramdd(extremes, _dense(bins), _dense(range))[1]

    return _histogram_of_columns(columns, find_edges, density, weights)


@computes(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    columns = [as_source(x), as_source(y)]
    if any(is_trivial(column) or len(column.shape) != 1 for column in columns):
        return NotImplemented

    def find_edges(extremes: Array) -> Any:
        return np.histogram2d(extremes[:, 0], extremes[:, 1], _dense(bins), _dense(range))[1:]

    counts, edges = _histogram_of_columns(columns, find_edges, density, weights)
    return counts, *edges


class _TooManyBins(Exception):
    pass


def _add_counts(first: Array, second: Array) -> Array:
    shorter, longer = sorted([first, second], key=len)
    longer[: len(shorter)] += shorter
    return longer


@computes(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    sources = [as_source(value) for value in ([x] if weights is None else [x, weights])]
    if is_trivial(sources[0]):
        return NotImplemented
    masses = None if weights is None else ones_for(sources[1])
    dtype = np.bincount(ones_for(sources[0]), masses, min(1, operator.index(minlength))).dtype
    if sources[-1].shape != sources[0].shape:
        raise ValueError("The weights and list don't have the same length.")
    least, longest = operator.index(minlength), tile_bytes() // 8
    nbytes = tile_room(sources[0], 8)

    def count(region: Region, tile: Array, masses: Array | None = None) -> Array:
        if max(least, int(tile.max())) > longest:
            raise _TooManyBins
        return np.bincount(tile, masses, least)

    with contextlib.suppress(_TooManyBins):
        return reduce_all(sources, count, _add_counts, nbytes)
    if np.min(x) < 0:
        raise ValueError("'list' argument must have no negative elements")
    length = max(least, int(np.max(x)) + 1)
    # Counts for every tile would cost far more than the tiles themselves.
    check_fits(8 * length, "the result of bincount", "use np.unique with return_counts=True")
    counts = np.zeros(length, dtype)
    for region in tiles_of(*sources, nbytes=nbytes):
        masses = 1 if weights is None else fetch(sources[1], region)
        np.add.at(counts, fetch(sources[0], region).astype(np.intp), masses)
    return counts
