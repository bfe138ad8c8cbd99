"""The arguments that all reductions take: `axis`, `out`, `keepdims` and `where`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..array.array import CompressedArray
from ..engine.regions import Region, Shape, shape_of
from ..engine.source import Source
from ..plan.errors import ErrorsOnce
from ..plan.reduce import reduce_sources
from ..plan.reducers import Reducer
from ..plan.sources import broadcast
from ..plan.view import sliced
from .computing import Output, is_trivial, ones_for, source_of, unordered


class Reduction:
    """One call of a reduction: `check` it, then `run` a reducer or `open` it and `write`."""

    def __init__(
        self, a: Any, axis: Any, out: Any, keepdims: Any = False, where: Any = True
    ) -> None:
        self.source = source_of(a, out)
        self.sources = [self.source]
        """The values, then any others of their shape, such as the mask."""
        self._array, self._axis, self._out, self._keepdims = a, axis, out, keepdims
        if where is not True and not isinstance(where, CompressedArray | np.ndarray):
            where = np.asarray(where, bool)
        self._where = where

    def check(self, function: Any, leading: Shape = (), **options: Any) -> bool:
        """Raise what NumPy would for these arguments, and return whether tiles can serve them.

        `leading` is the shape of the axes that the result has before the array's own.
        """
        if is_trivial(self.source):
            return False
        self._name, self._leading, shape = function.__name__, leading, self.source.shape
        if self._where is not True:
            options["where"] = ones_for(self._where)
        if self._out is not None:
            options["out"] = out = ones_for(self._out)
            if leading and isinstance(out, np.ndarray):
                options["out"] = np.ones(leading + out.shape[len(leading) :], out.dtype)
        self.sample = function(
            ones_for(self.source), axis=self._axis, keepdims=self._keepdims, **options
        )
        if not isinstance(self.sample, np.ndarray | np.generic) or self.sample.dtype.hasobject:
            return False
        self.dtype: np.dtype[Any] = self.sample.dtype
        every = range(len(shape))
        chosen = every if self._axis is None else normalize_axis_tuple(self._axis, len(shape))
        self.axes = tuple(sorted(chosen))
        self.kept = [axis for axis in every if axis not in self.axes]
        if self._where is not True:
            self.add(self._where)
        return True

    @property
    def plain_array(self) -> CompressedArray | None:
        """The array, if it is one of ours and the call has neither `out` nor `where`."""
        is_plain = self._out is None and self._where is True
        return self._array if is_plain and isinstance(self._array, CompressedArray) else None

    @property
    def keeps_axes(self) -> bool:
        return bool(self._keepdims)

    def add(self, operand: Any) -> None:
        """Read another array, broadcast, beside the values."""
        source, shape = source_of(operand, self._out), self.source.shape
        if np.broadcast_shapes(source.shape, shape) != shape:
            raise ValueError(f"could not broadcast shape {source.shape} to the input's, {shape}")
        self.sources.append(broadcast(source, shape))

    def ignore_order(self) -> None:
        """Read a view of a whole array as that array is stored, if all of it is reduced."""
        if not self.kept and len(self.sources) == 1:
            self.sources = [unordered(self._array, self._out)]
            self.axes = tuple(range(len(self.sources[0].shape)))

    def open(self) -> Output:
        """Return a place for the result, whose target lacks the reduced axes."""
        leading = self._leading
        shape = [n if axis in self.kept else 1 for axis, n in enumerate(self.source.shape)]
        sides = shape if self._keepdims else [shape[axis] for axis in self.kept]
        output = Output(self._name, (*leading, *sides), self.dtype, self._out)
        if self._keepdims:
            key = [slice(None) if axis in self.kept else 0 for axis in range(len(shape))]
            output.target = sliced(output.target, [*[slice(None)] * len(leading), *key])
        return output

    def reduce(self, reducer: Reducer, finish: Callable[[Region, Any], object]) -> None:
        """Call `finish` with each part of the result and its state."""
        with ErrorsOnce():
            reduce_sources(self.sources, reducer, finish)

    def run(self, reducer: Reducer, finish: Callable[[Any], Any]) -> Any:
        """Return the result, whose values are `finish` of each last state."""
        output = self.open()
        self.reduce(reducer, lambda region, state: write(output.target, region, finish(state)))
        return output.result


def write(target: Source, region: Region, values: Any) -> None:
    """Store values that have the region's elements in any shape and dtype."""
    target.write(region, np.reshape(values, shape_of(region)).astype(target.dtype, copy=False))
