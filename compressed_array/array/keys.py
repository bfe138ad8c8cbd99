"""Reading an index as NumPy does."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ..engine.regions import Shape
from ..engine.source import Source
from ..plan.execute import to_dense
from ..plan.layout import Layout
from ..plan.sources import Dense
from .base import ArrayBase

_BOOLS = bool, np.bool_  # the second has __index__ too, before NumPy 2.3
_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


class Basic(NamedTuple):
    """A view, or one element if `scalar`."""

    layout: Layout
    scalar: bool


class Masked(NamedTuple):
    """The elements that a mask of the array's own shape marks."""

    mask: Source


class Fancy(NamedTuple):
    """Integer arrays along the leading axes of `layout`.

    They broadcast to `points`, whose axes come after `position` of the others in the result.
    """

    layout: Layout
    indices: list[Source]
    points: Shape
    position: int
    axes: list[int]
    """The indexed axes as the user counts them, for messages."""

    @property
    def shape(self) -> Shape:
        rest = self.layout.shape[len(self.indices) :]
        return (*rest[: self.position], *self.points, *rest[self.position :])


def parse_key(layout: Layout, key: Any) -> Basic | Masked | Fancy:
    """Return what `key` selects, or raise NumPy's exception. Index arrays aren't bounds-checked."""
    if layout.dtype.names is not None and _names_fields(key):
        return Basic(_select_fields(layout, key), False)
    parts = [_convert(part) for part in (key if isinstance(key, tuple) else (key,))]
    rank, used, ellipses, advanced = len(layout.shape), 0, 0, False
    for part in parts:
        if isinstance(part, Source):
            advanced = True
            used += len(part.shape) if part.dtype.kind == "b" else 1
        elif part is ...:
            ellipses += 1
        elif part is not None:
            used += 1
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > rank:
        raise IndexError(
            f"too many indices for array: array is {rank}-dimensional, but {used} were indexed"
        )
    if advanced:
        only = parts[0]
        if len(parts) == 1 and only.dtype.kind == "b" and rank and only.shape == layout.shape:
            return Masked(only)
        return _fancy(layout, parts, rank - used)
    if ellipses:
        at = parts.index(...)
        parts[at : at + 1] = [slice(None)] * (rank - used)
    selected = layout.select(parts)
    return Basic(selected, not ellipses and not selected.shape)


def _names_fields(key: Any) -> bool:
    if isinstance(key, list | np.ndarray):
        return np.ndim(key) == 1 and len(key) > 0 and all(isinstance(name, str) for name in key)
    return isinstance(key, str)


def _select_fields(layout: Layout, key: Any) -> Layout:
    selected = np.empty(0, layout.dtype)[key]
    if not isinstance(key, str):
        return layout.field(selected.dtype, 0)
    assert layout.dtype.fields is not None
    return layout.field(*layout.dtype.fields[key][:2])


def _convert(part: Any) -> Any:
    if type(part) in (int, slice) or part is None or part is ...:
        return part
    if isinstance(part, ArrayBase):
        source = part._snapshot()
    elif hasattr(part, "__index__") and not hasattr(part, "__len__") and type(part) not in _BOOLS:
        return operator.index(part)
    else:
        array = np.asarray(part)
        listed = not isinstance(part, np.ndarray)
        source = Dense(array.astype(np.intp) if listed and not array.size else array)
    if source.dtype.kind not in "biu":
        raise IndexError(_INVALID)
    return source


def _fancy(layout: Layout, parts: list[Any], skipped: int) -> Fancy:
    basic: list[Any] = []
    indices: list[Source] = []
    indexed: list[int] = []  # the axes of the basic view that `indices` run along
    axes: list[int] = []
    axis = view_axis = 0
    advanced_at, position = [], None
    for at, part in enumerate(parts):
        if isinstance(part, int | Source):
            advanced_at.append(at)
            position = view_axis if position is None else position
        if isinstance(part, int):
            basic.append(part)
            axis += 1
            continue
        added: list[Any] = [slice(None)] * skipped if part is ... else [part]
        if isinstance(part, Source):
            added = [slice(None)]
            if part.dtype.kind != "b":
                indices.append(part)
            else:
                _check_mask(part.shape, layout.shape, axis)
                indices += map(Dense, np.atleast_1d(to_dense(part)).nonzero())
                added = added * len(part.shape) or [None]
            indexed += range(view_axis, view_axis + len(added))
            axes += range(axis, axis + len(added))
        basic += added
        view_axis += len(added)
        axis += sum(item is not None for item in added)
    view = layout.select(basic)
    try:
        points = np.broadcast_shapes(*(index.shape for index in indices))
    except ValueError:
        shapes = " ".join(str(index.shape) for index in indices)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    adjacent = advanced_at[-1] - advanced_at[0] == len(advanced_at) - 1
    order = indexed + [k for k in range(len(view.shape)) if k not in indexed]
    return Fancy(view.transpose(order), indices, points, (position or 0) * adjacent, axes)


def _check_mask(mask_shape: Shape, shape: Shape, first: int) -> None:
    for axis, n in enumerate(mask_shape, first):
        if n and n != shape[axis]:
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{shape[axis]} but size of corresponding boolean axis is {n}"
            )
