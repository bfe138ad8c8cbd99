"""`a[key]` and `a[key] = value`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._options import current_options
from ..codecs.base import Array
from ..engine.regions import unravel
from ..engine.storage import Storage
from ..plan.execute import to_dense
from ..plan.layout import Layout
from ..plan.sources import Dense
from ..plan.view import view_of
from .base import ArrayBase
from .buffer import Buffer
from .fancy import put_fancy, take_fancy
from .grouping import take_group
from .hooks import HOOKS
from .inputs import assignable, unshaped
from .keys import Basic, Masked, parse_key
from .lending import apart_from
from .masks import put_masked, take_masked
from .records import record_of
from .rounding import Lineage
from .statements import assign


def in_ram(buffer: Buffer) -> Any:
    """Return a `CompressedArray` of the buffer, whatever the class of the array it came from."""
    return HOOKS["from_buffer"](buffer)


class Indexing(ArrayBase):
    """All of NumPy's indexing that native code leaves: errors, index arrays and misses."""

    def _get(self, key: Any) -> Any:
        self._check_readable()
        _store_if_deferred(key)
        selection = parse_key(self._layout, key)
        if isinstance(selection, Basic):
            layout, scalar = selection
            return self._element(layout) if scalar else self._view(layout)
        if isinstance(selection, Masked):
            is_rounded = Lineage.of(self).is_rounded
            return in_ram(take_masked(self._source(), selection.mask, is_rounded))._made_of(self)
        result = in_ram(take_group(self, selection) or take_fancy(self, selection))._made_of(self)
        has_ellipsis = isinstance(key, tuple) and any(part is ... for part in key)
        return result if result.shape or has_ellipsis else result[()]

    def _set(self, key: Any, value: Any) -> None:
        self._check_writeable()
        if self._buffer.loan is not None:
            value = apart_from(value, self)
            key = (
                tuple([apart_from(k, self) for k in key])
                if type(key) is tuple
                else apart_from(key, self)
            )
        selection = parse_key(self._layout, key)
        if isinstance(selection, Masked):
            put_masked(self, selection.mask, value)
        elif not isinstance(selection, Basic):
            put_fancy(self, selection, value)
        elif selection.scalar:
            cell = np.empty(1, selection.layout.dtype)
            dense = isinstance(value, ArrayBase) or np.ma.isMaskedArray(value)
            cell[0] = to_dense(unshaped(value, self)) if dense else value
            assign(self._view(selection.layout), Dense(cell.reshape(())), Lineage.of(value))
        elif not is_same_view(value, view := self._view(selection.layout)):
            assign(view, assignable(value, view), Lineage.of(value))

    def _cache_points(self, offsets: Array) -> bool:
        """Cache the blocks of the elements at these bytes of the view, or return False."""
        storage = self._buffer.storage
        places = (offsets.ravel() + self._layout.offset) // self.itemsize
        return storage is not None and storage.cache_points(places)

    def _become_copy(self: Any) -> None:
        """Stop being a view, because one of NumPy's shuffles is about to overwrite this row."""
        copy = self.copy()
        self._attach(copy._buffer, copy._layout, True)

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def _element(self, layout: Layout) -> Any:
        if layout.dtype.names is not None:
            return record_of(self._view(layout))
        values, size = self._buffer.use(0), layout.dtype.itemsize
        is_own = layout.dtype == values.dtype and size and not layout.offset % size
        if isinstance(values, Storage) and is_own:
            return values.element(unravel(layout.offset // size, values.shape))
        return to_dense(view_of(values, layout))[()]


def _store_if_deferred(key: Any) -> None:
    """Compute a mask once: selecting reads it twice, and an assignment often follows."""
    is_mask = isinstance(key, ArrayBase) and key.dtype.kind == "b" and key._is_whole()
    if is_mask and key.nbytes <= current_options().memory // 4:
        key._buffer.evaluate()


def is_same_view(value: Any, target: Any) -> bool:
    both = isinstance(value, ArrayBase) and isinstance(target, ArrayBase)
    return both and value._buffer is target._buffer and value._layout == target._layout
