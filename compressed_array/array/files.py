"""Opening, creating, saving and loading the `Storage` in a file."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._options import current_options
from .._threads import progress
from ..engine.flash_store import FlashStore
from ..engine.stats import Stats
from ..engine.storage import Storage
from ..engine.store import Store
from ..outofcore.file.blockfile import BlockFile
from ..outofcore.file.device import PathLike, open_device
from ..outofcore.file.layout import DATASET_VERSION
from ..outofcore.file.placement import new_device
from ..outofcore.file.sections import Blocks, Catalogue, Section, make_way
from ..outofcore.file.traffic import Traffic
from ..outofcore.sizes import parse_size
from . import lifetime
from .schema import Schema, invalid_description

_MAX_BATCH = 256


def _traffic(stats: Stats) -> Traffic:
    return Traffic(stats, lambda: current_options().memory)


def _vacated(path: PathLike, replacing: bool = False) -> str:
    name = os.path.expanduser(os.fsdecode(path))
    lifetime.release_dropped(name)
    if replacing:
        make_way(name)
    return name


@contextlib.contextmanager
def opening(path: PathLike, writable: bool, io: str | None, stats: Stats) -> Iterator[BlockFile]:
    """Yield the file at `path`, which stays open unless the block fails."""
    name = _vacated(path)
    preserving = writable and make_way(name)
    device = open_device(name, writable, io)
    try:
        if writable:
            device.check_sole_writer()
        yield BlockFile(device, _traffic(stats), preserving=preserving)
    except BaseException:
        device.close()
        raise


class Contents:
    """The arrays in an open file of either version. An array's file has one, with no name."""

    def __init__(self, file: BlockFile) -> None:
        self.file = file
        self.catalogue = Catalogue(file) if file.header.version == DATASET_VERSION else None
        if self.catalogue:
            self.dataset, self.records = (
                self.catalogue.description["dataset"],
                self.catalogue.records,
            )
        else:
            self.dataset, self.records = {}, [{"attrs": file.description.get("attrs", {})}]
        self._is_taken = False

    def open(self, number: int) -> tuple[Blocks, Schema]:
        """Return one array's blocks. The file stays open until they are closed."""
        self._is_taken = True
        blocks: Blocks = self.catalogue.section(number) if self.catalogue else self.file
        return blocks, Schema.of_file(blocks)

    def schema(self, number: int) -> Schema:
        return Schema.of_file(Section(self.catalogue, number) if self.catalogue else self.file)

    def choose(self, variable: str | None) -> int:
        """Return the number of the array with this name or, without one, of the only field."""
        names, path = [record.get("name") for record in self.records], self.file.name
        fields = [record.get("name") for record in self.records if not record.get("coordinate")]
        if variable is None and len(fields) == 1:
            variable = fields[0]
        elif not self.catalogue:
            raise ValueError(f"{path} holds one unnamed array, so it has no variable {variable!r}")
        elif variable not in names:
            problem = "holds a dataset" if variable is None else f"has no variable {variable!r}"
            raise ValueError(f"{path} {problem}: use xr.open_dataset, or variable= one of {names}")
        if "objects" in self.records[names.index(variable)]:
            raise TypeError(f"{variable!r} in {path} holds objects: use xr.open_dataset")
        return names.index(variable)

    def release(self) -> None:
        """Close the file, unless it has open blocks."""
        if self.catalogue:
            self.catalogue.release(self.catalogue)
        elif not self._is_taken:
            self.file.close()


def storage_in(
    blocks: Blocks, schema: Schema, codec: Any, limit: int | None, stats: Stats
) -> Storage:
    """Return the array that `blocks` hold, which nothing yet sees to flushing."""
    storage = schema.storage(blocks, schema.codec(codec), limit, stats)
    with invalid_description(blocks.name):
        storage.coder.recall_history()
    return storage


def open_storage(
    path: PathLike,
    writable: bool,
    io: str | None,
    codec: Any,
    cache_bytes: int | str | None,
    variable: str | None = None,
) -> Storage:
    """Return the array in a file."""
    limit, stats = None if cache_bytes is None else parse_size(cache_bytes, "cache_bytes"), Stats()
    with opening(path, writable, io, stats) as file:
        contents = Contents(file)
        storage = storage_in(*contents.open(contents.choose(variable)), codec, limit, stats)
        contents.release()
    lifetime.watch(storage)
    return storage


@contextlib.contextmanager
def saving_dataset(path: PathLike, dataset: dict[str, Any], overwrite: bool) -> Iterator[Catalogue]:
    """Yield the catalogue of a new file; then commit it, give it its name, and close it."""
    with (
        contextlib.ExitStack() as stack,
        new_device(_vacated(path, overwrite), overwrite, None) as device,
    ):
        file = BlockFile(device, _traffic(Stats()), 0, format_version=DATASET_VERSION)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(file.close)
            yield (catalogue := Catalogue(file, {"dataset": dataset, "variables": []}))
            catalogue.commit()
            stack.push(on_failure.pop_all())  # it stays locked until it has its name


def prepare_commit(storage: Storage) -> None:
    """Make all of a variable part of its file's next commit."""
    assert isinstance(storage.store, FlashStore)
    storage.write_back()
    storage.store.check_whole()
    storage.coder.record_history()
    storage.store.file.description |= {"array": Schema.of_storage(storage).to_json()}


@contextlib.contextmanager
def creating(path: PathLike, like: Storage, overwrite: bool, io: str | None) -> Iterator[Storage]:
    """Yield an unwritten array with the settings of `like`; then commit it and give it its name."""
    schema, stats = Schema.of_storage(like), Stats()
    description = {"array": schema.to_json()}
    with new_device(_vacated(path, overwrite), overwrite, io) as device:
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
    with progress(source.nbytes) as report:
        done = 0
        for batch in _batches(source):
            target.put(batch, blocks := [block for block in source.get(batch) if block])
            report(done := done + sum([len(stream) for _, stream in blocks]))
