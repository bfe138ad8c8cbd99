"""Functions that work element by element without being ufuncs. They defer and fuse as ufuncs do."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..array.array import CompressedArray
from ..array.inputs import Operands
from ..array.results import expression
from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..plan.sources import fetch
from ..plan.tiles import map_tiles, tile_bytes, tiles_of
from .building import ABSENT, any_array, holds_objects, pointwise
from .creation import banded
from .table import implements


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    return pointwise(np.where, condition, *choices)


@implements(np.clip)
def clip(a: Any, a_min: Any = ABSENT, a_max: Any = ABSENT, out: Any = None, **kwargs: Any) -> Any:
    named: dict[str, Any] = {name: kwargs.pop(name) for name in ("min", "max") if name in kwargs}
    given = [None if bound is not ABSENT else ABSENT for bound in (a_min, a_max)]
    unbounded: dict[str, Any] = dict.fromkeys(named)
    np.clip(np.empty(0), *given, **unbounded)  # checks which bounds came how
    low, high = (named.get("min"), named.get("max")) if a_min is ABSENT else (a_min, a_max)
    a = any_array(a)
    if a.dtype.kind in "iu":
        # NumPy drops a Python integer that is beyond the dtype, where a ufunc would refuse it.
        limits = np.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    if low is None:
        if high is None:
            return np.positive(a, out=out, **kwargs)
        return np.minimum(a, high, out=out, **kwargs)
    if high is None:
        return np.maximum(a, low, out=out, **kwargs)
    return np._core.umath.clip(a, low, high, out=out, **kwargs)  # type: ignore[attr-defined]


@implements(np.round, np.around)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if out is not None and getattr(out, "dtype", None) != any_array(a).dtype:
        return NotImplemented  # NumPy then computes in the dtype of `out`
    if out is not None:
        np.round(np.empty(0, out.dtype), decimals, np.empty(0, out.dtype))
    return pointwise(functools.partial(np.round, decimals=decimals), a, out=out)


def _with_out(function: Callable[..., Any]) -> None:
    @implements(function)
    def handler(x: Any, out: Any = None) -> Any:
        return pointwise(function, x, out=out)


for _function in (np.fix, np.isposinf, np.isneginf):
    _with_out(_function)


def _of_one_array(function: Callable[..., Any], name: str) -> None:
    @implements(function)
    def handler(*args: Any, **kwargs: Any) -> Any:
        array, *rest = args or [kwargs.pop(name)]
        return pointwise(lambda tile: function(tile, *rest, **kwargs), array)


_of_one_array(np.angle, "z")
for _of_x in (np.sinc, np.i0, np.isreal, np.iscomplex):
    _of_one_array(_of_x, "x")


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if x.dtype.kind not in "fc" and x.ndim:
        return x._exact_copy() if copy else x
    fills = {"nan": nan, "posinf": posinf, "neginf": neginf}
    fills = {name: fill for name, fill in fills.items() if fill is not None}
    if np.broadcast_shapes(x.shape, *map(np.shape, fills.values())) != x.shape:
        raise ValueError("the replacement values don't broadcast to the shape of the array")

    def replace(tile: Any, *values: Any) -> Any:
        return np.nan_to_num(tile, **dict(zip(fills, values, strict=True)))

    return pointwise(replace, x, *fills.values(), out=None if copy else x)


@implements(np.real_if_close)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    if a.dtype.kind != "c":
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return a.real if _everywhere(lambda tile: np.abs(tile.imag) < limit, a) else a


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    count = len(condlist)
    if count != len(choicelist) or not count:
        raise ValueError("select needs one choice for each condition, and at least one of each")

    def pick(*tiles: Any) -> Any:
        return np.select(tiles[:count], tiles[count:-1], tiles[-1])

    return pointwise(pick, *condlist, *choicelist, default)


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    def pick(index: Any, *tiles: Any) -> Any:
        return np.choose(
            index, np.stack(np.broadcast_arrays(*tiles)) if stacked else tiles, mode=mode
        )

    # A list of choices is limited in length, but an array of them is not.
    stacked = isinstance(choices, CompressedArray | np.ndarray)
    may_raise = mode not in ("wrap", "clip")
    return pointwise(pick, a, *choices, out=out, now=may_raise, casting="unsafe")


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    if not isinstance(x, CompressedArray) or np.ndim(p) != 1:
        return NotImplemented
    return pointwise(functools.partial(np.polyval, np.array(p)), x)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(x, CompressedArray):
        return NotImplemented
    knots = np.array(xp), np.array(fp)
    np.interp(0.0, *knots, *args, **kwargs)
    return pointwise(lambda tile: np.interp(tile, *knots, *args, **kwargs), x)


def _triangle(m: Any, compare: Callable[..., Any], k: Any) -> Any:
    if not m.ndim:
        return NotImplemented
    kept = banded(compare, m.shape[-2:][0], m.shape[-1], k)
    return pointwise(np.where, kept, m, np.zeros(1, m.dtype))


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    return _triangle(m, np.greater_equal, k)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    return _triangle(m, np.less_equal, k)


@implements(np.diag, kind="view")
def diag(v: Any, k: Any = 0) -> Any:
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return v.diagonal(k) if v.ndim == 2 else diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    side, zeros = v.size + abs(k), np.zeros(abs(k), v.dtype)
    by_column = np.concatenate([zeros, v] if k > 0 else [v, zeros], axis=None, dtype=v.dtype)

    def place(on_diagonal: Any, values: Any) -> Any:
        return np.where(on_diagonal, values, np.zeros((), values.dtype)).astype(values.dtype)

    return pointwise(place, banded(np.equal, side, side, k), by_column)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return pointwise(functools.partial(np.isclose, equal_nan=equal_nan), a, b, rtol, atol)


class _Failed(Exception):
    """Ends a map over tiles."""


def _everywhere(test: Callable[..., Any], *inputs: Any) -> Any:
    """Return whether `test` holds for every element, reading no further once it has failed."""
    operands = Operands(inputs)
    if holds_objects(operands):
        return NotImplemented
    passes = expression(test, operands, test if isinstance(test, np.ufunc) else None)

    def check(region: Region) -> None:
        with Scratch() as scratch:
            if not fetch(passes, region, scratch).all():
                raise _Failed

    try:
        map_tiles(check, tiles_of(passes, nbytes=tile_bytes(4)), passes)
    except _Failed:
        return False
    return True


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return _everywhere(functools.partial(np.isclose, equal_nan=equal_nan), a, b, rtol, atol)


def _as_arrays(*values: Any) -> list[Any] | None:
    try:
        return list(map(any_array, values))
    except ValueError:  # a ragged list equals no array
        return None


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    pair = _as_arrays(a1, a2)
    if pair is None or pair[0].shape != pair[1].shape:
        return False
    if not equal_nan and all(part.dtype.kind in "biufc" for part in pair):
        return _everywhere(np.equal, *pair)
    return _everywhere(functools.partial(np.array_equal, equal_nan=equal_nan), *pair)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    if (pair := _as_arrays(a1, a2)) is None:
        return False
    sides = zip(pair[0].shape[::-1], pair[1].shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in sides) and _everywhere(np.array_equiv, *pair)
