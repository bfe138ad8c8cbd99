"""Reading and writing scattered points of any source, by one region for each of its units."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._threads import parallel_map
from ..codecs.base import Array
from ..engine.grid import BLOCK_BYTES
from ..engine.regions import Region, shape_of
from ..engine.scratch import Scratch
from ..engine.source import Source
from .sources import fetch
from .tiles import Tiles, tile_bytes

_Visit = Callable[[Region, tuple[Array, ...], tuple[Array | slice, ...]], None]
_FEW_VISITS = 8


def gather_by_cells(source: Source, points: Sequence[Array], rest: Region, out: Array) -> None:
    """Set `out[i]` to `source[(*point i, *rest)]`; `points` has an array for each leading axis."""

    def visit(box: Region, inside: tuple[Array, ...], place: tuple[Array | slice, ...]) -> None:
        with Scratch() as scratch:
            out[place] = fetch(source, box, scratch)[inside]

    _visit_cells(source, points, rest, visit)


def scatter_by_cells(target: Source, points: Sequence[Array], rest: Region, values: Array) -> None:
    """Set `target[(*point i, *rest)]` to `values[i]`. The last of equal points wins."""

    def visit(box: Region, inside: tuple[Array, ...], place: tuple[Array | slice, ...]) -> None:
        shape = shape_of(box)
        marked = np.zeros(shape[: len(points)], bool)
        marked[inside] = True
        where = np.broadcast_to(marked[(..., *[None] * len(rest))], shape)
        with Scratch() as scratch:
            staged = scratch.empty(shape, target.dtype)
            staged[inside] = values[place]
            target.write(box, staged, None if marked.all() else where)

    _visit_cells(target, points, rest, visit)


def _visit_cells(source: Source, points: Sequence[Array], rest: Region, visit: _Visit) -> None:
    """Call `visit(box, the points within it, their place in the result)` for each cell."""
    rank, rest_shape = len(points), shape_of(rest)
    if not points[0].size or 0 in rest_shape:
        return
    sides, phase = list(source.block_shape[:rank]), source.phase[:rank]
    rest_sides = list(map(min, source.block_shape[rank:], rest_shape))
    if math.prod(source.block_shape) == 1:
        # Without blocks to follow, cells only bound the scratch.
        sides[-1] = max(1, BLOCK_BYTES // (source.width * math.prod(rest_shape)))
    for axis in reversed(range(len(rest))):
        factor = tile_bytes() // (source.width * math.prod(sides) * math.prod(rest_sides))
        rest_sides[axis] = min(rest_shape[axis], rest_sides[axis] * max(1, factor))
    rest_tiles = Tiles(rest_shape, tuple(rest_sides))

    cells, count = np.zeros(points[0].size, np.intp), 1
    for places, n, side, shift in zip(points, source.shape, sides, phase, strict=False):
        along = -(-(n + shift) // side)
        cells *= along
        cells += (places + shift) // side
        count *= along
    # NumPy sorts 16-bit keys by radix.
    order = np.argsort(cells.astype(np.uint16) if count <= 2**16 else cells, kind="stable")
    cells = cells[order]
    starts = np.concatenate([[0], np.flatnonzero(cells[1:] != cells[:-1]) + 1])
    ordered = [places[order] for places in points]
    lows = [np.minimum.reduceat(places, starts).tolist() for places in ordered]
    highs = [np.maximum.reduceat(places, starts).tolist() for places in ordered]
    edges = [*starts.tolist(), cells.size]

    def visit_one(job: int) -> None:
        group, position = divmod(job, len(rest_tiles))
        members = slice(edges[group], edges[group + 1])
        box = [slice(low[group], high[group] + 1) for low, high in zip(lows, highs, strict=True)]
        if 2 * math.prod(shape_of(tuple(box))) > math.prod(sides):
            # A whole block bypasses the cache.
            for axis, (part, side, shift) in enumerate(zip(box, sides, phase, strict=True)):
                start = part.start - (part.start + shift) % side
                box[axis] = slice(max(0, start), min(source.shape[axis], start + side))
        inside = [places[members] - part.start for places, part in zip(ordered, box, strict=True)]
        window = rest_tiles[position]
        visit((*box, *compose(rest, window)), tuple(inside), (order[members], *window))

    jobs = range(len(starts) * len(rest_tiles))
    parallel_map(visit_one, jobs, 1 if len(jobs) < _FEW_VISITS else None)


def compose(outer: Region, inner: Region) -> Region:
    """Return the part `inner`, which has no steps, of the region `outer`."""
    parts = []
    for base, part in zip(outer, inner, strict=True):
        step = base.step or 1
        start, last = base.start + part.start * step, base.start + (part.stop - 1) * step
        parts.append(slice(start, last + 1, base.step))
    return tuple(parts)
