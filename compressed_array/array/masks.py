"""Reading and writing through a mask of the array's own shape."""

from typing import Any

import numpy as np

from ..engine.source import Source
from ..plan.execute import copy_into, read_all
from ..plan.marked import Marked
from ..plan.sources import Dense, broadcast
from ..plan.targets import guarded
from ..plan.view import sliced
from .base import ArrayBase
from .buffer import Buffer
from .inputs import unshaped
from .limits import small_bytes, whole_bytes
from .rounding import Lineage
from .statements import assign, writing
from .storage_options import plan_storage


def take_masked(source: Source, mask: Source, is_rounded: bool) -> Buffer:
    marked, dtype = Marked(mask, source), source.dtype
    # A selection seldom lives long, and has lost the neighbours that would predict it.
    largest = min(whole_bytes(), source.nbytes // 4 if is_rounded else source.nbytes)
    if marked.total * dtype.itemsize <= max(small_bytes(), largest):
        found = [lot.take(source) for lot in marked.lots()]
        return Buffer.of_values(found[0] if found else np.empty(0, dtype))
    blocks = (marked.block_length(dtype.itemsize),)
    result = plan_storage((marked.total,), dtype, {"block_shape": blocks}).in_ram()
    target = guarded(result)
    for lot in marked.lots(dtype.itemsize):
        values = lot.take(source)
        for own, span in lot.stretches():
            copy_into(sliced(target, [span]), Dense(values[own]))
    return Buffer(result)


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

    def replaced() -> Source:
        return take_masked(array._source(), mask, True).readable()

    with writing(array, values, Lineage.of(value), mask, replaced=replaced) as target:
        for lot in marked.lots(array.itemsize):
            staged = np.empty(lot.size, array.dtype)
            for own, span in lot.stretches():
                read_all(sliced(values, [span]), staged[own])
            lot.put(staged, target)
