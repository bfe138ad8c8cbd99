"""Lindstrom's transform codec, through zfpy."""

import numbers
from typing import Any

import numpy as np

from .._options import positive_number
from .base import Array, Tag
from .patched import Patched, merge_leading_axes, same


class ZFP(Patched):
    """Store floats with ZFP, checking every block; other dtypes are stored exactly.

    Give at most one setting. With none, ZFP is reversible: it loses nothing. NaN and infinities
    are kept in every mode.

    Parameters
    ----------
    tolerance : float, optional
        Each element stays within this distance of the value last written to it.
    rate : float, optional
        Bits for each real value, up to 64. This **bounds no error**, and each write to a block
        may move its other elements. A rate too low to hold ZFP's exponents is raised until it can.
    precision : int, optional
        Bit planes to keep, from 1 to 64. Like `rate`, this **bounds no error**.

    Examples
    --------
    >>> x = np.sin(np.linspace(0, 9, 10_000))
    >>> a = ca.CompressedArray(x, codec=ca.ZFP(tolerance=1e-3))
    >>> bool(np.abs(np.asarray(a) - x).max() <= 1e-3)
    True
    >>> print(ca.ZFP(rate=8))
    ZFP(rate=8.0), which bounds no error
    """

    codec_id = "compressed_array.zfp"
    tag = Tag.ZFP

    def __init__(
        self,
        *,
        tolerance: float | None = None,
        rate: float | None = None,
        precision: int | None = None,
    ) -> None:
        given = {"tolerance": tolerance, "rate": rate, "precision": precision}
        self._settings: dict[str, Any] = {
            name: positive_number(value, name) for name, value in given.items() if value is not None
        }
        if len(self._settings) > 1:
            raise ValueError(f"ZFP takes one setting at most, not {' and '.join(self._settings)}")
        for name in ("rate", "precision"):
            if self._settings.get(name, 0) > 64:
                raise ValueError(f"{name} counts bits and must be at most 64, not {given[name]!r}")
        if precision is not None:
            if not isinstance(precision, numbers.Integral):
                raise TypeError(f"precision must be a whole number of bits, not {precision!r}")
            self._settings["precision"] = int(precision)
        self.tolerance = self._settings.get("tolerance")
        self.needs_previous = tolerance is not None

    def is_lossy(self, dtype: np.dtype[Any]) -> bool:
        return bool(self._settings) and super().is_lossy(dtype)

    def _acceptable(self, values: Array, decoded: Array, tolerance: float | None) -> Array:
        if not self._settings:
            return same(values, decoded)
        return super()._acceptable(values, decoded, tolerance)

    def _compress(self, values: Array, tolerance: float | None) -> bytes:
        import zfpy

        rank = 4
        # The header has 48 bits for the shape, shared equally by the axes.
        while max((values := merge_leading_axes(values, rank)).shape) > 2 ** (48 // values.ndim):
            rank -= 1
        settings = self._settings if tolerance is None else {"tolerance": tolerance}
        if "rate" in settings:
            # zfpy overruns its buffer unless each 4**d values have room for their exponent.
            settings = {"rate": max(settings["rate"], 16 / 4**values.ndim)}
        return bytes(zfpy.compress_numpy(values, **settings))

    @staticmethod
    def _decompress(base: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        import zfpy

        return np.asarray(zfpy.decompress_numpy(base))

    def get_config(self) -> dict[str, Any]:
        return self._with_kept({"id": self.codec_id, **self._settings})

    def __str__(self) -> str:
        is_unbounded = self._settings and self.tolerance is None
        return f"{self!r}, which bounds no error" if is_unbounded else repr(self)
