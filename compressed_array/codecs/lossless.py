"""The exact codec for every fixed-size dtype."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .base import MAX_BLOCK_BYTES, Array, Codec, Encoded, Encoding, Method, Statistic
from .blosc import encode_blosc
from .streams import Mode, encode_streams, summarize_streams

_EXACTLY = Method.LOSSLESS, 0, 0.0


class Lossless(Codec):
    """Store blocks of any fixed-size dtype bit for bit: the default in RAM.

    Floats that are all multiples of a coarse enough power of two, such as whole numbers or sums of
    rounded arrays, are packed as `Quantize` would pack them. Floats whose last digits are noise
    have their first bytes packed so, and the rest kept as they are. All else goes through Blosc,
    with LZ4. A block may have up to 1 GiB.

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

    def summarize_blocks(
        self,
        encoded: Sequence[Encoded],
        shapes: Sequence[tuple[int, ...]],
        dtype: np.dtype[Any],
        statistic: Statistic,
    ) -> Array | None:
        summary = summarize_streams(encoded, shapes, dtype, statistic)
        # NumPy must meet an overflow or an invalid operation itself, to warn of it as it would.
        return summary if summary is not None and np.isfinite(summary).all() else None

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id}
