"""Blk-Tune for stencils: the inner block for the caches, then the block and steps for the traffic.

Traffic alone would favour slabs too thin for the cache, and halos recomputed many times over. So
it is priced in seconds, together with the traffic from DRAM to cache and the recomputation.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..sizes import format_size, round_up
from .stencil_model import SKEWED_AXES, Prediction, Shape, StencilProblem, least_seconds, predict
from .stencil_plan import StencilPlan

_ALL_UP_TO = 16  # every count up to this is tried; larger ones are spaced by `_GROWTH`
_GROWTH = 1.3
_LONGEST_PASS = 4096
_CACHE_SHARE = 0.65  # of L2, for a tile and its halo; the rest is for what streams through
_DEPTH_TO_HEIGHT = 2.25
_ROWS_IN_CACHE = 200  # fewer leave no room for a tile in three dimensions
_WHOLE_ROW_BYTES = 2**13  # cutting shorter rows costs more than spilling from L2 does
_LEAST_PLANE_BYTES = 2**15  # of a tile; with less, starting it costs more than the cache saves
_CUT_ROW = 64
_STORAGE_BLOCK_BYTES, _STORAGE_SHARE = (2**14, 2**18), 512


class _Choice(NamedTuple):
    seconds: float
    io_bytes: float
    algorithm: str
    time_block: int
    block_shape: Shape


def inner_block(problem: StencilProblem, block: Shape, steps: int) -> Shape:
    """Step 1: return the tile of long rows that stays in one core's cache with its halo."""
    hardware, lanes, cell = problem.hardware, problem.lanes, problem.cell_bytes
    if len(block) == 1:
        return (min(block[0], round_up(max(hardware.l1 // cell // 2, 1), lanes)),)
    longest = max(hardware.l2 // _ROWS_IN_CACHE, _WHOLE_ROW_BYTES) // problem.itemsize
    held = min(block[-1] + 2 * steps * problem.phases * problem.radius[-1], problem.shape[-1])
    row = round_up(-(-held // -(-held // longest)), lanes)
    rows = _CACHE_SHARE * hardware.l2 / (row * cell)
    # A tile's face across z comes from DRAM, and that across y from L3, so tiles are deep.
    side = int(rows if len(block) == 2 else math.sqrt(_DEPTH_TO_HEIGHT * rows))
    side = round_up(
        max(side - 2 * problem.radius[0], 4 * max(problem.radius[0], 1)), 2
    )  # planes are computed in pairs
    planes = min(round_up(-(-block[0] // -(-block[0] // side)), 2), block[0])
    if len(block) == 2:
        return planes, row
    height = int(rows / (planes + 2 * problem.radius[0])) - 2 * problem.radius[1]
    worth_starting = _LEAST_PLANE_BYTES // (row * problem.itemsize)
    least = min(max(worth_starting, 4), max(4 * problem.radius[1], 8))
    return planes, min(max(height, least, 2 * problem.radius[1]), block[1]), row


def _counts(most: int) -> set[int]:
    counts, count = set(range(1, min(most, _ALL_UP_TO) + 1)), float(_ALL_UP_TO)
    while (count := count * _GROWTH) < most:
        counts.add(int(count))
    return counts


def _sides(length: int, unit: int) -> Shape:
    """Return the sides worth trying, longest first: few storage blocks, or even shares."""
    units = -(-length // unit)
    sides = {-(-units // count) for count in _counts(units)} | _counts(min(units, _ALL_UP_TO))
    return tuple(sorted((min(side * unit, length) for side in sides), reverse=True))


def _time_blocks(steps: int) -> list[int]:
    lengths = {-(-steps // passes) for passes in _counts(steps)} | _counts(min(steps, _ALL_UP_TO))
    return sorted({min(length, _LONGEST_PASS) for length in lengths}, reverse=True)


@functools.lru_cache(256)
def plan_stencil(
    problem: StencilProblem, memory: int, algorithm: str | None = None, time_block: int = 0
) -> StencilPlan:
    """Step 2: return the cheapest plan that fits in `memory`; `time_block`, if given, is kept."""
    if not problem.steps or not problem.nbytes:
        whole = tuple(max(side, 1) for side in problem.shape)
        idle = StencilPlan(block_shape=whole, time_block=1, inner_shape=whole)
        return dataclasses.replace(idle, algorithm=algorithm or idle.algorithm)
    sides = list(map(_sides, problem.shape, problem.storage))
    best: dict[str, _Choice] = {}
    smallest = math.inf
    for name in [algorithm] if algorithm else SKEWED_AXES:
        for steps in (
            [time_block]
            if time_block
            else _time_blocks(min(problem.every or problem.steps, problem.steps))
        ):
            if name in best and least_seconds(problem, steps) >= best[name].seconds:
                break
            predicted = predict(problem, name, steps, sides)
            smallest = min(smallest, predicted.memory_bytes.min())
            seconds = np.where(predicted.memory_bytes <= memory, predicted.seconds, math.inf)
            place = np.unravel_index(seconds.argmin(), seconds.shape)
            if seconds[place] < (best[name].seconds if name in best else math.inf):
                block = tuple(options[k] for options, k in zip(sides, place, strict=True))
                best[name] = _Choice(seconds[place], predicted.io_bytes[place], name, steps, block)
    if not best:
        raise too_small(f"memory={format_size(memory)}", "budget", int(smallest))
    winner, *others = sorted(best.values(), key=lambda choice: choice.seconds)
    plan = StencilPlan(
        block_shape=winner.block_shape,
        time_block=winner.time_block,
        inner_shape=inner_block(problem, winner.block_shape, winner.time_block),
        algorithm=winner.algorithm,
    )
    return costed(problem, plan, _reason(problem, memory, winner, others))


def stored_block(problem: StencilProblem, block: Sequence[int]) -> Shape:
    """Return `block` rounded up to whole storage blocks, and clipped to the array."""
    sides = zip(block, problem.storage, problem.shape, strict=True)
    return tuple(min(round_up(side, unit), max(length, 1)) for side, unit, length in sides)


def predict_plan(problem: StencilProblem, plan: StencilPlan) -> Prediction:
    """Return the figures of one plan."""
    sides = [(side,) for side in stored_block(problem, plan.block_shape)]
    return predict(problem, plan.algorithm, plan.time_block, sides)


def costed(problem: StencilProblem, plan: StencilPlan, reason: str) -> StencilPlan:
    """Return `plan` with the figures that it has on `problem`."""
    for name in ("block_shape", "inner_shape"):
        if len(shape := getattr(plan, name)) != len(problem.shape):
            raise ValueError(f"the plan's {name} {shape} doesn't suit a field of {problem.shape}")
    if not problem.steps or not problem.nbytes:
        return dataclasses.replace(plan, io_bytes=0, memory_bytes=0)
    predicted = predict_plan(problem, plan)
    return dataclasses.replace(
        plan,
        io_bytes=int(predicted.io_bytes.item()),
        memory_bytes=int(predicted.memory_bytes.item()),
        storage_block_shape=storage_block(
            problem, int(predicted.memory_bytes.item()), plan.block_shape
        ),
        reason=reason,
    )


def storage_block(problem: StencilProblem, memory: int, block: Shape = ()) -> Shape:
    """Return the storage blocks, or recommend some: thin across, so that halos are cheap.

    Their rows are long, unless a plan's `block` cuts the rows of a 3-D field.
    """
    if math.prod(problem.storage) > 1:
        return problem.storage
    least, most = _STORAGE_BLOCK_BYTES
    room = min(max(memory // _STORAGE_SHARE, least), most) // problem.itemsize
    *across, row = problem.shape
    longest = room // min(4 ** len(across), math.prod(across))
    if len(block) == 3 and block[-1] < row:
        longest = min(longest, _CUT_ROW)
    sides = [row if row <= longest else _power_of_two(longest)]
    for k, length in enumerate(across):
        rows = (room // math.prod(sides)) ** (1 / (len(across) - k))
        sides.insert(k, min(_power_of_two(int(rows)), length))
    return tuple(sides)


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1


def check_device(capacity: int, nbytes: int, sector: int) -> None:
    """Refuse a device without room for `nbytes` of blocks, with their table and the headers."""
    if capacity < (needed := round_up(nbytes + nbytes // 256 + 32 * sector, sector)):
        raise too_small(f"a device with room for {format_size(capacity)}", "device", needed)


def too_small(what: str, kind: str, smallest: int) -> ValueError:
    return ValueError(
        f"{what} is too small for this stencil: the smallest {kind} that would do is "
        f"{smallest} bytes ({format_size(smallest)})"
    )


def _reason(problem: StencilProblem, memory: int, winner: _Choice, others: list[_Choice]) -> str:
    passes = sum(problem.passes(winner.time_block).values())
    plain = problem.steps * math.prod(problem.shape)
    sides = [(side,) for side in winner.block_shape]
    updates = predict(problem, winner.algorithm, winner.time_block, sides).updates.item()
    swept = plain * (2 * problem.field_bytes + problem.coefficient_bytes)
    lines = [
        f"Of the plans that fit in {format_size(memory)}, it costs least in traffic and "
        f"recomputation: {passes} pass{'es' * (passes > 1)}, {swept / winner.io_bytes:.3g} times "
        f"less traffic than a sweep for each step, {updates / plain - 1:.1%} of updates repeated."
    ]
    lines += [
        f"The best {other.algorithm} plan moves {format_size(other.io_bytes)}, at "
        f"{other.seconds / winner.seconds:.3g} times the modelled time."
        for other in others
    ]
    return "\n".join(lines)
