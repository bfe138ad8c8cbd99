"""Runs a stencil in place, a pass at a time."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from .faces import NewFace
from .points import Points, Samples
from .schedule import AXES_OF_RANK, FAR, Axis, Stage, Wedge, in_three_axes
from .sweep import rounds
from .system import System
from .team import Mover, Task, Team, Ticket, wait
from .transfer import Arrays, Transfers, order_of
from .window import Buffers, Slab, Window

# How many of the array's axes, from the first, each algorithm skews. The others overlap.
_SKEWED_AXES = {"overlapped": 0, "wavefront": 1, "skewed": 2}


@dataclasses.dataclass(frozen=True)
class Blocking:
    """The shapes of a run. `block_shape` is a multiple of `storage_shape`, or spans its axis."""

    algorithm: str
    block_shape: tuple[int, ...]
    inner_shape: tuple[int, ...]
    storage_shape: tuple[int, ...]
    advance: int  # the planes of a streamed slab that go through their steps together
    slabs: int  # how many to hold; those that the steps don't need are read ahead
    piece_bytes: int  # the most that one call reads or writes, but for a larger block


class Kernel:
    """The code and buffers for a run. `lengths` has the number of its passes of each length."""

    def __init__(
        self,
        system: System,
        shape: Sequence[int],
        cval: float,
        blocking: Blocking,
        lengths: Mapping[int, int],
        team: Team,
        new_face: NewFace,
    ) -> None:
        self._blocking, self._team = blocking, team
        self._axes = {steps: _axes(system, shape, blocking, steps) for steps in lengths}
        passes = list(self._axes.values())
        updates = math.prod(shape) * sum(steps * count for steps, count in lengths.items())
        self._window = Window(system, cval, passes, blocking.advance, updates, team, new_face)
        self._masks = system.mask_values(shape)
        self._free: list[Buffers] = []
        self._slabs = 0

    def take_pass(
        self,
        steps: int,
        arrays: Arrays,
        sources: Sequence[Points],
        probes: Sequence[Points],
        progress: Callable[[float], object],
    ) -> Transfers:
        """Advance the fields by `steps`, fill the probes' values, and return what was moved.

        No probe may lie within a fixed boundary of the system.
        """
        window = self._window
        samples = Samples(window.system, steps, sources, probes)
        window.begin(self._axes[steps], samples)
        arrays = arrays._replace(sources=[*arrays.sources, *self._masks])
        transfers = Transfers(window, arrays, self._blocking.piece_bytes, self._team.threads)
        with Mover(self._team) as mover:
            self._stream(transfers, mover, progress)
        samples.deliver()
        return transfers

    def _stream(
        self, transfers: Transfers, mover: Mover, progress: Callable[[float], object]
    ) -> None:
        """Compute each block, while the buffers of finished ones are written out and refilled."""
        window, blocking, free = self._window, self._blocking, self._free
        z, y, x = (axis.stages for axis in window.axes)
        in_order = (stages[::-1] for stages in itertools.product(x, y, z))
        blocks = itertools.pairwise(itertools.chain(in_order, [()]))
        inner, count = in_three_axes(blocking.inner_shape, 1), len(z) * len(y) * len(x)
        coming: collections.deque[tuple[Slab, Ticket]] = collections.deque()
        read_so_far: tuple[int, ...] = ()

        def read_next() -> bool:
            nonlocal read_so_far
            stages, following = next(blocks, ((), ()))
            if not stages:
                return False
            self._slabs += not free
            slab = Slab(stages, free.pop() if free else window.new_buffers())
            reads = transfers.reads(slab)
            if following and not self._team.lanes:
                reads.append(Task(functools.partial(transfers.foretell, following), 0))
            coming.append((slab, mover.start(reads)))
            read_so_far = order_of([stage.number for stage in stages])
            mover.start(list(transfers.releases(read_so_far)))
            return True

        def read_ahead() -> None:
            while self._team.lanes and (free or self._slabs < blocking.slabs) and read_next():
                pass

        read_ahead()
        for done in range(count):
            if not coming:
                read_next()
            slab, ticket = coming.popleft()
            wait(ticket)
            window.admit(slab)
            for planes in _advances(window.axes[0], slab.stages[0], blocking.advance):
                window.open(planes.read)
                for tasks in rounds(window, (planes, *slab.stages[1:]), inner, self._team.threads):
                    self._team.run(tasks)
                for finished, results in window.retire():
                    mover.start(list(transfers.writes(finished, results, read_so_far)))
                    free.append(finished.buffers)
                read_ahead()
            progress((done + 1) / count)
        wait(mover.start(list(transfers.releases((FAR,)))))


def _axes(system: System, shape: Sequence[int], blocking: Blocking, steps: int) -> list[Axis]:
    phases = steps * len(system.phases)
    axes = [Axis(1, 0, "fixed", 1, 1, False, phases)] * 3
    for k, place in enumerate(AXES_OF_RANK[len(shape)]):
        block, unit = blocking.block_shape[k], blocking.storage_shape[k]
        radius, skewed = system.radius[k], k < _SKEWED_AXES[blocking.algorithm]
        axes[place] = Axis(shape[k], radius, system.boundaries[k], block, unit, skewed, phases)
    return axes


def _advances(z: Axis, stage: Stage, planes: int) -> Iterator[Stage]:
    """Cut a streamed stage into thinner ones, which need fewer spare planes."""
    if not z.skewed or len(z.stages) == 1:
        yield stage
        return
    domain, lean = stage.wedges
    for start in stage.read[::planes]:
        stop = min(start + planes, stage.read.stop)
        high = lean.high if stop == stage.read.stop else stop
        thin = Wedge(start, lean.low_slope, high, lean.high_slope)
        yield stage._replace(read=range(start, stop), wedges=(domain, thin))
