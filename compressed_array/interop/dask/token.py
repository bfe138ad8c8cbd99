"""The name by which Dask knows an array: it changes with the values, and reads none from flash."""

import itertools
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

import xxhash

from ...array.array import CompressedArray
from ...array.results import is_small
from ...engine.flash_store import FlashCopy
from ...engine.grid import automatic_block_shape
from ...engine.source import Source
from ...engine.storage import Storage
from ...engine.store import Store
from ...outofcore.file.versions import Version
from ...plan.sources import fetch
from ...plan.tiles import Tiles

_BATCH = 256
_names: weakref.WeakKeyDictionary[Source, bytes] = weakref.WeakKeyDictionary()


def token(array: CompressedArray) -> tuple[Any, ...]:
    """Return what `__dask_tokenize__` does."""
    buffer, digest = array._buffer, xxhash.xxh3_128()
    parts: Iterator[bytes | memoryview]
    if is_small(array.shape, array.itemsize) and not buffer.readable().on_flash:
        parts = _values(array._source())
    else:
        digest.update(repr(array._layout).encode())
        if (storage := buffer.storage) is not None:
            parts = _blocks(storage.snapshot())
        elif (cell := buffer.readable()).on_flash:
            # An expression's values never change, but reading them could take hours.
            parts = iter([_names.setdefault(cell, uuid.uuid4().bytes)])
        else:
            parts = _values(array._source())
    for part in parts:
        digest.update(part)
    return "CompressedArray", array.shape, repr(array.dtype), repr(buffer.codec), digest.hexdigest()


def _values(source: Source) -> Iterator[bytes]:
    for region in Tiles(source.shape, automatic_block_shape(source.shape, source.width)):
        yield fetch(source, region).tobytes()


def _blocks(storage: Storage) -> Iterator[bytes | memoryview]:
    grid = storage.grid
    layout = grid.shape, grid.block_shape, grid.block_length, grid.transposed
    yield repr((layout, storage.dtype, storage.fill)).encode()
    yield from _streams(storage.store)


def _streams(store: Store) -> Iterator[bytes | memoryview]:
    if isinstance(store, FlashCopy):
        if isinstance(place := store._snapshot.place(), Version):
            for index, entry in store._snapshot.store.file.entries(place):
                yield repr((index, entry.tag, entry.length, entry.checksum, entry.inline)).encode()
        else:
            yield from _streams(place)
        yield b"changed, and dropped from %d" % store._stop
        store = store._changes
    sizes = store.sizes()
    while batch := [index for index, _ in itertools.islice(sizes, _BATCH)]:
        for index, (tag, stream) in zip(batch, filter(None, store.get(batch)), strict=True):
            yield repr((index, tag, len(stream))).encode()
            yield stream
