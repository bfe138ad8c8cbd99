"""Sources that take each element from another place in their base."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Region, Shape, part_of
from ..engine.scratch import Scratch
from ..engine.source import Source
from .sources import Derived, fetch

_INDEX_BYTES = 8


def _replace(region: Region, axis: int, part: slice) -> Region:
    return (*region[:axis], part, *region[axis + 1 :])


class Periodic(Derived):
    """A window, from `start`, on a base that repeats for ever along every axis.

    Rolling, tiling and wrapped padding are all such windows. The base must not be empty.
    """

    def __init__(self, base: Source, start: Shape, shape: Shape) -> None:
        super().__init__(shape, base.dtype, [base])
        self.base = base
        # Nearest to zero, so that opposite rolls are neighbours.
        self.start = tuple(
            [(at + n // 2) % n - n // 2 for at, n in zip(start, base.shape, strict=True)]
        )
        self.block_shape = base.block_shape
        axes = zip(self.start, base.phase, base.block_shape, strict=True)
        self.phase = tuple([(at + phase) % side for at, phase, side in axes])

    def _stretches(self, axis: int, part: slice) -> list[tuple[slice, slice]]:
        """Cut `part` where it wraps; return the base's slice and the output's for each piece."""
        period, step = self.base.shape[axis], part.step or 1
        count, done, pieces = len(range(part.start, part.stop, step)), 0, []
        while done < count:
            first = (self.start[axis] + part.start + done * step) % period
            length = min(count - done, -((first - period) // step))
            own = slice(first, first + (length - 1) * step + 1, part.step)
            pieces.append((own, slice(done, done + length)))
            done += length
        return pieces

    def _pieces(self, region: Region) -> Iterator[tuple[Region, Region]]:
        for piece in itertools.product(*itertools.starmap(self._stretches, enumerate(region))):
            yield tuple([own for own, _ in piece]), tuple([place for _, place in piece])

    def read(self, region: Region, out: Array) -> None:
        for axis, (count, period) in enumerate(zip(out.shape, self.base.shape, strict=True)):
            if count > period:
                self._read_repeating(axis, region, out)
                return
        for own, place in self._pieces(region):
            self.base.read(own, part_of(out, place))

    def _read_repeating(self, axis: int, region: Region, out: Array) -> None:
        """Read one period along `axis`, in one piece if possible, and copy it to the rest."""
        part, period, lanes = region[axis], self.base.shape[axis], out.swapaxes(0, axis)
        skip = -(self.start[axis] + part.start) % period
        if part.step or skip + period > len(lanes):
            skip = 0
        first = slice(part.start + skip, part.start + skip + period * (part.step or 1), part.step)
        self.read(_replace(region, axis, first), lanes[skip : skip + period].swapaxes(0, axis))
        lanes[:skip] = lanes[period : period + skip]
        while period < len(lanes):
            lanes[period : 2 * period] = lanes[: min(period, len(lanes) - period)]
            period *= 2

    def prefetch(self, region: Region) -> None:
        parts = zip(region, self.base.shape, strict=True)
        one_period = [slice(p.start, min(p.stop, p.start + n), p.step) for p, n in parts]
        for own, _ in self._pieces(tuple(one_period)):
            self.base.prefetch(own)


class Selected(Derived):
    """`length` slices along an axis; `lookup` maps their positions to the base's.

    Reading is efficient when neighbouring positions map to a few short stretches. If they don't,
    it `is_shuffled`, and asks for tiles that are whole along the axis.
    """

    def __init__(
        self,
        base: Source,
        axis: int,
        length: int,
        lookup: Callable[[Array], Array],
        is_shuffled: bool = False,
    ) -> None:
        super().__init__((*base.shape[:axis], length, *base.shape[axis + 1 :]), base.dtype, [base])
        self._base, self._axis, self._lookup = base, axis, lookup
        side = length if is_shuffled else base.block_shape[axis]
        self.block_shape = (*base.block_shape[:axis], side, *base.block_shape[axis + 1 :])
        self.phase = (*base.phase[:axis], 0, *base.phase[axis + 1 :])
        if len(self.shape) == 1:
            self._width = max(self._width, 2 * _INDEX_BYTES)

    def read(self, region: Region, out: Array) -> None:
        axis, part = self._axis, region[self._axis]
        places = self._lookup(np.arange(part.start, part.stop, part.step))
        span = 2 * max(places.size, self.block_shape[axis])
        stretches = (places - places.min()) // span
        groups: list[Array | slice] = [slice(None)]
        if stretches.any():
            order = np.argsort(stretches, kind="stable")
            groups = [*np.split(order, np.flatnonzero(np.diff(stretches[order])) + 1)]
        for members in groups:
            wanted = places[members]
            low, high = int(wanted.min()), int(wanted.max())
            with Scratch() as scratch:
                box = fetch(self._base, _replace(region, axis, slice(low, high + 1)), scratch)
                out[(*[slice(None)] * axis, members)] = box.take(wanted - low, axis)
