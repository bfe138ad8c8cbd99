"""All that kernels know about arrays and threads."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Region = tuple[slice, ...]
"""One slice for each axis, with start and stop inside the array and no step."""

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
"""Runs a task on each item, perhaps on several threads. Tasks must not wait for one another."""


class Sliceable(Protocol):
    """An ndarray, a memmap, a zarr or h5py array, or a compressed array.

    It may also have `block_shape` (or `chunks`), and `read_into(region, out)` to spare a copy,
    `prefetch(region)`, and a `shrinkage`: by how many times its scratch is less than a region.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, key: Any, /) -> Any: ...

    def __setitem__(self, key: Any, value: Any, /) -> None: ...


def serial_map(task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The `ParallelMap` that uses the caller's thread alone."""
    return [task(item) for item in items]


def block_shape_of(array: Sliceable) -> tuple[int, ...] | None:
    """Return the shape of the units in which `array` is stored, if it has any."""
    shape = getattr(array, "block_shape", None) or getattr(array, "chunks", None)
    return tuple(shape) if shape and all(isinstance(side, int) for side in shape) else None


def read_region(array: Sliceable, region: Region, out: NDArray[Any]) -> None:
    """Fill `out` with `array[region]`, cast to the dtype of `out`."""
    if (read_into := getattr(array, "read_into", None)) is not None:
        read_into(region, out)
    else:
        out[...] = array[region]
