"""Runs a stencil in place, a pass at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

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


def run_stencil(
    field: Sliceable,
    rule: Rule,
    steps: int,
    blocking: Blocking,
    *,
    boundaries: Sequence[str],
    cval: float = 0,
    coefficients: Sequence[Sliceable] = (),
    parallel_map: ParallelMap = serial_map,
    threads: int = 1,
    nodes: int = 1,
    snapshot: Callable[[], Sliceable] | None = None,
    end_of_pass: Callable[[int], object] = lambda steps_done: None,
    progress: Callable[[float], object] = lambda steps_done: None,
) -> tuple[int, int]:
    """Advance `field` by `steps`, and return the bytes read and written.

    `snapshot`, if given, returns the field as it is at the start of a pass, which spares saving
    halos. The items of `parallel_map` are `Task`s; with several NUMA `nodes` it should run each
    on the node of its `position`, and new buffers are then first touched by such tasks.
    """
    if not steps or 0 in field.shape:
        return 0, 0

    def run(tasks: Sequence[Task]) -> None:
        parallel_map(_perform, tasks)

    def place(buffer: Array) -> None:
        if nodes > 1:
            run(list(_first_touches(buffer, nodes)))

    lengths = {min(blocking.time_block, steps), steps % blocking.time_block} - {0}
    passes = {n: _axes(field.shape, rule.radius, boundaries, blocking, n) for n in lengths}
    window = Window(rule, cval, list(passes.values()), place)
    transfers = Transfers(window, field, coefficients)
    inner = in_three_axes(blocking.inner_shape, 1)
    for done in range(0, steps, blocking.time_block):
        length = min(blocking.time_block, steps - done)
        window.axes = passes[length]
        transfers.source = snapshot() if snapshot else field
        for fraction in _run_pass(window, transfers, inner, threads, run):
            progress(done + length * fraction)
        transfers.source = field
        end_of_pass(done + length)
    return transfers.bytes_read, transfers.bytes_written


def _perform(task: Task) -> None:
    task.run()


def _first_touches(buffer: Array, nodes: int) -> Iterator[Task]:
    across = buffer.swapaxes(0, 1 if buffer.shape[1] > 1 else 2)
    for node in range(nodes):
        part = across[len(across) * node // nodes : len(across) * (node + 1) // nodes]
        yield Task(functools.partial(part.fill, 0), (node + 0.5) / nodes)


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
    threads: int,
    run: Callable[[Sequence[Task]], None],
) -> Iterator[float]:
    """Compute each block while the next is read and the last written; yield the share done."""
    z, y, x = (axis.stages for axis in window.axes)
    blocks = (stages[::-1] for stages in itertools.product(x, y, z))

    def new_slab(stages: tuple[Stage, ...] | None) -> Slab | None:
        return Slab(stages, [window.take(dtype) for dtype in window.dtypes]) if stages else None

    def run_with(moves: list[Task], work: list[Task]) -> None:
        if transfers.thread_safe or not work:
            for tasks in [work + moves] if transfers.thread_safe else [[move] for move in moves]:
                run(tasks)
        else:
            run([Task(functools.partial(serial_map, _perform, moves), 0), *work])

    def outgoing(read_so_far: tuple[int, ...]) -> list[Task]:
        moves = list(transfers.releases(read_so_far))
        for slab, result in finished:
            moves += transfers.writes(slab, result, read_so_far)
        return moves

    finished: list[tuple[Slab, Array]] = []
    slab = new_slab(next(blocks))
    assert slab
    run_with(list(transfers.reads(slab)), [])
    done = 0
    while slab:
        window.admit(slab)
        following = new_slab(next(blocks, None))
        moves = outgoing(order_of([stage.number for stage in slab.stages]))
        moves += transfers.reads(following) if following else []
        work = list(rounds(window, slab.stages, inner, threads)) or [[]]
        for k, tasks in enumerate(work):
            run_with(moves[len(moves) * k // len(work) : len(moves) * (k + 1) // len(work)], tasks)
        del moves
        window.give_back(*(result for _, result in finished))
        finished, slab, done = window.retire(), following, done + 1
        yield done / (len(z) * len(y) * len(x))
    run_with(outgoing((FAR,)), [])
    window.give_back(*(result for _, result in finished))
