"""`np.pad`: one axis after another, each a deferred join of two margins and the array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..array.array import wrap
from ..engine.source import Source
from ..plan.joined import join
from ..plan.remapped import Selected
from ..plan.sources import Broadcast, Dense
from .building import along, with_side
from .rearranging import cycled
from .table import implements

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_SETTINGS = {"constant": "constant_values", "linear_ramp": "end_values"}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    if callable(mode) or not array.ndim or not array.size:
        return NotImplemented
    if isinstance(pad_width, dict):
        np.pad(np.zeros((0,) * array.ndim), dict.fromkeys(pad_width, 0))
        by_axis = np.zeros((array.ndim, 2), int)
        for axis, width in pad_width.items():
            np.copyto(by_axis[axis], width)
        pad_width = by_axis
    widths = np.asarray(pad_width)
    np.pad(np.zeros((1,) * array.ndim, array.dtype), np.minimum(widths, 1), mode, **kwargs)
    pairs = (array.ndim, 2)
    widths = np.broadcast_to(widths, pairs)
    if mode == "wrap":
        shape = tuple((widths.sum(1) + array.shape).tolist())
        return wrap(cycled(array._snapshot(), shape, tuple((-widths[:, 0]).tolist())))
    odd = kwargs.get("reflect_type") == "odd"
    if odd and (widths.max(1) >= array.shape).any():
        return NotImplemented
    given: Any = (
        kwargs.get("stat_length") if mode in _STATISTICS else kwargs.get(_SETTINGS.get(mode, ""), 0)
    )
    settings = np.broadcast_to(given, pairs)
    padded = array._exact_copy()
    for axis in np.flatnonzero(widths.any(1)).tolist():
        source, parts = padded._snapshot(), list[Source]()
        for side, width in enumerate(widths[axis].tolist()):
            if not width:
                parts.append(Dense(np.empty(with_side(source.shape, axis, 0), source.dtype)))
            elif mode in ("reflect", "symmetric", "edge") and not odd:
                parts.append(_mirrored(source, axis, side, width, mode))
            else:
                parts.append(_computed(padded, axis, side, width, mode, settings[axis, side]))
        padded = wrap(join([parts[0], source, parts[1]], axis))
    return padded


def _mirrored(source: Source, axis: int, side: int, width: int, mode: str) -> Source:
    """Return the margin before the array, or with `side` after it, that copies its elements."""
    length = source.shape[axis]
    first, repeats_edge = length if side else -width, mode == "symmetric"
    skipped = int(mode == "reflect")
    if mode == "edge":
        edge = along(source, axis, slice(length - 1, length) if side else slice(0, 1))
        return Broadcast(edge, with_side(source.shape, axis, width))
    if width + skipped <= length:
        start = length - skipped - width if side else skipped
        nearest = along(source, axis, slice(start, start + width))
        return along(nearest, axis, slice(None, None, -1))
    period = max(1, 2 * (length - 1 + repeats_edge))

    def lookup(places: Any) -> Any:
        places = (places + first) % period
        return np.where(places < length, places, period - repeats_edge - places)

    return Selected(source, axis, width, lookup)


def _computed(array: Any, axis: int, side: int, width: int, mode: str, setting: Any) -> Source:
    """Return a margin of new values, which NumPy works out from the nearest slices."""

    def nearest(count: int) -> Any:
        part = slice(max(0, array.shape[axis] - count), None) if side else slice(count)
        return array[(*[slice(None)] * axis, part)]

    if mode in ("constant", "empty"):
        margin = np.zeros((1,) * array.ndim, array.dtype)
        if mode == "constant":
            margin[...] = setting
    elif mode in _STATISTICS:
        count = array.shape[axis] if setting is None else round(float(setting))
        margin = np.asarray(_STATISTICS[mode](nearest(count), axis, keepdims=True))
        margin = (margin.round() if array.dtype.kind in "iu" else margin).astype(array.dtype)
    else:
        widths = np.zeros((array.ndim, 2), int)
        widths[axis, side] = width
        if mode == "linear_ramp":
            strip = np.pad(np.asarray(nearest(1)), widths, "linear_ramp", end_values=setting)
        else:
            reflect: Any = np.pad
            strip = reflect(np.asarray(nearest(width + 1)), widths, mode, reflect_type="odd")
        margin = strip.take(range(-width, 0) if side else range(width), axis)
    return Broadcast(Dense(margin), with_side(array.shape, axis, width))
