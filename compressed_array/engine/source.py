"""The one call that stored arrays, views and deferred results all answer."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..codecs.base import Array
from .regions import Region, Shape


class Source:
    """Values that any thread can read by region."""

    shape: Shape
    dtype: np.dtype[Any]

    block_shape: Shape
    """The unit that is cheapest to read whole."""

    phase: Shape
    """Where the first element lies within its unit."""

    cost = 0
    """About how many operations reading one element takes, beyond decoding it."""

    held: Mapping[int, float] = {}
    """What this keeps alive, by id, in units of one stored array."""

    on_flash = False
    """Whether reading waits for a device, so that `prefetch` helps."""

    may_fail = False
    """Whether reading may raise, as a damaged file or a user's function does."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def width(self) -> int:
        """The widest item that reading handles, which sizes tiles."""
        return self.dtype.itemsize or 1

    def read(self, region: Region, out: Array) -> None:
        """Fill `out`, which has this dtype and any strides, from a region that isn't empty."""
        raise NotImplementedError

    def prefetch(self, region: Region) -> None:
        """Take the hint that the region is wanted soon."""

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        """Store `values`, or those that `where` marks. Both have the region's shape."""
        raise ValueError("assignment destination is read-only")
