"""CF decoding that leaves arrays compressed: xarray decodes each tile as it is read."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray
from xarray.conventions import decode_cf_variable

from ...array.array import CompressedArray, wrap
from ...array.foreign import FILL_ATTRIBUTES, unwrapped
from ...codecs.base import Array
from ...engine.regions import Region
from ...engine.scratch import Scratch
from ...engine.source import Source
from ...plan.sources import Derived, fetch

CODING = ("scale_factor", "add_offset", "_Unsigned", *FILL_ATTRIBUTES)
_STEPS = 4
_WORTH_A_TABLE_BYTES = 2**20


class Unpacker:
    """Masks and scales the values of a variable that has these attributes."""

    def __init__(self, name: Hashable, dtype: np.dtype[Any], attributes: Mapping[Any, Any]) -> None:
        self._name = name
        self._coding = {key: attributes[key] for key in CODING if key in attributes}
        sample = self._decoded(np.empty(0, dtype))
        self.dtype, self.encoding = sample.dtype, sample.encoding

    def _decoded(self, values: Array) -> Any:
        variable = xarray.Variable(["x"], values.reshape(-1), self._coding)
        return decode_cf_variable(self._name, variable, decode_times=False, decode_timedelta=False)

    def table(self, dtype: np.dtype[Any]) -> Array | None:
        """Return the decoded value of each pattern of bits, if there are few."""
        if dtype.itemsize > 2:
            return None
        table: Array = self(np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype))
        return table

    def __call__(self, values: Any) -> Any:
        if isinstance(values, CompressedArray):
            return wrap(_Unpacked(values._snapshot(), self))
        return self._decoded(np.asarray(values)).values.reshape(np.shape(values))


class _Unpacked(Derived):
    def __init__(self, base: Source, unpack: Unpacker) -> None:
        super().__init__(base.shape, unpack.dtype, [base], _STEPS)
        self._base, self._unpack = base, unpack
        self._table = unpack.table(base.dtype) if base.nbytes > _WORTH_A_TABLE_BYTES else None
        self.block_shape, self.phase = base.block_shape, base.phase

    def prefetch(self, region: Region) -> None:
        self._base.prefetch(region)

    def read(self, region: Region, out: Array) -> None:
        with Scratch() as scratch:
            stored = fetch(self._base, region, scratch)
            if self._table is None:
                out[...] = self._unpack(stored)
            else:
                self._table.take(stored.view(f"u{stored.itemsize}"), out=out, mode="clip")


def decode_cf(dataset: Any, **keywords: Any) -> Any:
    """Do as `xr.decode_cf`."""

    def unpacked(variable: Any, unpack: Unpacker) -> Any:
        values = unwrapped(variable)
        return unpack(values) if isinstance(values, CompressedArray) else None

    dataset = dataset.copy()
    unpack_all(dataset.variables, unpacked, keywords.get("mask_and_scale", True))
    return xarray.decode_cf(dataset, **keywords)


def unpack_all(
    variables: Mapping[Any, Any], unpacked: Callable[[Any, Unpacker], Any], mask_and_scale: Any
) -> None:
    """Give packed variables the data that `unpacked` returns, unless that is None."""
    for name, variable in variables.items():
        is_wanted = mask_and_scale
        if isinstance(mask_and_scale, Mapping):
            is_wanted = mask_and_scale.get(name, True)
        if is_wanted and _is_packed(variable):
            unpack = Unpacker(name, variable.dtype, variable.attrs)
            if (data := unpacked(variable, unpack)) is not None:
                variable.data = data
                variable.attrs = {k: v for k, v in variable.attrs.items() if k not in CODING}
                variable.encoding = variable.encoding | unpack.encoding


def _is_packed(variable: Any) -> bool:
    """Times are left to xarray, which masks their integers in a way of its own."""
    attributes, dtype = variable.attrs, variable.dtype
    is_time = "since" in str(attributes.get("units")) or "dtype" in attributes
    if is_time or not (isinstance(dtype, np.dtype) and dtype.kind in "iuf"):
        return False
    return not dtype.isnative or any(key in attributes for key in CODING)
