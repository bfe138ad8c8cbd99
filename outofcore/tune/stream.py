"""Tiles for sums of products that are streamed: each thread works through its own, in its cache."""

import dataclasses
import functools
import math

from .tiling import BudgetTooSmall, Problem, Shape

# Costs are in the time to decode one byte.
_TILE_COST = 300_000  # Python's work for each array's tile
_ROW_COST = 64  # starting a run of consecutive elements
_PRODUCT_COST = 0.3  # one multiplication and addition
_CACHES_IN_A_TILE = 4  # of level 2; beyond that a tile has left level 3 as well
_OUT_OF_CACHE = 0.25  # the power of the excess by which that slows the work
_SMALLEST_SIDE = 16
_MOST_HELD = 16 * 2**20


@dataclasses.dataclass(frozen=True)
class StreamPlan:
    """Operands of up to `held_bytes` are read once and kept."""

    tile: Shape
    threads: int
    held_bytes: int
    memory_bytes: int
    bytes_read: int


class _Model:
    def __init__(self, problem: Problem, threads: int, held_bytes: int) -> None:
        self.problem, self.threads, self.held_bytes = problem, threads, held_bytes
        sizes = [x.size(problem.lengths) * problem.itemsize for x in problem.operands]
        self.kept = sum(size for size in sizes if size <= held_bytes)
        self.streamed = [
            x for x, size in zip(problem.operands, sizes, strict=True) if size > held_bytes
        ]

    def memory(self, tile: Shape) -> int:
        # Each tile may be copied once, to cast or transpose it. Of the result there are two
        # partial sums that wait for their turn, a term, its sum and the total.
        problem = self.problem
        elements = 2 * sum(x.size(tile) for x in problem.operands) + 5 * problem.result.size(tile)
        elements += 2 * problem.largest_block  # one that a codec works on, and its stream
        return self.kept + self.threads * elements * problem.itemsize

    def bytes_read(self, tile: Shape) -> int:
        problem, counts = self.problem, self.problem.counts(tile)
        return self.kept + problem.itemsize * sum(
            x.swept(problem.lengths, tile)
            * math.prod(count for loop, count in enumerate(counts) if loop not in x.loops)
            for x in self.streamed
        )

    def cost(self, tile: Shape) -> float:
        problem, tiles = self.problem, math.prod(self.problem.counts(tile))
        arrays = (*problem.operands, problem.result)
        cost: float = self.bytes_read(tile) + _PRODUCT_COST * math.prod(problem.lengths)
        for x in arrays:
            cost += tiles * (_TILE_COST + x.size(tile) * problem.itemsize / 2)
            cost += tiles * _ROW_COST * math.prod(tile[loop] for loop in x.loops[:-1])
        caches = sum(x.size(tile) for x in arrays) * problem.itemsize / problem.cache
        cost *= max(1, caches / _CACHES_IN_A_TILE) ** _OUT_OF_CACHE
        return float(cost * -(-tiles // self.threads) / tiles)

    def plan(self, tile: Shape) -> StreamPlan:
        memory, traffic = self.memory(tile), self.bytes_read(tile)
        return StreamPlan(tile, self.threads, self.held_bytes, memory, traffic)


def _ladder(problem: Problem, loop: int) -> list[int]:
    """Return the sides worth trying along a loop: its blocks' sides, halved and doubled."""
    length = problem.lengths[loop]
    sides = {length}
    for unit in problem.units(loop)[1]:
        sides.update(unit << shift for shift in range((length // unit).bit_length()))
        sides.update(math.ceil(unit / 2**shift) for shift in range(unit.bit_length() + 1))
    return problem.rounded(loop, sides)


def _with_side(tile: Shape, loop: int, side: int) -> Shape:
    return (*tile[:loop], side, *tile[loop + 1 :])


def _smallest_tile(problem: Problem, ladders: list[list[int]]) -> Shape:
    """Return the least tile that isn't absurd: a few elements along each array's rows."""
    along_rows = {x.loops[-1] for x in (*problem.operands, problem.result) if x.loops}
    return tuple(
        next(side for side in ladder if side >= min(ladder[-1], least))
        for loop, ladder in enumerate(ladders)
        for least in [_SMALLEST_SIDE if loop in along_rows else 1]
    )


@functools.lru_cache(256)
def tune_stream(problem: Problem) -> StreamPlan:
    """Return the plan found by growing the side that pays best, or raise BudgetTooSmall."""
    ladders = [_ladder(problem, loop) for loop in range(len(problem.lengths))]
    tile = _smallest_tile(problem, ladders)
    held_bytes = min(problem.memory // (4 * len(problem.operands)), _MOST_HELD)
    models = [_Model(problem, threads, held_bytes) for threads in range(problem.threads, 0, -1)]
    # Threads that leave no room to grow the tile cost more in repeated reads than they give.
    roomy = [model for model in models if 2 * model.memory(tile) <= problem.memory]
    model = roomy[0] if roomy else _Model(problem, 1, 0)
    if model.memory(tile) > problem.memory:
        raise BudgetTooSmall(problem.memory, model.memory(tile))
    single = _Model(problem, 1, model.held_bytes)
    whole = problem.lengths
    if single.memory(whole) <= min(problem.memory, _CACHES_IN_A_TILE * problem.cache):
        return single.plan(whole)
    cost = model.cost(tile)
    while True:
        gains = []
        for loop, ladder in enumerate(ladders):
            for side in [side for side in ladder if side > tile[loop]][:3]:
                larger = _with_side(tile, loop, side)
                if model.memory(larger) <= problem.memory:
                    gain = math.log(cost / model.cost(larger)) / math.log(side / tile[loop])
                    gains.append((gain, larger))
        gain, larger = max(gains, default=(0, tile))
        if gain < 0.02:
            return model.plan(tile)
        tile, cost = larger, model.cost(larger)
