"""The geometry of a sweep: boxes of the target's blocks, and the parts of the inputs they need."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..engine.regions import Shape, c_steps
from ..engine.storage import Storage

_BLOCKS_IF_APART = 64
_MOST_BYTES = 2**29  # so that Ctrl-C is soon heeded
_USUAL_RING_BYTES = 2**25
_MOST_DECODES_A_BLOCK = 1.26


class Cut(NamedTuple):
    """As in loops.h."""

    block: int
    side: int
    start: int
    length: int
    place: int


class Placed(NamedTuple):
    """A stored array from `start` on, wrapping at its ends; all padded in front to three axes."""

    storage: Storage
    shape: Shape
    start: Shape
    margin: Shape

    def cuts(self, axis: int, first: int, length: int) -> Iterator[Cut]:
        """Cut a stretch at the edges of blocks, which are numbered on through each wrap."""
        whole, side = self.shape[axis], padded(self.storage.block_shape, 1)[axis]
        done = 0
        while done < length:
            lap, at = divmod(self.start[axis] + first + done, whole)
            block, start = divmod(at, side)
            clipped = min(side, whole - block * side)
            count = min(clipped - start, length - done)
            yield Cut(block + lap * self.counts[axis], clipped, start, count, done)
            done += count

    @property
    def counts(self) -> Shape:
        sides = padded(self.storage.block_shape, 1)
        return tuple([-(-n // side) for n, side in zip(self.shape, sides, strict=True)])


def padded(values: Sequence[int], filler: int) -> Shape:
    return (filler,) * (3 - len(values)) + tuple(values)


class Reach:
    """Along one axis, the blocks of an input that some consecutive blocks of the target need."""

    def __init__(self, source: Placed, axis: int, targets: Sequence[Cut]) -> None:
        needs = [list(source.cuts(axis, t.place, t.length + source.margin[axis])) for t in targets]
        low, count = needs[0][0].block, source.counts[axis]
        reached = needs[-1][-1].block + 1 - low
        # Wrapping the outermost axis would keep the whole array decoded.
        outermost = math.prod(source.counts[:axis]) == 1 and count > 4
        self.count = reached if outermost else min(reached, count)
        self.blocks = [(low + n) % count for n in range(self.count)]
        self.cuts: list[tuple[int, ...]] = []
        self.first_cuts, self.span = [0], 1
        for cuts in needs:
            own = [((cut[0] - low) % self.count, *cut[1:]) for cut in cuts]
            self.span = max(self.span, max(own)[0] - min(own)[0] + 1)
            self.cuts += own
            self.first_cuts.append(len(self.cuts))


def ring_slots(reaches: Sequence[Reach]) -> int:
    """Return how many blocks to keep decoded, in C order, for none to be decoded twice."""
    steps = c_steps(tuple([reach.count for reach in reaches]))
    return 1 + sum([(reach.span - 1) * step for reach, step in zip(reaches, steps, strict=True)])


def box_shape(
    sources: Sequence[Placed], targets: Sequence[Sequence[Cut]], threads: int, room: int
) -> Shape | None:
    """Return the blocks of one task, or None if they'd need over `room` bytes or many decodes.

    Neighbouring boxes both decode the blocks between them, so boxes with halos are kept large.
    """
    first = sources[0].storage
    block_bytes = first.grid.block_size * first.dtype.itemsize
    counts = [len(cuts) for cuts in targets]
    spans = [
        [Reach(source, axis, targets[axis][:3]).span for axis in range(3)] for source in sources
    ]
    shared = [max(along) > 1 for along in zip(*spans, strict=True)]

    def decodes(box: Sequence[int]) -> float:
        return math.prod(
            1 + (-(-n // side) - 1) * (max(along) - 1) / n
            for n, side, along in zip(counts, box, zip(*spans, strict=True), strict=True)
        )

    def ring_bytes(box: Sequence[int]) -> int:
        slots = [
            ring_slots([Reach(source, k, targets[k][: box[k] if k else 3]) for k in range(3)])
            for source in sources
        ]
        return sum(slots) * block_bytes

    def halve(box: list[int], axes: Sequence[int]) -> bool:
        halves = [[-(-n // 2) if k == axis else n for k, n in enumerate(box)] for axis in axes]
        best = min([half for half in halves if half != box], key=decodes, default=None)
        if best is None or decodes(best) > _MOST_DECODES_A_BLOCK:
            return False
        box[:] = best
        return True

    box = counts.copy()
    inner = range(shared.index(True) + 1, 3) if any(shared) else ()
    while inner and ring_bytes(box) > min(room, _USUAL_RING_BYTES) and halve(box, inner):
        pass
    most = min(_MOST_BYTES // block_bytes, 2**12) if any(shared) else _BLOCKS_IF_APART
    while math.prod(box) > min(most, -(-math.prod(counts) // threads)) and halve(box, range(3)):
        pass
    suits = math.prod(box) <= min(2 * most, -(-2 * math.prod(counts) // threads))
    return tuple(box) if suits and ring_bytes(box) <= room else None
