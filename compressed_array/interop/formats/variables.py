"""One array of a Zarr, HDF5, netCDF or TIFF file, with the values that xarray would give."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..._extras import require
from ...array.foreign import FILL_ATTRIBUTES, chunks_of, entering, library_of, numbers_in
from ...codecs.base import Array

_PACKING = ("scale_factor", "add_offset")
_EXACT_IN_A_FLOAT = 2**53


class Variable:
    """A library's array of stored values, decoded by its CF attributes. Any thread may slice it.

    `fill_value` is what the container gives for unwritten parts, which is no CF attribute.
    """

    def __init__(self, stored: Any, attributes: Mapping[str, Any], fill_value: Any = None) -> None:
        self._stored, self._library = stored, library_of(stored)
        self.shape, self.chunks = tuple(stored.shape), chunks_of(stored)
        self.ndim = len(self.shape)
        self._stored_dtype = np.dtype(stored.dtype)
        self._codings = _codings(attributes) if self._stored_dtype.kind in "iuf" else []
        self.fill_value = None if self._codings else fill_value

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        stored = self._stored_dtype
        return self._decoded(np.empty(0, stored)).dtype if self._codings else stored

    def __getitem__(self, key: Any) -> Array:
        with entering(self._library):
            stored = np.asarray(self._stored[... if isinstance(key, tuple) and not key else key])
        return self._decoded(stored.astype(self._stored_dtype, copy=False))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def _decoded(self, stored: Array) -> Array:
        if not self._codings:
            return stored
        xarray = require("xarray", "xarray")
        flat = {k: ("x", stored.reshape(-1), dict(each)) for k, each in enumerate(self._codings)}
        versions = xarray.decode_cf(xarray.Dataset(flat)).values()
        # NaN wins, and the versions differ in nothing else.
        decoded: Array = functools.reduce(np.minimum, [each.to_numpy() for each in versions])
        is_wide = stored.dtype.kind in "iu" and stored.itemsize == 8 and decoded.dtype.kind == "f"
        is_packed = any(name in self._codings[0] for name in _PACKING)
        if is_wide and not is_packed and (np.abs(decoded) >= _EXACT_IN_A_FLOAT).any():
            raise ValueError(
                "the variable has a fill value, so it is read as floats with NaN, but its integers "
                "are too large for floats to hold exactly"
            )
        return decoded.reshape(stored.shape)


def _codings(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the attributes that change values, once for each fill: xarray warns of several."""
    coding = {name: attributes[name] for name in (*_PACKING, "_Unsigned") if name in attributes}
    if isinstance(unsigned := coding.get("_Unsigned"), bytes):
        coding["_Unsigned"] = unsigned.decode()
    fills = [fill for name in FILL_ATTRIBUTES for fill in numbers_in(attributes.get(name))]
    codings = [coding | {"_FillValue": fill} for fill in dict.fromkeys(fills) if fill == fill]
    return codings or [coding] * bool(coding)
