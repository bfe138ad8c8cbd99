"""The checksummed frame around a library's stream, and the patch that overrides its elements.

docs/reference/streams-zfp-sz.md gives the layout, which is stored and so must never change.
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from .._extras import numcodecs
from .base import Array, Codec
from .lossless import Lossless

_CHECKSUM_BYTES = 4
_ZSTD_LEVEL = 3


def join(pieces: Sequence[bytes]) -> bytes:
    """Concatenate pieces, each but the last after its length in LEB128."""
    joined = bytearray()
    for piece in pieces[:-1]:
        length = len(piece)
        while length > 127:
            joined.append(length & 127 | 128)
            length >>= 7
        joined.append(length)
        joined += piece
    return bytes(joined + pieces[-1])


def split(joined: bytes, count: int) -> list[bytes]:
    """Undo `join`."""
    pieces, position = [], 0
    for _ in range(count - 1):
        length = 0
        for group, byte in enumerate(joined[position : position + 9]):
            length |= (byte & 127) << 7 * group
            position += 1
            if byte < 128:
                break
        else:
            raise ValueError("malformed block: the length of a piece is cut short")
        pieces.append(joined[position : position + length])
        position += length
    if position > len(joined):
        raise ValueError("malformed block: a piece runs past its end")
    return [*pieces, joined[position:]]


def seal(pieces: Sequence[bytes], tag: int, block: Array) -> bytes:
    """Return the stream that holds `pieces`."""
    body = join(pieces)
    return _checksum(body, tag, block) + body


def unseal(stream: bytes | memoryview, count: int, tag: int, block: Array) -> list[bytes]:
    """Return a stream's pieces. The libraries can crash on damage, so it must stop here."""
    body = bytes(stream[_CHECKSUM_BYTES:])
    if stream[:_CHECKSUM_BYTES] != _checksum(body, tag, block):
        raise ValueError(
            f"malformed block: it is damaged, or doesn't hold {block.shape} of {block.dtype}"
        )
    return split(body, count)


def _checksum(body: bytes, tag: int, block: Array) -> bytes:
    shape = ",".join(map(str, block.squeeze().shape))
    context = f"{int(tag)} {block.dtype.kind}{block.itemsize} {shape} ".encode()
    return zlib.crc32(body, zlib.crc32(context)).to_bytes(_CHECKSUM_BYTES, "little")


def encode_patch(values: Array, rounded: Array, exact: Array, rounder: Codec) -> bytes:
    """Return a patch of `values`: through `rounder` where `rounded`, as they are where `exact`."""
    layers = [_encode_layer(values, rounded, rounder), _encode_layer(values, exact, Lossless())]
    return bytes(numcodecs().zstd.compress(join(layers), _ZSTD_LEVEL)) if any(layers) else b""


def _encode_layer(values: Array, mask: Array, codec: Codec) -> bytes:
    count = np.count_nonzero(mask)
    if not count:
        return b""
    # Many elements can cost less with their neighbours, which predict them, than as a list.
    forms = [values[mask], values] if 8 * count > mask.size else [values[mask]]
    encoded = codec.encode_blocks(forms)
    is_whole = min(range(len(forms)), key=lambda form: len(encoded[form][1]))
    tag, stream = encoded[is_whole]
    return bytes([tag, is_whole]) + np.packbits(mask).tobytes() + bytes(stream)


def apply_patch(patch: bytes, values: Array) -> None:
    """Overwrite the elements of `values` that the patch holds."""
    if not patch:
        return
    start = 2 + math.ceil(values.size / 8)
    for layer in filter(None, split(numcodecs().zstd.decompress(patch), 2)):
        bits = np.unpackbits(np.frombuffer(layer[2:start], np.uint8))
        mask = bits[: values.size].reshape(values.shape).view(bool)
        tag, is_whole = layer[:2]
        held = np.empty(values.shape if is_whole else np.count_nonzero(mask), values.dtype)
        Lossless().decode_blocks([(tag, layer[start:])], [held])
        values[mask] = held[mask] if is_whole else held
