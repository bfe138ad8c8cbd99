"""Round to a power of two, difference, bit-pack."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .base import Array, Codec, Encoded
from .lossless import Lossless


class Quantize(Codec):
    """Store the nearest multiple of a power of two."""

    codec_id = "compressed_array.quantize"

    def __init__(self, tolerance: float) -> None:
        if not 0 < tolerance < math.inf:
            raise ValueError(f"tolerance must be positive and finite, not {tolerance!r}")
        self.tolerance = float(tolerance)
        self._exponent = math.frexp(tolerance)[1]

    def is_lossy(self, dtype: np.dtype[Any]) -> bool:
        return dtype.kind in "fc"

    rounds = is_lossy

    def rounding_step(self) -> float:
        return math.ldexp(1, self._exponent)

    def round(self, values: Array) -> None:
        if values.dtype.kind == "c":
            self.round(values.real)
            self.round(values.imag)
        elif values.dtype.kind == "f":
            with np.errstate(all="ignore"):
                wide = values.astype(np.promote_types(values.dtype, "f8"))
                near = np.ldexp(np.rint(np.ldexp(wide, -self._exponent)), self._exponent) + 0.0
                near = near.astype(values.dtype)
                np.copyto(values, near, where=np.isfinite(near))

    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        copies = [block.copy() for block in blocks]
        for copy in copies:
            self.round(copy)
        return Lossless().encode_blocks(copies)

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id, "tolerance": self.tolerance}
