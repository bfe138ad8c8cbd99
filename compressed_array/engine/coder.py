"""Blocks on their way between arrays and the store."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..codecs import Lossless, Quantize, Raw
from ..codecs.base import Array, Codec, Encoded, Statistic, Tag
from ..codecs.raw import fill_from_bytes
from ..codecs.streams import NATIVE_FLOATS, NATIVE_TAGS, multiply_streams, pick_from_stream
from .grid import Grid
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

    def load(self, indices: Sequence[int], outs: Sequence[Array]) -> list[Encoded]:
        """Decode blocks into arrays of their stored shapes, and return their streams."""
        found = self.store.get(indices)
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

    def peek(self, indices: Sequence[int]) -> list[Array]:
        """Return the blocks' values, flat and not to be changed. Raw streams are not copied."""
        found, blocks = self.store.get(indices), []
        for index, block in zip(indices, found, strict=True):
            shape, (tag, stream) = self.grid.stored_shape(index), block or (Tag.CONSTANT, self.fill)
            if tag == Tag.RAW and len(stream) == math.prod(shape) * self.dtype.itemsize:
                blocks.append(np.frombuffer(stream, self.dtype))
            else:
                self.codec.decode_blocks([(tag, stream)], [decoded := np.empty(shape, self.dtype)])
                blocks.append(decoded.ravel())
        self._count_decodes([block for block in found if block], 0.0)
        return blocks

    def is_native(self, *others: Tag) -> bool:
        """Return whether blocks are probably the C codec's, or constant, or of the `others`."""
        if self.dtype not in NATIVE_FLOATS:
            return False
        if isinstance(self.codec, Quantize):
            return True
        if not (isinstance(self.codec, Lossless | Raw) and isinstance(self.store, RamStore)):
            return False
        sample = self.store.get(range(0, self.grid.count, 1 + self.grid.count // 8))
        return {block[0] for block in sample if block} <= {*NATIVE_TAGS, Tag.CONSTANT, *others}

    def summarize(self, indices: Sequence[int], statistic: Statistic) -> Array | None:
        """Return `Codec.summarize_blocks` of the blocks."""
        found = self.store.get(indices)
        encoded = self._or_fill(found)
        shapes = [self.grid.stored_shape(index) for index in indices]
        start = time.perf_counter()
        summary = self.codec.summarize_blocks(encoded, shapes, self.dtype, statistic)
        if summary is not None:
            self._count_decodes([block for block in found if block], time.perf_counter() - start)
        return summary

    @contextlib.contextmanager
    def decoding(self, streams: Sequence[bytes | memoryview]) -> Iterator[None]:
        """Count native streams that the caller decodes itself."""
        start = time.perf_counter()
        yield
        encoded = [(Tag.QUANTIZE, stream) for stream in streams]
        self._count_decodes(encoded, time.perf_counter() - start)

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
        self.count_decodes(len(encoded), self._traffic(encoded), seconds)

    def count_decodes(self, count: int, nbytes: int, seconds: float) -> None:
        with LOCK:
            self.stats.decodes += count
            self.stats.decode_seconds += seconds
            self.stats.bytes_read += nbytes

    def save(
        self, indices: Sequence[int], blocks: Sequence[Array], previous: Sequence[Encoded | None]
    ) -> list[Encoded]:
        """Encode and store blocks, and return their streams."""
        start = time.perf_counter()
        encoded = self.codec.encode_blocks(blocks, previous if self.codec.needs_previous else None)
        self.put(indices, encoded, time.perf_counter() - start)
        return encoded

    def put(self, indices: Sequence[int], encoded: Sequence[Encoded], seconds: float) -> None:
        """Store streams that took `seconds` to encode."""
        self.store.put(indices, encoded)
        nbytes = self._traffic(encoded)
        with LOCK:
            self.stats.encodes += len(encoded)
            self.stats.encode_seconds += seconds
            self.stats.bytes_written += nbytes

    def _traffic(self, encoded: Sequence[Encoded]) -> int:
        # A store on a device counts what it really transfers.
        in_ram = isinstance(self.store, RamStore)
        return sum([len(stream) for _, stream in encoded]) if in_ram else 0
