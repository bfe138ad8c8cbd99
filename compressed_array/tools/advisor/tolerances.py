"""`advise(lossy=True)`: what a few tolerances around the data's own noise would cost and save."""

import dataclasses
import decimal
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...codecs import Codec, Lossless, Quantize
from ...codecs.base import Array
from ...codecs.fills import real_parts, survey
from ...interop.display.advice_plot import plot_tolerances
from ...outofcore.sizes import format_size
from .advice import Advice, Recommendation
from .noise import Precision, precision_of
from .sampling import sample_blocks
from .trials import Trial

_READING_SECONDS = 1.0
_MOST_BLOCKS = 48
_BLOCKS_JUDGED = 8
_FACTORS = (1 / 16, 1 / 4, 1, 4, 16)
_MOST_OF_SPREAD = 1 / 16
_MOST_RELATIVE = 1 / 128
_FINEST_WORTH_SHOWING = 2.0**-10


@dataclasses.dataclass(frozen=True)
class Choice(Recommendation):
    """A `Recommendation` with its bound, and the errors that were measured on the samples.

    Attributes
    ----------
    tolerance : float
        The bound: 0 for the exact row, and a fraction of each value if the advice `is_relative`.
    max_error, rms_error : float
        In the same unit.
    """

    tolerance: float
    max_error: float
    rms_error: float


class LossyAdvice(Advice):
    """The rows of ``advise(x, lossy=True)``: the recommended one, then the others, finest first.

    Attributes
    ----------
    noise : float
        The standard deviation of what a value's neighbours don't predict.
    packing_step : float or None
        The spacing of the values, if they were once integers or decimals.
    is_relative : bool
        Whether the values span so many magnitudes that bounds and noise are fractions of each.
    """

    def __init__(self, rows: Iterable[Choice], title: str, found: Precision | None) -> None:
        self._choices = tuple(rows)
        super().__init__(self._choices, title)
        self.noise, self.packing_step, _, self.is_relative = found or Precision(0, None, 0, False)

    @property
    def best(self) -> Choice:
        """The recommended row."""
        return self._choices[0]

    def plot(self, ax: Any = None) -> Any:
        """Draw the ratio against the tolerance, with the noise; return the matplotlib axes."""
        points = [(row.tolerance, row.ratio) for row in self._choices]
        marks = {"noise": self.noise, "packing step": self.packing_step}
        return plot_tolerances(points, marks, self._bound_name, self._title, ax)

    @property
    def _bound_name(self) -> str:
        return "pointwise_relative" if self.is_relative else "tolerance"

    def _table(self) -> list[list[str]]:
        table = [["", self._bound_name, "size", "ratio", "largest error", "rms error", "of noise"]]
        for row in sorted(self._choices, key=lambda row: row.tolerance):
            bound = f"{row.tolerance:g}" if row.tolerance else "exact"
            size = [format_size(row.nbytes), f"{'~' * row.rough}{row.ratio:.1f}"]
            share = f"{row.rms_error / self.noise:.2g}" if self.noise else ""
            errors = [f"{row.max_error:.2g}", f"{row.rms_error:.2g}", share]
            table.append(["->" * (row is self.best), bound, *size, *errors])
        return table

    def _notes(self) -> list[str]:
        if not self.noise:
            return ["There are no varying floats to round.", *super()._notes()]
        found = f"Noise: about {self.noise:.2g}" + " of each value" * self.is_relative
        packed = f"; packed in steps of {self.packing_step:.4g}" if self.packing_step else ""
        return [f"{found}{packed}.", *super()._notes()]


def advise_tolerance(
    x: Any,
    block_shape: tuple[int, ...],
    declared: Sequence[float],
    asked: float | None,
    predict: Callable[[list[Trial]], Iterable[Recommendation]],
    title: str,
) -> LossyAdvice:
    """Try bounds on samples of `x`, whose `declared` fills are no data, and the one `asked` too."""
    deadline = time.perf_counter() + _READING_SECONDS
    blocks = list(itertools.islice(sample_blocks(x, block_shape, deadline), _MOST_BLOCKS))
    with np.errstate(all="ignore"):
        fills, found = _judge(blocks, declared)
        if found and found.is_relative and asked:
            raise ValueError(
                "these values span so many magnitudes that the advice is a relative bound; "
                "leave out either tolerance or lossy=True"
            )
        bounds = _bounds(found, asked) if found else []
        is_relative = bool(found and found.is_relative)
        name = "pointwise_relative" if is_relative else "tolerance"
        codecs: list[Codec] = [Lossless(), *[Quantize(**{name: bound}) for bound in bounds]]
        trials = [Trial(codec.keeping(fills)) for codec in codecs]
        errors = [_run(trial, blocks, fills, is_relative) for trial in trials]
    rows = [
        Choice(**vars(row), tolerance=bound, max_error=largest, rms_error=rms)
        for row, bound, (largest, rms) in zip(predict(trials), [0.0, *bounds], errors, strict=True)
    ]
    best = rows[1] if bounds and rows[1].nbytes < rows[0].nbytes else rows[0]
    others = sorted([row for row in rows if row is not best], key=lambda row: row.tolerance)
    return LossyAdvice([best, *others], title, found)


def _judge(
    blocks: list[Array], declared: Sequence[float]
) -> tuple[tuple[float, ...], Precision | None]:
    if blocks[0].dtype.kind not in "fc":
        return (), None
    found = survey(np.concatenate([block.ravel() for block in blocks]), None, declared)
    fills = (*declared, *found.fills)
    parts = (_measured(part, fills) for block in blocks for part in real_parts(block))
    varying = (part for part in parts if np.fmin.reduce(part, None) < np.fmax.reduce(part, None))
    judged = list(itertools.islice(varying, _BLOCKS_JUDGED))
    return fills, precision_of(judged, float(np.finfo(blocks[0].dtype).eps)) if judged else None


def _measured(values: Array, fills: Sequence[float]) -> Array:
    """Return real values as float64, with NaN for all that is no measurement."""
    is_missing = ~np.isfinite(values) | np.isin(values, np.array(fills).astype(values.dtype))
    return np.where(is_missing, np.nan, values.astype(float))


def _bounds(found: Precision, asked: float | None) -> list[float]:
    """Return the bound to recommend, and then others to compare.

    Rounding to a step no larger than the noise adds at most a twelfth to its variance.
    """
    wanted = max(found.noise, found.packing_step or 0) / 2
    ceiling = _MOST_RELATIVE if found.is_relative else _MOST_OF_SPREAD * found.spread
    best = _power_of_two(min(wanted, ceiling))
    powers = [best * factor for factor in _FACTORS]
    coarse = _power_of_two(_FINEST_WORTH_SHOWING * (1 if found.is_relative else found.spread))
    powers += [power for power in (coarse / 16, coarse, coarse * 16) if power > powers[-1]]
    bounds = [_short(power) for power in (best, *powers)] + [asked or 0]
    return [bound for bound in dict.fromkeys(bounds) if 0 < bound < math.inf]


def _power_of_two(most: float) -> float:
    """Return a bound that `Quantize` uses in full."""
    return math.ldexp(0.5, math.frexp(most)[1])


def _short(bound: float) -> float:
    """Round up to two digits, since any less than a power of two would halve the step."""
    return float(decimal.Context(2, decimal.ROUND_CEILING).create_decimal(bound))


def _run(
    trial: Trial, blocks: list[Array], fills: Sequence[float], is_relative: bool
) -> tuple[float, float]:
    """Encode the blocks; return the largest error and the root of the mean square."""
    largest, norm, count = 0.0, 0.0, 0
    for block in blocks:
        trial.add(block, decoded := np.empty_like(block))
        if not trial.codec.is_lossy(block.dtype):
            continue
        for given, got in zip(real_parts(block), real_parts(decoded), strict=True):
            exact = _measured(given, fills)
            errors = np.abs((got - exact) / exact if is_relative else got - exact, dtype=float)
            errors = errors[errors == errors]
            if worst := float(errors.max(initial=0)):
                norm = math.hypot(norm, worst * float(np.linalg.norm(errors / worst)))
            largest, count = max(largest, worst), count + errors.size
    return largest, norm / math.sqrt(max(count, 1))
