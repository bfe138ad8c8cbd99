"""`a.plot()`."""

import math
import operator
from typing import Any

import numpy as np

from ..._extras import require
from ...array.hooks import HOOKS
from ...array.printing import format_ratio, peek
from ...codecs.base import Array
from ...engine.storage import Storage
from ...engine.survey import cached_blocks
from ...plan.execute import to_dense
from .block_map import ratio_range, ratios_of

_MOST_DECODED = 2**30
_MOST_BLOCKS = 4096


def plot(array: Any, pixels: int, style: dict[str, Any]) -> Any:
    if array.dtype.kind not in "biufc":
        raise TypeError(f"plot takes numbers, not {array.dtype}; for records, plot one field")
    if not array.ndim or not array.size:
        raise ValueError(f"there is nothing to plot in an array of shape {array.shape}")
    if operator.index(pixels) < 1:
        raise ValueError(f"pixels must be at least 1, not {pixels}")
    pyplot = require("matplotlib.pyplot", "plot")
    middle = tuple([n // 2 for n in array.shape[:-2]])
    steps = _steps(array[middle], pixels)
    sample = array[middle][tuple([slice(None, None, step) for step in steps])]
    values = to_dense(peek(sample))
    title = "[" + ", ".join([*map(str, middle), *[f"::{s}" if s > 1 else ":" for s in steps]]) + "]"
    if values.dtype.kind == "c":
        values, title = np.abs(values), f"magnitude of {title}"
    ends = [n * step - 0.5 for n, step in zip(values.shape, steps, strict=True)]
    extent = (-0.5, ends[-1], ends[0] if array.ndim > 1 else 1, -0.5)
    placement = {"extent": extent, "aspect": "auto", "interpolation": "nearest"}

    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), sharex=True, layout="constrained")
    if array.ndim == 1:
        axes[0].plot(np.arange(len(values)) * steps[0], values, **style)
        axes[1].set_yticks([])
    else:
        figure.colorbar(axes[0].imshow(values.astype(float), **placement | style), ax=axes[0])
    axes[0].set_title(title)
    axes[0].locator_params("x", nbins=5)
    if array._buffer.is_deferred:
        axes[1].set_title("deferred: no blocks until flush()")
        axes[1].set_axis_off()
    else:
        _draw_blocks(
            axes[1], array._buffer.storage or array._buffer.frozen(), sample, steps, placement
        )
    return axes


def _steps(plane: Any, pixels: int) -> list[int]:
    """Return the step along each axis that keeps to `pixels`, and visits few enough blocks."""
    steps = [-(-n // pixels) for n in plane.shape]
    sides, block = peek(plane).block_shape, plane._buffer.readable().block_shape
    most = max(1, min(_MOST_BLOCKS, _MOST_DECODED // (math.prod(block) * plane.itemsize)))
    while True:
        axes = zip(plane.shape, steps, sides, strict=True)
        visits = [-(-n // max(step, side)) for n, step, side in axes]
        if math.prod(visits) <= most:
            return steps
        steps[visits.index(max(visits))] *= 2


def _block_numbers(storage: Storage, sample: Any) -> Array:
    """Return the number of the block that holds each element of a view."""
    layout, grid = sample._layout, storage.grid
    places = np.indices(layout.shape, sparse=True)
    offsets = layout.offset + sum(map(operator.mul, places, layout.strides))
    point: Any = np.unravel_index(offsets // storage.dtype.itemsize, grid.shape or (1,))
    return np.broadcast_to(grid.locate(point)[0], layout.shape)


def _draw_blocks(
    axes: Any, storage: Storage, sample: Any, steps: list[int], placement: dict[str, Any]
) -> None:
    numbers = np.atleast_2d(_block_numbers(storage, sample))
    indices, inverse = np.unique(numbers, return_inverse=True)
    ratios = ratios_of(storage, indices)
    low, high = ratio_range(ratios)
    axes.set_facecolor("#8884")
    image = axes.imshow(ratios[inverse], norm="log", vmin=low, vmax=high, **placement)
    bar = axes.figure.colorbar(image, ax=axes, label="compression ratio")
    ticks = np.geomspace(low, high, 5)
    bar.set_ticks(ticks, labels=list(map(format_ratio, ticks)))
    bar.minorticks_off()
    axes.set_title("its blocks")
    inverse, held = inverse.ravel(), cached_blocks(storage)
    y, x = (
        np.bincount(inverse, place.ravel() * step) / np.bincount(inverse)
        for place, step in zip(np.indices(numbers.shape), [0, *steps][-2:], strict=True)
    )
    marks = [("cached", False, "o", "white", "black"), ("dirty", True, "D", "red", "white")]
    for label, dirty, marker, face, edge in marks:
        if chosen := [k for k, index in enumerate(indices.tolist()) if held.get(index) is dirty]:
            axes.scatter(
                x[chosen], y[chosen], 24, face, marker=marker, edgecolors=edge, label=label
            )
    if axes.collections:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.07), ncols=2, frameon=False)


HOOKS["plot"] = plot
