"""Reductions of xarray's groups, which run as one pass once it stacks them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..array.array import CompressedArray, wrap
from ..array.buffer import Buffer
from ..array.grouping import Group, first_moved, group_in, is_grouping
from ..codecs.base import Array
from ..engine.regions import Region
from ..plan.groups import Grouped, Statistic
from ..plan.sources import Derived
from ..plan.view import rearranged
from . import moments, reductions  # noqa: F401  (whose handlers these stand before)
from .table import FUNCTIONS, implements

_STORED_AT_FIRST_USE = 1000
_MEMBERS_WORTH_STORING = 2.5
"""The results of smaller groups would take nearly half of the dense array."""

_STATISTICS: dict[Any, dict[str, Any]] = {
    np.sum: {"ufunc": np.add},
    np.nansum: {"ufunc": np.add, "skip_nan": True},
    np.min: {"ufunc": np.minimum},
    np.max: {"ufunc": np.maximum},
    np.nanmin: {"ufunc": np.fmin},
    np.nanmax: {"ufunc": np.fmax},
    np.mean: {"ufunc": np.add, "moment": 1},
    np.nanmean: {"ufunc": np.add, "moment": 1, "skip_nan": True},
    np.var: {"ufunc": np.add, "moment": 2},
    np.nanvar: {"ufunc": np.add, "moment": 2, "skip_nan": True},
    np.std: {"ufunc": np.add, "moment": 2, "root": True},
    np.nanstd: {"ufunc": np.add, "moment": 2, "skip_nan": True, "root": True},
}


class _Reduced(Derived):
    """A statistic of one group."""

    lowered = None

    def __init__(self, group: Group, statistic: Statistic) -> None:
        values = group.values
        super().__init__(values.shape[1:], statistic.dtype, [values], _STORED_AT_FIRST_USE)
        self.group, self.statistic = group, statistic
        self.block_shape, self.phase = values.block_shape[1:], values.phase[1:]

    @functools.cached_property
    def _alone(self) -> Grouped:
        return Grouped(self.group.values, [self.group.places], self.statistic)

    def read(self, region: Region, out: Array) -> None:
        self._alone.read((slice(0, 1), *region), out[None])


@functools.lru_cache(64)
def _statistic(function: Any, dtype: np.dtype[Any], ddof: int) -> Statistic:
    result = function(np.ones(1, dtype)).dtype
    statistic = Statistic(dtype=result, ddof=ddof, **_STATISTICS[function])
    return statistic._replace(skip_nan=statistic.skip_nan and dtype.kind == "f")


def _deferred(function: Any, a: Any, axis: Any = None, **options: Any) -> Any:
    """Return a plain reduction of a group along its own axis, or else None."""
    ddof = options.pop("ddof", 0) if _STATISTICS[function].get("moment") == 2 else 0
    if type(axis) is tuple and len(axis) == 1:
        [axis] = axis
    is_plain = options in ({}, {"dtype": None}) and type(axis) is type(ddof) is int
    if not (is_plain and isinstance(a, CompressedArray) and a.dtype.kind in "biuf" and a.size):
        return None
    if not (0 <= axis < a.ndim and is_grouping() and (group := group_in(a, axis))):
        return None
    return CompressedArray._from_buffer(
        Buffer(_Reduced(group, _statistic(function, a.dtype, ddof)))
    )


def _reduce(function: Any, handler: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = _deferred(function, *args, **kwargs) if len(args) == 1 else None
    return handler(*args, **kwargs) if result is None else result


for _function in _STATISTICS:
    implements(_function)(functools.partial(_reduce, _function, FUNCTIONS[_function].call))


def _reduced_in(part: Any, axis: Any) -> _Reduced | None:
    """Return the statistic that an array is, but for a new axis."""
    reduced = part._buffer.expression if isinstance(part, CompressedArray) else None
    if not isinstance(reduced, _Reduced) or part.dtype != reduced.dtype:
        return None
    shape = (*reduced.shape[:axis], 1, *reduced.shape[axis:])
    return reduced if part.shape == shape and part._layout.is_contiguous() else None


def joined_groups(parts: Sequence[Any], axis: Any) -> CompressedArray | None:
    """Return the parts joined, if they are one statistic of groups of the same values."""
    if type(axis) is not int or not len(parts) or not (first := _reduced_in(parts[0], axis)):
        return None
    rank, origin, groups = len(first.shape), first.group.origin(), []
    for reduced in (_reduced_in(part, axis) for part in parts):
        if not reduced or (reduced.statistic, reduced.group.origin()) != (first.statistic, origin):
            return None
        groups.append(reduced.group.places)
    if not 0 <= axis <= rank:
        return None
    values = Grouped(first.group.values, groups, first.statistic)
    is_small = sum(map(len, groups)) >= _MEMBERS_WORTH_STORING * len(groups)
    return wrap(rearranged(values, first_moved(axis, rank + 1)), now=is_small)
