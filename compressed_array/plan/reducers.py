"""The arithmetic of each reduction: a state for a box, and a rule to combine two states.

States keep the reduced axes, with length 1.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..codecs.base import Array
from ..engine.program import Summary
from ..engine.regions import Region, Shape, whole
from ..engine.source import Source
from .elementwise import applied, cast, chosen
from .folds import Folds, Term, neutral
from .program import Given, Recomputed
from .sources import Dense, fetch

_WORST_CONDITION = 2**10
_LONG_ROW = 16
_COUNT = np.dtype(np.intp)


class Reducer(abc.ABC):
    """A reduction over `axes` whose parts may be combined in any grouping."""

    axes: tuple[int, ...]

    width = 8
    """The bytes that a temporary takes for each element of a tile."""

    @abc.abstractmethod
    def partial(self, region: Region, tile: Array, /) -> Any:
        """Return a tile's state. Further sources, such as a mask, give further arguments."""

    @abc.abstractmethod
    def combine(self, first: Any, second: Any) -> Any:
        """Return the state of two parts together, leaving theirs unchanged."""


class Native(Reducer):
    """One that the engine runs."""

    @abc.abstractmethod
    def bind(self, source: Source, /) -> tuple[Folds, Callable[[Region], Any]]:
        """Return the pass over some values, and the function from a box to its state."""

    def partial(self, region: Region, *tiles: Array) -> Any:
        return self.bind(*map(Dense, tiles))[1](whole(tiles[0].shape))

    def _size(self, region: Region) -> int:
        return math.prod([region[axis].stop - region[axis].start for axis in self.axes])


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype in which floats of this dtype are summed."""
    return np.promote_types(dtype, "f8") if dtype.kind in "fc" else dtype.newbyteorder("=")


def _counted(source: Source, marked: Source | None, skip_nan: bool) -> Source | None:
    """Return the mask of the values that count, unless all do."""
    if not skip_nan:
        return marked
    present = applied(np.equal, source, source)
    return present if marked is None else applied(np.logical_and, present, marked)


class Sum(Native):
    """States are a sum, in `dtype`, and how many values it has if that is asked for."""

    def __init__(
        self,
        axes: tuple[int, ...],
        dtype: np.dtype[Any],
        skip_nan: bool = False,
        counting: bool = True,
    ) -> None:
        self.axes, self._dtype = axes, widened(dtype)
        self._skip_nan, self._counting = skip_nan, counting

    def bind(
        self, source: Source, marked: Source | None = None
    ) -> tuple[Folds, Callable[[Region], Any]]:
        if (marked := _counted(source, marked, self._skip_nan)) is None:
            summary = Summary.TOTAL if self._dtype == np.float64 else Summary.NONE
            terms = [Term(np.add, cast(source, self._dtype), summary)]
        else:
            terms = [Term(np.add, cast(chosen(marked, source, 0), self._dtype))]
            terms += [Term(np.add, cast(marked, _COUNT))] * self._counting
        folds = Folds(source, self.axes, terms)
        return folds, lambda region: (*folds.fold(region), self._size(region))[:2]

    def combine(self, first: Any, second: Any) -> Any:
        return first[0] + second[0], first[1] + second[1]


class Reorderable(Native):
    """States are a ufunc's own reduction, in `dtype`."""

    def __init__(self, axes: tuple[int, ...], ufunc: np.ufunc, dtype: np.dtype[Any]) -> None:
        self.axes, self._ufunc, self._dtype = axes, ufunc, dtype.newbyteorder("=")

    def bind(
        self, source: Source, marked: Source | None = None
    ) -> tuple[Folds, Callable[[Region], Any]]:
        ufunc, values, summary = self._ufunc, cast(source, self._dtype), Summary.NONE
        if marked is not None:
            values = chosen(marked, values, neutral(ufunc, self._dtype))
        elif values is source and ufunc in (np.minimum, np.fmin, np.maximum, np.fmax):
            summary = Summary.LEAST if ufunc in (np.minimum, np.fmin) else Summary.GREATEST
        folds = Folds(source, self.axes, [Term(ufunc, values, summary)])
        return folds, lambda region: folds.fold(region)[0]

    def combine(self, first: Any, second: Any) -> Any:
        return self._ufunc(first, second)


class Several(Native):
    """Reductions in one pass. `terms` makes them from the sources; states are their results."""

    def __init__(self, axes: tuple[int, ...], terms: Callable[..., list[Term]]) -> None:
        self.axes, self._make = axes, terms

    def bind(self, *sources: Source) -> tuple[Folds, Callable[[Region], Any]]:
        self._terms = self._make(*sources)
        folds = Folds(sources[0], self.axes, self._terms)
        return folds, folds.fold

    def combine(self, first: Any, second: Any) -> Any:
        return [term.ufunc(*pair) for term, *pair in zip(self._terms, first, second, strict=True)]


class Spread(NamedTuple):
    """The mean is `origin + excess`, in two parts so that a large one doesn't blur the spread."""

    size: Any
    origin: Any
    excess: Any
    squares: Any


class Moments(Native):
    """States are `Spread`s, merged as in Chan, Golub and LeVeque's "Updating Formulae".

    A box is measured from its first values, and again from its means if those prove far off.
    """

    def __init__(self, axes: tuple[int, ...], dtype: np.dtype[Any], skip_nan: bool) -> None:
        self.axes, self._dtype, self._skip_nan = axes, np.promote_types(dtype, "f8"), skip_nan

    def bind(
        self, source: Source, marked: Source | None = None
    ) -> tuple[Folds, Callable[[Region], Any]]:
        marked, values = _counted(source, marked, self._skip_nan), cast(source, self._dtype)
        given = Given(0, source.shape, self._dtype)
        gaps: Source = applied(np.subtract, values, given)
        gaps = gaps if marked is None else chosen(marked, gaps, 0)
        terms = [
            Term(np.add, gaps, Summary.DEVIATIONS),
            Term(np.add, _squared_sizes(gaps), Summary.SQUARES),
            *([] if marked is None else [Term(np.add, cast(marked, _COUNT))]),
        ]
        folds = Folds(source, self.axes, terms, given, self._dtype == np.float64)
        exact = Folds(source, self.axes, terms, given, summarizing=False)
        uncached = Recomputed(values)

        def measure(sweep: Folds, region: Region, origin: Array) -> tuple[Spread, Array]:
            found: list[Any] = [*sweep.fold(region, origin), self._size(region)]
            total, squares, size = found[:3]
            with np.errstate(all="ignore"):
                excess = total / np.maximum(size, 1)
                correction = np.where(np.isfinite(squares), size * squared_size(excess), 0)
            return Spread(size, origin, excess, np.maximum(squares - correction, 0)), correction

        def state_of(region: Region) -> Spread:
            first = [
                slice(p.start, p.start + 1) if k in self.axes else p for k, p in enumerate(region)
            ]
            origin = fetch(uncached, tuple(first))
            spread, correction = measure(folds, region, np.where(np.isfinite(origin), origin, 0))
            with np.errstate(all="ignore"):
                # The means of summaries were rounded, which shows once they dwarf the spread.
                if folds.is_summary:
                    correction = (
                        correction + spread.size * squared_size(spread.origin) / _WORST_CONDITION
                    )
                is_blurred = correction > _WORST_CONDITION * spread.squares
                if not (is_blurred | np.isinf(spread.squares)).any():
                    return spread
                mean = spread.origin + spread.excess
            exact.caching = folds.caching
            return measure(exact, region, mean)[0]  # an infinite one gives NaN, as in NumPy

        return folds, state_of

    def combine(self, first: Spread, second: Spread) -> Spread:
        size = first.size + second.size
        share = np.divide(second.size, np.maximum(size, 1), dtype=first.squares.dtype)
        # An empty part has no mean to measure from.
        origin = np.where(first.size, first.origin, second.origin)
        gap = np.where(second.size, second.origin - origin + (second.excess - first.excess), 0)
        squares = first.squares + second.squares + squared_size(gap) * (first.size * share)
        return Spread(size, origin, first.excess + gap * share, squares)


def squared_size(values: Any) -> Any:
    """Return the squared absolute values."""
    if values.dtype.kind == "c":
        return np.square(values.real) + np.square(values.imag)
    return np.square(values)


def _squared_sizes(source: Source) -> Source:
    if source.dtype.kind != "c":
        return applied(np.multiply, source, source)
    return applied(np.square, applied(np.absolute, source))


class Position(Reducer):
    """States are the first extreme, and its index along one axis or in the C order of all."""

    def __init__(self, axes: tuple[int, ...], shape: Shape, find: Callable[..., Any]) -> None:
        self.axes, self._shape, self._find = axes, shape, find

    def partial(self, region: Region, tile: Array) -> Any:
        if len(self.axes) == 1:
            [axis] = self.axes
            if tile.dtype.kind in "iuf" and math.prod(tile.shape[axis + 1 :]) >= _LONG_ROW:
                # NumPy would transpose the tile, and marks are the quicker to move.
                best = (np.min if self._find is np.argmin else np.max)(tile, axis, keepdims=True)
                marks = (tile == best) | (tile != tile) if (best != best).any() else tile == best
                return best, marks.argmax(axis, keepdims=True) + region[axis].start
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

    def partial(self, region: Region, *tiles: Array) -> Any:
        return [reducer.partial(region, prepare(*tiles)) for reducer, prepare in self._members]

    def combine(self, first: Any, second: Any) -> Any:
        parts = zip(self._members, first, second, strict=True)
        return [reducer.combine(one, other) for (reducer, _), one, other in parts]
