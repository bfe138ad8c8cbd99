"""The analyses in which xarray makes a full-sized ndarray where no protocol can intercept it."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray

from ...array.array import CompressedArray, wrap
from ...array.foreign import unwrapped
from ...array.results import is_small
from ...codecs.base import Array
from ...engine.regions import Region
from ...engine.source import Source
from ...plan.execute import to_dense
from ...plan.points import compose
from ...plan.sources import Derived, fetch
from ...plan.tiles import Tiles, tile_bytes

_TILES_IN_A_SLAB = 4
_COST = 12
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class _Slabs(Derived):
    """A function of slabs that are whole along all but the `free` axes, which it leaves alone."""

    def __init__(
        self, base: Source, function: Callable[[Array], Array], sample: Array, free: dict[int, int]
    ) -> None:
        """`sample` is one slab's result; `free` maps the result's axes to the base's."""
        shape = [base.shape[free[k]] if k in free else n for k, n in enumerate(sample.shape)]
        super().__init__(tuple(shape), sample.dtype, [base], _COST)
        self._base, self._function, self._free = base, function, free
        sides = {k: base.block_shape[axis] for k, axis in free.items()}
        taken = base.nbytes // math.prod([base.shape[axis] for axis in free.values()])
        room = max(1, tile_bytes(_TILES_IN_A_SLAB) // max(taken // 2, sample.nbytes))
        while math.prod(sides.values()) > room * 1.25:
            longest = max(sides, key=sides.__getitem__)
            sides[longest] = -(-sides[longest] // 2)
        for k in sorted(sides, reverse=True):
            sides[k] = min(shape[k], sides[k] * max(1, room // math.prod(sides.values())))
        self.block_shape = tuple([sides.get(k, max(1, n)) for k, n in enumerate(shape)])

    def _slab(self, region: Region) -> Region:
        wanted = {axis: region[k] for k, axis in self._free.items()}
        return tuple([wanted.get(axis, slice(0, n)) for axis, n in enumerate(self._base.shape)])

    def read(self, region: Region, out: Array) -> None:
        within = [slice(None) if k in self._free else part for k, part in enumerate(region)]
        sides = [self.block_shape[k] if k in self._free else n for k, n in enumerate(out.shape)]
        for part in Tiles(out.shape, tuple(sides)):
            slab = fetch(self._base, self._slab(compose(region, part)))
            out[part] = self._function(slab)[tuple(within)]

    def prefetch(self, region: Region) -> None:
        self._base.prefetch(self._slab(region))


def interp(labelled: Any, *arguments: Any, **keywords: Any) -> Any:
    """Do as `labelled.interp`."""
    call = inspect.signature(labelled.interp).bind(*arguments, **keywords).arguments
    named, coords = call.pop("coords_kwargs", {}), call.pop("coords", None)
    if named and coords:
        raise ValueError("cannot specify both keyword and positional arguments to .interp")
    places = dict(coords or named)
    if unknown := [name for name in places if name not in labelled.dims]:
        raise ValueError(f"interp names {unknown[0]!r}; the dimensions are {list(labelled.dims)}")
    if isinstance(labelled, xarray.DataArray):
        return _interp_array(labelled, places, call)
    large = [n for n, array in labelled.data_vars.items() if _is_interpolated(array, places)]
    rest = labelled.drop_vars(large)
    result = rest.interp(_along(rest, places), **call)
    call.pop("method_non_numeric", None)
    for name in large:
        array = labelled[name].reset_coords(drop=True)
        result[name] = _interp_array(array, _along(array, places), call).variable
    return result[[name for name in labelled.data_vars if name in result]].assign_coords(
        result.coords
    )


def _along(labelled: Any, places: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    return {name: at for name, at in places.items() if name in labelled.dims}


def _is_interpolated(array: Any, places: Mapping[Hashable, Any]) -> bool:
    is_compressed = isinstance(unwrapped(array), CompressedArray)
    return (
        is_compressed and array.dtype.kind in "uifc" and array.size and bool(_along(array, places))
    )


def _interp_array(array: Any, places: Mapping[Hashable, Any], options: Mapping[str, Any]) -> Any:
    bound = {*places, *[name for at in places.values() for name in getattr(at, "dims", ())]}
    free = [name for name in array.dims if name not in bound]
    if not (free and _is_interpolated(array, places)):
        return array.interp(places, **options)
    if not options.get("assume_sorted"):  # once, where xarray would copy every slab to sort it
        unsorted = [name for name in places if not array.get_index(name).is_monotonic_increasing]
        array = array.sortby(unsorted) if unsorted else array
        options = {**options, "assume_sorted": True}
    aside = {name: c for name, c in array.coords.items() if set(c.dims) & set(free)}
    bare = array.drop_vars(aside)
    coordinates, dims = bare.coords, bare.dims

    def one_slab(values: Array) -> Any:
        return xarray.DataArray(values, coordinates, dims, array.name, array.attrs).interp(
            places, **options
        )

    sample = one_slab(bare.isel(dict.fromkeys(free, slice(1))).values)
    axes = {sample.get_axis_num(name): array.get_axis_num(name) for name in free}
    values = _Slabs(
        unwrapped(array)._snapshot(), lambda slab: one_slab(slab).values, sample.values, axes
    )
    data = to_dense(values) if is_small(values.shape, values.width) else wrap(values)
    result = xarray.DataArray(data, sample.coords, sample.dims, sample.name, sample.attrs)
    labels = array.coords.to_dataset()
    if mixed := [name for name, c in aside.items() if _along(c, places)]:
        moved = labels.interp(_along(labels, places), **options)
        result = result.assign_coords({n: moved.variables[n] for n in mixed if n in moved.coords})
    return result.assign_coords(labels.drop_dims(bound, errors="ignore").coords)


def _compressed(values: Any) -> Any:
    is_plain = type(values) is np.ndarray and values.ndim and not values.dtype.hasobject
    return CompressedArray(values) if is_plain else values


def _with_compressed_data(labelled: Any) -> Any:
    if isinstance(labelled, xarray.DataArray):
        return labelled.copy(deep=False, data=_compressed(labelled.data))
    if isinstance(labelled, xarray.Dataset):
        return labelled.copy(data={name: _compressed(a.data) for name, a in labelled.items()})
    return labelled


@functools.cache
def _compressing(base: Any) -> Any:
    """Return the subclass of a GroupBy class that compresses what it would repeat or join."""

    def operator(name: str) -> Callable[[Any, Any], Any]:
        return lambda groups, other: getattr(base, name)(groups, _with_compressed_data(other))

    def reduce(groups: Any, func: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        def reduced(*given: Any, **options: Any) -> Any:
            return _compressed(func(*given, **options))

        return base.reduce(groups, reduced, *arguments, **keywords)

    names = [f"__{name}__" for name in (*_OPERATORS, *_COMPARISONS, *[f"r{o}" for o in _OPERATORS])]
    methods = {name: operator(name) for name in names if hasattr(base, name)}
    return type(base.__name__, (base,), methods | {"reduce": reduce, "__slots__": ()})


def compressing_groups(groups: Any) -> Any:
    """Return a new GroupBy object, changed so that its large results are compressed."""
    groups.__class__ = _compressing(groups.__class__)
    return groups


def polyval(coord: Any, coefficients: Any, degree_dim: Hashable) -> Any:
    """Do as `xr.polyval`, but with no operation in place, which would store the result."""
    others = {name: slice(0) for name in coefficients.dims if name != degree_dim}
    xarray.polyval(xarray.DataArray(0), coefficients.isel(others), degree_dim)  # checks the degrees
    x = xarray.polyval(coord, xarray.DataArray([0, 1], {"degree": [0, 1]}))  # dates as numbers
    degrees = range(int(coefficients[degree_dim].max()) + 1)
    complete = coefficients.reindex({degree_dim: degrees}, fill_value=0)
    terms = [_with_compressed_data(complete.isel({degree_dim: k}, drop=True)) for k in degrees]
    result = xarray.zeros_like(x) + terms.pop()
    while terms:
        result = result * x + terms.pop()
    return result
