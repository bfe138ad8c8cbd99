"""What stands between a statement and the array that it writes."""

import math
from collections.abc import Callable

import numpy as np

from .._options import current_options
from ..codecs import Quantize
from ..codecs.base import Array
from ..engine.regions import Region, shape_of
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..engine.storage import Storage
from ..outofcore.limits import available_memory
from ..outofcore.sizes import format_size

_NEVER_TOO_LARGE = 2**26
_BYTES_BETWEEN_CHECKS = 2**27


def check_fits(nbytes: int, what: str, remedy: str) -> None:
    """Raise a MemoryError, before the system kills the process, if `nbytes` can't be had."""
    if nbytes > _NEVER_TOO_LARGE and nbytes > (available := available_memory()):
        raise MemoryError(
            f"{what} needs {format_size(nbytes)}, but {format_size(available)} is free; {remedy}"
        )


class Target(Source):
    """A source whose writes are rounded by `rounder`, and counted by `wrote`, if it has them."""

    def __init__(
        self, base: Source, rounder: Quantize | None, wrote: Callable[[int], None] | None = None
    ) -> None:
        self.base, self._rounder, self.wrote = base, rounder, wrote
        self.shape, self.dtype, self.on_flash = base.shape, base.dtype, base.on_flash
        self.block_shape, self.phase = base.block_shape, base.phase
        self._is_own = rounder is not None and rounder is getattr(base, "codec", None)

    @property
    def rounder(self) -> Quantize | None:
        """If it is the blocks' own codec, then as that is now: it may have learned of fills."""
        codec = getattr(self.base, "codec", None)
        return codec if self._is_own else self._rounder

    def read(self, region: Region, out: Array) -> None:
        self.base.read(region, out)

    def prefetch(self, region: Region) -> None:
        self.base.prefetch(region)

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        with Scratch() as scratch:
            if self.rounder is not None:
                np.copyto(rounded := scratch.empty(values.shape, self.dtype), values)
                self.rounder.round(values := rounded)
            self.base.write(region, values, where)
        if self.wrote:
            self.wrote(math.prod(shape_of(region)))


class _Guard:
    """Refuses new blocks in RAM as soon as it is plain that all of them won't fit."""

    def __init__(self, storage: Storage) -> None:
        self._storage, self._done, self._next_check = storage, 0, _BYTES_BETWEEN_CHECKS

    def __call__(self, elements: int) -> None:
        storage = self._storage
        self._done += elements * storage.dtype.itemsize
        if self._done >= self._next_check:
            self._next_check = self._done + _BYTES_BETWEEN_CHECKS
            # Half the projection, since later blocks may compress better.
            to_come = storage.stats.bytes_written * (storage.nbytes / self._done - 1) / 2
            check_fits(
                int(to_come) + 2 * _BYTES_BETWEEN_CHECKS,
                "the rest of this result, compressed,",
                "send it to a MappedFlashArray with out= or an assignment, or give it a tolerance",
            )


def guarded(target: Source, rounding: bool = True) -> Source:
    """Return a target for filling a new array, which raises MemoryError if it won't fit.

    With `rounding`, the values have yet to lose what the array's codec takes at a write.
    """
    if not isinstance(target, Storage):
        return target
    rounds = rounding and target.codec.rounds(target.dtype)
    rounder = target.codec.rounder(target.dtype) if rounds else None
    is_risky = not target.on_flash and target.nbytes > current_options().memory
    guard = _Guard(target) if is_risky else None
    return Target(target, rounder, guard) if rounder or guard else target
