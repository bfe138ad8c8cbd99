"""Pickles carry encoded blocks. They name `restore_v1`, so it never moves or changes."""

from collections.abc import Sequence
from typing import Any

from ..engine.storage import Storage
from .buffer import Buffer
from .indexing import in_ram
from .storage_options import plan_storage

_BATCH = 256


def reduce_storage(storage: Storage) -> tuple[Any, ...]:
    """Return what `__reduce__` returns for an array of these blocks."""
    store, grid = storage.snapshot().store, storage.grid
    indices = [index for index, _ in store.sizes()]
    tags, streams = bytearray(), []
    for start in range(0, len(indices), _BATCH):
        for tag, stream in filter(None, store.get(indices[start : start + _BATCH])):
            tags.append(tag)
            streams.append(bytes(stream))
    options = {
        "codec": storage.codec,
        "block_shape": None if grid.block_length else grid.block_shape,
        "block_length": grid.block_length,
        "transposed": grid.transposed,
        "cache_bytes": storage.cache_bytes,
    }
    return restore_v1, (
        grid.shape,
        storage.dtype,
        options,
        storage.fill,
        indices,
        bytes(tags),
        streams,
    )


def restore_v1(
    shape: Any,
    dtype: Any,
    options: Any,
    fill: bytes,
    indices: Sequence[int],
    tags: bytes,
    streams: Sequence[bytes],
) -> Any:
    storage = plan_storage(shape, dtype, options).in_ram(fill)
    storage.store.put(indices, list(zip(tags, streams, strict=True)))
    return in_ram(Buffer(storage))
