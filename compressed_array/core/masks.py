"""Reading and writing through a mask of the array's own shape."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..blocks.regions import Region
from ..blocks.scratch import Scratch
from ..blocks.source import Source
from ..lazy.execute import copy_into, guarded
from ..lazy.sources import Dense, broadcast, fetch
from ..lazy.tiles import Tiles, map_tiles, runs_of
from .base import ArrayBase
from .buffer import Buffer, plan_storage
from .inputs import unshaped
from .results import is_small


class Marked:
    """Runs of the C order, and where each one's marked elements come among all of them."""

    def __init__(self, mask: Source, like: Source) -> None:
        self._mask = mask
        self._runs: Tiles = runs_of(like)

        def count(region: Region) -> tuple[tuple[int, ...], int]:
            with Scratch() as scratch:
                return _corner(region), int(np.count_nonzero(fetch(mask, region, scratch)))

        counts = map_tiles(count, self._runs, mask)
        edges = [0, *itertools.accumulate(n for _, n in counts)]
        self.total = edges[-1]
        self._spans = {at: slice(*edges[i : i + 2]) for i, (at, n) in enumerate(counts) if n}

    def for_each(
        self, task: Callable[[Region, Any, Region, Scratch], object], *read: Source
    ) -> None:
        """Call `task(run, its mask, its part of the marked, scratch)` wherever any is marked."""

        def visit(region: Region) -> None:
            if span := self._spans.get(_corner(region)):
                with Scratch() as scratch:
                    task(region, fetch(self._mask, region, scratch), (span,), scratch)

        map_tiles(visit, self._runs, self._mask, *read)


def _corner(region: Region) -> tuple[int, ...]:
    return tuple([part.start for part in region])


def take_masked(source: Source, mask: Source) -> Buffer:
    marked = Marked(mask, source)
    shape, dtype = (marked.total,), source.dtype
    small = is_small(shape, dtype.itemsize)
    result = Dense(np.empty(shape, dtype)) if small else plan_storage(shape, dtype, {}).in_ram()
    target = guarded(result)

    def take(region: Region, where: Any, span: Region, scratch: Scratch) -> None:
        target.write(span, fetch(source, region, scratch)[where])

    marked.for_each(take, source)
    return Buffer(result)


def put_masked(array: ArrayBase, mask: Source, value: Any) -> None:
    values = unshaped(value, array)
    if len(values.shape) > 1:
        raise TypeError(
            "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, input "
            f"has {len(values.shape)} dimensions"
        )
    target = array._target()
    if values.shape in ((), (1,)):
        copy_into(target, broadcast(values, array.shape), mask)
        return
    marked = Marked(mask, target)
    if values.shape != (marked.total,):
        raise ValueError(
            f"NumPy boolean array indexing assignment cannot assign {values.shape[0]} input values "
            f"to the {marked.total} output values where the mask is true"
        )

    def put(region: Region, where: Any, span: Region, scratch: Scratch) -> None:
        staged = scratch.empty(where.shape, target.dtype)
        staged[where] = fetch(values, span, scratch)
        target.write(region, staged, where)

    marked.for_each(put)
