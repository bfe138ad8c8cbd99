"""`a[key]` and `a[key] = value`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engine.elements import no_shortcut, read_element, write_element
from ..engine.regions import unravel
from ..plan.execute import copy_into, to_dense
from ..plan.layout import Layout
from ..plan.sources import Dense
from .base import ArrayBase
from .buffer import Buffer
from .fancy import put_fancy, take_fancy
from .hooks import HOOKS
from .inputs import assignable, unshaped
from .keys import Basic, Masked, parse_key
from .masks import put_masked, take_masked
from .records import record_of
from .swaps import LentRow, lend, rescue


def in_ram(buffer: Buffer) -> Any:
    """Return a `CompressedArray` of the buffer, whatever the class of the array it came from."""
    return HOOKS["from_buffer"](buffer)


class Indexing(ArrayBase):
    """All of NumPy's indexing."""

    _lent_row: LentRow | None = None

    def __getitem__(self, key: Any) -> Any:
        if (element := self._get(key)) is not None:
            return element
        if (storage := self._buffer.storage) is not None:
            storage.store.check_usable(False)
        if key is ...:
            return self._view(self._layout)
        selection = parse_key(self._layout, key)
        if isinstance(selection, Basic):
            layout, scalar = selection
            if scalar:
                return self._element(layout)
            view = self._view(layout)
            if type(key) is int:
                self._lent_row = lend(view, key)
            return view
        if isinstance(selection, Masked):
            return in_ram(take_masked(self._source(), selection.mask))
        result = in_ram(take_fancy(self, selection))
        has_ellipsis = isinstance(key, tuple) and any(part is ... for part in key)
        return result if result.shape or has_ellipsis else result[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._put(key, value):
            return
        self._check_writeable()
        selection = parse_key(self._layout, key)
        if isinstance(selection, Masked):
            put_masked(self, selection.mask, value)
        elif not isinstance(selection, Basic):
            put_fancy(self, selection, value)
        elif selection.scalar:
            self._set_element(selection.layout, value)
        elif not (  # the second half of `a[key] += x`
            isinstance(value, ArrayBase)
            and value._buffer is self._buffer
            and value._layout == selection.layout
        ):
            view = self._view(selection.layout)
            if type(key) is int and self._lent_row and isinstance(value, ArrayBase):
                rescue(self._lent_row, key)
            values = assignable(value, view)
            copy_into(view._target(), values)

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements")

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def _point(self, layout: Layout) -> list[int] | None:
        """Return where one element is in the stored blocks, if it is a whole one of theirs."""
        buffer, size = self._buffer, layout.dtype.itemsize
        if (
            buffer.storage is None
            or layout.dtype != buffer.dtype
            or not size
            or layout.offset % size
        ):
            return None
        if self._get is no_shortcut and self._is_whole():
            self._get = buffer.shortcut
        if self._get is not no_shortcut and self._writeable:
            self._put = self._get
        return unravel(layout.offset // size, buffer.shape)

    def _element(self, layout: Layout) -> Any:
        if layout.dtype.names is not None:
            return record_of(self._view(layout))
        if (point := self._point(layout)) is not None:
            return read_element(self._buffer.stored(), point)
        return to_dense(self._view(layout)._source())[()]

    def _set_element(self, layout: Layout, value: Any) -> None:
        cell = np.empty(1, layout.dtype)
        dense = isinstance(value, ArrayBase) or np.ma.isMaskedArray(value)
        cell[0] = to_dense(unshaped(value, self)) if dense else value
        storage = self._buffer.stored()
        if (point := self._point(layout)) is not None:
            write_element(storage, point, cell)
        else:
            copy_into(self._view(layout)._target(), Dense(cell.reshape(())))
