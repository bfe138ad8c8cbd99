"""Finding the fill values of a source as it is read, so that a lossy codec keeps them."""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import progress
from ..codecs import Codec
from ..codecs.base import Array
from ..codecs.fills import Range, Survey, fills_in, survey
from ..engine._engine import History
from ..engine.flash_store import FlashStore
from ..engine.regions import Region, part_of, shape_of, whole
from ..engine.source import Source
from ..engine.storage import Storage
from ..plan.elementwise import Elementwise
from ..plan.execute import copy_into, read_all
from ..plan.graph import Cell
from ..plan.groups import Grouped
from ..plan.sources import Broadcast, Dense
from ..plan.targets import guarded
from ..plan.tiles import tile_bytes, tiles_of
from ..plan.view import sliced
from ..plan.windows import Windowed
from .rechunking import covering_tiles
from .schema import Schema

_MOST_MAPPED_BYTES = 2**29
_CHOICES = {"minimum", "maximum", "fmin", "fmax", "clip", "positive"}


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


def fills_passed_on(values: Any, known_range: Range | None) -> Iterator[float]:
    """Yield the fills of the operands whose values reach a result as they are.

    A sample of a large result could miss them, and computing it twice would cost too much.
    """
    if not isinstance(values, Source):
        if isinstance(values, numbers.Real):
            yield from fills_in(np.asarray(values, float), known_range)
    elif values.dtype.kind not in "fc":
        return
    elif values.cost:
        for operand in _passed_on(values):
            yield from fills_passed_on(operand, known_range)
    elif (history := _history_beneath(values)) is not None:
        yield from history.kept
    else:
        yield from find_fills(values.base if type(values) is Broadcast else values).fills


def _passed_on(values: Source) -> Sequence[Any]:
    if isinstance(values, Cell):
        return [values.source]
    if not isinstance(values, Elementwise):
        return () if isinstance(values, Windowed | Grouped) else getattr(values, "inputs", ())
    is_arithmetic = isinstance(values.kernel, np.ufunc) and values.kernel.__name__ not in _CHOICES
    return () if is_arithmetic else values.operands


def _history_beneath(values: Any) -> History | None:
    """Return that of the lossy array that these values are a view of, if they are."""
    while isinstance(values, Cell) or len(getattr(values, "inputs", ())) == 1:
        if isinstance(values, Cell) and (buffer := values.owner()) is not None:
            return buffer.history  # type: ignore[no-any-return]
        values = values.source if isinstance(values, Cell) else values.inputs[0]
    return values.coder.history if isinstance(values, Storage) else None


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
