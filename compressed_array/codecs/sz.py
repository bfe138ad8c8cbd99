"""SZ3, the prediction-based codec, through pysz."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._extras import numcodecs, require
from .base import Array, Codec, Tag
from .lossless import Lossless
from .patch import join, split
from .patched import Patched, merge_leading_axes
from .settings import one_setting, refers_to_range, tolerance_from_range

# What SZ3 was given; the first byte of a base.
_VALUES, _LOGARITHMS, _EXTENDED = 0, 1, 2
_VALUES_A_BYTE_IF_SMOOTH = 16
# A ramp that interpolates almost exactly is worth its corners' bytes: the errors that they spare
# would be noise, and costly to store, in all that is computed from it.
_BYTES_WORTH_PRECISION = 48


class SZ(Patched):
    """Store floats with SZ3, checking every block; other dtypes are stored exactly.

    Give one setting. Each element stays within its bound of the value last written to it; NaN and
    infinities are kept. SZ needs ``pip install 'compressed-array[sz]'``.

    Parameters
    ----------
    tolerance : float, optional
        The largest absolute error.
    relative : float, optional
        The largest error as a fraction of the finite range of the whole array, as created.
        It becomes a tolerance then; data that have no range are stored by `Lossless`.
    pointwise_relative : float, optional
        The largest error as a fraction, below 1, of each value. Signs and zeros are kept.
    psnr : float, optional
        The least peak signal-to-noise ratio in dB, the peak being that same range.

    Examples
    --------
    >>> x = np.linspace(0, 10, 10_000)
    >>> a = ca.CompressedArray(x, codec=ca.SZ(relative=1e-3))
    >>> a.codec
    SZ(tolerance=0.01)
    >>> bool(np.abs(np.asarray(a) - x).max() <= 0.01)
    True
    """

    codec_id = "compressed_array.sz"
    tag = Tag.SZ
    needs_previous = True

    def __init__(
        self,
        *,
        tolerance: float | None = None,
        relative: float | None = None,
        pointwise_relative: float | None = None,
        psnr: float | None = None,
    ) -> None:
        self._settings = one_setting(
            "SZ",
            tolerance=tolerance,
            relative=relative,
            pointwise_relative=pointwise_relative,
            psnr=psnr,
        )
        self.tolerance = self._settings.get("tolerance")
        self.pointwise_relative = self._settings.get("pointwise_relative")
        require("pysz", "sz")

    def resolve(self, value_range: Callable[[], tuple[float, float]] | None) -> Codec:
        if not refers_to_range(self._settings):
            return self
        tolerance = tolerance_from_range(self._settings, value_range)
        return SZ(tolerance=tolerance).keeping(self.kept) if tolerance else Lossless()

    def _compress(self, values: Array, tolerance: float | None) -> bytes:
        if tolerance is not None:
            return _compress_values(values, tolerance)
        if self.pointwise_relative is None:
            raise ValueError(f"{self!r} needs the range of a whole array: give tolerance instead")
        # The margin is for the rounding of the logarithm and of its inverse.
        margin = max(4 * float(np.finfo(values.dtype).eps), 2.0**-40)
        bound = math.log2(1 + self.pointwise_relative) - margin
        if bound <= 0:
            return b""
        negative = values < 0
        signs = numcodecs().zstd.compress(np.packbits(negative)) if negative.any() else b""
        # Only a bridge over a gap can be zero, and the patch overrides those.
        sizes = np.maximum(np.abs(values, dtype="f8"), np.finfo(values.dtype).tiny)
        return bytes([_LOGARITHMS]) + join([signs, _run_sz3(np.log2(sizes), bound)])

    @staticmethod
    def _decompress(base: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape)
        if base[0] == _VALUES:
            return _undo_sz3(base[1:], size, dtype)
        if base[0] == _EXTENDED:
            sides = _extended(shape)
            return _undo_sz3(base[1:], math.prod(sides), dtype).reshape(sides)[
                tuple(map(slice, shape))
            ]
        signs, stream = split(base[1:], 2)
        values: Array = np.exp2(_undo_sz3(stream, size, np.dtype("f8")))
        if signs:
            negative = np.unpackbits(np.frombuffer(numcodecs().zstd.decompress(signs), np.uint8))[
                :size
            ]
            np.negative(values, out=values, where=negative.view(bool))
        return values

    def get_config(self) -> dict[str, Any]:
        return self._with_kept({"id": self.codec_id, **self._settings})


def _extended(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([side + (side % 16 == 0) for side in shape])


def _compress_values(values: Array, tolerance: float) -> bytes:
    """Return a base of the values; with one more layer if they are smooth and that does better.

    SZ3 interpolates between points a power of two apart. A block of the usual sides ends one short
    of such a point, so its far half is extrapolated, which is most of what smooth data costs.
    """
    base = bytes([_VALUES]) + _run_sz3(values, tolerance)
    sides = _extended(values.shape)
    if sides == values.shape or len(base) * _VALUES_A_BYTE_IF_SMOOTH > values.size:
        return base
    widths = [(0, longer - side) for longer, side in zip(sides, values.shape, strict=True)]
    extended = np.pad(values, widths, "reflect", reflect_type="odd")
    if not np.isfinite(extended).all():
        return base
    stream = _run_sz3(extended, tolerance)
    excess = 1 + len(stream) - len(base)
    if 0 < excess <= _BYTES_WORTH_PRECISION:
        error = np.abs(_undo_sz3(stream, extended.size, extended.dtype) - extended.ravel()).max()
        excess *= bool(error > tolerance / 2**10)
    return base if excess > 0 else bytes([_EXTENDED]) + stream


def _run_sz3(values: Array, tolerance: float) -> bytes:
    pysz = require("pysz", "sz")
    config = pysz.szConfig()
    config.errorBoundMode = pysz.szErrorBoundMode.ABS
    config.absErrorBound = tolerance
    return bytes(pysz.sz.compress(merge_leading_axes(values, 4), config)[0].data)


def _undo_sz3(stream: bytes, size: int, dtype: np.dtype[Any]) -> Array:
    decompress = require("pysz", "sz").sz.decompress
    return np.asarray(decompress(np.frombuffer(stream, np.uint8), dtype, (size,))[0])
