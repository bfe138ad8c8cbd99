"""The exact codec for every fixed-size dtype."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .base import MAX_BLOCK_BYTES, Array, Codec, Encoded, Encoding, Method
from .blosc import encode_blosc
from .streams import Mode, encode_streams

_EXACTLY = Method.LOSSLESS, 0, 0.0


class Lossless(Codec):
    """Store blocks of any fixed-size dtype bit for bit: the default in RAM.

    Numbers are predicted along each axis, and masks and labels are stored as runs. Floats that were
    once integers, such as decimals or unpacked netCDF data, take about what those integers would.
    Floats whose last digits are noise shrink little. Text, long doubles, and most strings and
    records go through Blosc. A block may have up to 1 GiB.

    Examples
    --------
    >>> x = np.arange(100_000.0)
    >>> a = ca.CompressedArray(x, codec=ca.Lossless)
    >>> np.array_equal(a, x), a.compression_ratio > 100
    (True, True)
    """

    codec_id = "compressed_array.lossless"

    _rounding = Mode.EXACT, 0

    def check_block(self: Codec, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if math.prod(shape) * dtype.itemsize > MAX_BLOCK_BYTES:
            raise ValueError(
                f"{type(self).__name__} takes blocks of up to 1 GiB, and {shape} of {dtype} is "
                "larger: choose a smaller block_shape"
            )

    def native_encoding(self, dtype: np.dtype[Any]) -> Encoding:
        return _EXACTLY

    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        return [
            encoded or encode_blosc(block)
            for encoded, block in zip(encode_streams(blocks, _EXACTLY), blocks, strict=True)
        ]

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id}
