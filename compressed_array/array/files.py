"""Opening, creating, saving and loading the `Storage` in a file."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._options import current_options
from ..engine.flash_store import FlashStore
from ..engine.stats import Stats
from ..engine.storage import Storage
from ..engine.store import Store
from ..outofcore.file.blockfile import BlockFile
from ..outofcore.file.device import PathLike, open_device
from ..outofcore.file.errors import FileFormatError
from ..outofcore.file.placement import new_device
from ..outofcore.file.traffic import Traffic
from ..outofcore.sizes import parse_size
from . import lifetime
from .schema import Schema

_MAX_BATCH = 256


def _traffic(stats: Stats) -> Traffic:
    return Traffic(stats, lambda: current_options().memory)


def _vacated(path: PathLike) -> str:
    name = os.path.expanduser(os.fsdecode(path))
    lifetime.release_dropped(name)
    return name


@contextlib.contextmanager
def opening(path: PathLike, writable: bool, io: str | None, stats: Stats) -> Iterator[BlockFile]:
    """Yield the file at `path`, which stays open unless the block fails."""
    device = open_device(_vacated(path), writable, io)
    try:
        if writable:
            device.check_sole_writer()
        yield BlockFile(device, _traffic(stats))
    except BaseException:
        device.close()
        raise


def open_storage(
    path: PathLike, writable: bool, io: str | None, codec: Any, cache_bytes: int | str | None
) -> Storage:
    """Return the array in a file."""
    limit, stats = None if cache_bytes is None else parse_size(cache_bytes, "cache_bytes"), Stats()
    with opening(path, writable, io, stats) as file:
        schema = Schema.of_file(file)
        storage = schema.storage(file, schema.codec(codec), limit, stats)
        try:
            storage.coder.recall_history()
        except ValueError as error:
            raise FileFormatError(f"{file.name} is damaged: {error}") from error
    lifetime.watch(storage)
    return storage


@contextlib.contextmanager
def creating(path: PathLike, like: Storage, overwrite: bool, io: str | None) -> Iterator[Storage]:
    """Yield an unwritten array with the settings of `like`; then commit it and give it its name."""
    schema, stats = Schema.of_storage(like), Stats()
    description = {"array": schema.to_json()}
    with new_device(_vacated(path), overwrite, io) as device:
        file = BlockFile(device, _traffic(stats), like.grid.count)
        storage = schema.storage(file, like.codec, like.cache_bytes, stats)
        try:
            file.description = description
            yield storage
            storage.flush()
        except BaseException:
            storage.forget()
            file.close()
            raise
    lifetime.watch(storage)


@contextlib.contextmanager
def saving(path: PathLike, like: Storage) -> Iterator[Storage]:
    """Do as `creating`, and close. It replaces a file but not a device, which it can't restore."""
    overwrite = not Path(_vacated(path)).is_block_device()
    with creating(path, like, overwrite, None) as storage:
        yield storage
    assert isinstance(storage.store, FlashStore)
    lifetime.close(storage.store)


def _batches(store: Store) -> Iterator[list[int]]:
    """Yield the numbers of the written blocks in order, a few MiB at a time, reading ahead."""
    room = min(current_options().memory // 32, 2**22)

    def cut() -> Iterator[list[int]]:
        batch: list[int] = []
        nbytes = 0
        for index, size in store.sizes():
            batch.append(index)
            nbytes += size
            if nbytes >= room or len(batch) == _MAX_BATCH:
                yield batch
                batch, nbytes = [], 0
        yield batch

    for batch, following in itertools.pairwise(itertools.chain(cut(), [[]])):
        store.prefetch(batch + following)
        yield batch


def copy_blocks(source: Store, target: Store) -> None:
    """Move every written block across as it is, without decoding it."""
    for batch in _batches(source):
        target.put(batch, [block for block in source.get(batch) if block])
