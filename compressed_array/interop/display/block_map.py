"""The block grid summarized in a bounded number of cells, from the block table alone."""

import dataclasses
import itertools
import math

import numpy as np

from ...codecs.base import Array
from ...engine.grid import Grid, TileGrid
from ...engine.storage import Storage
from ...engine.survey import block_nbytes, cached_blocks

_MOST_CELLS = 768
_MOST_PANELS = 8
_LONGEST_SIDE = 32
_MOST_LISTED = 4096


@dataclasses.dataclass
class BlockMap:
    """Arrays with the axes (panel, row, column). A cell stands for one block or a group."""

    ratio: Array
    """NaN where nothing is stored."""
    exists: Array
    cached: Array
    dirty: Array
    sampled: bool
    """Whether a cell's ratio is that of one of its blocks, and not of them all."""


class _Places:
    """Blocks by (layer, row, column). Leading axes make the layers; a single axis is wrapped."""

    def __init__(self, grid: Grid) -> None:
        self._total = grid.count
        self._axes = [(grid.count, 1)]
        if isinstance(grid, TileGrid) and len(grid.shape) > 1:
            self._axes = [(-(-n // side), step) for n, side, step in grid.axes]
            *leading, rows, columns = self._counts = [count for count, _ in self._axes]
            self.shape = (math.prod(leading), rows, columns)
        if len(self._axes) == 1 or max(self.shape) == grid.count:
            self._axes, self._counts = [(grid.count, 1)], [grid.count]
            columns = min(grid.count, max(16, math.isqrt(grid.count)))
            self.shape = (1, -(-grid.count // columns), columns)

    def of(self, indices: Array) -> tuple[Array, ...]:
        along = [indices // step % count for count, step in self._axes]
        return np.unravel_index(np.ravel_multi_index(along, self._counts), self.shape)

    def indices(self, places: tuple[Array, ...]) -> Array:
        """Return the blocks' numbers, -1 past the last."""
        flat = np.ravel_multi_index(places, self.shape)
        along = np.unravel_index(flat % self._total, self._counts)
        numbers = sum(place * step for place, (_, step) in zip(along, self._axes, strict=True))
        return np.where(flat < self._total, numbers, -1)


def _cell_counts(blocks: tuple[int, int, int]) -> tuple[int, ...]:
    panels = min(blocks[0], _MOST_PANELS)
    rows, columns = (min(n, _LONGEST_SIDE) for n in blocks[1:])
    while panels * rows * columns > _MOST_CELLS:
        rows, columns = (rows, -(-columns // 2)) if columns > rows else (-(-rows // 2), columns)
    return panels, rows, columns


def ratios_of(storage: Storage, indices: Array) -> Array:
    """Return each numbered block's compression ratio, NaN if it was never stored."""
    lengths = np.array(storage.store.lengths(indices.tolist()), float)
    ratios: Array = block_nbytes(storage, indices) / np.maximum(lengths, 1)
    return ratios


def block_map(storage: Storage) -> BlockMap:
    """Return the map of an array that has blocks, in a time that doesn't grow with their count."""
    places = _Places(storage.grid)
    cells = _cell_counts(places.shape)

    def cells_of(indices: Array) -> tuple[Array, ...]:
        axes = zip(places.of(indices), cells, places.shape, strict=True)
        return tuple([place * count // n for place, count, n in axes])

    axes = zip(np.indices(cells), cells, places.shape, strict=True)
    firsts = places.indices(tuple([-(-cell * n // count) for cell, count, n in axes]))
    exists = firsts >= 0
    ratio = np.full(cells, np.nan)
    listed = list(itertools.islice(storage.store.sizes(), _MOST_LISTED + 1))
    if sampled := len(listed) > _MOST_LISTED:
        ratio[exists] = ratios_of(storage, firsts[exists])
    elif listed:
        indices, lengths = np.array(listed).T
        plain, encoded = np.zeros((2, *cells))
        np.add.at(plain, cells_of(indices), block_nbytes(storage, indices))
        np.add.at(encoded, cells_of(indices), lengths)
        np.divide(plain, encoded, out=ratio, where=encoded > 0)
    cached, dirty = np.zeros((2, *cells), bool)
    held = cached_blocks(storage)
    cached[cells_of(np.array(list(held), np.int64))] = True
    dirty[cells_of(np.array([index for index in held if held[index]], np.int64))] = True
    return BlockMap(ratio, exists, cached, dirty, sampled)


def ratio_range(ratios: Array) -> tuple[float, float]:
    """Return the ends of a logarithmic colour scale. Constant blocks would swamp it."""
    known = ratios[np.isfinite(ratios) & (ratios > 0)]
    if not known.size:
        return 1.0, 2.0
    low = float(known.min())
    return low, max(2 * low, min(float(known.max()), 100 * low))
