"""The threads of a run: those that compute, and those that wait for storage meanwhile."""

import contextvars
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np

from ..protocol import ParallelMap, serial_map
from .buffers import Array

Ticket = Sequence[Future[None]]


class Task(NamedTuple):
    """Work for one thread, and where across the block its memory lies, from 0 to 1."""

    run: Callable[[], object]
    position: float


class Team(NamedTuple):
    """The items given to `parallel_map` are `Task`s.

    If the storage makes them wait, `lanes` more threads read and write. With several NUMA `nodes`,
    the map should run each task on the node of its `position`; new buffers are then first touched
    by such tasks.
    """

    parallel_map: ParallelMap = serial_map
    threads: int = 1
    lanes: int = 0
    nodes: int = 1

    def run(self, tasks: Sequence[Task]) -> None:
        self.parallel_map(_perform, tasks)

    def place(self, buffer: Array) -> None:
        """Touch each node's part of a new buffer from that node."""
        if self.nodes > 1:
            across = buffer.swapaxes(0, 1 if buffer.shape[1] > 1 else 2)
            parts = enumerate(np.array_split(across, self.nodes))
            self.run([Task(functools.partial(p.fill, 0), (k + 0.5) / self.nodes) for k, p in parts])


def _perform(task: Task) -> None:
    task.run()


class Mover:
    """Does batches of reads and writes in order: in the team's lanes, or at once if it has none."""

    def __init__(self, team: Team) -> None:
        self._team, self._last = team, list[Future[None]]()
        self._lanes = ThreadPoolExecutor(team.lanes) if team.lanes else None

    def start(self, tasks: Sequence[Task]) -> Ticket:
        """Return what to `wait` for, for this batch and all before it to be done."""
        if self._lanes is None:
            self._team.run(tasks)
        elif tasks:
            self._last = [
                self._lanes.submit(contextvars.copy_context().run, _after, self._last, task)
                for task in tasks
            ]
        return self._last

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._lanes is not None:
            self._lanes.shutdown(cancel_futures=True)


def wait(ticket: Ticket) -> None:
    for future in reversed(ticket):
        future.result()


def _after(ticket: Ticket, task: Task) -> None:
    wait(ticket)
    task.run()
