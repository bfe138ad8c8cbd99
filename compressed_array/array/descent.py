"""Recognising an ndarray that was computed from an array which was itself made of one.

Such values carry that array's rounding errors, which no other data could know. Being near its
values would prove nothing, since the next frame of a series is near them too.
"""

import functools
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from ..codecs import Codec, Quantize
from ..codecs.base import Array
from ..engine._engine import History
from ..engine.source import Source
from ..plan.sources import Dense
from .rounding import FOREIGN, Lineage

_LEAST_SIZE = 256  # as in native/indexing.c
_PLACES = 2**11
_REMEMBERED = 4
_SIGMAS = 6
_LEAST_SHARE = 1 / 16  # of the errors, that values must carry
_LEAST_ROUGH = 32  # places where the errors jump
_DIFFERENCES = np.array([[1, -4, 6, -4, 1], [2, 0, -4, 0, 2]]) / 4  # diffusion can hide from one
_NO_CHANGE = np.zeros(1)


class _Ancestor(NamedTuple):
    kind: tuple[Any, ...]
    given: Array
    rounder: Quantize
    history: History
    births: int  # of arrays in turn, up to this one
    change: Array  # from the one before
    first: bytes  # what the first of them was given


class _Recent(threading.local):
    def __init__(self) -> None:
        self.ancestors: list[_Ancestor] = []


_recent = _Recent()


@functools.lru_cache(16)
def _places(size: int) -> Array:
    """Return five rows of flat indices: neighbours, at places that no period lines up with."""
    shares = np.arange(min(size, _PLACES)) * (math.sqrt(5) - 1) / 2 % 1
    places: Array = np.add.outer(np.arange(5), np.unique((shares * (size - 4)).astype(np.intp)))
    return places


def _carries(given: Array, before: Array, errors: Array) -> bool:
    """Return whether values have the errors of those `before` them, beyond all chance."""
    usable = np.flatnonzero(np.isfinite(given + errors).all(0))
    # Places that repeat each other, as by symmetry, are one piece of evidence.
    distinct = usable[np.unique(np.abs(errors[2, usable]).astype("f4"), return_index=True)[1]]
    given, before, errors = [x.take(distinct, 1) for x in (given, before, errors)]
    if not (largest := np.abs(errors).max(initial=0)):
        return False
    for weights in _DIFFERENCES[:, :, None] / largest:
        noise, old, new = [(weights * x).sum(0) for x in (errors, before, given)]
        power, products = (noise**2).sum(), noise * (new - old).clip(-2, 2)  # past any edges
        needed = max(_SIGMAS * math.sqrt((products**2).sum()), _LEAST_SHARE * power)
        # Errors that follow the values themselves, as of integers times a gain, are no secret.
        is_secret = 4 * (noise * old).sum() ** 2 < power * (old**2).sum()
        is_rough = np.count_nonzero(abs(noise) > 0.5) >= _LEAST_ROUGH
        if is_secret and is_rough and abs(products.sum()) > needed:
            return True
    return False


def _keeps_pace(change: Array, ancestor: _Ancestor) -> bool:
    """Return whether a small step is like the last, as in a loop whose errors no longer show."""
    size, last, values = abs(change).max(), abs(ancestor.change).max(), ancestor.given
    values = values[np.isfinite(values)]
    if ancestor.births == 1 or not values.size or size > np.ptp(values) / 8:
        return False
    if ancestor.births == 2:  # one derived array is no loop yet
        return bool(abs(change - ancestor.change).max() <= last / 2)
    return bool(size <= 2 * last)


class Descent:
    """Where the first values of an array came from. `lineage` is foreign unless that is known."""

    def __init__(self, values: Source | None, codec: Codec) -> None:
        self.lineage, self._given, self._change = FOREIGN, None, _NO_CHANGE
        if type(values) is not Dense or values.dtype.kind != "f" or not codec.rounds(values.dtype):
            return
        array, rounder = values.array, codec.rounder(values.dtype)
        if array.size < _LEAST_SIZE or rounder is None:
            return
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
        self._given = given = flat[_places(array.size)]
        self._rounder, self._kind = rounder, (array.shape, *rounder.native_rounding()[:2])
        start = given.tobytes()  # of a run that starts again, and so owes nothing to the last
        _recent.ancestors = [x for x in _recent.ancestors[-_REMEMBERED:] if x.first != start]
        self._first = start
        for ancestor in reversed(_recent.ancestors):
            was_read = ancestor.kind == self._kind and ancestor.history.may_leave
            if was_read and self._follows(ancestor, given):
                self.lineage = Lineage(ancestor.births, ancestor.births, is_rounded=True)
                self._first = ancestor.first
                return

    def _follows(self, ancestor: _Ancestor, given: Array) -> bool:
        ancestor.rounder.round(stored := ancestor.given.copy())
        with np.errstate(all="ignore"):
            change = np.subtract(given, stored, dtype=float)
            change[~np.isfinite(change)] = 0
            self._change, before = change, ancestor.given.astype(float)
            return bool(change.any()) and (
                _keeps_pace(change, ancestor) or _carries(given, before, stored - before)
            )

    def remember(self, history: History | None) -> None:
        """Take note of the array that now has the values."""
        if self._given is not None and history is not None:
            rounder, births = self._rounder.with_amount(history.amount), self.lineage.births + 1
            _recent.ancestors.append(
                _Ancestor(
                    self._kind, self._given, rounder, history, births, self._change, self._first
                )
            )
