"""Medians and quantiles."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..array.inputs import as_source
from ..codecs.base import Array
from ..engine.regions import Region, whole
from ..engine.source import Source
from ..plan.errors import ErrorsOnce
from ..plan.lanes import Lanes
from ..plan.merging import Columns, merge_sort
from ..plan.reduce import reduce_all
from ..plan.selection import has_nan, select
from ..plan.sources import fetch
from ..plan.tiles import tiles_of
from ..plan.view import sliced
from .computing import computes, ones_for, warn
from .moments import aligned_weights
from .reducing import Reduction, write
from .sorting import lane_keys

_LONGEST_WORTH_HOLDING = 2**25

_WITHOUT_NAN: dict[Any, Any] = {
    np.nanmedian: np.median,
    np.nanquantile: np.quantile,
    np.nanpercentile: np.percentile,
}

_ROUNDINGS: dict[str, Any] = {"lower": np.floor, "higher": np.ceil, "nearest": np.around}

# From Hyndman and Fan's "Sample Quantiles in Statistical Packages".
_ALPHA_AND_BETA = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


class _Request:
    """One call's order statistics, of lanes in memory or of one too long for that."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        self._plain = _WITHOUT_NAN.get(function, function)
        self._skips_nan = function in _WITHOUT_NAN
        q = options.get("q", 0.5)
        self._weak = type(q) in (int, float)
        self.fractions = np.asarray(np.true_divide(q, 100) if self._plain is np.percentile else q)
        self.met_only_nan = False

    def of_rows(self, rows: Array, weights: Array | None = None) -> Any:
        """Return the statistics of each row, which may be overwritten."""
        options = self._options if weights is None else self._options | {"weights": weights}
        missing = np.isnan(rows) if self._skips_nan and has_nan(rows.dtype) else None
        if missing is None or not missing.any():
            return self._plain(rows, axis=1, overwrite_input=True, **options)
        counts, parts = rows.shape[1] - missing.sum(axis=1), []
        # NumPy would loop over the rows; those with as many values can go together.
        for count in np.unique(counts[counts > 0]):
            present = ~missing & (chosen := counts == count)[:, None]
            if weights is not None:
                options = options | {"weights": weights[present].reshape(-1, count)}
            values = rows[present].reshape(-1, count)
            parts.append((chosen, self._plain(values, axis=1, overwrite_input=True, **options)))
        self.met_only_nan |= not counts.all()
        dtype = parts[0][1].dtype if parts else rows.dtype
        result = np.full((*self.fractions.shape, len(rows)), rows[missing][0], dtype)
        for chosen, values in parts:
            result[..., chosen] = values
        return result

    def of_lane(self, lane: Source, weights: Source | None = None) -> Any:
        size = count = math.prod(lane.shape)
        if has_nan(lane.dtype):
            count -= reduce_all([lane], lambda _, tile: int(np.isnan(tile).sum()), operator.add)
        if not count or (count < size and not self._skips_nan):
            self.met_only_nan |= self._skips_nan
            return np.full(self.fractions.shape, "NaT" if lane.dtype.kind in "mM" else np.nan)
        if weights is not None:
            return _weighted(lane, weights, self.fractions)
        if self._plain is np.median:
            return np.median(select(lane, size, np.arange((count - 1) // 2, count // 2 + 1)))
        fractions = self.fractions.reshape(-1)
        ranks, shares = _positions(count, fractions, self._options["method"])
        if shares is None:
            return select(lane, size, ranks.clip(0, count - 1))
        pairs = select(lane, size, np.stack([ranks, ranks + 1], axis=1).clip(0, count - 1))
        between = zip(pairs, shares.tolist() if self._weak else shares, strict=True)
        return np.array([np.quantile(pair, share) for pair, share in between])


def _positions(count: int, q: Array, method: str) -> tuple[Array, Array | None]:
    """Return the rank at or below each quantile, and the share of the way to the next, if any."""
    place = (count - 1) * q
    if method == "linear" and q.dtype.kind in "biu":
        return place.astype(np.intp), None
    if rounding := _ROUNDINGS.get(method):
        return rounding(place).astype(np.intp), None
    if method in _ALPHA_AND_BETA:
        alpha, beta = _ALPHA_AND_BETA[method]
        place = count * q + (alpha + q * (1 - alpha - beta)) - 1
    elif method == "midpoint":
        place = 0.5 * (np.floor(place) + np.ceil(place))
    elif method != "linear":
        place = count * q - 1 - (0.5 if method == "closest_observation" else 0)
    ranks, shares = np.floor(place).astype(np.intp), place - np.floor(place)
    if method == "inverted_cdf":
        return ranks + (shares != 0), None
    if method == "closest_observation":
        return ranks + ((shares != 0) | (ranks % 2 == 0)), None
    if method == "averaged_inverted_cdf":
        shares = np.where(shares == 0, 0.5, 1).astype(shares.dtype)
    return ranks, shares


def _weighted(lane: Source, weights: Source, q: Array) -> Array:
    """Return the least values whose cumulative weight reaches each fraction, ignoring NaN."""

    def parts() -> Iterator[Columns]:
        for region in tiles_of(lane, weights):
            values, masses = fetch(lane, region), fetch(weights, region)
            if (masses < 0).any():
                raise ValueError("Weights must be non-negative.")
            present = (values == values) & (masses != 0)
            yield [values[present], masses[present].astype(np.float64)]

    def cumulative() -> Iterator[tuple[Array, Array]]:
        total = np.zeros(1)
        for values, masses in merge_sort(parts(), lane.dtype.itemsize + 16):
            masses[:1] += total
            total = np.cumsum(masses, out=masses)[-1:]
            yield values, masses

    # Summing twice in the same order makes the last fraction exactly 1.
    total = 0.0
    for _, sums in cumulative():
        total = sums[-1]
    if not 0 < total < np.inf:
        raise ValueError("Weights included NaN, inf or were all zero.")
    result, pending = np.empty(q.size, lane.dtype), np.arange(q.size)
    for values, sums in cumulative():
        reached = (sums / total).astype(q.dtype if q.dtype.kind == "f" else np.float64)
        places = reached.searchsorted(q.reshape(-1)[pending])
        inside = places < values.size
        result[pending[inside]], pending = values[places[inside]], pending[~inside]
    return result


def _run(function: Any, call: Reduction, axis: Any, weights: Any, **options: Any) -> Any:
    checked = dict(options)
    if weights is not None:
        weights = aligned_weights(as_source(weights), call.source.shape, axis)
        checked["weights"] = ones_for(weights)
    if not call.check(function, np.shape(options.get("q", 0.5)), **checked):
        return NotImplemented
    if weights is not None:
        call.add(weights)
    call.ignore_order()
    request, source = _Request(function, options), call.sources[0]
    leading = request.fractions.shape
    output = call.open()
    if 0 in leading:
        return output.result
    length = math.prod(source.shape[k] for k in call.axes)
    lane_bytes = max(length * sum(max(8, s.width) for s in call.sources), 8 * math.prod(leading))
    lanes = Lanes(source, call.axes, lane_bytes)

    def deliver(region: Region, values: Any) -> None:
        write(output.target, (*whole(leading), *[region[k] for k in call.kept]), values)

    def reduce_tile(region: Region, *tiles: Array) -> None:
        rows = [tile.transpose(*call.kept, *call.axes).reshape(-1, length) for tile in tiles]
        deliver(region, request.of_rows(np.ascontiguousarray(rows[0]), *rows[1:]))

    with ErrorsOnce():
        if lanes.fit and (lane_bytes <= _LONGEST_WORTH_HOLDING or weights is not None):
            lanes.visit(reduce_tile, *call.sources)
        else:
            for key in lane_keys(source.shape, call.axes):
                region = tuple([at if type(at) is slice else slice(at, at + 1) for at in key])
                deliver(region, request.of_lane(*[sliced(s, key) for s in call.sources]))
    if request.met_only_nan:
        warn("All-NaN slice encountered")
    return output.result


def _median(
    function: Any,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    keepdims: Any = False,
) -> Any:
    return _run(function, Reduction(a, axis, out, keepdims), axis, None)


def _quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
    *,
    weights: Any = None,
    interpolation: Any = None,
) -> Any:
    if interpolation is not None:
        return NotImplemented
    q = q if type(q) in (int, float) else np.asarray(q)
    return _run(function, Reduction(a, axis, out, keepdims), axis, weights, q=q, method=method)


for _function in (*_WITHOUT_NAN, *_WITHOUT_NAN.values()):
    _handler: Any = _median if _function in (np.median, np.nanmedian) else _quantile
    computes(_function)(functools.partial(_handler, _function))
