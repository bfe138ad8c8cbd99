"""A stream with its shape and dtype, for numcodecs, which hands a codec nothing else."""

import abc
import struct
import weakref
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .._extras import numcodecs
from .base import Array, Codec, Encoded

_VERSION = 1
_HEAD = struct.Struct("<BBcBB")  # version, tag, memory order, rank, length of the dtype's name
_MOST_CANDIDATES = 2048

_decoded: dict[int, tuple[weakref.ref[Array], Encoded]] = {}
"""The chunks that a caller still holds, oldest first, each with its stream."""


class Framed(Codec):
    """A codec that is a numcodecs codec too."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Return the codec that `get_config` describes, as numcodecs asks."""
        settings = {name: value for name, value in config.items() if name not in ("id", "kept")}
        return cls(**settings).keeping(config.get("kept", ()))

    @abc.abstractmethod
    def encode(self, buf: Any) -> bytes:
        """Return an array as bytes that also hold its shape and dtype, as numcodecs asks."""

    def decode(self, buf: Any, out: Any = None) -> Any:
        """Return the array that `encode` was given, as stored; fill `out` if there is one."""
        return decode_frame(self, buf, out)


def _remember(values: Array, encoded: Encoded) -> None:
    key = id(values)
    _decoded[key] = weakref.ref(values, lambda _: _decoded.pop(key, None)), encoded


def _origin_of(values: Array) -> Encoded | None:
    """Return the stream of the live decoded chunk that `values` has most in common with, if any.

    To change part of a chunk, Zarr decodes it, edits a copy and encodes that, without saying
    which chunk it is. The elements that it left alone must not take a second loss. A wrong guess
    costs only bytes.
    """
    if values.dtype.kind not in "fc":
        return None
    best, most, telling = None, 0, None
    for reference, encoded in list(_decoded.copy().values())[-_MOST_CANDIDATES:]:
        old = reference()
        if old is None or (old.shape, old.dtype) != (values.shape, values.dtype):
            continue
        if telling is None:
            telling = _edges(values)
        if (count := int(np.count_nonzero((old == values) & telling))) > most:
            best, most = encoded, count
    return best


def _edges(values: Array) -> Array:
    """Return where a value differs from the one before: any chunks may share a plateau."""
    flat = values.ravel()
    return np.append(True, flat[1:] != flat[:-1]).reshape(values.shape)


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
    origin = _origin_of(block) if codec.needs_previous else None
    tag, stream = codec.encode_blocks([block], [origin])[0] if block.size else (0, b"")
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
    is_fortran = order == b"F"
    block = np.empty((shape[::-1] if is_fortran else shape) or 1, dtype)
    if block.size:
        stream = frame[_HEAD.size + name_length + 4 * rank :]
        codec.decode_blocks([(tag, stream)], [block])
        if codec.needs_previous:
            _remember(block, (tag, bytes(stream)))
    values = (block.T if is_fortran else block).reshape(shape)
    return numcodecs().compat.ndarray_copy(values, out)
