"""A stream with its shape and dtype, for numcodecs, which hands a codec nothing else."""

import struct
from typing import Any

import numpy as np

from .._extras import numcodecs
from .base import Codec

_VERSION = 1
_HEAD = struct.Struct("<BBcBB")  # version, tag, memory order, rank, length of the dtype's name


def encode_frame(codec: Codec, buffer: Any) -> bytes:
    """Encode an array, or a buffer of bytes, as one block."""
    values = buffer if isinstance(buffer, np.ndarray) else np.asarray(memoryview(buffer))
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask: pass its .filled() values")
    if values.dtype.hasobject:
        raise TypeError(f"{codec!r} takes fixed-size dtypes, not {values.dtype}")
    codec.check_block(values.shape, values.dtype)
    fortran = values.flags.fnc
    block = np.atleast_1d(np.asarray(values.T if fortran else values))
    tag, stream = codec.encode_blocks([block])[0] if block.size else (0, b"")
    name = values.dtype.str.encode()
    head = _HEAD.pack(_VERSION, tag, b"F" if fortran else b"C", values.ndim, len(name))
    return b"".join([head, name, struct.pack(f"<{values.ndim}I", *values.shape), stream])


def decode_frame(codec: Codec, buffer: Any, out: Any) -> Any:
    """Decode what `encode_frame` made."""
    frame = memoryview(buffer).cast("B")
    try:
        version, tag, order, rank, name_length = _HEAD.unpack_from(frame)
        if version != _VERSION or order not in b"CF":
            raise ValueError("its header is not one that this release knows")
        name, *shape = struct.unpack_from(f"<{name_length}s{rank}I", frame, _HEAD.size)
        dtype = np.dtype(name.decode())
        if dtype.hasobject or dtype.str != name.decode():
            raise ValueError(f"it names the dtype {name!r}")
        codec.check_block(tuple(shape), dtype)
    except (struct.error, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"malformed {codec.get_config()['id']} chunk: {error}") from error
    values = np.empty(shape, dtype, order.decode())
    if values.size:
        stream = frame[_HEAD.size + name_length + 4 * rank :]
        codec.decode_blocks([(tag, stream)], [np.atleast_1d(values.T if order == b"F" else values)])
    return numcodecs().compat.ndarray_copy(values, out)
