"""Sources that show another's bytes as a different dtype."""

from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..engine.storage import Storage
from .sources import Derived, fetch

_BYTE = np.dtype(np.uint8)


class Field(Derived):
    """The same part of every element. A subarray's axis comes last."""

    def __init__(self, base: Source, dtype: np.dtype[Any], offset: int) -> None:
        super().__init__(base.shape + dtype.shape, dtype.base, [base])
        self.base, self._part, self._offset = base, dtype, offset
        self.block_shape, self.phase = (
            base.block_shape + dtype.shape,
            base.phase + (0,) * dtype.ndim,
        )

    def _select(self, elements: Array, region: Region) -> Array:
        field = elements.getfield(self._part, self._offset)
        return field[..., region[-1]] if self._part.shape else field

    def read(self, region: Region, out: Array) -> None:
        with Scratch() as scratch:
            elements = fetch(self.base, region[: len(self.base.shape)], scratch)
            out[...] = self._select(elements, region)

    def prefetch(self, region: Region) -> None:
        self.base.prefetch(region[: len(self.base.shape)])

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        assert isinstance(self.base, Storage)
        if not self.base.shape:
            values, where = values[None], None if where is None else where[None]

        def edit(part: Array, window: Region) -> None:
            marked = True if where is None else where[window]
            np.copyto(self._select(part, region), values[window], where=marked)

        self.base.edit(region[: len(self.base.shape)], edit)


def bytes_of(source: Source) -> Source:
    """Return the source's bytes, with a last axis over each element."""
    return Field(source, np.dtype((_BYTE, (source.dtype.itemsize,))), 0)


class FromBytes(Derived):
    """Elements put together from the last axis of a source of bytes."""

    def __init__(self, base: Source, dtype: np.dtype[Any]) -> None:
        super().__init__(base.shape[:-1], dtype, [base])
        self.base, self._bytes = base, slice(0, dtype.itemsize)
        self.block_shape, self.phase = base.block_shape[:-1], base.phase[:-1]

    def read(self, region: Region, out: Array) -> None:
        self.base.read((*region, self._bytes), out[..., None].view(_BYTE))

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        split = values[..., None].view(_BYTE)
        marked = None if where is None else np.broadcast_to(where[..., None], split.shape)
        self.base.write((*region, self._bytes), split, marked)
