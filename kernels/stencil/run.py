"""Runs a stencil in place, a pass at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..protocol import ParallelMap, Sliceable, serial_map
from .rule import Rule
from .schedule import AXES_OF_RANK, FAR, Axis, Stage, in_three_axes
from .sweep import Task, rounds
from .transfer import Transfers, order_of
from .window import Array, Slab, Window

# How many of the array's axes, from the first, each algorithm skews. The others overlap.
_SKEWED_AXES = {"overlapped": 0, "wavefront": 1, "skewed": 2}


@dataclasses.dataclass(frozen=True)
class Blocking:
    """The shapes of a run. `block_shape` is a multiple of `storage_shape`, or spans its axis."""

    algorithm: str
    block_shape: tuple[int, ...]
    time_block: int
    inner_shape: tuple[int, ...]
    storage_shape: tuple[int, ...]
    piece_bytes: int = 2**20  # the most that one call reads or writes, but for a larger block


class Team(NamedTuple):
    """The threads of a run. The items given to `parallel_map` are `Task`s.

    If the storage makes them wait, `lanes` more threads read and as many write. With several NUMA
    `nodes`, the map should run each task on the node of its `position`; new buffers are then first
    touched by such tasks.
    """

    parallel_map: ParallelMap = serial_map
    threads: int = 1
    lanes: int = 0
    nodes: int = 1

    def run(self, tasks: Sequence[Task]) -> None:
        self.parallel_map(_perform, tasks)

    def run_beside(
        self, work: list[Task], reads: list[Task], writes: list[Task], safe: bool
    ) -> None:
        """Do `work` while slabs move; on one thread at a time, unless the arrays are `safe`."""
        if not safe:
            self.run([_in_turn(writes + reads), *work])
        elif self.lanes and work:
            count = self.lanes
            lanes = [_share(moves, k, count) for moves in (writes, reads) for k in range(count)]
            self.run([*map(_in_turn, filter(None, lanes)), *work])
        else:
            # A few moves after each task keep a device's queues going. The last ones fill the time
            # in which threads would wait for each other.
            count, tasks = max(len(work), 1), []
            for k in range(count):
                tasks += work[k : k + 1] + _share(writes, k, count) + _share(reads, k, count)
            self.run(tasks)

    def place(self, buffer: Array) -> None:
        """Touch each node's part of a new buffer from that node."""
        if self.nodes > 1:
            across = buffer.swapaxes(0, 1 if buffer.shape[1] > 1 else 2)
            parts = enumerate(np.array_split(across, self.nodes))
            self.run([Task(functools.partial(p.fill, 0), (k + 0.5) / self.nodes) for k, p in parts])


def _perform(task: Task) -> None:
    task.run()


def _in_turn(tasks: list[Task]) -> Task:
    position = tasks[len(tasks) // 2].position if tasks else 0
    return Task(functools.partial(serial_map, _perform, tasks), position)


def _share(tasks: list[Task], number: int, count: int) -> list[Task]:
    return tasks[len(tasks) * number // count : len(tasks) * (number + 1) // count]


def run_stencil(
    field: Sliceable,
    rule: Rule,
    steps: int,
    blocking: Blocking,
    *,
    boundaries: Sequence[str],
    cval: float = 0,
    coefficients: Sequence[Sliceable] = (),
    team: Team,
    snapshot: Callable[[], Sliceable] | None = None,
    end_of_pass: Callable[[int], object] = lambda steps_done: None,
    progress: Callable[[float], object] = lambda steps_done: None,
) -> tuple[int, int]:
    """Advance `field` by `steps`, and return the bytes read and written.

    `snapshot`, if given, returns the field as it is at the start of a pass, which spares saving
    halos.
    """
    if not steps or 0 in field.shape:
        return 0, 0

    lengths = {min(blocking.time_block, steps), steps % blocking.time_block} - {0}
    passes = {n: _axes(field.shape, rule.radius, boundaries, blocking, n) for n in lengths}
    window = Window(rule, cval, list(passes.values()), team.place)
    transfers = Transfers(window, field, coefficients, blocking.piece_bytes)
    inner = in_three_axes(blocking.inner_shape, 1)
    for done in range(0, steps, blocking.time_block):
        length = min(blocking.time_block, steps - done)
        window.axes = passes[length]
        transfers.source = snapshot() if snapshot else field
        for fraction in _run_pass(window, transfers, inner, team):
            progress(done + length * fraction)
        transfers.source = field
        end_of_pass(done + length)
    return transfers.bytes_read, transfers.bytes_written


def _axes(
    shape: Sequence[int],
    radius: Sequence[int],
    boundaries: Sequence[str],
    blocking: Blocking,
    steps: int,
) -> list[Axis]:
    axes = [Axis(1, 0, "fixed", 1, 1, False, steps)] * 3
    for k, place in enumerate(AXES_OF_RANK[len(shape)]):
        block, unit = blocking.block_shape[k], blocking.storage_shape[k]
        skewed = k < _SKEWED_AXES[blocking.algorithm]
        axes[place] = Axis(shape[k], radius[k], boundaries[k], block, unit, skewed, steps)
    return axes


def _run_pass(
    window: Window,
    transfers: Transfers,
    inner: Sequence[int],
    team: Team,
) -> Iterator[float]:
    """Compute each block while the next is read and the last written; yield the share done."""
    z, y, x = (axis.stages for axis in window.axes)
    blocks = (stages[::-1] for stages in itertools.product(x, y, z))

    def new_slab(stages: tuple[Stage, ...] | None) -> Slab | None:
        return Slab(stages, [window.take(dtype) for dtype in window.dtypes]) if stages else None

    def outgoing(read_so_far: tuple[int, ...]) -> list[Task]:
        moves = list(transfers.releases(read_so_far))
        for slab, result in finished:
            moves += transfers.writes(slab, result, read_so_far)
        return moves

    finished: list[tuple[Slab, Array]] = []
    slab = new_slab(next(blocks))
    assert slab
    safe = transfers.thread_safe
    team.run_beside([], transfers.reads(slab), [], safe)
    done = 0
    while slab:
        window.admit(slab)
        following = new_slab(next(blocks, None))
        writes = outgoing(order_of([stage.number for stage in slab.stages]))
        reads = transfers.reads(following) if following else []
        work = list(rounds(window, slab.stages, inner, team.threads)) or [[]]
        for k, tasks in enumerate(work):
            team.run_beside(tasks, _share(reads, k, len(work)), _share(writes, k, len(work)), safe)
        writes.clear()  # with them go the halos that were held
        window.give_back(*(result for _, result in finished))
        finished, slab, done = window.retire(), following, done + 1
        yield done / (len(z) * len(y) * len(x))
    team.run_beside([], [], outgoing((FAR,)), safe)
    window.give_back(*(result for _, result in finished))
