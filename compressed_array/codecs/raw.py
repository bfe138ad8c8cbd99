"""Blocks stored as their own bytes, and blocks of one repeated element."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .base import Array, Codec, Encoded, Encoding, Method, Tag

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def as_bits(block: Array) -> Array:
    """Return a view whose elements copy and compare as bytes, padding and NaN payloads included."""
    return block.view(_UNSIGNED.get(block.itemsize) or f"V{block.itemsize}")


def as_bytes(contiguous: Array) -> Array:
    """Return a flat uint8 view of a C-contiguous array."""
    return contiguous.reshape(-1).view(np.uint8)


def encode_constant(block: Array) -> Encoded | None:
    """Return the CONSTANT stream if all elements have the same bytes."""
    if not block.itemsize:
        return Tag.CONSTANT, b""
    bits = as_bits(block)
    first = bits.item(0)
    if first != bits.item(-1) or first != bits.item(bits.size // 2):
        return None
    element = bits.flat[:1]
    return (Tag.CONSTANT, element.tobytes()) if (bits == element).all() else None


def encode_raw(block: Array) -> Encoded:
    """Return the RAW stream, with one copy that releases the GIL."""
    return Tag.RAW, as_bytes(as_bits(block).copy()).data.toreadonly()


def fill_from_bytes(out: Array, data: Any, shape: tuple[int, ...]) -> None:
    """Copy a buffer that holds elements of `shape` in C order to `out`, broadcasting it."""
    size, expected = memoryview(data).nbytes, out.nbytes if shape else out.itemsize
    if size != expected:
        raise ValueError(f"malformed block: it holds {size} bytes where {expected} are expected")
    if size:
        bits = as_bits(out)
        bits[...] = np.ndarray(shape, bits.dtype, data)


def decode_constant(streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
    for stream, out in zip(streams, outs, strict=True):
        fill_from_bytes(out, stream, ())


def decode_raw(streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
    for stream, out in zip(streams, outs, strict=True):
        fill_from_bytes(out, stream, out.shape)


class Raw(Codec):
    """Store blocks uncompressed: the default on flash.

    A block of one repeated value still takes only that value's bytes.

    Examples
    --------
    >>> ca.CompressedArray(np.arange(4.0), codec=ca.Raw).codec
    Raw()
    """

    codec_id = "compressed_array.raw"

    def native_encoding(self, dtype: np.dtype[Any]) -> Encoding:
        return Method.RAW, 0, 0.0

    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        return [encode_constant(block) or encode_raw(block) for block in blocks]

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id}
