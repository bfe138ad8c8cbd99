"""Where encoded blocks live: the protocol, and the store in RAM."""

import sys
from collections.abc import Iterator, Sequence
from typing import Protocol

from ..codecs.base import Encoded, Tag
from .lock import LOCK


class Store(Protocol):
    """A thread-safe, sparse table from block numbers to immutable encoded blocks."""

    @property
    def nbytes(self) -> int:
        """Every byte held for the blocks, their headers and the table included."""

    def get(self, indices: Sequence[int]) -> list[Encoded | None]:
        """Return the blocks, None for one never written. Each stays valid while referenced."""

    def put(self, indices: Sequence[int], blocks: Sequence[Encoded]) -> None:
        """Replace the blocks. Two threads never put the same block at once."""

    def prefetch(self, indices: Sequence[int]) -> None:
        """Take the hint that these blocks are wanted soon."""

    def sizes(self) -> Iterator[tuple[int, int]]:
        """Yield the number and stream length of each written block, in order, reading none."""

    def lengths(self, indices: Sequence[int]) -> list[int | None]:
        """Return each block's stream length, None for one never written, reading none."""

    def copy(self) -> "Store":
        """Return, cheaply, an independent store with these blocks, whose own writes go to RAM."""

    def restore(self, copy: "Store") -> None:
        """Have the blocks of an earlier, unwritten `copy()` again."""

    def resize(self, count: int) -> None:
        """Have room for so many blocks, and drop any past them."""

    def check_usable(self, writing: bool) -> None:
        """Raise if the store is closed, unusable in this process, or read-only and `writing`."""

    def commit(self) -> None:
        """Make all blocks put so far durable, if the store can."""


_PAGE_BLOCKS = 128
_STREAM_OVERHEAD = sys.getsizeof(b"")


class _Page:
    """The tags and streams of consecutive blocks; a tag of 0 marks one never written."""

    __slots__ = ("owner", "stream_bytes", "streams", "tags")

    def __init__(self, owner: object, original: "_Page | None") -> None:
        self.owner = owner
        self.tags: bytearray = original.tags.copy() if original else bytearray()
        self.streams: list[bytes] = original.streams.copy() if original else []
        self.stream_bytes: int = original.stream_bytes if original else 0

    @property
    def count(self) -> int:
        return len(self.tags) - self.tags.count(0)


_NO_PAGE = _Page(None, None)


class RamStore:
    """Blocks in RAM. Copies share table pages until one of them writes."""

    def __init__(self) -> None:
        self._pages: dict[int, _Page] = {}
        self._owner = object()

    @property
    def nbytes(self) -> int:
        with LOCK:
            pages = list(self._pages.values())
        held = [self._pages, *pages]
        for page in pages:
            held += [page.tags, page.streams]
        streams = [page.stream_bytes + _STREAM_OVERHEAD * page.count for page in pages]
        return sum(map(sys.getsizeof, held)) + sum(streams)

    def get(self, indices: Sequence[int]) -> list[Encoded | None]:
        blocks: list[Encoded | None] = []
        first = end = 0
        with LOCK:
            for index in indices:
                if not first <= index < end:
                    page = self._pages.get(index // _PAGE_BLOCKS, _NO_PAGE)
                    first, tags, streams = index - index % _PAGE_BLOCKS, page.tags, page.streams
                    end = first + len(tags)
                tag = index < end and tags[index - first]
                blocks.append((tag, streams[index - first]) if tag else None)
        return blocks

    def put(self, indices: Sequence[int], blocks: Sequence[Encoded]) -> None:
        own = [bytes(stream) for _, stream in blocks]
        first = end = 0
        with LOCK:
            for index, (tag, _), stream in zip(indices, blocks, own, strict=True):
                if not first <= index < end:
                    page, first = self._own_page(index), index - index % _PAGE_BLOCKS
                    end = first + len(page.tags)
                slot = index - first
                page.stream_bytes += len(stream) - len(page.streams[slot])
                page.tags[slot], page.streams[slot] = tag, stream

    def _own_page(self, index: int) -> _Page:
        """Return a block's page, with a slot for it, and shared with no copy."""
        number, slot = divmod(index, _PAGE_BLOCKS)
        page = self._pages.get(number)
        if page is None or page.owner is not self._owner:
            page = self._pages[number] = _Page(self._owner, page)
        if (missing := slot + 1 - len(page.tags)) > 0:
            page.streams += [b""] * missing
            page.tags += bytes(missing)
        return page

    def prefetch(self, indices: Sequence[int]) -> None:
        pass

    def sizes(self) -> Iterator[tuple[int, int]]:
        for number, page in sorted(self.copy()._pages.items()):
            for slot, tag in enumerate(page.tags):
                if tag:
                    yield number * _PAGE_BLOCKS + slot, len(page.streams[slot])

    def lengths(self, indices: Sequence[int]) -> list[int | None]:
        return [None if block is None else len(block[1]) for block in self.get(indices)]

    def copy(self) -> "RamStore":
        twin = RamStore()
        with LOCK:
            twin._pages = self._pages.copy()
            self._owner = object()
        return twin

    def restore(self, copy: Store) -> None:
        assert isinstance(copy, RamStore)
        self._pages = copy.copy()._pages

    @property
    def count(self) -> int:
        """How many blocks have been written."""
        with LOCK:
            return sum([page.count for page in self._pages.values()])

    def is_constant(self) -> bool:
        """Return whether all that has been written is one value."""
        with LOCK:
            pages = list(self._pages.values())
        if any(page.tags.strip(bytes([0, Tag.CONSTANT])) for page in pages):
            return False
        return len({stream for page in pages for stream in page.streams if stream}) < 2

    def resize(self, count: int) -> None:
        last = count // _PAGE_BLOCKS
        with LOCK:
            if any(number > last for number in self._pages):
                self._pages = {n: page for n, page in self._pages.items() if n <= last}
            page = self._pages.get(last)
            self.drop(range(count, last * _PAGE_BLOCKS + len(page.tags) if page else 0))

    def drop(self, indices: Sequence[int]) -> None:
        """Free these blocks, which are never read again."""
        self.put(indices, [(0, b"")] * len(indices))

    def check_usable(self, writing: bool) -> None:
        pass

    def commit(self) -> None:
        pass
