"""Shares a block's steps among threads, in rounds of tasks that need nothing from each other.

An axis is cut into pieces that shrink at each step; the next round fills the gaps between them.
The same cut opens an axis that wraps, which leaning tiles could not otherwise cover.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .native import Table
from .schedule import FAR, Axis, Stage, Wedge, round_up
from .team import Task
from .tiles import advance_piece
from .window import Window

_MOST_STEPS = 64
# In instructions of the rule: what is worth waking a thread for, and what delays Ctrl-C little.
_LEAST_WORK, _MOST_WORK = 2**21, 2**32


def rounds(
    window: Window, stages: Sequence[Stage], inner: Sequence[int], threads: int
) -> Iterator[list[Task]]:
    """Yield the rounds that take the block of `stages` through its pass."""
    axes, system, context = window.axes, window.system, window.context()
    # Counted from its first new plane, one advance of a wavefront is like the next.
    origins = [stages[0].read.start, *(cells.start for cells in window.held[1:])]
    done, cost = 0, -(-system.cost // len(system.phases))
    while done < axes[0].steps:
        wedges = [
            tuple([wedge.moved(done + 1, origin) for wedge in stage.wedges])
            for stage, origin in zip(stages, origins, strict=True)
        ]
        domain, lean = wedges[0]
        wedges[0] = _binding(domain, lean, axes[0].steps - done), lean
        steps, tiling, by_round = _laid_out(
            tuple(axes), tuple(wedges), tuple(inner), done, cost, system.lanes, threads
        )
        told = np.array([done, origins[0] - window.held[0].start, *context])
        for pieces in by_round:
            yield [
                Task(functools.partial(advance_piece, told, table, tiling, steps), position)
                for table, position in pieces
            ]
        done += steps


def _binding(outer: Wedge, inner: Wedge, steps: int) -> Wedge:
    """Return `outer` without those ends that take nothing from `inner` in the next steps."""
    last_outer, last_inner = outer.moved(steps, 0), inner.moved(steps, 0)
    if outer.low < inner.low and last_outer.low < last_inner.low:
        outer = outer._replace(low=-FAR, low_slope=0)
    if outer.high > inner.high and last_outer.high > last_inner.high:
        outer = outer._replace(high=FAR, high_slope=0)
    return outer


@functools.lru_cache(16)
def _laid_out(
    axes: Sequence[Axis],
    wedges: Sequence[Sequence[Wedge]],
    inner: Sequence[int],
    done: int,
    cost: int,
    lanes: int,
    threads: int,
) -> tuple[int, Table, list[list[tuple[Table, float]]]]:
    """Return the steps to take next, their tiling, and each round's wedges with their positions."""
    tiling = [
        (min(size, FAR), round_up(axis.radius, unit), unit, axis.length)
        for axis, size, unit in zip(axes, inner, (1, 1, lanes), strict=True)
    ]
    steps, pieces = _cut(axes, wedges, inner, axes[0].steps - done, cost, threads)
    by_round: list[list[tuple[Table, float]]] = [[], [], [], []]
    for parts in itertools.product(*pieces):
        limits = [
            [part.wedge] * 3 if axis.cyclic and part.fills_gap else [*pair, part.wedge]
            for axis, pair, part in zip(axes, wedges, parts, strict=True)
        ]
        position = max(part.position for part in parts)
        by_round[sum(part.fills_gap for part in parts)].append((np.array(limits), position))
    return steps, np.array(tiling), list(filter(None, by_round))


class _Piece(NamedTuple):
    wedge: Wedge
    fills_gap: bool = False
    position: float = 0


def _span(wedges: Sequence[Wedge], steps: int) -> range:
    """Return a range that holds the cells computed at any of the next `steps` steps."""
    low = max(wedge.low + min(0, wedge.low_slope * (steps - 1)) for wedge in wedges)
    high = min(wedge.high + max(0, wedge.high_slope * (steps - 1)) for wedge in wedges)
    return range(low, high)


def _cut(
    axes: Sequence[Axis],
    wedges: Sequence[Sequence[Wedge]],
    inner: Sequence[int],
    remaining: int,
    cost: int,
    threads: int,
) -> tuple[int, list[list[_Piece]]]:
    """Choose how many steps to take at once, and the pieces of each axis."""
    steps = _even_share(remaining, _MOST_STEPS)
    spans = [_span(pair, steps) for pair in wedges]
    if not all(spans):
        return steps, [[]]
    sides = [len(_span(pair, 1)) or len(span) for pair, span in zip(wedges, spans, strict=True)]
    step_work = math.prod(sides) * cost
    if step_work * steps < _LEAST_WORK:
        steps = min(remaining, _LEAST_WORK // step_work, 4096)
        count = 1
    else:
        # As few as will do: the cells along each cut come from DRAM twice.
        count = max(
            min(threads, step_work * steps // _LEAST_WORK),
            round_up(step_work * steps // _MOST_WORK, threads),
            1,
        )
    # Rows are cut last, as short ones are slow; y first, as NUMA nodes hold its parts.
    room = [side / max(axis.radius, 1) for side, axis in zip(sides, axes, strict=True)]
    shared = 1 if room[1] >= 16 * count else int(np.argmax([room[0], room[1], room[2] / 16]))
    counts = [
        int(axis.cyclic and size < axis.length) for axis, size in zip(axes, inner, strict=True)
    ]
    if count > 1:
        counts[shared] = min(count, sides[shared])
    for axis, side, count in zip(axes, sides, counts, strict=True):
        if count and axis.radius:
            steps = _even_share(remaining, min(steps, side // count // (2 * axis.radius) + 1))
    return steps, [
        _pieces(axis, pair, count, steps)
        for axis, pair, count in zip(axes, wedges, counts, strict=True)
    ]


def _even_share(total: int, most: int) -> int:
    return -(-total // -(-total // most))


def _shared_cells(wedges: Sequence[Wedge], lean: int, count: int, span: range) -> tuple[int, int]:
    """Return the ends of the pieces that shrink, chosen to leave about one gap's work outside."""
    first = _span(wedges, 1) or span
    low_shrinks = any(w.low == first.start and w.low_slope > 0 for w in wedges)
    high_shrinks = any(w.high == first.stop and w.high_slope < 0 for w in wedges)
    if first.start > span.start:
        # An end that grows leaves a whole gap; from this far out, half of one.
        return max(first.start - 3 * lean // 5 * (not high_shrinks), span.start), first.stop
    # An end that stays leaves half a gap. For one that shrinks, a band of that area stands in.
    band = max(min(lean, len(first) // count - 2 * lean) // 2, 0) * (count > 1)
    return first.start + band * low_shrinks, first.stop - band * high_shrinks


def _pieces(axis: Axis, wedges: Sequence[Wedge], count: int, steps: int) -> list[_Piece]:
    r, span = axis.radius, _span(wedges, steps)
    if not count or not span:
        return [_Piece(Wedge())]
    low, high = _shared_cells(wedges, r * (steps - 1), count, span)
    cuts = [low + (high - low) * k // count for k in range(count + 1)]
    pieces = [
        _Piece(Wedge(start, r, stop, -r), False, (k + 0.5) / count)
        for k, (start, stop) in enumerate(itertools.pairwise(cuts))
    ]
    if steps > 1 and r:
        pieces += [_Piece(Wedge(cuts[k], -r, cuts[k], r), True, k / count) for k in range(1, count)]
        # The half gaps at the ends come last, to even out the threads' shares.
        pieces.append(_Piece(Wedge(span.start, -r, low, r), True, 0))
        pieces += [_Piece(Wedge(high, -r, span.stop, r), True, 1)] * (not axis.cyclic)
    return pieces
