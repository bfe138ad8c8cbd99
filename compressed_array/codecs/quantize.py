"""Round to a power of two, difference, bit-pack."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .base import Array, Codec, Encoded, Encoding, Method, Tag
from .fills import fills_in_chunk, real_parts
from .frames import Framed, encode_frame
from .lossless import Lossless
from .raw import encode_constant
from .settings import one_setting, refers_to_range, tolerance_from_range
from .streams import (
    NATIVE_DTYPES,
    Mode,
    Rounding,
    carrier_of,
    encode_streams,
    round_natively,
)


class Quantize(Framed):
    """Round floats as they are written, and pack them tightly: the fastest lossy codec.

    Give exactly one setting. With a tolerance, a value is stored as the nearest multiple of
    ``step``, the largest power of two that is at most ``2 * tolerance``. Ties go to even and zero
    loses its sign. Rewriting a stored value never changes it.

    NaN, infinities and values whose rounding would overflow stay as they are. The parts of a
    complex number are rounded separately, and other dtypes are stored exactly. A block may have
    up to 1 GiB. This is also a numcodecs codec, with the id ``compressed_array.quantize``.

    Parameters
    ----------
    tolerance : float, optional
        The largest absolute error.
    relative : float, optional
        The largest error as a fraction of the finite range of the whole array, as created.
        It becomes a tolerance then; data that have no range are stored by `Lossless`.
    pointwise_relative : float, optional
        The largest error as a fraction, below 1, of each value. The mantissa is rounded to the
        fewest bits that keep this bound; signs and zeros are kept.
    psnr : float, optional
        The least peak signal-to-noise ratio in dB, the peak being the range of `relative`.

    Examples
    --------
    >>> a = ca.CompressedArray([0.1, 0.3, 100.7, np.nan], codec=ca.Quantize(tolerance=0.125))
    >>> np.asarray(a).tolist()
    [0.0, 0.25, 100.75, nan]
    >>> b = ca.CompressedArray([1e-3, 1001.0], codec=ca.Quantize(pointwise_relative=0.01))
    >>> np.asarray(b).tolist()
    [0.001007080078125, 1000.0]
    """

    codec_id = "compressed_array.quantize"

    def __init__(
        self,
        tolerance: float | None = None,
        *,
        relative: float | None = None,
        pointwise_relative: float | None = None,
        psnr: float | None = None,
    ) -> None:
        self._settings = one_setting(
            "Quantize",
            tolerance=tolerance,
            relative=relative,
            pointwise_relative=pointwise_relative,
            psnr=psnr,
        )
        self.tolerance = self._settings.get("tolerance")
        self._known_rounding: Rounding | None = None
        if self.tolerance:
            self._known_rounding = Mode.TO_STEP, math.frexp(self.tolerance)[1]
        elif bound := self._settings.get("pointwise_relative"):
            # Keeping k bits after the leading one errs by under 2**-(k + 1) of the value.
            self._known_rounding = Mode.TO_MANTISSA, -math.frexp(bound)[1]

    @property
    def _rounding(self) -> Rounding:
        if self._known_rounding is None:
            raise ValueError(
                f"{self!r} needs the range of a whole array, and here there is no data to take a "
                "range from: give tolerance instead"
            )
        return self._known_rounding

    def resolve(self, value_range: Callable[[], tuple[float, float]] | None) -> Codec:
        if not refers_to_range(self._settings):
            return self
        tolerance = tolerance_from_range(self._settings, value_range)
        return Quantize(tolerance).keeping(self.kept) if tolerance else Lossless()

    def is_lossy(self, dtype: np.dtype[Any]) -> bool:
        return dtype.kind in "fc"

    rounds = is_lossy
    check_block = Lossless.check_block

    def rounder(self, dtype: np.dtype[Any]) -> "Quantize | None":
        return self if dtype.kind in "fc" else None

    def native_rounding(self) -> tuple[Mode, int, tuple[float, ...]]:
        """Return what `round` does, as the engine takes it."""
        return *self._rounding, self.kept

    def with_amount(self, amount: int) -> "Quantize":
        """Return the codec that rounds to another exponent of the step, or number of bits."""
        mode, own = self._rounding
        if amount == own:
            return self
        if mode is Mode.TO_STEP:
            return Quantize(math.ldexp(1, amount - 1)).keeping(self.kept)
        return Quantize(pointwise_relative=math.ldexp(1, -amount - 1)).keeping(self.kept)

    def encode_rounded(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None]
    ) -> list[Encoded]:
        if blocks[0].dtype in NATIVE_DTYPES:
            return Lossless().encode_blocks(blocks)
        # Only this codec packs other floats as multiples, and only those of its own step.
        codecs = [self if _same_parts(self._rounded(b), b) else Lossless() for b in blocks]
        return [codec.encode_blocks([b])[0] for codec, b in zip(codecs, blocks, strict=True)]

    def round(self, values: Array) -> None:
        moved = self._moved_fills(values.dtype)
        parts = real_parts(values) if moved else ()
        places = [(part, fill, part == fill) for part in parts for fill in moved]
        self._round_all(values)
        for part, fill, place in places:
            np.putmask(part, place, fill)

    def _moved_fills(self, dtype: np.dtype[Any]) -> list[Any]:
        """Return the kept values, as real scalars of this dtype, that rounding would change."""
        if not self.kept or dtype.kind not in "fc":
            return []
        return _moved_by(self, self.kept, dtype)

    def _round_all(self, values: Array) -> None:
        if values.dtype.kind not in "fc" or round_natively(values, self._rounding):
            return
        for part in real_parts(values):
            with np.errstate(all="ignore"):
                nearest = _nearest(part, self._rounding).astype(part.dtype)
            np.copyto(part, nearest, where=np.isfinite(nearest))

    def native_encoding(self, dtype: np.dtype[Any]) -> Encoding | None:
        if dtype.kind not in "fc":
            return Lossless().native_encoding(dtype)
        return self._encoding if dtype in NATIVE_DTYPES and not self._moved_fills(dtype) else None

    @property
    def _encoding(self) -> Encoding:
        mode, amount = self._rounding
        return Method.STEPS if mode is Mode.TO_STEP else Method.MANTISSAS, amount, 0.0

    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        if not blocks or blocks[0].dtype.kind not in "fc":
            return Lossless().encode_blocks(blocks)
        if moved := self._moved_fills(blocks[0].dtype):
            return [self._encode_keeping(block, moved) for block in blocks]
        return self._encode_rounding(blocks)

    def _encode_keeping(self, block: Array, fills: Sequence[Any]) -> Encoded:
        if any((part == fill).any() for part in real_parts(block) for fill in fills):
            return Lossless().encode_blocks([self._rounded(block)])[0]
        return self._encode_rounding([block])[0]

    def _encode_rounding(self, blocks: Sequence[Array]) -> list[Encoded]:
        if blocks[0].dtype not in NATIVE_DTYPES:
            return [self._encode_carried(block) for block in blocks]
        return [
            encoded or Lossless().encode_blocks([self._rounded(block)])[0]
            for encoded, block in zip(encode_streams(blocks, self._encoding), blocks, strict=True)
        ]

    def _rounded(self, block: Array) -> Array:
        copy = block.copy()
        self.round(copy)
        return copy

    def _encode_carried(self, block: Array) -> Encoded:
        """Encode float16, long double or swapped bytes through a dtype that the C code takes."""
        rounded = self._rounded(block)
        if constant := encode_constant(rounded):
            return constant
        with np.errstate(all="ignore"):
            carried = rounded.astype(carrier_of(block.dtype))
            fits = carried.itemsize >= block.itemsize or _same_parts(carried, rounded)
        # A value that was left alone, lest it overflow float16, must not be rounded now.
        encoding = (Method.LOSSLESS, 0, 0.0) if block.itemsize == 2 else self._encoding
        encoded = encode_streams([carried], encoding)[0] if fits else None
        if encoded and encoded[0] == Tag.QUANTIZE and len(encoded[1]) < block.nbytes:
            return encoded
        return Lossless().encode_blocks([rounded])[0]

    def get_config(self) -> dict[str, Any]:
        return self._with_kept({"id": self.codec_id, **self._settings})

    def encode(self, buf: Any) -> bytes:
        """Return an array as bytes that also hold its shape and dtype, as numcodecs asks."""
        self._rounding  # noqa: B018  (refuse a bound relative to the range, whatever the dtype)
        values = buf if type(buf) is np.ndarray else np.empty(0)
        return encode_frame(self.keeping(fills_in_chunk(values, self.round)), buf)


@functools.lru_cache(256)
def _moved_by(codec: Quantize, kept: tuple[float, ...], dtype: np.dtype[Any]) -> list[Any]:
    with np.errstate(over="ignore"):
        fills = np.array(kept).astype(np.finfo(dtype).dtype)
    codec._round_all(rounded := fills.copy())
    return list(fills[fills != rounded])


def _nearest(values: Array, rounding: Rounding) -> Array:
    """Return real values rounded in NumPy; the result isn't finite where they should stay."""
    mode, amount = rounding
    wide = values.astype(np.promote_types(values.dtype, "f8"))
    if mode is Mode.TO_STEP:
        return np.asarray(np.ldexp(np.rint(np.ldexp(wide, -amount)), amount) + 0.0)
    mantissa, exponent = np.frexp(wide)
    return np.asarray(np.ldexp(np.rint(np.ldexp(mantissa, amount + 1)), exponent - amount - 1))


def _same_parts(first: Array, second: Array) -> bool:
    pairs = (first.real, second.real), (first.imag, second.imag)
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
