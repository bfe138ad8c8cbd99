"""What the tuners of products share: how arrays lie along loops, and what tiles cost to read."""

import dataclasses
import functools
import math
from collections.abc import Iterable

from ..sizes import format_size, round_up

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The loop along each axis of an array, and the side of its blocks there."""

    loops: tuple[int, ...]
    blocks: Shape

    @property
    def block_size(self) -> int:
        return math.prod(self.blocks)

    def size(self, sides: Shape) -> int:
        """Return the elements of this array in a tile with those `sides`."""
        return math.prod([sides[loop] for loop in self.loops])

    def swept(self, lengths: Shape, tile: Shape) -> int:
        """Return the elements decoded in one sweep of tiles: a block that is cut counts again."""
        total = 1
        for axis, (loop, block) in enumerate(zip(self.loops, self.blocks, strict=True)):
            if loop in self.loops[:axis]:  # a diagonal, which the sweep follows
                total *= max(tile[loop], block)
                continue
            cuts = (lengths[loop] - 1) // tile[loop]
            between_blocks = cuts // (block // math.gcd(block, tile[loop]))
            total *= lengths[loop] + (cuts - between_blocks) * block
        return total


@dataclasses.dataclass(frozen=True)
class Problem:
    """A sum of products over loops of `lengths`, none empty, and the means to compute it."""

    lengths: Shape
    operands: tuple[Layout, ...]
    result: Layout
    itemsize: int
    memory: int
    threads: int
    cache: int
    on_flash: bool

    def counts(self, tile: Shape) -> list[int]:
        """Return the number of tiles along each loop."""
        return [-(-length // side) for length, side in zip(self.lengths, tile, strict=True)]

    def units(self, loop: int) -> tuple[int, set[int]]:
        """Return what a tile's side must be a multiple of, and what it had better be one of."""
        sides = [
            {block for at, block in zip(array.loops, array.blocks, strict=True) if at == loop}
            for array in (self.result, *self.operands)
        ]
        blocks = set().union(*sides)
        return max(sides[0], default=1), {math.lcm(*blocks), *blocks}

    def rounded(self, loop: int, sides: Iterable[int]) -> list[int]:
        """Return `sides` in order, each grown to whole blocks of the result and cut to the loop."""
        unit = self.units(loop)[0]
        return sorted({min(round_up(side, unit), self.lengths[loop]) for side in sides})

    @functools.cached_property
    def largest_block(self) -> int:
        return max(x.block_size for x in (*self.operands, self.result))


class BudgetTooSmall(ValueError):
    """No plan fits; `smallest` bytes would do."""

    def __init__(self, memory: int, smallest: int) -> None:
        super().__init__(memory, smallest)
        self.memory, self.smallest = memory, smallest

    def __str__(self) -> str:
        return (
            f"memory={format_size(self.memory)} is too small for this product: the smallest budget "
            f"that would do is {self.smallest} bytes ({format_size(self.smallest)})"
        )
