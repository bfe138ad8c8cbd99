"""Deferred elementwise operations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Region, Shape
from ..engine.scratch import Scratch
from ..engine.source import Source
from .errors import present_modes, under_modes
from .graph import Kernel, Returning, copy_kernel
from .loops import Lowered, cost_of, lower
from .program import Computed
from .sources import fetch, project
from .tiles import common_unit


class Elementwise(Computed):
    """A kernel applied to sources and scalars, under the floating-point error modes of its call.

    The engine fuses those that it has loops for. Any other runs in Python, a tile at a time.
    """

    def __init__(
        self, kernel: Kernel, operands: Sequence[Any], shape: Shape, dtype: np.dtype[Any]
    ) -> None:
        sources = [operand for operand in operands if isinstance(operand, Source)]
        self.lowered: Lowered | None = lower(kernel, operands, dtype)
        super().__init__(shape, dtype, sources, cost_of(kernel, self.lowered))
        self.kernel, self.operands, self.errors = kernel, operands, present_modes()
        if len(sources) == 1 and sources[0].shape == shape:
            self.block_shape, self.phase = sources[0].block_shape, sources[0].phase
        elif sources:
            sides, phase = common_unit(sorted(sources, key=lambda source: source.shape != shape))
            added = len(shape) - len(sides)
            self.block_shape, self.phase = (1,) * added + sides, (0,) * added + phase

    def read(self, region: Region, out: Array) -> None:
        if self.lowered is not None:
            super().read(region, out)
            return
        with Scratch() as scratch:
            tiles = [
                fetch(value, project(region, value.shape), scratch)
                if isinstance(value, Source)
                else value
                for value in self.operands
            ]
            # NumPy's vector loops, whose last bit can differ from its scalar ones, need this.
            is_direct = out.flags.c_contiguous or out.strides[-1] == out.itemsize
            result = out if is_direct else scratch.empty(out.shape, self.dtype)
            with under_modes(self.errors):
                self.kernel(*tiles, out=result)
            if not is_direct:
                out[...] = result

    def prefetch(self, region: Region) -> None:
        for source in self.inputs:
            if source.on_flash and source.shape == self.shape:
                source.prefetch(region)


def cast(source: Source, dtype: np.dtype[Any]) -> Source:
    """Return `source` converted as an assignment converts."""
    if source.dtype == dtype:
        return source
    if source.dtype.kind == "c" and dtype.kind in "iuf":
        np.empty(0, source.dtype).astype(dtype)  # warns now, and once
        return Elementwise(Returning(np.real), [source], source.shape, dtype)
    return Elementwise(copy_kernel, [source], source.shape, dtype)


def applied(ufunc: np.ufunc, *operands: Any) -> Elementwise:
    """Return a ufunc of scalars and of sources, the first of which has the result's shape."""
    samples = [np.empty(0, v.dtype) if isinstance(v, Source) else v for v in operands]
    return Elementwise(ufunc, operands, operands[0].shape, ufunc(*samples).dtype)


def chosen(marks: Source, marked: Source, unmarked: Any) -> Elementwise:
    """Return `marked` where `marks` holds, and elsewhere a scalar or a source of its dtype."""
    if not isinstance(unmarked, Source):
        unmarked = np.asarray(unmarked, marked.dtype)[()]
    operands = [marks, marked, unmarked]
    return Elementwise(Returning(np.where), operands, marked.shape, marked.dtype)
