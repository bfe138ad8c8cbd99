"""The `sources` and `probes` arguments of a stencil."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...kernels.stencil.points import Points
from .identity import place_of


class PointError(IndexError, ValueError):
    """A point lies outside the field."""


def checked_sources(sources: Any, fields: Sequence[Any], steps: int) -> tuple[Points, ...]:
    """Return each source with a row of values for each step."""
    checked = []
    for array, points, given in _entries(sources, "sources", "(field, points, values)"):
        field = _number_of(array, fields, "source")
        cells, dtype = _cells(points, fields[field].shape), np.dtype(fields[field].dtype)
        if np.ma.is_masked(given):
            raise TypeError("a source's values are masked, which would be ignored; use .filled()")
        values = np.asarray(given)
        wider = "biufc".find(values.dtype.kind.replace("u", "i")) > "biufc".find(dtype.kind)
        if dtype.kind == "b" or values.dtype.kind not in "biufc" or wider:
            raise TypeError(f"a source can't add values of {values.dtype} to a field of {dtype}")
        if (
            not values.ndim
            or len(values) < steps
            or values.shape[1:] not in ((), (1,), (len(cells),))
        ):
            raise ValueError(
                f"a source's values have shape {values.shape}, but {steps} steps at "
                f"{len(cells)} points need ({steps},) or ({steps}, {len(cells)})"
            )
        rows = values[:steps, None] if values.ndim == 1 else values[:steps]
        checked.append(Points(field, cells, np.broadcast_to(rows, (steps, len(cells)))))
    return tuple(checked)


def checked_probes(probes: Any, fields: Sequence[Any]) -> tuple[Points, ...]:
    """Return each probe, with no values yet."""
    checked = []
    for array, points in _entries(probes, "probes", "(field, points)"):
        field = _number_of(array, fields, "probe")
        cells, dtype = _cells(points, fields[field].shape), np.dtype(fields[field].dtype)
        checked.append(Points(field, cells, np.empty((0, len(cells)), dtype.newbyteorder("="))))
    return tuple(checked)


def _entries(given: Any, name: str, form: str) -> list[Sequence[Any]]:
    entries = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(e, tuple | list) and len(e) == form.count(",") + 1 for e in entries):
        raise TypeError(f"{name} must be a list of {form}, not {given!r:.80}")
    return entries


def _number_of(array: Any, fields: Sequence[Any], kind: str) -> int:
    for number, field in enumerate(fields):
        if place_of(array) == place_of(field):
            return number
    raise ValueError(f"a {kind}'s array must be one of the fields that the stencil advances")


def _cells(points: Any, shape: Sequence[int]) -> Any:
    form = f"points must be a sequence of index tuples, each of {len(shape)} integers"
    try:
        cells = np.asarray(points if hasattr(points, "shape") else list(points))
    except (TypeError, ValueError):
        raise TypeError(f"{form}, not {points!r:.80}") from None
    if not cells.size or (cells.ndim == 1 and len(shape) in (1, len(cells))):
        cells = cells.reshape(-1, len(shape))
    if cells.size and cells.dtype.kind not in "iu":
        raise TypeError(f"{form}, not {points!r:.80}")
    if cells.shape[1:] != (len(shape),):
        raise PointError(f"{form}, not {points!r:.80}")
    outside = ((cells >= shape) | (cells < np.negative(shape))).any(axis=1)
    if outside.any():
        point = tuple(cells[outside][0].tolist())
        raise PointError(f"the point {point} is outside the field, of shape {tuple(shape)}")
    return cells.astype(np.int64) % shape
