"""Tiles for factorizations, from the shape and the budget."""

from typing import NamedTuple

_LEAF_BYTES = 2**20  # about an L2 cache
_BEST_ASPECT, _GOOD_ASPECT, _LEAST_ASPECT = 16, 4, 2  # the tree adds 1 / (aspect - 1) to the work
_LEAF_COPIES, _SQUARE_COPIES = 3, 8
_FAST_STRIP, _FAST_PANEL = 256, 1024  # BLAS gains nothing from wider ones
_NARROWEST = 8


class TallPlan(NamedTuple):
    """A leaf's rows, the right-hand sides that it meets at once, and the leaves at work."""

    rows: int
    width: int
    threads: int
    memory_bytes: int


class SquarePlan(NamedTuple):
    """The columns of the panel that stays in memory, and of the strips that pass it."""

    panel: int
    strip: int
    memory_bytes: int


def plan_tall(
    shape: tuple[int, ...],
    count: int,
    blocks: tuple[int, int],
    itemsize: int,
    memory: int,
    threads: int,
) -> TallPlan:
    """Plan for a matrix and `count` right-hand sides, which are best read in whole `blocks`.

    The plan exceeds `memory` only if a few squares of the short side do.
    """
    (m, n), (unit, across) = shape, blocks
    if _LEAF_COPIES * _GOOD_ASPECT * n * across * itemsize > memory // 2:
        across = 1
    width = -(-max(n, _NARROWEST) // across) * across
    row_bytes = (n + min(count, width)) * itemsize
    room = memory // 2 // (_LEAF_COPIES * row_bytes)
    threads = max(1, min(threads, room // (_GOOD_ASPECT * n)))
    rows = min(room // threads, max(_LEAF_BYTES // row_bytes, _BEST_ASPECT * n, unit))
    if rows // unit * unit >= _LEAST_ASPECT * n:
        rows -= rows % unit
    rows = max(rows, _LEAST_ASPECT * n)
    held = min(rows, m)
    width *= max(1, min(_LEAF_BYTES, memory // (8 * threads)) // (held * width * itemsize))
    leaves = threads * _LEAF_COPIES * held * row_bytes
    return TallPlan(rows, width, threads, max(leaves, _SQUARE_COPIES * min(m, n) * n * itemsize))


def plan_square(n: int, itemsize: int, memory: int) -> SquarePlan:
    """Plan for a matrix of order `n`. The factors are read once for each panel, so it is wide."""
    room = memory * 2 // 3 // (n * itemsize)
    short = _LEAF_BYTES // (n * itemsize)  # short columns need more of them, to be worth a call
    strip = max(_NARROWEST, min(room // 5, max(_FAST_STRIP, short // 4)))
    strip = 1 << strip.bit_length() - 1
    panel = max(1, min(room - strip, max(_FAST_PANEL, short)) // strip) * strip
    return SquarePlan(panel, strip, (panel + strip) * n * itemsize)
