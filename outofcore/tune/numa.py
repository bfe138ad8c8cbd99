"""Runs each task on the NUMA node that holds its part of a block."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from .hardware import Hardware
from .topology import allowed_processors

Nodes = Sequence[Sequence[int]]
Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


class Placed(Protocol):
    @property
    def position(self) -> float:
        """Where across the block the task's memory lies, from 0 to 1."""


def usable_nodes(hardware: Hardware, threads: int) -> Nodes:
    """Return the processors of each node to use; none if there is nothing to gain by pinning."""
    allowed = allowed_processors()
    nodes = [usable for node in hardware.nodes if (usable := sorted(allowed.intersection(node)))]
    return nodes[:threads] if min(len(nodes), threads) > 1 and _CAN_PIN else []


_CAN_PIN = hasattr(os, "sched_setaffinity")


@contextlib.contextmanager
def pinned(processors: Sequence[int]) -> Iterator[None]:
    """Keep this thread on `processors`. Pages that it touches first come from their node."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, processors)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def map_by_node(
    parallel_map: Map,
    nodes: Nodes,
    threads: int,
    task: Callable[[Any], Any],
    items: Sequence[Placed],
) -> list[Any]:
    """Do what `parallel_map` does, with a team of pinned threads for each node's share."""
    shares: list[collections.deque[int]] = [collections.deque() for _ in nodes]
    for number, item in enumerate(items):
        shares[min(int(item.position * len(nodes)), len(nodes) - 1)].append(number)
    results: list[Any] = [None] * len(items)

    def work(node: int) -> None:
        with pinned(nodes[node]):
            while True:
                try:
                    number = shares[node].popleft()
                except IndexError:
                    return
                try:
                    results[number] = task(items[number])
                except BaseException:
                    for share in shares:
                        share.clear()
                    raise

    parallel_map(work, [thread % len(nodes) for thread in range(max(threads, len(nodes)))])
    return results
