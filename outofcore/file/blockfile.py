"""A file of numbered, opaque, checksummed blocks, changed by atomic commits."""

import contextlib
import dataclasses
import errno
import functools
import itertools
import json
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from ..sizes import round_up
from . import layout
from .attachments import Attachments, without_attachments
from .buffers import borrow, free_idle
from .device import Device
from .errors import DamagedBlockError, FileFormatError
from .layout import DATA_START, HEADER_SLOT, Entry, Header, checksum
from .reader import Reader, read_range
from .repack import repack
from .space import Space
from .table import OnDamage, Pages, Table, Tree
from .traffic import Traffic
from .versions import Version, as_previous, recall_previous
from .writer import Writer

Block: TypeAlias = tuple[int, bytes | memoryview]
"""A tag from 1 to 65535, and a stream."""

_WALK_BATCH = 1024


class BlockFile:
    """Thread-safe blocks on a device, with a JSON description that is committed with them.

    With `block_count`, it starts afresh on an empty device, and needs a description before its
    first commit. Otherwise it opens the last commit, and with `preserving` reuses no space below
    its end, for the sake of readers that have given up their lock.
    """

    def __init__(
        self,
        device: Device,
        traffic: Traffic,
        block_count: int | None = None,
        *,
        format_version: int = layout.ARRAY_VERSION,
        preserving: bool = False,
    ) -> None:
        self.device, self.name, self._traffic = device, device.name, traffic
        self.unusable: Exception | None = None
        self._unsynced: OSError | None = None
        self._lock = threading.RLock()
        self._reader = Reader(device, traffic)
        self._safe_slot = 0  # holds a durable header, so the other is written first
        self._superseded: list[Version] = []  # commits that a header on the device may still name
        self._headers_stale = False
        self.damaged_headers = 0
        self.header = (
            self._read_headers() if block_count is None else _blank(block_count, format_version)
        )
        self._space = Space(device, self.header)
        self._writer = Writer(device, self._space, traffic)
        read = functools.partial(_read_extent, self._writer, self._reader)
        self._pages = Pages(read, traffic.window, self._space.highest_end)
        self._attachments = Attachments(self.name, self._space, self._writer, read)
        self._table = Table(self._pages, self._space.retire)
        self._table.reset(Tree(self.header.root, self.header.block_count), self.header.stored_bytes)
        self._description = b""
        self.previous: Version | None = None
        """The commit before the last, if the last was made revocable."""
        if block_count is None:
            self._load()
        if preserving:
            self._space.set_aside(self.header.end)
        self._committed = self.version(), self._description
        _open_files.add(self)

    def _read_headers(self) -> Header:
        start = bytes(read_range(self.device, 0, DATA_START))
        self._traffic.counters.bytes_read += len(start)
        headers = layout.parse_headers(start, self.device.size(), self.name)
        newest = max(filter(None, headers), key=lambda header: header.generation)
        self._safe_slot, self.damaged_headers = headers.index(newest), headers.count(None)
        self._headers_stale = headers[0] != headers[1]
        return newest

    def is_outdated(self) -> bool:
        """Return whether another process has committed since this one read the headers."""
        try:
            start = bytes(read_range(self.device, 0, DATA_START))
            headers = layout.parse_headers(start, self.device.size(), self.name)
        except (OSError, ValueError):
            return False
        return any(header and header.generation > self.header.generation for header in headers)

    def _load(self) -> None:
        header = self.header
        try:
            self._description = self._reader.read_now(header.description)
            if checksum(self._description) != header.description.checksum:
                raise FileFormatError("its description fails its checksum")
            if not isinstance(self.description, dict):
                raise FileFormatError("its description is not a JSON object")
            if self.device.writable:
                if max(header.generation, header.epoch) > layout.MAX_COUNTER // 2:
                    raise FileFormatError("its header counts more commits than are possible")
                self._occupy()
        except (ValueError, RecursionError) as error:
            raise FileFormatError(f"{self.name} is damaged: {error}") from None
        if self._headers_stale and self.device.writable:
            # The older header names space that is about to be reused.
            self._sync()
            self._write_headers()

    def _occupy(self) -> None:
        """Find the free space, keeping what the description names if that is still there."""
        try:
            named = self.description
            attached = self._attachments.entries(named)
            self.previous, older = recall_previous(
                named.get("previous"), self.header, self._pages, self._space
            )
            self._space.occupy(itertools.chain(self._extents(), attached, older))
        except (ValueError, TypeError, LookupError, AttributeError):
            # A release that doesn't know those members has used their space since.
            self.previous, older = None, []
            self._space.occupy(self._extents())
            self.description = without_attachments(named)
        for entry in older:
            self._space.retire(entry)

    def attachments(self) -> list[bytes]:
        """Return the streams that are committed with the description."""
        with self._lock:
            self.check_usable(writing=False)
            return self._attachments.streams(self.description)

    def attach(self, kept: int, stream: bytes = b"") -> None:
        """Drop all attachments but the first `kept`, and add `stream` unless it is empty."""
        with self._lock:
            self.check_usable(writing=True)
            self.description, dropped = self._attachments.changed(self.description, kept, stream)
            for entry in dropped:
                self._space.retire(entry)

    def _extents(self) -> Iterator[Entry]:
        """Yield all that the last commit has on the device, and count its stored bytes afresh."""
        yield self.header.description
        stored_bytes = 0
        for index, entry in self._pages.walk(self._table.tree):
            stored_bytes += layout.ENTRY_SIZE + (0 if index is None else entry.length)
            if entry.offset:
                yield entry
        self._table.reset(self._table.tree, stored_bytes)

    def check_usable(self, writing: bool) -> None:
        """Raise if the file is closed, is a parent process's, or can't be written if `writing`."""
        if self.unusable is not None:
            raise type(self.unusable)(*self.unusable.args)
        if writing and not self.device.writable:
            raise ValueError(f"{self.name} is read-only; open it with mode='r+' to write")
        if writing and self._unsynced is not None:
            raise OSError(
                self._unsynced.errno,
                f"{self.name} failed to make earlier writes durable ({self._unsynced.strerror}); "
                "close it, and open it again at its last commit",
            )

    @property
    def stored_bytes(self) -> int:
        """The bytes of the present streams and of their table entries."""
        return self._table.stored_bytes

    @property
    def block_count(self) -> int:
        """The number of blocks, written or not."""
        return self._table.tree.block_count

    @property
    def description(self) -> Any:
        """A copy of the description. What is assigned becomes durable with the next commit."""
        return json.loads(self._description.decode())

    @description.setter
    def description(self, description: dict[str, Any]) -> None:
        self.check_usable(writing=True)
        text = json.dumps(description, separators=(",", ":")).encode()
        if len(text) > layout.MAX_DESCRIPTION:
            raise ValueError(f"the metadata takes {len(text)} bytes; the limit is 16 MiB")
        self._description = text

    def version(self) -> Version:
        """Return the present blocks, committed or not, in constant time."""
        with self._lock:
            self.check_usable(writing=False)
            return Version(self._table.freeze(), self.stored_bytes, self._space.pin())

    def _tree(self, version: Version | None) -> Tree:
        self.check_usable(writing=False)
        return self._table.tree if version is None else version.tree

    def get(self, indices: Sequence[int], version: Version | None = None) -> list[Block | None]:
        """Return the checked blocks, None for one never written; or raise DamagedBlockError."""
        with self._lock:
            entries = self.find(indices, version)
            if not self._writer.is_idle:
                unwritten = self._writer.read_unwritten
                entries = [entry and _held_inline(entry, unwritten(entry)) for entry in entries]
            requests = iter(self._reader.claim([e for e in entries if e and e.offset]))
        blocks: list[Block | None] = []
        current, data = None, memoryview(b"")
        for index, entry in zip(indices, entries, strict=True):
            if entry is None:
                blocks.append(None)
                continue
            stream: bytes | memoryview
            tag, length, offset, _, expected, stream = entry
            if offset:
                if (request := next(requests)) is not current:
                    current = request
                    try:
                        data = request.job.result()
                    except (OSError, ValueError):
                        data = memoryview(b"")
                stream = data[offset - request.start : offset - request.start + length]
            intact = checksum(stream) == expected
            blocks.append((tag, stream) if intact else self._get_again(index, version))
        return blocks

    def _get_again(self, index: int, version: Version | None) -> Block | None:
        """Tell damage from a block that was replaced, or a file closed, during an unlocked read."""
        with self._lock:
            (entry,) = self.find([index], version)
            if entry is None:
                return None
            try:
                stream = _read_extent(self._writer, self._reader, entry)
            except OSError as error:
                raise DamagedBlockError(index, f"the device fails to read it ({error})") from error
        if len(stream) < entry.length:
            raise DamagedBlockError(index, "the file is truncated before its end")
        if checksum(stream) != entry.checksum:
            raise DamagedBlockError(index, "it fails its checksum")
        return entry.tag, stream

    def find(self, indices: Sequence[int], version: Version | None = None) -> list[Entry | None]:
        """Return the blocks' entries, reading no stream; or raise DamagedBlockError."""
        with self._lock:
            return self._pages.find(self._tree(version), indices)

    def prefetch(self, indices: Sequence[int], version: Version | None = None) -> None:
        """Start reading blocks that are wanted soon."""
        with self._lock, contextlib.suppress(DamagedBlockError):  # `get` will report it
            if self.unusable is not None:
                return
            found = self.find(indices, version)
            entries = [entry for entry in found if entry and entry.offset]
            if not self._writer.is_idle:
                unwritten = self._writer.read_unwritten
                entries = [entry for entry in entries if unwritten(entry) is None]
            self._reader.hint(entries)

    def entries(
        self,
        version: Version | None = None,
        on_damage: OnDamage | None = None,
        within: range | None = None,
    ) -> Iterator[tuple[int, Entry]]:
        """Yield the number and entry of each written block, in order, reading no stream."""
        version = version or self.version()
        walk = self._pages.walk(version.tree, on_damage=on_damage, within=within)
        while True:
            with self._lock:
                self.check_usable(writing=False)
                try:
                    batch = list(itertools.islice(walk, _WALK_BATCH))
                except FileFormatError as error:
                    raise FileFormatError(f"{self.name} is damaged: {error}") from None
            if not batch:
                return
            yield from ((index, entry) for index, entry in batch if index is not None)

    def put(self, indices: Sequence[int], blocks: Sequence[Block]) -> None:
        """Replace blocks, in space that no commit or version uses."""
        lengths = [len(stream) for _, stream in blocks]
        if max(lengths, default=0) > layout.MAX_STREAM:
            raise ValueError("a block of 4 GiB or more can't be stored; use a smaller block_shape")
        checksums, batch = [checksum(stream) for _, stream in blocks], sum(lengths)
        with self._lock:
            self.check_usable(writing=True)
            for index, (tag, stream), digest in zip(indices, blocks, checksums, strict=True):
                if len(stream) <= layout.MAX_INLINE:
                    entry = Entry(tag, len(stream), 0, self._space.epoch, digest, bytes(stream))
                else:
                    entry = self._writer.append(tag, stream, digest, batch)
                self._table.set(index, entry)
            if self._table.draft_bytes > self._traffic.window():
                self._save_table()

    def discard(self, blocks: range) -> None:
        """Make these blocks never written."""
        with self._lock:
            self.check_usable(writing=True)
            for index, _ in self.entries(within=blocks) if blocks else ():
                self._table.remove(index)

    def resize(self, block_count: int) -> None:
        """Drop the last blocks, or add some that were never written."""
        with self._lock:
            self.discard(range(block_count, self.block_count))
            self._table.resize(block_count)

    def _save_table(self) -> Entry | None:
        repack(self._table, self.device.sector, self._move)
        self._writer.seal()  # so that pages fill small holes instead of splitting a block's
        return self._table.save(lambda page, digest: self._writer.append(0, page, digest))

    def _move(self, entry: Entry) -> Entry:
        stream = _read_extent(self._writer, self._reader, entry).ljust(entry.length)
        return self._writer.append(entry.tag, stream, entry.checksum)  # damage stays detectable

    def commit(self, revocable: bool = False) -> None:
        """Make the blocks and the description durable, all or nothing.

        If `revocable`, the blocks of the commit before stay, as `previous`, until the next one.
        """
        with self._lock:
            self.check_usable(writing=self.device.writable)
            if not self.device.writable:
                return
            last, last_description = self._committed
            is_resized = self.block_count != last.tree.block_count
            is_written = self._table.tree.root is not last.root
            if is_resized or is_written or self._description != last_description:
                self._prepare_commit(revocable)
            if self._headers_stale:
                self._write_headers()

    def _prepare_commit(self, revocable: bool) -> None:
        """Get everything but the headers onto the device, and adopt it as the last commit."""
        root, last = self._save_table(), self._committed[0]
        if revocable:
            self.description |= {"previous": as_previous(last, self.header, self.block_count)}
        text, old = self._description, self.header.description
        description = old
        if text != self._committed[1]:
            description = self._writer.append(0, text, checksum(text))
        try:
            self._writer.drain()
            self._sync()
        except OSError:
            if description is not old:
                self._space.retire(description)
            raise
        version, end = self.version(), self._end()
        header = Header(
            os.urandom(16),
            self.header.generation + 1,
            version.pin.epoch,
            end,
            self.block_count,
            min(max(version.stored_bytes, 0), end),  # Ctrl-C may have cut the count short
            root,
            description,
            self.header.version,
        )
        self._superseded += [last, *filter(None, [self.previous])]
        self.previous = last if revocable else None
        self._headers_stale, self.header, self._committed = True, header, (version, text)
        if description is not old:
            self._space.retire(old, last.pin)

    def _write_headers(self) -> None:
        """Switch to `header`, then mirror it, so that damage to one never revives an old commit."""
        slot = borrow(HEADER_SLOT)
        slot[:] = self.header.pack().ljust(HEADER_SLOT, b"\0")
        for _ in range(2):
            self.device.write(slot, (1 - self._safe_slot) * HEADER_SLOT)
            self._traffic.counters.bytes_written += HEADER_SLOT
            self._sync()
            self._safe_slot = 1 - self._safe_slot
        self._headers_stale = False
        self._superseded.clear()

    def _sync(self) -> None:
        try:
            self.device.sync()
        except OSError as error:
            # The system may have dropped the writes, and a second try would then succeed in vain.
            self._unsynced = OSError(error.errno, error.strerror)
            raise

    def rollback(self) -> None:
        """Forget every change since the last commit."""
        with self._lock:
            version, description = self._committed
            attached = self._attachments.entries(self.description) if self.device.writable else []
            self.restore(version)
            self._description = description
            for entry in attached:
                if entry.birth > version.pin.epoch:
                    self._space.retire(entry)

    def restore(self, version: Version) -> None:
        """Make an earlier version's blocks the present ones. It needs no space, and no commit."""
        with self._lock:
            self.check_usable(writing=False)
            self._writer.settle()
            newer = [entry for _, entry in self._pages.walk(self._table.tree, version.pin.epoch)]
            self._space.revive(version.pin)
            self._table.reset(version.tree, version.stored_bytes)
            for entry in newer:
                self._space.retire(entry)

    def close(self) -> None:
        """Release the device without committing. Versions can't be read afterwards."""
        with self._lock:
            if self.unusable is not None:
                return
            self.unusable = ValueError(f"{self.name} is closed")
            try:
                self._writer.settle()
                if self.device.writable and not self._headers_stale and self._unsynced is None:
                    self._trim()
            finally:
                self.device.close()
                self._reader.forget()
                free_idle()

    def _end(self) -> int:
        self._space.collect()
        # The last sector is short if the file comes from a device with smaller ones.
        return min(round_up(self._space.end, self.device.sector), self.device.size())

    def _trim(self) -> None:
        if self.header.generation and (end := self._end()) < self.header.end:
            stored_bytes = min(self.header.stored_bytes, end)
            self.header = dataclasses.replace(self.header, end=end, stored_bytes=stored_bytes)
            self._write_headers()
        self.device.trim(self.header.end)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._reader.forget()
        if self.device.writable and self.unusable is None:
            self.unusable = OSError(
                errno.EBUSY,
                f"{self.name} is open for writing in the parent process, so a forked child can't "
                "use it; return the values and assign them in the parent, or use threads",
            )
            self.device.close()


def _blank(block_count: int, version: int) -> Header:
    return Header(b"", 0, 0, DATA_START, block_count, 0, None, Entry(0, 0, 0, 0, 0), version)


def _held_inline(entry: Entry, stream: bytes | None) -> Entry:
    return entry if stream is None else entry._replace(offset=0, inline=stream)


def _read_extent(writer: Writer, reader: Reader, entry: Entry) -> bytes:
    if not entry.offset:
        return entry.inline
    return writer.read_unwritten(entry) or reader.read_now(entry)


_open_files: weakref.WeakSet[BlockFile] = weakref.WeakSet()


def _after_fork() -> None:
    for file in _open_files:
        file._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
