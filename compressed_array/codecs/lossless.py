"""The exact codec for every fixed-size dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numcodecs import blosc

from .base import Array, Codec, Encoded, Tag
from .raw import as_bits, as_bytes, encode_constant, encode_raw, fill_from_bytes

blosc.use_threads = False


def encode_blosc(block: Array) -> Encoded:
    data = as_bytes(np.ascontiguousarray(as_bits(block)))
    stream = blosc.compress(data, b"lz4", 5, blosc.SHUFFLE, 0, block.itemsize)
    return (Tag.BLOSC, stream) if len(stream) < block.nbytes else encode_raw(block)


def decode_blosc(streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
    for stream, out in zip(streams, outs, strict=True):
        fill_from_bytes(out, blosc.decompress(stream), out.shape)


class Lossless(Codec):
    """Store blocks exactly."""

    codec_id = "compressed_array.lossless"

    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        return [encode_constant(block) or encode_blosc(block) for block in blocks]

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id}
