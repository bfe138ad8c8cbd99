"""Blocks on their way between arrays and the store."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..codecs.base import Array, Codec, Encoded, Encoding, Method, Tag
from ..codecs.raw import fill_from_bytes
from ..codecs.streams import (
    NATIVE_DTYPES,
    NATIVE_FLOATS,
    NATIVE_TAGS,
    Mode,
    encode_streams,
    multiply_streams,
    pick_from_stream,
)
from ._engine import History
from .flash_store import FlashStore
from .grid import Grid
from .history import METADATA_KEY, as_record, from_record
from .lock import LOCK
from .scratch import Scratch
from .stats import Stats
from .store import RamStore, Store


@dataclasses.dataclass
class Coder:
    """Encodes and decodes one array's blocks in batches, and counts them."""

    grid: Grid
    dtype: np.dtype[Any]
    codec: Codec
    store: Store
    fill: bytes
    stats: Stats

    puts: int = 0
    """How often the store has changed."""

    history: History | None = None
    """What the rounding of writes remembers."""

    was_rounded: bool = False
    """Whether values come rounded, to a codec that would otherwise lose something itself."""

    @property
    def encoding(self) -> Encoding | None:
        """How native code stores values that have had any rounding that they are due."""
        codec, dtype = self.codec, self.dtype
        if not self._is_exact():
            return codec.native_encoding(dtype)
        rounder = codec.rounder(dtype)
        mode, amount, _ = rounder.native_rounding() if rounder else (Mode.EXACT, 0, ())
        if dtype not in NATIVE_DTYPES:
            return None
        if mode != Mode.TO_STEP:
            return Method.LOSSLESS, 0, 0
        return Method.MULTIPLES, self.history.amount if self.history else amount, 0

    def _is_exact(self) -> bool:
        return self.was_rounded or self.codec.rounds(self.dtype)

    def load(self, indices: Sequence[int], outs: Sequence[Array]) -> list[Encoded]:
        """Decode blocks into arrays of their stored shapes, and return their streams."""
        return self.decode(self.store.get(indices), outs)

    def decode(self, found: Sequence[Encoded | None], outs: Sequence[Array]) -> list[Encoded]:
        encoded = [block for block in found if block]
        if len(encoded) < len(found):
            for block, out in zip(found, outs, strict=True):
                if block is None:
                    fill_from_bytes(out, self.fill, ())
            outs = [out for block, out in zip(found, outs, strict=True) if block]
        if encoded:
            start = time.perf_counter()
            self.codec.decode_blocks(encoded, outs)
            self._count_decodes(encoded, time.perf_counter() - start)
        return self._or_fill(found)

    def pick(self, index: int, inner: tuple[int, ...]) -> Any:
        """Return the element at a place in a block's stored shape."""
        [block], shape = self.store.get([index]), self.grid.stored_shape(index)
        start = time.perf_counter()
        if block and block[0] in NATIVE_TAGS and self.dtype in NATIVE_FLOATS:
            place = 0
            for at, side in zip(inner, shape, strict=True):
                place = place * side + at
            element = pick_from_stream(block[1], math.prod(shape), self.dtype, place)
        else:
            with Scratch() as scratch:
                values = scratch.empty(shape, self.dtype)
                self.codec.decode_blocks(self._or_fill([block]), [values])
                element = values[inner]
        self._count_decodes([block] if block else [], time.perf_counter() - start)
        return element

    def _or_fill(self, found: Sequence[Encoded | None]) -> list[Encoded]:
        return [block or (Tag.CONSTANT, self.fill) for block in found]

    def multiply(
        self, indices: Sequence[int], shape: tuple[int, ...], vector: Array, axis: int
    ) -> tuple[Array, list[int]]:
        """Return `multiply_streams` of the blocks that tile a part of a matrix, in storage order.

        With it come the blocks that it left out, because they are not native streams.
        """
        found = [b if b and b[0] in NATIVE_TAGS else None for b in self.store.get(indices)]
        streams = [block[1] if block else None for block in found]
        sides = self.grid.block_shape[:: -1 if self.grid.transposed else 1]
        start = time.perf_counter()
        sums = multiply_streams(streams, shape, sides, self.dtype, vector, axis)
        self._count_decodes([block for block in found if block], time.perf_counter() - start)
        return sums, [index for index, block in zip(indices, found, strict=True) if not block]

    def _count_decodes(self, encoded: Sequence[Encoded], seconds: float) -> None:
        self.count_decodes(len(encoded), sum([len(stream) for _, stream in encoded]), seconds)

    def count_decodes(self, count: int, nbytes: int, seconds: float) -> None:
        with LOCK:
            self.stats.decodes += count
            self.stats.decode_seconds += seconds
            self.stats.bytes_read += nbytes * self._counts_traffic

    def encode(self, blocks: Sequence[Array], previous: Sequence[Encoded | None]) -> list[Encoded]:
        """Return the streams of blocks, given those that any partly rewritten ones came from."""
        codec = self.codec
        if not self._is_exact():
            return codec.encode_blocks(blocks, previous if codec.needs_previous else None)
        if codec.needs_previous or (encoding := self.encoding) is None:
            return codec.encode_rounded(blocks, previous)
        return [
            encoded or codec.encode_rounded([block], [None])[0]
            for encoded, block in zip(encode_streams(blocks, encoding), blocks, strict=True)
        ]

    def save(
        self, indices: Sequence[int], blocks: Sequence[Array], previous: Sequence[Encoded | None]
    ) -> None:
        """Encode and store blocks."""
        start = time.perf_counter()
        encoded = self.encode(blocks, previous)
        self.put(indices, encoded, time.perf_counter() - start)

    def put(self, indices: Sequence[int], encoded: Sequence[Encoded], seconds: float) -> None:
        """Store streams that took `seconds` to encode."""
        try:
            self.store.put(indices, encoded)
        finally:
            self.puts += 1
        nbytes = sum([len(stream) for _, stream in encoded])
        with LOCK:
            self.stats.encodes += len(encoded)
            self.stats.encode_seconds += seconds
            self.stats.bytes_written += nbytes * self._counts_traffic

    def commit(self) -> None:
        """Make the blocks durable, with their history, if the store can."""
        self.record_history()
        self.store.commit()

    def record_history(self) -> None:
        """Make the history part of a file's next commit."""
        store, record = self.store, as_record(self.history)
        if isinstance(store, FlashStore) and record and record != store.metadata.get(METADATA_KEY):
            store.set_metadata(METADATA_KEY, record)

    def recall_history(self) -> None:
        """Take the history that a file's last commit has, if it has one."""
        assert isinstance(self.store, FlashStore)
        record = self.store.metadata.get(METADATA_KEY)
        found = from_record(record, self.codec, self.grid.shape, self.dtype)
        if self.history is None:
            self.history = found
        elif found is not None:
            self.history.past = found.past

    @property
    def _counts_traffic(self) -> bool:
        # A store on a device counts what it really transfers.
        return isinstance(self.store, RamStore)
