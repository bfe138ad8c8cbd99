"""Turning what users pass into sources."""

from typing import Any

import numpy as np

from ..engine.regions import Shape
from ..engine.source import Source
from ..plan.elementwise import cast
from ..plan.errors import errors_can_wait
from ..plan.execute import to_dense
from ..plan.sources import Dense, Poured, broadcast, fetch, unmasked
from ..plan.tiles import map_tiles, tiles_of
from ..plan.view import sliced
from .base import ArrayBase
from .buffer import store
from .foreign import is_reader, reader_source, unwrapped
from .hooks import HOOKS

_LARGEST_COPIED = 2**20


def is_dask_array(values: Any) -> bool:
    return hasattr(values, "__dask_graph__") and hasattr(values, "blocks")


def as_source(values: Any, dtype: np.dtype[Any] | None = None) -> Source:
    """Return any array-like as a source, for use at once: nothing is copied or kept from change.

    `dtype` guides how Python objects are read; arrays keep their own.
    """
    if isinstance(values := unwrapped(values), ArrayBase):
        return values._source()
    if is_dask_array(values):
        return HOOKS["dask_source"](values)  # type: ignore[no-any-return]
    if is_reader(values):
        return reader_source(values)
    if isinstance(values, list | tuple):
        for part in values:
            if isinstance(part, np.ndarray):
                unmasked(part)
    if not hasattr(values, "__array__"):
        values = np.asarray(values, dtype)
    return Dense(unmasked(values))


def converted(source: Source, dtype: np.dtype[Any]) -> Source:
    """Return `source` cast to `dtype`, having raised now whatever the cast could raise."""
    if source.dtype == dtype:
        return source
    if type(source) is Dense and (source.dtype.hasobject or source.nbytes <= _LARGEST_COPIED):
        return Dense(source.array.astype(dtype))
    if isinstance(source, Poured):
        return source.astype(dtype)
    result = cast(source, dtype)
    if source.dtype.kind in "biufc" and dtype.kind in "biufc" and errors_can_wait():
        return result
    np.empty(0, source.dtype).astype(dtype)
    return store(result).snapshot()


def assignable(value: Any, target: ArrayBase, shape: Shape | None = None) -> Source:
    """Return what `target[...] = value` would store, before any of it is stored.

    With `shape`, the value is for the elements that index arrays select, where NumPy is laxer.
    """
    if shape is None and isinstance(value, np.generic):
        cell = np.empty((), target.dtype)
        cell[...] = value
        value = cell
    squeezable = shape is not None or not isinstance(value, list | tuple)
    return fitted(unshaped(value, target), target.shape if shape is None else shape, squeezable)


def fitted(source: Source, shape: Shape, squeezable: bool = True) -> Source:
    """Return `source` broadcast as an assignment does, which may drop leading axes of length 1."""
    given = source.shape
    if squeezable and (extra := len(given) - len(shape)) > 0 and set(given[:extra]) == {1}:
        source = sliced(source, [0] * extra)
    pairs = zip(source.shape[::-1], shape[::-1], strict=False)
    if len(source.shape) > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    return broadcast(source, shape)


def unshaped(value: Any, target: ArrayBase) -> Source:
    """Return `value` in the target's dtype, safe from writes to the target."""
    if isinstance(value := unwrapped(value), ArrayBase) and value._buffer is target._buffer:
        return converted(value._snapshot(), target.dtype)
    return converted(as_source(value, target.dtype), target.dtype)


def finite_range(source: Source) -> tuple[float, float]:
    """Return the least and greatest finite value, or complex part; zeros if there is none."""

    def extremes(region: tuple[slice, ...]) -> tuple[float, float]:
        tile = fetch(source, region)
        values = np.stack([tile.real, tile.imag]) if tile.dtype.kind == "c" else tile
        finite = values[np.isfinite(values)]
        return (float(finite.min()), float(finite.max())) if finite.size else (np.inf, -np.inf)

    found = map_tiles(extremes, tiles_of(source), source) if source.dtype.kind in "iufc" else []
    low = min((low for low, _ in found), default=np.inf)
    return (low, max(high for _, high in found)) if low < np.inf else (0.0, 0.0)


class Operands:
    """The inputs of a deferred operation, made safe from later writes where that is cheap."""

    def __init__(self, inputs: Any) -> None:
        self.borrowed = False
        """Whether one is a large foreign array, so that the result must be evaluated now."""
        self.values: list[Any] = [self._take(value) for value in inputs]
        """Sources, and scalars as given, which keeps Python's weak under NEP 50."""

    def _take(self, value: Any) -> Any:
        if isinstance(value := unwrapped(value), ArrayBase):
            return value._snapshot()
        if value is None or isinstance(value, int | float | complex | str | bytes):
            return value
        if isinstance(value, np.generic):
            return value.copy()
        source = as_source(value)
        if type(source) is Dense:
            # A broadcast array is as cheap to copy as the values that it repeats.
            key = [slice(None if stride else 1) for stride in source.array.strides]
            distinct = source.array[(*key, ...)]
            if distinct.nbytes <= _LARGEST_COPIED:
                return broadcast(Dense(distinct.copy()), source.shape)
        self.borrowed = True
        return source

    @property
    def sources(self) -> list[Source]:
        """Every operand as a source, scalars too."""
        return [v if isinstance(v, Source) else Dense(np.asarray(v)) for v in self.values]

    @property
    def shape(self) -> Shape:
        """The shape that they broadcast to."""
        shapes = {value.shape for value in self.values if isinstance(value, Source)}
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)

    @property
    def samples(self) -> list[Any]:
        """Empty stand-ins, on which NumPy picks the result's dtype or raises its own error."""
        return [np.empty(0, v.dtype) if isinstance(v, Source) else v for v in self.values]

    @property
    def dense(self) -> list[Any]:
        """Their values, if they are small; not to be changed."""
        return [
            (v.array if type(v) is Dense else to_dense(v)) if isinstance(v, Source) else v
            for v in self.values
        ]
