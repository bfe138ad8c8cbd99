"""Cutting and joining compressed chunks. Values never change, and whole blocks move encoded."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...array.array import CompressedArray, wrap
from ...array.buffer import Buffer
from ...array.storage_options import plan_storage
from ...codecs import Codec, Lossless
from ...codecs.base import Tag
from ...codecs.fills import lone_value
from ...codecs.foreign import Foreign
from ...engine.grid import TileGrid
from ...engine.regions import Region, Shape, whole
from ...engine.source import Source
from ...engine.storage import Storage
from ...engine.survey import Uncached
from ...plan.view import Aligned, view_of

Index = tuple[int, ...]

_BATCH = 64
_SMALLEST_BLOCK_KEPT = 2**14


def chunk_regions(chunks: Sequence[Sequence[int]]) -> dict[Index, Region]:
    """Return the region of each chunk of a Dask array, in C order."""
    edges = [itertools.pairwise([0, *itertools.accumulate(sides)]) for sides in chunks]
    axes = [[slice(*pair) for pair in pairs] for pairs in edges]
    return dict(zip(np.ndindex(*map(len, axes)), itertools.product(*axes), strict=True))


def meta_of(ndim: int, dtype: np.dtype[Any], codec: Codec | None) -> CompressedArray:
    """Return the empty array by which Dask knows the type of the chunks."""
    return CompressedArray(np.zeros((0,) * ndim, dtype), codec=codec)


def codec_of(array: CompressedArray) -> Codec:
    """Return the array's codec, unless it is a view of other elements than the codec sees."""
    return array._buffer.codec if array.dtype == array._buffer.dtype else Lossless()


def values_of(array: CompressedArray) -> Source:
    """Return the values, read around the cache, which Dask would know nothing of."""
    storage = array._buffer.storage
    if storage is None or not storage.shape:
        return array._source()
    storage.write_back()
    return view_of(Uncached(storage), array._layout)


def _stored_box(array: CompressedArray) -> tuple[Storage, Region] | None:
    """Return the tiled blocks and the box of them that `array` shows, if it is a plain slice."""
    storage = array._buffer.storage
    if storage is None or not isinstance(storage.grid, TileGrid) or not array.size:
        return None
    source = view_of(storage, array._layout)
    if source is storage and array.ndim:
        return storage, whole(array.shape)
    if not isinstance(source, Aligned) or source.base is not storage:
        return None
    unturned = all(axis in (None, (k, 1)) for k, axis in enumerate(source.axes))
    if not unturned or array.ndim != len(storage.shape):
        return None
    corner = zip(source.start, array.shape, strict=True)
    return storage, tuple([slice(at, at + n) for at, n in corner])


def splice(piece: CompressedArray, target: Storage, region: Region) -> bool:
    """Put the piece's encoded blocks in a region of `target`, none of it cached, if they fit."""
    if (found := _stored_box(piece)) is None:
        return False
    source, box = found
    # Every stream but a foreign codec's says how it is decoded.
    adopts = isinstance(target.codec, Lossless) and not isinstance(source.codec, Foreign)
    alike = isinstance(target.grid, TileGrid) and target.grid.transposed == source.grid.transposed
    if not (alike and (adopts or source.codec == target.codec)):
        return False
    old, new = source.grid.touches(box), target.grid.touches(region)
    if len(old) != len(new) or not all(
        here[1] == here[2] == there[2] and here[4] == there[4]
        for here, there in zip(old, new, strict=True)
    ):
        return False
    source.write_back()
    for start in range(0, len(old), _BATCH):
        source.store.prefetch([touch[0] for touch in old[start : start + 2 * _BATCH]])
        blocks = source.store.get([touch[0] for touch in old[start : start + _BATCH]])
        target.store.put(
            [touch[0] for touch in new[start : start + _BATCH]],
            [block or (Tag.CONSTANT, source.fill) for block in blocks],
        )
    return True


def _spliced(
    pieces: Sequence[CompressedArray], regions: Sequence[Region], shape: Shape, codec: Codec
) -> CompressedArray | None:
    """Return the array made of the pieces' encoded blocks, if they form a grid."""
    if (found := _stored_box(pieces[0])) is None:
        return None
    first, grid = found[0], found[0].grid
    if len(pieces) > 1 and grid.count == 1 and first.nbytes < _SMALLEST_BLOCK_KEPT:
        return None  # tiny chunks would give a large array tiny blocks
    settings: Any = {"codec": codec, "block_shape": grid.block_shape, "transposed": grid.transposed}
    target = plan_storage(shape, first.dtype, settings).in_ram()
    fits = all(map(splice, pieces, itertools.repeat(target), regions))
    return CompressedArray._from_buffer(Buffer(target)) if fits else None


def cut(array: CompressedArray, region: Region) -> CompressedArray:
    """Return a region as encoded blocks in RAM, which keep nothing else alive."""
    view = array[(*region, ...)]
    if view._is_whole() and not view._buffer.readable().on_flash:
        part: CompressedArray | None = view.copy()
    else:
        part = _spliced([view], [whole(view.shape)], view.shape, codec_of(view))
    if part is None:
        part = wrap(values_of(view), now=True, codec=codec_of(view))
    part._made_of(view).clear_cache()
    return part


def concatenate(arrays: Sequence[Any], axis: Any = 0) -> Any:
    """Do as `np.concatenate`, but keep a codec that all the chunks share, and their blocks."""
    if not all(isinstance(a, CompressedArray) and a.dtype == arrays[0].dtype for a in arrays):
        return np.concatenate(arrays, axis)
    first, codec = arrays[0], codec_of(arrays[0])
    if axis is None or any(codec_of(a) != codec or a.ndim != first.ndim for a in arrays):
        return np.concatenate(arrays, axis)
    # There is room for few, so those that are certainly fills go first.
    having = sorted([a for a in arrays if codec_of(a).kept], key=lambda a: bool(lone_value(a)))
    codec = codec.keeping_only(fill for a in having for fill in codec_of(a).kept)
    axis = normalize_axis_index(axis, first.ndim)
    if len({(*a.shape[:axis], *a.shape[axis + 1 :]) for a in arrays}) == 1:
        sides = [[n] for n in first.shape]
        sides[axis] = [a.shape[axis] for a in arrays]
        regions = list(chunk_regions(sides).values())
        if (joined := _spliced(arrays, regions, tuple(map(sum, sides)), codec)) is not None:
            return joined._made_of(*arrays)
    exact = np.concatenate(arrays, axis)
    keeps = exact.dtype == first.dtype and not isinstance(codec, Lossless)
    return wrap(exact._snapshot(), codec=codec)._made_of(*arrays) if keeps else exact  # type: ignore[attr-defined]
