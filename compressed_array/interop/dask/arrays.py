"""`to_dask` and `compress_chunks`. Importing this module doesn't import Dask."""

import functools
import itertools
import math
import pickle
from typing import Any, Unpack

from ..._extras import require
from ...array.array import CompressedArray
from ...array.flash import MappedFlashArray
from ...array.inputs import is_dask_array
from ...array.storage_options import StorageOptions, names_codec, plan_storage
from ...codecs.fills import lone_value
from ...engine.regions import Region, whole
from .chunks import chunk_regions, cut, meta_of
from .tasks import carried


def to_dask(a: CompressedArray, chunks: Any = "auto") -> Any:
    """Return a Dask array of today's values of `a`, whose chunks are compressed with its codec.

    Chunks that are whole blocks of `a` share its encoded blocks. From a `MappedFlashArray` that is
    open read-only, each worker reads its own chunks, by the file's path.

    Parameters
    ----------
    a : CompressedArray or MappedFlashArray
    chunks : int, tuple, dict or str, optional
        As for ``dask.array.from_array``. By default, and where a size in bytes is given, a chunk
        is whole blocks.

    Examples
    --------
    >>> d = ca.to_dask(ca.ones((1000, 1000), tolerance=1e-3), chunks=500)
    >>> d.numblocks, float(d.sum().compute())
    ((2, 2), 1000000.0)
    >>> ca.asarray(d).tolerance
    0.001
    """
    da, dask = require("dask.array", "dask"), require("dask", "dask")
    if not isinstance(a, CompressedArray):
        raise TypeError(
            f"to_dask takes a compressed array, not {type(a).__name__}; "
            "compress_chunks takes a Dask array"
        )
    sides = _chunks_of_blocks(a, chunks)
    regions = chunk_regions(sides)
    graph: dict[Any, Any] = {}
    if isinstance(a, MappedFlashArray) and not a._store.file.device.writable:
        # As bytes, so that the scheduler never opens the file.
        reference = pickle.dumps(a)
        name = "read-flash-" + dask.base.tokenize(reference, sides)
        task = carried(_read_flash)
        for index, region in regions.items():
            graph[name, *index] = (functools.partial(task, reference, region),)
    elif a._buffer.is_deferred or a._buffer.readable().on_flash:
        # Perhaps too large for RAM, so cut when computed.
        frozen = CompressedArray._from_buffer(a._buffer.copy())._view(a._layout)
        name, task = "cut-" + dask.base.tokenize(a, sides), carried(cut)
        graph["whole-" + name] = frozen
        for index, region in regions.items():
            graph[name, *index] = (functools.partial(task, region=region), "whole-" + name)
    else:
        name = "compressed-" + dask.base.tokenize(a, sides)
        graph = {(name, *index): cut(a, region) for index, region in regions.items()}
    return da.Array(graph, name, sides, meta=meta_of(a.ndim, a.dtype, a._buffer.codec))


def _chunks_of_blocks(a: CompressedArray, chunks: Any) -> tuple[tuple[int, ...], ...]:
    """Return Dask's chunks, with the sides that it chose itself rounded to whole blocks."""
    normalize = functools.partial(
        require("dask.array", "dask").core.normalize_chunks, shape=a.shape, dtype=a.dtype
    )
    sides = list(normalize(chunks))
    if isinstance(chunks, dict):
        given = [chunks.get(axis, chunks.get(axis - a.ndim)) for axis in range(a.ndim)]
    else:
        given = list(chunks) if isinstance(chunks, tuple | list) else [chunks] * a.ndim
    for axis, asked, block in zip(itertools.count(), given[: a.ndim], a.block_shape):
        if isinstance(asked, str) and len(sides[axis]) > 1:
            sides[axis] = max(1, sides[axis][0] // block) * block
    return tuple(normalize(tuple(sides)))


def _read_flash(reference: bytes, region: Region) -> CompressedArray:
    with pickle.loads(reference) as f:
        return cut(f, region)


def compress_chunks(x: Any, **storage: Unpack[StorageOptions]) -> Any:
    """Return a Dask array whose chunks are those of `x`, each compressed where it is computed.

    Parameters
    ----------
    x : dask.array.Array
    **storage
        As for `CompressedArray`, for each chunk. With no codec or tolerance, compressed chunks
        keep their codec, and the others become lossless.

    Examples
    --------
    >>> import dask.array as da
    >>> d = ca.compress_chunks(da.linspace(0, 1, 4, chunks=2), tolerance=0.125)
    >>> d.compute().tolist()
    [0.0, 0.25, 0.75, 1.0]
    """
    dask = require("dask", "dask")
    if not is_dask_array(x):
        raise TypeError(
            f"compress_chunks takes a Dask array, not {type(x).__name__}; "
            "to_dask takes a compressed one"
        )
    # Refuse bad options now, not in every task.
    largest = tuple([1 if math.isnan(side) else side for side in x.chunksize])
    codec = plan_storage(largest, x.dtype, storage, lambda: (0.0, 1.0)).codec
    if not names_codec(storage) and isinstance(x._meta, CompressedArray):
        codec = x._meta._buffer.codec
    return x.map_blocks(
        functools.partial(carried(_compress), storage),
        name="compress-" + dask.base.tokenize(x, storage),
        meta=meta_of(x.ndim, x.dtype, codec),
    )


def _compress(storage: StorageOptions, chunk: Any) -> CompressedArray:
    if isinstance(chunk, CompressedArray) and not storage:
        return cut(chunk, whole(chunk.shape))
    if not (names_codec(storage) and (lone := lone_value(chunk))):
        return CompressedArray(chunk, **storage)
    # Only the other chunks could tell whether this is a fill.
    codec = plan_storage(chunk.shape, chunk.dtype, storage, lambda: (0.0, 0.0)).codec
    keeping: Any = storage | {"tolerance": None, "codec": codec.keeping(lone)}
    return CompressedArray(chunk, **keeping)
