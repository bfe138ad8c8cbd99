"""Blk-Tune under the exact constraints and accounting of Midorikawa's poster.

Rows are never cut. In its algorithm 2 (skewed), block i covers [i*b - bt, (i+1)*b), clipped to
the domain, plus a halo, and is read and written whole. In its algorithm 1 (overlapped), a block is
read with bt more cells on each side, and written without them.
"""

import math
from typing import Any

import numpy as np

from ..sizes import format_size
from .stencil import storage_block, too_small
from .stencil_model import Figures, Shape, StencilProblem
from .stencil_plan import StencilPlan

_BUFFERS = 2


def paper_inner_block(problem: StencilProblem) -> Shape:
    """Step 1: whole rows that fill all the L2 caches, in a multiple of the cores along z."""
    cores, row = problem.hardware.cores, problem.shape[2]
    # Only iy * iz matters, and iy = 1 can give any product that another iy can.
    rows_a_core = round(problem.hardware.l2 / (_BUFFERS * row * problem.itemsize))
    return max(rows_a_core, 1) * cores, 1, row


def _extents(n: int, side: Any, radius: int, steps: int, skewed: bool) -> tuple[Any, Any]:
    """Return the sum and the largest of the blocks' extents along one axis, as they are read."""
    count, reach = -(-n // side), steps * radius
    last = n - (count - 1) * side
    if skewed:
        total = n + (count - 1) * reach
        largest = np.select(
            [count == 1, count == 2], [n, np.maximum(side, last + reach)], side + reach
        )
    else:
        ahead = np.minimum(reach, last)
        total = n + (count > 1) * ((2 * count - 3) * reach + ahead)
        pair = np.maximum(side + ahead, last + reach)
        largest = np.select(
            [count == 1, count == 2, count == 3], [n, pair, side + reach + ahead], side + 2 * reach
        )
    return total + 2 * radius * count, largest + 2 * radius


def paper_cost(
    problem: StencilProblem, bz: Any, by: Any, bt: int, skewed: bool = True
) -> tuple[Figures, Figures]:
    """Return the poster's traffic and memory, in bytes, for blocks of whole rows."""
    (nz, ny, nx), (rz, ry, rx) = problem.shape, problem.radius
    row = float((nx + 2 * rx) * problem.itemsize)

    def one_pass(steps: int) -> tuple[Any, Any]:
        z, y = _extents(nz, bz, rz, steps, skewed), _extents(ny, by, ry, steps, skewed)
        read = row * z[0] * y[0]
        return read + (read if skewed else problem.nbytes), _BUFFERS * row * z[1] * y[1]

    passes, rest = divmod(problem.steps, bt)
    traffic, memory = one_pass(bt)
    return passes * traffic + (one_pass(rest)[0] if rest else 0), memory


def plan_as_paper(problem: StencilProblem, memory: int, algorithm: str | None) -> StencilPlan:
    """Step 2: return the plan of least traffic among all that meet the poster's constraints."""
    if len(problem.shape) != 3 or algorithm == "wavefront" or any(problem.periodic):
        raise ValueError(
            "the paper preset is for skewed or overlapped blocks of a 3-D field that isn't periodic"
        )
    if problem.cell_bytes > 2 * problem.itemsize or problem.phases > 1 or problem.every:
        raise ValueError("the paper preset is for one field, with no coefficients or stages")
    (nz, ny, nx), inner = problem.shape, paper_inner_block(problem)
    reach = 2 * max(*problem.radius, 1)
    longest = min(problem.steps, min(problem.shape) // reach)
    if longest < 2:
        raise ValueError(
            f"the paper preset needs 2 steps or more, and sides of {2 * reach} or more"
        )
    best: tuple[float, float, int, int, int] | None = None
    smallest = math.inf
    # For a given number of passes, even ones have both the least traffic and the least memory.
    for bt in {max(-(-problem.steps // passes), 2) for passes in _pass_counts(problem.steps)}:
        if bt > longest:
            continue
        depths = np.array([*range(inner[0], nz, inner[0]), nz])
        bz, by = depths[depths >= reach * bt], np.arange(reach * bt, ny + 1)
        traffic, needed = paper_cost(problem, bz[:, None], by, bt, algorithm != "overlapped")
        smallest = min(smallest, needed.min() + 1)
        traffic = np.where(needed < memory, traffic, math.inf)
        tied = np.where(traffic == traffic.min(), needed, math.inf)
        z, y = np.unravel_index(tied.argmin(), traffic.shape)
        found = (traffic[z, y], needed[z, y], int(bz[z]), int(by[y]), bt)
        best = min(best or found, found)
    if best is None or best[0] == math.inf:
        raise too_small(f"memory={format_size(memory)}", "budget", int(smallest))
    block = (*best[2:4], nx)
    return StencilPlan(
        block_shape=block,
        time_block=best[4],
        inner_shape=inner,
        algorithm=algorithm or "skewed",
        io_bytes=int(best[0]),
        memory_bytes=int(best[1]),
        storage_block_shape=storage_block(problem, memory),
        reason=f"Of the plans that meet the poster's constraints in {format_size(memory)}, it has "
        "the least traffic, as the poster counts it.",
    )


def _pass_counts(steps: int) -> set[int]:
    """Return enough counts of passes to give every even length of pass."""
    few = range(1, math.isqrt(steps) + 2)
    return {*few, *(-(-steps // length) for length in few)}
