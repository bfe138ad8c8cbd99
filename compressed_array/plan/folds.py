"""Reductions by NumPy's own loops, fused with whatever computes their values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codecs.base import Array
from ..engine.program import Op, Summary, argument
from ..engine.regions import Region
from ..engine.source import Source
from .loops import find_loop
from .program import Given, Steps, Sweep


class Term(NamedTuple):
    """One reduction among those of a pass."""

    ufunc: np.ufunc
    values: Source
    summary: Summary = Summary.NONE
    """Which of the codec's statistics of the pass's own source this is, if any."""


def has_loop(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Return whether the engine can fold or scan values of this dtype."""
    loop = find_loop(ufunc, (dtype, dtype))
    return loop is not None and (*loop.inputs, loop.output) == (dtype,) * 3


def add_running(
    steps: Steps, op: Op, term: Term, number: int, axis: int = 0, summary: Summary = Summary.NONE
) -> int:
    """Add a fold or a scan, whose running results are the run's array of this number."""
    dtype = term.values.dtype
    loop = find_loop(term.ufunc, (dtype, dtype))
    assert loop is not None
    details = *loop.details, argument(number, steps.shape), axis, summary
    step = steps.add(op, [steps.value(term.values)], dtype, details)
    steps.reports[step] = "reduce" if op is Op.FOLD else "accumulate", None
    return step


def neutral(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Array:
    """Return the value that changes nothing in a reduction."""
    if ufunc.identity is not None:
        return np.asarray(ufunc.reduce(np.empty(0, dtype), dtype=dtype.type), dtype)
    is_least = ufunc in (np.minimum, np.fmin)
    skips_nan = ufunc in (np.fmin, np.fmax)
    if dtype.kind in "fc":
        bound = np.nan if skips_nan else np.inf if is_least else -np.inf
        return np.asarray(complex(bound, bound) if dtype.kind == "c" else bound, dtype)
    if dtype.kind == "b":
        return np.asarray(is_least)
    if dtype.kind in "iu":
        return np.asarray(np.iinfo(dtype).max if is_least else np.iinfo(dtype).min, dtype)
    least = -(2**63)  # NaT
    return np.asarray(least if skips_nan else -least - 1 if is_least else least + 1).view(dtype)


class Folds(Sweep):
    """Reduces terms over `axes` in one pass. They may use an `origin`, which each run is given."""

    def __init__(
        self,
        source: Source,
        axes: Sequence[int],
        terms: Sequence[Term],
        origin: Given | None = None,
        summarizing: bool = True,
    ) -> None:
        is_summary = summarizing and len(axes) == len(source.shape) and source.dtype.char in "fd"
        is_summary = is_summary and source.dtype.isnative and all(term.summary for term in terms)

        def build(steps: Steps) -> None:
            # The engine looks for the summarized blocks at the first step.
            bare = is_summary and steps.value(source) == 0
            loaded = steps.value(origin) if origin else 0
            for number, term in enumerate(terms, origin is not None):
                add_running(steps, Op.FOLD, term, number, loaded, Summary(term.summary * bare))

        super().__init__(source, build, len(terms) + (origin is not None))
        self._axes, self.is_summary = axes, is_summary
        self._neutrals = [neutral(term.ufunc, term.values.dtype) for term in terms]

    def fold(self, region: Region, *origin: Array) -> list[Array]:
        """Return each term's results for a box, with the reduced axes kept."""
        shape = [1 if k in self._axes else p.stop - p.start for k, p in enumerate(region)]
        results = [np.full(shape, value) for value in self._neutrals]
        self.run(region, *origin, *results)
        return results
