"""The attributes that say what a variable's values have lost to compression."""

from collections.abc import Mapping
from typing import Any

from ...array.array import CompressedArray
from ...array.foreign import unwrapped
from ...array.inputs import is_dask_array

TOLERANCE, CODEC = "compressed_array_tolerance", "compressed_array_codec"


def loss_of(variable: Any, next_codec: Any = None) -> dict[str, Any]:
    """Return the attributes for what a variable has lost, but for what `next_codec` stands for."""
    loss = {key: variable.attrs[key] for key in (TOLERANCE, CODEC) if key in variable.attrs}
    array = unwrapped(variable)
    sample = array._meta if is_dask_array(array) else array
    if not isinstance(sample, CompressedArray):
        return loss
    codec = sample._buffer.codec
    if not codec.is_lossy(sample.dtype) or codec == next_codec:
        return loss
    if sample.tolerance is None:
        return loss | {CODEC: repr(sample.codec)}
    if type(codec) is type(next_codec) and sample.tolerance == next_codec.get_config().get(
        "tolerance"
    ):
        return loss  # they differ only in the fill values that they keep
    return loss | {TOLERANCE: sample.tolerance + float(loss.get(TOLERANCE, 0))}


def widened(loss: dict[str, Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes to set on a stored variable that gets values with this loss."""
    if TOLERANCE not in loss:
        return loss
    return loss | {TOLERANCE: max(float(loss[TOLERANCE]), float(attributes.get(TOLERANCE, 0)))}
