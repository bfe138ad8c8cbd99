"""Reading and writing through a mask of the array's own shape."""

from typing import Any

import numpy as np

from ..engine.regions import Region
from ..engine.scratch import Scratch
from ..engine.source import Source
from ..plan.execute import copy_into, guarded
from ..plan.marked import Marked
from ..plan.sources import Dense, broadcast, fetch
from .base import ArrayBase
from .buffer import Buffer
from .inputs import unshaped
from .results import is_small
from .storage_options import plan_storage


def take_masked(source: Source, mask: Source) -> Buffer:
    marked = Marked(mask, source)
    shape, dtype = (marked.total,), source.dtype
    result: Source
    if is_small(shape, dtype.itemsize):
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
    return Buffer(result)


def put_masked(array: ArrayBase, mask: Source, value: Any) -> None:
    values = unshaped(value, array)
    if len(values.shape) > 1:
        raise TypeError(
            "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, input "
            f"has {len(values.shape)} dimensions"
        )
    target = array._target()
    if values.shape in ((), (1,)):
        copy_into(target, broadcast(values, array.shape), mask)
        return
    marked = Marked(mask, target)
    if values.shape != (marked.total,):
        raise ValueError(
            f"NumPy boolean array indexing assignment cannot assign {values.shape[0]} input values "
            f"to the {marked.total} output values where the mask is true"
        )

    def put(region: Region, where: Any, scratch: Scratch) -> None:
        staged = scratch.empty(where.shape, target.dtype)
        parts = [fetch(values, (span,)) for _, span in marked.spans(region)]
        staged[where] = np.concatenate(parts)
        target.write(region, staged, where)

    marked.for_each(put)
