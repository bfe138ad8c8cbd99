"""Choosing how finely a write, or a result under the tolerance option, is rounded.

The rule for writes is in native/history.c. Here it gets the samples of large ones.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codecs import Quantize
from ..codecs.base import MOST_KEPT, Array, Tag
from ..codecs.fills import Range, is_conventional, survey
from ..codecs.streams import Mode
from ..engine._engine import History, NativeArray, lineage_of
from ..engine.grid import automatic_block_shape
from ..engine.history import new_history
from ..engine.regions import Region, Shape, run_shape
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..engine.storage import Storage
from ..outofcore.file.errors import FileFormatError
from ..plan.elementwise import applied, cast, chosen
from ..plan.errors import Unreported
from ..plan.folds import Term
from ..plan.graph import Cell
from ..plan.program import read_boxes
from ..plan.reduce import reduce_sources
from ..plan.reducers import Reorderable, Several
from ..plan.sources import Dense, fetch
from ..plan.tiles import Tiles, map_tiles

_SAMPLED_ABOVE = 2**22
"""Bytes. This is no option, so that no value depends on one."""

_WINDOWS = 6
_WINDOW_SIDE = 32
_WINDOW_ELEMENTS = 2**11
_SAMPLING_ERROR_BITS = 2
_ENOUGH_BITS = 6
_MOST_RESULT_BITS = 24
_MOST_SPREAD = 32
_EVEN_RATIO = 4
_SCALED_UNEVENLY = 2
_UNEVEN = slice(10, 13)  # of `History.past`: spread, debt and was_spread
_EVERYWHERE = (0,) * 5 + (2**63 - 1,) * 5


class Lineage(NamedTuple):
    """`Lineage` of native/array.h."""

    depth: int = 0
    births: int = 0
    is_foreign: bool = True
    is_rounded: bool = False
    scaling: int = 0
    shift: int = 0
    has_fills: bool = False

    @classmethod
    def of(cls, *operands: Any, by: Any = None) -> "Lineage":
        """Return that of a result, `by` a ufunc if one is given. The operands count as used."""
        return cls(*lineage_of(operands, by))


FOREIGN = Lineage()

Replaced = Callable[[], Source]
"""Returns the values that a write replaces, in the arrangement of the new ones."""


def inherit(
    history: History, lineage: Lineage, shift: int = 0, like: History | None = None
) -> None:
    """Make a new array's history that of values with this lineage, and as uneven as `like`'s."""
    counts, scale = (lineage.depth, lineage.depth, lineage.births), (shift, 0.0, 0.0)
    uneven = like.past[_UNEVEN] if like else ()
    history.past = (*counts, *scale, _EVERYWHERE, _EVERYWHERE, 0, False, *uneven)


def traced(result: Any, *operands: Any) -> Any:
    """Let a new result know what it was made of, or else note that those values have left."""
    if isinstance(result, NativeArray):
        return result if result._buffer.history else result._made_of(*operands)  # type: ignore[attr-defined]
    for operand in operands:
        if isinstance(operand, NativeArray):
            operand._note_leaving()
    return result


def succeed(array: Any, model: Any) -> None:
    """Have a blank array expect values from outside that came of `model`'s, as that one does."""
    if (new := array._buffer.history) and (old := model._buffer.history):
        new.may_leave, new.used_at = old.may_leave, old.used_at


def history_for_copy(array: Any) -> History | None:
    """Return the history of a new array that has a view's values and codec."""
    own: History | None = array._buffer.history
    if own is None or array._is_whole():
        return copy.copy(own)
    history = new_history(array._buffer.codec, array.shape, array.dtype)
    if history is not None:
        inherit(history, Lineage.of(array), own.shift, own)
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


def is_sampled(values: Any) -> bool:
    return bool(values.nbytes > _SAMPLED_ABOVE)


def as_floats(values: Array) -> Array:
    """Return values as the history takes them: flat, real and native."""
    native = values.dtype.isnative and values.dtype.char in "fdFD"
    wide = np.dtype(complex if values.dtype.kind == "c" else float)
    flat = np.require(values.ravel(), values.dtype if native else wide, ["C", "A"])
    return flat.view(flat.real.dtype)


def sample_of(values: Source) -> Array:
    """Return all the values as real floats, or if they are many, those of a few windows."""
    with Unreported():
        if is_sampled(values):
            return as_floats(np.concatenate(read_boxes(values, _windows(values.shape)), axis=None))
        return as_floats(fetch(values, tuple([slice(0, n) for n in values.shape])))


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
    if type(values) is Dense and values.shape and not any(values.array.strides):
        values = Dense(values.array.flat[:1])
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


def is_written_back(values: Source, old: Source, rounder: Quantize) -> bool:
    """Return whether most values that rounding would move are those that they replace."""
    if not can_sample(values) or (before := sample_of_old(old)) is None:
        return False
    rounder.round(rounded := (new := sample_of(values)).copy())
    moves = (rounded != new) & np.isfinite(new)
    return bool(2 * np.count_nonzero(moves & (new == before)) > np.count_nonzero(moves))


def keep_fills(history: History, fills: Iterable[float]) -> None:
    # An outlier that was taken for a fill gives way to one that formats really use.
    ranked = sorted(dict.fromkeys([*history.kept, *fills]), key=is_conventional, reverse=True)
    history.kept = tuple(ranked[:MOST_KEPT])


def find_new_fills(history: History, values: Source, known_range: Range | None) -> Range | None:
    """Have the history keep any fills among values from outside. Return the range of the rest."""
    found = survey(
        values.array if type(values) is Dense else sample_of(values), known_range, history.kept
    )
    keep_fills(history, found.fills)
    if found.range is not None:
        low, high = found.range
        margin = max(high - low, abs(low) / 8, abs(high) / 8) / 8
        history.least, history.most = (
            min(history.least, low - margin),
            max(history.most, high + margin),
        )
    return found.range


def record_write(
    history: History,
    target: Any,
    lineage: Lineage,
    values: Source | None,
    replaced: Replaced,
    is_selection: bool,
    may_read_target: bool = True,
) -> None:
    """Have the history choose the rounding of a write of `values`, if they are known."""

    def record(into: History, new: Array | None) -> tuple[Any, Any]:
        """Return the samples that it took."""
        old = None
        if not into.record(target, lineage, is_selection, new, old):
            old = sample_of_old(replaced())
            new = None if old is None else new
            into.record(target, lineage, is_selection, new, old)
        return new, old

    if values is None or not can_sample(values) or (is_selection and not lineage.scaling):
        record(history, None)
    elif not is_sampled(values):
        record(history, sample_of(values))
    elif not history.has_written(target):
        record(history, None)
    else:
        new, old = record(trial := copy.copy(history), sample_of(values))
        ratios = None
        is_unrelated = trial.was_unruly and not may_read_target
        if trial.has_compared and not is_unrelated and not _has_even_factors(values, old):
            ratios = _all_ratios(history, target, is_selection, values, replaced())
        if trial.shift > history.shift + _SAMPLING_ERROR_BITS:  # it may have missed large values
            new = np.append(new, new.dtype.type(_greatest(values, history.kept)))
            old = None if old is None else np.append(old, old.dtype.type(np.nan))
        history.record(target, lineage, is_selection, new, old, ratios)


def _all_ratios(
    history: History, target: Any, is_selection: bool, new: Source, old: Source
) -> bytes | None:
    """Compare every value of a large write with the old one, unless some of those are damaged."""

    def compare(region: Region) -> Array:
        with Unreported(), Scratch() as scratch:
            pair = [as_floats(fetch(values, region, scratch)) for values in (new, old)]
            return np.frombuffer(history.compare(target, is_selection, *pair), np.intp)

    tiles = Tiles(new.shape, automatic_block_shape(new.shape, 1))
    try:
        return bytes(np.sum(map_tiles(compare, tiles, new, old), 0))
    except FileFormatError:
        return None


def _has_even_factors(values: Any, old: Array) -> bool:
    """Return whether these are the `old` ones times factors of about one size, as a sponge's."""
    while isinstance(values, Cell):
        values = values.source
    if getattr(values, "kernel", None) not in (np.multiply, np.divide):
        return False
    is_own = [np.array_equal(sample_of(source), old, equal_nan=True) for source in values.inputs]
    if sorted(is_own) != [False, True]:
        return False
    sizes = cast(applied(np.absolute, values.inputs[is_own.index(False)]), np.dtype(float))
    sample = sample_of(sizes)
    if ((sample > 0) & (sample < _greatest_in_sample(sizes) / _EVEN_RATIO)).any():
        return False

    def ends(sizes: Source) -> list[Term]:
        return [
            Term(np.fmin, chosen(applied(np.greater, sizes, 0), sizes, np.inf)),
            Term(np.fmax, sizes),
        ]

    found: list[Array] = []
    with Unreported():
        every = tuple(range(len(sizes.shape)))
        reduce_sources([sizes], Several(every, ends), lambda _, state: found.extend(state))
    return bool(found[0] >= found[1] / _EVEN_RATIO)


def _bits_of_blend(values: Source, lineage: Lineage, operands: Sequence[Any]) -> int:
    """Return the bits of a sum's finer term if the two never meet, which makes it a choice."""
    terms: list[Any] = [x for x in operands if isinstance(x, NativeArray | np.ndarray)]
    terms = [x for x in terms if x.shape == values.shape]
    pasts = [x._buffer.history for x in terms if hasattr(x, "_buffer")]
    bits = max((past.shift + past.spread for past in pasts if past), default=0)
    if len(terms) != 2 or bits <= lineage.shift:  # only a sum has fewer than an operand
        return 0
    sources = [x._source() if hasattr(x, "_buffer") else Dense(np.asarray(x)) for x in terms]
    both = applied(np.minimum, *[applied(np.absolute, source) for source in sources])
    if not can_sample(both) or _greatest_in_sample(both):
        return 0
    return 0 if is_sampled(both) and _greatest(both, ()) else bits


def _as_update(values: Source, lineage: Lineage, operands: Sequence[Any]) -> History | None:
    """Return the history that a lossy operand would have if a result replaced it."""
    arrays: list[Any] = [x for x in operands if isinstance(x, NativeArray)]
    lossy = [
        x
        for x in arrays
        if x._buffer.history and (x.shape, x.dtype) == (values.shape, values.dtype)
    ]
    if not lossy:
        return None
    model = max(lossy, key=lambda array: array._buffer.history.spread)
    history: History = model._buffer.history
    # A factor that was rounded is a field of the model, which may well be near zero.
    if lineage.is_foreign and lineage.scaling == _SCALED_UNEVENLY:
        record_write(history := copy.copy(history), model, lineage, values, model._source, False)
    return history


def result_rounding(
    codec: Quantize, values: Source, lineage: Lineage, operands: Sequence[Any]
) -> tuple[Quantize, History]:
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
    like = _as_update(values, lineage, operands)
    inherit(history, Lineage(lineage.depth + 1, lineage.births + 1), shift, like)
    blended = min(_bits_of_blend(values, lineage, operands) - shift, _MOST_SPREAD)
    history.spread = max(history.spread, blended)
    bits = shift + history.spread + (behind and behind.bit_length() + 1)
    return codec.with_amount(max(amount - bits, min(amount, -1000))), history
