"""Sums that skip NaN, at the price of plain ones wherever there is none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.regions import Region
from ..engine.source import Source
from .folds import Folds
from .reducers import Sum

_BOXES_BEFORE_TRYING_AGAIN = 16


class _SumOfPresent(Sum):
    """A box is summed plainly, and again under a mask if that gives NaN: the same bits."""

    def bind(
        self, source: Source, marked: Source | None = None
    ) -> tuple[Folds, Callable[[Region], Any]]:
        folds, carefully = super().bind(source, marked)
        if marked is not None or len(self.axes) == len(source.shape):  # totals may use summaries
            return folds, carefully
        plain, plainly = Sum(self.axes, self._dtype).bind(source)
        waiting = 0

        def state_of(region: Region) -> Any:
            nonlocal waiting
            if waiting > 0:
                waiting -= 1
                return carefully(region)
            plain.caching = folds.caching
            with np.errstate(all="ignore"):
                state = plainly(region)
            if np.isfinite(state[0]).all():
                return state
            waiting = _BOXES_BEFORE_TRYING_AGAIN
            return carefully(region)

        return folds, state_of


def summing(
    axes: tuple[int, ...], dtype: np.dtype[Any], skip_nan: bool, counting: bool = True
) -> Sum:
    """Return the reducer that does as `Sum` of these arguments."""
    return (_SumOfPresent if skip_nan else Sum)(axes, dtype, skip_nan, counting)
