"""Exact order statistics of more values than the budget holds, in a few passes.

Pivots are sampled from the ranges that still hide a wanted rank, and a pass counts the values
around them, as in Floyd and Rivest's "Expected Time Bounds for Selection".
"""

import operator
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Region
from ..engine.source import Source
from .reduce import reduce_all
from .tiles import tile_bytes

_PIVOTS_PER_RANK = 8
_FEW_PIVOTS = 4096


def has_nan(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fcmM"


def select(source: Source, size: int, ranks: Array) -> Array:
    """Return `np.sort(values, axis=None)[ranks]` for a source of `size` values."""
    wanted, inverse = np.unique(ranks, return_inverse=True)
    found = np.empty(wanted.size, source.dtype)
    pending = np.arange(wanted.size)
    room = max(_PIVOTS_PER_RANK * wanted.size, tile_bytes() // max(8, source.width))
    # Gap k lies strictly between pivots k - 1 and k.
    pivots, gaps, hidden = np.empty(0, source.dtype), np.zeros(1, np.intp), size
    within = wanted
    generator = np.random.default_rng(0)
    while hidden > room:
        count = max(_PIVOTS_PER_RANK * pending.size, min(_FEW_PIVOTS, room // _PIVOTS_PER_RANK))
        sample = _collect(source, pivots, gaps, count / hidden, int(generator.integers(2**32)))
        walls = pivots[np.intersect1d([gaps - 1, gaps], np.arange(pivots.size))]
        pivots = np.sort(np.concatenate([walls, sample]))
        below, through = _count(source, pivots)
        places = np.searchsorted(through, wanted[pending], side="right")
        starts, ends = np.append(0, through), np.append(below, size)
        hit = ends[places] <= wanted[pending]
        found[pending[hit]] = pivots[places[hit]]
        pending, places = pending[~hit], places[~hit]
        gaps, members = np.unique(places, return_inverse=True)
        sizes = ends[gaps] - starts[gaps]
        hidden = int(sizes.sum())
        within = wanted[pending] - starts[places] + (np.cumsum(sizes) - sizes)[members]
    if pending.size:
        found[pending] = np.sort(_collect(source, pivots, gaps, 1, 0))[within]
    return found[inverse].reshape(ranks.shape)


def _count(source: Source, pivots: Array) -> Array:
    """Return how many values lie below each pivot, and how many up to it."""

    def partial(region: Region, tile: Array) -> Array:
        values = np.sort(tile, axis=None)
        return np.stack([values.searchsorted(pivots), values.searchsorted(pivots, "right")])

    return reduce_all([source], partial, operator.add)


def _collect(source: Source, pivots: Array, gaps: Array, share: float, seed: int) -> Array:
    """Return the values in these gaps, or a random share of them."""

    def partial(region: Region, tile: Array) -> list[Array]:
        values = tile.reshape(-1)
        if pivots.size:
            values = _in_gaps(values, pivots, gaps)
        if share >= 1:
            return [values.copy()]
        generator = np.random.default_rng([seed, *[part.start for part in region]])
        count = generator.binomial(values.size, share)
        return [values[generator.integers(values.size, size=count)]] if count else []

    parts = reduce_all([source], partial, _joined)
    return np.concatenate([pivots[:0], *parts])


def _joined(first: list[Array], second: list[Array]) -> list[Array]:
    return [np.concatenate(first + second)] if first and second else first or second


def _in_gaps(values: Array, pivots: Array, gaps: Array) -> Array:
    if values.dtype.kind in "iuf" and gaps[0] > 0 and gaps[-1] < pivots.size:
        # Comparing is far cheaper than sorting, and for a median it leaves almost nothing.
        low, high = pivots[gaps[0] - 1], pivots[gaps[-1]]
        values = values[(values > low) & ~(values >= high)]
    values = np.sort(values)
    starts = np.append(0, values.searchsorted(pivots, "right"))[gaps]
    ends = np.append(values.searchsorted(pivots), values.size)[gaps]
    return np.concatenate([values[start:end] for start, end in zip(starts, ends, strict=True)])
