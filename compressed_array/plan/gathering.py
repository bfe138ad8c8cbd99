"""Reading and writing scattered points, natively wherever the engine can address them."""

from collections.abc import Sequence

import numpy as np

from ..codecs.base import Array
from ..engine.lock import then_release
from ..engine.regions import Region
from ..engine.source import Source
from .execute import Destination
from .graph import Reading
from .parts import plain_view
from .points import gather_by_cells, scatter_by_cells
from .tiles import tile_bytes
from .view import sliced

BYTES_FOR_A_POINT = 24
"""What the engine needs to sort one."""

_BATCH_TILES = 4
_MOST_BLOCKS = 2**10


def gather(source: Source, points: Sequence[Array], rest: Region, out: Array) -> None:
    """Set `out[i]` to `source[(*point i, *rest)]`; `points` has an array for each leading axis."""
    if not _move_natively(source, points, rest, out, writing=False):
        gather_by_cells(source, points, rest, out)


def scatter(target: Source, points: Sequence[Array], rest: Region, values: Array) -> None:
    """Set `target[(*point i, *rest)]` to `values[i]`. The last of equal points wins."""
    if not _move_natively(target, points, rest, values, writing=True):
        scatter_by_cells(target, points, rest, values)


def _move_natively(
    source: Source, points: Sequence[Array], rest: Region, values: Array, writing: bool
) -> bool:
    """Do either, and return True, unless the source is no view of an ndarray or of tiled blocks."""
    if not values.size:
        return True
    destination = Destination(sliced(source, [*[slice(None)] * len(points), *rest]))
    if (part := destination.part) is None:
        return False
    if writing and destination.rounder:
        destination.rounder.round(values := values.copy())
    with Reading(destination.cells) as is_current:
        if not is_current:
            return False
        if isinstance(storage := part.array, np.ndarray):
            plain = plain_view(part)
            if writing:
                plain[tuple(points)] = values
            else:
                values[...] = plain[tuple(points)]
            return True
        if storage.grid.count >= 2**32:
            return False
        storage.store.check_usable(writing)
        indices = tuple([np.ascontiguousarray(places, np.intp) for places in points])
        block_bytes, coder = storage.grid.block_size * storage.width, storage.coder
        at_once = tile_bytes(_BATCH_TILES) // block_bytes if storage.on_flash else _MOST_BLOCKS
        encoding = None if coder.codec.needs_previous else coder.encoding
        arguments = indices, values, writing, encoding, at_once, storage.caches_points
        decodes = storage.stats.decodes
        then_release(storage.move_points, part.start, part.axes, *arguments)
    spans = [1] * len(part.start)
    for axis, n in list(zip(part.axes, part.shape, strict=True))[len(points) :]:
        if axis:
            spans[axis[0]] = n
    storage.accesses.note_points(
        tuple(spans), len(values), storage.stats.decodes - decodes, writing
    )
    return True
