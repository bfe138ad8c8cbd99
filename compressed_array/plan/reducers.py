"""The arithmetic of each reduction: a state for a tile, and a rule to combine two states.

States keep the reduced axes, with length 1.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..codecs.base import Array, Statistic
from ..engine.regions import Region, Shape
from ..engine.scratch import Scratch

_LONGEST_PLAIN_SUM = 512
_WORST_CONDITION = 2**10


class Reducer(abc.ABC):
    """A reduction over `axes` whose parts may be combined in any grouping."""

    axes: tuple[int, ...]

    positional = False
    """Whether `partial` needs its region."""

    width = 8
    """The bytes that a temporary takes for each element of a tile."""

    statistic: Statistic | None = None
    """What `from_summary` takes from a codec."""

    @abc.abstractmethod
    def partial(self, region: Region, tile: Array, /) -> Any:
        """Return a tile's state. Further sources, such as a mask, give further arguments."""

    @abc.abstractmethod
    def combine(self, first: Any, second: Any) -> Any:
        """Return the state of two parts together, leaving theirs unchanged."""

    def from_summary(self, summary: Array, sizes: Array) -> Any:
        """Return the state of blocks of these sizes from their statistics, or None to decline."""
        return None


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype in which floats of this dtype are summed."""
    return np.promote_types(dtype, "f8") if dtype.kind in "fc" else dtype


def tile_sum(tile: Array, axes: tuple[int, ...], dtype: Any = None) -> Array:
    """Return the sums over `axes`, taken pairwise wherever they are long."""
    if axes and tile.ndim - 1 not in axes:
        length = math.prod(tile.shape[axis] for axis in axes)
        if length > _LONGEST_PLAIN_SUM:
            # NumPy is pairwise, and quick, only along contiguous memory.
            shape = [1 if axis in axes else n for axis, n in enumerate(tile.shape)]
            rows = np.ascontiguousarray(np.moveaxis(tile, axes, range(-len(axes), 0)))
            return np.reshape(np.add.reduce(rows.reshape(-1, length), 1, dtype), shape)
    sums: Array = np.add.reduce(tile, axes, dtype, keepdims=True)
    return sums


def _selected(
    tile: Array, marked: Array | None, axes: tuple[int, ...], skip_nan: bool
) -> tuple[Array, Array | None, Any]:
    """Return the tile with zeros for what doesn't count, the mask of what does, and its counts."""
    if skip_nan and (missing := np.isnan(tile)).any():
        marked = ~missing if marked is None else marked & ~missing
    if marked is None:
        return tile, None, math.prod(tile.shape[axis] for axis in axes)
    counts = np.add.reduce(marked, axes, np.intp, keepdims=True)
    return np.where(marked, tile, np.zeros((), tile.dtype)), marked, counts


class Sum(Reducer):
    """States are a sum, in `dtype`, and how many values it has."""

    def __init__(self, axes: tuple[int, ...], dtype: np.dtype[Any], skip_nan: bool = False) -> None:
        self.axes, self._skip_nan = axes, skip_nan
        self.in_doubles = widened(dtype) == np.float64 and not skip_nan
        """Whether this is a plain sum in float64."""
        self._dtype = None if dtype.kind == "m" else widened(dtype).type
        self.statistic = "sum" if dtype.kind == "f" else None

    def partial(self, region: Region, tile: Array, marked: Array | None = None) -> Any:
        tile, _, counts = _selected(tile, marked, self.axes, self._skip_nan)
        return tile_sum(tile, self.axes, self._dtype), counts

    def combine(self, first: Any, second: Any) -> Any:
        return first[0] + second[0], first[1] + second[1]

    def from_summary(self, summary: Array, sizes: Array) -> Any:
        total = summary.sum(dtype=self._dtype)
        return None if self._skip_nan and np.isnan(total) else (total, int(sizes.sum()))


class Reorderable(Reducer):
    """States are a ufunc's own reduction; `options` apply to every tile."""

    def __init__(self, axes: tuple[int, ...], ufunc: np.ufunc, **options: Any) -> None:
        self.axes, self._ufunc, self._options, self.width = axes, ufunc, options, 1
        if options.get("dtype") is None and ufunc in (np.minimum, np.fmin, np.maximum, np.fmax):
            self.statistic = "min" if ufunc in (np.minimum, np.fmin) else "max"

    def partial(self, region: Region, tile: Array, marked: Any = True) -> Any:
        return self._ufunc.reduce(tile, self.axes, keepdims=True, where=marked, **self._options)

    def combine(self, first: Any, second: Any) -> Any:
        return self._ufunc(first, second)

    def from_summary(self, summary: Array, sizes: Array) -> Any:
        skips_nan = self._ufunc in (np.fmin, np.fmax)
        return None if skips_nan and np.isnan(summary).any() else self._ufunc.reduce(summary)


class Spread(NamedTuple):
    """The mean is `origin + excess`, in two parts so that a large one doesn't blur the spread."""

    size: Any
    origin: Any
    excess: Any
    squares: Any


class Moments(Reducer):
    """States are `Spread`s, merged as in Chan, Golub and LeVeque's "Updating Formulae"."""

    statistic = "moments"

    def __init__(self, axes: tuple[int, ...], dtype: np.dtype[Any], skip_nan: bool) -> None:
        self.axes, self._dtype, self._skip_nan = axes, np.promote_types(dtype, "f8"), skip_nan

    def partial(self, region: Region, tile: Array, marked: Array | None = None) -> Spread:
        tile, marked, counts = _selected(tile, marked, self.axes, self._skip_nan)
        divisor = np.maximum(counts, 1)
        origin = tile_sum(tile, self.axes, self._dtype) / divisor
        with Scratch() as scratch:
            deviations = np.subtract(tile, origin, out=scratch.empty(tile.shape, self._dtype))
            if marked is not None:
                np.copyto(deviations, 0, where=~marked)
            excess = tile_sum(deviations, self.axes) / divisor
            squares = tile_sum(squared_size(deviations, out=deviations), self.axes)
        correction = np.where(np.isfinite(squares), counts * squared_size(excess), 0)
        return Spread(counts, origin, excess, np.maximum(squares - correction, 0))

    def combine(self, first: Spread, second: Spread) -> Spread:
        size = first.size + second.size
        share = np.divide(second.size, np.maximum(size, 1), dtype=first.squares.dtype)
        # An empty part has no mean to measure from.
        origin = np.where(first.size, first.origin, second.origin)
        gap = np.where(second.size, second.origin - origin + (second.excess - first.excess), 0)
        squares = first.squares + second.squares + squared_size(gap) * (first.size * share)
        return Spread(size, origin, first.excess + gap * share, squares)

    def from_summary(self, summary: Array, sizes: Array) -> Spread | None:
        means, size = summary[:, 0], int(sizes.sum())
        gaps = means - means[0]
        excess = (gaps * sizes).sum() / size
        squares = summary[:, 1].sum() + (np.square(gaps - excess) * sizes).sum()
        # The means were rounded, which shows once they dwarf the spread.
        blurred = squares > 0 and abs(means[0]) > _WORST_CONDITION * math.sqrt(squares / size)
        if blurred or (self._skip_nan and np.isnan(squares)):
            return None
        return Spread(size, means[0], excess, squares)


def squared_size(values: Any, out: Array | None = None) -> Any:
    """Return the squared absolute values; `out` is used only for real ones."""
    if values.dtype.kind == "c":
        return np.square(values.real) + np.square(values.imag)
    return np.square(values, out=out)


class Position(Reducer):
    """States are the first extreme, and its index along one axis or in the C order of all."""

    positional = True

    def __init__(self, axes: tuple[int, ...], shape: Shape, find: Callable[..., Any]) -> None:
        self.axes, self._shape, self._find = axes, shape, find

    def partial(self, region: Region, tile: Array) -> Any:
        if len(self.axes) == 1:
            [axis] = self.axes
            places = self._find(tile, axis, keepdims=True)
            return np.take_along_axis(tile, places, axis), places + region[axis].start
        point = np.unravel_index(self._find(tile, keepdims=True), tile.shape)
        moved = [place + part.start for place, part in zip(point, region, strict=True)]
        return tile[point], np.ravel_multi_index(moved, self._shape)

    def combine(self, first: Any, second: Any) -> Any:
        # NumPy itself decides, on the two in order: it knows each dtype's NaN, and breaks ties.
        pair, swapped = np.stack([first[0], second[0]]), second[1] < first[1]
        take_second = (self._find(np.where(swapped, pair[::-1], pair), 0) == 1) != swapped
        return np.where(take_second, pair[1], pair[0]), np.where(take_second, second[1], first[1])


class Together(Reducer):
    """Several reducers in one pass. Each comes with the function that makes its input."""

    def __init__(self, *members: tuple[Reducer, Callable[..., Array]]) -> None:
        self.axes, self._members = members[0][0].axes, members
        self.positional = any(reducer.positional for reducer, _ in members)

    def partial(self, region: Region, *tiles: Array) -> Any:
        return [reducer.partial(region, prepare(*tiles)) for reducer, prepare in self._members]

    def combine(self, first: Any, second: Any) -> Any:
        parts = zip(self._members, first, second, strict=True)
        return [reducer.combine(one, other) for (reducer, _), one, other in parts]
