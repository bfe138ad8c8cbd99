"""Finding the fill values of a source as it is read, so that a lossy codec keeps them."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .._options import current_options
from .._threads import progress
from ..codecs import Codec
from ..codecs.base import Array
from ..codecs.fills import Survey, survey
from ..engine.flash_store import FlashStore
from ..engine.regions import Region, part_of, shape_of, whole
from ..engine.source import Source
from ..engine.storage import Storage
from ..plan.execute import copy_into, read_all
from ..plan.sources import Dense
from ..plan.targets import guarded
from ..plan.tiles import tile_bytes, tiles_of
from ..plan.view import sliced
from .rechunking import covering_tiles
from .schema import Schema

_MOST_MAPPED_BYTES = 2**29


def change_codec(storage: Storage, codec: Codec) -> None:
    """Send later writes through `codec`, which must decode the blocks that there are."""
    if codec is storage.codec:
        return
    storage.write_back()
    storage.coder.codec = codec
    if isinstance(storage.store, FlashStore):
        file = storage.store.file
        file.description = file.description | {"array": Schema.of_storage(storage).to_json()}


def find_fills(source: Source, declared: Iterable[float] = ()) -> Survey:
    """Return the fills of a source, the declared ones first, and the range of its other values."""
    found = Survey(tuple(declared), None)
    for *_, so_far in _surveyed(source, _slabs(source, source), found):
        found = so_far
    return found


def fill_keeping(storage: Storage, values: Source) -> Survey:
    """Do as `find_fills` while writing all of a new array, which keeps them."""
    target, slabs = guarded(storage), _slabs(storage, values)
    found = Survey(storage.codec.kept, None)
    for region, slab, so_far in _surveyed(values, slabs, found):
        change_codec(storage, storage.codec.keeping((found := so_far).fills))
        copy_into(target if len(slabs) == 1 else sliced(target, region), Dense(slab))
    return found


def _slabs(followed: Source, values: Source) -> Sequence[Region]:
    """Return parts large enough to judge, and to keep every thread busy."""
    options = current_options()
    least = 2 * options.threads * tile_bytes()
    if type(values) is Dense:  # perhaps a memory map, whose pages must last until they are encoded
        least = min(options.memory // 4, _MOST_MAPPED_BYTES)
    if 0 < values.nbytes <= least:
        return [whole(values.shape)]
    if type(values) is Dense:
        return tiles_of(followed, nbytes=least)
    return covering_tiles(followed, values.block_shape, values.width, least)


def _surveyed(
    source: Source, slabs: Sequence[Region], found: Survey
) -> Iterator[tuple[Region, Array, Survey]]:
    """Yield each slab with all that is known so far. Constant ones wait for the others' range."""
    waiting = []
    memory = np.empty(0, source.dtype)
    with progress(len(slabs)) as report:
        for position, region in enumerate(slabs):
            report(position)
            if type(source) is Dense:
                slab = part_of(source.array, region)
            else:
                if source.on_flash and position + 1 < len(slabs):
                    source.prefetch(slabs[position + 1])
                if (size := math.prod(shape := shape_of(region))) > memory.size:
                    memory = np.empty(size, source.dtype)
                slab = memory[:size].reshape(shape)
                read_all(sliced(source, region), slab)
            if len(slabs) > 1 and _is_constant(slab):
                waiting.append((region, slab.flat[:1].reshape(())))
                continue
            yield region, slab, (found := _joined(found, slab))
    for region, value in waiting:
        found = _joined(found, value)
        yield region, np.broadcast_to(value, shape_of(region)), found


def _is_constant(slab: Array) -> bool:
    first = slab.flat[0]
    probes = slab.flat[:: math.isqrt(slab.size) * 8 + 1]
    return bool(first != 0 and (probes == first).all() and (slab == first).all())


def _joined(found: Survey, values: Array) -> Survey:
    fills, span = survey(values, found.range, found.fills)
    return Survey(tuple(dict.fromkeys(found.fills + fills)), span)
