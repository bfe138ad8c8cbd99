"""The bytes of a file: headers, entries and table pages, as in docs/reference/format.md."""

import dataclasses
import functools
import itertools
import math
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from .errors import FileFormatError

__all__ = ["checksum"]

MAGIC = b"\x89CARR\r\n\x1a"
ARRAY_VERSION, DATASET_VERSION = 1, 2
VERSION = DATASET_VERSION
"""The newest that this release reads."""
HEADER_SLOT = 4096
DATA_START = 2 * HEADER_SLOT
ALIGNMENT = 16
PAGE_BITS = 7
PAGE_SLOTS = 1 << PAGE_BITS
MAX_INLINE = 256
MAX_STREAM = 2**32 - 1
MAX_DESCRIPTION = 2**24

_ENTRY = struct.Struct("<HHIQQQ")
_COUNT = struct.Struct("<I")
_FIELDS = struct.Struct("<8sI4x16sQQQQQ32s32s368x")
_HEADER = struct.Struct(f"<{_FIELDS.size}sQ")
MAX_COUNTER = 2**63

ENTRY_SIZE = _ENTRY.size
_MAX_PAGE = _COUNT.size + PAGE_SLOTS * (ENTRY_SIZE + MAX_INLINE)


class Entry(NamedTuple):
    """Where a block's stream, a table page or the description lies."""

    tag: int
    length: int
    offset: int  # 0 for a stream kept in its table page
    birth: int  # the epoch in which it was written: see `space`
    checksum: int
    inline: bytes = b""


_new_entry = functools.partial(tuple.__new__, Entry)  # `Entry._make`, with no Python call


@dataclasses.dataclass(frozen=True)
class Header:
    """One commit."""

    commit_id: bytes
    generation: int
    epoch: int
    end: int
    block_count: int
    stored_bytes: int
    root: Entry | None
    description: Entry
    version: int = ARRAY_VERSION

    def pack(self) -> bytes:
        """Return the header's 512 bytes."""
        counters = self.generation, self.epoch, self.end, self.block_count, self.stored_bytes
        root = _ENTRY.pack(0, *self.root[:5]) if self.root else b""
        description = _ENTRY.pack(0, *self.description[:5])
        fields = _FIELDS.pack(MAGIC, self.version, self.commit_id, *counters, root, description)
        return _HEADER.pack(fields, checksum(fields))


def parse_headers(start: bytes, size: int, name: str) -> list[Header | None]:
    """Return both headers, None for a damaged one, given a file's first bytes and its size."""
    slots = [start[offset : offset + _HEADER.size] for offset in (0, HEADER_SLOT)]
    if not any(slot.startswith(MAGIC) for slot in slots) and not (start and start in MAGIC):
        remark = "" if size else ": it is empty, or truncated to nothing"
        raise FileFormatError(f"{name} is not a compressed-array file{remark}")
    if len(start) < DATA_START:
        raise FileFormatError(f"{name} is truncated: its {size} bytes don't hold the headers")
    headers = [_parse_header(slot, name) for slot in slots]
    if not any(headers):
        claimed = {_FIELDS.unpack_from(slot)[1] for slot in slots}
        newer = f"; they claim the newer format version {max(claimed)}" * (min(claimed) > VERSION)
        raise FileFormatError(f"{name} is damaged: both headers fail their checksums{newer}")
    newest = max(filter(None, headers), key=lambda header: header.generation)
    if newest.end > size:
        raise FileFormatError(f"{name} is truncated: it has {size} of its {newest.end} bytes")
    return headers


def _parse_header(slot: bytes, name: str) -> Header | None:
    fields, expected = _HEADER.unpack(slot)
    if checksum(fields) != expected or not fields.startswith(MAGIC):
        return None
    _, version, commit_id, *counters, packed_root, packed_description = _FIELDS.unpack(fields)
    if version > VERSION:
        raise FileFormatError(
            f"{name} has format version {version}, newer than this release's {VERSION}; "
            "upgrade compressed-array"
        )
    generation, epoch, end, block_count, stored_bytes = counters
    root = Entry(*_ENTRY.unpack(packed_root)[1:]) if any(packed_root) else None
    description = Entry(*_ENTRY.unpack(packed_description)[1:])
    if not (
        version >= ARRAY_VERSION
        and max(counters) <= MAX_COUNTER
        and stored_bytes <= end
        and _fits(description, MAX_DESCRIPTION, end, epoch)
        and (root is None or _fits(root, _MAX_PAGE, end, epoch))
    ):
        raise FileFormatError(f"{name} is damaged: its header holds impossible sizes")
    return Header(
        commit_id, generation, epoch, end, block_count, stored_bytes, root, description, version
    )


def named_entry(fields: Sequence[int], end: int, epoch: int) -> Entry:
    """Return the entry whose length, offset, birth and checksum the description lists."""
    length, offset, birth, digest = map(operator.index, fields)
    if not _fits(entry := Entry(0, length, offset, birth, digest), MAX_STREAM, end, epoch):
        raise FileFormatError("its description lists an impossible entry")
    return entry


def _fits(entry: Entry, longest: int, end: int, epoch: int) -> bool:
    return _all_fit([[entry.length], [entry.offset], [entry.birth]], longest, end, epoch)


def _all_fit(columns: list[list[int]], longest: int, end: int, epoch: int) -> bool:
    lengths, offsets, births = columns
    return not offsets or (
        min(offsets) >= DATA_START
        and max(map(operator.add, offsets, lengths)) <= end
        and math.gcd(ALIGNMENT, *offsets) == ALIGNMENT
        and 0 < min(lengths) <= max(lengths) <= longest
        and max(births) <= epoch
    )


def pack_page(entries: Mapping[int, Entry]) -> tuple[bytes, int]:
    """Return a table page and its checksum. Inline streams have their own checksums."""
    ordered = sorted(entries.items())
    listing = _COUNT.pack(len(ordered))
    listing += b"".join([_ENTRY.pack(slot, *entry[:5]) for slot, entry in ordered])
    return listing + b"".join([entry.inline for _, entry in ordered]), checksum(listing)


def parse_page(page: bytes, source: Entry, leaf: bool, end: int) -> dict[int, Entry]:
    """Return the entries of the page that `source` names, all of which lie before `end`."""
    position = _COUNT.size + ENTRY_SIZE * int.from_bytes(page[: _COUNT.size], "little")
    if position > len(page) or checksum(page[:position]) != source.checksum:
        raise FileFormatError("a page of the block table fails its checksum")
    # Whole columns at a time: a sweep over small streams spends much of its time here.
    rows = _ENTRY.iter_unpack(page[_COUNT.size : position])
    if not (columns := list(zip(*rows, strict=True))):
        return {}
    slots, tags, lengths, offsets, births, digests = columns
    inline = [b""] * len(slots)
    possible = True
    if leaf and not all(offsets):
        for row, length in enumerate(lengths):
            if not offsets[row]:
                inline[row] = page[position : position + length]
                position += length
                possible &= length <= MAX_INLINE and position <= len(page)
        placed = [list(itertools.compress(column, offsets)) for column in columns[2:5]]
    else:
        placed = [list(column) for column in columns[2:5]]
    if not (
        possible
        and _all_fit(placed, MAX_STREAM if leaf else _MAX_PAGE, end, source.birth)
        and all(map(operator.lt, slots, (*slots[1:], PAGE_SLOTS)))
        and (all(tags) if leaf else not any(tags))
    ):
        raise FileFormatError("a page of the block table holds an impossible entry")
    fields = zip(tags, lengths, offsets, births, digests, inline, strict=True)
    return dict(zip(slots, map(_new_entry, fields), strict=True))
