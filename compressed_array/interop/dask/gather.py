"""From a Dask array back to one array: computed once, with its chunks compressed on the way."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._extras import require
from ...array.array import CompressedArray
from ...array.fills import change_codec
from ...array.storage_options import check_dtype
from ...codecs import Lossless, Raw
from ...codecs.base import Array
from ...codecs.fills import fills_in, lone_value
from ...engine.grid import TileGrid
from ...engine.regions import Region
from ...engine.source import Source
from ...engine.storage import Storage
from ...plan.execute import copy_into
from ...plan.sources import Dense, Poured, unmasked
from ...plan.targets import Target
from ...plan.view import sliced
from .arrays import compress_chunks
from .chunks import Index, chunk_regions, codec_of, concatenate, splice, values_of
from .tasks import carried


def check_sizes_known(x: Any) -> None:
    if any(map(math.isnan, x.shape)):
        raise ValueError("the Dask array's chunk sizes are unknown; call its compute_chunk_sizes()")


def each_chunk(x: Any, take: Callable[[Index, Any], None]) -> None:
    """Compute `x` once, and call `take(index, chunk)` in this process, perhaps on many threads."""
    dask = require("dask", "dask")
    delayed = x.to_delayed()
    chunks = {index: delayed[index] for index in np.ndindex(x.numblocks)}
    schedule = dask.base.get_scheduler(collections=[x])
    client: Any = getattr(schedule, "__self__", None)
    if hasattr(client, "gather"):
        futures = client.compute(list(chunks.values()), optimize_graph=False)
        places: dict[Any, list[Index]] = {}
        for index, future in zip(chunks, futures, strict=True):
            places.setdefault(future.key, []).append(index)
        arriving = require("distributed", "dask").as_completed(futures, loop=client.loop)
        del futures  # so that the workers drop each chunk that has been taken
        for future in arriving:
            take(places[future.key].pop(), future.result())
    else:
        # Other processes would write to their own copies of the target.
        scheduler = schedule if schedule is dask.get else "threads"
        task = dask.delayed(carried(take), name="take", pure=False, traverse=False)
        takes = [task(index, chunk) for index, chunk in chunks.items()]
        dask.compute(takes, scheduler=scheduler, optimize_graph=False)


def gather(x: Any) -> CompressedArray:
    """Return `x` in RAM. Compressed chunks keep their codec and, where they can, their blocks."""
    chunks: dict[Index, Any] = {}
    each_chunk(compress_chunks(x), chunks.__setitem__)

    def joined(index: Index) -> Any:
        if (axis := len(index)) == x.ndim:
            return chunks.pop(index)
        return concatenate([joined((*index, k)) for k in range(x.numblocks[axis])], axis)

    result: CompressedArray = joined(())
    if result.dtype != x.dtype:
        result = result.astype(x.dtype)
    result.flush()
    return result


class DaskSource(Poured):
    """A Dask array as the values of a new array or of an assignment."""

    def __init__(self, x: Any) -> None:
        check_sizes_known(x)
        check_dtype(x.dtype)
        self._x, self.shape, self.dtype = x, tuple(map(int, x.shape)), x.dtype
        self.block_shape, self.phase = (1,) * x.ndim, (0,) * x.ndim
        self._gathered: Source | None = None
        self._gathering = threading.Lock()

    def astype(self, dtype: np.dtype[Any]) -> Poured:
        return DaskSource(self._x.astype(dtype))

    def read(self, region: Region, out: Array) -> None:
        # Computing each region by itself would repeat all the work that regions share.
        with self._gathering:
            if self._gathered is None:
                self._gathered = gather(self._x)._source()
        self._gathered.read(region, out)

    def pour(self, target: Source) -> None:
        if self._gathered is not None:
            copy_into(target, self._gathered)
            return
        x, regions = self._x, chunk_regions(self._x.chunks)
        storage = target.base if isinstance(target, Target) else target
        if isinstance(target, Target) and target.rounder not in (
            None,
            getattr(storage, "codec", None),
        ):
            storage = target  # chunks would be rounded less finely than this write must be
        if isinstance(storage, Storage):
            storage.store.check_usable(True)
            storage.write_back()
            storage.forget()
            x = x if storage.coder.was_rounded else _encoded_for(storage, x)
        keeping, undecided = threading.Lock(), dict[Index, Any]()

        def take(index: Index, chunk: Any) -> None:
            region, ours = regions[index], isinstance(chunk, CompressedArray)
            place = sliced(target, region)
            if np.shape(chunk) != place.shape:
                raise ValueError(
                    f"chunk {index} has shape {np.shape(chunk)}, but its Dask array says "
                    f"{place.shape}"
                )
            chunk = (chunk if ours else unmasked(chunk)).astype(self.dtype, copy=False)
            if isinstance(storage, Storage) and storage.codec.is_lossy(self.dtype):
                if (fills := lone_value(chunk)) and index not in undecided:
                    # There is room for few fills, so those that are certain go first.
                    undecided[index] = chunk if ours else CompressedArray(chunk, codec=Lossless)
                    return
                was_surveyed = ours and codec_of(chunk).is_lossy(self.dtype)
                fills += codec_of(chunk).kept if was_surveyed else fills_in(np.asarray(chunk))
                with keeping:
                    change_codec(storage, storage.codec.keeping(fills))
            if not (ours and isinstance(storage, Storage) and splice(chunk, storage, region)):
                copy_into(place, values_of(chunk) if ours else Dense(chunk))

        each_chunk(x, take)
        for index in sorted(undecided):
            take(index, undecided[index])


def _encoded_for(target: Storage, x: Any) -> Any:
    """Return `x` with its chunks encoded where they are, as `target` would, if blocks line up."""
    grid, codec = target.grid, target.codec
    lined_up = isinstance(grid, TileGrid) and all(
        side % block == 0
        for sides, block in zip(x.chunks, grid.block_shape, strict=True)
        for side in sides[:-1]
    )
    if isinstance(x._meta, CompressedArray):
        if isinstance(codec, Lossless | Raw) or codec == x._meta._buffer.codec:
            return x
    elif isinstance(codec, Raw):
        return x
    if lined_up and x.ndim:
        return compress_chunks(
            x, codec=codec, block_shape=grid.block_shape, transposed=grid.transposed
        )
    # Rounding twice changes nothing, but a second pass through ZFP would add to the error.
    return compress_chunks(x, codec=codec) if codec.rounds(target.dtype) else x
