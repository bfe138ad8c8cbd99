"""Uncompressed arrays in files (.npy and raw binary), read and written a region at a time."""

import dataclasses
import math
import mmap
import os
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...engine.regions import run_shape

_MAPPED_BYTES = 2**22
_RUN_BYTES = 2**16


@dataclasses.dataclass
class FlatFile:
    """Elements in `order`, from byte `offset` on. Unlike `np.memmap`, it keeps none resident."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    order: Literal["C", "F"]
    chunks: tuple[int, ...] | None = None
    is_raw: bool = False
    """Whether only the user's word describes it."""

    def in_runs(self) -> "FlatFile":
        """Return the same file, with `chunks` that are long enough runs of it to be cheap."""
        step = -1 if self.order == "F" else 1
        run = run_shape(self.shape[::step], _RUN_BYTES // (self.dtype.itemsize or 1))
        return dataclasses.replace(self, chunks=run[::step])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Any:
        if not math.prod(self.shape) * self.dtype.itemsize:
            return np.empty(self.shape, self.dtype)[key]
        with open(self.path, "rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        whole = np.ndarray(self.shape, self.dtype, mapping, self.offset, order=self.order)
        window = whole[key]
        if not isinstance(window, np.ndarray) or not window.size:
            return window
        values = np.empty_like(window)
        _copy_in_pieces(values, window, mapping)
        return values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __setitem__(self, region: tuple[slice, ...], values: NDArray[Any]) -> None:
        """Write a box, one system call for each run of it that is contiguous in the file."""
        shape, corner = self.shape, [part.start for part in region]
        if self.order == "F":
            shape, corner, values = shape[::-1], corner[::-1], values.T
        values = np.asarray(values, self.dtype, order="C")
        strides = [math.prod(shape[axis + 1 :]) * values.itemsize for axis in range(len(shape))]
        outer = max((axis for axis, n in enumerate(shape) if values.shape[axis] < n), default=0)
        runs = values.reshape(math.prod(values.shape[:outer]), -1).view(np.uint8)
        start = self.offset + sum(n * stride for n, stride in zip(corner, strides, strict=True))
        with open(self.path, "r+b") as file:
            for place, run in zip(np.ndindex(values.shape[:outer]), runs, strict=True):
                steps = zip(place, strides, strict=False)
                file.seek(start + sum(n * stride for n, stride in steps), os.SEEK_SET)
                file.write(run.data)


def _copy_in_pieces(values: NDArray[Any], window: NDArray[Any], mapping: mmap.mmap) -> None:
    """Copy out of a mapping, handing its pages back whenever a few MiB have been crossed."""
    spans = [(n - 1) * abs(stride) for n, stride in zip(window.shape, window.strides, strict=True)]
    if sum(spans) <= _MAPPED_BYTES:
        values[...] = window
        mapping.madvise(mmap.MADV_DONTNEED)
        return
    axis = spans.index(max(spans))
    for halves in zip(
        np.array_split(values, 2, axis), np.array_split(window, 2, axis), strict=True
    ):
        _copy_in_pieces(*halves, mapping)
