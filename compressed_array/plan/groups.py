"""Reductions of many groups of slices along the first axis, in one pass over the blocks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..engine.source import Source
from .folds import neutral
from .points import compose
from .reducers import widened
from .sources import Derived
from .tiles import Tiles, tile_bytes, tiles_of
from .view import sliced

_ROW_WORTH_A_CALL = 4096
_MOST_NARROW_TERMS = 64
_SPANS_READ_AHEAD = 16


class Statistic(NamedTuple):
    """What is taken of each group: a fold by `ufunc`, or a moment, which starts from a sum."""

    ufunc: np.ufunc
    dtype: np.dtype[Any]
    skip_nan: bool = False
    """Whether a sum leaves out NaN."""
    moment: int = 0
    """1 for the mean, and 2 for the variance."""
    ddof: float = 0
    root: bool = False


class _Run(NamedTuple):
    """Neighbouring rows that belong to one group, or each to the next group."""

    rows: slice
    groups: slice


_Schedule = list[tuple[slice, list[_Run]]]
"""The spans of the base to read, each with its runs."""


class Grouped(Derived):
    """A statistic of each group of places along the base's first axis."""

    lowered = None

    def __init__(self, base: Source, groups: Sequence[Array], statistic: Statistic) -> None:
        self._sizes = np.array([len(places) for places in groups])
        cost = math.ceil(self._sizes.mean()) * (2 + statistic.moment)
        super().__init__((len(groups), *base.shape[1:]), statistic.dtype, [base], cost)
        self._base, self._groups, self._statistic = base, groups, statistic
        self._schedules: dict[range, _Schedule] = {}
        # A few terms are added in their own precision, as NumPy adds them all.
        is_sum, is_long = statistic.ufunc is np.add, self._sizes.max() > _MOST_NARROW_TERMS
        self._part_dtype = self._total_dtype = self.dtype
        if is_sum and self.dtype.kind == "f":
            self._part_dtype = np.promote_types(self.dtype, "f4")
            self._total_dtype = widened(self.dtype) if is_long else self._part_dtype
        depth = base.block_shape[0]
        row = min(_ROW_WORTH_A_CALL * base.width, tile_bytes() // depth)
        across = tiles_of(sliced(base, [0]), nbytes=max(1, row))
        self._rows = max(1, tile_bytes() // (depth * across.size * base.width)) * depth
        room = max(1, tile_bytes() // (self._total_dtype.itemsize * across.size))
        self.block_shape, self.phase = (min(room, len(groups)), *across.sides), (0, *across.phase)

    def read(self, region: Region, out: Array) -> None:
        axes = zip(region[1:], self.phase[1:], self.block_shape[1:], strict=True)
        phase = [(part.start + at) % side for part, at, side in axes]
        with np.errstate(all="ignore"):
            for tile in Tiles(out.shape, self.block_shape, (0, *phase)):
                part, *across = compose(region, tile)
                self._reduce(range(part.start, part.stop, part.step or 1), tuple(across), out[tile])

    def _reduce(self, groups: range, across: Region, out: Array) -> None:
        statistic = self._statistic
        with Scratch() as scratch:
            state = scratch.empty(out.shape, self._total_dtype)
            count = self._fold(groups, across, state)
            if statistic.moment == 2:
                self._fold(groups, across, state, (state / count).astype(self._part_dtype))
                count = np.maximum(count - statistic.ddof, 0)
                count = np.where(count, count, np.nan) if statistic.skip_nan else count
            if statistic.moment:
                state /= count
            out[...] = np.sqrt(state, state) if statistic.root else state

    def _fold(self, groups: range, across: Region, state: Array, centres: Any = None) -> Array:
        """Fold the values, or their squared distances from `centres`; return how many counted."""
        ufunc, skips, gaps = self._statistic.ufunc, self._statistic.skip_nan, None
        state[...] = neutral(ufunc, state.dtype)
        count = self._sizes[groups].astype(np.result_type(state, "f4"))
        count = count.reshape(-1, *[1] * len(across))
        for values, runs in self._spans(groups, across, state.shape[1:]):
            missing = np.isnan(values) if skips else None
            if missing is not None and not missing.any():
                missing = None
            if missing is not None and gaps is None:
                gaps = np.zeros(state.shape, np.min_scalar_type(self._sizes.max()))
            for rows, own in runs:
                terms = values[rows]
                if centres is not None:
                    terms = terms - centres[own]
                    terms *= terms
                if missing is not None and gaps is not None:
                    np.copyto(terms, 0, where=missing[rows])
                    _accumulate(np.add, gaps[own], missing[rows].view(np.uint8), gaps.dtype)
                _accumulate(ufunc, state[own], terms, self._part_dtype)
        return count if gaps is None else count - gaps

    def _spans(
        self, groups: range, across: Region, shape: tuple[int, ...]
    ) -> Iterator[tuple[Array, list[_Run]]]:
        schedule = self._schedule(groups)
        for number, (span, runs) in enumerate(schedule):
            if self.on_flash and not number % _SPANS_READ_AHEAD:
                first = number and number + _SPANS_READ_AHEAD
                for later, _ in schedule[first : number + 2 * _SPANS_READ_AHEAD]:
                    self._base.prefetch((later, *across))
            with Scratch() as scratch:
                values = scratch.empty((span.stop - span.start, *shape), self._base.dtype)
                self._base.read((span, *across), values)
                yield values, runs

    def _schedule(self, groups: range) -> _Schedule:
        """Return spans of whole layers of blocks, which are decoded around the cache."""
        if groups in self._schedules:
            return self._schedules[groups]
        base, places = self._base, np.concatenate([self._groups[k] for k in groups])
        order = np.argsort(places, kind="stable")
        places, labels = places[order], np.repeat(range(len(groups)), self._sizes[groups])[order]
        depth, phase = base.block_shape[0], base.phase[0]
        layers = (places + phase) // depth
        is_cut = (np.diff(layers) > 1) | (np.diff(layers * depth // self._rows) > 0)
        schedule = []
        for low, high in itertools.pairwise([0, *np.flatnonzero(is_cut) + 1, len(places)]):
            start = max(0, int(layers[low]) * depth - phase)
            stop = min(base.shape[0], (int(layers[high - 1]) + 1) * depth - phase)
            runs = _runs((places[low:high] - start).tolist(), labels[low:high].tolist())
            schedule.append((slice(start, stop), runs))
        return self._schedules.setdefault(groups, schedule)


def _runs(rows: list[int], labels: list[int]) -> list[_Run]:
    runs, first = [], 0
    while first < len(rows):
        last = first
        step = int(labels[first + 1 : first + 2] == [labels[first] + 1])
        while (
            last + 1 < len(rows)
            and rows[last + 1] == rows[last] + 1
            and labels[last + 1] == labels[last] + step
        ):
            last += 1
        runs.append(
            _Run(slice(rows[first], rows[last] + 1), slice(labels[first], labels[last] + 1))
        )
        first = last + 1
    return runs


def _accumulate(ufunc: np.ufunc, state: Array, rows: Array, dtype: np.dtype[Any]) -> None:
    """Fold rows into one row of state, a few at a time in `dtype`, or each into its own."""
    if len(rows) == len(state):
        ufunc(state, rows, out=state, dtype=state.dtype)
        return
    for start in range(0, len(rows), _MOST_NARROW_TERMS):
        part = ufunc.reduce(rows[start : start + _MOST_NARROW_TERMS], 0, dtype)
        ufunc(state, part, out=state)
