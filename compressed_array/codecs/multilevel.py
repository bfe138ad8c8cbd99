"""Our own bounded codec: interpolation from coarse to fine, with its errors entropy-coded."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .base import Array, Codec, Encoded, Encoding, Method, Tag
from .fills import fills_in_chunk
from .frames import Framed, encode_frame
from .lossless import Lossless
from .patched import Patched, Pieces, same
from .settings import one_setting, refers_to_range, tolerance_from_range
from .streams import NATIVE_DTYPES, NATIVE_FLOATS, decode_tagged, encode_streams

# A stream's first byte. The C code reads and writes only the plain form.
_PLAIN, _PATCHED = b"\0", b"\1"
_LENGTH_BYTES = 4


class Multilevel(Patched, Framed):
    """Store floats in the least room within a bound: for data that is read more than written.

    Give one setting. Each element stays within the bound of the value last written to it; NaN,
    infinities and fill values are kept, and other dtypes are stored exactly. This is also a
    numcodecs codec, with the id ``compressed_array.multilevel``.

    Parameters
    ----------
    tolerance : float, optional
        The largest absolute error; of a complex number, in its modulus.
    relative : float, optional
        The largest error as a fraction of the finite range of the whole array, as created.
        It becomes a tolerance then; data that have no range are stored by `Lossless`.
    psnr : float, optional
        The least peak signal-to-noise ratio in dB, the peak being that same range.

    Examples
    --------
    >>> x = np.sin(np.linspace(0, 10, 10_000))
    >>> a = ca.CompressedArray(x, codec=ca.Multilevel(tolerance=1e-3))
    >>> bool(np.abs(np.asarray(a) - x).max() <= 1e-3), a.compression_ratio > 100
    (True, True)
    """

    codec_id = "compressed_array.multilevel"
    tag = Tag.MULTILEVEL
    needs_previous = True

    def __init__(
        self,
        tolerance: float | None = None,
        *,
        relative: float | None = None,
        psnr: float | None = None,
    ) -> None:
        self._settings = one_setting(
            "Multilevel", tolerance=tolerance, relative=relative, psnr=psnr
        )
        self.tolerance = self._settings.get("tolerance")

    def resolve(self, value_range: Callable[[], tuple[float, float]] | None) -> Codec:
        if not refers_to_range(self._settings):
            return self
        tolerance = tolerance_from_range(self._settings, value_range)
        return Multilevel(tolerance).keeping(self.kept) if tolerance else Lossless()

    def _encoding(self, tolerance: float | None) -> Encoding:
        if tolerance is None:
            raise ValueError(f"{self!r} needs the range of a whole array: give tolerance instead")
        return Method.MULTILEVEL, len(self.kept), tolerance, *self.kept

    def native_encoding(self, dtype: np.dtype[Any]) -> Encoding | None:
        if dtype.kind not in "fc":
            return Lossless().native_encoding(dtype)
        return self._encoding(self.tolerance) if dtype in NATIVE_DTYPES else None

    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        if not blocks or any(previous or ()) or blocks[0].dtype not in NATIVE_DTYPES:
            return super().encode_blocks(blocks, previous)
        return self._encode_fresh(blocks)

    def _encode_fresh(self, blocks: Sequence[Array]) -> list[Encoded]:
        streams = encode_streams(blocks, self._encoding(self.tolerance))
        return [
            encoded or self._rounder(block.dtype).encode_blocks([block])[0]
            for encoded, block in zip(streams, blocks, strict=True)
        ]

    def _encode(self, block: Array) -> Encoded:
        if block.dtype in NATIVE_DTYPES:
            return self._encode_fresh([block])[0]
        return super()._encode(block)

    def _compress(self, values: Array, tolerance: float | None) -> bytes:
        (encoded,) = encode_streams([values], self._encoding(tolerance))
        return bytes(encoded[1]) if encoded and encoded[0] == self.tag else b""

    @staticmethod
    def _decompress(base: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        values = np.empty(shape, dtype)
        decode_tagged(Tag.MULTILEVEL, [base], [values])
        return values

    def _make_base(self, values: Array, tolerance: float | None) -> tuple[bytes, Array]:
        # In the C code's own dtypes, the bound holds by construction.
        if values.dtype not in NATIVE_FLOATS:
            return super()._make_base(values, tolerance)
        base = self._compress(values, tolerance)
        return base, np.full(values.shape, not base)

    def _start_afresh(self, values: Array, kept: Array, dtype: np.dtype[Any]) -> Pieces:
        # What a new base gets exactly right, as it does missing values, needs no patch.
        if kept.any():
            base, wrong = self._make_base(values, self._part_tolerance(dtype))
            kept = kept & (wrong | ~same(values, self._expand(base, values)))
        return super()._start_afresh(values, kept, dtype)

    @classmethod
    def _seal(cls, pieces: Sequence[bytes], block: Array) -> bytes:
        bases = [base[1:] for base in pieces[1::2]]
        if any(pieces[::2]) or not all(bases) or not _may_be_plain(block.dtype):
            return _PATCHED + super()._seal(pieces, block)
        length = len(bases[0]).to_bytes(_LENGTH_BYTES, "little") if len(bases) > 1 else b""
        return b"".join([_PLAIN, length, *bases])

    @classmethod
    def _unseal(cls, stream: bytes | memoryview, block: Array) -> list[bytes]:
        if stream[:1] == _PATCHED:
            return super()._unseal(stream[1:], block)
        if stream[:1] != _PLAIN or len(stream) == 1 or not _may_be_plain(block.dtype):
            raise ValueError(f"malformed block: it is no Multilevel stream of {block.dtype}")
        if block.dtype.kind != "c":
            return [b"", bytes(stream)]
        start = 1 + _LENGTH_BYTES
        middle = start + int.from_bytes(stream[1:start], "little")
        return [b"", _PLAIN + stream[start:middle], b"", _PLAIN + stream[middle:]]

    @classmethod
    def decode_streams(cls, streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
        if outs[0].dtype in NATIVE_DTYPES and all(stream[:1] == _PLAIN for stream in streams):
            return decode_tagged(cls.tag, streams, outs)
        super().decode_streams(streams, outs)

    def get_config(self) -> dict[str, Any]:
        return self._with_kept({"id": self.codec_id, **self._settings})

    def encode(self, buf: Any) -> bytes:
        """Return an array as bytes that also hold its shape and dtype, as numcodecs asks."""
        self._encoding(self.tolerance)  # refuse a bound relative to the range, whatever the dtype
        values = buf if type(buf) is np.ndarray else np.empty(0)
        fills = fills_in_chunk(values, self._rounder(values.dtype).round)
        return encode_frame(self.keeping(fills), buf)


def _may_be_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.char in "fdFD"
