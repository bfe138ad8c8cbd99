"""Encoded blocks in a file, and cheap copies of them."""

import functools
import gc
import heapq
import itertools
import operator
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import xxhash

from ..codecs.base import Encoded
from ..outofcore.file.attributes import attributes_from_json, attributes_to_json
from ..outofcore.file.errors import DamagedBlockError, FileFormatError
from ..outofcore.file.layout import Entry
from ..outofcore.file.sections import Blocks
from ..outofcore.file.versions import Version
from ..outofcore.limits import available_memory
from ..outofcore.sizes import format_size
from .attributes import Attributes
from .grid import MAX_BLOCKS
from .store import RamStore, Store

_RESCUE_BATCH = 16
_WORTH_A_GLANCE, _WORTH_COLLECTING = 2**16, 2**26

_Refusals = dict[int, tuple[int | None, str | None]]
"""The error number and cause of each block whose last write failed."""


class FlashStore:
    """The store over a `BlockFile`. `locate(index)` words a block's region for messages."""

    def __init__(self, file: Blocks, locate: Callable[[int], str]) -> None:
        self.file, self._locate = file, locate
        self._snapshots: weakref.WeakValueDictionary[Any, _Snapshot] = weakref.WeakValueDictionary()
        self._refused: _Refusals = {}
        self._closing = threading.RLock()
        self._attributes: Attributes | None = None

    @property
    def nbytes(self) -> int:
        return self.file.stored_bytes

    def get(self, indices: Sequence[int], version: Version | None = None) -> list[Encoded | None]:
        try:
            return self.file.get(indices, version)
        except DamagedBlockError as error:
            raise self._with_region(error) from None

    def lengths(self, indices: Sequence[int], version: Version | None = None) -> list[int | None]:
        try:
            return [entry.length if entry else None for entry in self.file.find(indices, version)]
        except DamagedBlockError as error:
            raise self._with_region(error) from None

    def _with_region(self, error: DamagedBlockError) -> FileFormatError:
        if self.file.is_outdated():
            return FileFormatError(f"{self.file.name} has been rewritten since it was opened")
        return FileFormatError(
            f"{self.file.name} is damaged in block {error.index}, "
            f"region {self._locate(error.index)}: {error.cause}"
        )

    def put(self, indices: Sequence[int], blocks: Sequence[Encoded]) -> None:
        try:
            self.file.put(indices, blocks)
        except OSError as error:
            self._refused.update(dict.fromkeys(indices, (error.errno, error.strerror)))
            raise
        for index in indices if self._refused else ():
            self._refused.pop(index, None)

    def check_whole(self) -> None:
        """Raise if a write since the last commit was cut short, and has not been made again."""
        for number, cause in list(self._refused.values())[:1]:
            raise OSError(
                number, f"{self.file.name} stays at its last commit, since a write failed: {cause}"
            )

    def prefetch(self, indices: Sequence[int]) -> None:
        self.file.prefetch(indices)

    def sizes(self) -> Iterator[tuple[int, int]]:
        return ((index, entry.length) for index, entry in self.file.entries())

    def copy(self) -> "FlashCopy":
        version = self.file.version()
        key = id(version.root), self.file.block_count
        if self.nbytes > _WORTH_A_GLANCE and set(self._snapshots) - {key}:
            gc.collect(1)  # the collector can't see that young garbage holds room in the file
        # A snapshot keeps its root alive, so the same id means the same blocks.
        snapshot = self._snapshots.setdefault(key, _Snapshot(self, version))
        return FlashCopy(snapshot, RamStore(), self._refused.copy())

    def restore(self, copy: "Store") -> None:
        """Have the blocks of an earlier, unwritten `copy()` again, even on a full device.

        Nothing is committed, and the metadata stays as it is.
        """
        assert isinstance(copy, FlashCopy)
        self.file.restore(copy.version_of(self))
        self._refused = copy.refused.copy()

    def check_usable(self, writing: bool) -> None:
        self.file.check_usable(writing)

    def commit(self, revocable: bool = False) -> None:
        try:
            self.record_attributes()
        finally:  # an attribute that was spoiled in place is no reason to lose values
            self.file.commit(revocable)
            self._refused.clear()

    @property
    def attributes(self) -> Attributes:
        """The values that are committed with the blocks."""
        if self._attributes is None:
            stored = attributes_from_json(self.file.description.get("attrs", {}))
            self._attributes = Attributes(stored, functools.partial(self.file.check_usable, True))
        return self._attributes

    def record_attributes(self) -> None:
        """Make the attributes, as they are now, part of the next commit."""
        if self._attributes is not None and self.file.device.writable:
            description, stored = self.file.description, attributes_to_json(self._attributes)
            if stored or "attrs" in description:
                self.file.description = description | {"attrs": stored}

    def resize(self, count: int) -> None:
        self.file.resize(count)
        self._refused = {index: cause for index, cause in self._refused.items() if index < count}

    def rollback(self) -> None:
        """Forget all blocks and metadata since the last commit. Copies keep their values."""
        self.file.rollback()
        self._refused.clear()

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the JSON-compatible map that is committed with the blocks."""
        return dict(self.file.description.get("metadata", {}))

    def set_metadata(self, key: str, value: Any) -> None:
        """Set one key or, with None, remove it, as part of the next commit."""
        metadata = self.metadata | {key: value}
        if value is None:
            del metadata[key]
        self.file.description |= {"metadata": metadata}

    def digest(self) -> str:
        """Return a name for the present blocks, from their checksums and without reading them."""
        digest = xxhash.xxh3_128()
        for index, entry in self.file.entries():
            digest.update(b"%d %d %d," % (index, entry.tag, entry.checksum))
        return digest.hexdigest()

    @property
    def has_copies(self) -> bool:
        """Whether any copy still reads from the file."""
        return bool(self._snapshots)

    def close(self) -> None:
        """Bring live copies into RAM and release the file, without committing."""
        with self._closing:
            try:
                if self.file.unusable is None:
                    self._rescue_copies()
            finally:
                self._snapshots.clear()
                self.file.close()

    def _rescue_copies(self) -> None:
        if any(snapshot.nbytes > _WORTH_COLLECTING for snapshot in self._snapshots.values()):
            gc.collect()  # it may be only garbage
        streams: dict[Entry, bytes] = {}
        for snapshot in sorted(self._snapshots.values(), key=operator.attrgetter("nbytes")):
            snapshot.leave_file(streams)


class _Snapshot:
    """One version of a file's blocks: on the device, then after `close` in RAM or lost."""

    def __init__(self, store: FlashStore, version: Version) -> None:
        self.nbytes, self.block_count = version.stored_bytes, store.file.block_count
        self.store = store
        self._place: Version | RamStore | Exception = version

    def place(self) -> Version | RamStore:
        place = self._place
        if isinstance(place, Exception):
            raise type(place)(*place.args)
        if isinstance(place, Version):
            self.store.check_usable(writing=False)
        return place

    def get(self, indices: Sequence[int]) -> list[Encoded | None]:
        place = self._place
        if isinstance(place, Version):
            try:
                return self.store.get(indices, place)
            except ValueError:
                if self._place is place:  # otherwise another thread has just closed the file
                    raise
        rescued = self.place()
        assert isinstance(rescued, RamStore)
        return rescued.get(indices)

    def sizes(self) -> Iterator[tuple[int, int]]:
        if isinstance(place := self.place(), RamStore):
            return place.sizes()
        return ((index, entry.length) for index, entry in self.store.file.entries(place))

    def lengths(self, indices: Sequence[int]) -> list[int | None]:
        if isinstance(place := self.place(), RamStore):
            return place.lengths(indices)
        return self.store.lengths(indices, place)

    def leave_file(self, streams: dict[Entry, bytes]) -> None:
        """Move to RAM, sharing `streams` with the other snapshots; or record why not."""
        assert isinstance(self._place, Version)
        name, known = self.store.file.name, len(streams)
        try:
            self._place = self._read_all(self._place, streams)
        except MemoryError:
            while len(streams) > known:
                streams.popitem()
            self._place = MemoryError(
                f"this array was a copy or deferred result of {name}, and its "
                f"{format_size(self.nbytes)} didn't fit in RAM when that was closed; "
                "use it, or store it in another MappedFlashArray, before close()"
            )
        except OSError as error:
            self._place = type(error)(*error.args)

    def _read_all(self, version: Version, streams: dict[Entry, bytes]) -> RamStore:
        file, rescued = self.store.file, RamStore()
        needed = sum(entry.length for _, entry in file.entries(version) if entry not in streams)
        if needed > available_memory() // 2:
            raise MemoryError
        entries = file.entries(version)
        while batch := dict(itertools.islice(entries, _RESCUE_BATCH)):
            missing = [index for index, entry in batch.items() if entry not in streams]
            for index, block in zip(missing, self.store.get(missing, version), strict=True):
                assert block is not None
                streams[batch[index]] = bytes(block[1])
            rescued.put(list(batch), [(entry.tag, streams[entry]) for entry in batch.values()])
        return rescued


class FlashCopy:
    """A snapshot of a `FlashStore`, under the copy's own writes in RAM."""

    _stop = MAX_BLOCKS
    """The snapshot's blocks from here on have been dropped."""

    def __init__(self, snapshot: _Snapshot, changes: RamStore, refused: _Refusals) -> None:
        self._snapshot, self._changes, self.refused = snapshot, changes, refused

    def version_of(self, store: FlashStore) -> Version:
        """Return the version of the store's file that has just these blocks."""
        store.check_usable(writing=False)
        if self._snapshot.store is not store or any(self._changes.sizes()):
            raise ValueError(f"this is not an unchanged copy of {store.file.name}")
        version = self._snapshot.place()
        assert isinstance(version, Version)
        return version

    @property
    def nbytes(self) -> int:
        return self._snapshot.nbytes + self._changes.nbytes

    def get(self, indices: Sequence[int]) -> list[Encoded | None]:
        changed = self._changes.get(indices)
        rest = self._unchanged(indices, changed)
        if len(rest) == len(indices):
            return self._snapshot.get(indices)
        unchanged = dict(zip(rest, self._snapshot.get(rest), strict=True))
        return [block or unchanged.get(i) for i, block in zip(indices, changed, strict=True)]

    def _unchanged(self, indices: Sequence[int], changed: Sequence[object]) -> list[int]:
        pairs = zip(indices, changed, strict=True)
        return [index for index, block in pairs if block is None and index < self._stop]

    @property
    def origin(self) -> FlashStore:
        return self._snapshot.store

    def resize(self, count: int) -> None:
        self._stop = min(self._stop, count, self._snapshot.block_count)
        self._changes.resize(count)

    def put(self, indices: Sequence[int], blocks: Sequence[Encoded]) -> None:
        self._changes.put(indices, blocks)

    def prefetch(self, indices: Sequence[int]) -> None:
        if isinstance(place := self._snapshot.place(), Version):
            rest = self._unchanged(indices, self._changes.get(indices))
            self._snapshot.store.file.prefetch(rest, place)

    def sizes(self) -> Iterator[tuple[int, int]]:
        number = operator.itemgetter(0)
        old = itertools.takewhile(lambda size: size[0] < self._stop, self._snapshot.sizes())
        both = heapq.merge(self._changes.sizes(), old, key=number)
        return (next(sizes) for _, sizes in itertools.groupby(both, number))

    def lengths(self, indices: Sequence[int]) -> list[int | None]:
        changed = self._changes.lengths(indices)
        rest = self._unchanged(indices, changed)
        old = dict(zip(rest, self._snapshot.lengths(rest), strict=True))
        return [old.get(index, new) for index, new in zip(indices, changed, strict=True)]

    def copy(self) -> "FlashCopy":
        twin = FlashCopy(self._snapshot, self._changes.copy(), self.refused)
        twin._stop = self._stop
        return twin

    def restore(self, copy: Store) -> None:
        assert isinstance(copy, FlashCopy)
        self._changes.restore(copy._changes)
        self._stop = copy._stop

    def check_usable(self, writing: bool) -> None:
        self._snapshot.place()

    def commit(self) -> None:
        pass
