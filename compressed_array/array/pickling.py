"""Pickles carry encoded blocks. They name the functions that restore them, which never change."""

from collections.abc import Sequence
from typing import Any

from ..engine.history import as_record, from_record
from ..engine.storage import Storage
from .buffer import Buffer
from .indexing import in_ram
from .storage_options import plan_storage

_BATCH = 256


def reduce_storage(storage: Storage, attributes: dict[str, Any]) -> tuple[Any, ...]:
    """Return what `__reduce__` returns for an array of blocks that won't change."""
    store, grid = storage.store, storage.grid
    indices = [index for index, _ in store.sizes()]
    tags, streams = bytearray(), []
    for start in range(0, len(indices), _BATCH):
        for tag, stream in filter(None, store.get(indices[start : start + _BATCH])):
            tags.append(tag)
            streams.append(bytes(stream))
    options = {
        "codec": storage.codec,
        "block_shape": grid.wanted_shape,
        "block_length": grid.wanted_length,
        "transposed": grid.transposed,
        "cache_bytes": storage.cache_bytes,
    }
    arguments = grid.shape, storage.dtype, options, storage.fill, indices, bytes(tags), streams
    state = {
        "rounding": as_record(storage.coder.history),
        "is_pinned": storage.is_pinned,
        "has_chosen_blocks": storage.has_chosen_blocks,
        "attrs": attributes,
    }
    return restore_v2, (state, *arguments)


def restore_v2(state: dict[str, Any], *arguments: Any) -> Any:
    storage = _blocks(*arguments)
    storage.is_pinned, storage.has_chosen_blocks = state["is_pinned"], state["has_chosen_blocks"]
    storage.coder.history = from_record(
        state["rounding"], storage.codec, storage.shape, storage.dtype
    )
    array = in_ram(Buffer(storage))
    array.attrs.update(state.get("attrs", {}))
    return array


restore_v2.__module__ = "compressed_array.core.pickling"


def restore_v1(*arguments: Any) -> Any:
    return in_ram(Buffer(_blocks(*arguments)))


def _blocks(
    shape: Any,
    dtype: Any,
    options: Any,
    fill: bytes,
    indices: Sequence[int],
    tags: bytes,
    streams: Sequence[bytes],
) -> Storage:
    storage = plan_storage(shape, dtype, options).in_ram(fill)
    storage.store.put(indices, list(zip(tags, streams, strict=True)))
    return storage
