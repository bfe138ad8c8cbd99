"""What the values themselves say of their precision: their noise, and the step of their packing."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...codecs.base import Array

_HIGHEST_ORDER = 6
_FEWEST_DIFFERENCES = 16
_MOST_VALUES = 2**18
_MEDIAN_OF_NORMAL = statistics.NormalDist().inv_cdf(0.75)
_WIDE_SPAN = 100
_FEWEST_GAPS = 8
_MOST_PLACES_SKIPPED = 8


class Precision(NamedTuple):
    """With `is_relative`, `noise` and `spread` are fractions of each value."""

    noise: float
    packing_step: float | None
    spread: float
    is_relative: bool


def precision_of(blocks: Sequence[Array], resolution: float) -> Precision | None:
    """Judge float64 blocks, which have NaN for what is missing; None if they don't vary.

    `resolution` is the relative spacing of the dtype that they came from.
    """
    stride = sum(block.size for block in blocks) // _MOST_VALUES | 1
    values = np.concatenate([block.ravel()[::stride] for block in blocks])
    values = values[np.isfinite(values)]
    if not values.size or values.min() == values.max():
        return None
    step = _packing_step(values, resolution)
    if step is None and _spans_magnitudes(values):
        logarithms = [np.log(np.where(block == 0, np.nan, np.abs(block))) for block in blocks]
        spread = float(np.log(np.abs(values[values != 0])).std())
        return Precision(max(_noise(logarithms), resolution), None, spread, True)
    scale = float(np.abs(values).max())
    # Quantiles, so that a few wild values don't pass for the signal.
    usual = np.clip(values, *np.quantile(values, [0.001, 0.999]))
    spread = scale * float((usual / scale).std() or (values / scale).std())
    return Precision(max(_noise(blocks), resolution * spread), step, spread, False)


def _spans_magnitudes(values: Array) -> bool:
    """Return whether the values have one sign and are mostly small, as rain and tracers are."""
    if values.min() < 0 < values.max():
        return False
    low, middle, high = np.quantile(np.abs(values[values != 0]), [0.01, 0.5, 0.99])
    return bool(high > _WIDE_SPAN * low and high > 4 * middle)


def _noise(blocks: Sequence[Array]) -> float:
    """Return the standard deviation of what no neighbour predicts.

    Differencing flattens a smooth signal and multiplies white noise by a known gain, so each way
    of differencing gives an upper bound.
    """
    bounds: dict[tuple[int, ...], list[float]] = {}
    for block in blocks:
        for orders, differences in _differences(block):
            # Flat parts, such as dry land or a clipped sky, say nothing of the rest.
            sizes = np.abs(differences[np.isfinite(differences) & (differences != 0)])
            if sizes.size >= _FEWEST_DIFFERENCES:
                gain = math.sqrt(math.prod(math.comb(2 * k, k) for k in orders))
                typical = float(np.median(sizes[:: sizes.size // 2048 | 1]))
                bounds.setdefault(orders, []).append(typical / _MEDIAN_OF_NORMAL / gain)
    most = max(map(len, bounds.values()), default=0)
    medians = [statistics.median(each) for each in bounds.values() if 2 * len(each) > most]
    return min(medians, default=0.0)


def _differences(block: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yield the orders along each axis, and the differences: along one axis, or across two."""
    axes = [axis for axis, n in enumerate(block.shape) if n > 1][-4:]
    for chosen in [*itertools.combinations(axes, 1), *itertools.combinations(axes, 2)]:
        differences = block
        for order in range(1, _HIGHEST_ORDER // len(chosen) + 1):
            for axis in chosen:
                differences = np.diff(differences, axis=axis)
            yield tuple([order * (axis in chosen) for axis in range(block.ndim)]), differences


def _packing_step(values: Array, resolution: float) -> float | None:
    """Return the spacing of the lattice that the values lie on, if it is not the dtype's own."""
    gaps = np.diff(np.unique(values))
    slack = 2 * resolution * float(np.abs(values).max())
    if gaps.size < _FEWEST_GAPS or gaps.min() < 4 * slack:
        return None
    least = float(gaps[gaps <= gaps.min() + slack].mean())
    near = gaps[gaps < 8 * least]
    # Values that were packed twice use only every few places of the finer lattice.
    for places in range(1, 1 + max(1, min(_MOST_PLACES_SKIPPED, int(least / slack / 32)))):
        counts = np.rint(near / least * places)
        misses = abs(near - counts * least / places) > slack * (0.5 + near / least)
        if near.size >= _FEWEST_GAPS and not misses.any():
            return float(near.sum() / counts.sum())
    return None
