"""The BLOSC stream: a block's bytes as one or more frames of Blosc, through numcodecs."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._extras import numcodecs
from .base import Array, Encoded, Tag
from .raw import as_bits, as_bytes, encode_raw

# On the main thread, Blosc spreads a frame of several of its own blocks over its own threads.
# Frames of one block each keep it serial, with no change to numcodecs' process-wide settings.
_FRAME_BYTES = 2**18
_SIZES = struct.Struct("<4xI4xI")  # of a frame's contents, and of the frame


@functools.cache
def _process_lock() -> Any:
    """Return the multiprocessing lock that Blosc has before numcodecs 0.17, or else None."""
    import multiprocessing

    if not hasattr(blosc := numcodecs().blosc, "get_mutex"):
        return None
    # Making it fixes the start method, which is the program's to choose.
    chosen = multiprocessing.get_start_method(allow_none=True)
    lock = blosc.get_mutex()
    multiprocessing.set_start_method(chosen, force=True)
    return lock


def _blosc() -> Any:
    _process_lock()
    return numcodecs().blosc


def release_blosc_lock() -> None:
    """Call after Ctrl-C, which lands just before numcodecs would release that lock."""
    if (lock := _process_lock()) is not None and lock._semlock._is_mine():
        lock.release()


def encode_blosc(block: Array) -> Encoded:
    """Return the BLOSC stream, or the RAW one if that is no larger."""
    blosc = _blosc()
    # Blosc takes bytes in memory order, whatever the array's own.
    values = np.ascontiguousarray(as_bits(block))
    data = as_bytes(values)
    unit = {"c": block.itemsize // 2, "U": 4}.get(block.dtype.kind, block.itemsize)
    unit = unit if unit <= blosc.MAX_TYPESIZE else 1
    length = _FRAME_BYTES // unit * unit
    try:
        frames = [
            blosc.compress(data[start : start + length], b"zstd", 1, blosc.SHUFFLE, length, unit)
            for start in range(0, data.size, length)
        ]
    except BaseException:
        release_blosc_lock()
        raise
    if sum(map(len, frames)) < data.size:
        return Tag.BLOSC, b"".join(frames)
    return encode_raw(block) if block.flags.c_contiguous else (Tag.RAW, data.data.toreadonly())


def decode_blosc(streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
    """Decode BLOSC streams."""
    for stream, out in zip(streams, outs, strict=True):
        bits = as_bits(out)
        values = bits if bits.flags.c_contiguous else np.empty(bits.shape, bits.dtype)
        _decode_frames(memoryview(stream), as_bytes(values))
        if values is not bits:
            bits[...] = values


def _decode_frames(stream: memoryview, data: Array) -> None:
    while len(stream) > _SIZES.size:
        # Blosc believes its header, and would read past the end of a frame that was cut short.
        size, frame_size = _SIZES.unpack_from(stream)
        if not (0 < size <= data.size and _SIZES.size < frame_size <= len(stream)):
            break
        try:
            _blosc().decompress(stream[:frame_size], data[:size])
        except RuntimeError as error:
            raise ValueError(f"malformed block: {error}") from error
        stream, data = stream[frame_size:], data[size:]
    if len(stream) or data.size:
        raise ValueError("malformed block: its Blosc frames don't add up to its size")
