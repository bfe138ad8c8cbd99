"""Functions of whole lanes: Fourier transforms, and `apply_along_axis`."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._warnings import PerformanceWarning, warn
from ..array.array import CompressedArray
from ..array.buffer import Buffer
from ..array.limits import whole_bytes
from ..array.results import is_small
from ..codecs.base import Array
from ..engine.regions import run_shape, whole
from ..engine.source import Source
from ..outofcore.sizes import format_size
from ..plan.lanes import Lanes
from ..plan.sources import Dense, fetch
from ..plan.targets import check_fits
from ..plan.tiles import Tiles, tile_bytes
from ..plan.view import rearranged
from .building import with_side
from .computing import Output, computes, is_trivial, ones_for, source_of
from .reducing import write
from .table import implements

_FROM_REAL = (np.fft.rfft, np.fft.ihfft)
_TO_REAL = (np.fft.irfft, np.fft.hfft)


class _Step(NamedTuple):
    """A transform along one axis."""

    function: Any
    n: Any
    axis: int

    def shape_after(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        n = self.n
        if n is None:
            n = 2 * (shape[self.axis] - 1) if self.function in _TO_REAL else shape[self.axis]
        if n < 1:
            raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
        return with_side(shape, self.axis, n // 2 + 1 if self.function in _FROM_REAL else int(n))


def _transform(source: Source, steps: Sequence[_Step], norm: Any, out: Any) -> Any:
    """Apply the steps in one pass if their axes fit in memory together, or else in turn."""
    axes = sorted({step.axis for step in steps})
    shapes, sample = [source.shape], ones_for(source)
    for step in steps:
        shapes.append(step.shape_after(shapes[-1]))
        sample = step.function(sample, 2, step.axis, norm)
    if out is not None and not np.can_cast(sample.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the transform from {sample.dtype} to {out.dtype}")
    length = max(math.prod(shape[axis] for axis in axes) for shape in shapes)
    lane_bytes = length * max(source.width, sample.itemsize, 16)
    lanes = Lanes(source, axes, lane_bytes)
    if not lanes.fit and len(steps) > 1:
        for step in steps[:-1]:
            source = _transform(source, [step], norm, None)._source()
        return _transform(source, steps[-1:], norm, out)
    if not lanes.fit:
        name, remedy = f"numpy.fft.{steps[0].function.__name__}", "transform shorter segments"
        check_fits(3 * lane_bytes, f"one lane of {name}", remedy)
        warn(
            f"{name} holds a lane of {format_size(lane_bytes)} and its temporaries, over the "
            f"memory budget; {remedy}",
            PerformanceWarning,
        )

    def apply(tile: Array) -> Array:
        for step in steps:
            tile = step.function(tile, step.n, step.axis, norm)
        return tile

    # A spectrum doesn't shrink, so one that the budget can spare room for stays as it is.
    if out is None and math.prod(shapes[-1]) * sample.itemsize <= whole_bytes():
        if math.prod([source.shape[axis] for axis in axes]) == math.prod(source.shape):
            values = np.ascontiguousarray(apply(fetch(source, whole(source.shape))))
        else:
            lanes.map(apply, source, Dense(values := np.empty(shapes[-1], sample.dtype)))
        return CompressedArray._from_buffer(Buffer.of_values(values))
    blocks = lanes.block_shape(shapes[-1], sample.itemsize)
    output = Output("the transform", shapes[-1], sample.dtype, out, True, blocks)
    lanes.map(apply, source, output.target)
    return output.result


def _one_axis(
    function: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
) -> Any:
    source = source_of(a, out)
    if is_trivial(source):
        return NotImplemented
    if n is None:
        source.shape[axis]  # raises as NumPy does
    function(ones_for(source), 2 if n is None else _shortened(n), axis, norm)
    return _transform(source, [_Step(function, n, range(len(source.shape))[axis])], norm, out)


def _shortened(n: Any) -> Any:
    return min(n, 2) if isinstance(n, int | np.integer) else n


def _many_axes(
    function: Any,
    last: Any,
    default_axes: Any,
    a: Any,
    s: Any = None,
    axes: Any = ...,
    norm: Any = None,
    out: Any = None,
) -> Any:
    source, axes = source_of(a, out), default_axes if axes is ... else axes
    if is_trivial(source):
        return NotImplemented
    function(ones_for(source, 2), None if s is None else [_shortened(n) for n in s], axes, norm)
    every = range(len(source.shape))
    axes = [
        every[axis]
        for axis in (range(-len(every if s is None else s), 0) if axes is None else axes)
    ]
    if not axes:
        return NotImplemented
    if s is None:
        s = [source.shape[axis] for axis in axes]
        s[-1] = 2 * (s[-1] - 1) if last is np.fft.irfft else s[-1]
    others = np.fft.fft if last in (np.fft.fft, np.fft.rfft) else np.fft.ifft
    steps = [
        _Step(others, source.shape[axis] if n == -1 else n, axis)
        for n, axis in zip(s, axes, strict=True)
    ]
    steps[-1] = steps[-1]._replace(function=last)
    return _transform(source, steps if last is np.fft.irfft else steps[::-1], norm, out)


def _register() -> None:
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        function = getattr(np.fft, name)
        computes(function, compressed=True)(functools.partial(_one_axis, function))
        for suffix, axes in [] if "h" in name else [("2", (-2, -1)), ("n", None)]:
            many = getattr(np.fft, name + suffix)
            computes(many, compressed=True)(functools.partial(_many_axes, many, function, axes))


_register()


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """Call the user's function on this thread, lane by lane in NumPy's order."""
    if arr.ndim < 2 or not arr.size or is_small(arr.shape, arr.itemsize):
        return NotImplemented
    axis = normalize_axis_index(axis, arr.ndim)
    lanes = np.moveaxis(arr, axis, -1)
    *outer, length = lanes.shape
    sides = run_shape(outer, 4 * tile_bytes() // (length * max(8, arr.itemsize)))
    output = None
    for region in Tiles(tuple(outer), sides):
        tile = fetch(lanes._source(), (*region, slice(0, length))).copy()
        before, rows = tile.tobytes(), tile.reshape(-1, length)
        tile.flags.writeable = rows.flags.writeable = arr.flags.writeable
        for position, row in enumerate(rows):
            value = np.asanyarray(func1d(row, *args, **kwargs))
            if output is None:
                if type(value) is not np.ndarray or value.dtype.hasobject:
                    return NotImplemented
                inner, dtype = value.shape, value.dtype
                shape = (*outer[:axis], *inner, *outer[axis:])
                output = Output("apply_along_axis", shape, dtype, None, compressed=bool(inner))
                added = range(axis, axis + len(inner))
                order = [*[k for k in range(len(shape)) if k not in added], *added]
                target = rearranged(output.target, order)
            if not position:
                values = np.empty((len(rows), *inner), dtype)
            values[position] = value
        if values.size:
            write(target, (*region, *[slice(0, n) for n in inner]), values)
        if tile.tobytes() != before:
            lanes[region] = tile
    assert output is not None
    return output.result
