"""Blk-Tune for matrix products: tiles from a model of time, traffic and memory, without trials."""

import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal

from ..sizes import format_size, round_up
from .stream import tune_stream
from .tiling import BudgetTooSmall, Problem, Shape

_PRODUCTS_A_SECOND = 2e11  # on one core, divided by the bytes of an element
_PANELS_A_SECOND = 1e9  # bytes that one core decodes to DRAM, and BLAS then repacks
_FLASH_A_SECOND = 2e9
_FRESH_MEMORY_A_SECOND = 4e9
_ROUND_SECONDS = 2e-4
_PASS_PRODUCTS = 8  # what one more pass over the resident tile costs, for each element
_NOT_READ_AHEAD = 1.25  # on flash; in RAM, reading takes the same cores either way
_CUT_BLOCKS = 2  # a block that a tile cuts is copied after it is decoded
_GOOD_ENOUGH = 1.015  # memory that gains less time than this is left alone
_TRAFFIC_BOUND = 1.5  # times the 2mnk / sqrt(M) elements that any schedule must read
_THIN = 64  # with a shorter side than this, moving the data costs more than multiplying it
_SMALL_RESULT = 256 * 256
_DEPTHS = (16, 32, 64, 128, 256, 512)
_BLAS_DEPTH, _BLAS_COLUMNS = 384, 192  # BLAS repacks this much of the panels
_PADDING, _PARTS_FOR_A_THREAD, _LARGEST_PART = 8, 8, 2**18  # as in the kernel
_FLASH_THREADS = 2


@dataclasses.dataclass(frozen=True)
class MatmulPlan:
    """The tiles of a matrix product, as `tune_matmul` picks them.

    Attributes
    ----------
    block_shape : tuple of int
        The tile of the result that stays in memory: (stack..., rows, columns).
    time_block : int
        The depth of the panels that stream past it: the terms of each sum added in one step.
    inner_shape : tuple of int
        The rows and columns of the tile that one thread multiplies.
    storage_block_shape : tuple of int
        A ``block_shape`` for the matrices, of which these tiles read no part in vain.
    method : {"panels", "stream"}
        Whether the threads share one large tile, or each streams its own through its cache.
    threads : int
        The threads that multiply.
    read_ahead : bool
        Whether the next panels are read during each step.
    held_bytes : int
        When streaming, operands up to this size are read once and kept.
    bytes_read, io_bytes : int
        The decoded bytes read, and those read and written together.
    memory_bytes : int
        The peak of decoded data and scratch.

    Examples
    --------
    >>> plan = ca.tune_matmul((512, 512), (512, 512), memory="1MiB")
    >>> plan.memory_bytes <= 2**20
    True
    >>> ca.matmul(ca.ones((512, 512)), ca.ones((512, 512)), plan=plan)[0, 0]
    np.float64(512.0)
    """

    block_shape: Shape
    time_block: int
    inner_shape: Shape
    storage_block_shape: Shape
    method: Literal["panels", "stream"]
    threads: int
    read_ahead: bool
    held_bytes: int
    bytes_read: int
    io_bytes: int
    memory_bytes: int

    def __str__(self) -> str:
        return (
            f"tiles of {' x '.join(map(str, self.block_shape))}, {self.time_block} deep "
            f"({self.method}): {format_size(self.io_bytes)} of traffic, "
            f"{format_size(self.memory_bytes)} of memory"
        )


def pool_threads(threads: int, read_ahead: bool, on_flash: bool) -> int:
    """Return the threads to run on: those that multiply, and a few that only wait for flash."""
    return threads + _FLASH_THREADS * (read_ahead and on_flash and threads > 1)


def _pieces(rows: int, columns: int, threads: int) -> tuple[int, int]:
    """Return the pieces, down and across, that the threads cut a tile into."""
    splits = ((down, threads // down) for down in range(threads, 0, -1) if threads % down == 0)
    return min(splits, key=lambda split: split[0] * columns + split[1] * rows)


def _panel_memory(problem: Problem, tile: Shape, read_ahead: bool) -> int:
    *stack, rows, columns, depth = tile
    padded = (*stack, rows, columns + _PADDING, depth)
    a, b = problem.operands
    resident = problem.result.size(padded)
    panels = a.size((*tile[:-1], depth + _PADDING)), b.size(padded)
    across = _pieces(rows, columns, problem.threads)[1]
    packed = min(depth, _BLAS_DEPTH) * (
        rows * across + min(columns, _BLAS_COLUMNS) * problem.threads
    )
    part = min(max(resident, *panels) // (_PARTS_FOR_A_THREAD * problem.threads), _LARGEST_PART)
    # A thread that moves a part holds its streams, and perhaps one more block.
    moving = max(part, problem.largest_block) + problem.largest_block
    moving *= pool_threads(problem.threads, read_ahead, problem.on_flash)
    return (resident + (1 + read_ahead) * sum(panels) + packed + moving) * problem.itemsize


def _panel_traffic(problem: Problem, tile: Shape) -> int:
    counts, total = problem.counts(tile), 0
    for operand in problem.operands:
        # A panel stays while only loops inside all of those that move it advance.
        innermost = max((loop for loop in operand.loops if counts[loop] > 1), default=0)
        sweeps = math.prod(counts[loop] for loop in range(innermost) if loop not in operand.loops)
        total += sweeps * operand.swept(problem.lengths, tile)
    return total * problem.itemsize


def _panel_seconds(problem: Problem, tile: Shape, read_ahead: bool, traffic: int) -> float:
    counts = problem.counts(tile)
    products = math.prod(problem.lengths) * (1 + _PASS_PRODUCTS * counts[-1] / problem.lengths[-1])
    arithmetic = products * problem.itemsize / (_PRODUCTS_A_SECOND * problem.threads)
    bandwidth = _FLASH_A_SECOND if problem.on_flash else _PANELS_A_SECOND * problem.threads
    reading = traffic / bandwidth * (_NOT_READ_AHEAD if problem.on_flash and not read_ahead else 1)
    if any(x.swept(problem.lengths, tile) > x.size(problem.lengths) for x in problem.operands):
        reading *= _CUT_BLOCKS
    return arithmetic + reading + math.prod(counts) * _ROUND_SECONDS


def _even_sides(problem: Problem, loop: int) -> list[int]:
    """Return sides that cut a loop into about equal parts, between blocks or not."""
    length, units = problem.lengths[loop], {16, *problem.units(loop)[1]} - {1}
    parts = {math.ceil(1.1**power) for power in range(int(math.log(length, 1.1)) + 2)}
    sides = {round_up(-(-length // count), unit) for count in parts for unit in units}
    return problem.rounded(loop, sides)


def _panel_tiles(problem: Problem) -> Iterator[tuple[Shape, bool]]:
    """Yield, for each depth and height, the widest tile that fits and a square one."""
    *stack, row, column, inner = range(len(problem.lengths))
    stacks = {
        tuple(problem.rounded(loop, [pick(problem.units(loop)[1] | {1})])[0] for loop in stack)
        for pick in (min, max)
    }
    units = problem.units(inner)[1] - {1}
    depths = {round_up(depth, unit) for depth in _DEPTHS for unit in units or {1}}
    heights, widths = _even_sides(problem, row), _even_sides(problem, column)
    choices = (True, False) if problem.on_flash else (False,)
    for sides, depth, read_ahead in itertools.product(
        sorted(stacks), problem.rounded(inner, {*_DEPTHS, *depths}), choices
    ):
        fitting = len(widths)  # a taller tile is never wider
        for rows in heights:
            while fitting and problem.memory < _panel_memory(
                problem, (*sides, rows, widths[fitting - 1], depth), read_ahead
            ):
                fitting -= 1
            if not fitting:
                break
            for place in {fitting - 1, min(fitting - 1, bisect.bisect_left(widths, rows))}:
                if rows == heights[0] or widths[place] >= min(rows // 8, widths[-1]):
                    yield (*sides, rows, widths[place], depth), read_ahead


def _plan_panels(problem: Problem) -> MatmulPlan | None:
    elements, candidates = problem.memory / problem.itemsize, []
    bound = _TRAFFIC_BOUND * 2 * math.prod(problem.lengths) / math.sqrt(elements) * problem.itemsize
    for tile, read_ahead in _panel_tiles(problem):
        memory, traffic = _panel_memory(problem, tile, read_ahead), _panel_traffic(problem, tile)
        seconds = _panel_seconds(problem, tile, read_ahead, traffic)
        candidates.append(
            (seconds + memory / _FRESH_MEMORY_A_SECOND, memory, traffic, tile, read_ahead)
        )
    if not candidates:
        return None
    if problem.on_flash:
        candidates = [found for found in candidates if found[2] <= bound] or candidates
    good_enough = _GOOD_ENOUGH * min(candidates)[0]
    memory, traffic, tile, read_ahead = min(c[1:] for c in candidates if c[0] <= good_enough)
    down, across = _pieces(tile[-3], tile[-2], problem.threads)
    return MatmulPlan(
        **_shapes(problem, tile, traffic),
        inner_shape=(-(-tile[-3] // down), -(-tile[-2] // across)),
        method="panels",
        threads=problem.threads,
        read_ahead=read_ahead,
        held_bytes=0,
        memory_bytes=memory,
    )


def _plan_stream(problem: Problem) -> MatmulPlan:
    stream = tune_stream(problem)
    return MatmulPlan(
        **_shapes(problem, stream.tile, stream.bytes_read),
        inner_shape=stream.tile[-3:-1],
        method="stream",
        threads=stream.threads,
        read_ahead=False,
        held_bytes=stream.held_bytes,
        memory_bytes=stream.memory_bytes,
    )


def _shapes(problem: Problem, tile: Shape, traffic: int) -> dict[str, Any]:
    largest = max(problem.operands, key=lambda operand: operand.size(problem.lengths))
    return {
        "block_shape": tile[:-1],
        "time_block": tile[-1],
        "storage_block_shape": largest.blocks,
        "bytes_read": traffic,
        "io_bytes": traffic + problem.result.size(problem.lengths) * problem.itemsize,
    }


def _least_panel_memory(problem: Problem) -> int:
    *stack, row, column, inner = range(len(problem.lengths))
    sides = (
        *(problem.rounded(loop, [1])[0] for loop in stack),
        *(_even_sides(problem, loop)[0] for loop in (row, column)),
        problem.rounded(inner, _DEPTHS)[0],
    )
    return _panel_memory(dataclasses.replace(problem, threads=1), sides, False)


@functools.lru_cache(256)
def plan_matmul(problem: Problem) -> MatmulPlan:
    """Plan loops (stack..., row, column, inner), or raise BudgetTooSmall."""
    rows, columns, depth = problem.lengths[-3:]
    if min(rows, columns) == 1:
        return _plan_stream(problem)
    thin = min(rows, columns, depth) < _THIN or rows * columns <= _SMALL_RESULT
    try:
        stream = _plan_stream(problem)
    except BudgetTooSmall as refusal:
        smallest = min(refusal.smallest, _least_panel_memory(problem))
        stream = None
    if stream and thin and not problem.on_flash:
        return stream
    # Each thread needs scratch of its own, so a tight budget may serve only a few.
    teams = (problem.threads >> shift for shift in range(problem.threads.bit_length()))
    plans = (_plan_panels(dataclasses.replace(problem, threads=team)) for team in teams)
    panels = next(filter(None, plans), None)
    if panels and stream and (thin or math.prod(panels.block_shape[-2:]) < _SMALL_RESULT):
        return stream if stream.bytes_read <= panels.bytes_read else panels
    if plan := panels or stream:
        return plan
    raise BudgetTooSmall(problem.memory, smallest)


def storage_blocks(memory: int, itemsize: int) -> tuple[int, int]:
    """Return the blocks, of up to 256 KiB, that leave most of `memory` to the resident tile."""
    side = 1 << max(math.isqrt(memory // itemsize) // 16, 1).bit_length() - 1
    return min(side, 256, max(2**10 // itemsize, 1)), min(side, 256)
