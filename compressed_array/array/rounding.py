"""Choosing how finely a write, or a result under the tolerance option, is rounded.

The rule for writes is in native/history.c. Here it gets the samples of large ones.
"""

import copy
import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ..codecs import Quantize
from ..codecs.base import MOST_KEPT, Array, Tag
from ..codecs.fills import Range, is_conventional, survey
from ..codecs.streams import Mode
from ..engine._engine import History, lineage_of
from ..engine.history import new_history
from ..engine.regions import Region, Shape, run_shape
from ..engine.source import Source
from ..engine.storage import Storage
from ..outofcore.file.errors import FileFormatError
from ..plan.elementwise import applied, chosen
from ..plan.errors import Unreported
from ..plan.execute import to_dense
from ..plan.program import read_boxes
from ..plan.reduce import reduce_sources
from ..plan.reducers import Reorderable
from ..plan.sources import Dense, fetch
from ..plan.view import sliced

_SAMPLED_ABOVE = 2**22
"""Bytes. This is no option, so that no value depends on one."""

_WINDOWS = 6
_WINDOW_SIDE = 32
_WINDOW_ELEMENTS = 2**11
_SAMPLING_ERROR_BITS = 2
_ENOUGH_BITS = 6
_MOST_RESULT_BITS = 24
_FACTORS_SAMPLED = 2**12
_RARE_SHARE = 1 / 64
_LEAST_SHIFT = 3
_HELD = sys.float_info.max
"""As the magnitude at which a shift was set, this keeps growth elsewhere from undoing it."""

_EVERYWHERE = (0,) * 5 + (2**63 - 1,) * 5


class Lineage(NamedTuple):
    """`Lineage` of native/array.h."""

    depth: int = 0
    births: int = 0
    is_foreign: bool = True
    is_rounded: bool = False

    @classmethod
    def of(cls, *operands: Any) -> "Lineage":
        return cls(*lineage_of(*operands))


FOREIGN = Lineage()


def inherit(history: History, lineage: Lineage, shift: int = 0, peak: float = 0.0) -> None:
    """Make a new array's history that of values with this lineage."""
    counts = lineage.depth, lineage.depth, lineage.births
    history.past = (*counts, shift, peak, 0.0, _EVERYWHERE, _EVERYWHERE, 0, False)


def history_for_copy(array: Any) -> History | None:
    """Return the history of a new array that has a view's values and codec."""
    own: History | None = array._buffer.history
    if own is None or array._is_whole():
        return copy.copy(own)
    history = new_history(array._buffer.codec, array.shape, array.dtype)
    if history is not None:
        inherit(history, Lineage.of(array), own.shift)
    return history


def is_blank(storage: Storage) -> bool:
    """Return whether an array holds only zeros, NaN or fills, as one that is yet to be filled."""
    size, elements = storage.dtype.itemsize, {storage.fill}
    for index, length in storage.store.sizes():
        [block] = storage.store.get([index]) if length == size else [None]
        if block is None or block[0] != Tag.CONSTANT:
            return False
        elements.add(bytes(block[1]))
    values = np.frombuffer(b"".join(elements), storage.dtype)
    with np.errstate(all="ignore"):
        blanks = np.array([0, *storage.codec.kept]).astype(storage.dtype)
    return bool((np.isin(values, blanks) | np.isnan(values)).all())


@functools.lru_cache(64)
def _windows(shape: Shape) -> list[Region]:
    """Return small boxes that are spread over a shape, whatever blocks it has."""
    sides = run_shape([min(n, _WINDOW_SIDE) for n in shape], _WINDOW_ELEMENTS)
    sides = (*sides[:-1], min(shape[-1], _WINDOW_ELEMENTS // math.prod(sides[:-1])))
    windows = []
    for k in range(_WINDOWS):
        # The first is in the middle, and the others step by an irrational share of each axis.
        shares = [(0.5 + k * math.sqrt(prime)) % 1 for prime in (2, 3, 5, 7, 11, 13, 17, 19) * 8]
        starts = [
            int(share * n) // side * side
            for share, n, side in zip(shares, shape, sides, strict=False)
        ]
        axes = zip(starts, sides, shape, strict=True)
        windows.append(tuple([slice(at, min(n, at + side)) for at, side, n in axes]))
    return windows


def is_sampled(values: Source) -> bool:
    return values.nbytes > _SAMPLED_ABOVE


def sample_of(values: Source) -> Array:
    """Return all the values, or those of a few windows if they are many, as real floats."""
    with Unreported():
        if is_sampled(values):
            flat = np.concatenate(read_boxes(values, _windows(values.shape)), axis=None)
        else:
            flat = fetch(values, tuple([slice(0, n) for n in values.shape])).ravel()
        native = flat.dtype.isnative and flat.dtype.char in "fdFD"
        wide = np.dtype(complex if flat.dtype.kind == "c" else float)
        flat = np.require(flat, flat.dtype if native else wide, ["C", "A"])
    return flat.view(flat.real.dtype)


def sample_of_old(values: Source) -> Array | None:
    """Return `sample_of` what is to be overwritten, unless that is damaged and being repaired."""
    try:
        return sample_of(values)
    except FileFormatError:
        return None


def _greatest_in_sample(values: Source) -> float:
    sample = np.abs(sample_of(values))
    return float(sample.max(initial=0, where=np.isfinite(sample)))


def _greatest(values: Source, kept: tuple[float, ...]) -> float:
    """Return the greatest finite magnitude, fills apart."""
    sizes: Source = applied(np.absolute, values)
    marks = applied(np.isfinite, sizes)
    for fill in kept:
        marks = applied(np.logical_and, marks, applied(np.not_equal, values, fill))
    reducer, found = Reorderable(tuple(range(len(values.shape))), np.maximum, sizes.dtype), []
    with Unreported():
        reduce_sources(
            [chosen(marks, sizes, 0)], reducer, lambda _, most: found.append(most.item())
        )
    return float(found[0])


def can_sample(values: Source | None) -> bool:
    """Return False for values that are unknown, or that had better be read only once."""
    return values is not None and (values.on_flash or not values.may_fail) and 0 not in values.shape


def find_new_fills(history: History, values: Source, known_range: Range | None) -> Range | None:
    """Have the history keep any fills among values from outside. Return the range of the rest."""
    found = survey(
        values.array if type(values) is Dense else sample_of(values), known_range, history.kept
    )
    # An outlier that was taken for a fill gives way to one that formats really use.
    fills = sorted(dict.fromkeys(history.kept + found.fills), key=is_conventional, reverse=True)
    history.kept = tuple(fills[:MOST_KEPT])
    if found.range is not None:
        low, high = found.range
        margin = max(high - low, abs(low) / 8, abs(high) / 8) / 8
        history.least, history.most = (
            min(history.least, low - margin),
            max(history.most, high + margin),
        )
    return found.range


def record_write(
    history: History, target: Any, values: Source | None, lineage: Lineage, old: Source
) -> None:
    """Have the history choose the rounding of a write of `values`, where `old` now are."""
    if values is None or not can_sample(values) or not Lineage.of(target).is_rounded:
        history.record(target, lineage, None, None)  # a first write needs no values
        return
    new, before = sample_of(values), history.past

    def record(extra: Array) -> None:
        news = np.concatenate([new, extra]) if extra.size else new
        if not history.record(target, lineage, news, None):
            olds = sample_of_old(old)
            known = (None, None) if olds is None else (news, np.concatenate([olds, extra * np.nan]))
            history.record(target, lineage, *known)

    shift = history.shift
    record(new[:0])
    if is_sampled(values) and history.shift > shift + _SAMPLING_ERROR_BITS:
        history.past = before  # the sample may have missed the large values
        record(np.array([_greatest(values, history.kept)], new.dtype))


def expect_factors(history: History, factors: Source, divides: bool) -> None:
    """Keep the steps of those values that uneven factors, such as units, will scale down most.

    The history follows only the largest values. Rare factors are passed over, so that a weight
    which just touches zero doesn't cost the whole array its compression.
    """
    if factors.dtype.kind not in "iufc" or not can_sample(factors) or not factors.shape:
        return
    sizes = np.abs(_spread_over(factors).astype(complex if factors.dtype.kind == "c" else float))
    if not (sizes := sizes[(sizes > 0) & (sizes < np.inf)]).size:
        return
    bits = np.sort(np.log2(sizes) * (1 if divides else -1))
    least, most = max(0.0, bits[0]), bits[-1 - int(_RARE_SHARE * bits.size)]
    if most - least >= _LEAST_SHIFT:
        depth, below, births, shift, peak, last, *rest = history.past
        wanted = math.ceil(min(most, least + _MOST_RESULT_BITS)) + shift * (last != _HELD)
        history.past = (depth, below, births, max(shift, wanted), peak, _HELD, *rest)


def _spread_over(values: Source) -> Array:
    """Return a few thousand values, evenly spaced, and of every place along a short axis."""
    steps = [1] * len(values.shape)
    while math.prod(counts := [-(-n // k) for n, k in zip(values.shape, steps, strict=True)]) > (
        _FACTORS_SAMPLED
    ):
        axis = counts.index(max(counts))
        steps[axis] = 2 * steps[axis] + 1
    with Unreported():
        return to_dense(sliced(values, [slice(None, None, step) for step in steps]))


def result_rounding(codec: Quantize, values: Source, lineage: Lineage) -> tuple[Quantize, History]:
    """Return how a result under the tolerance option is rounded, and its history.

    Each operation is a rounding in turn. A result of only a few steps, such as a square or a small
    difference, is not what the tolerance was meant for, and keeps the more bits the fewer it has.
    """
    history = new_history(codec, values.shape, values.dtype)
    mode, amount, kept = codec.native_rounding()
    assert history is not None and mode is Mode.TO_STEP

    def shortfall(size: float) -> int:
        return max(0, _ENOUGH_BITS + amount - math.frexp(size)[1]) if size else 0

    size = 0.0
    if can_sample(values):
        size = _greatest_in_sample(values)
        if is_sampled(values) and (not size or shortfall(size) > _MOST_RESULT_BITS):
            size = _greatest(values, kept)
    shift = shortfall(size) + min(shortfall(size), _MOST_RESULT_BITS - _ENOUGH_BITS)
    behind = max(0, lineage.depth - 2)
    bits = shift + (behind and behind.bit_length() + 1)
    inherit(history, Lineage(lineage.depth + 1, lineage.births + 1), shift)
    return codec.with_amount(max(amount - bits, min(amount, -1000))), history
