"""Distinct values, and membership. Memory grows only with the number of distinct values."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.array import CompressedArray, wrap
from ..array.inputs import as_source
from ..codecs.base import Array
from ..engine.regions import Region, whole
from ..engine.source import Source
from ..plan.elementwise import Elementwise
from ..plan.graph import Returning
from ..plan.reduce import reduce_all, tile_room
from ..plan.selection import has_nan
from ..plan.sources import Derived
from ..plan.targets import check_fits
from ..plan.tiles import tile_bytes
from ..plan.view import rearranged
from .building import any_array, pointwise
from .computing import computes, is_trivial, ones_for, unordered

_FEW_TO_COMPARE = 16


class _Distinct(NamedTuple):
    values: Array
    firsts: Array | None
    counts: Array | None


class _Rows(Derived):
    """The slices along a source's first axis, each as one record."""

    def __init__(self, base: Source) -> None:
        fields = [(f"f{k}", base.dtype) for k in range(math.prod(base.shape[1:]))]
        super().__init__(base.shape[:1], np.dtype(fields), [base])
        self._base = base
        self.block_shape = (max(1, min(base.block_shape[0], tile_bytes() // self.width)),)

    def read(self, region: Region, out: Array) -> None:
        rest = self._base.shape[1:]
        rows = np.empty((out.size, *rest), self._base.dtype)
        self._base.read((*region, *whole(rest)), rows)
        out[...] = rows.reshape(-1).view(self.dtype)


def _distinct(source: Source, indexed: bool, counted: bool, equal_nan: bool) -> _Distinct:
    def collapse(values: Array, firsts: Array | None, counts: Array | None) -> _Distinct:
        """Merge the equal neighbours among sorted values."""
        changes = values[1:] != values[:-1]
        if equal_nan and has_nan(values.dtype):
            changes &= ~np.isnan(values[:-1])
        starts = np.flatnonzero(np.append(True, changes))
        if counts is not None:
            counts = np.add.reduceat(counts, starts)
        elif counted:
            counts = np.diff(starts, append=values.size)
        firsts = None if firsts is None else np.minimum.reduceat(firsts, starts)
        return _Distinct(values[starts], firsts, counts)

    def partial(region: Region, tile: Array) -> _Distinct:
        if not indexed:
            return collapse(np.sort(tile, axis=None), None, None)
        order = np.argsort(tile, axis=None)
        values, firsts, counts = collapse(tile.reshape(-1)[order], order, None)
        assert firsts is not None
        point = zip(np.unravel_index(firsts, tile.shape), region, strict=True)
        flat = np.ravel_multi_index([at + part.start for at, part in point], source.shape)
        return _Distinct(values, flat, counts)

    def combine(first: _Distinct, second: _Distinct) -> _Distinct:
        size = first.values.size + second.values.size
        check_fits(size * (32 + 2 * source.dtype.itemsize), "unique", "use np.sort or np.histogram")
        pairs: Any = zip(first, second, strict=True)
        joined: Any = [None if pair[0] is None else np.concatenate(pair) for pair in pairs]
        order = np.argsort(joined[0], kind="stable")
        joined = [None if column is None else column[order] for column in joined]
        return collapse(*joined)

    found = reduce_all([source], partial, combine, tile_room(source, 16 if indexed else 8))
    return found._replace(values=found.values.astype(source.dtype, copy=False))


@computes(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    source = as_source(ar) if return_index or axis is not None else unordered(ar)
    if is_trivial(source):
        return NotImplemented
    np.unique(ones_for(source), axis=axis)
    by_rows = axis is not None and ar.ndim > 1
    if by_rows:
        axis = normalize_axis_index(axis, ar.ndim)
        moved = rearranged(source, [axis, *[k for k in range(ar.ndim) if k != axis]])
        source = _Rows(moved)
    values, firsts, counts = _distinct(source, return_index, return_counts, equal_nan)
    # NaNs that stay apart are numbered in the order in which they come.
    apart = 0 if equal_nan and has_nan(values.dtype) else np.count_nonzero(values != values)
    if apart and values.dtype.kind in "cV" and (return_index or return_inverse):
        return NotImplemented
    results: list[Any] = [values]
    if by_rows:
        results = [np.moveaxis(values.view(ar.dtype).reshape(-1, *moved.shape[1:]), 0, axis)]
    if firsts is not None:
        firsts[firsts.size - apart :].sort()
        results.append(firsts)
    if return_inverse:
        source = source if by_rows else as_source(ar)
        search = Returning(lambda tile: values.searchsorted(tile).clip(max=values.size - 1))
        inverse: Any = wrap(Elementwise(search, [source], source.shape, np.dtype(np.intp)), True)
        if apart:
            missing: Any = np.isnan(ar)
            inverse += missing * (np.cumsum(missing).reshape(ar.shape) - 1)
        results.append(inverse)
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else results[0]


def _standard_form(function: Any, flags: tuple[bool, bool, bool], x: Any) -> Any:
    result = unique(x, *flags, equal_nan=False)
    if result is NotImplemented or not any(flags):
        return result
    return type(function(np.ones(1)))(*result)


for _function, _flags in [
    (np.unique_values, (False, False, False)),
    (np.unique_counts, (False, False, True)),
    (np.unique_inverse, (False, True, False)),
    (np.unique_all, (True, True, True)),
]:
    computes(_function)(functools.partial(_standard_form, _function, _flags))


@computes(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Any:
    element, tests = any_array(element), any_array(test_elements)
    np.isin(ones_for(element), ones_for(tests), kind=kind)
    if tests.dtype.hasobject:
        return NotImplemented
    if isinstance(tests, CompressedArray) and tests.size and element.nbytes <= tile_bytes():
        needles = np.asarray(element)
        found = reduce_all([unordered(tests)], lambda _, tile: np.isin(needles, tile), operator.or_)
        return np.asarray(found != bool(invert))
    members = np.unique(tests)

    def contains(tile: Array) -> Any:
        if members.size <= _FEW_TO_COMPARE or members.dtype.kind != tile.dtype.kind:
            return np.isin(tile, members, invert=invert)
        nearest = members.take(members.searchsorted(tile), mode="clip")
        return nearest != tile if invert else nearest == tile

    if isinstance(element, CompressedArray) and element.ndim:
        return pointwise(contains, element)
    return np.asarray(contains(np.asarray(element)))
