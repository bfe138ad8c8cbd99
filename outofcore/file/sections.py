"""The variables of a dataset's file, each of which acts as a block file of its own."""

import copy
import dataclasses
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from .blockfile import Block, BlockFile
from .errors import DamagedBlockError, FileFormatError
from .layout import Entry, Header
from .table import OnDamage
from .versions import Version

SECTION_BLOCKS = 2**42
"""The block numbers that each variable has: one whole subtree of the table."""

_KINDS = {"name": str, "dims": list, "coordinate": bool, "stored_bytes": int, "array": dict}

_yielding: weakref.WeakSet[BlockFile] = weakref.WeakSet()


def yield_to_writers(file: BlockFile) -> None:
    """Have a read-only file give up its lock when this process comes to write."""
    _yielding.add(file)


def make_way(path: str) -> bool:
    """Unlock the yielding readers of `path`; return whether a writer must preserve their blocks."""
    readers = [file for file in list(_yielding) if not file.unusable and file.device.is_at(path)]
    for file in readers:
        file.device.unlock()
    return bool(readers)


class Catalogue:
    """A dataset's description, and its file, which is closed with the last of its sections."""

    def __init__(self, file: BlockFile, description: dict[str, Any] | None = None) -> None:
        """Start from `description` in a new file, or else check that of the file."""
        self.file, self.description = file, description or file.description
        if description:
            file.description = description
        self._open: weakref.WeakSet[object] = weakref.WeakSet([self])
        if problem := self._problem():
            raise FileFormatError(f"{file.name} is damaged: its description is invalid ({problem})")

    def _problem(self) -> str | None:
        records = self.description.get("variables")
        if not isinstance(self.description.get("dataset"), dict):
            return "'dataset' is missing"
        if not isinstance(records, list) or len(records) * SECTION_BLOCKS != self.file.block_count:
            return "the variables don't match the header's count of blocks"
        for record in records:
            for key, kind in _KINDS.items():
                if not isinstance(record, dict) or type(record.get(key)) is not kind:
                    return f"a variable's {key!r} is missing, or of the wrong type"
            if not all(isinstance(name, str) for name in record["dims"]):
                return "a dimension's name is not a string"
            if not 0 <= record["stored_bytes"] <= self.file.header.end:
                return "a variable's size is impossible"
        return "two variables have one name" if len(set(self.names)) < len(records) else None

    @property
    def records(self) -> list[dict[str, Any]]:
        """What is known of each variable, as of its section's last `save`."""
        return self.description["variables"]  # type: ignore[no-any-return]

    @property
    def names(self) -> list[str]:
        return [record["name"] for record in self.records]

    def add(self, record: dict[str, Any]) -> "Section":
        """Return the section of a new variable, which has no blocks yet."""
        self.file.resize((len(self.records) + 1) * SECTION_BLOCKS)
        self.records.append(record | {"stored_bytes": 0})
        return self.section(len(self.records) - 1)

    def section(self, number: int) -> "Section":
        """Return a variable's blocks. Only the latest section that was asked for may be written."""
        self._open.add(section := Section(self, number))
        return section

    def commit(self, revocable: bool = False) -> None:
        """Commit the blocks, and the records and attributes as they are here."""
        own = {key: self.description[key] for key in ("dataset", "variables")}
        self.file.description |= own
        self.file.commit(revocable)

    def release(self, user: object) -> None:
        """Let go of the file, on behalf of a section or of the catalogue itself."""
        self._open.discard(user)
        if not self._open:
            self.file.close()


class Section:
    """One variable's blocks, numbered from 0, with the methods of a `BlockFile`.

    Its description is the variable's record, which has the members of an array file's.
    """

    block_count = SECTION_BLOCKS
    """Past this, blocks are ignored. Whoever knows the variable's grid narrows it."""

    def __init__(self, catalogue: Catalogue, number: int) -> None:
        self._catalogue, self._number, self._file = catalogue, number, catalogue.file
        self._first, self._is_closed = number * SECTION_BLOCKS, False
        self._record = catalogue.records[number]
        self._others_bytes: int = self._file.stored_bytes - self._record["stored_bytes"]
        self.device, self.is_outdated = self._file.device, self._file.is_outdated
        self.name = f"{self._file.name}, variable {self._record['name']!r},"

    @property
    def header(self) -> Header:
        return self._file.header

    @property
    def previous(self) -> Version | None:
        previous = self._file.previous
        return self._own(previous) if previous and self._is_owner() else None

    def _is_owner(self) -> bool:
        """The file has only one set of attachments, and one previous commit."""
        return bool(self._file.description.get("owner") == self._number)

    def _become_owner(self) -> None:
        if not self._is_owner():
            self._file.attach(0)
            self._file.description |= {"owner": self._number}

    def attachments(self) -> list[bytes]:
        return self._file.attachments() if self._is_owner() else []

    def attach(self, kept: int, stream: bytes = b"") -> None:
        self._become_owner()
        self._file.attach(kept, stream)

    def _own(self, version: Version) -> Version:
        return dataclasses.replace(version, stored_bytes=version.stored_bytes - self._others_bytes)

    @property
    def unusable(self) -> Exception | None:
        return (
            ValueError(f"{self._file.name} is closed") if self._is_closed else self._file.unusable
        )

    def check_usable(self, writing: bool) -> None:
        if self._is_closed:
            raise ValueError(f"{self._file.name} is closed")
        self._file.check_usable(writing)

    @property
    def stored_bytes(self) -> int:
        return max(0, self._file.stored_bytes - self._others_bytes)

    @property
    def description(self) -> Any:
        return copy.deepcopy(self._record)

    @description.setter
    def description(self, description: dict[str, Any]) -> None:
        self.check_usable(writing=True)
        self._record = description

    def version(self) -> Version:
        self.check_usable(writing=False)
        return self._own(self._file.version())

    def _numbers(self, indices: Sequence[int]) -> list[int]:
        return [self._first + index for index in indices]

    def get(self, indices: Sequence[int], version: Version | None = None) -> list[Block | None]:
        try:
            return self._file.get(self._numbers(indices), version)
        except DamagedBlockError as error:
            raise DamagedBlockError(error.index - self._first, error.cause) from error

    def find(self, indices: Sequence[int], version: Version | None = None) -> list[Entry | None]:
        try:
            return self._file.find(self._numbers(indices), version)
        except DamagedBlockError as error:
            raise DamagedBlockError(error.index - self._first, error.cause) from error

    def prefetch(self, indices: Sequence[int], version: Version | None = None) -> None:
        self._file.prefetch(self._numbers(indices), version)

    def entries(
        self, version: Version | None = None, on_damage: OnDamage | None = None
    ) -> Iterator[tuple[int, Entry]]:
        def note(blocks: range, error: FileFormatError) -> None:
            if on_damage is None:
                raise FileFormatError(f"{error}, in variable {self._record['name']!r}")
            first, stop = blocks.start - self._first, blocks.stop - self._first
            on_damage(range(max(0, first), min(stop, self.block_count)), error)

        within = range(self._first, self._first + self.block_count)
        found = self._file.entries(version, note, within) if within else ()
        return ((index - self._first, entry) for index, entry in found)

    def put(self, indices: Sequence[int], blocks: Sequence[Block]) -> None:
        self._file.put(self._numbers(indices), blocks)

    def discard(self, blocks: range) -> None:
        self._file.discard(range(self._first + blocks.start, self._first + blocks.stop))

    def resize(self, block_count: int) -> None:
        # A forged file may have blocks past the old end, which mustn't come to light.
        self.discard(range(min(block_count, self.block_count), SECTION_BLOCKS))
        self.block_count = block_count

    def save(self) -> None:
        """Put the record into the catalogue, for its next commit."""
        self._catalogue.records[self._number] = self._record | {"stored_bytes": self.stored_bytes}

    def commit(self, revocable: bool = False) -> None:
        self.check_usable(writing=False)
        if self.device.writable:
            if revocable:
                self._become_owner()
            self.save()
            self._catalogue.commit(revocable)

    def rollback(self) -> None:
        self._file.rollback()
        self._catalogue.description = self._file.description
        self._record = self._catalogue.records[self._number]

    def restore(self, version: Version) -> None:
        total = version.stored_bytes + self._others_bytes
        self._file.restore(dataclasses.replace(version, stored_bytes=total))

    def close(self) -> None:
        self._is_closed = True
        self._catalogue.release(self)


Blocks: TypeAlias = BlockFile | Section
"""One array's blocks, in a file of either version."""
