"""Any numcodecs codec, held to an exact round trip."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._extras import numcodecs
from .._warnings import warn
from .base import Array, Codec, Decoder, Encoded, Tag
from .blosc import release_blosc_lock
from .lossless import Lossless
from .raw import as_bits, as_bytes, encode_constant, fill_from_bytes


# Pickles name this class, so it never moves.
class Foreign(Codec):
    """A numcodecs codec. A block that it doesn't restore bit for bit is stored by `Lossless`."""

    def __init__(self, codec: Any) -> None:
        self.codec = codec
        self._unwarned = [True]  # list.pop is atomic, so one thread warns

    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        return [encode_constant(block) or self._encode(block) for block in blocks]

    def _encode(self, block: Array) -> Encoded:
        try:
            # A copy, because some codecs work in place.
            stream = _to_bytes(self.codec.encode(as_bits(block).copy().view(block.dtype))).tobytes()
            if _to_bytes(self.codec.decode(stream)).tobytes() == as_bits(block).tobytes():
                return Tag.NUMCODECS, stream
            fault = "changes the values of a block"
        except MemoryError:
            raise
        except Exception as error:
            fault = f"fails on a block ({type(error).__name__}: {error})"
        except BaseException:
            release_blosc_lock()
            raise
        self._warn_once(fault)
        return Lossless().encode_blocks([block])[0]

    def _warn_once(self, fault: str) -> None:
        try:
            self._unwarned.pop()
        except IndexError:
            return
        message = f"{self.codec!r} {fault}; such blocks are stored exactly, by Lossless"
        warn(message, RuntimeWarning)

    def _decoder(self, tag: int) -> Decoder:
        return self._decode if tag == Tag.NUMCODECS else super()._decoder(tag)

    def _decode(self, streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
        for stream, out in zip(streams, outs, strict=True):
            try:
                data = _to_bytes(self.codec.decode(bytes(stream)))
            except MemoryError:
                raise
            except Exception as error:
                raise ValueError(f"malformed block: {self.codec!r} says: {error}") from error
            fill_from_bytes(out, data, out.shape)

    def get_config(self) -> dict[str, Any]:
        return dict(self.codec.get_config())

    def __repr__(self) -> str:
        return repr(self.codec)

    def __reduce__(self) -> tuple[Any, ...]:
        # The codec may be the user's own class, which numcodecs can't look up by id.
        return Foreign, (self.codec,)


def _to_bytes(buffer: Any) -> Array:
    if isinstance(buffer, np.ndarray) and not buffer.dtype.hasobject:
        return as_bytes(np.ascontiguousarray(buffer))
    return as_bytes(numcodecs().compat.ensure_contiguous_ndarray(buffer))
