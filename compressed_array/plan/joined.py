"""Sources laid end to end along an axis."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from ..codecs.base import Array
from ..engine.regions import Region, overlap
from ..engine.source import Source
from .sources import Derived


class Joined(Derived):
    """Parts of one dtype, whose shapes differ only along `axis`."""

    def __init__(self, parts: Sequence[Source], axis: int) -> None:
        self.axis = axis
        self.edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
        shape = list(parts[0].shape)
        shape[axis] = self.edges[-1]
        super().__init__(tuple(shape), parts[0].dtype, parts)
        # Each element comes from one part.
        self.cost = 1 + max(part.cost for part in parts)
        longest = max(
            range(len(parts)),
            key=lambda k: (max(parts[k].block_shape) > 1, parts[k].shape[axis]),
        )
        self.block_shape, phase = parts[longest].block_shape, list(parts[longest].phase)
        phase[axis] = (phase[axis] - self.edges[longest]) % self.block_shape[axis]
        self.phase = tuple(phase)

    def _pieces(self, region: Region) -> Iterator[tuple[Source, Region, slice]]:
        """Yield each part that the region meets, its own region, and its place along the axis."""
        axis, edges = self.axis, self.edges
        wanted = region[axis]
        first = bisect.bisect_right(edges, wanted.start) - 1
        for k in range(first, bisect.bisect_left(edges, wanted.stop, hi=len(self.inputs))):
            if met := overlap(wanted, edges[k], edges[k + 1]):
                yield self.inputs[k], (*region[:axis], met[0], *region[axis + 1 :]), met[1]

    def read(self, region: Region, out: Array) -> None:
        leading = (slice(None),) * self.axis
        for part, own, place in self._pieces(region):
            part.read(own, out[(*leading, place)])

    def prefetch(self, region: Region) -> None:
        for part, own, _ in self._pieces(region):
            part.prefetch(own)


def join(parts: Sequence[Source], axis: int) -> Source:
    """Return `parts` joined, leaving out those that add nothing."""
    filled = [part for part in parts if part.shape[axis]] or parts[:1]
    return filled[0] if len(filled) == 1 else Joined(filled, axis)
