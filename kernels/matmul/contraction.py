"""Any sum of products, streamed through cache-sized tiles that each thread keeps to itself.

This serves wherever moving the data costs as much as the arithmetic: matrix times vector, stacks
of small matrices, and `einsum`.
"""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protocol import ParallelMap, Sliceable, block_shape_of, serial_map
from .loops import Box, Nest, Shape, cut, region_of, shape_of
from .tiles import Mover, aligned_empty, may_overlap, set_aside, whole

Combine = Callable[..., Any]
"""Returns the sum of products of one tile of each operand, leaving them unchanged."""

_STEPS_IN_A_TASK = 64  # few enough that Ctrl-C is prompt


def apart_from(out: Sliceable, operands: Sequence[Sliceable], tile: Shape) -> list[Sliceable]:
    """Return `operands`, with a copy in the place of any that writing to `out` could change."""
    elements = max(math.prod(sorted(tile)[-2:]), 1)
    return [set_aside(x, elements) if may_overlap(x, out) else x for x in operands]


class _Stream:
    def __init__(
        self,
        nest: Nest,
        operands: Sequence[Sliceable],
        combine: Combine,
        mover: Mover,
        tile: Shape,
        threads: int,
    ) -> None:
        self.nest, self.operands, self.combine = nest, operands, combine
        self.mover, self.tile, self.threads = mover, tile, threads
        self.positions, self.steps = nest.count(nest.result, tile), nest.count(nest.summed, tile)
        pairs = list(zip(map(id, operands), nest.operands, strict=True))
        self.first_like = [pairs.index(pair) for pair in pairs]
        self.hints = [
            (prefetch, axes)
            for operand, axes in zip(operands, nest.operands, strict=True)
            if (prefetch := getattr(operand, "prefetch", None))
        ]
        self.scratch: dict[tuple[int, int], NDArray[Any]] = {}

    def _tile_of(self, number: int, box: Box) -> NDArray[Any]:
        operand, axes = self.operands[number], self.nest.operands[number]
        region = region_of(axes, box)
        if self.mover.is_ready(operand):
            return np.asarray(operand[(*region, ...)])
        if (key := (threading.get_ident(), number)) not in self.scratch:
            size = math.prod(self.tile[loop] for loop in axes if loop is not None)
            self.scratch[key] = aligned_empty((size,), self.mover.accumulator)
        shape = shape_of(region)
        values = self.scratch[key][: math.prod(shape)].reshape(shape)
        self.mover.read(operand, region, values)
        return values

    def _read_ahead(self, position: int, step: int) -> None:
        """Hint at the tiles that this thread is likely to want next."""
        if step == self.steps:
            position, step = position + self.threads, 0
        if self.hints and position < self.positions:
            box = self.nest.box(self.tile, position, step)
            for prefetch, axes in self.hints:
                prefetch(region_of(axes, box))

    def _term(self, box: Box) -> Any:
        tiles = {number: self._tile_of(number, box) for number in set(self.first_like)}
        return self.combine(*(tiles[number] for number in self.first_like))

    def partial_sum(self, position: int, steps: slice) -> NDArray[Any]:
        total = None
        for step in range(steps.start, steps.stop):
            box = self.nest.box(self.tile, position, step)
            self._read_ahead(position, step + 1)
            term = self._term(box)
            if total is None:
                total = np.array(term, self.mover.accumulator)
            else:
                total += term
        return np.zeros((), self.mover.accumulator) if total is None else total

    def store(self, out: Sliceable, position: int, total: NDArray[Any]) -> None:
        spanning = [max(length, 1) for length in self.nest.lengths]
        box = Nest(tuple(spanning), (), self.nest.result).box(self.tile, position, 0)
        region = region_of(self.nest.result, box)
        self.mover.write(out, region, np.broadcast_to(total, shape_of(region)))


def is_held(shape: Shape, dtype: np.dtype[Any], held_bytes: int) -> bool:
    """Return whether an operand is small enough to be read once and kept."""
    return 0 < math.prod(shape) * dtype.itemsize <= held_bytes


def contract(
    nest: Nest,
    operands: Sequence[Sliceable],
    out: Sliceable,
    combine: Combine,
    dtype: np.dtype[Any],
    *,
    tile: Shape,
    held_bytes: int = 0,
    threads: int = 1,
    parallel_map: ParallelMap = serial_map,
) -> None:
    """Fill `out` with the sum of `combine` over the tiles of `nest`, computed in `dtype`.

    Each block of `out` is written once. Operands of up to `held_bytes` are read once and kept.
    The order of the sums depends on `tile` and `threads`, never on timing.
    """
    mover, tile = Mover(dtype), nest.aligned(tile, block_shape_of(out))
    sources = apart_from(out, operands, tile)
    positions, steps = nest.count(nest.result, tile), nest.count(nest.summed, tile)
    for number, operand in enumerate(sources if positions and steps else ()):
        if is_held(operand.shape, mover.accumulator, held_bytes) and not mover.is_ready(operand):
            sources[number] = held = aligned_empty(operand.shape, mover.accumulator)
            mover.read(operand, whole(operand), held)
    stream = _Stream(nest, sources, combine, mover, tile, threads)

    def finish(position: int) -> None:
        stream.store(out, position, stream.partial_sum(position, slice(0, steps)))

    if steps <= _STEPS_IN_A_TASK and (steps < threads or positions >= 4 * threads):
        parallel_map(finish, range(positions))
        return
    # Few result tiles, or long sums: the threads share each sum.
    at_once = 2 * threads
    rounds = cut(slice(0, steps), -(-steps // (at_once * _STEPS_IN_A_TASK)))
    for position in range(positions):
        total = None
        for part in rounds:
            terms = parallel_map(
                functools.partial(stream.partial_sum, position), cut(part, at_once)
            )
            total = terms.pop(0) if total is None else total
            while terms:
                total += terms.pop(0)
        assert total is not None
        stream.store(out, position, total)
