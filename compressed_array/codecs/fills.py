"""Telling fill values, which stand for missing data, from measurements.

A fill lies at one end of the values. It is either a number that formats conventionally use, clear
of the others, or any number that is far from others which show no sign of a long tail.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._threads import parallel_map
from .base import MOST_KEPT, Array

Range = tuple[float, float]

_FAR = 8
"""In spans of the other values."""
_CLEAR = 1 / 64
_OFTEN = 9
"""More often than the symmetries of a cube repeat a peak."""
_ENOUGH_TO_JUDGE = 32
_WIDEST_WITHOUT_TAIL = 48
"""A span in mean absolute deviations. A million normal values have 12, exponential ones 19."""
_SAMPLES = 256
_PIECE_BYTES = 2**19
_PIECES_IN_A_TASK = 16
_SCATTERED = np.arange(_SAMPLES) * (math.sqrt(5) - 1) / 2 % 1

_NINES = re.compile(r"-99+(\.9+)?|999+(\.9+)?|-?(9\.9+|1)e\+[1-9]\d+|-9\.99+e\+\d+|-8888+(\.8+)?")
_OTHER_CONVENTIONS = frozenset(
    {"-999.25", "9.96921e+36", "3.40282e+38", "-3.40282e+38", "1.70141e+38"}
    | {"1.79769e+308", "-1.79769e+308", "-2.14748e+09", "2.14748e+09"}
    | {"32767", "-32767", "-32768", "65535", "4.29497e+09"}
)


class Survey(NamedTuple):
    """The fills among some values, and the finite range of the others if there are any."""

    fills: tuple[float, ...]
    range: Range | None


def fills_in(values: Array, known_range: Range | None = None) -> tuple[float, ...]:
    """Return the fills among float or complex `values`.

    `known_range` is that of the real values which they join, if any.
    """
    return survey(values, known_range).fills


def survey(values: Array, known_range: Range | None = None, known: Iterable[float] = ()) -> Survey:
    """Do as `fills_in`, and widen `known_range`. The `known` fills count wherever they lie."""
    values = np.asarray(values)
    if values.dtype.kind not in "fc" or not values.size:
        return Survey((), known_range)
    declared = set(known)
    if declared:
        with np.errstate(over="ignore"):
            declared = set(
                np.array(list(declared)).astype(values.real.dtype).astype(float).tolist()
            )
    if values.size == 1 and values.dtype.kind == "f":
        return _survey_constant(float(values.flat[0]), known_range, declared)
    with np.errstate(all="ignore"):
        return _Values(values).survey(known_range, declared)


def _survey_constant(value: float, known_range: Range | None, declared: set[float]) -> Survey:
    if not math.isfinite(value):
        return Survey((), known_range)
    if is_conventional(value):
        is_fill = known_range is None or _lies_beyond(value, known_range, _CLEAR)
    else:
        is_fill = known_range is not None and _is_far(value, known_range) and _looks_typed(value)
    if is_fill or value in declared:
        return Survey((value,), known_range)
    return Survey((), _joined((value, value), known_range))


def _lies_beyond(value: float, others: Range, spans: float) -> bool:
    low, high = others
    return max(low - value, value - high) > spans * (high - low)


def _is_far(value: float, others: Range) -> bool:
    return others[0] < others[1] and _lies_beyond(value, others, _FAR)


def fills_in_chunk(values: Array, round: Callable[[Array], None]) -> list[float]:
    """Return what may be fills in a chunk whose array's attributes are unknown, erring on more.

    Beyond `fills_in`, that is a short decimal at either end of values that are not such numbers.
    """
    fills, span = survey(values)
    if span is None or values.size == 1 or values.dtype.kind != "f":
        return list(fills)

    def is_short(value: Any) -> bool:
        return bool(values.dtype.type(f"{value:.5g}") == value)

    sample = values.flat[(_SCATTERED[:_ENOUGH_TO_JUDGE] * values.size).astype(int)]
    round(rounded := sample.copy())
    moved = sample[(sample != rounded) & (span[0] < sample) & (sample < span[1])]
    with np.errstate(over="ignore"):
        if 2 * sum(map(is_short, moved)) > moved.size:
            return list(fills)
        return [*fills, *filter(is_short, span)]


def lone_value(values: Any) -> tuple[float, ...]:
    """Return a chunk's one number beside any NaN, if it could be a fill of the whole array."""
    if values.dtype.kind != "f" or not values.size:
        return ()
    probes = np.asarray(values.flat[(_SCATTERED[:_ENOUGH_TO_JUDGE] * values.size).astype(int)])
    if np.fmin.reduce(probes) < np.fmax.reduce(probes):
        return ()
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    return (low,) if low == high and low and _looks_typed(low) else ()


def is_conventional(value: float) -> bool:
    """Return whether formats and habit use this number, in any precision, for missing data."""
    if abs(value) < 99:
        return False
    text = f"{value:.6g}"
    if text in _OTHER_CONVENTIONS:
        return True
    return bool(_NINES.fullmatch(text)) and _looks_typed(value)


def _looks_typed(value: float) -> bool:
    """Return whether this is a short decimal, perhaps after passing through float32."""
    with np.errstate(over="ignore"):
        return value in (float(f"{value:.9g}"), float(np.float32(f"{value:.6g}")))


def holds(values: Array, fills: Sequence[float]) -> Array:
    """Return where real `values` equal one of `fills`, as their dtype spells those."""
    with np.errstate(over="ignore"):
        first, *others = np.array(fills or [np.nan]).astype(values.dtype)
    found: Array = np.asarray(values == first)
    for fill in others:
        found |= values == fill
    return found


def real_parts(values: Array) -> tuple[Array, ...]:
    """Return views of the real and any imaginary part."""
    return (values.real, values.imag) if values.dtype.kind == "c" else (values,)


class _Values:
    """Values in pieces that fit the cache, whose extremes spare most of them a second look."""

    def __init__(self, values: Array) -> None:
        self._whole = np.atleast_1d(values)
        self._pieces = [piece for part in real_parts(self._whole) for piece in _cut(part)]
        extremes = self._each(_extremes, self._pieces)
        self._lows, self._highs = np.array(extremes, "f8").T

    @staticmethod
    def _each(task: Callable[[Array], Any], pieces: Sequence[Array]) -> list[Any]:
        if len(pieces) <= _PIECES_IN_A_TASK:
            return list(map(task, pieces))
        groups = range(0, len(pieces), _PIECES_IN_A_TASK)
        done = parallel_map(lambda at: list(map(task, pieces[at : at + groups.step])), groups)
        return list(itertools.chain(*done))

    def survey(self, known_range: Range | None, declared: set[float]) -> Survey:
        low, high = float(self._lows.min()), float(self._highs.max())
        if low > high:
            return Survey((), known_range)
        if low == high:
            return _survey_constant(low, known_range, declared)
        sample = self._sample()
        cores = _possible_cores(sample) + ([known_range] if known_range else [])

        def is_suspect(value: float) -> bool:
            if value in declared or is_conventional(value):
                return True
            if sample.size and sample[sample.size // 32] == value == sample[-1 - sample.size // 32]:
                return bool(value) and _looks_typed(value)  # the sample has too few others to tell
            return any(_is_far(value, core) for core in cores)

        if not (is_suspect(low) or is_suspect(high)):
            return Survey((), _joined((low, high), known_range))
        ends: list[list[float]] = [[], []]
        for found, sign in zip(ends, (-1, 1), strict=True):
            for value in itertools.islice(self._from_end(sign), MOST_KEPT + 1):
                found.append(value)
                if not is_suspect(value):
                    break
        return self._peel(ends[0], ends[1], sample, known_range, declared)

    def _peel(
        self,
        lows: list[float],
        highs: list[float],
        sample: Array,
        known_range: Range | None,
        declared: set[float],
    ) -> Survey:
        """Return the most values from the two ends that are all fills beside the rest."""
        choices = itertools.product(range(len(lows) + 1), range(len(highs) + 1))
        for below, above in sorted(choices, key=sum, reverse=True):
            fills = list(dict.fromkeys(lows[:below] + highs[:above]))
            if len(fills) < below + above or len(fills) > MOST_KEPT:
                continue
            if below < len(lows) and above < len(highs) and lows[below] <= highs[above]:
                rest: Range | None = lows[below], highs[above]
            elif lows[-1] == highs[0] and set(fills) == set(lows):
                rest = None
            else:
                continue
            span = _joined(rest, known_range)
            others = sample[(rest[0] <= sample) & (sample <= rest[1])] if rest else sample[:0]
            if all(
                fill in declared or self._is_fill(fill, span, others, known_range is not None)
                for fill in fills
            ):
                return Survey(tuple(fills), span)
        raise AssertionError("taking no fills is always a choice")

    def _is_fill(self, value: float, rest: Range | None, others: Array, is_known: bool) -> bool:
        if rest is None:
            return is_conventional(value)
        if is_conventional(value):
            spacing = 0 if is_known else min(1, _FAR / self._whole.size)
            return _lies_beyond(value, rest, max(_CLEAR, spacing))
        if not _is_far(value, rest):
            return False
        if others.size >= _ENOUGH_TO_JUDGE:
            deviation = np.abs(others - np.median(others)).mean()
            if rest[1] - rest[0] < _WIDEST_WITHOUT_TAIL * deviation:
                return True
        if is_known and not others.size:
            return _looks_typed(value)
        return self._recurs(value)

    def _sample(self) -> Array:
        whole = self._whole
        picked = whole.flat[(_SCATTERED * whole.size).astype(int) if whole.size > _SAMPLES else ...]
        sample = np.concatenate(real_parts(picked), dtype="f8", casting="unsafe")
        return np.sort(sample[np.isfinite(sample)])

    def _from_end(self, sign: int) -> Iterator[float]:
        """Yield the distinct finite values from the greatest down, or with -1 from the least up."""
        edges = sign * (self._highs if sign > 0 else self._lows)
        while (edge := edges.max()) > -np.inf:
            yield (value := float(sign * edge))
            edges[(edges == edge) & (self._lows == self._highs)] = -np.inf
            holding = np.flatnonzero(edges == edge)
            pieces = [self._pieces[number] for number in holding]
            edges[holding] = self._each(lambda piece: _next(piece, value, sign), pieces)

    def _recurs(self, value: float) -> bool:
        holding = np.flatnonzero((self._lows <= value) & (value <= self._highs))
        counts = (np.count_nonzero(self._pieces[number] == value) for number in holding)
        return any(total >= _OFTEN for total in itertools.accumulate(counts))


def _cut(values: Array) -> list[Array]:
    """Return views that hold every distinct element, in the order of memory."""
    if values.nbytes <= _PIECE_BYTES:
        return [values]
    values = values[tuple([slice(None if stride else 1) for stride in values.strides])]
    values = np.atleast_1d(values.transpose(np.argsort(np.abs(values.strides))[::-1]).squeeze())
    if values.flags.c_contiguous:
        values = values.reshape(-1)
    if rows := _PIECE_BYTES // (values.nbytes // len(values)):
        return [values[start : start + rows] for start in range(0, len(values), rows)]
    return [piece for row in values for piece in _cut(row)]


def _extremes(piece: Array) -> Range:
    """Return the least and greatest value that is finite as a float64."""
    low, high = float(np.fmin.reduce(piece, None)), float(np.fmax.reduce(piece, None))
    if math.isnan(low):
        return math.inf, -math.inf
    if math.isinf(low) or math.isinf(high):
        return -_next(piece, -math.inf, -1), _next(piece, math.inf, 1)
    return low, high


def _next(piece: Array, value: float, sign: int) -> float:
    """Return `sign` times the finite value that follows `value` from that end; -inf if none."""
    with np.errstate(all="ignore"):
        signed = np.multiply(piece, sign, dtype="f4" if piece.itemsize <= 4 else "f8")
        # 0 / 0 turns the others to NaN, several times faster than a mask would skip them.
        inside = signed < sign * value
        signed *= inside
        signed /= inside
        return float(np.fmax.reduce(signed, None, initial=-np.inf))


def _possible_cores(sample: Array) -> list[Range]:
    """Return the ranges that a sorted sample would have without the fills at its ends."""
    distinct = np.concatenate([sample[:1], sample[1:][sample[1:] > sample[:-1]]])
    lows, highs = distinct[: MOST_KEPT + 1].tolist(), distinct[: -MOST_KEPT - 2 : -1].tolist()
    return [(low, high) for k, low in enumerate(lows) for high in highs[: MOST_KEPT + 1 - k]]


def _joined(first: Range | None, second: Range | None) -> Range | None:
    if first is None or second is None:
        return first or second
    return min(first[0], second[0]), max(first[1], second[1])
