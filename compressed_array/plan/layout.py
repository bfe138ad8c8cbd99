"""Virtual strides: how a view lies in its base, which is logically C-contiguous."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codecs.base import Array
from ..engine.regions import Shape, c_steps


class Layout(NamedTuple):
    """A view's first byte, shape, strides in bytes, and dtype."""

    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    @classmethod
    def contiguous(cls, shape: Shape, dtype: np.dtype[Any]) -> "Layout":
        return cls(0, shape, c_steps(shape, dtype.itemsize), dtype)

    def stand_in(self) -> Array:
        """Return an ndarray of this shape and dtype that takes no memory, to check arguments on."""
        return np.ndarray(
            self.shape, self.dtype, bytes(self.dtype.itemsize), 0, [0] * len(self.shape)
        )

    def is_contiguous(self) -> bool:
        """Return whether this is C-contiguous, by NumPy's rule."""
        steps = c_steps(self.shape, self.dtype.itemsize)
        if steps == self.strides:
            return True
        axes = zip(self.shape, self.strides, steps, strict=True)
        return 0 in self.shape or all(n == 1 or have == want for n, have, want in axes)

    def select(self, key: Sequence[int | slice | None]) -> "Layout":
        """Apply basic indices, with no ellipsis among them."""
        offset, shape, strides, axis = self.offset, [], [], 0
        for part in key:
            if part is None:
                shape.append(1)
                strides.append(0)
                continue
            n, stride = self.shape[axis], self.strides[axis]
            if isinstance(part, slice):
                start, stop, step = part.indices(n)
                shape.append(len(range(start, stop, step)))
                strides.append(stride * step if shape[-1] else stride)
                offset += start * stride if shape[-1] else 0
            elif -n <= part < n:
                offset += part % n * stride
            else:
                raise IndexError(f"index {part} is out of bounds for axis {axis} with size {n}")
            axis += 1
        return Layout(
            offset, (*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]), self.dtype
        )

    def transpose(self, axes: Sequence[int] | None = None) -> "Layout":
        order = range(len(self.shape))[::-1] if axes is None else axes
        shape, strides = [self.shape[k] for k in order], [self.strides[k] for k in order]
        return Layout(self.offset, tuple(shape), tuple(strides), self.dtype)

    def reshape(self, shape: Shape) -> "Layout | None":
        """Return the same elements in C order under a new shape, if strides can express that."""
        if shape == self.shape:
            return self
        if self.is_contiguous():
            return self._replace(shape=shape, strides=c_steps(shape, self.dtype.itemsize))
        runs: list[list[int]] = []  # the length and stride of evenly spaced stretches
        for n, stride in zip(self.shape, self.strides, strict=True):
            if n != 1 and runs and runs[-1][1] == n * stride:
                runs[-1] = [runs[-1][0] * n, stride]
            elif n != 1:
                runs.append([n, stride])
        strides, left, stride = [], 1, runs[-1][1]
        for n in reversed(shape):
            if left == 1 and n != 1:
                left, stride = runs.pop()
            if left % n:
                return None
            strides.append(stride)
            left, stride = left // n, stride * n
        return self._replace(shape=shape, strides=tuple(strides[::-1]))

    def broadcast(self, shape: Shape) -> "Layout":
        """Repeat to `shape`, which must be possible."""
        kept = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(kept)) + tuple(kept))

    def diagonal(self, shift: int, first: int, second: int) -> "Layout":
        rest = [axis for axis in range(len(self.shape)) if axis not in (first, second)]
        moved = self.transpose([first, second, *rest])
        moved = moved.select([slice(max(0, -shift), None), slice(max(0, shift), None)])
        return moved._replace(
            shape=(*moved.shape[2:], min(moved.shape[:2])),
            strides=(*moved.strides[2:], sum(moved.strides[:2])),
        )

    def field(self, dtype: np.dtype[Any], offset: int) -> "Layout":
        """Return part of each element; a subarray's axes come last."""
        return Layout(
            self.offset + offset,
            self.shape + dtype.shape,
            self.strides + c_steps(dtype.shape, dtype.base.itemsize),
            dtype.base,
        )

    def reinterpret(self, dtype: np.dtype[Any]) -> "Layout":
        """Return the same bytes as another dtype, as `ndarray.view` does."""
        old, new = self.dtype.itemsize, dtype.itemsize
        if old == new:
            return self.field(dtype, 0)
        if not self.shape or dtype.shape:
            raise ValueError("a 0-d array or a subarray dtype can't change the itemsize in a view")
        if self.shape[-1] != 1 and 0 not in self.shape and self.strides[-1] != old:
            raise ValueError(
                "To change to a dtype of a different size, the last axis must be contiguous"
            )
        if not new or (old % new if new < old else self.shape[-1] * old % new):
            raise ValueError(f"the last axis can't be divided into items of {new} bytes")
        shape = (*self.shape[:-1], self.shape[-1] * old // new)
        return Layout(self.offset, shape, (*self.strides[:-1], new), dtype)


def as_shape(shape: Any) -> Shape:
    """Return an integer or a sequence of them as a tuple."""
    return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))


def resolve_shape(wanted: Any, size: int) -> Shape:
    """Return the shape for a reshape of `size` elements, with a negative side worked out."""
    shape = as_shape(wanted)
    unknown = sum(n < 0 for n in shape)
    if unknown > 1:
        raise ValueError("can only specify one unknown dimension")
    known = math.prod(n for n in shape if n >= 0)
    if (not known or size % known) if unknown else known != size:
        raise ValueError(f"cannot reshape array of size {size} into shape {shape}")
    return tuple([size // known if n < 0 else n for n in shape])
