"""Sources that are not stored blocks: ndarrays, other libraries' arrays, and derived values."""

import abc
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Region, Shape, part_of, run_shape, shape_of
from ..engine.scratch import Scratch
from ..engine.source import Source

_DENSE_BYTES_HELD_AS_ONE = 2**23


def unmasked(values: Any) -> Array:
    """Return `values` as a plain ndarray, refusing to expose what a mask hides."""
    if type(values) is np.ndarray:
        return values
    values = np.asanyarray(values)
    mask = getattr(values, "_mask", None)
    if mask is not None and np.frombuffer(mask.tobytes(), bool).any():
        raise ValueError(
            "a compressed array has no mask: choose a value for masked elements with "
            ".filled(), such as x.filled(np.nan)"
        )
    return np.asarray(values)


class Dense(Source):
    """An ndarray, not copied."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape, self.dtype = array.shape, array.dtype
        self.block_shape, self.phase = (1,) * array.ndim, (0,) * array.ndim
        self.held = {id(self): array.nbytes / _DENSE_BYTES_HELD_AS_ONE}

    def read(self, region: Region, out: Array) -> None:
        out[...] = part_of(self.array, region)

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        np.copyto(part_of(self.array, region), values, where=True if where is None else where)


class Supplied(Source):
    """Regions from the user's function or file. Neither need be thread-safe."""

    def __init__(
        self,
        supply: Callable[[Region], Any],
        shape: Shape,
        dtype: np.dtype[Any],
        block_shape: Shape | None = None,
    ) -> None:
        self.may_fail = True
        self._supply, self._turn = supply, threading.Lock()
        self.shape, self.dtype, self.phase = shape, dtype, (0,) * len(shape)
        self.block_shape = block_shape or run_shape(shape, 1)

    def read(self, region: Region, out: Array) -> None:
        with self._turn:
            np.copyto(out, unmasked(self._supply(region)), casting="safe")


class Poured(Source, abc.ABC):
    """Values that arrive in an order of their own, as the chunks of a Dask array do."""

    may_fail = True

    @abc.abstractmethod
    def pour(self, target: Source) -> None:
        """Write them all into `target`, which has this shape and dtype."""

    @abc.abstractmethod
    def astype(self, dtype: np.dtype[Any]) -> "Poured":
        """Return them cast to `dtype`."""


class Derived(Source):
    """Values computed from other sources, which must not change while this is in use."""

    def __init__(
        self, shape: Shape, dtype: np.dtype[Any], operands: Sequence[Source], cost: int = 1
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self.block_shape, self.phase = (1,) * len(shape), (0,) * len(shape)
        self._width = dtype.itemsize or 1
        self.cost, held = cost, dict[int, float]()
        for operand in operands:
            self.cost += operand.cost
            self.on_flash |= operand.on_flash
            self.may_fail |= operand.may_fail
            self._width = max(self._width, operand.width)
            held |= operand.held
        self.inputs, self.held = operands, held

    @property
    def width(self) -> int:
        return self._width


def fetch(source: Source, region: Region, scratch: Scratch | None = None) -> Array:
    """Return a region's values, on this thread, in an array that the caller must not change."""
    if type(source) is Dense:
        return part_of(source.array, region)
    shape = shape_of(region)
    values = scratch.empty(shape, source.dtype) if scratch else np.empty(shape, source.dtype)
    if 0 not in shape:
        source.read(region, values)
    return values


def project(region: Region, shape: Shape) -> Region:
    """Return the region of an operand of `shape` that broadcasts to `region`."""
    parts = zip(region[len(region) - len(shape) :], shape, strict=True)
    return tuple([slice(0, 1) if n == 1 else part for part, n in parts])


class Broadcast(Derived):
    """A source repeated along new axes and those of length 1."""

    def __init__(self, base: Source, shape: Shape) -> None:
        super().__init__(shape, base.dtype, [base], cost=0)
        self.base = base
        added = len(shape) - len(base.shape)
        self.block_shape = (1,) * added + base.block_shape
        self.phase = (0,) * added + base.phase

    def read(self, region: Region, out: Array) -> None:
        with Scratch() as scratch:
            out[...] = fetch(self.base, project(region, self.base.shape), scratch)


def broadcast(source: Source, shape: Shape) -> Source:
    """Return `source` broadcast to `shape`, which must be possible."""
    if source.shape == shape:
        return source
    if type(source) is Dense:
        repeated = Dense(np.broadcast_to(source.array, shape))
        repeated.held = source.held
        return repeated
    return Broadcast(source, shape)
