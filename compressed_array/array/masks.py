"""Reading and writing through a mask of the array's own shape."""

from typing import Any

import numpy as np

from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..plan.marked import Marked
from ..plan.sources import Dense, broadcast, fetch
from ..plan.targets import guarded
from .base import ArrayBase
from .buffer import Buffer
from .inputs import unshaped
from .limits import small_bytes, whole_bytes
from .rounding import Lineage
from .statements import assign, writing
from .storage_options import plan_storage


def take_masked(source: Source, mask: Source, is_rounded: bool) -> Buffer:
    marked = Marked(mask, source)
    shape, dtype = (marked.total,), source.dtype
    result: Source
    # A selection seldom lives long, and has lost the neighbours that would predict it.
    largest = min(whole_bytes(), source.nbytes // 4 if is_rounded else source.nbytes)
    if marked.total * dtype.itemsize <= max(small_bytes(), largest):
        result = Dense(np.empty(shape, dtype))
    else:
        blocks = (marked.block_length(dtype.itemsize),)
        result = plan_storage(shape, dtype, {"block_shape": blocks}).in_ram()
    target = guarded(result)

    def take(region: Region, where: Any, scratch: Scratch) -> None:
        values = fetch(source, region, scratch)[where]
        for own, span in marked.spans(region):
            target.write((span,), values[own])

    marked.for_each(take, source)
    return Buffer.of_values(result.array) if type(result) is Dense else Buffer(result)


def put_masked(array: ArrayBase, mask: Source, value: Any) -> None:
    values = unshaped(value, array)
    if len(values.shape) > 1:
        raise TypeError(
            "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, input "
            f"has {len(values.shape)} dimensions"
        )
    if values.shape in ((), (1,)):
        assign(array, broadcast(values, array.shape), Lineage.of(value), mask)
        return
    marked = Marked(mask, array._source())
    if values.shape != (marked.total,):
        raise ValueError(
            f"NumPy boolean array indexing assignment cannot assign {values.shape[0]} input values "
            f"to the {marked.total} output values where the mask is true"
        )

    def put(region: Region, where: Any, scratch: Scratch) -> None:
        staged = scratch.empty(where.shape, array.dtype)
        parts = [fetch(values, (span,)) for _, span in marked.spans(region)]
        staged[where] = np.concatenate(parts)
        target.write(region, staged, where)

    def replaced() -> Source:
        return take_masked(array._source(), mask, True).readable()

    with writing(array, values, Lineage.of(value), mask, replaced=replaced) as target:
        marked.for_each(put)
