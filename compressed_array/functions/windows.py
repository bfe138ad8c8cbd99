"""Reductions over the window axes of `sliding_window_view`, as deferred results."""

import math
from typing import Any

import numpy as np

from ..array.array import CompressedArray, wrap
from ..array.results import is_small
from ..engine.source import Source
from ..plan.elementwise import applied, cast, chosen
from ..plan.execute import to_dense
from ..plan.layout import Layout
from ..plan.view import sliced
from ..plan.windows import Slide, Windowed, folding, natively
from .reducing import Reduction

_FLOATS = np.dtype("f4"), np.dtype("f8")
_SLIDES: dict[np.ufunc, Slide] = {
    np.add: Slide.TOTAL,
    np.minimum: Slide.LEAST,
    np.maximum: Slide.GREATEST,
    np.fmin: Slide.LEAST_PRESENT,
    np.fmax: Slide.GREATEST_PRESENT,
}


class Windows:
    """A reduction's array, seen as windows that slide over `values`."""

    def __init__(self, call: Reduction, array: CompressedArray, slides: dict[int, int]) -> None:
        """`slides` maps each reduced axis to the kept one that it slides along."""
        layout, self._call = array._layout, call
        shape, strides = list(layout.shape), list(layout.strides)
        self._steps = [1] * len(shape)
        for axis, along in slides.items():
            self._steps[along] *= strides[along] // strides[axis]
            shape[along] = (shape[along] - 1) * (strides[along] // strides[axis]) + shape[axis]
            strides[along] = strides[axis]
        sides = [tuple([each[k] for k in call.kept]) for each in (shape, strides)]
        self.values = array._view(
            Layout(layout.offset, sides[0], sides[1], layout.dtype)
        )._snapshot()
        self.lengths = [(call.kept.index(k), layout.shape[axis]) for axis, k in slides.items()]

    @classmethod
    def of(cls, call: Reduction) -> "Windows | None":
        """Return None unless the call is a plain one, over windows that overlap."""
        array = call.plain_array
        if array is None or array.dtype.kind not in "biuf" or not call.axes:
            return None
        shape, strides, slides = array.shape, array.strides, dict[int, int]()
        for axis in call.axes:
            step, length = strides[axis], shape[axis]
            overlapping = [
                k
                for k in call.kept
                if shape[k] > 1
                and step
                and not strides[k] % step
                and 0 < strides[k] // step < length
            ]
            # A window as long as its axis has only one place, and nothing to share.
            if len(overlapping) != 1 or overlapping[0] in slides.values():
                return None
            slides[axis] = overlapping[0]
        return cls(call, array, slides)

    def folded(self, ufunc: np.ufunc, dtype: np.dtype[Any], values: Source | None = None) -> Source:
        """Return the reduction of each window of the values, or of others of their shape."""
        values = values or self.values
        for axis, length in self.lengths:
            counts = ufunc is np.add and values.dtype == bool and dtype.kind in "iuf"
            if counts and length < 2**31:
                kernel, inner = natively(Slide.TOTAL), np.dtype("i4")
            elif ufunc in _SLIDES and dtype in _FLOATS:
                kernel, inner, values = natively(_SLIDES[ufunc]), dtype, cast(values, dtype)
            else:
                kernel, inner = folding(ufunc), dtype
            values = cast(Windowed(values, axis, length, kernel, inner), dtype)
        return values

    def total(self, dtype: np.dtype[Any], skip_nan: bool) -> Source:
        values = chosen(self._present(), self.values, 0) if skip_nan else self.values
        inner = np.promote_types(dtype, "f4") if dtype.kind == "f" else dtype
        return cast(self.folded(np.add, inner, values), dtype)

    def mean(self, dtype: np.dtype[Any], skip_nan: bool) -> Source:
        dtype = np.promote_types(dtype, "f4")
        count: Any = math.prod([length for _, length in self.lengths])
        if skip_nan:
            count = self.folded(np.add, dtype, self._present())
            count = chosen(applied(np.not_equal, count, 0), count, np.nan)  # which divides quietly
        return applied(np.divide, self.total(dtype, skip_nan), count)

    def variance(self, ddof: float, skip_nan: bool, root: bool) -> Source:
        [(axis, length)] = self.lengths
        own = self.values.dtype == self._call.dtype and self.values.dtype in _FLOATS
        values = self.values if own else cast(self.values, np.dtype(float))
        kernel = natively(Slide.VARIANCE_PRESENT if skip_nan else Slide.VARIANCE, ddof, root)
        return Windowed(values, axis, length, kernel, values.dtype)

    def _present(self) -> Source:
        return applied(np.equal, self.values, self.values)

    def result(self, values: Source) -> Any:
        """Return what the call does, given a value for every place of the windows."""
        call = self._call
        key = [
            slice(None, None, step) if axis in call.kept else None
            for axis, step in enumerate(self._steps)
            if axis in call.kept or call.keeps_axes
        ]
        values = sliced(cast(values, call.dtype), key)
        return to_dense(values) if is_small(values.shape, values.dtype.itemsize) else wrap(values)
