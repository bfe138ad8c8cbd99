"""A buffer's values while ndarrays outside alias them.

The lent ndarray is then the truth, and nothing is rounded. What the buffer was before waits beside
it, and takes the changes as one foreign write, at a flush or once no alias is left.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from .._threads import parallel_map
from ..codecs.base import Array
from ..codecs.raw import as_bits, as_bytes
from ..engine.regions import Region, part_of
from ..engine.source import Source
from ..engine.storage import Storage
from ..plan.program import read_uncached
from ..plan.sources import Dense
from ..plan.tiles import Tiles, map_tiles, tiles_of
from .rounding import FOREIGN
from .statements import writing

if TYPE_CHECKING:
    from .base import ArrayBase

_HASHED_AT_ONCE = 2**22


class Loan:
    """`plain` is lent. `before` has the earlier values, unless nothing would be gained by them."""

    def __init__(self, plain: Array, before: "ArrayBase | None", was_blocked: bool) -> None:
        self.plain, self.before, self.was_blocked = plain, before, was_blocked
        self.bytes = as_bytes(plain)
        self.anchor: Callable[[], Array | None] = type(None)
        """Returns the base of every alias, while there is one."""
        self.was_changed = False
        self._digests = self._digested() if before is not None else None

    def _digested(self) -> list[bytes]:
        """Most borrowers only read, and hashing shows that sooner than decoding again."""
        starts = range(0, self.bytes.size, _HASHED_AT_ONCE)
        return parallel_map(
            lambda at: xxhash.xxh3_128_digest(self.bytes[at : at + _HASHED_AT_ONCE].data), starts
        )

    def _changed(self, old: Source) -> list[Region]:
        """Return the blocks in which any bit differs."""

        def compare(tile: Region) -> list[Region]:
            marks = as_bits(read_uncached(old, tile)) != as_bits(part_of(self.plain, tile))
            sides = old.block_shape if isinstance(old, Storage) else marks.shape
            return [
                tuple(map(_shifted, block, tile))
                for block in (Tiles(marks.shape, sides) if marks.any() else ())
                if marks[block].any()
            ]

        return [block for found in map_tiles(compare, tiles_of(old), old) for block in found]

    def settle(self) -> None:
        """Write what has changed to the earlier values, and let any aliases see its rounding."""
        if self.before is None or (digests := self._digested()) == self._digests:
            return
        buffer = self.before._buffer
        old, is_lossy = buffer.readable(), buffer.codec.is_lossy(buffer.dtype)
        shows_rounding = is_lossy and self.anchor() is not None
        self._digests, self.was_changed = None, True

        def write(block: Region) -> None:
            lent = part_of(self.plain, block)
            new = lent.copy()
            # The others have had their loss.
            marks = as_bits(read_uncached(old, block)) != as_bits(new) if is_lossy else None
            target.write(block, new, None if marks is None or marks.all() else np.asarray(marks))
            if shows_rounding:
                np.copyto(lent, read_uncached(old, block), where=as_bits(lent) == as_bits(new))

        if blocks := self._changed(old):
            with writing(self.before, Dense(self.plain) if is_lossy else None, FOREIGN) as target:
                parallel_map(write, blocks)
        if self.anchor() is not None and self._digested() == digests:  # no thread wrote meanwhile
            self._digests = digests

    def flush(self) -> None:
        self.settle()
        if self.before is not None and (storage := self.before._buffer.storage) is not None:
            storage.flush()

    def blocks(self) -> Storage | None:
        """Return blocks with exactly the lent values, if earlier ones can be shared."""
        if self.before is None:
            return None
        storage = self.before._buffer.frozen().copy()
        if self._digested() != self._digests:
            # ZFP and SZ would lose what the array itself still has.
            storage.coder.was_rounded = storage.codec.loses_when_encoding(storage.dtype)
            parallel_map(
                lambda block: storage.write(block, part_of(self.plain, block)),
                self._changed(storage),
            )
            storage.write_back()
            storage.coder.was_rounded = False
        return storage


def _shifted(part: slice, origin: slice) -> slice:
    return slice(part.start + origin.start, part.stop + origin.start)
